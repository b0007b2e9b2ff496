"""The rules for the steps that treat each element alone."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable

import tensorflow as tf

from tfra.common.specs import is_fixed, map_tensors
from tfra.common.types import Element, Spec
from tfra.compat.functions import Function
from tfra.compat.steps import Step, logs_errors
from tfra.plan.hints import Hint, Prefetch, WithOptions
from tfra.plan.node import Node, split_off_last_steps
from tfra.plan.repeat import Repeat
from tfra.plan.slice import Slice
from tfra.plan.source import Source, TableIndices
from tfra.plan.zip import Zip, zip_plans
from tfra.sources.memory import MemoryReader, RangeReader
from tfra.translate import files, steps, windows
from tfra.translate.planned import DATASET_OF_VARIANT
from tfra.translate.rules.context import Context, as_stream, has_positions


def mapped(step: Step, context: Context, plan: Node) -> Node:
    given = step.arguments["map_func"]
    if any(DATASET_OF_VARIANT.get(tensor) is not None for tensor in given.captured):
        return as_stream(step, context, plan)
    plan, function = _with_fixed_shapes(plan, given)

    def retrace(spec: Spec) -> Function:
        return Function.own(lambda batch: function.inline(batch, keep_shapes=False), spec, function)

    return steps.mapped(
        plan,
        function,
        retrace,
        step.arguments.get("num_parallel_calls"),
        step.arguments.get("attributes"),
        counts_global_seed=context.counts_global_seed,
    )


def _with_fixed_shapes(plan: Node, given: Function) -> tuple[Node, Function]:
    """The same map, traced with all that tfra knows of its input, so that it can run by batch."""
    plan, complete = _without_constants(plan)
    if complete:

        def body(element: Element) -> Element:
            return given.inline(complete(element), windows.with_fixed_length)

        return plan, Function.own(body, plan.spec, given)
    if is_fixed(plan.spec) and not is_fixed(given.input_spec):
        return plan, Function.own(given.inline, plan.spec, given)
    return plan, given


def _without_constants(plan: Node) -> tuple[Node, Callable[[Element], Element] | None]:
    """A `zip` with `from_tensors(x).repeat()` copies `x` for each element. A map can hold it."""
    if not isinstance(plan, Zip):
        return plan, None
    constants = list(map(_constant, plan.inputs))
    others = [side for side, value in zip(plan.inputs, constants, strict=True) if value is None]
    if len(others) in (0, len(constants)):
        return plan, None

    def complete(element: tuple[Element, ...]) -> Element:
        rest = iter(element)
        return plan.packed([next(rest) if value is None else value for value in constants])

    if len(others) == 1 and len(constants) == 2:
        (table,) = (value for value in constants if value is not None)
        others = [_as_indices_of(table, others[0])]
    return zip_plans(tuple(others)), complete


def _as_indices_of(table: Element, plan: Node) -> Node:
    if isinstance(plan, Source) and isinstance(plan.reader, RangeReader):
        is_numbers = isinstance(table, tf.Tensor) and table.dtype.is_integer
        if is_numbers and table.shape == [plan.length]:
            return TableIndices(plan.reader, table)
    return plan


def _constant(plan: Node) -> Element | None:
    """The one element that it gives over and over, if it is such a dataset."""
    source, _ = split_off_last_steps(plan, lambda node: isinstance(node, (Hint, Repeat, Slice)))
    if not (isinstance(source, Source) and isinstance(source.reader, MemoryReader)):
        return None
    if source.length != 1:
        return None
    return map_tensors(lambda rows: rows[0], source.reader.tensors)


def flat_map(step: Step, context: Context, plan: Node) -> Node:
    function = step.arguments["map_func"]
    cycle = 1
    block = 1
    if step.method != "flat_map":
        cycle, block = files.turns_of(step.arguments)
        # So that a backup tells another machine's order from this one.
        step = step._replace(arguments=step.arguments | {"cycle_length": cycle})
    found = windows.batched_windows(plan, function) if cycle == 1 else None
    if found and has_positions(found, context):
        return found
    records = files.records_in_files(plan, function, cycle, block)
    if records is None:
        return as_stream(step, context, plan)
    moves_up = cycle > 1 and not has_positions(records.plan, context)
    if records.has_tf_datas_order and not moves_up:
        return records.plan
    unordered = None if context.needs_order else records.plan
    return dataclasses.replace(as_stream(step, context, plan), unordered=unordered)


def prefetch(step: Step, context: Context, plan: Node) -> Node:
    return Prefetch(plan, step.arguments["buffer_size"])


def with_options(step: Step, context: Context, plan: Node) -> Node:
    return WithOptions(plan, step.result.options())


def ignore_errors(step: Step, context: Context, plan: Node) -> Node:
    return dataclasses.replace(as_stream(step, context, plan), logs_errors=logs_errors(step.result))


def assert_cardinality(step: Step, context: Context, plan: Node) -> Node:
    count = step.arguments["count"]
    if plan.length is None or count < 0:
        return as_stream(step, context, plan)
    if plan.length != count:
        raise ValueError(
            f"`assert_cardinality` says that the dataset has {count:,} elements, but it has "
            f"{plan.length:,}. Correct the number, or leave that step out. If it is from TFDS's "
            "metadata, prepare the dataset again."
        )
    return plan


def cache(step: Step, context: Context, plan: Node) -> Node:
    return steps.cache(plan, os.fsdecode(step.arguments["filename"]))
