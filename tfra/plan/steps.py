"""A batched plan as the steps of training: split among replicas, and counted in records."""

from __future__ import annotations

import bisect
import sys

from tfra.plan import collate
from tfra.plan.batch import Batch
from tfra.plan.node import Node
from tfra.plan.replicas import Splitter

_SHALLOW, _FRAMES_A_NODE = 100, 5


def split_for(plan: Node, replicas: int) -> Node:
    _make_room(plan)
    return Splitter(replicas, lambda ready, n: Batch(ready, n, 1, collate.joining(ready), False))(
        plan
    )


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
