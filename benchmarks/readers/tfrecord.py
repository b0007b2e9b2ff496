"""tf.data's own way: shards in shuffled order, a shuffle buffer, and batched parsing."""

from __future__ import annotations

import itertools
from contextlib import ExitStack
from pathlib import Path

import tensorflow as tf

from benchmarks.data import stored_records
from benchmarks.readers import Batch
from benchmarks.readers.pipeline import AUTOTUNE, endless
from benchmarks.workloads import SHUFFLE_BUFFER, Data, Store, Workload

_SHARDS = 8
_FEATURES = {"x": tf.io.FixedLenFeature([], tf.string), "y": tf.io.FixedLenFeature([], tf.int64)}


def write(store: Store, folder: Path) -> None:
    records = stored_records(store)
    example = tf.train.Example()
    features = example.features.feature
    for shard in range(_SHARDS):
        path = str(folder / f"records-{shard}.tfrecord")
        with tf.io.TFRecordWriter(path) as writer:
            for x, y in itertools.islice(records, -(-store.records // _SHARDS)):
                # Raw bytes parse several times faster than a list of floats.
                features["x"].bytes_list.value[:] = [x.tobytes()]
                features["y"].int64_list.value[:] = [y]
                writer.write(example.SerializeToString())


def batches(store: Store, setup: str, resources: ExitStack) -> tf.data.Dataset:
    workload = store.workload
    names = tf.data.Dataset.list_files([str(path) for path in store.files("tfrecord")], seed=0)
    serialized = tf.data.TFRecordDataset(
        names,
        num_parallel_reads=AUTOTUNE if "parallel" in setup else None,
    ).shuffle(SHUFFLE_BUFFER, seed=0)
    batched = parsed_batches(serialized, workload)
    options = tf.data.Options()
    options.deterministic = False
    return endless(batched).with_options(options)


def parsed_batches(serialized: tf.data.Dataset, workload: Workload) -> tf.data.Dataset:
    return serialized.batch(workload.batch).map(
        lambda batch: parse(batch, workload.data), num_parallel_calls=AUTOTUNE
    )


def parse(serialized: tf.Tensor, data: Data) -> Batch:
    single = serialized.shape.rank == 0
    features = (tf.io.parse_single_example if single else tf.io.parse_example)(
        serialized, _FEATURES
    )
    if data.jpeg:
        return features["x"], features["y"]
    x = tf.io.decode_raw(features["x"], data.dtype)
    return tf.reshape(x, data.shape if single else (-1, *data.shape)), features["y"]
