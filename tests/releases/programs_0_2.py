"""Programs that use what release 0.2 added, and that both it and today's code run."""

import contextlib
import glob
import os
import time
from unittest import mock

import h5py
import keras
import numpy as np
import tensorflow as tf
from jobs.models import arrays
from support import listed, numbers

import tfra

HERE = "/proc/self/cwd"
"""The same path in any folder, so that the cache's keys are the same too."""


def orders():
    data, groups = numbers(60), np.arange(60) // 4 % 11
    datasets = {
        "block shuffle": numbers(300).block_shuffle(4, 8, seed=0).take(40),
        "groups": data.split([0.7, 0.3], seed=1, groups=groups)[1],
        "stratified groups": data.split([0.5, 0.5], groups=groups, stratify=groups % 2)[0],
        "stable": data.split([0.7, 0.3], stable=True)[1],
        "stable groups": data.split([0.6, 0.4], stable=True, groups=groups)[1],
        "in order": data.split([0.8, 0.2], shuffle=False, gap=3)[1],
        "fold": data.kfold(3, seed=2)[1][0],
        "within": data.sliding_windows(3, within=groups).shuffle(seed=0).take(9),
        "enumerated": tfra.Dataset.range(3, 50, 2).enumerate().cache().shuffle(seed=0),
        "layers": tfra.from_tensor_slices(arrays(3)).random_map(_noise(), seed=0),
    }
    streams = {
        "filtered": data.filter(lambda n: n % 3 > 0).map(lambda n: -n).shuffle(5, seed=0),
        "repeated": data.take(9).shuffle(seed=0).filter(lambda n: n > 2).repeat().take(20),
    }
    fixed = {name: [listed(each.at_epoch(k)) for k in (0, 2)] for name, each in datasets.items()}
    return fixed | {name: listed(each) for name, each in streams.items()}


def _noise():
    layers = [keras.layers.GaussianNoise(0.1, seed=seed) for seed in (1, 2)]
    return keras.Sequential([keras.Input(batch_shape=(4,)), *layers])


def write_training_files(folder):
    x, y = arrays(24)
    for number, rows in enumerate(np.split(x, [5, 14])):
        with tf.io.TFRecordWriter(str(folder / f"part-{number}")) as writer:
            for row in rows:
                writer.write(row.tobytes())
    with h5py.File(folder / "packed.nc", "w") as file:
        file["x"], file["y"] = x, y
        file["x"].attrs["add_offset"] = np.float32(1 / 1024)


def _parsed(record):
    return tf.reshape(tf.io.decode_raw(record, tf.float32), [4]), np.int64(1)


def _records():
    return tfra.from_tensor_slices(arrays(24))


def _interleaved(**options):
    return tfra.list_files("part-*", **options).interleave(tfra.TFRecordDataset, 2).map(_parsed)


def _with_layers():
    noisy = _records().random_map(_noise(), seed=0)
    return tfra.zip(noisy, _records()).map(lambda a, b: (b[0] + a[0] * [0, 1, 1, 1], b[1]))


TRAINED_ON = {
    "block shuffle": lambda: _records().block_shuffle(2, 4).batch(8),
    "grouped": lambda: (
        _records().split([0.8, 0.2], groups=np.arange(24) // 2)[0].cache().shuffle().batch(8)
    ),
    "from epoch": lambda: _records().shuffle(seed=0).batch(8).from_epoch(2),
    "layers": lambda: _with_layers().shuffle(seed=0).batch(8),
    "names and records": lambda: _interleaved().shuffle(9).batch(8),
    "split of files": lambda: _interleaved(shuffle=False).split([0.8, 0.2])[0].shuffle().batch(8),
}

CORRECTED = {
    "buffer of one": lambda: _records().split([0.8, 0.2], seed=None)[0].shuffle(1).batch(8),
    "names alone": lambda: _interleaved(seed=0).batch(8),
    "packed": lambda: tfra.HDF5Dataset("packed.nc", ("x", "y")).shuffle().batch(8),
}
"""A later release gives these another order or other values."""


def write_stored_files(folder):
    with h5py.File(folder / "staged.h5", "w") as file:
        file.create_dataset("x", data=arrays(40)[0], chunks=(8, 4), compression="gzip")
        file["names"] = np.array([f"n{n}" for n in range(40)], object)
    np.save(folder / "staged.npy", arrays(40)[1])
    with tf.io.TFRecordWriter(str(folder / "staged.tfrecord")) as writer:
        for n in range(70):
            writer.write(b"r" * (n % 5) + bytes([n]))


STORED = {
    "staged.h5": lambda: tfra.HDF5Dataset(f"{HERE}/staged.h5", ("x", "names"), stage=True),
    "staged.npy": lambda: tfra.NpyDataset(f"{HERE}/staged.npy", stage=True),
    "staged.tfrecord": lambda: tfra.TFRecordDataset(f"{HERE}/staged.tfrecord", stage=True),
    "cached": lambda: tfra.NpyDataset(f"{HERE}/staged.npy").map(tf.as_string).cache("kept"),
}


@contextlib.contextmanager
def timeless_files():
    """A checkout gives files new times, which would make every old entry look out of date."""
    for name in glob.glob("staged.*"):
        os.utime(name, (time.time(), 10**9))
    stat = os.stat

    def without_ctime(*args, **kwargs):
        _, (fields, more) = stat(*args, **kwargs).__reduce__()
        return os.stat_result(fields, more | {"st_ctime_ns": 0})

    with mock.patch("os.stat", without_ctime):
        yield
