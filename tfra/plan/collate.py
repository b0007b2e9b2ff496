"""The ways in which elements become a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfra.plan.graph import map_tensors, mapped, spec_after
from tfra.plan.node import Node
from tfra.tf_private.building import batched_spec, unbatched_spec


class Collate(NamedTuple):
    name: str
    apply: Callable[[tf.data.Dataset, int], tf.data.Dataset]
    row_spec: Any  # of one row of a batch
    only_stacks: bool = False  # so a source's own stacks will do
    needs_whole_batch: bool = False  # a row depends on the others


def stack(plan: Node) -> Collate:
    def apply(elements: tf.data.Dataset, size: int) -> tf.data.Dataset:
        if not any(plan.ragged):
            return elements.batch(size)
        rows = mapped(elements, _on(plan.ragged, lambda x: tf.RaggedTensor.from_tensor(x[None])))
        return mapped(rows.batch(size), _on(plan.ragged, lambda x: x.values))

    ragged_row = _on(plan.ragged, lambda leaf: tf.RaggedTensorSpec([None], leaf.dtype, 0))
    return Collate("batch", apply, ragged_row(plan.spec), only_stacks=True)


def pad(plan: Node, shapes: Any, values: Any) -> Collate:
    def apply(elements: tf.data.Dataset, size: int) -> tf.data.Dataset:
        return elements.padded_batch(size, shapes, values)

    spec = unbatched_spec(spec_after(lambda elements: apply(elements, 1), plan.spec))
    fixed = all(leaf.shape.is_fully_defined() for leaf in tf.nest.flatten(spec))
    return Collate("padded_batch", apply, spec, needs_whole_batch=not fixed)


def stack_ragged(plan: Node, row_splits_dtype: tf.DType) -> Collate:
    def apply(elements: tf.data.Dataset, size: int) -> tf.data.Dataset:
        return elements.ragged_batch(size, row_splits_dtype=row_splits_dtype)

    spec = unbatched_spec(spec_after(lambda elements: apply(elements, 1), plan.spec))
    same = batched_spec(spec, None) == batched_spec(stack(plan).row_spec, None)
    return Collate("ragged_batch", apply, spec, only_stacks=same)


def join(plan: Node) -> Collate:
    """Puts batches end to end. Where their other dimensions differ, it pads them with zeros."""

    def without_padding_rows(padded: tuple[Any, tf.Tensor]) -> Any:
        real = tf.sequence_mask(padded[1])
        return map_tensors(lambda leaf: tf.boolean_mask(leaf, real), padded[0])

    def apply(batches: tf.data.Dataset, size: int) -> tf.data.Dataset:
        if size == 1:
            return batches
        counted = mapped(batches, lambda batch: (batch, row_count(batch)))
        return mapped(counted.padded_batch(size), without_padding_rows)

    return Collate("join", apply, unbatched_spec(plan.spec))


def rows_of_part(size: Any, part: Any, replicas: int) -> tuple[Any, Any]:
    """Where a replica's part of a batch starts and ends. Parts differ by one row at most."""
    return size * part // replicas, size * (part + 1) // replicas


def row_count(batch: Any) -> tf.Tensor:
    first = next(leaf for leaf in tf.nest.flatten(batch) if leaf is not None)
    return tf.cast(tf.shape(first)[0], tf.int64)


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


def _on(mask: Sequence[bool], function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Applies `function` to the leaves of an element that `mask` picks."""

    def apply(element: Any) -> Any:
        leaves = zip(mask, tf.nest.flatten(element), strict=True)
        return tf.nest.pack_sequence_as(element, [function(x) if on else x for on, x in leaves])

    return apply
