"""A plan as a tf.data pipeline, each of whose iterators is one pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.limits import MAX_LENGTH
from tfra.common.python_calls import call_python
from tfra.compat.building import no_autograph, traced_even_in_debug_mode
from tfra.execute.graph import (
    TensorArithmetic,
    flat_mapped,
    int64,
    mapped,
    request_at,
    run_of,
    with_spec,
)
from tfra.execute.requests import Requests
from tfra.execute.streams import comes_from_a_buffer, elements
from tfra.plan.arithmetic import Request
from tfra.plan.batch import Batch
from tfra.plan.epochs import epochs_a_pass
from tfra.plan.hint import Hint
from tfra.plan.node import Node, walk
from tfra.plan.preparing import prepare
from tfra.plan.randomness import Randomness
from tfra.plan.source import require_whole_files

StartPass = Callable[[Randomness, int], Any]
"""A transform's key and first epoch, for a pass that uses so many epochs."""

_MOST_COUNTERS_IN_A_GRAPH = 32
_MOST_TENSORS_TO_OPTIMIZE = 100


def lower(
    plan: Node,
    *,
    start: int = 0,
    parts: Sequence[int] = (0,),
    start_pass: StartPass = Randomness.start_pass,
    peeking: bool = False,
    beside_counters: bool = False,
) -> tf.data.Dataset:
    """The plan's elements from `start` on; of a split plan, the given `parts` of each.

    Each pass takes the next epoch of every random transform, unless `start_pass` does otherwise.
    `beside_counters` says that iterators run on the epoch counters' device, and so start sooner.
    """
    stop = MAX_LENGTH - 2**32 if plan.length is None else plan.length
    size, counted = plan.request_size, epochs_a_pass(plan)

    readers = {} if peeking else prepare(plan)
    originals = [stamp for reader in readers.values() for stamp in reader.copied_from]

    def check_originals() -> np.ndarray:
        for stamp in originals:
            stamp.check()
        return np.array(start, np.int64)

    def ask(first: tf.Tensor) -> Request:
        if len(parts) > 1:
            return request_at(tf.fill([len(parts)], first))._replace(part=int64(parts))
        if size == 1:
            return request_at(tf.stack([first]), part=parts[0])
        return request_at(run_of(tf.minimum(int64(size), stop - first), first), part=parts[0])

    def start_all() -> list[Any]:
        return [start_pass(each, epochs) for each, epochs in counted.items()]

    def open_pass(_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if len(counted) <= _MOST_COUNTERS_IN_A_GRAPH:
            states = tf.convert_to_tensor(start_all(), tf.int64)
        else:
            (states,) = call_python(lambda: [np.array(start_all(), np.int64)], [], [tf.int64], True)
            states.set_shape([len(counted), 2])
        (first,) = call_python(check_originals, [], [tf.int64], True) if originals else [start]
        return states, int64(first)

    def one_pass(opened: tuple[tf.Tensor, tf.Tensor]) -> tf.data.Dataset:
        states, first = opened
        # Taken apart now, and not for every batch.
        apart = list(map(tf.unstack, tf.unstack(states, axis=1))) if counted else []
        xp = TensorArithmetic(
            {each: row for row, each in enumerate(counted)}, apart, peeking, readers
        )
        step, most = (1, len(parts)) if len(parts) > 1 else (size, size)
        origin = tf.data.Dataset.range(first, stop, step)
        return elements(plan, Requests(origin, ask, xp, most, single=most == 1, ascending=True))

    with tf.init_scope(), traced_even_in_debug_mode():
        # So the epochs are taken once, and only when the first element is pulled.
        once = tf.data.Dataset.range(1)
        needs_placing = counted and not beside_counters
        opened = once.map(no_autograph(open_pass)) if needs_placing else mapped(once, open_pass)
        given = flat_mapped(opened, one_pass)
        count = None if plan.length is None else max(0, stop - start) * len(parts)
        return _with_cardinality(
            with_spec(given, plan.spec, plan, readers, check_originals), count
        ).with_options(_options(plan))


def lower_for_iterator(plan: Node, **options: Any) -> tf.data.Dataset:
    """The same, for a pipeline to which nothing will be added, and which so needs no tuning.

    TensorFlow's tuner can miss the call to stop, which holds up the end of an epoch for a minute.
    """
    require_whole_files(plan)
    with tf.init_scope(), tf.device("CPU:0"):
        given = lower(plan, beside_counters=True, **options)
        if _options(plan).autotune.enabled is not None:
            return given
        untuned = tf.data.Options()
        untuned.autotune.enabled = False
        if not _gains_from_rewrites(plan):
            untuned.experimental_optimization.apply_default_optimizations = False
        if not (plan.stackable or comes_from_a_buffer(plan)):
            given = given.prefetch(2)  # as the tuner would
        return given.with_options(untuned)


def _gains_from_rewrites(plan: Node) -> bool:
    """tf.data's rewrites speed up its own `batch`, and take most of an iterator's start."""
    return len(plan.leaves) <= _MOST_TENSORS_TO_OPTIMIZE and any(
        not node.reads_stacks if isinstance(node, Batch) else node.maps_by_record
        for node in walk(plan)
    )


def fixed_at(epochs: Mapping[Randomness, int]) -> StartPass:
    return lambda each, _: [each.key, epochs.get(each, 0)]


def _with_cardinality(given: tf.data.Dataset, count: int | None) -> tf.data.Dataset:
    """Makes the cardinality known, and adds no element.

    `assert_cardinality` would, but once `ignore_errors` has dropped an element it fails for ever.
    """
    endless = given.concatenate(given.take(0).repeat())
    return endless if count is None else endless.take(count)


def _options(plan: Node) -> tf.data.Options:
    options = tf.data.Options()
    # Or an iterator that is never used, like Keras's spare one, would take an epoch.
    options.experimental_warm_start = False
    for node in walk(plan):
        if isinstance(node, Hint) and node.options is not None:
            options = options.merge(node.options)
    return options
