"""Follows a request from a plan's root to its sources, in NumPy, and reads nothing."""

from __future__ import annotations

import functools
import heapq
from typing import Any

import numpy as np

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import Group
from tfra.plan.cache import Cache
from tfra.plan.node import Choice, Node, Transform, unknown_node
from tfra.plan.source import Source
from tfra.plan.zip import Zip


class RoutedRequest:
    """All that is asked of one node, by however many parents."""

    def __init__(self, node: Node, arithmetic: Arithmetic) -> None:
        self.node = node
        self.arithmetic = arithmetic
        self.requests: list[Request] = []  # one from each parent
        self.count = 0  # of the positions in those
        self.asked: Request  # all of them, end to end

        self.below: list[tuple[RoutedRequest, slice]] = []  # which entries of each child it gets
        self.sizes: np.ndarray  # of a group: how many of those each of its elements has
        self.places: np.ndarray  # of a choice: where each of its elements lies among those
        self.rows: Any  # for the caller's answer


def route(
    plan: Node, asked: Request, arithmetic: Arithmetic, past_caches: bool = False
) -> list[RoutedRequest]:
    """Parents first. Each node that is reached has one, so nesting is never exponential."""
    found: dict[tuple[Node, bool], RoutedRequest] = {}
    waiting: list[tuple[int, int, RoutedRequest]] = []

    def ask(node: Node, request: Request, arithmetic: Arithmetic) -> tuple[RoutedRequest, slice]:
        key = node, bool(arithmetic.rows)
        if key not in found:
            found[key] = RoutedRequest(node, arithmetic)
            heapq.heappush(waiting, (-node.depth, len(found), found[key]))
        routed = found[key]
        routed.requests.append(request)
        start = routed.count
        routed.count += len(request.position)
        return routed, slice(start, routed.count)

    ask(plan, asked, arithmetic)
    done = []
    while waiting:
        _, _, routed = heapq.heappop(waiting)
        done.append(routed)
        node = routed.node
        routed.asked = _end_to_end(routed.requests)
        arithmetic = routed.arithmetic.below(node)
        if not isinstance(node, Cache) or (past_caches and not node.is_filled):
            routed.below = [
                ask(child, request, arithmetic) for child, request in _passed_on(node, routed)
            ]
    return done


def _end_to_end(requests: list[Request]) -> Request:
    if len(requests) == 1:
        return requests[0]
    return Request(*(np.concatenate(field) for field in zip(*requests, strict=True)))


Passed = list[tuple[Node, Request]]


@functools.singledispatch
def _passed_on(node: Any, routed: RoutedRequest) -> Passed:
    raise unknown_node(node)


@_passed_on.register(Source)
@_passed_on.register(Zip)
def _to_every_child(node: Node, routed: RoutedRequest) -> Passed:
    return [(child, routed.asked) for child in node.children]


@_passed_on.register
def _located(node: Transform, routed: RoutedRequest) -> Passed:
    return [(node.child, node.locate(routed.asked, routed.arithmetic))]


@_passed_on.register
def _as_runs(node: Group, routed: RoutedRequest) -> Passed:
    firsts, size = node.runs(routed.asked, routed.arithmetic)
    sizes = np.zeros_like(firsts) + size
    routed.sizes = sizes
    within = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    positions = firsts.repeat(sizes) + within * node.stride
    return [(node.child, Request(positions, routed.asked.epoch_offset.repeat(sizes), within * 0))]


@_passed_on.register
def _shared_out(node: Choice, routed: RoutedRequest) -> Passed:
    chosen, located = node.locate(routed.asked, routed.arithmetic)
    if len(chosen) == 1:  # as for `ds[i]`, which should be quick
        routed.places = np.zeros(1, np.int64)
        return [(node.children[chosen[0]], located)]
    order = chosen.argsort(kind="stable")
    routed.places = order.argsort()
    by_child = np.split(order, np.flatnonzero(np.diff(chosen[order])) + 1)
    return [(node.children[chosen[own[0]]], located.at_entries(own)) for own in by_child]
