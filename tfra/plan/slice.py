"""Evenly spaced positions: `take`, `skip` and `shard`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Identity, Node, Transform
from tfra.plan.spans import Span
from tfra.sources.access import Access, Blocks


@dataclass(frozen=True, eq=False, repr=False)
class Slice(Transform):
    start: int
    step: int
    count: int | None
    call: Identity

    @cached_property
    def length(self) -> int | None:
        return self.count

    @property
    def keeps_order(self) -> bool:
        return self.step == 1

    def identity(self) -> Identity:
        return self.call

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return asked.moved(asked.position * self.step + self.start)

    def access_of_children(self, access: Access) -> Access:
        return access._replace(window=access.window * self.step, block=access.block * self.step)

    def span_of_children(self, span: Span) -> Span:
        if self.call.kind == "shard":
            return span.scaled(self.step)
        if self.call.kind == "skip":
            return span.within(self.start, None)
        return span.within(self.start, self.count)

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        starts, rows = below[0]
        count = self.count or 0
        within = np.clip(-((self.start - starts) // self.step), 0, count)
        # The first block of a file that is entered midway ends where the file's own does.
        lead = -(self.start - starts[starts <= self.start].max()) % rows // self.step
        return Blocks(np.unique([0, min(lead, count), *within, count]), max(1, rows // self.step))


def take(plan: Node, count: int) -> Node:
    if count < 0:
        return plan
    left = count if plan.length is None else min(count, plan.length)
    return Slice(plan, 0, 1, left, Identity("take", {"count": count}))


def skip(plan: Node, count: int) -> Node:
    if count < 0:
        return Slice(plan, 0, 1, 0, Identity("skip", {"count": -1}))
    left = None if plan.length is None else max(0, plan.length - count)
    return Slice(plan, count, 1, left, Identity("skip", {"count": count}))


def shard(plan: Node, shards: int, index: int, drop_remainder: bool) -> Node:
    """Every `shards`-th element, from `index` on."""
    require_shard(shards, index)
    count = plan.length
    if count is not None and drop_remainder:
        count //= shards
    elif count is not None:
        count = len(range(index, count, shards))
    call = {"num_shards": shards, "index": index, "drop_remainder": drop_remainder}
    return Slice(plan, index, shards, count, Identity("shard", call))


def require_shard(shards: int, index: int) -> None:
    if not 0 <= index < shards:
        raise ValueError(
            f"Cannot take shard {index} of {shards}. `num_shards` must be at least 1, and `index` "
            "from 0 to `num_shards - 1`."
        )
