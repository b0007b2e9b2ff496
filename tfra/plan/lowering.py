"""Turns a plan into a tf.data pipeline, or into a function from positions to elements."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfra.plan import collate
from tfra.plan.batch import Batch
from tfra.plan.graph import MAX_LENGTH, count_to, int64, with_spec
from tfra.plan.map import Hint
from tfra.plan.node import Node, counted_nodes
from tfra.plan.randomness import Randomness
from tfra.plan.requests import Request, Requests
from tfra.tf_private.building import traced_even_in_debug_mode, unconverted
from tfra.tf_private.inspecting import mark

StartPass = Callable[[Randomness, int], tuple[Any, Any]]
"""In a graph: a transform's key and first epoch, for a pass that uses so many epochs."""


def lower(
    plan: Node,
    *,
    start: int = 0,
    parts: Sequence[int] = (0,),
    start_pass: StartPass = Randomness.start_pass,
    request_size: int | None = None,
    peeking: bool = False,
) -> tf.data.Dataset:
    """The plan's elements from `start` on; of a split plan, the given `parts` of each.

    Each pass takes the next epoch of every random transform, unless `start_pass` does otherwise.
    """
    stop = MAX_LENGTH - 2**32 if plan.length is None else plan.length
    size = request_size or plan.request_size
    laps = pass_laps(plan)

    def ask(first: tf.Tensor) -> Request:
        if len(parts) > 1:
            return Request.at(tf.fill([len(parts)], first))._replace(part=int64(parts))
        positions = (
            first[None] if size == 1 else first + count_to(tf.minimum(int64(size), stop - first))
        )
        return Request.at(positions, part=parts[0])

    def one_pass(_: tf.Tensor) -> tf.data.Dataset:
        states = {each: start_pass(each, count) for each, count in laps.items()}
        step, most = (1, len(parts)) if len(parts) > 1 else (size, size)
        origin = tf.data.Dataset.range(start, stop, step)
        requests = Requests(origin, ask, most, most == 1, True, states, peeking)
        return plan.lower(requests, stacked=False)

    with tf.init_scope(), traced_even_in_debug_mode():
        # Inside `flat_map`, the epochs are taken once, and only when the first element is pulled.
        elements = tf.data.Dataset.range(1).flat_map(unconverted(one_pass))
        count = None if plan.length is None else max(0, stop - start) * len(parts)
        elements = _with_cardinality(with_spec(elements, plan.spec), count)
        return mark(elements.with_options(_options(plan)), plan)


def lower_for_iterator(plan: Node, **options: Any) -> tf.data.Dataset:
    """The same, for a pipeline to which nothing will be added, and which so needs no tuning.

    TensorFlow's tuner can miss the call to stop, which holds up the end of an epoch for a minute.
    """
    elements = lower(plan, **options)
    if _options(plan).autotune.enabled is not None:
        return elements
    untuned = tf.data.Options()
    untuned.autotune.enabled = False
    reads_ahead = isinstance(plan, Hint) and plan.prefetch is not None
    with tf.init_scope():
        if not (reads_ahead or plan.stackable or (isinstance(plan, Batch) and plan.reads_stacks)):
            elements = elements.prefetch(2)  # as the tuner would
        return elements.with_options(untuned)


def fixed_at(epochs: Mapping[Randomness, int]) -> StartPass:
    return lambda each, _: (each.key, epochs.get(each, 0))


def pass_laps(plan: Node) -> dict[Randomness, int]:
    """How far one pass advances each counter."""
    laps: dict[Randomness, int] = {}
    for node, count in counted_nodes(plan):
        assert node.randomness
        laps[node.randomness] = max(count, laps.get(node.randomness, 0))
    return laps


def fetcher(plan: Node, several: bool) -> Callable[[Any], Any]:
    """A function that gives the element at one position, or the stack of those at several."""

    @tf.function(autograph=False)
    def fetch(positions: tf.Tensor) -> Any:
        origin = tf.data.Dataset.from_tensors(positions)
        requests = Requests(origin, Request.at, plan.request_size, not several, peeking=True)
        elements = plan.lower(requests, stacked=several and plan.stackable)
        if several and not plan.stackable:
            elements = collate.stack(plan).apply(elements, tf.size(positions, tf.int64))
        return elements.get_single_element()

    with traced_even_in_debug_mode():
        return fetch.get_concrete_function(tf.TensorSpec([None], tf.int64))


def _with_cardinality(elements: tf.data.Dataset, count: int | None) -> tf.data.Dataset:
    """Makes the cardinality known, and adds no element.

    `assert_cardinality` would, but once `ignore_errors` has dropped an element it fails for ever.
    """
    endless = elements.concatenate(elements.take(0).repeat())
    return endless if count is None else endless.take(count)


def _options(plan: Node) -> tf.data.Options:
    options = tf.data.Options()
    # Or an iterator that is never used, like Keras's spare one, would take an epoch.
    options.experimental_warm_start = False
    for node in plan.walk():
        if isinstance(node, Hint) and node.options is not None:
            options = options.merge(node.options)
    return options
