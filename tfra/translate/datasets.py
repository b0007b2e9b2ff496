"""A rule for each kind of step that a dataset of tf.data's is made of."""

from __future__ import annotations

import collections
import dataclasses
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.lookup import Lookup
from tfra.common.specs import is_fixed, map_tensors
from tfra.compat.building import Callback
from tfra.compat.functions import Function, is_generator_state, is_keras_seed
from tfra.compat.steps import Step, frozen_order, inputs_of, step_of
from tfra.execute import collating
from tfra.execute.opening import values_of
from tfra.execute.seeding import Seeder
from tfra.plan import merge
from tfra.plan.batch import Batch, stacking
from tfra.plan.concatenate import Concatenate
from tfra.plan.epochs import Cache, randomness_in, reorders_by_epoch
from tfra.plan.map import Map
from tfra.plan.node import Hint, Node, derived, has_note, peeled, walk
from tfra.plan.randomness import Randomness
from tfra.plan.repeat import Repeat
from tfra.plan.select import Select
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import Slice
from tfra.plan.source import Source
from tfra.plan.stream import FOREIGN, Stream, functions_of, is_step, treats_each_alone
from tfra.plan.zip import Zip, zip_plans
from tfra.sources.memory import MemoryReader, RangeReader
from tfra.translate import files, inner, readers, steps, windows
from tfra.translate.guards import in_the_same_pass, without_overlap
from tfra.translate.planned import HANDED_OVER, Planned

Rule = Callable[..., Node | None]
"""Takes a step and the plans of its inputs. None says that the step has to be a stream."""

_RULES: dict[str, Rule] = {}
_CACHES: weakref.WeakKeyDictionary[tf.data.Dataset, Node] = weakref.WeakKeyDictionary()
_CUTS: weakref.WeakKeyDictionary[tf.data.Dataset, Any] = weakref.WeakKeyDictionary()


def plan_of(dataset: tf.data.Dataset, keep_buffers: bool = False) -> Node:
    """A shuffle is translated once for each way that leads to it, as tf.data runs it.

    With `keep_buffers`, one that mixes only a part of its input goes on doing so.
    """
    shared: dict[tf.data.Dataset, Node] = {}
    uses: collections.Counter[tf.data.Dataset] = collections.Counter()
    path: list[tuple[Step, list[Node]]] = []

    def known(each: tf.data.Dataset) -> Node | None:
        if isinstance(each, Planned):
            return each._plan
        if each in shared:
            return shared[each]
        if (step := step_of(each)) is None:
            return _foreign(each)
        path.append((step._replace(result=each), []))
        return None

    with tf.init_scope():
        plan = known(dataset)
        while path:
            step, inputs = path[-1]
            if plan is not None:
                inputs.append(plan)
            if len(inputs) < len(step.inputs):
                plan = known(step.inputs[len(inputs)])
                continue
            path.pop()
            if "seed2" in step.arguments:
                step.arguments["branch"] = uses[step.result]
                step.arguments["keep_buffer"] = keep_buffers
                uses[step.result] += 1
            plan = _applied(step, *inputs)
            if not _is_random(plan):
                shared[step.result] = plan
    assert plan is not None
    return plan


def has_tfra_in_it(dataset: tf.data.Dataset) -> bool:
    found = [dataset]
    for each in found:
        arguments = step.arguments.values() if (step := step_of(each)) else ()
        captured = (x for f in arguments if isinstance(f, Function) for x in f.captured)
        if isinstance(each, Planned) or any(HANDED_OVER.get(x) is not None for x in captured):
            return True
        found += [one for one in inputs_of(each) if one not in found]
    return False


@derived
def _is_random(node: Node) -> bool:
    if isinstance(node, Cache):
        return False
    return bool(node.random) or any(map(_is_random, node.children))


def _applied(step: Step, *inputs: Node) -> Node:
    if len(inputs) > 1:
        inputs = tuple(steps.with_own_draws(inputs))
    rule = _RULES.get(step.method)
    return (rule(step, *inputs) if rule else None) or _stream(step, *inputs)


def _foreign(dataset: tf.data.Dataset) -> Node:
    arguments = {"dataset": dataset, "name": type(dataset).__name__.strip("_")}
    stream = Stream(FOREIGN, (), arguments, dataset.element_spec, int(dataset.cardinality()))
    return Hint(stream, options=dataset.options())


def _stream(step: Step, *inputs: Node) -> Stream:
    arguments, seeder, captures = dict(step.arguments), Seeder(), {}
    for name in arguments.keys() & {"map_func", "predicate"}:
        function = arguments[name] = seeder.seeded(arguments[name])
        for place, tensor in enumerate(function.captured):
            if (used := HANDED_OVER.get(tensor)) is not None:
                captures[place] = len(inputs)
                inputs = (*inputs, used._plan)
    spec, count = step.result.element_spec, int(step.result.cardinality())
    return Stream(step.method, inputs, arguments, spec, count, None, seeder.draws, captures)


def _rule(*methods: str) -> Callable[[Callback], Callback]:
    def register(rule: Callback) -> Callback:
        _RULES.update(dict.fromkeys(methods, rule))
        return rule

    return register


# Sources


@_rule("from_tensor_slices")
def _slices(step: Step) -> Node:
    return Source(MemoryReader(step.arguments["tensors"]))


@_rule("from_tensors")
def _one_element(step: Step) -> Node:
    if not all(type(leaf) is tf.TensorSpec for leaf in tf.nest.flatten(step.result.element_spec)):
        return _foreign(step.result)
    return Source(MemoryReader(map_tensors(lambda x: x[None], step.arguments["tensors"])))


@_rule("range")
def _range(step: Step) -> Node:
    numbers = range(*(step.arguments[name] for name in ("start", "stop", "step")))
    return Source(RangeReader(numbers, step.result.element_spec.dtype))


@_rule("csv")
def _csv(step: Step) -> Node:
    return readers.csv_records(step.arguments)


@_rule("random")
def _random(step: Step) -> Node:
    seeds = step.arguments["seed"], step.arguments["seed2"]
    spec, count = step.result.element_spec, int(step.result.cardinality())
    if any(seeds) and not step.arguments["reshuffles"]:
        return Stream("random", (), {"seeds": list(seeds)}, spec, count)
    return Stream("random", (), {}, spec, count, _randomness(step, "random"))


# Steps that treat each element alone


@_rule("map")
def _map(step: Step, plan: Node) -> Node:
    function = given = step.arguments["map_func"]
    uses_a_dataset = any(HANDED_OVER.get(each) is not None for each in function.captured)
    if uses_a_dataset or _writes_a_variable(function):
        return _stream(step, plan)
    plan, complete = _without_constants(plan)
    if complete or (is_fixed(plan.spec) and not is_fixed(function.input_spec)):
        whole, rule = (complete, windows.with_fixed_length) if complete else (lambda x: x, None)
        function = Function.own(lambda x: given.inline(whole(x), rule), plan.spec, given)

    def retrace(spec: Any) -> Function:
        return Function.own(lambda x: function.inline(x, keep_shapes=False), spec, function)

    return steps.mapped(plan, function, retrace, step.arguments.get("num_parallel_calls"))


def _writes_a_variable(function: Function) -> bool:
    """Then it has to run for the elements that are skipped, too."""
    handles = zip(reversed(function.graph.inputs), reversed(function.captured), strict=False)
    return any(
        op.type.startswith(("Assign", "ResourceScatter"))
        for argument, handle in handles
        if not (is_keras_seed(handle) or is_generator_state(handle))
        for op in argument.consumers()
    )


def _without_constants(plan: Node) -> tuple[Node, Callable[[Any], Any] | None]:
    """A `zip` with `from_tensors(x).repeat()` copies `x` for each element. A map can hold it."""
    if not isinstance(plan, Zip):
        return plan, None
    constants = list(map(_constant, plan.inputs))
    others = [each for each, value in zip(plan.inputs, constants, strict=True) if value is None]
    if len(others) in (0, len(constants)):
        return plan, None

    def complete(element: tuple[Any, ...]) -> Any:
        rest = iter(element)
        return plan.packed([next(rest) if value is None else value for value in constants])

    return zip_plans(tuple(others)), complete


def _constant(plan: Node) -> Any:
    source, _ = peeled(plan, lambda each: isinstance(each, (Hint, Repeat, Slice)))
    if (
        isinstance(source, Source)
        and isinstance(source.reader, MemoryReader)
        and source.length == 1
    ):
        return map_tensors(lambda x: x[0], source.reader.tensors)
    return None


@_rule("prefetch")
def _prefetch(step: Step, plan: Node) -> Node:
    return Hint(plan, prefetch=step.arguments["buffer_size"])


@_rule("with_options")
def _options(step: Step, plan: Node) -> Node:
    return Hint(plan, options=step.result.options())


@_rule("assert_cardinality")
def _assert_cardinality(step: Step, plan: Node) -> Node | None:
    return plan if plan.length == step.arguments["count"] else None


@_rule("cache")
def _cache(step: Step, plan: Node) -> Node:
    """What it freezes must be the same for all that use it, whenever they are translated."""
    cached = steps.cache(plan, os.fsdecode(step.arguments["filename"]))
    return _CACHES.setdefault(step.result, cached) if _is_random(plan) else cached


# Orders


def _randomness(step: Step, kind: str) -> Randomness:
    """Equal seeds give equal keys, whatever came before, but each branch has its own."""
    seed = step.arguments["seed2"] if step.arguments["seed"] or step.arguments["seed2"] else None
    randomness = Randomness(kind, seed, upstream=step.arguments["branch"])
    randomness.cuts = _CUTS.setdefault(step.result, {})
    return randomness


@_rule("shuffle")
def _shuffle(step: Step, plan: Node) -> Node:
    size, seeds = step.arguments["buffer_size"], [step.arguments["seed"], step.arguments["seed2"]]
    if step.arguments.get("reshuffles") is not False:
        if step.arguments["keep_buffer"] and 1 < size < (plan.length or np.inf):
            return steps.buffer_shuffle(plan, _randomness(step, "shuffle"), size)
        make = functools.partial(Shuffle, buffer_size=size if size > 0 else None)
        return steps.shuffle(plan, _randomness(step, "shuffle"), size, make)
    if plan.length is not None:
        fixed = Select(plan, Lookup(frozen_order(step.result, plan.length, size)), "records")
        return fixed if any(seeds) else Hint(fixed, note="unseeded")
    if not any(seeds):  # Only that op knows the order, and another part of a split may rest on it.
        return _foreign(step.result)
    return _stream(step._replace(arguments={"buffer_size": size, "seeds": seeds}), plan)


@_rule("shuffle_and_repeat")
def _shuffle_and_repeat(step: Step, plan: Node) -> Node:
    return steps.repeat(_shuffle(step, plan), step.arguments["count"])


@_rule("repeat")
def _repeat(step: Step, plan: Node) -> Node:
    return steps.repeat(plan, step.arguments["count"])


@_rule("shard")
def _shard(step: Step, plan: Node) -> Node:
    return steps.shard(plan, step.arguments["num_shards"], step.arguments["index"])


@_rule("take", "skip")
def _cut(step: Step, plan: Node) -> Node:
    """A small buffer keeps most records on their side of the cut, so the cut comes first."""
    cut, count = getattr(steps, step.method), step.arguments["count"]

    def keeps_sides(node: Node) -> bool:
        return treats_each_alone(node) or isinstance(node, Batch) or is_step(node, "batch")

    if any(isinstance(each, Cache) and reorders_by_epoch(each.child) for each in walk(plan)):
        return _foreign(step.result)  # The other part may be cut from tf.data's own cache.
    shuffle, again = peeled(plan, keeps_sides)
    if plan.is_stream or not _was_a_small_buffer(shuffle):
        if _has_small_buffers(plan):  # The cut cannot be moved, so the buffers stay.
            return cut(plan_of(step.inputs[0], keep_buffers=True), count)
        return without_overlap(cut(plan, count))
    for node in walk(plan, below=lambda each: () if each is shuffle else each.children):
        count *= node.size if isinstance(node, Batch) and count > 0 else 1
    (records,) = shuffle.children
    if _has_small_buffers(records):
        return cut(plan_of(step.inputs[0], keep_buffers=True), step.arguments["count"])
    return again(shuffle.with_children(without_overlap(cut(records, count))))


@_rule("filter", "take_while")
def _filter(step: Step, plan: Node) -> Node:
    """After a `zip` with numbers or a mask, as in `enumerate`, it may cut by position too."""
    below, _ = peeled(plan, treats_each_alone)
    if (isinstance(below, Zip) or is_step(below, "zip")) and _has_small_buffers(below):
        plan = plan_of(step.inputs[0], keep_buffers=True)
    return _stream(step, plan)


def _was_a_small_buffer(node: Node) -> bool:
    return isinstance(node, Shuffle) and 0 < (node.buffer_size or 0) < (node.length or 0)


def _has_small_buffers(plan: Node) -> bool:
    return any(map(_was_a_small_buffer, walk(plan, below=in_the_same_pass)))


# Batches and windows


@_rule("batch", "padded_batch", "ragged_batch")
def _batch(step: Step, plan: Node) -> Node | None:
    if plan.is_stream or any(isinstance(leaf, tf.data.DatasetSpec) for leaf in plan.leaves):
        return None
    size, drops = step.arguments["batch_size"], step.arguments["drop_remainder"]
    if step.method == "batch":
        return Batch(plan, size, 1, stacking(plan), drops)
    if step.method == "ragged_batch":
        ragged = collating.ragged_stacking(plan, step.arguments["row_splits_dtype"])
        return Batch(plan, size, 1, ragged, drops)
    padding = step.arguments["padded_shapes"], step.arguments["padding_values"]
    return Batch(plan, size, 1, collating.padding(plan, *padding), drops)


@_rule("map_and_batch")
def _map_and_batch(step: Step, plan: Node) -> Node:
    batching = {name: step.arguments[name] for name in ("batch_size", "drop_remainder")}
    return _applied(step._replace(method="batch", arguments=batching), _map(step, plan))


@_rule("flat_map", "interleave")
def _flat_map(step: Step, plan: Node) -> Node:
    function = step.arguments["map_func"]
    turns = files.turns_of(step.arguments) if step.method == "interleave" else (1, 1)
    if step.method == "interleave":  # so that a backup tells another machine's order from this one
        step.arguments["cycle_length"] = turns[0]
    if turns[0] == 1 and (found := windows.batched_windows(plan, function)):
        return found
    exact, unordered = files.records_of(plan, function, *turns)
    return exact or dataclasses.replace(_stream(step, plan), unordered=unordered)


# Several inputs


@_rule("zip")
def _zip(step: Step, *inputs: Node) -> Node | None:
    if _may_lose_pairs(inputs):
        return _foreign(step.result)
    if any(each.is_stream for each in inputs):
        return None
    return zip_shortest(tf.nest.pack_sequence_as(step.arguments["structure"], list(inputs)))


def _may_lose_pairs(inputs: tuple[Node, ...]) -> bool:
    """Equal seeds pair records in tf.data. In tfra they need equal lengths, and no stream."""
    lengths = collections.defaultdict(list)
    for plan in inputs:
        shuffles = (
            each for each in walk(plan) if isinstance(each, Shuffle) or is_step(each, "shuffle")
        )
        for key, length in {(x.random[0].key, x.length) for x in shuffles if x.random}:
            lengths[key].append(None if plan.is_stream else length)
    return any(len(each) > 1 and (None in each or len(set(each)) > 1) for each in lengths.values())


def zip_shortest(plans: Any) -> Node:
    lengths = [each.length for each in tf.nest.flatten(plans) if each.length is not None]

    def cut(plan: Node) -> Node:
        return steps.take(plan, min(lengths)) if lengths and plan.length != min(lengths) else plan

    return zip_plans(tf.nest.map_structure(cut, plans))


@_rule("concatenate")
def _concatenate(step: Step, first: Node, last: Node) -> Node | None:
    return None if first.is_stream or last.is_stream else Concatenate(first, last)


@_rule("choose_from_datasets")
def _choose(step: Step, selector: Node, *inputs: Node) -> Node | None:
    stops = step.arguments["stop_on_empty_dataset"]
    if any(each.is_stream for each in inputs):
        return None
    if sampling := _sampling(selector):
        return merge.sampled(inputs, sampling[0], stops, sampling[1])
    selector, maps = peeled(selector, lambda each: isinstance(each, (Map, Hint)))
    cycles = isinstance(selector, Repeat) and selector.count is None
    once = maps(selector.children[0] if cycles else selector)
    if (
        randomness_in(once)
        or has_note(once, "unseeded")
        or not 0 < (once.length or 0) <= merge.MOST_LISTED
    ):
        return None
    (choices,) = values_of(once)
    is_valid = choices.min() >= 0 and choices.max() < len(inputs)
    return merge.chosen(inputs, choices, cycles, stops) if is_valid else None


def _sampling(selector: Node) -> tuple[np.ndarray, Randomness] | None:
    """The weights and the key, if this is what `sample_from_datasets` makes of fixed weights."""
    nodes = walk(selector)
    if [getattr(node, "method", None) for node in nodes] != ["random", "batch", "map"]:
        return None
    (function,) = functions_of(selector)
    kinds = [op.type for op in function.graph.get_operations()]
    if (
        kinds.count("StatelessMultinomial") != 1
        or function.name != "select_dataset_constant_logits"
    ):
        return None
    logits = inner.constant_in(function, kinds.index("StatelessMultinomial"))[0].astype(float)
    seeds = nodes[0].arguments.get("seeds")  # type: ignore[attr-defined]
    randomness = Randomness("random", seeds[1], 0, by_epoch=False) if seeds else nodes[0].random[0]
    return np.exp(logits - logits.max()), randomness
