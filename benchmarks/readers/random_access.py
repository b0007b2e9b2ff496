"""tfra, as its README uses it."""

from __future__ import annotations

import os
from contextlib import ExitStack

import tensorflow as tf

import tfra
from benchmarks.readers import tfrecord
from benchmarks.readers.pipeline import endless, step_and_batch
from benchmarks.workloads import Store


def batches(store: Store, setup: str, resources: ExitStack) -> tf.data.Dataset:
    data = store.data
    if data.compression and setup != "default cache":
        # The cache holds all the automatic chunks, but only an eighth of the others.
        megabytes = store.records * data.record_bytes >> 20
        budget = 1024 if data.automatic_chunks else max(1, megabytes // 8)
        os.environ["TFRA_CACHE_MB"] = str(budget)
    if setup == "TFRecord":
        serialized = tfra.TFRecordDataset([str(path) for path in store.files("tfrecord")])
        return endless(tfrecord.parsed_batches(serialized.shuffle(seed=0), store.workload))
    as_bytes = ["x"] if data.jpeg else []
    backend = "python" if setup == "python" else "native"
    records = tfra.HDF5Dataset(store.hdf5, ("x", "y"), as_bytes=as_bytes, backend=backend)
    return endless(step_and_batch(records.shuffle(seed=0), store.workload))
