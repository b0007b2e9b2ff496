"""tf.data's steps on a plan: at the index level where that gives the same, and else as streams."""

from __future__ import annotations

import collections
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from tfra.common.messages import warn
from tfra.common.types import Element, Nest, Spec
from tfra.compat.functions import Function
from tfra.execute.image_files import naming_bad_images
from tfra.execute.seeding import Seeder, generator_uses
from tfra.native import library
from tfra.native.stores import MAX_SLOTS
from tfra.plan import slice as slices
from tfra.plan.cache import Cache
from tfra.plan.counting import last_batches
from tfra.plan.epochs import has_unseeded_arrangement, randomness_in, unseeded_orders
from tfra.plan.hints import Hint
from tfra.plan.interleave import Interleave
from tfra.plan.map import Map
from tfra.plan.node import Node, derived, rebuilt, split_off_last_steps, walk, walk_down_to
from tfra.plan.randomness import DRAWS, LISTED, Randomness
from tfra.plan.repeat import repeat as repeat_positions
from tfra.plan.replicas import split_for
from tfra.plan.shuffle import Shuffle
from tfra.plan.source import seed_random_starts
from tfra.plan.stream import ENDLESS, UNKNOWN, Stream, cardinality, functions_in_plan
from tfra.plan.zip import Zip, zip_plans
from tfra.storage.remote.urls import is_url
from tfra.translate import filled
from tfra.translate.cures import why_only_a_buffer


def mapped(
    plan: Node,
    function: Function,
    retrace: Callable[[Spec], Function],
    parallel_calls: int | None = None,
    attributes: Mapping[str, bool] | None = None,
    randomness: Randomness | None = None,
    counts_global_seed: bool = False,
) -> Node:
    """`retrace` gives the function for another spec: that of a part of a batch of a fixed size."""
    seeder = Seeder(plan, bool(randomness), counts_global_seed)
    whole = naming_bad_images(seeder.seeded(function))
    if plan.is_stream:
        arguments = {
            "map_func": whole,
            "num_parallel_calls": parallel_calls,
            "attributes": attributes or {},
        }
        draws = (randomness,) if randomness else seeder.draws
        return Stream("map", (plan,), arguments, whole.output_spec, cardinality(plan), draws=draws)
    of_parts: Function | None = whole
    if any(batch.drop_remainder for batch in last_batches(plan)):
        try:
            of_parts = seeder.seeded(retrace(split_for(plan, 1).spec))
        except Exception:  # Whatever the function does with a size of None.
            of_parts = None
    # A fixed number of rows out of any number was written for the whole batch.
    if last_batches(plan) and of_parts and _first_dimensions(of_parts.output_spec) - {None}:
        of_parts = None
    return Map(plan, whole, of_parts, parallel_calls, attributes or {}, randomness, seeder.draws)


def map_with(
    plan: Node, body: Callable[[Element], Element], origin: Function | None = None
) -> Node:
    """A map of tfra's own making."""

    def trace(spec: Spec) -> Function:
        return Function.own(body, spec, origin)

    return mapped(plan, trace(plan.spec), trace)


def _first_dimensions(spec: Spec) -> set[int | None]:
    shapes = (getattr(leaf, "shape", None) for leaf in tf.nest.flatten(spec))
    return {shape[0] for shape in shapes if shape is not None and shape.rank}


def shuffle(
    plan: Node,
    randomness: Randomness,
    buffer_size: int | None,
    make: Callable[[Node, Randomness], Node] = Shuffle,
) -> Node:
    """Complete wherever it can be moved to a finite dataset at the index level."""
    if buffer_size == 1:
        return plan
    below, reapply = split_off_last_steps(
        plan, lambda step: step.length is None and commutes_with_a_shuffle(step)
    )
    fill = filled.filled if buffer_size is None else filled.filled_unless_it_fails
    if filled.can_be_filled(below) and (cache := fill(below)):
        return filled.lifted(plan, below, make(cache, randomness))
    if isinstance(below, Stream) and below.unordered:
        return reapply(shuffle(below.unordered, randomness, buffer_size, make))
    if below.length is not None:
        return reapply(make(_with_records_shuffled(below), randomness))
    if buffer_size is None:
        raise ValueError(
            f"Cannot shuffle all that `{below.label()}` gives, since it has no length. Call "
            "`shuffle` before that step, or pass `shuffle` the size of a buffer."
        )
    if filled.can_be_filled(below):
        warn(
            "This `shuffle` mixes only a buffer, because an element of the `cache` before it "
            "fails. Call `ignore_errors()` before `cache`, or mend the data."
        )
    elif not _is_shuffled_already(plan):
        warn(f"This `shuffle` mixes only a buffer, because {why_only_a_buffer(below)}.")
    return buffer_shuffle(plan, randomness, buffer_size)


def buffer_shuffle(plan: Node, randomness: Randomness, buffer_size: int) -> Node:
    arguments = {"buffer_size": buffer_size}
    return Stream("shuffle", (plan,), arguments, plan.spec, cardinality(plan), randomness)


def commutes_with_a_shuffle(node: Node) -> bool:
    """Of an endless repeat, a shuffle permutes each repetition."""
    return node.treats_each_alone or node.is_repeat


def _is_shuffled_already(plan: Node) -> bool:
    live = walk_down_to(lambda node: isinstance(node, Cache), plan)
    return any(node.reorders and node.random[0].kind not in ("split", "random") for node in live)


def _with_records_shuffled(plan: Node) -> Node:
    """Before a shuffle, one of the files may as well permute their records, which is quicker."""
    below, reapply = split_off_last_steps(plan, commutes_with_a_shuffle)
    if isinstance(below, Interleave) and below.randomness:
        return reapply(Shuffle(below.child, below.randomness))
    return plan


def repeat(plan: Node, count: int | None) -> Node:
    if not plan.is_stream:
        return repeat_positions(plan, count)
    count = -1 if count is None else max(-1, count)
    below, reapply = split_off_last_steps(
        plan, lambda step: step.is_stream and step.treats_each_alone
    )
    if count >= 0 and not below.is_stream:
        return rebuilt(reapply(repeat_positions(below, count)), _uncounted)
    known = cardinality(plan)
    if count == 0 or known == 0:
        total = 0
    elif count < 0:
        total = ENDLESS
    else:
        total = known if known < 0 else known * count
    return Stream("repeat", (plan,), {"count": count}, plan.spec, total)


def _uncounted(node: Node) -> Node:
    if isinstance(node, Stream) and node.count >= 0:
        return dataclasses.replace(node, count=UNKNOWN)
    return node


def take(plan: Node, count: int) -> Node:
    if count < 0 or not plan.is_stream:
        return slices.take(plan, count)
    known = cardinality(plan)
    left = count if known == ENDLESS else min(known, count)
    return Stream("take", (plan,), {"count": count}, plan.spec, left)


def skip(plan: Node, count: int) -> Node:
    if not plan.is_stream:
        return slices.skip(plan, count)
    if count < 0:
        return take(plan, 0)
    known = cardinality(plan)
    left = known if known < 0 else max(0, known - count)
    return Stream("skip", (plan,), {"count": count}, plan.spec, left)


def shard(plan: Node, shards: int, index: int, drop_remainder: bool = False) -> Node:
    names, reapply = split_off_last_steps(plan, commutes_with_a_shuffle)
    is_listed = isinstance(names, Shuffle) and names.randomness.kind == LISTED
    if is_listed and names.random[0].seed is None:
        # With no seed, shards are disjoint only if they are cut before the shuffle.
        own = names.with_children(shard(names.children[0], shards, index, drop_remainder))
        return rebuilt(reapply(own), _uncounted)
    if shards > 1:
        _require_one_order_on_all_workers(plan)
        seed_random_starts(plan)
    if not plan.is_stream:
        return slices.shard(plan, shards, index, drop_remainder)
    slices.require_shard(shards, index)
    if drop_remainder:
        raise ValueError(
            "`shard(drop_remainder=True)` needs the length, and this dataset has none. Shard "
            "before `filter` or `unbatch`, and end with `repeat().take(steps)`."
        )
    known = cardinality(plan)
    left = known if known < 0 else len(range(index, known, shards))
    return Stream("shard", (plan,), {"num_shards": shards, "index": index}, plan.spec, left)


def zip_shortest(plans: Nest) -> Zip:
    lengths = [plan.length for plan in tf.nest.flatten(plans) if plan.length is not None]

    def cut(plan: Node) -> Node:
        if lengths and plan.length != min(lengths):
            return take(plan, min(lengths))
        return plan

    return zip_plans(tf.nest.map_structure(cut, plans))


def _require_one_order_on_all_workers(plan: Node) -> None:
    if orders := unseeded_orders(plan):
        step = "random step" if orders[0].kind == DRAWS else f"`{orders[0].kind}`"
    elif has_unseeded_arrangement(plan):
        step = "`shuffle`"
    else:
        return
    raise ValueError(
        f"`shard` comes after a {step} with no seed, so each worker would cut up another order "
        f"and the shards would overlap. Give the {step} a seed, the same on all."
    )


def cache(plan: Node, filename: str) -> Node:
    below, reapply = split_off_last_steps(
        plan, lambda step: isinstance(step, (Map, Hint)) and not step.random
    )
    if isinstance(below, Interleave) and below.randomness and below.randomness.kind == LISTED:
        return below.with_children(cache(reapply(below.child), filename))
    is_opaque = filled.is_opaque(plan)
    if is_opaque and not (filename or plan.is_stream) and _is_constant(plan):
        return plan  # Nested datasets fit no store, and come out the same without one.
    has_slots = plan.length is not None and plan.length <= MAX_SLOTS and bool(library.load())
    by_position = has_slots and not (is_opaque or is_url(filename))
    if filename and not is_url(filename):
        path = os.path.abspath(filename)
    else:
        path = filename
    return Cache(plan, path, by_position)


def _is_constant(plan: Node) -> bool:
    if randomness_in(plan):
        return False
    functions = functions_in_plan(plan)
    return not any(function.captures_resources or function.calls_python for function in functions)


def below_draws(plan: Node) -> tuple[Node, Callable[[Node], Node]]:
    """For a step that repeats elements: before a random map, each copy gets draws of its own."""
    return split_off_last_steps(
        plan, lambda step: isinstance(step, (Map, Hint)) and _has_draws(step)
    )


def with_own_draws(inputs: Sequence[Node]) -> list[Node]:
    """As in tf.data, a random map that two inputs share draws other numbers for each."""
    if not any(map(_has_draws, inputs[1:])):
        return list(inputs)
    seen: set[Randomness] = set()
    uses: collections.Counter[int | None] = collections.Counter()

    def renewed(node: Node) -> Node:
        if not isinstance(node, (Map, Stream)):
            return node
        if not seen.isdisjoint(node.draws):
            draws = tuple(draw.for_another_use() for draw in node.draws)
        elif any(uses[draw.generator] for draw in node.draws):  # as a layer would by its state
            draws = tuple(draw.for_another_use(uses[draw.generator]) for draw in node.draws)
        else:
            return node
        return dataclasses.replace(node, draws=draws)

    separate = []
    for plan in inputs:
        separate.append(rebuilt(plan, renewed, stop=lambda node: not _has_draws(node)))
        for node in walk(separate[-1]):
            if isinstance(node, (Map, Stream)):
                seen.update(node.draws)
        uses |= generator_uses(separate[-1])
    return separate


@derived
def _has_draws(node: Node) -> bool:
    if isinstance(node, Cache):
        return False
    if any(randomness.kind == DRAWS for randomness in node.random):
        return True
    return any(map(_has_draws, node.children))
