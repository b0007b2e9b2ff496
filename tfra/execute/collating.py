"""Elements become batches, and batches become replicas' parts."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.specs import is_dense, is_fixed, map_tensors, on_leaves
from tfra.compat.building import batched_spec, stack_composites, unbatched_spec
from tfra.execute.graph import mapped, spec_after
from tfra.plan.batch import Collate, Group, ragged, rows_of_part, stacking
from tfra.plan.node import Node
from tfra.sources.reader import objects


def padding(plan: Node, shapes: Any, values: Any) -> Collate:
    spec = unbatched_spec(
        spec_after(lambda dataset: dataset.padded_batch(1, shapes, values), plan.spec)
    )
    return Collate("padded_batch", spec, (shapes, values), needs_whole_batch=not is_fixed(spec))


def ragged_stacking(plan: Node, splits: tf.DType) -> Collate:
    spec = unbatched_spec(
        spec_after(lambda dataset: dataset.ragged_batch(1, False, splits), plan.spec)
    )
    same = batched_spec(spec, None) == batched_spec(stacking(plan).row_spec, None)
    return Collate("ragged_batch", spec, (False, splits), only_stacks=same)


# In a graph


def collated(group: Group, elements: tf.data.Dataset, size: int) -> tf.data.Dataset:
    kind, mask = group.collate.kind, ragged(group.child)
    if kind == "join":
        if size == 1:
            return elements
        counted = mapped(elements, lambda batch: (batch, row_count(batch)))
        return mapped(counted.padded_batch(size), _without_padding_rows)
    if kind == "batch" and any(mask):
        rows = mapped(elements, on_leaves(mask, lambda x: tf.RaggedTensor.from_tensor(x[None])))
        return mapped(rows.batch(size), on_leaves(mask, lambda x: x.values))
    return getattr(elements, kind)(size, *group.collate.arguments)


def _without_padding_rows(padded: tuple[Any, tf.Tensor]) -> Any:
    real = tf.sequence_mask(padded[1])
    return map_tensors(lambda leaf: tf.boolean_mask(leaf, real), padded[0])


def row_count(batch: Any) -> tf.Tensor:
    first = next(leaf for leaf in tf.nest.flatten(batch) if leaf is not None)
    return tf.cast(tf.shape(first)[0], tf.int64)


def first_rows(leaf: Any, count: tf.Tensor) -> Any:
    if isinstance(leaf, tf.SparseTensor):
        sizes = tf.concat([[count], leaf.dense_shape[1:]], 0)
        return tf.sparse.slice(leaf, tf.zeros_like(sizes), sizes)
    return leaf[:count]


def part_of(batch: Any, part: tf.Tensor, replicas: int) -> Any:
    counts = tf.stack([row_count(leaf) for leaf in tf.nest.flatten(batch) if leaf is not None])
    text = "Cannot split a batch whose tensors differ in their number of rows:"
    tf.debugging.Assert(tf.reduce_all(counts == counts[0]), [text, counts])
    start, stop = rows_of_part(counts[0], part, replicas)

    def cut(leaf: Any) -> Any:
        if not isinstance(leaf, tf.SparseTensor):
            return leaf[start:stop]
        rest = leaf.dense_shape[1:]
        corner = tf.concat([[start], tf.zeros_like(rest)], 0)
        return tf.sparse.slice(leaf, corner, tf.concat([[stop - start], rest], 0))

    return map_tensors(cut, batch)


# With no graph


def collated_leaf(how: Collate, number: int, spec: Any, rows: np.ndarray, dense: bool) -> Any:
    """One batch of leaf `number`, of which a row has `spec`. `dense` says how `rows` holds them."""
    if not isinstance(spec, tf.TensorSpec):
        return stack_composites(spec, list(rows))
    if how.kind == "join":
        return np.concatenate(_padded(list(rows), [-1, *spec.shape], _filler(spec, None)))
    if how.kind == "padded_batch" and not (dense and spec.shape == rows.shape[1:]):
        values = tf.nest.flatten(how.arguments[1])
        return np.stack(
            _padded(list(rows), spec.shape, _filler(spec, values[number % len(values)]))
        )
    return rows if dense else np.stack([as_array(row, spec) for row in rows])


def as_rows(values: list[Any], spec: Any) -> np.ndarray:
    """The leaf of `Rows` that holds these values."""
    if not is_dense(spec):
        return objects([v.numpy() if isinstance(v, tf.Tensor) else v for v in values])
    arrays = [as_array(value, spec) for value in values]
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


def as_array(value: Any, spec: tf.TensorSpec) -> np.ndarray:
    return np.asarray(
        value.numpy() if isinstance(value, tf.Tensor) else value, spec.dtype.as_numpy_dtype
    )


def _filler(spec: tf.TensorSpec, value: Any) -> np.ndarray:
    default = b"" if spec.dtype == tf.string else 0
    return as_array(default if value is None else value, spec)


def _padded(rows: list[Any], shape: Any, filler: np.ndarray) -> list[np.ndarray]:
    """To `shape`, in which None stands for the largest size and -1 for a row's own."""
    rows = [np.asarray(row, filler.dtype) for row in rows]
    largest = np.max([row.shape for row in rows], axis=0).tolist()

    def pad(row: np.ndarray) -> np.ndarray:
        sizes = zip(shape, row.shape, largest, strict=True)
        room = np.full([{None: most, -1: own}.get(size, size) for size, own, most in sizes], filler)
        if any(map(int.__lt__, room.shape, row.shape)):
            raise ValueError(f"Cannot pad an element of shape {row.shape} to {room.shape}.")
        room[tuple(map(slice, row.shape))] = row if row.ndim else row[()]
        return room

    return list(map(pad, rows))
