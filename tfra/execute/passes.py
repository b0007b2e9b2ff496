"""A plan as a tf.data pipeline, each of whose iterators is one pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.python_calls import call_python
from tfra.compat.building import no_autograph, traced_even_in_debug_mode
from tfra.execute import costs
from tfra.execute.caches import open_plan
from tfra.execute.elements import comes_from_a_buffer, positions_of
from tfra.execute.graph import TensorArithmetic, flat_mapped, int64, mapped, with_spec
from tfra.execute.rewriting import as_executed
from tfra.execute.sources import originals_of, require_whole_files
from tfra.execute.streams import pass_over
from tfra.plan.batch import Batch
from tfra.plan.epochs import (
    Cache,
    epoch_leaders,
    epochs_a_pass,
    has_unseeded_arrangement,
    unseeded_order,
)
from tfra.plan.hints import WithOptions
from tfra.plan.node import Node, walk
from tfra.plan.randomness import Randomness
from tfra.plan.stream import ENDLESS, FOREIGN, UNKNOWN, cardinality, foreign_nodes, is_step

StartPass = Callable[[Randomness, int], Any]
"""A transform's key and first epoch, for a pass that uses so many epochs."""

_MOST_COUNTERS_IN_A_GRAPH = 32
_MOST_TENSORS_TO_OPTIMIZE = 100

# TensorFlow's refusal to shard quotes the name of the pipeline's source, and nothing else of ours.
_NEEDS_A_SEED = (
    "Each_worker_would_shard_another_order__Give_the_shuffle_a_seed__"
    "or_use_tfra_MultiWorkerMirroredStrategy_or_tfra_distribute"
)


def as_pipeline(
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
    require_whole_files(plan)
    plan = as_executed(plan)
    counted, leaders = epochs_a_pass(plan), epoch_leaders(plan)
    opened = open_plan(plan, may_stage=not peeking)
    originals = originals_of(plan, opened)

    def check_originals() -> np.ndarray:
        for stamp in originals:
            stamp.check()
        return np.array(start, np.int64)

    def start_all() -> list[Any]:
        states = {
            randomness: start_pass(randomness, epochs) for randomness, epochs in counted.items()
        }
        return [states[leaders[randomness]] for randomness in counted]

    def open_pass(_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if len(counted) <= _MOST_COUNTERS_IN_A_GRAPH:
            states = tf.convert_to_tensor(start_all(), tf.int64)
        else:
            (states,) = call_python(start_all_in_python, [], [tf.int64], True)
            states.set_shape([len(counted), 2])
        (first,) = call_python(check_originals, [], [tf.int64], True) if originals else [start]
        return states, int64(first)

    def start_all_in_python() -> list[np.ndarray]:
        return [np.array(start_all(), np.int64)]

    def one_pass(begun: tuple[tf.Tensor, tf.Tensor]) -> tf.data.Dataset:
        states, first = begun
        # Taken apart now, and not for every batch.
        apart = list(map(tf.unstack, tf.unstack(states, axis=1))) if counted else []
        arithmetic = TensorArithmetic(
            {randomness: n for n, randomness in enumerate(counted)}, apart, peeking, opened
        )
        if plan.is_stream:
            return pass_over(plan, arithmetic).skip(first)
        return positions_of(plan, arithmetic, start=first, parts=parts)

    with tf.init_scope(), traced_even_in_debug_mode():
        # So the epochs are taken once, and only when the first element is pulled.
        once = tf.data.Dataset.range(1, name=_NEEDS_A_SEED if _has_own_order(plan) else None)
        needs_placing = counted and not beside_counters
        begun = once.map(no_autograph(open_pass)) if needs_placing else mapped(once, open_pass)
        held = plan, opened, check_originals, start_all_in_python
        given = with_spec(flat_mapped(begun, one_pass), plan.spec, *held)
        count = cardinality(plan)
        if count >= 0:
            count = max(0, count - start) * len(parts)
        return _with_cardinality(plan, given, count).with_options(_options(plan))


def pipeline_for_iterator(plan: Node, **options: Any) -> tf.data.Dataset:
    """The same, for a pipeline to which nothing will be added, and which so needs no tuning.

    TensorFlow's tuner can miss the call to stop, which holds up the end of an epoch for a minute.
    """
    with tf.init_scope(), tf.device("CPU:0"):
        given = as_pipeline(plan, beside_counters=True, **options)
        plan = as_executed(plan)
        if _options(plan).autotune.enabled is not None:
            return given
        untuned = tf.data.Options()
        untuned.autotune.enabled = False
        if not _gains_from_rewrites(plan):
            untuned.experimental_optimization.apply_default_optimizations = False
        if plan.is_stream or not (costs.stackable(plan) or comes_from_a_buffer(plan)):
            given = given.prefetch(2)  # as the tuner would
        return given.with_options(untuned)


def fixed_at(epochs: Mapping[Randomness, int]) -> StartPass:
    return lambda randomness, _: [randomness.key, epochs.get(randomness, 0)]


def _gains_from_rewrites(plan: Node) -> bool:
    """tf.data's rewrites speed up its own `batch`, and take most of an iterator's start."""
    if foreign_nodes(plan):  # whose random orders depend on them
        return True
    return len(plan.leaves) <= _MOST_TENSORS_TO_OPTIMIZE and any(
        not costs.reads_stacks(node) if isinstance(node, Batch) else costs.maps_by_record(node)
        for node in walk(plan)
    )


def _with_cardinality(plan: Node, given: tf.data.Dataset, count: int) -> tf.data.Dataset:
    """Makes the cardinality known, and adds no element.

    `assert_cardinality` would, but once `ignore_errors` has dropped an element it fails for ever.
    """
    if count == UNKNOWN:
        return given
    if count >= 0 and any(map(_acts_at_its_end, walk(plan))):
        return given.apply(tf.data.experimental.assert_cardinality(count))
    endless = given.concatenate(given.take(0).repeat())
    return endless if count == ENDLESS else endless.take(count)


def _acts_at_its_end(node: Node) -> bool:
    """`take` would never read that far."""
    is_tf_datas_cache = isinstance(node, Cache) and not node.by_position
    return is_tf_datas_cache or is_step(node, FOREIGN, "assert_cardinality")


def _has_own_order(plan: Node) -> bool:
    return bool(unseeded_order(plan, lambda order: order.is_own)) or has_unseeded_arrangement(plan)


def _options(plan: Node) -> tf.data.Options:
    options = tf.data.Options()
    # Or an iterator that is never used, like Keras's spare one, would take an epoch.
    options.experimental_warm_start = False
    for node in walk(plan):
        if isinstance(node, WithOptions):
            options = options.merge(node.options)
    if options.deterministic is False:
        options.deterministic = True
    # tf.data would then save no buffers, and count on sources that it can wind back.
    options.experimental_symbolic_checkpoint = False
    policies = tf.data.experimental.AutoShardPolicy
    if _has_own_order(plan) and options.experimental_distribute.auto_shard_policy != policies.OFF:
        # TensorFlow's strategies would shard by position. Told to shard by file, they refuse.
        options.experimental_distribute.auto_shard_policy = policies.FILE
    return options
