"""`unbatch` of batches that tfra has made, which gives their records back with random access."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import tensorflow as tf

from tfra.common.specs import is_plain
from tfra.common.types import Element
from tfra.compat.functions import Function, needed_ops, replay
from tfra.execute.vectorizing.rules import ELEMENTWISE
from tfra.plan import slice as slices
from tfra.plan.batch import Batch
from tfra.plan.cache import Cache
from tfra.plan.concatenate import Concatenate
from tfra.plan.epochs import AtEpoch
from tfra.plan.hints import Hint
from tfra.plan.map import Map
from tfra.plan.node import Node, allow_recursion, ragged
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
    return _over_rows(node, *inputs)


@functools.singledispatch
def _over_rows(node: Any, *inputs: _Rows) -> _Rows | None:
    """The same step on the rows of its inputs. None is always right: `unbatch` is then a stream."""
    return None


@_over_rows.register(AtEpoch)
@_over_rows.register(Hint)
def _unchanged(node: Node, rows: _Rows) -> _Rows:
    return _Rows(node.with_children(rows.plan), rows.batch_size)


@_over_rows.register
def _cache(node: Cache, rows: _Rows) -> _Rows:
    return _Rows(steps.cache(rows.plan, node.filename), rows.batch_size)


@_over_rows.register(Concatenate)
@_over_rows.register(Repeat)
def _end_to_end(node: Node, *inputs: _Rows) -> _Rows:
    """A short batch may now come anywhere."""
    return _Rows(node.with_children(*(rows.plan for rows in inputs)), None)


@_over_rows.register
def _map(node: Map, rows: _Rows) -> _Rows | None:
    if node.random or not _treats_each_row_alone(node.function):
        return None
    return _Rows(_mapped(rows.plan, node.function), rows.batch_size)


@_over_rows.register
def _slice(node: Slice, rows: _Rows) -> _Rows | None:
    plan, size = rows
    if node.step != 1 or not size:
        return None
    if node.start:
        plan = slices.skip(plan, node.start * size)
    if node.count is not None:
        plan = slices.take(plan, node.count * size)
    return _Rows(plan, size)


@_over_rows.register
def _zip(node: Zip, *inputs: _Rows) -> _Rows | None:
    are_alike = len({(rows.plan.length, rows.batch_size) for rows in inputs}) == 1
    if not (are_alike and inputs[0].batch_size):
        return None
    return _Rows(node.with_children(*(rows.plan for rows in inputs)), inputs[0].batch_size)


def _records_of(batch: Batch) -> _Rows | None:
    records = batch.child
    if not batch.collate.only_stacks or any(ragged(records)):
        return None
    if batch.drop_remainder and records.length and records.length % batch.size:
        records = slices.take(records, records.length // batch.size * batch.size)
    return _Rows(records, batch.size)


def _treats_each_row_alone(function: Function) -> bool:
    """Whether it only rearranges its tensors, and does arithmetic on each of their values."""
    if not is_plain((function.input_spec, function.output_spec)):
        return False
    inputs = tf.nest.flatten(function.input_spec)
    graph = function.graph
    with_rows = {tensor.op for tensor in graph.inputs[: len(inputs)]}
    for op in needed_ops(graph):
        if op.op_def.is_stateful:
            return False
        if with_rows.isdisjoint(tensor.op for tensor in op.inputs):
            continue
        if op.type not in _BY_VALUE:
            return False
        if not all(_fits(tensor, op, tensor.op in with_rows) for tensor in op.inputs):
            return False
        with_rows.add(op)
    return all(tensor.op in with_rows for tensor in graph.outputs)


def _fits(tensor: tf.Tensor, op: tf.Operation, has_rows: bool) -> bool:
    """Whether broadcasting leaves the first axis to the rows."""
    rank = tensor.shape.rank
    full = op.outputs[0].shape.rank
    if rank is None or full is None:
        return len(op.inputs) == 1
    if has_rows:
        return rank == full
    return rank < full or tensor.shape[0] == 1


def _mapped(records: Node, function: Function) -> Node:
    def of_one(record: Element) -> Element:
        batch = [tensor[None] for tensor in tf.nest.flatten(record)]
        results = replay(function.graph, [*batch, *function.captured], keep_shapes=False)
        return tf.nest.pack_sequence_as(function.output_spec, [rows[0] for rows in results])

    return steps.map_with(records, of_one, function)
