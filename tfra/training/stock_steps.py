"""Holds tf.data's own transforms to one order on all workers, once the index level is left."""

from __future__ import annotations

import weakref

import tensorflow as tf

from tfra.tf_private import inspecting
from tfra.training.cluster import Cluster

_DRAWS_A_REPEATED_PASS = 1000
_STAND_INS: weakref.WeakKeyDictionary[tf.data.Dataset, tf.data.Dataset]
_STAND_INS = weakref.WeakKeyDictionary()


def require_one_order(dataset: tf.data.Dataset) -> None:
    if inspecting.gives_up_order_deep_down(dataset):
        raise ValueError(
            "A function of this dataset calls another that passes `deterministic=False`, so each "
            "worker would cut up another order. Leave that argument out."
        )
    if inspecting.picks_without_a_seed(dataset):
        raise ValueError(
            "This dataset has left tfra's index level, and then goes through a random step with no "
            "seed, so each worker would cut up another order. Shuffle before `filter` or `cache`, "
            "or give the step a seed."
        )


def in_order(parts: tf.data.Dataset, origin: tf.data.Dataset) -> tf.data.Dataset:
    """`parts`, but that no step of `origin`, which they are cut from, lets elements overtake."""
    options = origin.options().merge(tf.data.Options())
    options.deterministic = True  # which `deterministic=False` on a step overrides
    if inspecting.may_give_up_order(origin):
        parts = inspecting.made_deterministic(parts)
    return parts.with_options(options)


def align_reshuffling(dataset: tf.data.Dataset, cluster: Cluster) -> None:
    """Gives the next pass the same seeds everywhere, however often a worker has looked alone.

    A `shuffle` counts the seeds that it has drawn. Only restoring an iterator sets that count.
    Saving one takes time for each slot of its buffer, so a tiny stand-in is saved.
    """
    if cluster.size == 1:
        return
    for step in dict.fromkeys(inspecting.upstream(dataset)):
        if stand_in := _STAND_INS.get(step) or inspecting.small_reshuffler_like(step):
            _STAND_INS[step] = stand_in
            state = cluster.broadcast(_saved(stand_in), sender=0)
            tf.raw_ops.DeserializeIterator(
                resource_handle=_new_iterator(step),
                serialized=tf.io.parse_tensor(state, tf.variant),
            )
            if inspecting.repeats(dataset):
                stand_in.take(1).repeat(_DRAWS_A_REPEATED_PASS).reduce(0, lambda zero, _: zero)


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
