"""The rules for the steps that order elements, or that pick them by their position."""

from __future__ import annotations

import dataclasses

from tfra.common.lookup import Lookup
from tfra.compat.orders import shuffled_positions
from tfra.compat.steps import Step, frozen_order, notes_on
from tfra.plan.arrangements import FrozenOrder
from tfra.plan.buffer_shuffle import BufferShuffle, StockRandomness
from tfra.plan.hints import Noted
from tfra.plan.node import Node
from tfra.plan.randomness import Randomness, TranslatedRandomness
from tfra.plan.select import Select
from tfra.plan.stream import Stream, cardinality
from tfra.translate import shuffles, steps
from tfra.translate.listings import with_listing
from tfra.translate.rules.context import Context, as_stream, has_positions


def shuffle(step: Step, context: Context, plan: Node) -> Node | None:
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
    if has_positions(plan, context):
        return BufferShuffle(plan, randomness, size)
    return steps.buffer_shuffle(plan, randomness, size)


def _frozen_shuffle(step: Step, context: Context, plan: Node) -> Node | None:
    size = step.arguments["buffer_size"]
    order = _frozen_order(step)
    if plan.length is not None and (has_positions(plan, context) or not context.needs_order):
        if order.positions is None and any(order.seeds):
            order.positions = Lookup(shuffled_positions(plan.length, size, order.seeds))
        elif order.positions is None:
            order.positions = Lookup(frozen_order(step.result, plan.length, size))
        return Select(plan, order.positions, "records", arrangement=order)
    if not any(order.seeds):  # Only that op knows them, and another part of a split may use them.
        return None
    spec = plan.spec
    count = cardinality(plan)
    return Stream("shuffle", (plan,), {"buffer_size": size}, spec, count, arrangement=order)


def shuffle_and_repeat(step: Step, context: Context, plan: Node) -> Node | None:
    shuffled = shuffle(step, context, plan)
    if shuffled is None:
        return None
    return steps.repeat(shuffled, step.arguments["count"])


def random(step: Step, context: Context) -> Node:
    stream = Stream("random", (), {}, step.result.element_spec, int(step.result.cardinality()))
    is_seeded = any(_seeds(step))
    if is_seeded and not step.arguments["reshuffles"]:
        return dataclasses.replace(stream, arrangement=_frozen_order(step))
    if is_seeded or context.needs_order:
        return dataclasses.replace(stream, randomness=_stock_randomness(step, context, "random"))
    return dataclasses.replace(stream, randomness=_own_randomness(step, context, "random"))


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


def _frozen_order(step: Step) -> FrozenOrder:
    order = FrozenOrder(_seeds(step), step.arguments.get("buffer_size", 0))
    return notes_on(step.result).setdefault("order", order)


def repeat(step: Step, context: Context, plan: Node) -> Node:
    return steps.repeat(plan, step.arguments["count"])


def shard(step: Step, context: Context, plan: Node) -> Node:
    if context.needs_order and not (plan.is_stream or has_positions(plan, context)):
        return as_stream(step, context, plan)
    return steps.shard(plan, step.arguments["num_shards"], step.arguments["index"])


def take_or_skip(step: Step, context: Context, plan: Node) -> Node:
    if not (plan.is_stream or has_positions(plan, context)):
        return as_stream(step, context, plan)
    cut = getattr(steps, step.method)(plan, step.arguments["count"])
    if context.needs_order:
        return cut
    return shuffles.after_cut(plan, cut, context.way)
