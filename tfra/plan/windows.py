"""Runs of consecutive elements, stacked."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.group import Group
from tfra.plan.node import Identity, Node
from tfra.plan.replicas import Splitter, UnbatchedError
from tfra.specs import is_fixed
from tfra.tf_private.building import batched_spec


@dataclass(frozen=True, eq=False, repr=False)
class Windows(Group):
    shift: int

    @cached_property
    def length(self) -> int | None:
        if self.child.length is None:
            return None
        span = (self.size - 1) * self.stride + 1
        return max(0, (self.child.length - span) // self.shift + 1)

    @cached_property
    def spec(self) -> Any:
        return batched_spec(self.collate.row_spec, self.size)

    @cached_property
    def request_size(self) -> int:
        return max(1, self.child.request_size // self.size)

    def _stacks_in_a_graph(self) -> bool:
        return self.child.stackable and is_fixed(self.child.spec)

    def identity(self) -> Identity:
        fields = {"size": self.size, "shift": self.shift, "stride": self.stride}
        return Identity("sliding_windows", fields)

    def runs(self, asked: Request, xp: Arithmetic) -> tuple[Any, Any]:
        return asked.position * self.shift, self.size

    def split(self, splitter: Splitter) -> Node:
        raise UnbatchedError
