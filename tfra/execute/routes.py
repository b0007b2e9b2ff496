"""Follows a request from a plan's root to its sources, in NumPy, and reads nothing."""

from __future__ import annotations

import heapq
from typing import Any

import numpy as np

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import Group
from tfra.plan.epochs import Cache
from tfra.plan.node import Choice, Node, Transform


class Visit:
    """All that is asked of one node, by however many parents."""

    __slots__ = ("asked", "below", "count", "node", "requests", "rows", "shares", "xp")

    def __init__(self, node: Node, xp: Arithmetic) -> None:
        self.node, self.xp, self.count = node, xp, 0
        self.requests: list[Request] = []
        self.below: list[tuple[Visit, slice]] = []  # which of each child's elements are its own
        self.shares: Any = None  # a choice's entries for each child; a group's sizes
        self.asked: Request
        self.rows: Any


def visits(plan: Node, asked: Request, xp: Arithmetic, past_caches: bool = False) -> list[Visit]:
    """Parents first. Each node that is reached has one, so nesting is never exponential."""
    found: dict[tuple[Node, bool], Visit] = {}
    waiting: list[tuple[int, int, Visit]] = []

    def ask(node: Node, request: Request, xp: Arithmetic) -> tuple[Visit, slice]:
        if not (visit := found.get((node, not xp.rows))):
            visit = found[node, not xp.rows] = Visit(node, xp)
            heapq.heappush(waiting, (-node.depth, len(found), visit))
        visit.requests.append(request)
        start, visit.count = visit.count, visit.count + len(request.position)
        return visit, slice(start, visit.count)

    ask(plan, asked, xp)
    done = []
    while waiting:
        done.append(visit := heapq.heappop(waiting)[2])
        node, requests = visit.node, visit.requests
        visit.asked = (
            Request(*map(np.concatenate, zip(*requests, strict=True)))
            if requests[1:]
            else requests[0]
        )
        xp = visit.xp.outside_the_pass() if node.epochs_a_pass is None else visit.xp
        if not isinstance(node, Cache) or (past_caches and not node.is_filled):
            visit.below = [ask(child, request, xp) for child, request in _passed_on(visit)]
    return done


def _passed_on(visit: Visit) -> list[tuple[Node, Request]]:
    node, asked, xp = visit.node, visit.asked, visit.xp
    if isinstance(node, Group):
        firsts, sizes = node.runs(asked, xp)
        visit.shares = sizes = np.zeros_like(firsts) + sizes
        within = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
        positions = firsts.repeat(sizes) + within * node.stride
        return [(node.child, Request(positions, asked.epoch_offset.repeat(sizes), within * 0))]
    if isinstance(node, Transform):
        return [(node.child, node.locate(asked, xp))]
    if not isinstance(node, Choice):
        return [(child, asked) for child in node.children]
    chosen, routed = node.locate(asked, xp)
    if len(chosen) == 1:
        return [(node.children[chosen[0]], routed)]
    order = chosen.argsort(kind="stable")
    visit.shares = np.split(order, np.flatnonzero(np.diff(chosen[order])) + 1)
    return [
        (node.children[chosen[which[0]]], Request(*(field[which] for field in routed)))
        for which in visit.shares
    ]
