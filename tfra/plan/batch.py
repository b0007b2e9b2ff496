"""Batches, whole or as the parts that replicas take."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfra.compat.building import batched_spec
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.collate import rows_of_part
from tfra.plan.group import Group
from tfra.plan.node import Identity, Node
from tfra.plan.replicas import Splitter, require_one_each


@dataclass(frozen=True, eq=False, repr=False)
class Batch(Group):
    """With `replicas`, an element is the part of a batch that the request names."""

    drop_remainder: bool
    replicas: int | None = None
    may_merge: bool = True

    request_size = 1
    stackable = False
    counts_records_exactly = True

    @property
    def remainder(self) -> int:
        return 0 if self.drop_remainder else (self.child.length or 0) % self.size

    @property
    def merges(self) -> bool:
        return self.may_merge and 0 < self.remainder < (self.replicas or 1)

    @cached_property
    def last_size(self) -> int:
        return self.size + self.remainder if self.merges else self.remainder or self.size

    @property
    def parts_read(self) -> int:
        """Into how many parts a batch is cut before it is read. Any other cut comes after."""
        return 1 if self.collate.needs_whole_batch else self.replicas or 1

    @property
    def reads_stacks(self) -> bool:
        return self.collate.only_stacks and self.child.stackable

    @cached_property
    def length(self) -> int | None:
        if self.child.length is None:
            return None
        return self.child.length // self.size + (self.remainder > 0 and not self.merges)

    @cached_property
    def spec(self) -> Any:
        static = self.drop_remainder and self.replicas is None
        return batched_spec(self.collate.row_spec, self.size if static else None)

    @property
    def last_batches(self) -> tuple[Any, ...]:
        return (self,)

    def identity(self) -> Identity:
        return Identity(
            self.collate.kind, {"size": self.size, "drop_remainder": self.drop_remainder}
        )

    def runs(self, asked: Request, xp: Arithmetic) -> tuple[Any, Any]:
        first, size = asked.position * self.size, self.size
        if self.length and self.last_size != size:
            size = xp.where(asked.position == self.length - 1, self.last_size, size)
        if self.parts_read == 1:
            return first, size
        if self.stride > 1:
            return first + asked.part, (size - asked.part + self.stride - 1) // self.stride
        start, stop = rows_of_part(size, asked.part, self.parts_read)
        return first + start, stop - start

    def records_before(self, position: int) -> int:
        return position * self.size + (self.last_size - self.size) * (0 < position == self.length)

    def split(self, splitter: Splitter) -> Node:
        require_one_each("batch size", self.size, splitter.replicas)
        require_one_each("dataset's length", self.child.length, splitter.replicas)
        return dataclasses.replace(
            self,
            replicas=splitter.replicas,
            stride=splitter.replicas if splitter.strided else 1,
            may_merge=splitter.may_merge,
        )
