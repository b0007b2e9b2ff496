"""Runs of consecutive elements, stacked."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfra.common.limits import MAX_LENGTH
from tfra.common.lookup import Lookup
from tfra.common.tiling import window_count
from tfra.common.types import Integers, Spec
from tfra.compat.building import batched_spec
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.batch import Group
from tfra.plan.node import Identity
from tfra.plan.spans import Span


@dataclass(frozen=True, eq=False, repr=False)
class Windows(Group):
    shift: int
    within: Lookup | None = None  # where the runs start that no window leaves, and the end

    @property
    def span(self) -> int:
        return (self.size - 1) * self.stride + 1

    @cached_property
    def firsts(self) -> Lookup:
        """The first window of each run, and the end."""
        sizes = np.diff(self.within.values if self.within else np.array([0, self.child.length]))
        counts = window_count(sizes, min(self.span, MAX_LENGTH), self.shift)
        return Lookup(np.concatenate([[0], counts.cumsum()]))

    @cached_property
    def length(self) -> int | None:
        if self.child.length is None:
            return None
        return int(self.firsts.values[-1])

    @cached_property
    def spec(self) -> Spec:
        return batched_spec(self.collate.row_spec, self.size)

    def identity(self) -> Identity:
        fields: dict[str, Any] = {"size": self.size, "shift": self.shift, "stride": self.stride}
        if self.within:
            fields["within"] = self.within.values
        return Identity("sliding_windows", fields)

    def span_of_children(self, span: Span) -> Span:
        return span.scaled(self.shift)

    def runs(self, asked: Request, arithmetic: Arithmetic) -> tuple[Vector, Integers]:
        if not self.within:
            return asked.position * self.shift, self.size
        run = arithmetic.group_of(self.firsts, asked.position)
        offset = (asked.position - arithmetic.take(self.firsts, run)) * self.shift
        return arithmetic.take(self.within, run) + offset, self.size
