"""A batched plan as the steps of training: split among replicas, and counted in records."""

from __future__ import annotations

import bisect
import sys

from tfra.plan import collate
from tfra.plan.batch import Batch
from tfra.plan.node import Node, walk
from tfra.plan.replicas import Splitter

_SHALLOW, _FRAMES_A_NODE = 100, 5


def split_for(plan: Node, replicas: int, in_runs: bool = False) -> Node:
    """With `in_runs`, the parts of a batch, end to end, are certain to be in the batch's order."""
    _make_room(plan)
    cuts_after_reading = any(batch.collate.needs_whole_batch for batch in plan.last_batches)
    strided = any(each.has_lanes for each in walk(plan)) and not (
        in_runs or cuts_after_reading or plan.gives_ready_batches
    )
    return Splitter(replicas, _joined, strided)(plan)


def _joined(ready_batches: Node, count: int) -> Node:
    return Batch(ready_batches, count, 1, collate.joining(ready_batches), False)


def records_before(plan: Node, position: int) -> int:
    _make_room(plan)
    return plan.records_before(position)


def position_after(plan: Node, records: int) -> int:
    """The first position that has at least `records` records before it."""
    positions = range(records if plan.length is None else min(records, plan.length))
    return bisect.bisect_left(positions, records, key=lambda at: records_before(plan, at))


def _make_room(plan: Node) -> None:
    """Both questions recurse, down to the last `batch`."""
    if plan.depth > _SHALLOW:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_A_NODE * plan.depth))
