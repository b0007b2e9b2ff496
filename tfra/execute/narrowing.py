"""Rewrites a plan to give only some of its tensors, so that it reads and computes no others."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfra.common.specs import is_fixed, is_plain
from tfra.common.types import Element
from tfra.compat.functions import Function, flat_tensors, needed_ops, replay
from tfra.plan.batch import Batch, stacking
from tfra.plan.map import Map
from tfra.plan.node import Node, Transform
from tfra.plan.source import Source
from tfra.plan.stream import Stream
from tfra.plan.zip import Zip, zip_plans
from tfra.sources.file_reader import FileReader


def narrowed(plan: Node, leaves: Sequence[int]) -> Node:
    """Its elements with just these leaves, which are in order, in a structure of any kind."""
    if narrower := _reading_less(plan, leaves):
        return narrower
    return _mapped(plan, lambda element: tuple(tf.nest.flatten(element)[n] for n in leaves))


@functools.singledispatch
def _reading_less(node: Any, leaves: Sequence[int]) -> Node | None:
    """None is always right: the node is then computed whole."""
    return None


@_reading_less.register
def _source(node: Source, leaves: Sequence[int]) -> Node | None:
    if len(leaves) == len(node.leaves):
        return node
    if isinstance(node.reader, FileReader):
        return dataclasses.replace(node, reader=node.reader.narrowed(leaves))
    return None


@_reading_less.register
def _transform(node: Transform, leaves: Sequence[int]) -> Node | None:
    if not node.only_picks:
        return None
    return node.with_children(narrowed(node.child, leaves))


@_reading_less.register
def _map(node: Map, leaves: Sequence[int]) -> Node | None:
    if not is_plain(node.spec):
        return None
    return tensors_of(node, node.function, [node.function.graph.outputs[n] for n in leaves])


@_reading_less.register
def _zip(node: Zip, leaves: Sequence[int]) -> Node:
    sides = []
    first = 0
    for child in node.children:
        own = [n - first for n in leaves if 0 <= n - first < len(child.leaves)]
        if own:
            sides.append(narrowed(child, own))
        first += len(child.leaves)
    return zip_plans(tuple(sides))


@_reading_less.register
def _batch(node: Batch, leaves: Sequence[int]) -> Node | None:
    rows = tf.nest.flatten(node.collate.row_spec)
    records = node.child.leaves
    if not all(is_fixed(records[n]) and records[n] == rows[n] for n in leaves):
        return None
    child = narrowed(node.child, leaves)
    return dataclasses.replace(node, child=child, collate=stacking(child))


def tensors_of(node: Node, function: Function, tensors: Sequence[tf.Tensor]) -> Node:
    """`node` as a map that gives these tensors of its function."""
    graph = function.graph
    child = node.children[0]
    if node.random or node.is_stream or not is_plain(child.spec):
        return _from_whole_elements(node, function, tensors)

    needed = set(needed_ops(graph, tensors))
    used = [n for n in range(len(child.leaves)) if graph.inputs[n].op in needed] or [0]
    if [graph.inputs[n].name for n in used] == [tensor.name for tensor in tensors]:
        return narrowed(child, used)

    def compute(element: Element) -> Element:
        given = dict(zip(used, tf.nest.flatten(element), strict=True))
        inputs = [given.get(n) for n in range(len(child.leaves))]
        return tuple(replay(graph, [*inputs, *function.captured], tensors))

    return _mapped(narrowed(child, used), compute, function)


def _from_whole_elements(node: Node, function: Function, tensors: Sequence[tf.Tensor]) -> Node:
    def compute(element: Element) -> Element:
        inputs = [*flat_tensors(function.input_spec, element), *function.captured]
        return tuple(replay(function.graph, inputs, tensors))

    pruned = Function.own(compute, function.input_spec, function)
    if isinstance(node, Stream):
        return dataclasses.replace(
            node, method="map", arguments={"map_func": pruned}, element_spec=pruned.output_spec
        )
    assert isinstance(node, Map)
    return dataclasses.replace(node, function=pruned)


def _mapped(plan: Node, body: Callable[[Element], Element], origin: Function | None = None) -> Node:
    function = Function.own(body, plan.spec, origin)
    if plan.is_stream:
        return Stream("map", (plan,), {"map_func": function}, function.output_spec)
    return Map(plan, function, function)
