"""Carries out a plan with no graph of its own: NumPy locates the records, and readers are called.

It serves `ds[i]`, and the parts of a pipeline that are too wide or too deep for a graph. Maps run
in tf.data's op here too, since a plain call of the same function may give other last bits.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfra.common.specs import is_fixed
from tfra.common.types import Element, Leaf, Spec
from tfra.compat.building import bare_options, dataset_from, parsed, serialized
from tfra.compat.functions import Function
from tfra.execute import maps
from tfra.execute.cache_stores import Shelved, Stored
from tfra.execute.collating import as_rows, collated_leaf
from tfra.execute.costs import by_stack, dense_leaves, is_shelved
from tfra.execute.routes import RoutedRequest, route
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import Batch, Group, rows_of_part
from tfra.plan.cache import Cache
from tfra.plan.epochs import seeds_at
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
        routed.rows = _assembled(routed.node, routed, given)
    return parents_first[0].rows


def serialized_rows(plan: Node, asked: Request, arithmetic: Arithmetic) -> Rows:
    """The same, with a string for each value of a leaf that is not dense."""
    rows = list(rows_at(plan, asked, arithmetic))
    for number, spec in enumerate(plan.leaves):
        if not dense_leaves(plan)[number]:
            texts = [serialized(as_tensor(value, spec), spec).numpy() for value in rows[number]]
            rows[number] = objects(texts)
    return rows


def as_tensor(value: Leaf, spec: tf.TypeSpec) -> Leaf:
    if not isinstance(value, (np.ndarray, np.generic, bytes)):
        return value
    return tf.constant(value, spec.dtype)


@functools.singledispatch
def _assembled(node: Any, routed: RoutedRequest, given: list[Rows]) -> Rows:
    """A node's rows, from those that its children have `given`."""
    raise unknown_node(node)


@_assembled.register
def _read(node: Source, routed: RoutedRequest, given: list[Rows]) -> Rows:
    reader = routed.arithmetic.opened.get(node) or node.reader
    return reader.read(*node.arguments(routed.asked, routed.arithmetic))


@_assembled.register
def _picked(node: Transform, routed: RoutedRequest, given: list[Rows]) -> Rows:
    return given[0]


@_assembled.register
def _paired(node: Zip, routed: RoutedRequest, given: list[Rows]) -> Rows:
    return [leaf for side in given for leaf in side]


@_assembled.register
def _stitched(node: Choice, routed: RoutedRequest, given: list[Rows]) -> Rows:
    """Puts the rows that each child gave back in the order in which they were asked for."""
    children = [child.node for child, _ in routed.below]
    if len(children) == 1 and dense_leaves(children[0]) == dense_leaves(node):
        return given[0]
    stitched = []
    for number, dense in enumerate(dense_leaves(node)):
        pieces = []
        for child, rows in zip(children, given, strict=True):
            is_held_alike = dense_leaves(child)[number] == dense
            pieces.append(rows[number] if is_held_alike else objects(rows[number]))
        stitched.append(np.concatenate(pieces)[routed.places])
    return stitched


@_assembled.register
def _grouped(node: Group, routed: RoutedRequest, given: list[Rows]) -> Rows:
    how = node.collate
    bounds = list(itertools.pairwise([0, *routed.sizes.cumsum().tolist()]))
    # Into how many parts a batch is cut after it has been made.
    if isinstance(node, Batch) and how.needs_whole_batch:
        parts = node.replicas
    else:
        parts = None

    grouped = []
    for number, spec in enumerate(tf.nest.flatten(how.row_spec)):
        dense = dense_leaves(node.child)[number]
        batches = []
        for (start, stop), part in zip(bounds, routed.asked.part, strict=True):
            batch = collated_leaf(how, number, spec, given[0][number][start:stop], dense)
            if parts:
                batch = batch[slice(*rows_of_part(stop - start, part, parts))]
            batches.append(batch)
        grouped.append(as_rows(batches, node.leaves[number]))
    return grouped


@_assembled.register
def _mapped(node: Map, routed: RoutedRequest, given: list[Rows]) -> Rows:
    (rows,) = given
    if node.random:
        rows = [*rows, np.stack(seeds_at(routed.asked, node.random, routed.arithmetic), axis=1)]
    spec = node.function.input_spec

    if isinstance(vectorized := by_stack(node), Function):
        stack = tf.data.Dataset.from_tensors(_as_element(rows, spec))
        return _rows_of_stack(vectorized.apply(stack, None, inline=True))

    if is_fixed(node.child.spec):
        inputs = tf.data.Dataset.from_tensor_slices(_as_element(rows, spec))
    else:
        inputs = dataset_from([_as_element(row, spec) for row in zip(*rows, strict=True)], spec)
    results = maps.over_elements(node, inputs)
    if is_fixed(node.spec):
        return _rows_of_stack(results.batch(routed.count))
    return _rows_of_elements(results.with_options(bare_options()), node)


def _as_element(values: Iterable[Leaf], spec: Spec) -> Element:
    pairs = zip(values, tf.nest.flatten(spec), strict=True)
    return tf.nest.pack_sequence_as(spec, [as_tensor(value, leaf) for value, leaf in pairs])


def _rows_of_stack(one_stack: tf.data.Dataset) -> Rows:
    return [leaf.numpy() for leaf in tf.nest.flatten(one_stack.get_single_element())]


def _rows_of_elements(elements: Iterable[Element], node: Node) -> Rows:
    columns = zip(*(tf.nest.flatten(element) for element in elements), strict=True)
    return [as_rows(list(column), leaf) for column, leaf in zip(columns, node.leaves, strict=True)]


@_assembled.register
def _cached(node: Cache, routed: RoutedRequest, given: list[Rows]) -> Rows:
    """It asks its child by itself, and only for what it lacks."""
    if is_shelved(node):
        return _shelved(node, routed)
    return _stored(node, routed)


def _shelved(node: Cache, routed: RoutedRequest) -> Rows:
    shelved: Shelved = routed.arithmetic.opened[node]
    slots, back = np.unique(shelved.slots(routed.asked), return_inverse=True)
    absent = slots[shelved.shelf.find_absent(tf.constant(slots)).numpy() == 1]
    made = {}
    if len(absent):
        rows = rows_at(shelved.child, shelved.request(absent), routed.arithmetic.below(node))
        for slot, values in zip(absent.tolist(), zip(*rows, strict=True), strict=True):
            made[slot] = shelved.keep(slot, _as_element(values, node.spec))
    elements = [made[slot] if slot in made else shelved.give(slot) for slot in slots.tolist()]
    return _rows_of_elements((elements[at] for at in back), node)


def _stored(node: Cache, routed: RoutedRequest) -> Rows:
    kept: Stored = routed.arithmetic.opened[node]
    slots = kept.slots(routed.asked)
    if node.is_filled:
        stacks = kept.store.read_tensors(slots)
    else:
        stacks = _completed(kept, slots, routed.arithmetic.below(node))
    return [
        stack.numpy() if dense else as_rows([parsed(text, leaf) for text in stack], leaf)
        for stack, leaf, dense in zip(stacks, node.leaves, dense_leaves(node), strict=True)
    ]


def _completed(kept: Stored, slots: np.ndarray, arithmetic: Arithmetic) -> list[tf.Tensor]:
    """The stacks at `slots`, after the store has been given those that it lacked."""
    missing = kept.store.missing(slots)
    columns: Sequence[ArrayLike] = [[] for _ in kept.fields]
    if len(missing):
        columns = serialized_rows(kept.child, kept.request(missing), arithmetic)
    pairs = zip(columns, kept.fields, strict=True)
    tensors = [tf.constant(values, field.dtype) for values, field in pairs]
    return kept.store.completed(slots, missing, tensors)
