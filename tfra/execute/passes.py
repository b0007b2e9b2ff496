"""A plan as a tf.data pipeline, each of whose iterators is one pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.python_calls import call_python
from tfra.common.stamps import FileStamp
from tfra.common.types import Integers
from tfra.compat.building import no_autograph, traced_even_in_debug_mode
from tfra.execute import costs
from tfra.execute.caches import open_plan
from tfra.execute.elements import comes_from_a_buffer, elements_between
from tfra.execute.graph import TensorArithmetic, flat_mapped, int64, mapped, with_spec
from tfra.execute.rewriting import as_executed
from tfra.execute.sources import originals_of, require_whole_files
from tfra.execute.streams import pass_over
from tfra.plan.batch import Batch
from tfra.plan.cache import Cache
from tfra.plan.epochs import epoch_leaders, epochs_a_pass, has_unseeded_arrangement, unseeded_orders
from tfra.plan.hints import WithOptions
from tfra.plan.node import Node, walk
from tfra.plan.randomness import Randomness
from tfra.plan.stream import ENDLESS, FOREIGN, UNKNOWN, cardinality, foreign_nodes, is_step

StartPass = Callable[[Randomness, int], Integers]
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
    opened = open_plan(plan, may_stage=not peeking)
    starter = _PassStarter(plan, start, start_pass, originals_of(plan, opened))
    rows = {randomness: row for row, randomness in enumerate(starter.epochs)}

    def one_pass(begun: tuple[tf.Tensor, tf.Tensor]) -> tf.data.Dataset:
        states, first = begun
        # Taken apart now, and not for every batch.
        if rows:
            apart = [tf.unstack(column) for column in tf.unstack(states, axis=1)]
        else:
            apart = []
        arithmetic = TensorArithmetic(rows, apart, peeking, opened)
        if plan.is_stream:
            return pass_over(plan, arithmetic).skip(first)
        return elements_between(plan, arithmetic, start=first, parts=parts)

    with tf.init_scope(), traced_even_in_debug_mode():
        # So the epochs are taken once, and only when the first element is pulled.
        once = tf.data.Dataset.range(1, name=_NEEDS_A_SEED if _has_own_order(plan) else None)
        if rows and not beside_counters:  # TensorFlow then has to place the ops.
            begun = once.map(no_autograph(lambda _: starter.start()))
        else:
            begun = mapped(once, lambda _: starter.start())
        given = with_spec(flat_mapped(begun, one_pass), plan.spec, plan, opened, starter)
        count = cardinality(plan)
        if count >= 0:
            count = max(0, count - start) * len(parts)
        return _with_cardinality(plan, given, count).with_options(_options(plan))


class _PassStarter:
    """What a pipeline does before its first element: it takes its epochs, and checks its files."""

    def __init__(
        self, plan: Node, first: int, start_pass: StartPass, originals: list[FileStamp]
    ) -> None:
        self.epochs = epochs_a_pass(plan)
        self._leaders = epoch_leaders(plan)
        self._first = first
        self._start_pass = start_pass
        self._originals = originals

    def start(self) -> tuple[tf.Tensor, tf.Tensor]:
        """In a graph: a row with the key and the epoch of each transform, and the position."""
        if len(self.epochs) <= _MOST_COUNTERS_IN_A_GRAPH:
            states = tf.convert_to_tensor(self._states(), tf.int64)
        else:
            (states,) = call_python(self._states_in_numpy, [], [tf.int64], stateful=True)
            states.set_shape([len(self.epochs), 2])
        if not self._originals:
            return states, int64(self._first)
        (first,) = call_python(self._first_after_checks, [], [tf.int64], stateful=True)
        return states, first

    def _states(self) -> list[Integers]:
        own = {order: self._start_pass(order, count) for order, count in self.epochs.items()}
        return [own[self._leaders[order]] for order in self.epochs]

    def _states_in_numpy(self) -> list[np.ndarray]:
        return [np.array(self._states(), np.int64)]

    def _first_after_checks(self) -> np.ndarray:
        for stamp in self._originals:
            stamp.check()
        return np.array(self._first, np.int64)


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
    return len(plan.leaves) <= _MOST_TENSORS_TO_OPTIMIZE and any(map(_goes_by_record, walk(plan)))


def _goes_by_record(node: Node) -> bool:
    if isinstance(node, Batch):
        return not costs.reads_stacks(node)
    return costs.maps_by_record(node)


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
    return any(order.is_own for order in unseeded_orders(plan)) or has_unseeded_arrangement(plan)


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
