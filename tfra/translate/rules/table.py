"""Which rule translates which of tf.data's methods."""

from __future__ import annotations

from collections.abc import Callable

from tfra.common.limits import MAX_LENGTH
from tfra.compat.steps import Step, step_of
from tfra.plan.node import Node
from tfra.translate import steps
from tfra.translate.rules import batches, maps, merges, orders, sources
from tfra.translate.rules.context import Context, as_stream

StepRule = Callable[..., Node | None]
"""Takes a step, its context and the plans of its inputs. None leaves the step to tf.data."""

_RULES: dict[str, StepRule] = {
    "csv": sources.csv,
    "from_tensor_slices": sources.from_tensor_slices,
    "from_tensors": sources.from_tensors,
    "range": sources.numbers,
    "assert_cardinality": maps.assert_cardinality,
    "cache": maps.cache,
    "flat_map": maps.flat_map,
    "ignore_errors": maps.ignore_errors,
    "interleave": maps.flat_map,
    "map": maps.mapped,
    "prefetch": maps.prefetch,
    "with_options": maps.with_options,
    "random": orders.random,
    "repeat": orders.repeat,
    "shard": orders.shard,
    "shuffle": orders.shuffle,
    "shuffle_and_repeat": orders.shuffle_and_repeat,
    "skip": orders.take_or_skip,
    "take": orders.take_or_skip,
    "batch": batches.batch,
    "map_and_batch": batches.map_and_batch,
    "padded_batch": batches.batch,
    "ragged_batch": batches.batch,
    "unbatch": batches.unbatch,
    "choose_from_datasets": merges.choose_from_datasets,
    "concatenate": merges.concatenate,
    "zip": merges.zipped,
}


def applied(step: Step, context: Context, *inputs: Node) -> Node | None:
    if len(inputs) > 1:
        inputs = tuple(steps.with_own_draws(inputs))
    if context.in_order and step.method != "map_and_batch":
        return as_stream(step, context, *inputs)
    return _RULES.get(step.method, as_stream)(step, context, *inputs)


def users_name_for(step: Step) -> str:
    """What its user calls it."""
    first = step_of(step.inputs[0]) if step.method == "zip" else None
    if first and first.method == "range" and first.arguments["stop"] == MAX_LENGTH:
        return "enumerate"
    if step.method == "choose_from_datasets" and step.arguments["samples"]:
        return "sample_from_datasets"
    return step.method
