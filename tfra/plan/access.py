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
        own, length = found[node], math.inf if node.length is None else node.length
        found[node] = own = own._replace(
            records=min(own.records, length), reach=min(own.reach, length)
        )
        passed = node.access_of_children(own)
        for child in node.children:
            found[child] = Access._make(map(max, passed, found.get(child, passed)))
    return {node: access for node, access in found.items() if isinstance(node, Source)}
