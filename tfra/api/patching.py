"""`patches`: finds the shape of each element, and the place in the plan at which it is cut."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.api.arguments import integer
from tfra.common import limits
from tfra.common.lookup import Lookup
from tfra.common.specs import describe_spec
from tfra.common.tiling import Tiling
from tfra.compat.functions import Function
from tfra.execute.opening import values_of
from tfra.plan.batch import Group
from tfra.plan.epochs import Cache, counted_nodes, randomness_in
from tfra.plan.map import Map
from tfra.plan.node import Choice, Node, Transform, walk
from tfra.plan.patches import Cut, Patches, PatchSource, Whole
from tfra.plan.replicas import ProcessPart
from tfra.plan.source import Source
from tfra.plan.zip import Zip
from tfra.sources.file_reader import FileReader
from tfra.sources.memory import MemoryReader, RangeReader
from tfra.sources.patches import patch_reader, reads_patches

_CURE = "Give a `size` with more axes than the columns that are to repeat, or `map` those away"


def checked_tiling(plan: Node, size: Any, shift: Any) -> Tiling:
    given = list(size) if np.ndim(size) else [size]
    sizes = tuple(None if each is None else integer(each, "size", least=1) for each in given)
    shifts = list(shift) if np.ndim(shift) else [shift] * len(sizes)
    if not sizes or len(shifts) != len(sizes):
        raise ValueError(
            f"`size` needs at least one axis, and `shift` one number or one for each axis. They "
            f"are {size!r} and {shift!r}."
        )
    steps = [
        1 if own is None else integer(own if step is None else step, "shift", least=1)
        for own, step in zip(sizes, shifts, strict=True)
    ]
    for leaf in (each for each in plan.leaves if hasattr(each, "shape")):
        rank = leaf.shape.rank
        if rank is None or (rank >= len(sizes) and not isinstance(leaf, tf.TensorSpec)):
            raise TypeError(
                f"`patches` cuts dense tensors of a known rank, but got {leaf}. In a `map`, make "
                "it dense or give it a shape with `tf.ensure_shape`."
            )
    if not _cut_leaves(plan, len(sizes)):
        raise ValueError(
            f"`size` has {len(sizes)} axes, and no column has as many: {describe_spec(plan.spec)}. "
            'To cut the whole array of each file, pass records="files" to the source.'
        )
    return Tiling(sizes, tuple(steps))


def has_positions(plan: Node, rank: int) -> bool:
    """Whether it can be known now how many patches each element has, in every epoch and run."""
    if plan.is_stream:
        return False
    is_unseeded = any(each.seed is None for each in randomness_in(plan))
    is_settled = plan.length is not None and not (is_unseeded or counted_nodes(plan))
    return is_settled or _has_static_extents(plan, rank)


def patches(plan: Node, tiling: Tiling) -> Node:
    extents = _extents(plan, tiling.rank)
    counts = tiling.counts_in(list(extents.T))
    if plan.length != 0 and not np.prod(counts, axis=0).any():
        raise ValueError(
            f"No element has room for a patch of {tiling.size}: the largest axes are "
            f"{tuple(extents.max(axis=0).tolist())}. Use a smaller size, or pad the elements."
        )
    tiling = tiling._replace(counts=tuple(int(each.max(initial=1)) for each in counts))
    cut = _below_picks(plan, functools.partial(_cut, tiling=tiling))
    if _has_static_extents(plan, tiling.rank):
        return Patches(cut, tiling, tuple(int(each[0]) for each in counts))
    limits.require_within((plan.length or 0) * tiling.total, limits.MAX_LENGTH, "corners")
    firsts = np.concatenate([[0], np.prod(counts, axis=0).cumsum()])
    return Patches(cut, tiling, tuple(map(Lookup, counts)), Lookup(firsts))


def patches_of_one(spec: Any, tiling: Tiling, *arguments: Any) -> tf.data.Dataset:
    """For `flat_map`, where only reading an element tells how many it has."""
    element = arguments if type(spec) is tuple else arguments[0]
    leaves = (leaf for leaf in tf.nest.flatten(element) if _is_cut(leaf, tiling.rank))
    first, *others = (_extents_of(leaf, tiling.rank) for leaf in leaves)
    message = f"`patches` cuts all columns alike, but they differ in their axes. {_CURE}."
    with tf.control_dependencies([tf.debugging.assert_equal(first, x, message) for x in others]):
        counts = tiling.counts_in(tf.unstack(tf.identity(first), tiling.rank))
    own = tiling._replace(counts=tuple(counts))
    return tf.data.Dataset.range(own.total).map(functools.partial(_patch_of, element, own))


def _only_picks(node: Node) -> bool:
    makes_elements = isinstance(node, (Cache, Group, Map, Patches, ProcessPart))
    return isinstance(node, (Choice, Transform, Zip)) and not makes_elements


def _below_picks(plan: Node, change: Callable[[Node], Node]) -> Node:
    """With `change` applied to each node whose elements the last steps only pick or pair."""
    done: dict[Node, Node] = {}
    for node in walk(plan, below=lambda each: each.children if _only_picks(each) else ()):
        if _only_picks(node):
            done[node] = node.with_children(*(done[child] for child in node.children))
        else:
            done[node] = change(node)
    return done[plan]


def _cut(node: Node, tiling: Tiling) -> Node:
    """As many elements, of each of which it gives the patch that a request names."""
    if not _cut_leaves(node, tiling.rank):
        return Whole(node)
    if type(node) is Source and reads_patches(node.reader, tiling.rank):
        limits.require_within(node.length * tiling.total, limits.MAX_LENGTH, "corners")
        reader = patch_reader(node.reader, tiling)
        return PatchSource(reader, tiling.total, natural_order=node.natural_order)
    numbers = PatchSource(RangeReader(range(tiling.total)), total=0)  # It gives the part.
    pairs = Zip((Whole(node), numbers), (0, 0))
    function = Function.own(lambda pair: _patch_of(pair[0], tiling, pair[1]), pairs.spec)
    return Cut(pairs, function, function)


def _patch_of(element: Any, tiling: Tiling, number: tf.Tensor) -> Any:
    def cut(leaf: Any) -> Any:
        if not _is_cut(leaf, tiling.rank):
            return leaf
        rest = leaf.shape.rank - tiling.rank
        first = tf.stack([*tiling.corner(number), *[tf.constant(0, tf.int64)] * rest])
        size = tf.constant([each or -1 for each in tiling.size] + [-1] * rest, tf.int64)
        return tf.ensure_shape(tf.slice(leaf, first, size), tiling.shape_from(leaf.shape))

    return tf.nest.map_structure(cut, element)


# Shapes


def _is_cut(leaf: Any, rank: int) -> bool:
    return isinstance(leaf, (tf.Tensor, tf.TensorSpec)) and leaf.shape.rank >= rank


def _cut_leaves(node: Node, rank: int) -> list[int]:
    return [n for n, leaf in enumerate(node.leaves) if _is_cut(leaf, rank)]


def _has_static_extents(node: Node, rank: int) -> bool:
    return all(node.leaves[n].shape[:rank].is_fully_defined() for n in _cut_leaves(node, rank))


def _extents_of(leaf: Any, rank: int) -> tf.Tensor:
    """Along the axes that are cut. It is a scalar for a leaf that is not."""
    if not _is_cut(leaf, rank):
        return tf.constant(0, tf.int64)
    if isinstance(leaf, tf.TensorSpec):
        return tf.constant(leaf.shape[:rank].as_list(), tf.int64)
    return tf.shape(leaf, tf.int64)[:rank]


def _extents(plan: Node, rank: int) -> np.ndarray:
    """A row for each element or, if the spec tells, one for all."""
    leaves = _cut_leaves(plan, rank)
    if _has_static_extents(plan, rank):
        return _agreed([np.array([plan.leaves[n].shape[:rank].as_list()]) for n in leaves])
    columns = values_of(_below_picks(plan, functools.partial(_measured, rank=rank)))
    return _agreed([columns[n] for n in leaves])


def _measured(node: Node, rank: int) -> Node:
    """With each leaf's extents in its place. It reads the elements only if nothing else tells."""
    extents = functools.partial(tf.nest.map_structure, functools.partial(_extents_of, rank=rank))
    if _has_static_extents(node, rank):
        length = limits.MAX_LENGTH if node.length is None else node.length
        positions = Source(RangeReader(range(length)))
        function = Function.own(lambda _: extents(node.spec), positions.spec)
        return Map(positions, function, function)
    reader = node.reader if isinstance(node, Source) else None
    if isinstance(reader, FileReader) and reads_patches(reader, rank):
        columns = [np.zeros(reader.length, np.int64)] * len(node.leaves)
        for n in _cut_leaves(node, rank):
            shapes = reader.shapes_of(reader.column_of_leaf[n])[:, :rank]
            columns[n] = np.broadcast_to(shapes, (reader.length, rank))
        return Source(MemoryReader(tf.nest.pack_sequence_as(node.spec, columns)))
    function = Function.own(extents, node.spec)
    return Map(node, function, function)


def _agreed(columns: list[np.ndarray]) -> np.ndarray:
    first, *others = columns
    for other in others:
        for at in np.flatnonzero((first != other).any(axis=1)):
            raise ValueError(
                f"`patches` cuts all columns alike, but in element {at} one starts with the axes "
                f"{tuple(first[at].tolist())} and another with {tuple(other[at].tolist())}. "
                f"{_CURE}."
            )
    return first
