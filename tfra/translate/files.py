"""A `flat_map` or `interleave` that opens files, as one source over all of them."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.messages import warn
from tfra.common.specs import is_fixed
from tfra.common.types import Element
from tfra.compat.functions import Function, element_of
from tfra.compat.steps import automatic_cycle_length
from tfra.execute.caches import open_plan
from tfra.execute.elements import elements_between
from tfra.execute.graph import TensorArithmetic, with_spec
from tfra.execute.values import values_of
from tfra.plan import slice as slices
from tfra.plan.buffer_shuffle import BufferShuffle
from tfra.plan.epochs import has_unseeded_arrangement, randomness_in, reorders_by_epoch
from tfra.plan.hints import Note, Noted
from tfra.plan.interleave import interleave
from tfra.plan.node import Node, split_off_last_steps, walk
from tfra.plan.randomness import LISTED
from tfra.plan.repeat import Repeat
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import Slice
from tfra.plan.stream import (
    ENDLESS,
    Stream,
    cardinality,
    foreign_steps,
    has_steps_in_order,
)
from tfra.plan.zip import zip_plans
from tfra.translate import steps
from tfra.translate.inner import (
    NO_END,
    OPENED,
    OpenedSource,
    Scope,
    opens_files,
    starts_of,
    through_identities,
)
from tfra.translate.readers import NoReaderError, Open, UnreadableError, file_source

NAMES: contextvars.ContextVar[Node | None] = contextvars.ContextVar("names", default=None)
"""The elements that a function is being traced for, by `flat_map` or `interleave`."""


@dataclass(frozen=True)
class FileNames:
    """A dataset of names: fixed values, and the steps after those, with the last step first."""

    values: list[np.ndarray]
    notes: list[Note]  # which pass on to their records
    shuffles: list[BufferShuffle | Shuffle]
    shards: list[Slice]  # of what the shuffles give
    repeats: list[int]  # their counts, with -1 for no end


@dataclass(frozen=True)
class FileRecords:
    plan: Node
    has_tf_datas_order: bool  # If not, it will do only before a shuffle.


def records_in_files(names: Node, function: Function, cycle: int, block: int) -> FileRecords | None:
    """None if the function does something that has to stay with tf.data."""
    if not opens_files(function):
        return None
    result = through_identities(function.graph.outputs[0])
    forgives = result.op.type == "IgnoreErrorsDataset"
    try:
        files = _names_in(names)
        scope = Scope(function.graph, files.values, function.captured)
        inner = scope.dataset(result.op.inputs[0] if forgives else result)
    except NoReaderError as error:
        warn(f"{error}, so tf.data reads these files: in sequence, and on every worker.")
        return None
    except UnreadableError:
        return None
    if not (len(inner.lengths) and (inner.lengths < NO_END // 2).all()):
        return None

    def with_maps(plan: Node) -> Node:
        spec = function.output_spec.element_spec
        tensors = inner.tensors or list
        if not inner.tensors and plan.spec == spec:
            return plan

        def computed(stored: Element) -> Element:
            return element_of(spec, tensors(tf.nest.flatten(stored)))

        return steps.map_with(plan, computed, function)

    sources = inner.sources(inner.lengths * 0, inner.lengths)
    stored = sources[0] if len(sources) == 1 else zip_plans(tuple(sources))
    records = _in_turns(files, stored, starts_of(inner.lengths), cycle, block, with_maps)
    if not forgives:
        return records
    # In tf.data, a bad record does not use up its file's turn.
    logs = result.op.get_attr("log_warning")
    plan = Stream("ignore_errors", (records.plan,), {}, records.plan.spec, logs_errors=logs)
    return FileRecords(plan, records.has_tf_datas_order and cycle == 1)


def source_over(names: Node, open_files: Open, cycle: int = 1) -> Node | None:
    """`names.interleave(open one file)`, for a source that is given a dataset of names."""
    try:
        files = _names_in(names)
    except UnreadableError:
        return None
    if len(files.values) != 1 or files.values[0].dtype != object:
        return None
    source = file_source(open_files, files.values[0], from_a_glob=True)
    records = _in_turns(files, source, source.reader.names().starts, cycle, 1, lambda plan: plan)
    return records.plan if records.has_tf_datas_order else None


def opened_in_a_function(open_files: Open, name: tf.Tensor) -> tf.data.Dataset | None:
    """For a tfra source whose name a graph gives: all the files are opened, and it picks one."""
    graph = name.graph
    try:
        if (names := NAMES.get()) is None:
            return None
        values = _names_in(_without_cuts(names)).values
        known = Scope(graph, values, graph.external_captures).names(name)
    except (UnreadableError, ValueError):
        return None
    with tf.init_scope():
        source = file_source(open_files, known)
        arithmetic = TensorArithmetic(opened=open_plan(source, may_stage=False))
    starts = source.reader.names().starts
    file = tf.argmax(tf.equal(known, tf.reshape(name, [])))
    start = tf.gather(starts, file)
    records = elements_between(source, arithmetic, start=start, stop=tf.gather(starts, file + 1))
    variant = tf.identity(tf.data.experimental.to_variant(records))
    graph.add_to_collection(OPENED, OpenedSource(variant.op, source, held=(arithmetic, records)))
    return with_spec(tf.data.experimental.from_variant(variant, source.spec), source.spec)


def turns_of(arguments: Mapping[str, Any]) -> tuple[int, int]:
    cycle = arguments["cycle_length"]
    if cycle == tf.data.AUTOTUNE:
        cycle = automatic_cycle_length(arguments.get("num_parallel_calls"))
    return cycle, arguments["block_length"]


def _names_in(plan: Node) -> FileNames:
    """Raises an `UnreadableError` unless every pass has the same names."""
    plan, repeats = _taken_out(plan, lambda node: node.is_repeat)
    plan, shards = _taken_out(plan, lambda node: _is_shard(node) and reorders_by_epoch(node))
    plan, shuffles = _taken_out(plan, _is_shuffle_of_files)
    orders = randomness_in(plan)
    is_known = cardinality(plan) != ENDLESS and is_fixed(plan.spec) and not foreign_steps(plan)
    if not is_known or has_steps_in_order(plan) or any(order.by_epoch for order in orders):
        raise UnreadableError
    values = values_of(plan)
    buffers = [node for node in shuffles if isinstance(node, BufferShuffle)]
    if buffers and (shards or {node.length for node in shuffles} != {len(values[0])}):
        raise UnreadableError  # as when a `filter` comes after the shuffle
    if not len(values[0]) or len(buffers) not in (0, len(shuffles)):
        raise UnreadableError
    notes = [node.note for node in walk(plan) if isinstance(node, Noted)]
    if any(order.is_own for order in orders) or has_unseeded_arrangement(plan):
        notes.append("unseeded")
    return FileNames(values, notes, shuffles, shards, [_count_of(node) for node in repeats])


def _count_of(repeat: Repeat | Stream) -> int:
    if isinstance(repeat, Stream):
        return repeat.arguments["count"]
    return -1 if repeat.count is None else repeat.count


def _taken_out(plan: Node, is_wanted: Callable[[Node], bool]) -> tuple[Node, list[Any]]:
    """The plan without such steps at its end, and those steps. Its maps and filters stay."""
    found: list[Node] = []
    while True:
        below, reapply = split_off_last_steps(plan, lambda step: step.treats_each_alone)
        if not is_wanted(below):
            return plan, found
        found.append(below)
        plan = reapply(below.children[0])


def _without_cuts(names: Node) -> Node:
    """All the names that any pass may pick."""
    picks = (BufferShuffle, Repeat, Shuffle, Slice)
    return _taken_out(names, lambda node: isinstance(node, picks) and reorders_by_epoch(node))[0]


def _is_shard(node: Node) -> bool:
    return isinstance(node, Slice) and node.call.kind == "shard"


def _is_shuffle_of_files(node: Node) -> bool:
    if not isinstance(node, (BufferShuffle, Shuffle)):
        return False
    return node.randomness.by_epoch or node.randomness.kind == LISTED


def _in_turns(
    files: FileNames,
    stored: Node,
    starts: np.ndarray,
    cycle: int,
    block: int,
    with_maps: Callable[[Node], Node],
) -> FileRecords:
    """`stored` has the files end to end, from their `starts` on."""
    repeats = files.repeats
    has_order = True
    buffers = tuple(node for node in files.shuffles if isinstance(node, BufferShuffle))
    if files.shuffles and not buffers:
        randomness = files.shuffles[0].randomness
    else:
        randomness = None
    # Files of the next repetition open while the last ones of this are still being read.
    repetitions_overlap = bool(repeats) and cycle > 1 and randomness is None
    if files.shards:  # A worker's files change by epoch, and so would its length.
        plan: Node = Shuffle(stored, files.shuffles[0].randomness)
        has_order = False
        for shard in reversed(files.shards):
            plan = slices.shard(plan, *shard.call.fields.values())
    elif repetitions_overlap and (buffers or -1 in repeats):
        plan = stored
        has_order = False
    elif repetitions_overlap:
        times = math.prod(repeats)
        repeats = []
        starts = starts_of(np.tile(np.diff(starts), times))
        plan = interleave(Repeat(stored, times), starts, cycle, block)
    else:
        plan = interleave(stored, starts, cycle, block, randomness, buffers)
    plan = with_maps(plan)
    for count in reversed(repeats):
        plan = steps.repeat(plan, count)
    for note in files.notes:
        plan = Noted(plan, note)
    return FileRecords(plan, has_order)
