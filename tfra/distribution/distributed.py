"""`tfra.distribute`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfra.common.types import Element
from tfra.compat import keras as keras_private
from tfra.compat.building import no_autograph
from tfra.distribution.cluster import Cluster
from tfra.distribution.feeds import ReplicaFeed, WorkerFeed
from tfra.translate.datasets import has_tfra_in_it, plan_of


@no_autograph
def distribute(
    dataset: tf.data.Dataset, strategy: tf.distribute.Strategy
) -> tf.distribute.DistributedDataset:
    """Splits each batch over the replicas, so that each worker reads only its own records.

    For custom loops, in place of `strategy.experimental_distribute_dataset`:

        for x, y in tfra.distribute(train.shuffle().batch(256), strategy):
            strategy.run(train_step, args=(x, y))

    Every worker must call it with the same dataset, and start each pass with the others.

    Args:
        dataset: Batched, with the batch size of all replicas together.
        strategy: One of tfra's or of TensorFlow's, but no `ParameterServerStrategy`.
    """
    if not reads_through_tfra(dataset):
        return strategy.experimental_distribute_dataset(dataset)
    return distribute_by_index(dataset, strategy, options=None)


def reads_through_tfra(dataset: object) -> bool:
    return isinstance(dataset, tf.data.Dataset) and has_tfra_in_it(dataset)


def distribute_by_index(
    dataset: tf.data.Dataset,
    strategy: tf.distribute.Strategy,
    options: tf.distribute.InputOptions | None,
) -> tf.distribute.DistributedDataset:
    if isinstance(strategy, tf.distribute.ParameterServerStrategy):
        raise TypeError(
            "A ParameterServerStrategy's workers take no steps together, so they cannot share "
            "batches. Give each its own `shard`, or use tfra.MultiWorkerMirroredStrategy."
        )
    with tf.init_scope():
        feed = ReplicaFeed(plan_of(dataset), Cluster(strategy), options)
        stock = feed.synchronized()
    if isinstance(stock, tf.data.Dataset):  # The default strategy distributes nothing.
        return dataset
    return _with_feed(stock, feed)


def distribute_from_function(
    make: Callable[[tf.distribute.InputContext], tf.data.Dataset],
    strategy: tf.distribute.Strategy,
    options: tf.distribute.InputOptions | None,
) -> tf.distribute.DistributedDataset:
    made = []

    def noted(context: tf.distribute.InputContext) -> tf.data.Dataset:
        made.append(make(context))
        return made[-1]

    stock = tf.distribute.Strategy.distribute_datasets_from_function(strategy, noted, options)
    if not (len(made) == 1 and tf.executing_eagerly() and reads_through_tfra(made[0])):
        return stock
    feed = WorkerFeed(plan_of(made[0]), Cluster(strategy), options)
    return _with_feed(feed.synchronized(), feed)


def _with_feed(
    stock: tf.distribute.DistributedDataset, feed: ReplicaFeed | WorkerFeed
) -> tf.distribute.DistributedDataset:
    # TensorFlow and Keras know distributed datasets by their class, which has no public maker.
    distributed: Any = object.__new__(_extended(stock.__class__))
    vars(distributed).update(vars(stock), _feed=feed)
    return distributed


class Distributed:
    """What tfra adds to TensorFlow's distributed dataset."""

    _feed: ReplicaFeed | WorkerFeed

    @property
    def cardinality(self) -> int:
        """In steps. TensorFlow's counts the parts."""
        return self._feed.length

    @no_autograph
    def __iter__(self) -> Iterator[Element]:
        if not tf.executing_eagerly():
            return super().__iter__()  # type: ignore[misc]
        if keras_private.is_peeking():
            return iter([self._feed.sample()])
        return self._feed.new_pass()


@functools.cache
def _extended(stock: type) -> type:
    return type(stock.__name__, (Distributed, stock), {})
