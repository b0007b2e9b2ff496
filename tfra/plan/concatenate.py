"""Inputs end to end."""

from __future__ import annotations

import bisect
import functools
import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfra.common.lookup import Lookup
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.choice import Choice
from tfra.plan.node import Identity, Node
from tfra.sources.access import Blocks


@dataclass(frozen=True, eq=False, repr=False)
class Concatenate(Choice):
    """`a.concatenate(b).concatenate(c)` has three children, yet each call takes constant time."""

    first: Node
    last: Node

    keeps_order = uses_every_position = keeps_positions_ascending = True

    @cached_property
    def children(self) -> tuple[Node, ...]:
        found, rest = [self.last], self.first
        while isinstance(rest, Concatenate):
            found.append(rest.last)
            rest = rest.first
        return (rest, *reversed(found))

    @property
    def _operands(self) -> tuple[Node, ...]:
        return self.first, self.last

    def with_children(self, *children: Node) -> Node:
        return functools.reduce(Concatenate, children)

    @cached_property
    def depth(self) -> int:
        return max(
            self.first.depth + (not isinstance(self.first, Concatenate)), self.last.depth + 1
        )

    @cached_property
    def length(self) -> int | None:
        first, last = self.first.length, self.last.length
        return None if first is None or last is None else first + last

    @cached_property
    def _starts(self) -> Lookup:
        """Of each child that is ever reached, and of the end if there is one."""
        finite = itertools.takewhile(lambda child: child.length is not None, self.children)
        return Lookup([0, *itertools.accumulate(child.length or 0 for child in finite)])

    @cached_property
    def blocks(self) -> Blocks:
        each = zip(self.children, self._starts.values, strict=False)
        starts = np.unique(np.concatenate([child.blocks.starts + start for child, start in each]))
        return Blocks(starts, self.children[0].blocks.rows)

    def identity(self) -> Identity:
        return Identity("concatenate", {"datasets": len(self.children)})

    def locate(self, asked: Request, xp: Arithmetic) -> tuple[Vector, Request]:
        children = xp.group_of(self._starts, asked.position)
        return children, asked.moved(asked.position - xp.take(self._starts, children))

    def end_of(self, child: int) -> int | None:
        return next(map(int, self._starts.values[child + 1 :]), None)

    def records_before(self, position: int) -> int:
        starts = self._starts.values.tolist()[: len(self.children)]
        reached = bisect.bisect_right(starts, position) - 1
        before = sum(child.records for child in self.children[:reached])
        return before + self.children[reached].records_before(position - starts[reached])
