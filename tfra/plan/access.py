"""Passes that tell how a plan meets storage: in which pattern, and in which blocks."""

from __future__ import annotations

import math

import numpy as np

from tfra.plan.batch import Group
from tfra.plan.block_shuffle import BlockShuffle
from tfra.plan.concatenate import Concatenate
from tfra.plan.epochs import is_filled
from tfra.plan.interleave import Interleave, Runs
from tfra.plan.merge import Merge
from tfra.plan.node import Aligned, Node, derived, walk
from tfra.plan.select import Select
from tfra.plan.slice import Slice
from tfra.plan.source import Source
from tfra.plan.stream import Stream
from tfra.plan.zip import Zip
from tfra.sources.access import Access, Blocks, Pattern


def accesses(plan: Node) -> dict[Source, Access]:
    """How a pass reads each source."""
    found = {plan: Access()}
    for node in reversed(walk(plan)):
        own, length = found[node], math.inf if node.length is None else node.length
        found[node] = own = own._replace(
            records=min(own.records, length), reach=min(own.reach, length)
        )
        passed = _passed_down(node, own)
        for child in node.children:
            found[child] = Access._make(map(max, passed, found.get(child, passed)))
    return {node: access for node, access in found.items() if isinstance(node, Source)}


def _passed_down(node: Node, access: Access) -> Access:
    """How its children are read, if it is read so."""
    if is_filled(node):
        return Access()
    if isinstance(node, Group):
        return Access(access.pattern, *(amount * node.size for amount in access[1:]))
    if isinstance(node, Slice):
        return access._replace(window=access.window * node.step, block=access.block * node.step)
    if isinstance(node, BlockShuffle):
        window = node.size * node.window
        own = Pattern.BY_BLOCK if window < (node.length or 0) else Pattern.AT_RANDOM
        return Access(max(access.pattern, own), access.records, math.inf, window, node.size)
    if isinstance(node, Select):
        steps_back = (np.diff(node.positions.values) < 0).sum()
        if steps_back > node.length // blocks(node.child).rows + 8:
            return access._replace(pattern=Pattern.AT_RANDOM)
        sparseness = max(1, (node.child.length or 0) / max(1, node.length))
        return access._replace(window=access.window * sparseness)
    if not node.reorders or isinstance(node, (Aligned, Interleave, Merge, Stream)):
        return access
    reach = math.inf if node.random[0].by_epoch else access.reach
    return access._replace(pattern=Pattern.AT_RANDOM, reach=reach)


@derived
def blocks(node: Node) -> Blocks:
    """The runs of its elements that lie together in storage. They are a stored format."""
    if isinstance(node, Source):
        return node.reader.blocks()
    below = list(map(blocks, node.children))
    whole, rows = np.array([0, node.length or 0]), min((each.rows for each in below), default=1)
    if isinstance(node, (Aligned, Zip)) and not is_filled(node):
        return min(below, key=lambda each: each.rows)
    if isinstance(node, Slice):
        return _sliced(node, below[0])
    if isinstance(node, Runs):
        return Blocks(node.starts.values, max(1, rows // node.step))
    if isinstance(node, Concatenate):
        each = zip(below, node.starts.values, strict=False)
        starts = np.unique(np.concatenate([own.starts + start for own, start in each]))
        return Blocks(starts, below[0].rows)
    if isinstance(node, Select):
        rows = rows * node.length // max(1, node.child.length or 0)
    if isinstance(node, Group):
        rows //= max(1, (node.child.length or 0) // max(1, node.length or 0))
    return Blocks(whole, max(1, rows))


def _sliced(node: Slice, whole: Blocks) -> Blocks:
    starts, rows, count = whole.starts, whole.rows, node.count or 0
    within = np.clip(-((node.start - starts) // node.step), 0, count)
    # The first block of a file that is entered midway ends where the file's own does.
    lead = -(node.start - starts[starts <= node.start].max()) % rows // node.step
    return Blocks(np.unique([0, min(lead, count), *within, count]), max(1, rows // node.step))
