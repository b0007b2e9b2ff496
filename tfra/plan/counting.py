"""Which batches a plan gives, and how many records come before each of them.

A backup stores a count of records, which holds for any batch size and any number of replicas.
"""

from __future__ import annotations

import bisect
import functools
from typing import Any

from tfra.plan.batch import Batch, Group
from tfra.plan.concatenate import Concatenate
from tfra.plan.node import Aligned, Node, allow_recursion, derived, unknown_node
from tfra.plan.patches import Patches
from tfra.plan.repeat import Repeat
from tfra.plan.slice import Slice
from tfra.plan.source import SequenceSource, Source
from tfra.plan.zip import Zip


@derived
def last_batches(node: Node) -> tuple[Batch, ...]:
    """The nodes whose batches it gives."""
    if isinstance(node, Batch):
        return (node,)
    if node.is_stream or isinstance(node, Patches):
        return ()
    return tuple(dict.fromkeys(batch for child in node.children for batch in last_batches(child)))


@derived
def gives_ready_batches(node: Node) -> bool:
    """Whether its elements were batches already when they were read."""
    if isinstance(node, (Source, Group, Patches)) or node.is_stream:
        return isinstance(node, SequenceSource)
    return all(map(gives_ready_batches, node.children))


@derived
def counts_records_exactly(node: Node) -> bool:
    if isinstance(node, Batch):
        return True
    return node.keeps_order and all(map(counts_records_exactly, node.children))


def records_before(node: Node, position: int) -> int:
    """How many records the first `position` batches hold.

    Where batches come in another order than they were made, short ones count as full.
    """
    allow_recursion(node)
    if isinstance(node, Batch) or node.keeps_order:
        return _records_before(node, position)
    return position * max((batch.size for batch in last_batches(node)), default=1)


def position_after(plan: Node, records: int) -> int:
    """The first position that has at least `records` records before it."""
    positions = range(records if plan.length is None else min(records, plan.length))
    return bisect.bisect_left(positions, records, key=lambda at: records_before(plan, at))


@derived
def records_in(node: Node) -> int:
    return records_before(node, node.length or 0)


def clipped(node: Node, position: int) -> int:
    """The position, or the node's end if that comes sooner."""
    if node.length is None:
        return position
    return min(position, node.length)


@functools.singledispatch
def _records_before(node: Any, position: int) -> int:
    raise unknown_node(node)


@_records_before.register
def _in_batches(node: Batch, position: int) -> int:
    if 0 < position == node.length:
        return (position - 1) * node.size + node.last_size
    return position * node.size


@_records_before.register(Aligned)
@_records_before.register(Zip)
def _in_first_child(node: Node, position: int) -> int:
    return records_before(node.children[0], position)


@_records_before.register
def _in_slice(node: Slice, position: int) -> int:
    end = clipped(node.child, node.start) + position
    if end == node.child.length:
        return records_in(node.child) - _records_skipped(node)
    return records_before(node.child, end) - _records_skipped(node)


@derived
def _records_skipped(node: Node) -> int:
    if not isinstance(node, Slice):
        return 0
    return records_before(node.child, clipped(node.child, node.start))


@_records_before.register
def _in_repetitions(node: Repeat, position: int) -> int:
    repetitions, rest = divmod(position, max(1, node.period))
    return repetitions * records_in(node.child) + records_before(node.child, rest)


@_records_before.register
def _in_concatenation(node: Concatenate, position: int) -> int:
    starts = node.starts.values.tolist()[: len(node.children)]
    reached = bisect.bisect_right(starts, position) - 1
    before = sum(map(records_in, node.children[:reached]))
    return before + records_before(node.children[reached], position - starts[reached])
