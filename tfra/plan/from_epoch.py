"""A plan whose passes count on from a given one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.epochs import reorders_by_epoch
from tfra.plan.node import Aligned, Identity
from tfra.plan.randomness import Randomness
from tfra.sources.access import Access


@dataclass(frozen=True, eq=False, repr=False)
class FromEpoch(Aligned):
    first: int
    randomness: Randomness  # only counts its passes

    @property
    def epochs_a_pass(self) -> None:
        return None

    @cached_property
    def reorders(self) -> bool:  # type: ignore[override]
        return reorders_by_epoch(self.child)

    def passed_down(self, access: Access) -> Access:
        return access

    def identity(self) -> Identity:
        return Identity("from_epoch", {"k": self.first})

    def locate(self, asked: Request, xp: Arithmetic) -> Request:
        return Request(asked.position, xp.epochs(self.randomness, asked) + self.first, asked.part)
