"""Carries out a plan with no graph: NumPy locates the records, and the readers are called.

It serves `ds[i]`, and the parts of a pipeline that are too wide or too deep for a graph.
"""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.machine import cores
from tfra.common.specs import is_fixed
from tfra.execute.collating import as_rows, collated_leaf
from tfra.execute.maps import calls_at_once
from tfra.execute.routes import Visit, visits
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import Batch
from tfra.plan.cache import Cache
from tfra.plan.choice import Choice
from tfra.plan.collate import rows_of_part
from tfra.plan.group import Group
from tfra.plan.map import Map
from tfra.plan.node import Node
from tfra.plan.source import Source
from tfra.sources.reader import Rows, objects

_WORTH_A_PIPELINE = 16  # elements to map


def rows_at(plan: Node, asked: Request, xp: Arithmetic) -> Rows:
    """The elements that are asked for, of which there is at least one."""
    parents_first = visits(plan, asked, xp)
    for visit in reversed(parents_first):
        given = [
            child.rows if len(child.requests) == 1 else [leaf[own] for leaf in child.rows]
            for child, own in visit.below
        ]
        visit.rows = _assembled(visit, given)
    return parents_first[0].rows


def as_tensor(value: Any, spec: Any) -> Any:
    if value is None or not isinstance(value, (np.ndarray, np.generic, bytes)):
        return value
    return tf.constant(value, spec.dtype)


def _assembled(visit: Visit, given: list[Rows]) -> Rows:
    node = visit.node
    if isinstance(node, (Source, Cache)):
        return visit.xp.reader_of(node).read(*node.arguments(visit.asked, visit.xp))
    if isinstance(node, Group):
        return _grouped(node, visit, given[0])
    if isinstance(node, Map):
        return _mapped(node, visit, given[0])
    if isinstance(node, Choice):
        return _stitched(visit, given)
    return given[0] if len(given) == 1 else list(itertools.chain(*given))


def _stitched(visit: Visit, given: list[Rows]) -> Rows:
    """Puts the rows that each child gave back in the order in which they were asked for."""
    if len(given) == 1 and visit.below[0][0].node.dense == visit.node.dense:
        return given[0]
    order = np.concatenate(visit.shares or [[0]]).argsort()
    stitched = []
    for number, dense in enumerate(visit.node.dense):
        pieces = [
            rows[number] if child.node.dense[number] == dense else objects(rows[number])
            for rows, (child, _) in zip(given, visit.below, strict=True)
        ]
        stitched.append(np.concatenate(pieces)[order])
    return stitched


def _grouped(group: Group, visit: Visit, rows: Rows) -> Rows:
    how, ends = group.collate, visit.shares.cumsum().tolist()
    cuts_after = isinstance(group, Batch) and how.needs_whole_batch and group.replicas

    def batch(number: int, spec: Any, at: int) -> Any:
        own = rows[number][ends[at - 1] if at else 0 : ends[at]]
        whole = collated_leaf(how, number, spec, own, group.child.dense[number])
        if not cuts_after:
            return whole
        return whole[slice(*rows_of_part(len(own), visit.asked.part[at], cuts_after))]

    return [
        as_rows([batch(number, spec, at) for at in range(len(ends))], group.leaves[number])
        for number, spec in enumerate(group.row_leaves)
    ]


def _mapped(node: Map, visit: Visit, rows: Rows) -> Rows:
    function = node.function
    if node.randomness:
        rows = [*rows, np.stack(node.seeds(visit.asked, visit.xp), axis=1)]
    specs = tf.nest.flatten(function.input_spec)
    if visit.count >= _WORTH_A_PIPELINE and is_fixed((specs, node.spec)):
        stack = tf.nest.pack_sequence_as(function.input_spec, list(map(as_tensor, rows, specs)))
        if isinstance(node.by_stack, str):
            each = function.apply(tf.data.Dataset.from_tensor_slices(stack), calls_at_once(node))
            results = each.batch(visit.count)
        else:
            results = node.by_stack.apply(tf.data.Dataset.from_tensors(stack), None)
        return [leaf.numpy() for leaf in tf.nest.flatten(results.get_single_element())]

    def call(*row: Any) -> list[Any]:
        return function(list(map(as_tensor, row, specs)))

    with ThreadPoolExecutor(cores()) as pool:
        in_parallel = visit.count >= _WORTH_A_PIPELINE and calls_at_once(node)
        results = list(pool.map(call, *rows) if in_parallel else map(call, *rows))
    return list(map(as_rows, map(list, zip(*results, strict=True)), node.leaves))
