"""The ceiling: `tf.gather` on tensors in memory, along a permutation made before the clock."""

from __future__ import annotations

from contextlib import ExitStack

import h5py
import numpy as np
import tensorflow as tf

from benchmarks.readers import Batch
from benchmarks.readers.pipeline import AUTOTUNE, endless
from benchmarks.workloads import Store


def batches(store: Store, setup: str, resources: ExitStack) -> tf.data.Dataset:
    workload = store.workload
    with h5py.File(store.hdf5) as file:
        x = tf.constant(file["x"][:])
        y = tf.constant(file["y"][:])
    order = tf.constant(np.random.default_rng(0).permutation(store.records))

    def gather(start: tf.Tensor) -> Batch:
        indices = order[start : start + workload.batch]
        return tf.gather(x, indices), tf.gather(y, indices)

    starts = tf.data.Dataset.range(0, store.records, workload.batch)
    if setup == "parallel map":
        gathered = starts.map(gather, num_parallel_calls=AUTOTUNE)
    else:
        gathered = starts.map(gather, synchronous=True)
    return endless(gathered)
