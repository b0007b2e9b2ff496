"""tensorflow-io, which reads HDF5 in sequence, behind a shuffle buffer."""

from __future__ import annotations

from contextlib import ExitStack

import tensorflow as tf
import tensorflow_io

from benchmarks.readers.pipeline import endless
from benchmarks.workloads import SHUFFLE_BUFFER, Store


def batches(store: Store, setup: str, resources: ExitStack) -> tf.data.Dataset:
    columns = (tensorflow_io.IODataset.from_hdf5(str(store.hdf5), name) for name in ("/x", "/y"))
    records = tf.data.Dataset.zip(tuple(columns)).shuffle(SHUFFLE_BUFFER, seed=0)
    return endless(records.batch(store.workload.batch))
