"""Follows a request from a plan's root to its sources, in NumPy, and reads nothing."""

from __future__ import annotations

import heapq
from typing import Any

import numpy as np

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import Group
from tfra.plan.epochs import Cache
from tfra.plan.node import Choice, Node, Transform, unknown_node
from tfra.plan.source import Source
from tfra.plan.zip import Zip


class RoutedRequest:
    """All that is asked of one node, by however many parents."""

    __slots__ = ("arithmetic", "asked", "below", "count", "node", "requests", "rows", "shares")

    def __init__(self, node: Node, arithmetic: Arithmetic) -> None:
        self.node, self.arithmetic, self.count = node, arithmetic, 0
        self.requests: list[Request] = []
        self.below: list[
            tuple[RoutedRequest, slice]
        ] = []  # which of each child's elements are its own
        self.shares: Any = None  # a choice's entries for each child; a group's sizes
        self.asked: Request
        self.rows: Any


def route(
    plan: Node, asked: Request, arithmetic: Arithmetic, past_caches: bool = False
) -> list[RoutedRequest]:
    """Parents first. Each node that is reached has one, so nesting is never exponential."""
    found: dict[tuple[Node, bool], RoutedRequest] = {}
    waiting: list[tuple[int, int, RoutedRequest]] = []

    def ask(node: Node, request: Request, arithmetic: Arithmetic) -> tuple[RoutedRequest, slice]:
        if not (routed := found.get((node, not arithmetic.rows))):
            routed = found[node, not arithmetic.rows] = RoutedRequest(node, arithmetic)
            heapq.heappush(waiting, (-node.depth, len(found), routed))
        routed.requests.append(request)
        start, routed.count = routed.count, routed.count + len(request.position)
        return routed, slice(start, routed.count)

    ask(plan, asked, arithmetic)
    done = []
    while waiting:
        done.append(routed := heapq.heappop(waiting)[2])
        node, requests = routed.node, routed.requests
        routed.asked = (
            Request(*map(np.concatenate, zip(*requests, strict=True)))
            if requests[1:]
            else requests[0]
        )
        arithmetic = (
            routed.arithmetic.outside_the_pass()
            if node.epochs_a_pass is None
            else routed.arithmetic
        )
        if not isinstance(node, Cache) or (past_caches and not node.is_filled):
            routed.below = [
                ask(child, request, arithmetic) for child, request in _passed_on(routed)
            ]
    return done


def _passed_on(routed: RoutedRequest) -> list[tuple[Node, Request]]:
    node, asked, arithmetic = routed.node, routed.asked, routed.arithmetic
    if isinstance(node, Group):
        firsts, sizes = node.runs(asked, arithmetic)
        routed.shares = sizes = np.zeros_like(firsts) + sizes
        within = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
        positions = firsts.repeat(sizes) + within * node.stride
        return [(node.child, Request(positions, asked.epoch_offset.repeat(sizes), within * 0))]
    if isinstance(node, Transform):
        return [(node.child, node.locate(asked, arithmetic))]
    if isinstance(node, (Source, Zip)):
        return [(child, asked) for child in node.children]
    if not isinstance(node, Choice):
        raise unknown_node(node)
    chosen, passed_on = node.locate(asked, arithmetic)
    if len(chosen) == 1:
        return [(node.children[chosen[0]], passed_on)]
    order = chosen.argsort(kind="stable")
    routed.shares = np.split(order, np.flatnonzero(np.diff(chosen[order])) + 1)
    return [
        (node.children[chosen[which[0]]], Request(*(field[which] for field in passed_on)))
        for which in routed.shares
    ]
