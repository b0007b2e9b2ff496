"""The rules for the steps that make batches, or take them apart."""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tfra.compat.steps import Step, step_of
from tfra.execute import collating
from tfra.plan.batch import Batch, stacking
from tfra.plan.node import Node
from tfra.plan.stream import UNKNOWN
from tfra.translate.rules.context import Context, as_stream, has_positions
from tfra.translate.rules.maps import mapped
from tfra.translate.unbatching import unbatched


def batch(step: Step, context: Context, plan: Node) -> Node:
    has_datasets = any(isinstance(leaf, tf.data.DatasetSpec) for leaf in plan.leaves)
    if has_datasets or plan.is_stream or not (has_positions(plan, context) or _is_fused(step)):
        return as_stream(step, context, plan)
    collate = collating.collate_for(step.method, step.arguments, plan)
    size = step.arguments["batch_size"]
    drops = step.arguments["drop_remainder"]
    return Batch(plan, size, 1, collate, drops, is_translated=True)


def _is_fused(step: Step) -> bool:
    """Whether tf.data runs it as one op with a map, in which a failure loses just its batch."""
    before = step_of(step.inputs[0])
    if step.method != "batch" or before is None or before.method != "map":
        return False
    return "num_parallel_calls" in before.arguments or before.arguments["map_func"].is_stateless


def map_and_batch(step: Step, context: Context, plan: Node) -> Node:
    results: Node
    if context.in_order:
        function = step.arguments["map_func"]
        as_a_map = step._replace(method="map", arguments={"map_func": function})
        stream = as_stream(as_a_map, context, plan)
        results = dataclasses.replace(stream, element_spec=function.output_spec, count=UNKNOWN)
    else:
        results = mapped(step, context, plan)

    size = step.arguments["batch_size"]
    drops = step.arguments["drop_remainder"]
    if not results.is_stream:
        return Batch(results, size, 1, stacking(results), drops, is_translated=True)
    arguments = {"batch_size": size, "drop_remainder": drops}
    as_a_batch = step._replace(method="batch", arguments=arguments)
    return as_stream(as_a_batch, dataclasses.replace(context, in_order=False), results)


def unbatch(step: Step, context: Context, plan: Node) -> Node:
    records = unbatched(plan) if has_positions(plan, context) else None
    return records or as_stream(step, context, plan)
