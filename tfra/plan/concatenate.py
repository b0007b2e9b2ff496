"""Inputs end to end."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfra.common.lookup import Lookup
from tfra.common.types import Spec
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.node import Choice, Identity, Node, covering_spec
from tfra.sources.access import Blocks


@dataclass(frozen=True, eq=False, repr=False)
class Concatenate(Choice):
    """`a.concatenate(b).concatenate(c)` has three children, yet each call takes constant time."""

    first: Node
    last: Node

    is_stream = False

    @cached_property
    def children(self) -> tuple[Node, ...]:
        found = [self.last]
        rest = self.first
        while isinstance(rest, Concatenate):
            found.append(rest.last)
            rest = rest.first
        return (rest, *reversed(found))

    def with_children(self, *children: Node) -> Node:
        return functools.reduce(Concatenate, children)

    @cached_property
    def depth(self) -> int:
        if isinstance(self.first, Concatenate):  # whose children are its own
            return max(self.first.depth, self.last.depth + 1)
        return max(self.first.depth, self.last.depth) + 1

    @property
    def keeps_order(self) -> bool:
        return True

    @cached_property
    def length(self) -> int | None:
        first = self.first.length
        last = self.last.length
        return None if first is None or last is None else first + last

    @cached_property
    def starts(self) -> Lookup:
        """Of each child that is ever reached, and of the end if there is one."""
        finite = itertools.takewhile(lambda child: child.length is not None, self.children)
        return Lookup([0, *itertools.accumulate(child.length or 0 for child in finite)])

    @cached_property
    def spec(self) -> Spec:
        return covering_spec(self.first.spec, self.last.spec)

    def identity(self) -> Identity:
        return Identity("concatenate", {"datasets": len(self.children)})

    def locate(self, asked: Request, arithmetic: Arithmetic) -> tuple[Vector, Request]:
        children = arithmetic.group_of(self.starts, asked.position)
        return children, asked.moved(asked.position - arithmetic.take(self.starts, children))

    def end_of(self, child: int) -> int | None:
        ends = self.starts.values[1:]
        return int(ends[child]) if child < len(ends) else None

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        pairs = zip(below, self.starts.values, strict=False)
        starts = np.unique(np.concatenate([blocks.starts + first for blocks, first in pairs]))
        return Blocks(starts, below[0].rows)
