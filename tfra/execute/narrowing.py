"""Rewrites a plan to give only some of its tensors, so that it reads and computes no others."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfra.common.specs import is_fixed
from tfra.compat.functions import Function, flat_tensors, needed_ops, replay
from tfra.plan.batch import Batch, Group, stacking
from tfra.plan.epochs import Cache
from tfra.plan.map import Map
from tfra.plan.node import Node, Transform
from tfra.plan.source import Source
from tfra.plan.stream import Stream
from tfra.plan.zip import Zip, zip_plans
from tfra.sources.file_reader import FileReader


def narrowed(plan: Node, leaves: Sequence[int]) -> Node:
    """Its elements with just these leaves, which are in order, in a structure of any kind."""
    if isinstance(plan, Source) and len(leaves) == len(plan.leaves):
        return plan
    if isinstance(plan, Source) and isinstance(plan.reader, FileReader):
        return dataclasses.replace(plan, reader=plan.reader.narrowed(leaves))
    if isinstance(plan, Map) and _is_plain(plan.spec):
        return tensors_of(plan, plan.function, [plan.function.graph.outputs[n] for n in leaves])
    if isinstance(plan, Transform) and not isinstance(plan, (Cache, Group, Map)):
        return plan.with_children(narrowed(plan.child, leaves))
    if isinstance(plan, Batch) and _only_stacks(plan, leaves):
        records = narrowed(plan.child, leaves)
        return dataclasses.replace(plan, child=records, collate=stacking(records))
    if isinstance(plan, Zip):
        sides, first = [], 0
        for child in plan.children:
            own = [n - first for n in leaves if 0 <= n - first < len(child.leaves)]
            if own:
                sides.append(narrowed(child, own))
            first += len(child.leaves)
        return zip_plans(tuple(sides))
    return _mapped(plan, lambda element: tuple(tf.nest.flatten(element)[n] for n in leaves))


def _only_stacks(batch: Batch, leaves: Sequence[int]) -> bool:
    rows, records = tf.nest.flatten(batch.collate.row_spec), batch.child.leaves
    return all(is_fixed(records[n]) and records[n] == rows[n] for n in leaves)


def tensors_of(node: Node, function: Function, tensors: Sequence[tf.Tensor]) -> Node:
    """`node` as a map that gives these tensors of its function."""
    graph, (child, *_) = function.graph, node.children
    if node.random or node.is_stream or not _is_plain(child.spec):

        def whole(element: Any) -> Any:
            inputs = [*flat_tensors(function.input_spec, element), *function.captured]
            return tuple(replay(graph, inputs, tensors))

        pruned = Function.own(whole, function.input_spec, function)
        if isinstance(node, Stream):
            changes = {"arguments": {"map_func": pruned}, "element_spec": pruned.output_spec}
            return dataclasses.replace(node, method="map", **changes)
        return dataclasses.replace(node, function=pruned)  # type: ignore[call-arg]
    needed = set(needed_ops(graph, tensors))
    used = [n for n in range(len(child.leaves)) if graph.inputs[n].op in needed] or [0]

    if [graph.inputs[n].name for n in used] == [tensor.name for tensor in tensors]:
        return narrowed(child, used)

    def compute(element: Any) -> Any:
        given = dict(zip(used, tf.nest.flatten(element), strict=True))
        inputs = [*map(given.get, range(len(child.leaves))), *function.captured]
        return tuple(replay(graph, inputs, tensors))

    return _mapped(narrowed(child, used), compute, function)


def _mapped(plan: Node, body: Callable[[Any], Any], origin: Function | None = None) -> Node:
    function = Function.own(body, plan.spec, origin)
    if plan.is_stream:
        return Stream("map", (plan,), {"map_func": function}, function.output_spec)
    return Map(plan, function, function)


def _is_plain(spec: Any) -> bool:
    """Whether each leaf is one tensor of a function's graph."""
    return all(type(leaf) is tf.TensorSpec for leaf in tf.nest.flatten(spec))
