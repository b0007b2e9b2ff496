"""What a user's item is as tensors, and which types cover several items."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfra.common.types import Element, Leaf, Nest, Spec
from tfra.compat.building import batched_spec, unbatched_spec
from tfra.sources.callers import as_array, get_item
from tfra.sources.columns import ColumnType, Shape, UnsupportedError, number_type

ItemType: TypeAlias = "ColumnType | tf.TypeSpec"
"""Of one leaf of an item. A ragged or a sparse one has a spec."""


_COMPOSITES = (tf.RaggedTensor, tf.SparseTensor)


def read_item(items: Any, index: int) -> Element:
    return tf.nest.map_structure(as_composite, get_item(items, index, plain_item))


def plain_item(item: Any) -> Element:
    """It runs no op of TensorFlow, so a forked process may call it."""
    return as_nest(item, _COMPOSITES)


def as_composite(leaf: Leaf) -> Leaf:
    if not hasattr(leaf, "tocoo"):
        return leaf
    matrix = leaf.tocoo()  # SciPy's
    places = np.stack([matrix.row, matrix.col], 1).astype(np.int64)
    return tf.sparse.reorder(tf.SparseTensor(places, matrix.data, matrix.shape))


def as_nest(item: Any, leaf_types: type | tuple[type, ...]) -> Nest:
    """Tuples and dicts of arrays. A list of scalars is an array, and any other list a tuple."""
    if isinstance(item, leaf_types) or hasattr(item, "tocoo"):
        return item
    if isinstance(item, Mapping):
        return {key: as_nest(value, leaf_types) for key, value in item.items()}
    if isinstance(item, tuple) or (isinstance(item, list) and not _is_array(item)):
        parts = [as_nest(part, leaf_types) for part in item]
        while parts and parts[-1] is None:  # Keras's (x, y, None)
            parts.pop()
        if not hasattr(item, "_fields"):
            return tuple(parts)
        return type(item)(*parts)
    if item is None:
        return None
    # A copy, since users' code may fill the same array again for the next item.
    if _kinds_in(item) == {"text"}:
        return np.array(item, object)
    return as_array(item).copy()


def is_untyped(leaf: Leaf) -> bool:
    """NumPy makes floats of an empty list."""
    return isinstance(leaf, np.ndarray) and not leaf.size and leaf.dtype == np.float64


def with_rank(empty: np.ndarray, shape: Shape) -> np.ndarray:
    """`[]` also stands for no rows of a matrix."""
    return empty.reshape(*empty.shape, *(size or 0 for size in shape[empty.ndim :]))


def _kinds_in(item: Nest) -> set[str]:
    leaves = tf.nest.flatten(item)
    return {"text" if isinstance(leaf, (bytes, str)) else "number" for leaf in leaves}


def _is_array(item: object) -> bool:
    """A scalar, or lists of scalars of one kind."""
    if not isinstance(item, list):
        return np.isscalar(item)
    return all(map(_is_array, item)) and len(_kinds_in(item)) <= 1


def inferred_types(examples: list[Element], are_batches: bool) -> list[ItemType]:
    for example in examples:
        tf.nest.assert_same_structure(examples[0], example)
    types: list[ItemType] = []
    for leaves in zip(*map(tf.nest.flatten, examples), strict=True):
        if isinstance(leaves[0], _COMPOSITES):
            types.append(_composite_type(leaves, are_batches))
        else:
            types.append(_dense_type(leaves, are_batches))
    return types


def _composite_type(leaves: Sequence[Leaf], are_batches: bool) -> tf.TypeSpec:
    specs = [tf.type_spec_from_value(leaf) for leaf in leaves]
    if are_batches:
        specs = [batched_spec(unbatched_spec(spec), None) for spec in specs]
    first, *others = specs
    if (spec := first.most_specific_common_supertype(others)) is None:
        raise ValueError(f"The first item holds {first} where a later one holds {others[-1]}.")
    return spec


def _dense_type(leaves: Sequence[Leaf], are_batches: bool) -> ColumnType:
    typed = [leaf for leaf in leaves if not is_untyped(leaf)] or leaves
    found = functools.reduce(_covering, (_type_of(leaf, are_batches) for leaf in typed))
    for empty in filter(is_untyped, leaves):
        found = _covering(found, found._replace(shape=with_rank(empty, found.shape).shape))
    return found


def _type_of(leaf: np.ndarray | None, is_a_batch: bool) -> ColumnType:
    if leaf is None or (is_a_batch and not leaf.ndim):
        what = "None" if leaf is None else "a scalar, which is no batch"
        raise UnsupportedError(f"An item holds {what}. Give arrays, in tuples and dicts.")
    shape = (None, *leaf.shape[1:]) if is_a_batch else leaf.shape
    if leaf.dtype.kind in "OSU" and all(isinstance(value, (str, bytes)) for value in leaf.flat):
        return ColumnType("strings", "string", shape)
    return ColumnType("numbers", number_type(leaf.dtype), shape)


def _covering(first: ColumnType, later: ColumnType) -> ColumnType:
    if first.kind == later.kind == "numbers":
        dtype = np.result_type(first.dtype, later.dtype).name
        first = first._replace(dtype=dtype)
        later = later._replace(dtype=dtype)
    if merged := first.merged(later):
        return merged
    raise ValueError(f"The first item holds {first} where a later one holds {later}.")


def declared_types(spec: Spec) -> list[ItemType]:
    return [_declared_type(leaf) for leaf in tf.nest.flatten(spec)]


def _declared_type(leaf: tf.TypeSpec) -> ItemType:
    if isinstance(leaf, (tf.RaggedTensorSpec, tf.SparseTensorSpec)):
        return leaf
    if not isinstance(leaf, tf.TensorSpec) or leaf.shape.rank is None:
        raise TypeError(f"`element_spec` must hold `tf.TensorSpec`s of known rank, not {leaf!r}.")
    return ColumnType.of(leaf.dtype.name, tuple(leaf.shape))
