"""YogaDL on local storage: an LMDB file, streamed in shuffled order into tf.data."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import tensorflow as tf
import yogadl
import yogadl.dataref
import yogadl.tensorflow

from benchmarks.data import stored_records
from benchmarks.readers.pipeline import endless
from benchmarks.workloads import Store

_FILE = "records.mdb"


def write(store: Store, folder: Path) -> None:
    """The file that `LFSStorage.submit` writes, without its slow detour through tf.data."""
    data = store.data
    yogadl.serialize_generator_to_lmdb(
        stored_records(store),
        data_shapes=(tf.TensorShape(data.shape), tf.TensorShape(())),
        data_types=(tf.as_dtype(data.dtype), tf.int64),
        lmdb_path=folder / _FILE,
    )


def batches(store: Store, setup: str, resources: ExitStack) -> tf.data.Dataset:
    reference = yogadl.dataref.LMDBDataRef(store.folder("lmdb") / _FILE)
    records = yogadl.tensorflow.make_tf_dataset(reference.stream(shuffle=True, shuffle_seed=0))
    return endless(records.batch(store.workload.batch))
