"""Evenly spaced positions: `take`, `skip` and `shard`."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Identity, Node, Transform, walk
from tfra.plan.replicas import NeedsWholeBatchesError, Splitter
from tfra.plan.sequence import seed_random_starts
from tfra.plan.steps import position_after
from tfra.sources.access import Access, Blocks


@dataclass(frozen=True, eq=False, repr=False)
class Slice(Transform):
    start: int
    step: int
    count: int | None
    call: Identity

    keeps_positions_ascending = True

    @cached_property
    def length(self) -> int | None:
        return self.count

    @property
    def keeps_order(self) -> bool:  # type: ignore[override]
        return self.step == 1

    @cached_property
    def blocks(self) -> Blocks:
        starts, rows = self.child.blocks
        within = np.clip(-((self.start - starts) // self.step), 0, self.count or 0)
        # The first block of a file that is entered midway ends where the file's own does.
        lead = -(self.start - starts[starts <= self.start].max()) % rows // self.step
        cuts = np.unique([0, min(lead, self.count or 0), *within, self.count or 0])
        return Blocks(cuts, max(1, rows // self.step))

    def passed_down(self, access: Access) -> Access:
        return access._replace(window=access.window * self.step, block=access.block * self.step)

    def identity(self) -> Identity:
        return self.call

    def locate(self, asked: Request, xp: Arithmetic) -> Request:
        return asked.moved(asked.position * self.step + self.start)

    def records_before(self, position: int) -> int:
        if not self.keeps_order:
            return super().records_before(position)
        return self.child.records_before(self._within(self.start) + position) - self._skipped

    def split(self, splitter: Splitter) -> Node:
        if self.gives_ready_batches or not self.counts_records_exactly:
            return super().split(splitter)
        size = max(batch.size for batch in self.last_batches)
        all_full = self.count is not None and self.records == self.count * size
        child = (splitter.merging(False) if all_full else splitter)(self.child)
        if not child.merges:
            return self.with_children(child)

        def translate(position: int) -> int:
            """The child now has fewer batches, with the same records."""
            records = self.child.records_before(self._within(position))
            if child.records_before(translated := position_after(child, records)) != records:
                raise NeedsWholeBatchesError.for_short_batch(self.label())
            return translated

        start = translate(self.start)
        count = None if self.count is None else translate(self.start + self.count) - start
        return dataclasses.replace(self, child=child, start=start, count=count)

    @cached_property
    def _skipped(self) -> int:
        return self.child.records_before(self._within(self.start))

    def _within(self, position: int) -> int:
        return position if self.child.length is None else min(position, self.child.length)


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
    if not 0 <= index < shards:
        raise ValueError(
            f"Cannot take shard {index} of {shards}. `num_shards` must be at least 1, and `index` "
            "from 0 to `num_shards - 1`."
        )
    if shards > 1:
        if problem := unseeded_order(plan):
            raise ValueError(problem)
        seed_random_starts(plan)
    count = plan.length
    if count is not None:
        count = count // shards if drop_remainder else max(0, -((index - count) // shards))
    call = {"num_shards": shards, "index": index, "drop_remainder": drop_remainder}
    return Slice(plan, index, shards, count, Identity("shard", call))


def unseeded_order(*plans: Node) -> str | None:
    """Why their shards would overlap, if they would."""
    for node in walk(*plans):
        if node.random and node.random.seed is None and node.reorders:
            return (
                f"`shard` comes after a `{node.random.kind}` with no seed, so each worker would "
                f"cut up another order and the shards would overlap. Give `{node.random.kind}` a "
                "seed, the same on all."
            )
    return None
