"""Repetitions, each of which is the next epoch of everything before it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from tfra.common.scramble import ENDLESS_EPOCHS
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Identity, Node, Transform
from tfra.plan.spans import Span


@dataclass(frozen=True, eq=False, repr=False)
class Repeat(Transform):
    count: int | None

    @property
    def period(self) -> int:
        return self.child.length or 0

    @cached_property
    def length(self) -> int | None:
        if self.count is None:
            return None if self.period else 0
        return self.count * self.period

    @property
    def epochs_a_pass(self) -> int:
        return ENDLESS_EPOCHS if self.count is None else self.count

    @property
    def is_repeat(self) -> bool:
        return True

    @property
    def keeps_order(self) -> bool:
        return True

    def span_of_children(self, span: Span) -> Span:
        return span.within_a_repetition(self.period, self.epochs_a_pass)

    def identity(self) -> Identity:
        return Identity("repeat", {"count": self.count})

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        period = max(1, self.period)
        offset = asked.epoch_offset * self.epochs_a_pass + asked.position // period
        return Request(asked.position % period, offset, asked.part)


def repeat(plan: Node, count: int | None) -> Node:
    if plan.length is None and count != 0:
        return plan
    return Repeat(plan, None if count is None or count < 0 else count)
