"""The user's functions, which act on elements after they are read."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import tensorflow as tf

from tfra.common.specs import fixed_bytes, is_fixed
from tfra.compat.building import TracedMap
from tfra.execute.vectorizing.rewrite import LARGEST_BYTES, vectorized
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.node import Aligned, Identity, Node
from tfra.plan.permutation import MAX_SHUFFLE_LENGTH
from tfra.plan.randomness import Randomness
from tfra.plan.replicas import NeedsWholeBatchesError, Splitter
from tfra.plan.steps import split_for

SEED_SPEC = tf.TensorSpec([2], tf.int64)
AS_MANY_AS_HELP = -1  # tf.data's AUTOTUNE

_SMALL_BYTES = 16 << 10


@dataclass(frozen=True, eq=False, repr=False)
class Map(Aligned):
    """With `randomness`, the function takes an element and a seed."""

    function: TracedMap
    function_of_parts: TracedMap | None
    """For a replica's part of a batch; None if the function needs the whole batch."""
    parallel_calls: int | None = None
    attributes: Mapping[str, bool] = field(default_factory=dict)
    randomness: Randomness | None = None

    reorders = False
    commutes_with_shuffle = True

    @cached_property
    def spec(self) -> Any:
        return self.function.output_spec

    @cached_property
    def ragged(self) -> tuple[bool, ...]:
        return (False,) * len(self.leaves)

    @cached_property
    def largest_read(self) -> int:
        return max(self.child.largest_read, fixed_bytes(self.spec) or 0)

    @property
    def runs_in_any_order(self) -> bool:
        """tf.data decides so by itself, but not this deep inside a pipeline."""
        wanted = self.parallel_calls == AS_MANY_AS_HELP or self.function.is_stateless
        return wanted and not self.attributes

    @cached_property
    def by_stack(self) -> TracedMap | str:
        """The function over a stack of elements, or why it runs once for each."""
        if not self.child.stackable:
            return "the step before it gives one element at a time"
        if self.child.largest_read > LARGEST_BYTES:
            return "its records are large, so a call costs little"
        return vectorized(self.function)

    @cached_property
    def maps_by_record(self) -> bool:
        return isinstance(self.by_stack, str) or self.child.maps_by_record

    def _stacks_in_a_graph(self) -> bool:
        """Handing a small record to another thread costs more than most functions do, so threads
        take whole stacks. Python's functions may well wait, and so need a thread for each call."""
        if not isinstance(self.by_stack, str):
            return True
        small = is_fixed((self.child.spec, self.spec)) and self.largest_read <= _SMALL_BYTES
        return (
            self.child.stackable
            and small
            and self.runs_in_any_order
            and not self.function.calls_python
        )

    def identity(self) -> Identity:
        if self.randomness:
            return Identity("random_map", {"seed": self.randomness.seed, "to": self.spec})
        return Identity("map", {"to": self.spec})

    def label(self) -> str:
        return f"{'random_map' if self.randomness else 'map'}({self.function.name})"

    def seeds(self, asked: Request, xp: Arithmetic) -> tuple[Vector, Vector]:
        """The two halves of each element's seed."""
        order, size = self.randomness, MAX_SHUFFLE_LENGTH
        assert order
        epochs = xp.epochs(order, asked)
        first = xp.permute(order, asked.position % size, size, epochs)
        return first, xp.permute(order, (first + asked.part) % size, size, epochs)

    def split(self, splitter: Splitter) -> Node:
        child = splitter(self.child)
        if self.function_of_parts is None:
            raise NeedsWholeBatchesError("a `map` after `batch` works only at the full batch size")
        return dataclasses.replace(self, child=child, function=self.function_of_parts)


def traced_map(
    plan: Node, function: Callable[..., Any], randomness: Randomness | None = None, **options: Any
) -> Map:
    """Traces `function` now, while the names that it closes over still hold what the user meant.

    Batches of a fixed size have parts of another size, so for them it is traced a second time.
    """

    def trace(spec: Any) -> TracedMap:
        return TracedMap(function, (spec, SEED_SPEC) if randomness else spec)

    whole = trace(plan.spec)
    of_parts: TracedMap | None = whole
    if any(batch.drop_remainder for batch in plan.last_batches):
        try:
            of_parts = trace(split_for(plan, 1).spec)
        except Exception:  # Whatever the function does with a size of None.
            of_parts = None
    # A fixed number of rows out of any number was written for the whole batch.
    if plan.last_batches and of_parts and _first_dimensions(of_parts.output_spec) - {None}:
        of_parts = None
    return Map(plan, whole, of_parts, randomness=randomness, **options)


def _first_dimensions(spec: Any) -> set[int | None]:
    shapes = (getattr(leaf, "shape", None) for leaf in tf.nest.flatten(spec))
    return {shape[0] for shape in shapes if shape is not None and shape.rank}
