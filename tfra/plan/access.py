"""In which pattern a plan reads each of its sources."""

from __future__ import annotations

import math

from tfra.plan.node import Node, walk
from tfra.plan.source import Source
from tfra.sources.access import Access


def accesses(plan: Node) -> dict[Source, Access]:
    """How a pass reads each source."""
    found = {plan: Access()}
    for node in reversed(walk(plan)):
        found[node] = _within_length(found[node], node)
        passed = node.access_of_children(found[node])
        for child in node.children:
            found[child] = _most_demanding(passed, found.get(child, passed))
    return {node: access for node, access in found.items() if isinstance(node, Source)}


def _within_length(access: Access, node: Node) -> Access:
    length = math.inf if node.length is None else node.length
    return access._replace(records=min(access.records, length), reach=min(access.reach, length))


def _most_demanding(first: Access, second: Access) -> Access:
    """For a node that has two parents."""
    return Access._make(max(pair) for pair in zip(first, second, strict=True))
