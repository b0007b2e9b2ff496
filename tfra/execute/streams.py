"""One pass over any node, in one epoch. For a stream that is tf.data's method over its inputs'."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfra.common.machine import cores
from tfra.common.scramble import wrapped
from tfra.common.specs import is_fixed
from tfra.common.types import Element, Integers
from tfra.compat.building import bare_options, finalized, no_autograph
from tfra.compat.functions import Function, taking_whole_elements
from tfra.compat.orders import random_numbers, shuffled
from tfra.compat.steps import notes_on
from tfra.execute.costs import maps_by_record, stackable
from tfra.execute.elements import elements_between, good_stacks
from tfra.execute.forgiving import ignoring_errors
from tfra.execute.graph import (
    TensorArithmetic,
    flat_mapped,
    int64,
    mapped,
    only,
    request_at,
    with_spec,
)
from tfra.execute.kernels import with_faster_kernels
from tfra.execute.requests import NEVER, requests_for
from tfra.plan.arithmetic import Locate, Request
from tfra.plan.buffer_shuffle import StockRandomness
from tfra.plan.cache import Cache
from tfra.plan.epochs import epochs_a_pass, seeds_at
from tfra.plan.hints import Hint, Prefetch
from tfra.plan.node import Node, Transform, allow_recursion, unknown_node
from tfra.plan.stream import FOREIGN, Stream, foreign_steps, has_steps_in_order

Dataset: TypeAlias = tf.data.Dataset


def pass_over(node: Node, arithmetic: TensorArithmetic, epoch: Integers = 0) -> Dataset:
    """`epoch` counts from the first of the pass that `arithmetic` belongs to."""
    if not node.is_stream:
        return elements_between(node, arithmetic, epoch)
    allow_recursion(node)
    if isinstance(node, Stream):
        return with_spec(_applied(node, arithmetic, epoch), node.spec)
    if isinstance(node, Cache):
        return arithmetic.opened[node]()
    if isinstance(node, Hint):
        given = pass_over(node.child, arithmetic, epoch)
        if not isinstance(node, Prefetch):
            return given
        return given.prefetch(node.buffer_size)
    if not isinstance(node, Transform):
        raise unknown_node(node)
    epoch = only(node.locate(_at(0, epoch), arithmetic).epoch_offset)
    return pass_over(node.child, arithmetic.below(node), epoch)


def _at(position: Integers, epoch: Integers) -> Request:
    return request_at(tf.stack([int64(position)]), epoch)


def _applied(node: Stream, arithmetic: TensorArithmetic, epoch: Integers) -> Dataset:
    method = node.method
    arguments = dict(node.arguments)
    if method == FOREIGN:
        return _as_tf_data_runs_it(arguments["dataset"])
    if method == "repeat":
        return _repeated(node, arithmetic, epoch)
    if method == "batch":
        stacks = _forgiving_stacks(node.inputs[0], arithmetic, epoch)
        if stacks is not None:
            return stacks.rebatch(arguments["batch_size"], arguments["drop_remainder"])
    if node.draws or node.captures:
        return _with_positions(node, arithmetic, epoch)
    inputs = [pass_over(child, arithmetic, epoch) for child in node.inputs]
    if method == "random":
        return random_numbers(_seeds_of(node, arithmetic, epoch))
    if method == "shuffle":
        return shuffled(inputs[0], arguments["buffer_size"], _seeds_of(node, arithmetic, epoch))
    if method == "zip":
        return Dataset.zip(tf.nest.pack_sequence_as(arguments["structure"], inputs))
    if method == "choose_from_datasets":
        choices = with_spec(inputs[0], tf.TensorSpec([], tf.int64))
        return Dataset.choose_from_datasets(inputs[1:], choices, arguments["stop_on_empty_dataset"])
    if method == "ignore_errors":
        return ignoring_errors(inputs[0], node, node.logs_errors)
    if method == "assert_cardinality":
        return inputs[0].apply(tf.data.experimental.assert_cardinality(arguments["count"]))
    return _called(method, inputs, arguments)


def _as_tf_data_runs_it(dataset: Dataset) -> Dataset:
    notes = notes_on(dataset)
    if "finalized" not in notes:  # Once, since the state of its random ops starts there.
        notes["finalized"] = finalized(dataset)
    return notes["finalized"]


def _forgiving_stacks(node: Node, arithmetic: TensorArithmetic, epoch: Integers) -> Dataset | None:
    """Of an `ignore_errors`, so that its records need not be taken apart only to be batched."""
    if not (isinstance(node, Stream) and node.method == "ignore_errors"):
        return None
    (records,) = node.inputs
    if not (stackable(records) and is_fixed(records.spec)) or maps_by_record(records):
        return None
    given = good_stacks(records, requests_for(records, arithmetic, epoch))
    return ignoring_errors(given, node, node.logs_errors)


def _called(method: str, inputs: list[Dataset], arguments: dict[str, Any]) -> Dataset:
    if method == "map":
        function = arguments["map_func"]
        calls = arguments.get("num_parallel_calls")
        if calls == tf.data.AUTOTUNE or (calls is None and function.is_stateless):
            calls = max(8, 2 * cores())
        function = with_faster_kernels(function)
        return function.apply(inputs[0], calls, inline=True, **arguments.get("attributes", {}))
    for name, argument in arguments.items():
        if isinstance(argument, Function):
            arguments[name] = taking_whole_elements(argument.input_spec, argument.inline)
    if method == "interleave" and arguments.get("num_parallel_calls"):
        arguments["deterministic"] = True
    return getattr(Dataset, method)(*inputs, **arguments)


def _seeds_of(node: Stream, arithmetic: TensorArithmetic, epoch: Integers) -> list[Integers]:
    """The two that its `shuffle` or `random` has in this epoch."""
    order = node.randomness
    if node.arrangement:
        return list(node.arrangement.seeds)
    if not isinstance(order, StockRandomness):
        return [only(half) for half in seeds_at(_at(0, epoch), node.random, arithmetic)]

    def as_an_order(state: tuple[int, int]) -> Locate:
        return np.array(order.seeds(*state)).__getitem__

    return tf.unstack(
        arithmetic.by_epoch(as_an_order, [order], request_at(int64([0, 1]), epoch)), 2
    )


def _repeated(node: Stream, arithmetic: TensorArithmetic, epoch: Integers) -> Dataset:
    (child,) = node.inputs
    count = node.arguments["count"]
    if not epochs_a_pass(child):
        return pass_over(child, arithmetic).repeat(count)
    first = int64(epoch) * wrapped(node.epochs_a_pass)

    def repetition(number: tf.Tensor) -> Dataset:
        return pass_over(child, arithmetic, first + number)

    if count >= 0:
        return flat_mapped(Dataset.range(count), repetition)
    # An empty child must end it, as in tf.data, and not keep it looking for ever.
    if foreign_steps(child) or has_steps_in_order(child):  # A look would move their state.

        def counted(_: tf.Tensor) -> Dataset:
            numbers = iter(Dataset.range(NEVER).with_options(bare_options()))
            next_repetition = no_autograph(lambda _: repetition(next(numbers)))
            return Dataset.range(1).flat_map(next_repetition).repeat()

        return Dataset.range(1).flat_map(no_autograph(counted))
    opened = Function.own(repetition, tf.TensorSpec([], tf.int64), as_is=True)

    def repetitions(count: int) -> Dataset:
        return opened.as_step("FlatMapDataset", Dataset.range(count), child.spec)

    return flat_mapped(repetitions(1).take(1), lambda _: repetitions(NEVER))


def _with_positions(node: Stream, arithmetic: TensorArithmetic, epoch: Integers) -> Dataset:
    """A function that draws, or that opens a tfra dataset, does so by its element's position."""
    (function,) = node.functions
    first = int64(epoch) * wrapped(node.epochs_a_pass)
    numbered = Dataset.zip((Dataset.range(NEVER), pass_over(node.inputs[0], arithmetic, first)))

    def call(pair: tuple[tf.Tensor, Element]) -> Element:
        position, element = pair
        captured = list(function.captured)
        for place, number in node.captures.items():
            opened = pass_over(node.inputs[number], arithmetic, first + position)
            captured[place] = tf.data.experimental.to_variant(opened)
        if node.draws:
            element = element, tf.concat(seeds_at(_at(position, first), node.draws, arithmetic), 0)
        return function.with_captured(captured).inline(element)

    positional = Function.own(call, numbered.element_spec, function)
    arguments = {
        name: positional if value is function else value for name, value in node.arguments.items()
    }
    given = _called(node.method, [numbered], arguments)
    if "predicate" not in arguments:
        return given
    return mapped(given, lambda pair: pair[1])
