"""TensorFlow's mirrored strategies, made to work with Keras 3 and to shard by index."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tfra.common.types import Nest
from tfra.compat import keras as keras_private
from tfra.compat.building import no_autograph
from tfra.distribution import sharing_paths
from tfra.distribution.cluster import Cluster
from tfra.distribution.distributed import (
    distribute_by_index,
    distribute_from_function,
    reads_through_tfra,
)
from tfra.distribution.leaving import leave_together


class _ShardsByIndex(tf.distribute.Strategy):
    @no_autograph
    def experimental_distribute_dataset(
        self, dataset: tf.data.Dataset, options: tf.distribute.InputOptions | None = None
    ) -> tf.distribute.DistributedDataset:
        if not reads_through_tfra(dataset):
            return super().experimental_distribute_dataset(dataset, options)
        distributed = distribute_by_index(dataset, self, options)
        keras_private.correct_step_count(int(dataset.cardinality()), distributed)
        return distributed

    @no_autograph
    def distribute_datasets_from_function(
        self,
        dataset_fn: Callable[[tf.distribute.InputContext], tf.data.Dataset],
        options: tf.distribute.InputOptions | None = None,
    ) -> tf.distribute.DistributedDataset:
        return distribute_from_function(dataset_fn, self, options)

    @no_autograph
    def reduce(
        self, reduce_op: str | tf.distribute.ReduceOp, value: Nest, axis: int | None
    ) -> Nest:
        """As TensorFlow's, and also answers the two calls of Keras that it would refuse."""
        if keras_private.is_peeking():  # Only the shapes matter.
            return self.experimental_local_results(value)[0]
        if axis == 0 and tf.convert_to_tensor(self.experimental_local_results(value)[0]).ndim == 0:
            axis = None
        return super().reduce(reduce_op, value, axis)


class MirroredStrategy(_ShardsByIndex, tf.distribute.MirroredStrategy):
    """`tf.distribute.MirroredStrategy`, but a tfra dataset never gives a replica an empty batch.

        with tfra.MirroredStrategy().scope():
            model = build_model()
        model.fit(train.shuffle().batch(256), epochs=10)

    The batch size is that of all devices together, and should divide by their number.

    Args:
        devices: Such as `["GPU:0", "GPU:1"]`. By default, all GPUs.
        cross_device_ops: How gradients are summed, as in TensorFlow's.
    """


class MultiWorkerMirroredStrategy(_ShardsByIndex, tf.distribute.MultiWorkerMirroredStrategy):
    """`tf.distribute.MultiWorkerMirroredStrategy` that Keras 3 can `fit` under.

    Each worker reads only its own part of each batch of a tfra dataset. Batch sizes are global.

        strategy = tfra.MultiWorkerMirroredStrategy()
        with strategy.scope():
            model = build_model()
        model.fit(train.shuffle().batch(256), epochs=10)

    As with TensorFlow's, make it before anything runs an op. Do not `shard` the dataset yourself.

    Args:
        cluster_resolver: Says who the workers are. By default, `TF_CONFIG` does.
        communication_options: As in TensorFlow's.
    """

    def __init__(
        self,
        cluster_resolver: tf.distribute.cluster_resolver.ClusterResolver | None = None,
        communication_options: tf.distribute.experimental.CommunicationOptions | None = None,
    ) -> None:
        super().__init__(cluster_resolver, communication_options)
        if self.num_replicas_in_sync > 1:
            sharing_paths.install(MultiWorkerMirroredStrategy)
        if (cluster := Cluster(self)).size > 1:
            leave_together(cluster.size, cluster.index)
