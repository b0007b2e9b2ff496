"""What of a plan, and of a function, is the same in every epoch, and so may be computed once."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import tensorflow as tf

from tfra.common.types import Element, Spec
from tfra.compat.functions import (
    Function,
    element_of,
    flat_tensors,
    is_handle,
    needed_ops,
    operations_called_by,
    replay,
)
from tfra.execute import effects
from tfra.execute.opened_files import can_list_its_files, file_names, opens_no_files
from tfra.plan.cache import Cache
from tfra.plan.node import Node, derived
from tfra.plan.source import Source
from tfra.plan.stream import FOREIGN, is_step

_COSTLY = re.compile(
    r"Read|Decode|Parse|Resize|Scale|String|Regex|Unicode|Spectro|FFT|If|While|Call"
)
_OWN_DATA = ("arrays", "files", "range")  # kinds of readers that call no code of the user's


@derived
def is_constant(node: Node) -> bool:
    return not node.random and has_constant_records(node) and all(map(is_constant, node.children))


@derived
def has_constant_records(node: Node) -> bool:
    """As `is_constant`, but that they may come in a random order."""
    if isinstance(node, Source):
        return node.reader.kind in _OWN_DATA
    if is_step(node, FOREIGN, "random") or isinstance(node, Cache):
        return False
    if (node.functions and node.random) or not all(map(is_pure, node.functions)):
        return False
    knows_its_files = can_list_its_files(node) or all(map(opens_no_files, node.functions))
    return knows_its_files and all(map(has_constant_records, node.children))


def is_pure(function: Function) -> bool:
    """It calls no Python, uses no variable or table, draws nothing, and opens only known files."""
    if any(map(is_handle, function.captured)):
        return False
    return all(map(_is_pure, function.graph.get_operations()))


def _is_pure(op: tf.Operation) -> bool:
    are_pure = all(map(effects.is_a_function_of_its_inputs, (op, *operations_called_by(op))))
    return are_pure and file_names(op) is not None


class Halves(NamedTuple):
    """Of a function that is not pure."""

    first: Function  # from an element, a tuple of tensors that are the same in every epoch
    second: Function  # from those, and its seeds if it draws, the result


def halves_of(function: Function, element_spec: Spec, takes_seeds: bool) -> Halves | None:
    """It is cut after the last costly op that depends on the element alone, if there is one."""
    graph = function.graph
    count = len(graph.inputs) - len(function.captured) - takes_seeds
    early = _early_ops(function, count)
    made_early = [tensor for op in graph.get_operations() if op in early for tensor in op.outputs]
    crossing = [tensor for tensor in made_early if _is_used_outside(tensor, early)]
    if not crossing or any(map(is_handle, crossing)):
        return None

    def first(element: Element) -> tuple[tf.Tensor, ...]:
        given = [*flat_tensors(element_spec, element), *[None] * takes_seeds, *function.captured]
        return tuple(replay(graph, given, crossing, with_checks=True))

    def second(given: Element) -> Element:
        tensors, seeds = (given[0], [given[1]]) if takes_seeds else (given, [])
        known = {old.name: new for old, new in zip(crossing, tensors, strict=True)}

        def looked_up(op: tf.Operation, _: list[Any]) -> list[Any] | None:
            if op not in early:
                return None
            return [known.get(output.name) for output in op.outputs]

        element = [known.get(tensor.name) for tensor in graph.inputs[:count]]
        inputs = [*element, *seeds, *function.captured]
        return element_of(function.output_spec, replay(graph, inputs, rule=looked_up))

    head = Function.own(first, element_spec, function)
    if takes_seeds:
        spec = (head.output_spec, function.input_spec[1])
    else:
        spec = head.output_spec
    return Halves(head, Function.own(second, spec, function))


def _early_ops(function: Function, count: int) -> set[tf.Operation]:
    """The element's `count` tensors, the costly ops that need only those, and all between."""
    graph = function.graph
    arguments = {tensor.op for tensor in graph.inputs[:count]}
    captured = graph.inputs[len(graph.inputs) - len(function.captured) :]
    fixed = {tensor.op for tensor in captured if not is_handle(tensor)}
    of_the_element = set(arguments)
    for op in graph.get_operations():
        needs = {*(tensor.op for tensor in op.inputs), *op.control_inputs}
        is_known = all(need in fixed or need in of_the_element for need in needs)
        if op.type == "Placeholder" or not (is_known and _is_pure(op)):
            continue
        if needs.isdisjoint(of_the_element):
            fixed.add(op)
        else:
            of_the_element.add(op)
    costly = [tensor for op in of_the_element if _COSTLY.search(op.type) for tensor in op.outputs]
    if not costly:
        return set()
    return arguments | (set(needed_ops(graph, costly, with_checks=True)) & of_the_element)


def _is_used_outside(tensor: tf.Tensor, ops: set[tf.Operation]) -> bool:
    is_a_result = any(tensor is output for output in tensor.graph.outputs)
    return is_a_result or not ops.issuperset(tensor.consumers())
