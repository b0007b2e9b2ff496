"""A plan in words, for people. Nothing compares or stores them, so they are free to change."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from tfra.api import caches
from tfra.api.weak_orders import weak_orders
from tfra.common.specs import describe_spec, fixed_bytes
from tfra.compat.functions import operations_of
from tfra.execute import costs
from tfra.plan.access import accesses
from tfra.plan.batch import Batch
from tfra.plan.counting import gives_ready_batches, last_batches
from tfra.plan.map import Map
from tfra.plan.node import Node, walk
from tfra.plan.patches import Cut
from tfra.plan.source import sources_in
from tfra.plan.stream import ENDLESS, UNKNOWN, cardinality

_MOST_STEPS = 8
_MOST_INPUTS = 3
_MOST_LISTED = 12
_LEAST_CROPPED_BYTES = 64 << 10
_SMALL_SHARE = 1 / 8


def summary(plan: Node) -> str:
    count = {ENDLESS: "endless", UNKNOWN: "?"}.get(cardinality(plan), f"{cardinality(plan):,}")
    spec = textwrap.shorten(describe_spec(plan.spec), 80)
    return f"{_chain(plan, nested=False)}: {count} × ({spec})"


def explanation(plan: Node) -> str:
    nodes = walk(plan)
    sources = sources_in(plan)
    reading = {source: source.reader.read_plan(access) for source, access in accesses(plan).items()}
    slow = [line for source in sources for line in reading[source].advice()]
    slow += _slow_steps(plan, nodes)
    sections = {
        "Columns": [
            f"{source.label()}: {path}"
            for source in sources[: _MOST_LISTED + 1]
            for path in reading[source].paths()
        ],
        "Maps": [
            f"{node.label()}: {_how_it_runs(node)}" for node in nodes if isinstance(node, Map)
        ],
        "Cache": list(caches.described(plan)),
        "Order": list(dict.fromkeys(weak_orders(plan))),
        "Slow by construction": list(dict.fromkeys(slow)) or ["nothing"],
    }
    lines = [summary(plan)]
    for heading, items in sections.items():
        if items:
            lines += [f"{heading}:", *(f"  {item}" for item in items[:_MOST_LISTED])]
        if len(items) > _MOST_LISTED:
            lines.append("  and more")
    return "\n".join(lines)


def _chain(plan: Node, nested: bool) -> str:
    steps = []
    while len(plan.children) == 1:
        if plan.label():
            steps.append(plan.label())
        (plan,) = plan.children
    start = plan.label()
    if plan.children and not nested:
        inputs = [_chain(child, nested=True) for child in plan.children[:_MOST_INPUTS]]
        if more := len(plan.children) - len(inputs):
            inputs.append(f"{more:,} more")
        start = f"{start.partition('(')[0]}({', '.join(inputs)})"
    most = 2 if nested else _MOST_STEPS
    if len(steps) > most:
        steps[most:] = ["…"]
    return " → ".join([start, *reversed(steps)])


def _how_it_runs(node: Map) -> str:
    if last_batches(node) or costs.is_vectorized(node):
        return "once a batch"
    return f"once a record, because {costs.by_stack(node)}"


def _share_cropped(node: Map) -> float | None:
    """How much of a large element it keeps, if it slices and that is little."""
    read = costs.largest_read(node.child)
    kept = fixed_bytes(node.spec)
    slices = any(
        op.type in ("Slice", "StridedSlice") and (op.inputs[0].shape.rank or 0) > 1
        for op in operations_of(node.function.graph)
    )
    is_little = kept and read >= _LEAST_CROPPED_BYTES and kept <= read * _SMALL_SHARE
    return kept / read if kept and slices and is_little else None


def _slow_steps(plan: Node, nodes: list[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, Map) and (reason := _why_slow(node)):
            yield reason
        if isinstance(node, Batch) and node.collate.needs_whole_batch:
            yield "Every replica reads all of a `padded_batch`. Give it `padded_shapes`."
    if not all(map(costs.fits_a_graph, nodes)):
        yield (
            "The plan is too wide or too deep for a graph, so Python locates its records. Give "
            "all the files to one source, in place of joining a dataset for each."
        )
    if not (plan.is_stream or last_batches(plan) or gives_ready_batches(plan)):
        yield "Elements come one at a time. `batch` reads many in one call."


def _why_slow(node: Map) -> str | None:
    if isinstance(node, Cut):
        return "Each patch is cut from a whole element. Call `patches` straight on the source."
    if not node.function.is_the_users:
        return None
    if share := _share_cropped(node):
        return (
            f"{node.label()} keeps 1/{1 / share:,.0f} of what is read. If it crops, `patches` "
            "reads just that part."
        )
    if node.function.calls_python:
        return f"{node.label()} calls Python, one thread at a time. Use TensorFlow's ops."
    if costs.stackable(node) and not costs.is_vectorized(node):
        return f"{node.label()} costs a call a record. If you can, move it after `batch`."
    return None
