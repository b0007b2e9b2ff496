"""Cuts replicas' parts out of batches that are made already, where the index level is no help."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfra.common.specs import map_tensors, zeros_of
from tfra.common.types import Element, Leaf, Nest, Spec
from tfra.compat.building import (
    batched_spec,
    no_autograph,
    traced_even_in_debug_mode,
    unbatched_spec,
)
from tfra.execute.collating import part_of, row_count
from tfra.execute.graph import flat_mapped, int64, mapped, with_spec
from tfra.plan.replicas import UnbatchedError, require_one_each


def fixed_size(spec: Spec) -> int | None:
    """The number of rows that every batch has, if the spec tells."""
    shapes = [leaf.shape for leaf in tf.nest.flatten(spec) if hasattr(leaf, "shape")]
    if any(shape.rank == 0 for shape in shapes):
        raise UnbatchedError
    sizes = {shape[0] if shape.rank else None for shape in shapes}
    return sizes.pop() if len(sizes) == 1 else None


@traced_even_in_debug_mode()
def long_enough(batches: tf.data.Dataset, replicas: int, may_pad: bool = True) -> tf.data.Dataset:
    """One too short for the replicas joins a neighbour. `may_pad` says that zeros are padding."""
    size = fixed_size(batches.element_spec)
    require_one_each("batch size", size, replicas)
    if size is not None or replicas == 1:
        return batches
    return _without_short(batches, _of_any_size(batches), replicas, may_pad)


@traced_even_in_debug_mode()
def cut_up(batches: tf.data.Dataset, replicas: int, parts: Sequence[int]) -> tf.data.Dataset:
    """The given `parts` of each batch, in turn."""
    if replicas == 1:
        return batches

    def own_parts(whole: Element) -> tf.data.Dataset:
        numbers = tf.data.Dataset.from_tensor_slices(int64(parts))
        return mapped(numbers, lambda part: part_of(whole, part, replicas))

    return with_spec(flat_mapped(batches, own_parts), _of_any_size(batches))


def _of_any_size(batches: tf.data.Dataset) -> Spec:
    return batched_spec(unbatched_spec(batches.element_spec), None)


def _without_short(
    batches: tf.data.Dataset, spec: Spec, least: int, may_pad: bool
) -> tf.data.Dataset:
    """Holds each batch back until the next shows whether the two have to be joined."""
    nothing = zeros_of(spec, unknown=0)

    def step(
        state: Nest, marked: tuple[Element, tf.Tensor]
    ) -> tuple[Nest, tuple[Element, tf.Tensor]]:
        held = _put_together(spec, state)
        batch, is_end = marked
        enough = row_count(held) >= least
        done = enough & (is_end | (row_count(batch) >= least))
        text = f"The dataset has too few records to give each of {least} replicas one."
        tf.debugging.Assert(enough | ~is_end, [text])
        alone = done | (row_count(held) == 0)
        kept = tf.cond(alone, lambda: batch, lambda: map_tensors(joined, held, batch))
        return _taken_apart(kept), (held, done)

    def joined(first: Leaf, second: Leaf) -> Leaf:
        if isinstance(first, tf.SparseTensor):
            return tf.sparse.concat(0, [first, second], expand_nonconcat_dims=True)
        if isinstance(first, tf.RaggedTensor) or first.shape[1:].is_fully_defined():
            return tf.concat([first, second], 0)
        sizes = tf.maximum(tf.shape(first), tf.shape(second))
        both = tf.concat([_padded(first, sizes, may_pad), _padded(second, sizes, may_pad)], 0)
        return tf.ensure_shape(both, tf.TensorShape([None]).concatenate(first.shape[1:]))

    def marked(dataset: tf.data.Dataset, is_end: bool) -> tf.data.Dataset:
        return mapped(with_spec(dataset, spec), lambda batch: (batch, is_end))

    stream = marked(batches, False).concatenate(marked(tf.data.Dataset.from_tensors(nothing), True))
    steps = stream.scan(_taken_apart(nothing), no_autograph(step))
    steps = steps.filter(no_autograph(lambda _, done: done))
    return with_spec(mapped(steps, lambda pair: pair[0]), spec)


def _taken_apart(batch: Element) -> tuple[Nest, ...]:
    """`scan` takes no ragged tensor for its state, so they go as their components."""
    return tuple(
        tuple(tf.nest.flatten(leaf, True)) if isinstance(leaf, tf.RaggedTensor) else leaf
        for leaf in tf.nest.flatten(batch)
    )


def _put_together(spec: Spec, state: tuple[Nest, ...]) -> Element:
    leaves = [
        tf.nest.pack_sequence_as(leaf, part, True) if isinstance(part, tuple) else part
        for leaf, part in zip(tf.nest.flatten(spec), state, strict=True)
    ]
    return tf.nest.pack_sequence_as(spec, leaves)


def _padded(batch: tf.Tensor, sizes: tf.Tensor, allowed: bool) -> tf.Tensor:
    lacking = tf.concat([[0], (sizes - tf.shape(batch))[1:]], 0)
    if not allowed:
        text = "A short batch cannot join a neighbour of another shape. Pass drop_remainder=True."
        tf.debugging.Assert(tf.reduce_all(lacking == 0), [text])
    widths = tf.stack([tf.zeros_like(lacking), lacking], axis=1)
    return tf.pad(batch, widths, constant_values=tf.zeros([], batch.dtype))
