"""Steps that act on elements after they are read: the user's maps, and hints to tf.data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tfra.plan.collate import row_count
from tfra.plan.graph import (
    CORES,
    describe_spec,
    is_fixed,
    taking_whole_elements,
    with_spec,
    zeros_of,
)
from tfra.plan.node import Transform
from tfra.plan.permutation import MAX_SHUFFLE_LENGTH
from tfra.plan.randomness import Randomness
from tfra.plan.requests import Request, Requests
from tfra.tf_private.building import TracedMap, batched_spec

SEED_SPEC = tf.TensorSpec([2], tf.int64)

_SMALL_BYTES = 16 << 10
_BYTES_AT_WORK = 128 << 20


@dataclass(frozen=True, eq=False)
class Map(Transform):
    """With `randomness`, the function takes an element and a seed."""

    function: TracedMap
    function_of_parts: TracedMap | None
    """For a replica's part of a batch; None if the function needs the whole batch."""
    parallel_calls: int | None = None
    attributes: Mapping[str, bool] = field(default_factory=dict)
    randomness: Randomness | None = None
    reorders = False

    @property
    def spec(self) -> Any:
        return self.function.output_spec

    @property
    def ragged(self) -> tuple[bool, ...]:
        return (False,) * len(tf.nest.flatten(self.spec))

    @property
    def stackable(self) -> bool:
        """Handing a small record to another thread costs more than most functions do, so threads
        take whole stacks. That is only for functions whose calls may come in any order."""
        small = all(is_fixed(s) and _bytes(s) <= _SMALL_BYTES for s in (self.child.spec, self.spec))
        in_any_order = self.parallel_calls == tf.data.AUTOTUNE or self._may_run_in_parallel
        return self.child.stackable and small and in_any_order

    @property
    def _may_run_in_parallel(self) -> bool:
        """tf.data decides so by itself, but not this deep inside a pipeline."""
        return self.function.is_stateless and not self.attributes

    def describe(self) -> str:
        name = f"random_map(seed={self.randomness.seed})" if self.randomness else "map"
        return f"{name} to {describe_spec(self.spec)}"

    def lower(self, requests: Requests, stacked: bool) -> tf.data.Dataset:
        inputs = self.child.lower(requests, stacked)
        if self.randomness:
            seeds = _seeds(requests, self.randomness)
            inputs = tf.data.Dataset.zip((inputs, seeds if stacked else seeds.unbatch()))
        if stacked:
            return self._map_stacks(inputs, requests.size)
        calls = self.parallel_calls or (tf.data.AUTOTUNE if self._may_run_in_parallel else None)
        of_records = self.child.request_size > 1
        if calls == tf.data.AUTOTUNE and of_records:
            calls = max(8, 2 * CORES)
        return self.function.apply(inputs, calls, inline=of_records, **self.attributes)

    def _map_stacks(self, stacks: tf.data.Dataset, most_rows: int) -> tf.data.Dataset:
        spec = batched_spec(self.spec, None)

        def map_stack(stack: Any) -> tf.data.Dataset:
            rows = self.function.apply(tf.data.Dataset.from_tensor_slices(stack), None, inline=True)
            empty = tf.data.Dataset.from_tensors(zeros_of(spec, unknown=0))
            return rows.batch(tf.maximum(row_count(stack), 1)).concatenate(empty).take(1)

        stack_bytes = most_rows * max(1, _bytes(self.child.spec) + _bytes(self.spec))
        allowed = CORES if self.parallel_calls in (None, tf.data.AUTOTUNE) else self.parallel_calls
        threads = max(1, min(allowed, _BYTES_AT_WORK // stack_bytes))
        each = taking_whole_elements(stacks, map_stack)
        return with_spec(stacks.interleave(each, threads, 1, threads, deterministic=True), spec)


@dataclass(frozen=True, eq=False)
class Hint(Transform):
    """`prefetch` and `with_options`, which change no element."""

    prefetch: int | None = None
    options: tf.data.Options | None = None  # they hold for a whole pipeline, so lowering lifts them

    def describe(self) -> None:
        return None

    def lower(self, requests: Requests, stacked: bool) -> tf.data.Dataset:
        elements = self.child.lower(requests, stacked)
        # Sources read ahead anyway, and a count of records would be too many stacks.
        if stacked or self.prefetch is None:
            return elements
        # Left to itself the buffer grows, and batches then come from memory that is not cached.
        tuned = self.prefetch == tf.data.AUTOTUNE
        return elements.prefetch(max(2, self.request_size) if tuned else self.prefetch)


def _seeds(requests: Requests, randomness: Randomness) -> tf.data.Dataset:
    def seeds(asked: Request) -> tf.Tensor:
        epochs = requests.epochs(randomness, asked)

        def scatter(numbers: tf.Tensor) -> tf.Tensor:
            size = MAX_SHUFFLE_LENGTH
            return requests.permute(randomness, numbers % size, size, epochs)

        first = scatter(asked.position)
        return tf.stack([first, scatter(first + asked.part)], axis=1)

    return requests.map(seeds)


def _bytes(spec: Any) -> int:
    return sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in tf.nest.flatten(spec))
