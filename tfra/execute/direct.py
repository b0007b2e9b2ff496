"""Carries out a plan with no graph of its own: NumPy locates the records, and readers are called.

It serves `ds[i]`, and the parts of a pipeline that are too wide or too deep for a graph. Maps run
in tf.data's op here too, since a plain call of the same function may give other last bits.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.specs import is_fixed
from tfra.compat.building import bare_options, dataset_from, parsed, serialized
from tfra.execute import maps
from tfra.execute.cache_stores import Stored
from tfra.execute.collating import as_rows, collated_leaf
from tfra.execute.costs import by_stack, dense_leaves, is_shelved
from tfra.execute.routes import RoutedRequest, route
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import Batch, Group, rows_of_part
from tfra.plan.epochs import Cache, seeds_at
from tfra.plan.map import Map
from tfra.plan.node import Choice, Node, Transform, unknown_node
from tfra.plan.source import Source
from tfra.plan.zip import Zip
from tfra.sources.reader import Rows, objects


def rows_at(plan: Node, asked: Request, arithmetic: Arithmetic) -> Rows:
    """The elements that are asked for, of which there is at least one."""
    parents_first = route(plan, asked, arithmetic)
    for routed in reversed(parents_first):
        given = [
            child.rows if len(child.requests) == 1 else [leaf[own] for leaf in child.rows]
            for child, own in routed.below
        ]
        routed.rows = _assembled(routed, given)
    return parents_first[0].rows


def as_tensor(value: Any, spec: Any) -> Any:
    if value is None or not isinstance(value, (np.ndarray, np.generic, bytes)):
        return value
    return tf.constant(value, spec.dtype)


def _assembled(routed: RoutedRequest, given: list[Rows]) -> Rows:
    node = routed.node
    if isinstance(node, Source):
        reader = routed.arithmetic.opened.get(node) or node.reader
        return reader.read(*node.arguments(routed.asked, routed.arithmetic))
    if isinstance(node, Cache):
        return _shelved(node, routed) if is_shelved(node) else _stored(node, routed)
    if isinstance(node, Group):
        return _grouped(node, routed, given[0])
    if isinstance(node, Map):
        return _mapped(node, routed, given[0])
    if isinstance(node, Choice):
        return _stitched(routed, given)
    if isinstance(node, Zip):
        return list(itertools.chain(*given))
    if isinstance(node, Transform):
        return given[0]
    raise unknown_node(node)


def _stitched(routed: RoutedRequest, given: list[Rows]) -> Rows:
    """Puts the rows that each child gave back in the order in which they were asked for."""
    if len(given) == 1 and dense_leaves(routed.below[0][0].node) == dense_leaves(routed.node):
        return given[0]
    order = np.concatenate(routed.shares or [[0]]).argsort()
    stitched = []
    for number, dense in enumerate(dense_leaves(routed.node)):
        pieces = [
            rows[number] if dense_leaves(child.node)[number] == dense else objects(rows[number])
            for rows, (child, _) in zip(given, routed.below, strict=True)
        ]
        stitched.append(np.concatenate(pieces)[order])
    return stitched


def _grouped(group: Group, routed: RoutedRequest, rows: Rows) -> Rows:
    how, ends = group.collate, routed.shares.cumsum().tolist()
    cuts_after = isinstance(group, Batch) and how.needs_whole_batch and group.replicas

    def batch(number: int, spec: Any, at: int) -> Any:
        own = rows[number][ends[at - 1] if at else 0 : ends[at]]
        whole = collated_leaf(how, number, spec, own, dense_leaves(group.child)[number])
        if not cuts_after:
            return whole
        return whole[slice(*rows_of_part(len(own), routed.asked.part[at], cuts_after))]

    return [
        as_rows([batch(number, spec, at) for at in range(len(ends))], group.leaves[number])
        for number, spec in enumerate(tf.nest.flatten(how.row_spec))
    ]


def _mapped(node: Map, routed: RoutedRequest, rows: Rows) -> Rows:
    if node.random:
        rows = [*rows, np.stack(seeds_at(routed.asked, node.random, routed.arithmetic), axis=1)]
    spec = node.function.input_spec

    def packed(values: Any) -> Any:
        return tf.nest.pack_sequence_as(spec, list(map(as_tensor, values, tf.nest.flatten(spec))))

    if not isinstance(vectorized := by_stack(node), str):
        stacks = vectorized.apply(tf.data.Dataset.from_tensors(packed(rows)), None, inline=True)
    else:
        if is_fixed(node.child.spec):
            inputs = tf.data.Dataset.from_tensor_slices(packed(rows))
        else:
            inputs = dataset_from([packed(row) for row in zip(*rows, strict=True)], spec)
        results = maps.over_elements(node, inputs)
        if not is_fixed(node.spec):
            elements = map(tf.nest.flatten, results.with_options(bare_options()))
            return list(map(as_rows, map(list, zip(*elements, strict=True)), node.leaves))
        stacks = results.batch(routed.count)
    return [leaf.numpy() for leaf in tf.nest.flatten(stacks.get_single_element())]


def _shelved(node: Cache, routed: RoutedRequest) -> Rows:
    shelved, arithmetic = routed.arithmetic.opened[node], routed.arithmetic.outside_the_pass()
    slots, back = np.unique(shelved.slots(routed.asked), return_inverse=True)
    absent = slots[shelved.shelf.find_absent(tf.constant(slots)).numpy() == 1]
    rows = rows_at(shelved.child, shelved.request(absent), arithmetic) if len(absent) else []
    made = {}
    for slot, values in zip(absent.tolist(), zip(*rows, strict=True), strict=True):
        element = tf.nest.pack_sequence_as(node.spec, list(map(as_tensor, values, node.leaves)))
        made[slot] = shelved.keep(slot, element)
    elements = [made[slot] if slot in made else shelved.give(slot) for slot in slots.tolist()]
    columns = zip(*(tf.nest.flatten(elements[at]) for at in back), strict=True)
    return list(map(as_rows, map(list, columns), node.leaves))


def _stored(node: Cache, routed: RoutedRequest) -> Rows:
    kept, arithmetic = routed.arithmetic.opened[node], routed.arithmetic.outside_the_pass()
    slots = kept.slots(routed.asked)
    kinds = list(zip(node.leaves, dense_leaves(node), strict=True))
    stacks = (
        kept.store.read_tensors(slots) if node.is_filled else _completed(kept, slots, arithmetic)
    )
    return [
        stack.numpy() if dense else as_rows([parsed(text, leaf) for text in stack], leaf)
        for stack, (leaf, dense) in zip(stacks, kinds, strict=True)
    ]


def _completed(kept: Stored, slots: np.ndarray, arithmetic: Arithmetic) -> list[tf.Tensor]:
    node, missing = kept.child, kept.store.missing(slots)
    kinds = list(zip(node.leaves, dense_leaves(node), strict=True))
    given = [np.empty(0) for _ in kinds]
    if len(missing):
        given = rows_at(kept.child, kept.request(missing), arithmetic)
    for number, (leaf, dense) in enumerate(kinds):
        if not dense:
            given[number] = objects(
                [serialized(as_tensor(x, leaf), leaf).numpy() for x in given[number]]
            )
    tensors = [
        tf.constant(values if len(missing) else [], field.dtype)
        for values, field in zip(given, kept.fields, strict=True)
    ]
    return kept.store.completed(slots, missing, tensors)
