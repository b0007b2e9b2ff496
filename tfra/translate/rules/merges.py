"""The rules for the steps that have several inputs."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfra.compat.steps import Step
from tfra.execute.values import values_of
from tfra.plan import merge
from tfra.plan.buffer_shuffle import StockRandomness
from tfra.plan.concatenate import Concatenate
from tfra.plan.epochs import arrangements_in, randomness_in
from tfra.plan.hints import Hint, has_note
from tfra.plan.map import Map
from tfra.plan.node import Node, split_off_last_steps, walk
from tfra.plan.randomness import Randomness, TranslatedRandomness
from tfra.plan.repeat import Repeat
from tfra.plan.stream import Stream
from tfra.translate import guards, inner, shuffles, steps
from tfra.translate.rules.context import Context, as_stream, has_positions


def zipped(step: Step, context: Context, *inputs: Node) -> Node:
    guards.require_one_kind_of_order(inputs)
    if any(plan.is_stream for plan in inputs):
        return as_stream(step, context, *inputs)
    pairs = steps.zip_shortest(tf.nest.pack_sequence_as(step.arguments["structure"], list(inputs)))
    if context.needs_order:
        return pairs
    return shuffles.after_zip(pairs, inputs, context.way)


def concatenate(step: Step, context: Context, first: Node, last: Node) -> Node:
    if first.is_stream or last.is_stream:
        return as_stream(step, context, first, last)
    return Concatenate(first, last)


def choose_from_datasets(step: Step, context: Context, selector: Node, *inputs: Node) -> Node:
    have_positions = all(has_positions(plan, context) for plan in inputs)
    # In an order of tfra's own, it does not matter that a failure moves later elements up.
    any_order_will_do = not (context.needs_order or any(plan.is_stream for plan in inputs))
    merged = None
    if step.arguments["samples"]:
        if have_positions or any_order_will_do:
            merged = _sampled(step, context, selector, inputs)
    elif have_positions:
        merged = _chosen(step, selector, inputs)
    return merged or as_stream(step, context, selector, *inputs)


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
    numbers = walk(selector)[0]
    assert isinstance(numbers, Stream)
    (select,) = selector.functions
    kinds = [op.type for op in select.graph.get_operations()]
    logits = inner.constant_in(select, kinds.index("StatelessMultinomial"))[0].astype(float)

    weights = np.exp(logits - logits.max())
    stops = step.arguments["stop_on_empty_dataset"]
    merged = merge.sampled(inputs, weights, stops, _randomness_of_picks(numbers, context))
    if merged and context.needs_order:
        return merge.with_tf_datas_picks(merged, select)
    return merged


def _randomness_of_picks(numbers: Stream, context: Context) -> Randomness:
    order = numbers.randomness
    seeds = numbers.arrangement.seeds if numbers.arrangement else (0, 0)
    if context.needs_order:
        return order or StockRandomness("random", seeds, 0, 1, context.needs_order, False)
    if order is None:
        return TranslatedRandomness("random", seeds[1], upstream=0, by_epoch=False)
    if isinstance(order, StockRandomness):
        return TranslatedRandomness("random", order.seed, upstream=order.way)
    return order
