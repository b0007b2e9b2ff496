"""Elements that are kept by their position, once they have been computed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.node import Aligned, Identity
from tfra.sources.reader import Reader

_MAPPED_AT_ONCE = 32

FROZEN = (
    "`cache` after a shuffle keeps the first epoch's order for all epochs, as in tf.data. Call "
    "`cache` before `shuffle` and `filter`."
)


@dataclass(frozen=True, eq=False, repr=False)
class Cache(Aligned):
    """To those above it, it is a source. Its reader asks the child for what it does not have."""

    reader_of: Callable[[Cache], Reader]

    is_read = True
    maps_by_record = False

    @property
    def reader(self) -> Reader:
        return self.reader_of(self)

    @property
    def epochs_a_pass(self) -> None:
        return None

    @cached_property
    def parts(self) -> int:
        """Each replica's part of a batch has a slot of its own."""
        return max((batch.replicas or 1 for batch in self.last_batches), default=1)

    @cached_property
    def request_size(self) -> int:
        size = self.child.request_size
        return min(size, _MAPPED_AT_ONCE) if self.child.maps_by_record else size

    def _stacks_in_a_graph(self) -> bool:
        return all(self.dense)

    def identity(self) -> Identity:
        return Identity("cache", {})

    def locate(self, asked: Request, xp: Arithmetic) -> Request:
        return Request(asked.position, asked.position * 0, asked.part)

    def arguments(self, asked: Request, xp: Arithmetic) -> tuple[Vector, ...]:
        return (asked.position * self.parts + asked.part % self.parts,)
