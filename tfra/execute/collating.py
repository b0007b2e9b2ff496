"""Elements become batches, and batches become replicas' parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.specs import is_dense, is_fixed, map_tensors, on_leaves
from tfra.common.types import Element, Leaf, Nest
from tfra.compat.building import batched_spec, stack_composites, unbatched_spec
from tfra.execute.graph import mapped, spec_after
from tfra.plan.batch import Collate, Group, rows_of_part, stacking
from tfra.plan.node import Node, ragged
from tfra.sources.reader import objects


def padding(plan: Node, shapes: Nest, values: Nest) -> Collate:
    batches = spec_after(lambda dataset: dataset.padded_batch(1, shapes, values), plan.spec)
    spec = unbatched_spec(batches)
    return Collate("padded_batch", spec, (shapes, values), needs_whole_batch=not is_fixed(spec))


def ragged_stacking(plan: Node, splits: tf.DType) -> Collate:
    batches = spec_after(lambda dataset: dataset.ragged_batch(1, False, splits), plan.spec)
    spec = unbatched_spec(batches)
    same = batched_spec(spec, None) == batched_spec(stacking(plan).row_spec, None)
    return Collate("ragged_batch", spec, (False, splits), only_stacks=same)


def collate_for(method: str, arguments: Mapping[str, Any], plan: Node) -> Collate:
    """For one of tf.data's three methods that batch."""
    if method == "padded_batch":
        return padding(plan, arguments["padded_shapes"], arguments["padding_values"])
    if method == "ragged_batch":
        return ragged_stacking(plan, arguments["row_splits_dtype"])
    return stacking(plan)


# In a graph


def collated(group: Group, elements: tf.data.Dataset, size: int) -> tf.data.Dataset:
    kind = group.collate.kind
    mask = ragged(group.child)
    if kind == "join":
        if size == 1:
            return elements
        counted = mapped(elements, lambda batch: (batch, row_count(batch)))
        return mapped(counted.padded_batch(size), _without_padding_rows)
    if kind == "batch" and any(mask):
        as_one_row = on_leaves(mask, lambda leaf: tf.RaggedTensor.from_tensor(leaf[None]))
        batches = mapped(elements, as_one_row).batch(size)
        return mapped(batches, on_leaves(mask, lambda leaf: leaf.values))
    return getattr(elements, kind)(size, *group.collate.arguments)


def _without_padding_rows(padded: tuple[Element, tf.Tensor]) -> Element:
    real = tf.sequence_mask(padded[1])
    return map_tensors(lambda leaf: tf.boolean_mask(leaf, real), padded[0])


def row_count(batch: Element) -> tf.Tensor:
    first = next(leaf for leaf in tf.nest.flatten(batch) if leaf is not None)
    return tf.cast(tf.shape(first)[0], tf.int64)


def first_rows(leaf: Leaf, count: tf.Tensor) -> Leaf:
    if isinstance(leaf, tf.SparseTensor):
        sizes = tf.concat([[count], leaf.dense_shape[1:]], 0)
        return tf.sparse.slice(leaf, tf.zeros_like(sizes), sizes)
    return leaf[:count]


def part_of(batch: Element, part: tf.Tensor, replicas: int) -> Element:
    counts = tf.stack([row_count(leaf) for leaf in tf.nest.flatten(batch) if leaf is not None])
    text = "Cannot split a batch whose tensors differ in their number of rows:"
    tf.debugging.Assert(tf.reduce_all(counts == counts[0]), [text, counts])
    start, stop = rows_of_part(counts[0], part, replicas)

    def cut(leaf: Leaf) -> Leaf:
        if not isinstance(leaf, tf.SparseTensor):
            return leaf[start:stop]
        rest = leaf.dense_shape[1:]
        corner = tf.concat([[start], tf.zeros_like(rest)], 0)
        return tf.sparse.slice(leaf, corner, tf.concat([[stop - start], rest], 0))

    return map_tensors(cut, batch)


# With no graph


def collated_leaf(
    how: Collate, number: int, spec: tf.TypeSpec, rows: np.ndarray, dense: bool
) -> Leaf:
    """One batch of leaf `number`, of which a row has `spec`. `dense` says how `rows` holds them."""
    if not isinstance(spec, tf.TensorSpec):
        return stack_composites(spec, list(rows))
    if how.kind == "join":
        return np.concatenate(_padded(list(rows), [-1, *spec.shape], _filler(spec, None)))
    if how.kind == "padded_batch" and not (dense and spec.shape == rows.shape[1:]):
        values = tf.nest.flatten(how.arguments[1])
        filler = _filler(spec, values[number % len(values)])
        return np.stack(_padded(list(rows), spec.shape, filler))
    if dense:
        return rows
    return np.stack([as_array(row, spec) for row in rows])


def as_rows(values: list[Leaf], spec: tf.TypeSpec) -> np.ndarray:
    """The leaf of `Rows` that holds these values."""
    if not is_dense(spec):
        return objects([_in_numpy(value) for value in values])
    arrays = [as_array(value, spec) for value in values]
    if len(arrays) == 1:
        return arrays[0][None]
    return np.stack(arrays)


def as_array(value: Leaf, spec: tf.TensorSpec) -> np.ndarray:
    return np.asarray(_in_numpy(value), spec.dtype.as_numpy_dtype)


def _in_numpy(value: Leaf) -> Leaf:
    return value.numpy() if isinstance(value, tf.Tensor) else value


def _filler(spec: tf.TensorSpec, value: Leaf) -> np.ndarray:
    default = b"" if spec.dtype == tf.string else 0
    return as_array(default if value is None else value, spec)


def _padded(rows: list[np.ndarray], shape: Sequence[Any], filler: np.ndarray) -> list[np.ndarray]:
    """To `shape`, in which None stands for the largest size and -1 for a row's own."""
    rows = [np.asarray(row, filler.dtype) for row in rows]
    largest = np.max([row.shape for row in rows], axis=0).tolist()

    def pad(row: np.ndarray) -> np.ndarray:
        sizes = zip(shape, row.shape, largest, strict=True)
        room = np.full([{None: most, -1: own}.get(size, size) for size, own, most in sizes], filler)
        if np.less(room.shape, row.shape).any():
            raise ValueError(f"Cannot pad an element of shape {row.shape} to {room.shape}.")
        room[tuple(map(slice, row.shape))] = row if row.ndim else row[()]
        return room

    return list(map(pad, rows))
