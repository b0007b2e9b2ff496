"""The step before reading: how each source will be read, and so by which path."""

from __future__ import annotations

import math
from typing import Any

from tfra.plan.node import Node, walk
from tfra.sources.access import Access
from tfra.sources.reader import Reader

A_PASS = Access()


def accesses(plan: Node, asked: Access = A_PASS, past_caches: bool = False) -> dict[Any, Access]:
    """For each node that has a reader."""

    def below(node: Node) -> tuple[Node, ...]:
        return () if node.is_read and not past_caches else node.children

    found = {plan: asked}
    for node in reversed(walk(plan, below=below)):
        own, length = found[node], math.inf if node.length is None else node.length
        found[node] = own = own._replace(
            records=min(own.records, length), reach=min(own.reach, length)
        )
        passed = node.passed_down(own)
        for child in below(node):
            found[child] = Access._make(map(max, passed, found.get(child, passed)))
    return {node: access for node, access in found.items() if node.is_read}


def prepare(plan: Node, asked: Access = A_PASS) -> dict[Node, Reader]:
    return {node: node.reader.prepared(each) for node, each in accesses(plan, asked).items()}
