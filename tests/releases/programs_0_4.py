"""Programs that need release 0.4: tf.data's buffers, loaders' records, filled caches, Parquet."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from jobs.models import arrays
from support import listed

import tfra
from releases.programs_0_2 import HERE
from releases.programs_0_3 import drawing_in_a_dataset

Dataset = tf.data.Dataset


def orders():
    loader = tfra.from_dataset(Dataset.range(20).shuffle(5, seed=1).batch(4))
    stream = Dataset.range(6).flat_map(Dataset.range).shuffle(3, seed=1)
    datasets = {
        "kept buffer": tfra.from_dataset(Dataset.range(20).shuffle(5, seed=1).enumerate()),
        "shuffled cut": tfra.from_dataset(Dataset.range(20).shuffle(5, seed=1).take(9)),
        "part of a loader": loader.split([0.6, 0.4])[1],
        "filled cache": tfra.from_dataset(stream, cache=True),
        "patches at the edge": tfra.from_tensor_slices(np.arange(14).reshape(2, 7)).patches((3,)),
        "draws in a repeated dataset": drawing_in_a_dataset(lambda d: d.repeat(2)),
        "draws in a dataset that is used twice": drawing_in_a_dataset(
            lambda d: d.concatenate(d.skip(1))
        ),
    }
    return {name: [listed(data.at_epoch(k)) for k in (0, 2)] for name, data in datasets.items()}


def write_table(path):
    x, y = arrays(24)
    columns = {"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 4), "y": y}
    columns |= {"tags": [["a", "é"][: n % 3] for n in range(24)], "age": [None, 5] * 12}
    pq.write_table(pa.table(columns), path, row_group_size=4)


def _table():
    write_table("rows.parquet")
    return tfra.ParquetDataset("rows.parquet", ("x", "y"))


def _records():
    return Dataset.from_tensor_slices(arrays(24))


TRAINED_ON = {
    "parquet": lambda: _table().shuffle().batch(8),
    "row groups": lambda: _table().block_shuffle(window=3).batch(8),
    "kept buffer": lambda: tfra.from_dataset(
        _records().shuffle(9, seed=1).enumerate().map(lambda _, record: record).batch(8)
    ),
    "filled cache": lambda: tfra.from_dataset(
        _records()
        .batch(3)
        .flat_map(lambda *rows: Dataset.from_tensor_slices(rows))
        .shuffle(9)
        .batch(8),
        cache=True,
    ),
}

STORED = {
    "staged.parquet": lambda: tfra.ParquetDataset(
        f"{HERE}/staged.parquet", defaults={"age": -1}, stage=True
    )
}
