"""Elements that each come from one of several inputs, as in `concatenate` and `mix`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tensorflow as tf

from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.node import Node


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Node):
    def locate(self, asked: Request, xp: Arithmetic) -> tuple[Vector, Request]:
        """For each position, which child it comes from and what that child is asked for."""
        raise NotImplementedError

    def end_of(self, child: int) -> int | None:
        """The position from which on a child is never asked again."""
        return None

    @cached_property
    def spec(self) -> Any:
        first, *others = (child.spec for child in self._operands)
        for other in others:
            first = first if other == first else _covering(first, other)
        return first

    @cached_property
    def ragged(self) -> tuple[bool, ...]:
        return tuple(map(any, zip(*(child.ragged for child in self._operands), strict=True)))

    def _stacks_in_a_graph(self) -> bool:
        return all(child.stackable and child.spec == self.spec for child in self._operands)


def _covering(first: Any, second: Any) -> Any:
    try:
        spec = tf.nest.map_structure(
            lambda a, b: a.most_specific_common_supertype([b]), first, second
        )
    except (TypeError, ValueError):
        spec = None
    if any(leaf is None for leaf in tf.nest.flatten(spec)):
        raise TypeError(f"Incompatible dataset elements: {first} and {second}. `map` one to fit.")
    return spec
