"""tfra, as its README uses it."""

from __future__ import annotations

from contextlib import ExitStack

import tensorflow as tf

import tfra
from benchmarks.readers import tfrecord
from benchmarks.readers.pipeline import endless
from benchmarks.workloads import Store


def batches(store: Store, setup: str, resources: ExitStack) -> tf.data.Dataset:
    if setup == "TFRecord":
        serialized = tfra.TFRecordDataset([str(path) for path in store.files("tfrecord")])
        return endless(tfrecord.parsed_batches(serialized.shuffle(seed=0), store.workload))
    backend = "python" if setup == "python" else "native"
    records = tfra.HDF5Dataset(store.hdf5, ("x", "y"), backend=backend)
    return endless(records.shuffle(seed=0).batch(store.workload.batch))
