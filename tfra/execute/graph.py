"""Small helpers for building tf.data graphs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfra.common.lookup import Lookup
from tfra.common.python_calls import call_python
from tfra.common.types import Element, Integers, Spec
from tfra.compat.building import dataset_of
from tfra.compat.functions import Function
from tfra.native import library, ops
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.permutation import permute_arrays
from tfra.plan.randomness import Randomness


class TensorArithmetic(Arithmetic):
    def permute(
        self, randomness: Randomness, positions: Vector, lengths: Integers, epochs: Integers
    ) -> Vector:
        arguments = (positions, int64(lengths), int64(self.key(randomness)), int64(epochs))
        if library.load_or_warn():
            places = ops.permute(*arguments)
        else:
            (places,) = call_python(permute_arrays, arguments, [tf.int64])
        places.set_shape(positions.shape)
        return places

    def call(self, function: Callable[..., np.ndarray], *arguments: Integers) -> Vector:
        # The graph must hold the function, of which TensorFlow keeps only a weak reference.
        tf.compat.v1.add_to_collection("tfra_callbacks", function)
        (found,) = call_python(function, list(map(int64, arguments)), [tf.int64])
        found.set_shape(arguments[0].shape)
        return found

    def take(self, table: Lookup, positions: Vector) -> Vector:
        return tf.cast(tf.gather(table.tensor, positions), tf.int64)

    def group_of(self, starts: Lookup, positions: Vector) -> Vector:
        rows = {"sorted_inputs": tf.stack([starts.tensor]), "values": tf.stack([positions])}
        return only(tf.raw_ops.UpperBound(**rows, out_type=tf.int64)) - 1

    def where(self, condition: Vector, then: int, otherwise: int) -> Vector:
        return tf.where(condition, int64(then), int64(otherwise))


def request_at(position: tf.Tensor, epoch_offset: Integers = 0, part: Integers = 0) -> Request:
    shape = tf.shape(position)

    def filled(value: Integers) -> tf.Tensor:
        if position.shape.is_fully_defined() and not tf.is_tensor(value):
            return tf.constant(value, tf.int64, position.shape)  # which spares each batch an op
        return tf.fill(shape, int64(value))

    return Request(position, filled(epoch_offset), filled(part))


def only(tensor: tf.Tensor) -> tf.Tensor:
    """The entry, or the row, of a tensor that has one."""
    return tf.raw_ops.Squeeze(input=tensor, axis=[0])


def int64(value: Integers) -> tf.Tensor:
    if tf.is_tensor(value):
        return value
    return tf.constant(value, tf.int64)


def run_of(count: Integers, first: Integers = 0, step: int = 1) -> tf.Tensor:
    end = first + (count if step == 1 else count * step)
    return tf.raw_ops.Range(start=int64(first), limit=int64(end), delta=int64(step))


def mapped(
    dataset: tf.data.Dataset,
    function: Callable[[Element], Element],
    parallel_calls: int | None = None,
) -> tf.data.Dataset:
    """`dataset.map`, but `function` gets each element whole, even a tuple, and runs `as_is`."""
    return _traced(dataset, function).apply(dataset, parallel_calls, inline=True)


def flat_mapped(
    dataset: tf.data.Dataset, function: Callable[[Element], tf.data.Dataset]
) -> tf.data.Dataset:
    traced = _traced(dataset, function)
    return traced.as_step("FlatMapDataset", dataset, traced.output_spec.element_spec)


def interleaved(
    dataset: tf.data.Dataset,
    function: Callable[[Element], tf.data.Dataset],
    threads: int,
    longest: int,
) -> tf.data.Dataset:
    """`flat_mapped` on so many threads, if no inner dataset has more than `longest` elements."""
    traced = _traced(dataset, function)
    return traced.as_step(
        "ParallelInterleaveDatasetV4",
        dataset,
        traced.output_spec.element_spec,
        cycle_length=threads,
        block_length=longest + 1,
        buffer_output_elements=longest + 1,
        prefetch_input_elements=threads,
        num_parallel_calls=threads,
        deterministic="true",
    )


def scanned(
    dataset: tf.data.Dataset, state: tf.Tensor, step: Callable[[tf.Tensor, Element], Element]
) -> tf.data.Dataset:
    specs = (tf.TensorSpec(state.shape, state.dtype), dataset.element_spec)
    traced = Function.own(lambda pair: step(*pair), specs, as_is=True)
    more = {"initial_state": [state], "preserve_cardinality": True}
    return traced.as_step("ScanDataset", dataset, traced.output_spec[1], **more)


def either(
    condition: tf.Tensor,
    first: Callable[[], tf.data.Dataset],
    second: Callable[[], tf.data.Dataset],
    spec: Spec,
) -> tf.data.Dataset:
    """`tf.cond` for datasets, whose specs need only fit `spec`."""
    variant = tf.data.experimental.to_variant
    chosen = tf.cond(condition, lambda: variant(first()), lambda: variant(second()))
    return dataset_of(chosen, spec, first, second)


def all_or_none(rows: tf.data.Dataset, size: Integers) -> tf.data.Dataset:
    """An error takes its whole run of `size` with it. `batch` would start anew after it."""
    return with_spec(flat_mapped(rows.window(size), tf.data.Dataset.zip), rows.element_spec)


def _traced(dataset: tf.data.Dataset, function: Callable[[Element], Element]) -> Function:
    return Function.own(function, dataset.element_spec, as_is=True)


def with_spec(dataset: tf.data.Dataset, spec: Spec, *held: object) -> tf.data.Dataset:
    """The same elements under a spec that is known to fit them. `held` lives as long."""
    return dataset_of(tf.data.experimental.to_variant(dataset), spec, dataset, *held)


def spec_after(transform: Callable[..., tf.data.Dataset], *specs: Spec) -> Spec:
    """The spec that a tf.data transform makes of datasets of `specs`, or tf.data's own error."""
    result = []
    tf.function(
        lambda *datasets: result.append(transform(*datasets).element_spec), autograph=False
    ).get_concrete_function(*map(tf.data.DatasetSpec, specs))
    return result[0]
