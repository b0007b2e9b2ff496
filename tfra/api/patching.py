"""`patches`: finds the shape of each element, and the place in the plan at which it is cut."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfra.api.arguments import integer
from tfra.common import limits
from tfra.common.lookup import Lookup
from tfra.common.specs import describe_spec
from tfra.common.tiling import Tiling, fits
from tfra.common.types import Element, Leaf, Nest, Spec
from tfra.compat.functions import Function, taking_whole_elements
from tfra.execute.values import values_of
from tfra.plan.epochs import arrangements_in, counted_nodes, randomness_in
from tfra.plan.map import Map
from tfra.plan.node import Node, walk_down_to
from tfra.plan.patches import Cut, Patches, PatchSource, Whole
from tfra.plan.replicas import ProcessPart
from tfra.plan.source import Source
from tfra.plan.zip import Zip
from tfra.sources.file_reader import FileReader
from tfra.sources.memory import MemoryReader, RangeReader
from tfra.sources.patches import patch_reader, reads_patches
from tfra.translate import steps

_CURE = "Give a `size` with more axes than the columns that are to repeat, or `map` those away"
_CURE_FOR_SMALL = "Pass `padding_values` to fill it up, or `drop_remainder=True` to leave it out"


def checked_tiling(
    plan: Node, size: Any, shift: Any, drop_remainder: bool, padding_values: Nest
) -> Tiling:
    given = list(size) if np.ndim(size) else [size]
    sizes = tuple(None if size is None else integer(size, "size", least=1) for size in given)
    shifts = list(shift) if np.ndim(shift) else [shift] * len(sizes)
    if not sizes or len(shifts) != len(sizes):
        raise ValueError(
            f"`size` needs at least one axis, and `shift` one number or one for each axis. They "
            f"are {size!r} and {shift!r}."
        )
    strides = [_stride(own, step) for own, step in zip(sizes, shifts, strict=True)]
    for leaf in (leaf for leaf in plan.leaves if hasattr(leaf, "shape")):
        rank = leaf.shape.rank
        if rank is None or (rank >= len(sizes) and not isinstance(leaf, tf.TensorSpec)):
            raise TypeError(
                f"`patches` cuts dense tensors of a known rank, but got {leaf}. In a `map`, make "
                "it dense or give it a shape with `tf.ensure_shape`."
            )
    tiling = Tiling(sizes, tuple(strides), (), drop_remainder, padding_values is not None)
    if not _cut_leaves(plan, tiling):
        raise ValueError(
            f"`size` has {len(sizes)} axes, and no column has as many: {describe_spec(plan.spec)}. "
            'To cut the whole array of each file, pass records="files" to the source.'
        )
    return _with_masks(plan, tiling)


def _with_masks(plan: Node, tiling: Tiling) -> Tiling:
    """A vector is a mask only if the spec gives it the very length, since it may be a label."""
    image = plan.leaves[_cut_leaves(plan, tiling)[0]].shape
    wanted = tuple(image[axis] for axis in tiling.cut_axes)
    shapes = [tuple(leaf.shape) for leaf in plan.leaves if isinstance(leaf, tf.TensorSpec)]
    masks = []
    repeated = []
    for shape in shapes:
        if not 0 < len(shape) < tiling.rank:
            continue
        if shape == wanted or (len(shape) > 1 and fits(shape, wanted)):
            masks.append(shape)
        else:
            repeated.append(shape)
    return tiling._replace(masks=tuple(masks), repeated=tuple(repeated))


def can_count_patches(plan: Node, tiling: Tiling) -> bool:
    """Whether it can be known now how many patches each element has, in every epoch and run."""
    if plan.is_stream:
        return False
    is_unseeded = any(randomness.seed is None for randomness in randomness_in(plan))
    may_move = is_unseeded or counted_nodes(plan) or arrangements_in(plan)
    return (plan.length is not None and not may_move) or _has_static_extents(plan, tiling)


def _with_room_checked(tiling: Tiling, extents: np.ndarray) -> Tiling:
    """It is padded only if it has to be."""
    is_small = (extents < [size or 0 for size in tiling.size]).any(axis=1) & extents.all(axis=1)
    if not is_small.any():
        return tiling._replace(is_padded=False)
    if not (tiling.is_padded or tiling.drops_remainder):
        at = int(is_small.argmax())
        raise ValueError(
            f"Element {at} has the axes {tuple(extents[at].tolist())}, which is too small for a "
            f"patch of {tiling.size}. {_CURE_FOR_SMALL}."
        )
    if not tiling.is_padded and is_small.all():
        raise ValueError(
            f"No element has room for a patch of {tiling.size}: the largest axes are "
            f"{tuple(extents.max(axis=0).tolist())}. Use a smaller size, or pass `padding_values`."
        )
    return tiling


def patches(plan: Node, tiling: Tiling, padding_values: Nest) -> Node:
    extents = _extents(plan, tiling)
    tiling = _with_room_checked(tiling, extents)
    counts = tiling.counts_in(list(extents.T))
    tiling = tiling._replace(counts=tuple(int(count.max(initial=1)) for count in counts))
    cut = _below_picks(plan, functools.partial(_cut, tiling=tiling))
    if _has_static_extents(plan, tiling):
        made = Patches(cut, tiling, tuple(int(count[0]) for count in counts), extents)
    else:
        limits.require_within((plan.length or 0) * tiling.total, limits.MAX_LENGTH, "corners")
        firsts = np.concatenate([[0], np.prod(counts, axis=0).cumsum()])
        made = Patches(cut, tiling, tuple(map(Lookup, counts)), extents, Lookup(firsts))
    if not tiling.is_padded:
        return made
    return steps.map_with(made, _padder(plan.spec, tiling, padding_values))


def patches_of_one(
    spec: Spec, tiling: Tiling, padding_values: Nest, *arguments: Element
) -> tf.data.Dataset:
    """For `flat_map`, where only reading an element tells how many it has."""
    element = arguments if type(spec) is tuple else arguments[0]
    shapes = [leaf.shape for leaf in tf.nest.flatten(spec) if _tiling_of(leaf, tiling) is tiling]
    if shapes[0][: tiling.rank].is_fully_defined():
        _with_room_checked(tiling, np.array([shapes[0][: tiling.rank].as_list()]))
    leaves = [leaf for leaf in tf.nest.flatten(element) if _tiling_of(leaf, tiling)]
    whole = _extents_of(next(leaf for leaf in leaves if leaf.shape.rank >= tiling.rank), tiling)
    message = f"`patches` cuts all columns alike, but they differ in their axes. {_CURE}."
    checks = [
        tf.debugging.assert_equal(_along(whole, leaf, tiling), _extents_of(leaf, tiling), message)
        for leaf in leaves
    ]
    if not (tiling.is_padded or tiling.drops_remainder):
        has_room = tf.reduce_all(whole >= [size or 0 for size in tiling.size])
        text = f"An element is too small for a patch of {tiling.size}. {_CURE_FOR_SMALL}. Its axes:"
        checks.append(tf.debugging.Assert(has_room | tf.reduce_any(whole == 0), [text, whole]))
    with tf.control_dependencies(checks):
        counts = tiling.counts_in(tf.unstack(tf.identity(whole), tiling.rank))
    own = tiling._replace(counts=tuple(counts))
    made = tf.data.Dataset.range(own.total).map(functools.partial(_patch_of, element, own))
    if not tiling.is_padded:
        return made
    return made.map(taking_whole_elements(spec, _padder(spec, tiling, padding_values)))


def _padder(spec: Spec, tiling: Tiling, padding_values: Nest) -> Callable[[Element], Element]:
    """For the patches of elements that have this spec."""
    if not tf.nest.is_nested(padding_values):
        padding_values = tf.nest.map_structure(lambda _: padding_values, spec)

    def padded(leaf: tf.TypeSpec, patch: Leaf, value: ArrayLike) -> Leaf:
        if not (own := _tiling_of(leaf, tiling)):
            return patch
        sizes = [*own.size, *[None] * (leaf.shape.rank - own.rank)]
        widths = [[0, size - tf.shape(patch)[n] if size else 0] for n, size in enumerate(sizes)]
        filled = tf.pad(patch, widths, constant_values=_as_filler(value, leaf.dtype))
        return tf.ensure_shape(filled, tiling._replace(is_padded=False).shape_from(leaf.shape))

    return lambda element: tf.nest.map_structure(padded, spec, element, padding_values)


def _as_filler(value: ArrayLike, dtype: tf.DType) -> tf.Tensor:
    filler = np.asarray(value).astype(dtype.as_numpy_dtype)
    if filler.ndim or ((dtype.is_integer or dtype.is_bool) and filler != np.asarray(value)):
        raise ValueError(
            f"`padding_values` has {value!r}, which is no {dtype.name}. Give it one value for "
            "each column, in the structure of an element."
        )
    return tf.constant(filler, dtype)


def _hands_the_part_on(node: Node) -> bool:
    """Whether the number of a patch, which a request names as its `part`, reaches its children."""
    return node.only_picks and not isinstance(node, (Patches, ProcessPart))


def _below_picks(plan: Node, change: Callable[[Node], Node]) -> Node:
    """With `change` applied to each node whose elements the last steps only pick or pair."""
    done: dict[Node, Node] = {}
    for node in walk_down_to(lambda step: not _hands_the_part_on(step), plan):
        if _hands_the_part_on(node):
            done[node] = node.with_children(*(done[child] for child in node.children))
        else:
            done[node] = change(node)
    return done[plan]


def _cut(node: Node, tiling: Tiling) -> Node:
    """As many elements, of each of which it gives the patch that a request names."""
    if not _cut_leaves(node, tiling):
        return Whole(node)
    is_as_stored = type(node) is Source and not (node.arrangement or node.sorted_by)
    if isinstance(node, Source) and is_as_stored and reads_patches(node.reader, tiling):
        limits.require_within(node.length * tiling.total, limits.MAX_LENGTH, "corners")
        reader = patch_reader(node.reader, tiling)
        return PatchSource(reader, tiling.total, natural_order=node.natural_order)
    numbers = PatchSource(RangeReader(range(tiling.total)), total=0)  # It gives the part.
    pairs = Zip((Whole(node), numbers), (0, 0))
    function = Function.own(lambda pair: _patch_of(pair[0], tiling, pair[1]), pairs.spec)
    return Cut(pairs, function, function)


def _patch_of(element: Element, tiling: Tiling, number: tf.Tensor) -> Element:
    def cut(leaf: Leaf) -> Leaf:
        if not (own := _tiling_of(leaf, tiling)):
            return leaf
        extents = tf.unstack(tf.shape(leaf, tf.int64), leaf.shape.rank)
        first = [*own.corner(number, extents), *[number * 0] * (leaf.shape.rank - own.rank)]
        sizes = [
            _length_of_patch(extent, size, tiling.is_padded)
            for extent, size in itertools.zip_longest(extents, own.size)
        ]
        patch = tf.slice(leaf, tf.stack(first), tf.stack(sizes))
        return tf.ensure_shape(patch, tiling.shape_from(leaf.shape))

    return tf.nest.map_structure(cut, element)


def _length_of_patch(extent: tf.Tensor, size: int | None, is_padded: bool) -> tf.Tensor:
    if size is None:
        return extent
    if is_padded:
        return tf.minimum(extent, size)
    return tf.constant(size, tf.int64)


# Shapes


def _tiling_of(leaf: Leaf | tf.TypeSpec, tiling: Tiling) -> Tiling | None:
    if not isinstance(leaf, (tf.Tensor, tf.TensorSpec)):
        return None
    return tiling.of(leaf.shape)


def _cut_leaves(node: Node, tiling: Tiling) -> list[int]:
    return [n for n, leaf in enumerate(node.leaves) if _tiling_of(leaf, tiling)]


def _axes_of(leaf: Leaf | tf.TypeSpec, tiling: Tiling) -> list[int]:
    """Which axes of the tiling a leaf has, if it is cut."""
    if leaf.shape.rank < tiling.rank:
        return tiling.cut_axes
    return list(range(tiling.rank))


def _along(extents: tf.Tensor, leaf: Leaf | tf.TypeSpec, tiling: Tiling) -> tf.Tensor:
    return tf.gather(extents, _axes_of(leaf, tiling))


def _has_static_extents(node: Node, tiling: Tiling) -> bool:
    shapes = (node.leaves[n].shape for n in _cut_leaves(node, tiling))
    return all(shape[: tiling.rank].is_fully_defined() for shape in shapes)


def _extents_of(leaf: Leaf | tf.TypeSpec, tiling: Tiling) -> tf.Tensor:
    """Along the axes of the tiling that it has. It is a scalar for a leaf that is not cut."""
    if not _tiling_of(leaf, tiling):
        return tf.constant(0, tf.int64)
    if isinstance(leaf, tf.TensorSpec):
        return tf.constant(leaf.shape[: tiling.rank].as_list(), tf.int64)
    return tf.shape(leaf, tf.int64)[: tiling.rank]


def _extents(plan: Node, tiling: Tiling) -> np.ndarray:
    """A row for each element or, if the spec tells, one for all."""
    leaves = _cut_leaves(plan, tiling)
    if _has_static_extents(plan, tiling):
        columns = {n: np.array([plan.leaves[n].shape[: tiling.rank].as_list()]) for n in leaves}
    else:
        measured = values_of(_below_picks(plan, functools.partial(_measured, tiling=tiling)))
        columns = {n: measured[n] for n in leaves}
    whole = next(columns[n] for n in leaves if plan.leaves[n].shape.rank >= tiling.rank)
    for n in leaves:
        _require_agreement(whole[:, _axes_of(plan.leaves[n], tiling)], columns[n])
    return whole


def _measured(node: Node, tiling: Tiling) -> Node:
    """With each leaf's extents in its place. It reads the elements only if nothing else tells."""

    def extents(element: Element) -> Element:
        return tf.nest.map_structure(lambda leaf: _extents_of(leaf, tiling), element)

    if _has_static_extents(node, tiling):
        length = limits.MAX_LENGTH if node.length is None else node.length
        positions = Source(RangeReader(range(length)))
        function = Function.own(lambda _: extents(node.spec), positions.spec)
        return Map(positions, function, function)
    reader = node.reader if isinstance(node, Source) else None
    if isinstance(reader, FileReader) and reads_patches(reader, tiling):
        columns = [np.zeros(reader.length, np.int64)] * len(node.leaves)
        for n in _cut_leaves(node, tiling):
            shapes = reader.shapes_of(reader.column_of_leaf[n])[:, : tiling.rank]
            columns[n] = np.broadcast_to(shapes, (reader.length, shapes.shape[1]))
        return Source(MemoryReader(tf.nest.pack_sequence_as(node.spec, columns)))
    function = Function.own(extents, node.spec)
    return Map(node, function, function)


def _require_agreement(first: np.ndarray, other: np.ndarray) -> None:
    differs = (first != other).any(axis=1)
    if differs.any():
        at = int(differs.argmax())
        raise ValueError(
            f"`patches` cuts all columns alike, but in element {at} one starts with the axes "
            f"{tuple(first[at].tolist())} and another with {tuple(other[at].tolist())}. {_CURE}."
        )


def _stride(size: int | None, shift: int | None) -> int:
    if size is None:  # The patch takes the whole axis.
        return 1
    return integer(size if shift is None else shift, "shift", least=1)
