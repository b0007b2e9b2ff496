"""A permutation of everything before it."""

from __future__ import annotations

from dataclasses import dataclass

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Identity, Transform
from tfra.plan.permutation import MAX_SHUFFLE_LENGTH
from tfra.plan.randomness import Randomness


@dataclass(frozen=True, eq=False, repr=False)
class Shuffle(Transform):
    randomness: Randomness

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.length or 0) > MAX_SHUFFLE_LENGTH:
            raise ValueError(f"Cannot shuffle {self.length:,} elements: the limit is 2**62.")

    def identity(self) -> Identity:
        order = self.randomness
        return Identity(order.kind, {"seed": order.seed, "one_order": not order.by_epoch})

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        epochs = arithmetic.epochs(self.randomness, asked)
        return asked.moved(arithmetic.permute(self.randomness, asked.position, self.length, epochs))
