"""A `flat_map` or `interleave` that opens files, as one source over all of them."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.specs import is_fixed
from tfra.compat.functions import (
    Function,
    element_of,
    operations_of,
)
from tfra.compat.steps import automatic_cycle_length
from tfra.execute.graph import TensorArithmetic, with_spec
from tfra.execute.opening import open_plan, values_of
from tfra.execute.streams import positions_of
from tfra.plan import slice as slices
from tfra.plan.epochs import randomness_in, reorders_by_epoch
from tfra.plan.interleave import interleave
from tfra.plan.node import Hint, Node, has_note, peeled
from tfra.plan.repeat import Repeat
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import Slice
from tfra.plan.source import Source, sources_in
from tfra.plan.stream import ENDLESS, Stream, cardinality, foreign_steps, is_step, treats_each_alone
from tfra.plan.zip import zip_plans
from tfra.translate import steps
from tfra.translate.inner import NO_END, OPENED, READERS, Scope, starts_of, through_identities
from tfra.translate.readers import Open, UnreadableError, file_source

NAMES: contextvars.ContextVar[Node | None] = contextvars.ContextVar("names", default=None)
"""The elements that a function is being traced for, by `flat_map` or `interleave`."""


class Listed(Source):
    """The names of `tfra.list_files`, whose shards and repeats pass on to their records."""


def records_of(names: Node, function: Function, cycle: int, block: int) -> tuple[Any, Any]:
    """The plan in tf.data's order, if there is one; else perhaps one in another order."""
    kinds = {op.type for op in operations_of(function.graph)}
    if not (function.graph.get_collection(OPENED) or any(x.startswith(READERS) for x in kinds)):
        return None, None
    result = through_identities(function.graph.outputs[0])
    forgives = result.op.type == "IgnoreErrorsDataset"
    try:
        order = _Order(names)
        scope = Scope(function.graph, order.values, function.captured)
        inner = scope.dataset(result.op.inputs[0] if forgives else result)
    except UnreadableError:
        return None, None
    if not (len(inner.lengths) and (inner.lengths < NO_END // 2).all()):
        return None, None

    def finished(plan: Node | None) -> Node | None:
        if plan is None:
            return None
        spec = function.output_spec.element_spec
        if inner.tensors or plan.spec != spec:
            tensors = inner.tensors or list
            plan = steps.map_with(
                plan, lambda x: element_of(spec, tensors(tf.nest.flatten(x))), function
            )
        plan = Hint(order.repeated(plan), note="corrected")
        if order.is_unseeded:
            plan = Hint(plan, note="unseeded")
        return Stream("ignore_errors", (plan,), {}, plan.spec) if forgives else plan

    sources = inner.sources(inner.lengths * 0, inner.lengths)
    records = sources[0] if len(sources) == 1 else zip_plans(tuple(sources))
    exact, unordered = order.applied_to(records, starts_of(inner.lengths), cycle, block)
    if forgives and cycle > 1:  # A bad record would have used up its file's turn.
        exact, unordered = None, exact or unordered
    return finished(exact), finished(unordered)


def source_over(names: Node, open_files: Open, cycle: int = 1) -> Node:
    """`names.interleave(open one file)`, for a source that is given a dataset of names."""
    try:
        order = _Order(names)
    except UnreadableError:
        order = None
    if order and len(order.values) == 1 and order.values[0].dtype == object:
        source = file_source(open_files, order.values[0], from_a_glob=order.is_listed)
        exact, _ = order.applied_to(source, source.reader.names().starts, cycle, 1)
        if exact:
            plan = Hint(order.repeated(exact), note="corrected")
            return Hint(plan, note="unseeded") if order.is_unseeded else plan
    raise ValueError(
        "Only reading tells which names this dataset of names gives. Pass a list of the files, "
        "and shuffle, shard and repeat the records."
    )


def opened_in_a_function(open_files: Open, name: tf.Tensor) -> tf.data.Dataset | None:
    """For a tfra source whose name a graph gives: all the files are opened, and it picks one."""
    graph = name.graph
    try:
        if (names := NAMES.get()) is None:
            return None
        values = _Order(names).values
        known = Scope(graph, values, graph.external_captures).names(name)
    except (UnreadableError, ValueError):
        return None
    with tf.init_scope():
        source = file_source(open_files, known)
        xp = TensorArithmetic(opened=open_plan(source, may_stage=False))
    starts = source.reader.names().starts
    file = tf.argmax(tf.equal(known, tf.reshape(name, [])))
    one = positions_of(source, xp, start=tf.gather(starts, file), stop=tf.gather(starts, file + 1))
    variant = tf.identity(tf.data.experimental.to_variant(one))
    graph.add_to_collection(OPENED, (variant.op, source, xp, one))
    return with_spec(tf.data.experimental.from_variant(variant, source.spec), source.spec)


def turns_of(arguments: Mapping[str, Any]) -> tuple[int, int]:
    cycle = arguments["cycle_length"]
    if cycle == tf.data.AUTOTUNE:
        cycle = automatic_cycle_length(arguments.get("num_parallel_calls"))
    return cycle, arguments["block_length"]


class _Order:
    """The steps of a dataset of names that differ from pass to pass, and the names below them."""

    def __init__(self, names: Node) -> None:
        self.is_listed = any(isinstance(each, Listed) for each in sources_in(names))
        self._names, self._alone = names, list[Callable[[Node], Node]]()
        self._repeats = self._peel(lambda node: isinstance(node, Repeat) or is_step(node, "repeat"))
        self._late_shards = self._peel(lambda node: _is_shard(node) and reorders_by_epoch(node))
        self._shuffles = self._peel(
            lambda node: isinstance(node, Shuffle) and (self.is_listed or node.random[0].by_epoch)
        )
        self._shards = self._peel(lambda node: self.is_listed and _is_shard(node))
        fixed = self._names
        for again in reversed(self._alone):
            fixed = again(fixed)
        is_known = cardinality(fixed) != ENDLESS and is_fixed(fixed.spec)
        orders = randomness_in(fixed)
        if not is_known or any(each.by_epoch for each in orders):
            raise UnreadableError
        if foreign_steps(fixed):
            raise UnreadableError
        self.is_unseeded = has_note(fixed, "unseeded") or any(each.is_own for each in orders)
        self.values = values_of(fixed)
        if not len(self.values[0]):
            raise UnreadableError

    def _peel(self, wanted: Callable[[Node], bool]) -> list[Any]:
        """Takes such steps off the top, and the maps and filters among them."""
        found = []
        while wanted((below := peeled(self._names, treats_each_alone))[0]):
            self._alone.append(below[1])
            found.append(below[0])
            (self._names,) = below[0].children
        return found

    def applied_to(self, records: Node, starts: np.ndarray, cycle: int, block: int) -> Any:
        """One repetition, in tf.data's order or else in another."""
        for shard in reversed(self._shards):
            records = slices.shard(records, *shard.call.fields.values())
            starts = np.clip(-((shard.start - starts) // shard.step), 0, records.length)
        randomness = self._shuffles[0].randomness if self._shuffles else None
        if self._late_shards:  # A worker's files change by epoch, and so would its length.
            records = Shuffle(records, self._shuffles[0].randomness)
            for shard in reversed(self._late_shards):
                records = slices.shard(records, *shard.call.fields.values())
            return None, records
        # Files of the next repetition open while the last ones of this are still being read.
        if self._repeats and cycle > 1 and not (randomness or self.is_listed):
            if any(each.length is None for each in self._repeats):
                return None, records
            times = int(np.prod([each.count for each in self._repeats]))
            records, self._repeats = Repeat(records, times), []
            starts = starts_of(np.tile(np.diff(starts), times))
        return interleave(records, starts, cycle, block, randomness), None

    def repeated(self, plan: Node) -> Node:
        for node in reversed(self._repeats):
            plan = steps.repeat(plan, node.arguments["count"] if node.is_stream else node.count)
        return plan


def _is_shard(node: Node) -> bool:
    return isinstance(node, Slice) and node.call.kind == "shard"
