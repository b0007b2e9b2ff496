"""The leaves of a plan: any reader."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.node import Identity, Node, walk
from tfra.plan.replicas import Splitter, UnbatchedError
from tfra.sources.access import Blocks
from tfra.sources.reader import Reader

_REQUEST_BYTES = 4 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Source(Node):
    reader: Reader

    is_read = True
    gives_ready_batches = False

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    @cached_property
    def length(self) -> int:
        return self.reader.length

    @cached_property
    def spec(self) -> Any:
        return self.reader.spec

    @cached_property
    def ragged(self) -> tuple[bool, ...]:
        return self.reader.ragged

    @cached_property
    def stackable(self) -> bool:
        return self.reader.stackable

    @cached_property
    def largest_read(self) -> int:
        return self.reader.record_bytes

    @cached_property
    def request_size(self) -> int:
        fitting = max(1, min(256, _REQUEST_BYTES // max(1, self.largest_read)))
        one_by_one = self.reader.threads and not self.reader.reads_in_bulk
        return max(self.reader.threads or 1, min(8, fitting) if one_by_one else fitting)

    @cached_property
    def blocks(self) -> Blocks:
        return self.reader.blocks()

    def identity(self) -> Identity:
        return Identity(self.reader.kind, self.reader.identity())

    def label(self) -> str:
        return self.reader.title

    def arguments(self, asked: Request, xp: Arithmetic) -> tuple[Vector, ...]:
        """What the reader is called with."""
        return (asked.position,)

    def split(self, splitter: Splitter) -> Node:
        raise UnbatchedError


def sources_in(*plans: Node) -> list[Source]:
    return [each for each in walk(*plans) if isinstance(each, Source)]


def require_whole_files(*plans: Node) -> None:
    for problem in (each for source in sources_in(*plans) for each in source.reader.problems):
        raise ValueError(f"{problem} For the records before that one, call `ignore_errors()`.")
