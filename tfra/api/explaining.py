"""A plan in words, for people. Nothing compares or stores them, so they are free to change."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from tfra.common.specs import describe_spec
from tfra.plan.batch import Batch
from tfra.plan.map import Map
from tfra.plan.node import Node, walk
from tfra.plan.preparing import accesses
from tfra.plan.source import sources_in

_MOST_STEPS, _MOST_INPUTS, _MOST_LISTED = 8, 3, 12


def summary(plan: Node) -> str:
    count = "endless" if plan.length is None else f"{plan.length:,}"
    spec = textwrap.shorten(describe_spec(plan.spec), 80)
    return f"{_chain(plan, nested=False)}: {count} × ({spec})"


def explanation(plan: Node) -> str:
    nodes, sources = walk(plan), sources_in(plan)
    access = accesses(plan, past_caches=True)
    columns = [
        f"{each.label()}: {path}"
        for each in sources[: _MOST_LISTED + 1]
        for path in each.reader.paths(access[each])
    ]
    slow = [line for each in sources for line in each.reader.advice(access[each])]
    sections = {
        "Columns": columns,
        "Maps": [
            f"{node.label()}: {_how_it_runs(node)}" for node in nodes if isinstance(node, Map)
        ],
        "Slow by construction": list(dict.fromkeys([*slow, *_slow_steps(plan, nodes)]))
        or ["nothing"],
    }
    lines = [summary(plan)]
    for heading, items in sections.items():
        listed = items[:_MOST_LISTED] + ["and more"] * (len(items) > _MOST_LISTED)
        lines += [f"{heading}:"] * bool(items) + [f"  {item}" for item in listed]
    return "\n".join(lines)


def _chain(plan: Node, nested: bool) -> str:
    steps = []
    while len(plan.children) == 1:
        steps.append(plan.label())
        (plan,) = plan.children
    start = plan.label()
    if plan.children and not nested:
        inputs = [_chain(child, nested=True) for child in plan.children[:_MOST_INPUTS]]
        more = len(plan.children) - len(inputs)
        start = f"{start.partition('(')[0]}({', '.join(inputs + [f'{more:,} more'] * bool(more))})"
    most = 2 if nested else _MOST_STEPS
    return " → ".join([start, *["…"] * (len(steps) > most), *reversed(steps[:most])])


def _how_it_runs(node: Map) -> str:
    if node.last_batches or not isinstance(node.by_stack, str):
        return "once a batch"
    return f"once a record, because {node.by_stack}"


def _slow_steps(plan: Node, nodes: list[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, Map) and node.function.calls_python:
            yield f"{node.label()} calls Python, one thread at a time. Use TensorFlow's ops."
        elif isinstance(node, Map) and node.stackable and isinstance(node.by_stack, str):
            yield f"{node.label()} costs a call a record. If you can, move it after `batch`."
        elif isinstance(node, Batch) and node.collate.needs_whole_batch:
            yield "Every replica reads all of a `padded_batch`. Give it `padded_shapes`."
    if not all(node.fits_a_graph for node in nodes):
        yield (
            "The plan is too wide or too deep for a graph, so Python locates its records. Give "
            "all the files to one source, in place of joining a dataset for each."
        )
    if not (plan.last_batches or plan.gives_ready_batches):
        yield "Elements come one at a time. `batch` reads many in one call."
