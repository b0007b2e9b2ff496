"""`unbatch` of batches that tfra has made, which gives their records back with random access."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from tfra.compat.functions import Function, needed_ops, replay
from tfra.execute.vectorizing.rules import ELEMENTWISE
from tfra.plan import slice as slices
from tfra.plan.batch import Batch, ragged
from tfra.plan.concatenate import Concatenate
from tfra.plan.epochs import AtEpoch, Cache
from tfra.plan.hints import Hint
from tfra.plan.map import Map
from tfra.plan.node import Node, allow_recursion
from tfra.plan.repeat import Repeat
from tfra.plan.slice import Slice
from tfra.plan.zip import Zip
from tfra.translate import steps

_BY_VALUE = set(ELEMENTWISE.split())


class _Rows(NamedTuple):
    plan: Node
    batch_size: int | None  # if no batch but the last is short


def unbatched(plan: Node) -> Node | None:
    """None if only reading tells its rows."""
    allow_recursion(plan)
    rows = _rows_of(plan)
    return rows.plan if rows else None


def _rows_of(node: Node) -> _Rows | None:
    if isinstance(node, Batch):
        return _records_of(node)
    if node.is_stream or not node.children:
        return None
    inputs = [rows for rows in map(_rows_of, node.children) if rows]
    if len(inputs) < len(node.children):
        return None
    (first, size), plans = inputs[0], [rows.plan for rows in inputs]
    if isinstance(node, (AtEpoch, Hint)):
        return _Rows(node.with_children(first), size)
    if isinstance(node, Cache):
        return _Rows(steps.cache(first, node.filename), size)
    if isinstance(node, (Concatenate, Repeat)):
        return _Rows(node.with_children(*plans), None)
    if isinstance(node, Map) and not node.random and _treats_each_row_alone(node.function):
        return _Rows(_mapped(first, node.function), size)
    if isinstance(node, Slice) and node.step == 1 and size:
        rest = slices.skip(first, node.start * size) if node.start else first
        return _Rows(rest if node.count is None else slices.take(rest, node.count * size), size)
    if isinstance(node, Zip) and size and len({(x.plan.length, x.batch_size) for x in inputs}) == 1:
        return _Rows(node.with_children(*plans), size)
    return None


def _records_of(batch: Batch) -> _Rows | None:
    records = batch.child
    if not batch.collate.only_stacks or any(ragged(records)):
        return None
    if batch.drop_remainder and records.length and records.length % batch.size:
        records = slices.take(records, records.length // batch.size * batch.size)
    return _Rows(records, batch.size)


def _treats_each_row_alone(function: Function) -> bool:
    """Whether it only rearranges its tensors, and does arithmetic on each of their values."""
    inputs, outputs = tf.nest.flatten(function.input_spec), tf.nest.flatten(function.output_spec)
    if not all(type(leaf) is tf.TensorSpec for leaf in (*inputs, *outputs)):
        return False
    graph = function.graph
    with_rows = {tensor.op for tensor in graph.inputs[: len(inputs)]}
    for op in needed_ops(graph):
        if op.op_def.is_stateful:
            return False
        if with_rows.isdisjoint(tensor.op for tensor in op.inputs):
            continue
        if op.type not in _BY_VALUE or not all(_fits(x, op, x.op in with_rows) for x in op.inputs):
            return False
        with_rows.add(op)
    return all(tensor.op in with_rows for tensor in graph.outputs)


def _fits(tensor: tf.Tensor, op: tf.Operation, has_rows: bool) -> bool:
    """Whether broadcasting leaves the first axis to the rows."""
    rank, full = tensor.shape.rank, op.outputs[0].shape.rank
    if rank is None or full is None:
        return len(op.inputs) == 1
    return rank == full if has_rows else rank < full or tensor.shape[0] == 1


def _mapped(records: Node, function: Function) -> Node:
    def of_one(record: Any) -> Any:
        batch = [tensor[None] for tensor in tf.nest.flatten(record)]
        results = replay(function.graph, [*batch, *function.captured], keep_shapes=False)
        return tf.nest.pack_sequence_as(function.output_spec, [rows[0] for rows in results])

    return steps.map_with(records, of_one, function)
