"""Holds tf.data's own transforms to one order on all workers, once the index level is left."""

from __future__ import annotations

import weakref
from typing import TypeAlias

import tensorflow as tf

from tfra.compat import inspecting
from tfra.distribution.cluster import Cluster
from tfra.plan.epochs import epochs_a_pass
from tfra.plan.randomness import Randomness

_DRAWS_A_REPEATED_PASS = 1000
_STAND_INS: weakref.WeakKeyDictionary[tf.data.Dataset, tf.data.Dataset]
_STAND_INS = weakref.WeakKeyDictionary()
_FILLED: weakref.WeakSet[tf.data.Dataset] = weakref.WeakSet()


Shuffle: TypeAlias = Randomness | tf.data.Dataset
"""What counts the orders that it has given: one of tfra's random transforms, or of tf.data's."""


def require_one_order(dataset: tf.data.Dataset) -> None:
    steps = list(inspecting.upstream(dataset))
    if any(map(inspecting.gives_up_order_deep_down, steps)):
        raise ValueError(
            "A function of this dataset calls another that passes `deterministic=False`, so each "
            "worker would cut up another order. Leave that argument out."
        )
    if any(map(inspecting.picks_without_a_seed, steps)):
        raise ValueError(
            "This dataset has left tfra's index level, and then goes through a random step with no "
            "seed, so each worker would cut up another order. Shuffle before `filter` or `cache`, "
            "or give the step a seed."
        )


def in_order(parts: tf.data.Dataset, origin: tf.data.Dataset) -> tf.data.Dataset:
    """`parts`, but that no step of `origin`, which they are cut from, lets elements overtake."""
    options = origin.options().merge(tf.data.Options())
    options.deterministic = True  # which `deterministic=False` on a step overrides
    if any(map(inspecting.may_give_up_order, inspecting.upstream(origin))):
        parts = inspecting.made_deterministic(parts)
    return parts.with_options(options)


def shuffles_in(dataset: tf.data.Dataset) -> list[Shuffle]:
    return [each for step in inspecting.upstream(dataset) for each in _own_shuffles(step)]


def shuffles_drawn_late(step: tf.data.Dataset, is_late: bool = False) -> set[Shuffle]:
    """Those that a pass may draw from after its start. What a cache holds is drawn once."""
    is_late = (is_late or inspecting.opens_inputs_late(step)) and not inspecting.is_cache(step)
    above = (shuffles_drawn_late(each, is_late) for each in inspecting.inputs(step))
    return set(_own_shuffles(step) if is_late else ()).union(*above)


def fill_shuffled_caches(dataset: tf.data.Dataset) -> bool:
    """Or a worker that read to the end alone would keep an order that the others never draw.

    Returns whether there are any. One that would never fill is left as it is.
    """
    steps = list(inspecting.upstream(dataset))
    shuffled = [step for step in filter(inspecting.is_cache, steps) if shuffles_in(step)]
    for cache in () if any(map(inspecting.is_take, steps)) else shuffled:
        sizes = (each.cardinality() for each in inspecting.upstream(cache))
        if cache not in _FILLED and tf.data.INFINITE_CARDINALITY not in sizes:
            _read_to_the_end(cache)
            _FILLED.add(cache)
    return bool(shuffled)


def align_reshuffling(dataset: tf.data.Dataset, cluster: Cluster) -> None:
    """Gives the next pass the same seeds everywhere, however often a worker has looked alone.

    A `shuffle` counts the seeds that it has drawn. Only restoring an iterator sets that count.
    Saving one takes time for each slot of its buffer, so a tiny stand-in is saved.
    """
    steps = list(inspecting.upstream(dataset))
    for step in filter(inspecting.reshuffles, steps):
        if step not in _STAND_INS:
            _STAND_INS[step] = inspecting.small_reshuffler_like(step)
        state = tf.io.parse_tensor(cluster.broadcast(_saved(_STAND_INS[step]), 0), tf.variant)
        tf.raw_ops.DeserializeIterator(resource_handle=_new_iterator(step), serialized=state)
        if any(map(inspecting.is_repeat, steps)):
            _read_to_the_end(_STAND_INS[step].take(1).repeat(_DRAWS_A_REPEATED_PASS))


def _own_shuffles(step: tf.data.Dataset) -> list[Shuffle]:
    counted = [each for plan in inspecting.own_plans(step) for each in epochs_a_pass(plan)]
    return [step] if inspecting.reshuffles(step) else [*counted]


def _read_to_the_end(dataset: tf.data.Dataset) -> None:
    dataset.reduce(0, lambda zero, _: zero)


def _saved(dataset: tf.data.Dataset) -> bytes:
    state = tf.raw_ops.SerializeIterator(resource_handle=_new_iterator(dataset))
    return tf.io.serialize_tensor(state).numpy()


def _new_iterator(dataset: tf.data.Dataset) -> tf.Tensor:
    """With nothing added on top, since a state is filed under the names of the steps above it."""
    bare = tf.data.Options()
    bare.autotune.enabled = bare.experimental_warm_start = False
    bare.experimental_optimization.apply_default_optimizations = False
    bare.experimental_optimization.inject_prefetch = False
    return tf.nest.flatten(iter(dataset.with_options(bare)), expand_composites=True)[0]
