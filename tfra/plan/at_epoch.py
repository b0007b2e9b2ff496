"""A plan fixed to one pass."""

from __future__ import annotations

from dataclasses import dataclass

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Aligned, Identity


@dataclass(frozen=True, eq=False, repr=False)
class AtEpoch(Aligned):
    """Always gives what pass number `epoch` over a new `child` gives."""

    epoch: int

    @property
    def epochs_a_pass(self) -> None:
        return None

    def identity(self) -> Identity:
        return Identity("at_epoch", {"k": self.epoch})

    def locate(self, asked: Request, xp: Arithmetic) -> Request:
        return Request(asked.position, asked.position * 0 + self.epoch, asked.part)
