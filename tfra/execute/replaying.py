"""What of a pass can be made again: by replaying it, or from the state of tf.data's iterator."""

from __future__ import annotations

import tensorflow as tf

from tfra.compat.functions import Function
from tfra.execute import effects
from tfra.plan.cache import Cache
from tfra.plan.map import Map
from tfra.plan.node import Node, walk
from tfra.plan.stream import Stream, functions_in_plan, has_steps_in_order, operations_in

RESTORED_METHODS = """assert_cardinality batch choose_from_datasets concatenate filter flat_map
    group_by_window ignore_errors interleave map padded_batch ragged_batch random rebatch repeat
    scan shard shuffle skip take take_while unbatch unique window zip"""
RESTORED_OPS = """BatchDatasetV2 ConcatenateDataset FilterDataset FixedLengthRecordDatasetV2
    FlatMapDataset InterleaveDataset MapDataset OptionsDataset PaddedBatchDatasetV2
    ParallelMapDatasetV2 PrefetchDataset RangeDataset RepeatDataset ShuffleDatasetV3 SkipDataset
    TakeDataset TensorDataset TensorSliceDataset TextLineDataset TFRecordDataset TFRecordDatasetV2
    UnbatchDataset ZipDataset"""
"""Of the datasets that a function makes. A test tries all in both lists."""


def not_restored(plan: Node) -> str | None:
    """The first step whose saved state is not known to give the same elements again."""
    for node in walk(plan):
        if isinstance(node, Cache) and node.is_stream:
            return node.label()
        if isinstance(node, Stream):
            if node.method not in RESTORED_METHODS.split():
                return node.label()
            for op in filter(_makes_a_dataset, operations_in(node)):
                if op.type not in RESTORED_OPS.split():
                    return f"{op.type} in {node.label()}"
    return None


def _makes_a_dataset(op: tf.Operation) -> bool:
    return "Dataset" in op.type and any(tensor.dtype == tf.variant for tensor in op.outputs)


def has_state_in_its_functions(plan: Node) -> bool:
    """Which the state of an iterator leaves out, but which a replay may make again."""
    return has_steps_in_order(plan) or any(map(effects.draws_in, functions_in_plan(plan)))


def why_no_replay(plan: Node) -> str | None:
    """In words, with the cure."""
    functions = [(node, function) for node in walk(plan) for function in node.functions]
    changed = {
        id(handle) for _, function in functions for handle in effects.changed_resources(function)
    }
    for node, function in functions:
        if effects.result_depends_on(function, changed):
            return (
                f"`{node.label()}` uses a variable or a table that the pipeline changes. For a "
                "counter, use `enumerate`"
            )
        if any(_is_lost(operation, node) for operation in effects.operations(function)):
            cure = "In a `random_map`, draw with `tf.random.stateless_*`"
            if not (isinstance(node, Map) or _uses_a_generator(function)):
                cure = "Give it a seed"
            return f"`{node.label()}` has a random op whose state no backup holds. {cure}"
    return None


def _uses_a_generator(function: Function) -> bool:
    return any(draw.resources for draw in effects.draws_in(function))


def _is_lost(operation: effects.Operation, node: Node) -> bool:
    """A seeded op starts anew with each pass, so it repeats itself if it is called in order."""
    if effects.is_random_dataset(operation.op):
        return effects.seeds_of(operation.op) == (0, 0)
    if not effects.draws(operation):
        return False
    is_in_order = isinstance(node, Stream) and (node.in_order or node.method != "map")
    return bool(operation.resources) or not (is_in_order and any(effects.seeds_of(operation.op)))
