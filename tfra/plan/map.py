"""The user's functions, which act on elements after they are read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tfra.common.specs import fixed_bytes
from tfra.common.types import Spec
from tfra.compat.functions import Function
from tfra.plan.node import Aligned, Identity, Ragged
from tfra.plan.randomness import Randomness


@dataclass(frozen=True, eq=False, repr=False)
class Map(Aligned):
    """If it is `random`, the function takes an element, and two numbers for each of its keys."""

    function: Function
    function_of_parts: Function | None
    """For a replica's part of a batch; None if the function needs the whole batch."""
    parallel_calls: int | None = None
    attributes: Mapping[str, bool] = field(default_factory=dict)  # of tf.data's op
    randomness: Randomness | None = None  # of a `random_map`
    draws: tuple[Randomness, ...] = ()  # of a plain `map`

    @property
    def reorders(self) -> bool:
        return False

    @property
    def functions(self) -> list[Function]:
        return [self.function]

    @property
    def only_picks(self) -> bool:
        return False

    @property
    def treats_each_alone(self) -> bool:
        return True

    def ragged_from(self, below: list[Ragged]) -> Ragged:
        return (False,) * len(self.leaves)

    def bytes_from(self, below: list[int]) -> int:
        return max(below[0], fixed_bytes(self.spec) or 0)

    @cached_property
    def spec(self) -> Spec:
        return self.function.output_spec

    def identity(self) -> Identity:
        if self.randomness:
            return Identity("random_map", {"seed": self.randomness.seed, "to": self.spec})
        return Identity("map", {"to": self.spec})

    def label(self) -> str:
        method = "random_map" if self.randomness else "map"
        return f"{method}({self.function.name})"
