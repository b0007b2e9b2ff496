"""A rule for each kind of step that a dataset of tf.data's is made of."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.limits import MAX_LENGTH
from tfra.common.lookup import Lookup
from tfra.common.specs import is_fixed, map_tensors
from tfra.compat.building import Callback
from tfra.compat.functions import Function
from tfra.compat.orders import shuffled_positions
from tfra.compat.steps import Step, frozen_order, logs_errors, notes_on, step_of
from tfra.execute import collating
from tfra.execute.seeding import Seeder
from tfra.execute.values import values_of
from tfra.plan import merge
from tfra.plan.arrangements import FrozenOrder
from tfra.plan.batch import Batch, stacking
from tfra.plan.buffer_shuffle import BufferShuffle, StockRandomness
from tfra.plan.concatenate import Concatenate
from tfra.plan.epochs import arrangements_in, randomness_in
from tfra.plan.hints import Hint, Noted, Prefetch, WithOptions, has_note
from tfra.plan.map import Map
from tfra.plan.node import Node, derived, split_off_last_steps, walk
from tfra.plan.randomness import Randomness, TranslatedRandomness
from tfra.plan.repeat import Repeat
from tfra.plan.select import Select
from tfra.plan.slice import Slice
from tfra.plan.source import Source, TableIndices
from tfra.plan.stream import FOREIGN, UNKNOWN, Stream, cardinality, functions_of
from tfra.plan.zip import Zip, zip_plans
from tfra.sources.csv import CsvReader
from tfra.sources.memory import MemoryReader, RangeReader
from tfra.translate import draws, files, guards, inner, readers, shuffles, steps, windows
from tfra.translate.listings import with_listing
from tfra.translate.order import functions_in
from tfra.translate.planned import DATASET_OF_VARIANT
from tfra.translate.unbatching import unbatched


@dataclass(frozen=True)
class Context:
    """What a rule has to know of the rest of the pipeline."""

    needs_order: str | None  # the name of the next step that depends on order, if there is one
    hides_errors: bool  # An `ignore_errors` comes later.
    way: int  # Of the ways by which the result reaches the step, this one's number.
    ways: int
    in_order: bool  # Its function has state.
    keeps_draws: bool  # Its random ops stay tf.data's.
    counts_global_seed: bool


StepRule = Callable[..., Node | None]
"""Takes a step, its context and the plans of its inputs. None leaves the step to tf.data."""

_RULES: dict[str, StepRule] = {}


def applied(step: Step, context: Context, *inputs: Node) -> Node | None:
    if len(inputs) > 1:
        inputs = tuple(steps.with_own_draws(inputs))
    if context.in_order and step.method != "map_and_batch":
        return _stream(step, context, *inputs)
    return _RULES.get(step.method, _stream)(step, context, *inputs)


def name_of(step: Step) -> str:
    """What its user calls it."""
    first = step_of(step.inputs[0]) if step.method == "zip" else None
    if first and first.method == "range" and first.arguments["stop"] == MAX_LENGTH:
        return "enumerate"
    if step.method == "choose_from_datasets" and step.arguments["samples"]:
        return "sample_from_datasets"
    return step.method


def foreign(dataset: tf.data.Dataset, name: str | None, more: Mapping[str, Any]) -> Node:
    arguments = {"dataset": dataset, "name": name or type(dataset).__name__.strip("_"), **more}
    stream = Stream(FOREIGN, (), arguments, dataset.element_spec, int(dataset.cardinality()))
    return WithOptions(stream, dataset.options())


def _stream(step: Step, context: Context, *inputs: Node) -> Stream:
    arguments, captures = dict(step.arguments), {}
    arguments.pop("samples", None)
    if context.in_order:
        arguments.pop("num_parallel_calls", None)
        arguments.pop("attributes", None)
    seeder = Seeder(inputs[0], counts_global_seed=context.counts_global_seed)
    for name in arguments.keys() & {"map_func", "predicate"}:
        if not context.keeps_draws:
            arguments[name] = seeder.seeded(arguments[name])
        for place, tensor in enumerate(arguments[name].captured):
            if (used := DATASET_OF_VARIANT.get(tensor)) is not None:
                captures[place] = len(inputs)
                inputs = (*inputs, used._plan)
    if seeder.draws and draws.move_records(step):
        seeder.draws[0].parts = notes_on(step.result).setdefault("parts", [])
    spec, count = step.result.element_spec, int(step.result.cardinality())
    more: dict[str, Any] = {"draws": seeder.draws, "captures": captures}
    picking, ordering = draws.seeds_of_shuffles(functions_in(step._replace(arguments=arguments)))
    if context.keeps_draws:
        picking += draws.seeds_in(step)
    more |= {"inner_seeds": picking, "inner_orders": ordering}
    return Stream(step.method, inputs, arguments, spec, count, in_order=context.in_order, **more)


def _rule(*methods: str) -> Callable[[Callback], Callback]:
    def register(rule: Callback) -> Callback:
        _RULES.update(dict.fromkeys(methods, rule))
        return rule

    return register


def _has_positions(plan: Node, context: Context) -> bool:
    """In tf.data, an element that fails has no position, so all later ones move up."""
    return not plan.is_stream and not (context.hides_errors and _may_fail(plan))


@derived
def _may_fail(node: Node) -> bool:
    is_parsed = isinstance(node, Source) and isinstance(node.reader, CsvReader)
    return is_parsed or isinstance(node, Map) or any(map(_may_fail, node.children))


# Sources


@_rule("from_tensor_slices")
def _slices(step: Step, context: Context) -> Node:
    return Source(MemoryReader(step.arguments["tensors"]))


@_rule("from_tensors")
def _one_element(step: Step, context: Context) -> Node | None:
    if not all(type(leaf) is tf.TensorSpec for leaf in tf.nest.flatten(step.result.element_spec)):
        return None
    return Source(MemoryReader(map_tensors(lambda x: x[None], step.arguments["tensors"])))


@_rule("range")
def _range(step: Step, context: Context) -> Node:
    numbers = range(*(step.arguments[name] for name in ("start", "stop", "step")))
    # `enumerate` counts up to the largest integer, even from below zero.
    return Source(RangeReader(numbers[:MAX_LENGTH], step.result.element_spec.dtype))


@_rule("csv")
def _csv(step: Step, context: Context) -> Node | None:
    try:
        return readers.csv_records(step.arguments)
    except readers.UnreadableError:
        return None


@_rule("random")
def _random(step: Step, context: Context) -> Node:
    seeds = _seeds(step)
    spec, count = step.result.element_spec, int(step.result.cardinality())
    if not any(seeds):
        order = _stock_randomness if context.needs_order else _own_randomness
        return Stream("random", (), {}, spec, count, order(step, context, "random"))
    if step.arguments["reshuffles"]:
        return Stream("random", (), {}, spec, count, _stock_randomness(step, context, "random"))
    return Stream("random", (), {}, spec, count, arrangement=_frozen_order(step))


# Steps that treat each element alone


@_rule("map")
def _map(step: Step, context: Context, plan: Node) -> Node:
    function = given = step.arguments["map_func"]
    if any(DATASET_OF_VARIANT.get(tensor) is not None for tensor in function.captured):
        return _stream(step, context, plan)
    plan, complete = _without_constants(plan)
    if complete or (is_fixed(plan.spec) and not is_fixed(function.input_spec)):
        whole, rule = (complete, windows.with_fixed_length) if complete else (lambda x: x, None)
        function = Function.own(lambda x: given.inline(whole(x), rule), plan.spec, given)

    def retrace(spec: Any) -> Function:
        return Function.own(lambda x: function.inline(x, keep_shapes=False), spec, function)

    calls, attributes = step.arguments.get("num_parallel_calls"), step.arguments.get("attributes")
    return steps.mapped(
        plan, function, retrace, calls, attributes, counts_global_seed=context.counts_global_seed
    )


def _without_constants(plan: Node) -> tuple[Node, Callable[[Any], Any] | None]:
    """A `zip` with `from_tensors(x).repeat()` copies `x` for each element. A map can hold it."""
    if not isinstance(plan, Zip):
        return plan, None
    constants = list(map(_constant, plan.inputs))
    others = [side for side, value in zip(plan.inputs, constants, strict=True) if value is None]
    if len(others) in (0, len(constants)):
        return plan, None

    def complete(element: tuple[Any, ...]) -> Any:
        rest = iter(element)
        return plan.packed([next(rest) if value is None else value for value in constants])

    if len(others) == 1 and len(constants) == 2:
        (table,) = (value for value in constants if value is not None)
        others = [_as_indices_of(table, others[0])]
    return zip_plans(tuple(others)), complete


def _as_indices_of(table: Any, plan: Node) -> Node:
    if isinstance(plan, Source) and isinstance(plan.reader, RangeReader):
        is_numbers = isinstance(table, tf.Tensor) and table.dtype.is_integer
        if is_numbers and table.shape == [plan.length]:
            return TableIndices(plan.reader, table)
    return plan


def _constant(plan: Node) -> Any:
    source, _ = split_off_last_steps(plan, lambda node: isinstance(node, (Hint, Repeat, Slice)))
    if (
        isinstance(source, Source)
        and isinstance(source.reader, MemoryReader)
        and source.length == 1
    ):
        return map_tensors(lambda x: x[0], source.reader.tensors)
    return None


@_rule("prefetch")
def _prefetch(step: Step, context: Context, plan: Node) -> Node:
    return Prefetch(plan, step.arguments["buffer_size"])


@_rule("with_options")
def _options(step: Step, context: Context, plan: Node) -> Node:
    return WithOptions(plan, step.result.options())


@_rule("ignore_errors")
def _ignore_errors(step: Step, context: Context, plan: Node) -> Node:
    return dataclasses.replace(_stream(step, context, plan), logs_errors=logs_errors(step.result))


@_rule("assert_cardinality")
def _assert_cardinality(step: Step, context: Context, plan: Node) -> Node:
    count = step.arguments["count"]
    if plan.length is None or count < 0:
        return _stream(step, context, plan)
    if plan.length != count:
        raise ValueError(
            f"`assert_cardinality` says that the dataset has {count:,} elements, but it has "
            f"{plan.length:,}. Correct the number, or leave that step out. If it is from TFDS's "
            "metadata, prepare the dataset again."
        )
    return plan


@_rule("cache")
def _cache(step: Step, context: Context, plan: Node) -> Node:
    return steps.cache(plan, os.fsdecode(step.arguments["filename"]))


# Orders


def _seeds(step: Step) -> tuple[int, int]:
    return step.arguments["seed"], step.arguments["seed2"]


def _own_randomness(step: Step, context: Context, kind: str) -> Randomness:
    """Equal seeds give equal keys, whatever came before, but each way has its own."""
    seed = step.arguments["seed2"] if any(_seeds(step)) else None
    randomness = TranslatedRandomness(kind, seed, upstream=context.way)
    randomness.parts = notes_on(step.result).setdefault("parts", [])
    return randomness


def _stock_randomness(step: Step, context: Context, kind: str) -> StockRandomness:
    reason = context.needs_order or step.method
    randomness = StockRandomness(kind, _seeds(step), context.way, context.ways, reason)
    randomness.parts = notes_on(step.result).setdefault("parts", [])
    return randomness


@_rule("shuffle")
def _shuffle(step: Step, context: Context, plan: Node) -> Node | None:
    size = step.arguments["buffer_size"]
    if size != 1:
        plan = with_listing(plan, notes_on(step.result))
    if not step.arguments["reshuffles"]:
        return _frozen_shuffle(step, context, plan)
    if size == 1:
        return Noted(plan, "one name") if plan.length == 1 else plan
    if not context.needs_order:
        return shuffles.of_each_repetition(plan, _own_randomness(step, context, "shuffle"), size)
    randomness = _stock_randomness(step, context, "buffer")
    if _has_positions(plan, context):
        return BufferShuffle(plan, randomness, size)
    return steps.buffer_shuffle(plan, randomness, size)


def _frozen_order(step: Step) -> FrozenOrder:
    order = FrozenOrder(_seeds(step), step.arguments.get("buffer_size", 0))
    return notes_on(step.result).setdefault("order", order)


def _frozen_shuffle(step: Step, context: Context, plan: Node) -> Node | None:
    size, order = step.arguments["buffer_size"], _frozen_order(step)
    if plan.length is not None and (_has_positions(plan, context) or not context.needs_order):
        if order.positions is None and any(order.seeds):
            order.positions = Lookup(shuffled_positions(plan.length, size, order.seeds))
        elif order.positions is None:
            order.positions = Lookup(frozen_order(step.result, plan.length, size))
        return Select(plan, order.positions, "records", order)
    if not any(order.seeds):  # Only that op knows them, and another part of a split may use them.
        return None
    spec, count = plan.spec, cardinality(plan)
    return Stream("shuffle", (plan,), {"buffer_size": size}, spec, count, arrangement=order)


@_rule("shuffle_and_repeat")
def _shuffle_and_repeat(step: Step, context: Context, plan: Node) -> Node | None:
    shuffled = _shuffle(step, context, plan)
    return shuffled and steps.repeat(shuffled, step.arguments["count"])


@_rule("repeat")
def _repeat(step: Step, context: Context, plan: Node) -> Node:
    return steps.repeat(plan, step.arguments["count"])


@_rule("shard")
def _shard(step: Step, context: Context, plan: Node) -> Node:
    if context.needs_order and not (plan.is_stream or _has_positions(plan, context)):
        return _stream(step, context, plan)
    return steps.shard(plan, step.arguments["num_shards"], step.arguments["index"])


@_rule("take", "skip")
def _cut(step: Step, context: Context, plan: Node) -> Node:
    if not (plan.is_stream or _has_positions(plan, context)):
        return _stream(step, context, plan)
    cut = getattr(steps, step.method)(plan, step.arguments["count"])
    return cut if context.needs_order else shuffles.after_cut(plan, cut, context.way)


# Batches and windows


@_rule("batch", "padded_batch", "ragged_batch")
def _batch(step: Step, context: Context, plan: Node) -> Node:
    has_datasets = any(isinstance(leaf, tf.data.DatasetSpec) for leaf in plan.leaves)
    if has_datasets or plan.is_stream or not (_has_positions(plan, context) or _is_fused(step)):
        return _stream(step, context, plan)
    if step.method == "batch":
        collate = stacking(plan)
    elif step.method == "ragged_batch":
        collate = collating.ragged_stacking(plan, step.arguments["row_splits_dtype"])
    else:
        padding = step.arguments["padded_shapes"], step.arguments["padding_values"]
        collate = collating.padding(plan, *padding)
    size, drops = step.arguments["batch_size"], step.arguments["drop_remainder"]
    return Batch(plan, size, 1, collate, drops, is_translated=True)


@_rule("unbatch")
def _unbatch(step: Step, context: Context, plan: Node) -> Node:
    records = unbatched(plan) if _has_positions(plan, context) else None
    return records or _stream(step, context, plan)


def _is_fused(batch: Step) -> bool:
    """Whether tf.data runs it as one op with a map, in which a failure loses just its batch."""
    before = step_of(batch.inputs[0])
    if batch.method != "batch" or before is None or before.method != "map":
        return False
    return "num_parallel_calls" in before.arguments or before.arguments["map_func"].is_stateless


@_rule("map_and_batch")
def _map_and_batch(step: Step, context: Context, plan: Node) -> Node:
    if context.in_order:
        function = step.arguments["map_func"]
        stream = _stream(
            step._replace(method="map", arguments={"map_func": function}), context, plan
        )
        mapped: Node = dataclasses.replace(stream, element_spec=function.output_spec, count=UNKNOWN)
    else:
        mapped = _map(step, context, plan)
    size, drops = step.arguments["batch_size"], step.arguments["drop_remainder"]
    if not mapped.is_stream:
        return Batch(mapped, size, 1, stacking(mapped), drops, is_translated=True)
    batch = step._replace(method="batch", arguments={"batch_size": size, "drop_remainder": drops})
    return _stream(batch, dataclasses.replace(context, in_order=False), mapped)


@_rule("flat_map", "interleave")
def _flat_map(step: Step, context: Context, plan: Node) -> Node:
    function, cycle, block = step.arguments["map_func"], 1, 1
    if step.method != "flat_map":
        cycle, block = files.turns_of(step.arguments)
        # So that a backup tells another machine's order from this one.
        step = step._replace(arguments=step.arguments | {"cycle_length": cycle})
    found = windows.batched_windows(plan, function) if cycle == 1 else None
    if found and _has_positions(found, context):
        return found
    records = files.records_of(plan, function, cycle, block)
    if records is None:
        return _stream(step, context, plan)
    moves_up = cycle > 1 and not _has_positions(records.plan, context)
    if records.has_tf_datas_order and not moves_up:
        return records.plan
    unordered = None if context.needs_order else records.plan
    return dataclasses.replace(_stream(step, context, plan), unordered=unordered)


# Several inputs


@_rule("zip")
def _zip(step: Step, context: Context, *inputs: Node) -> Node:
    guards.require_one_kind_of_order(inputs)
    if any(plan.is_stream for plan in inputs):
        return _stream(step, context, *inputs)
    pairs = steps.zip_shortest(tf.nest.pack_sequence_as(step.arguments["structure"], list(inputs)))
    return pairs if context.needs_order else shuffles.after_zip(pairs, inputs, context.way)


@_rule("concatenate")
def _concatenate(step: Step, context: Context, first: Node, last: Node) -> Node:
    if first.is_stream or last.is_stream:
        return _stream(step, context, first, last)
    return Concatenate(first, last)


@_rule("choose_from_datasets")
def _choose(step: Step, context: Context, selector: Node, *inputs: Node) -> Node:
    merged = None
    if step.arguments["samples"]:
        if all(
            _has_positions(x, context) if context.needs_order else not x.is_stream for x in inputs
        ):
            merged = _sampled(step, context, selector, inputs)
    elif all(_has_positions(plan, context) for plan in inputs):
        merged = _chosen(step, selector, inputs)
    return merged or _stream(step, context, selector, *inputs)


def _chosen(step: Step, selector: Node, inputs: tuple[Node, ...]) -> Node | None:
    selector, maps = split_off_last_steps(selector, lambda node: isinstance(node, (Map, Hint)))
    cycles = isinstance(selector, Repeat) and selector.count is None
    once = maps(selector.children[0] if cycles else selector)
    is_fixed_list = not (randomness_in(once) or arrangements_in(once) or has_note(once, "unseeded"))
    if not (is_fixed_list and 0 < (once.length or 0) <= merge.MOST_LISTED):
        return None
    (choices,) = values_of(once)
    if choices.min() < 0 or choices.max() >= len(inputs):
        return None
    return merge.chosen(inputs, choices, cycles, step.arguments["stop_on_empty_dataset"])


def _sampled(step: Step, context: Context, selector: Node, inputs: tuple[Node, ...]) -> Node | None:
    """What `sample_from_datasets` makes of fixed weights: random numbers, in pairs, in a map."""
    numbers, (select,) = walk(selector)[0], functions_of(selector)
    assert isinstance(numbers, Stream)
    kinds = [op.type for op in select.graph.get_operations()]
    logits = inner.constant_in(select, kinds.index("StatelessMultinomial"))[0].astype(float)
    order, seeds = numbers.randomness, numbers.arrangement.seeds if numbers.arrangement else (0, 0)
    if context.needs_order:
        order = order or StockRandomness("random", seeds, 0, 1, context.needs_order, False)
    elif order is None:
        order = TranslatedRandomness("random", seeds[1], upstream=0, by_epoch=False)
    elif isinstance(order, StockRandomness):
        order = TranslatedRandomness("random", order.seed, upstream=order.way)
    stops = step.arguments["stop_on_empty_dataset"]
    merged = merge.sampled(inputs, np.exp(logits - logits.max()), stops, order)
    return merge.with_tf_datas_picks(merged, select) if merged and context.needs_order else merged
