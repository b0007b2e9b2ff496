"""Elements that are each made of a run of the child's: batches, whole or as replicas' parts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from tfra.common import limits
from tfra.common.specs import on_leaves
from tfra.common.types import Integers, Spec
from tfra.compat.building import batched_spec, unbatched_spec
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.node import Identity, Node, Ragged, Transform, ragged, records_an_element
from tfra.plan.spans import Span
from tfra.sources.access import Access, Blocks


class Collate(NamedTuple):
    """How elements become a batch. tfra/execute/collating.py carries it out."""

    kind: Literal["batch", "padded_batch", "ragged_batch", "join"]
    row_spec: Spec  # of one row of a batch
    arguments: tuple[Any, ...] = ()  # of tf.data's method, after the size
    only_stacks: bool = False  # so a source's own stacks will do
    needs_whole_batch: bool = False  # a row depends on the others


@dataclass(frozen=True, eq=False, repr=False)
class Group(Transform):
    size: int
    stride: int
    collate: Collate

    def __post_init__(self) -> None:
        super().__post_init__()
        most = limits.MAX_RECORDS_AN_ELEMENT
        limits.require_within(records_an_element(self), most, "records in an element")

    def runs(self, asked: Request, arithmetic: Arithmetic) -> tuple[Vector, Integers]:
        """Where each element's run starts in the child, and its size, which may be one for all."""
        raise NotImplementedError

    @property
    def longest_run(self) -> int:
        if self.child.length is None:
            return self.size
        return min(self.size, self.child.length)

    @property
    def only_picks(self) -> bool:
        return False

    def ragged_from(self, below: list[Ragged]) -> Ragged:
        return (False,) * len(self.leaves)

    def records_from(self, below: list[int]) -> int:
        return below[0] * self.longest_run

    def bytes_from(self, below: list[int]) -> int:
        return below[0] * self.longest_run

    def request_size_from(self, below: list[int]) -> int:
        return max(1, below[0] // self.size)

    def access_of_children(self, access: Access) -> Access:
        return Access(access.pattern, *(amount * self.size for amount in access[1:]))

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        records_each = max(1, (self.child.length or 0) // max(1, self.length or 0))
        return self._even_blocks(below[0].rows // records_each)


@dataclass(frozen=True, eq=False, repr=False)
class Batch(Group):
    """With `replicas`, an element is the part of a batch that the request names."""

    drop_remainder: bool
    replicas: int | None = None
    may_merge: bool = True
    is_translated: bool = False  # from a pipeline of tf.data's, whose user may not reach beneath it

    @property
    def batch_size(self) -> int:
        return self.size

    @property
    def remainder(self) -> int:
        if self.drop_remainder:
            return 0
        return (self.child.length or 0) % self.size

    @property
    def merges(self) -> bool:
        """Whether a last batch that is too short to split has joined the one before it."""
        return self.may_merge and 0 < self.remainder < (self.replicas or 1)

    @cached_property
    def last_size(self) -> int:
        if self.merges:
            return self.size + self.remainder
        return self.remainder or self.size

    @property
    def parts_read(self) -> int:
        """Into how many parts a batch is cut before it is read. Any other cut comes after."""
        if self.collate.needs_whole_batch:
            return 1
        return self.replicas or 1

    @cached_property
    def length(self) -> int | None:
        if self.child.length is None:
            return None
        has_a_short_batch = self.remainder > 0 and not self.merges
        return self.child.length // self.size + has_a_short_batch

    @cached_property
    def spec(self) -> Spec:
        static = self.drop_remainder and self.replicas is None
        return batched_spec(self.collate.row_spec, self.size if static else None)

    def identity(self) -> Identity:
        return Identity(
            self.collate.kind, {"size": self.size, "drop_remainder": self.drop_remainder}
        )

    def span_of_children(self, span: Span) -> Span:
        return span.scaled(self.size)

    def request_size_from(self, below: list[int]) -> int:
        return 1

    def runs(self, asked: Request, arithmetic: Arithmetic) -> tuple[Vector, Integers]:
        first = asked.position * self.size
        size = self.size
        if self.length and self.last_size != size:
            size = arithmetic.where(asked.position == self.length - 1, self.last_size, size)
        if self.parts_read == 1:
            return first, size
        if self.stride > 1:
            return first + asked.part, (size - asked.part + self.stride - 1) // self.stride
        start, stop = rows_of_part(size, asked.part, self.parts_read)
        return first + start, stop - start


def rows_of_part(size: Integers, part: Integers, replicas: int) -> tuple[Integers, Integers]:
    """Where a replica's part of a batch starts and ends. Parts differ by one row at most."""
    return size * part // replicas, size * (part + 1) // replicas


def stacking(plan: Node) -> Collate:
    as_rows = on_leaves(ragged(plan), lambda leaf: tf.RaggedTensorSpec([None], leaf.dtype, 0))
    return Collate("batch", as_rows(plan.spec), only_stacks=True)


def joining(plan: Node) -> Collate:
    """Puts batches end to end. Where their other dimensions differ, it pads them with zeros."""
    return Collate("join", unbatched_spec(plan.spec))
