"""The plan as it is carried out. It has the same elements, and only execution sees it."""

from __future__ import annotations

import dataclasses

from tfra.execute.costs import fits_a_graph
from tfra.execute.placing import PICKS, with_caches_placed
from tfra.plan.cache import Cache
from tfra.plan.node import Node, derived, rebuilt, split_off_last_steps
from tfra.plan.source import Source
from tfra.plan.stream import Stream, is_step
from tfra.sources.csv import CsvReader


def as_executed(plan: Node) -> Node:
    if "as executed" not in vars(plan):
        changed = with_caches_placed(plan)
        changed = rebuilt(changed, _skipping_bad_rows, stop=lambda node: not _ignores_errors(node))
        if changed is plan:
            return plan
        vars(plan)["as executed"] = changed
    return vars(plan)["as executed"]


@derived
def _ignores_errors(node: Node) -> bool:
    if isinstance(node, Cache):
        return False
    return is_step(node, "ignore_errors") or any(map(_ignores_errors, node.children))


def _skipping_bad_rows(node: Node) -> Node:
    """A bad row would fail its whole stack, whose other rows would then be read one by one."""
    if not (isinstance(node, Stream) and node.method == "ignore_errors") or node.logs_errors:
        return node
    source, reapply = split_off_last_steps(node.inputs[0], lambda step: isinstance(step, PICKS))
    if not (isinstance(source, Source) and isinstance(source.reader, CsvReader)):
        return node
    if not (fits_a_graph(node.inputs[0]) and (reader := source.reader.skipping_bad_rows)):
        return node
    return node.with_children(reapply(dataclasses.replace(source, reader=reader)))
