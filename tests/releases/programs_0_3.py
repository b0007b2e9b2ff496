"""Programs that need release 0.3: translated pipelines, draws, streams and patches."""

import h5py
import keras
import numpy as np
import tensorflow as tf
from jobs.models import arrays
from support import listed, numbers

import tfra

Dataset = tf.data.Dataset


def orders():
    flip, ranges = keras.layers.RandomFlip(seed=1), [Dataset.range(9), Dataset.range(9, 14)]
    images = tfra.from_tensor_slices(np.arange(32, dtype="f4").reshape(8, 2, 2, 1))
    datasets = {
        "draws": numbers(5).map(lambda _: tf.random.uniform([], 0, 99, tf.int32, seed=1)),
        "drawing layer": images.map(flip),
        "buffer": numbers(12).shuffle(seed=0).batch(2).rebatch(2).unbatch().shuffle(4, seed=0),
        "translated": tfra.from_dataset(Dataset.range(20).shuffle(5, seed=1)),
        "merged": tfra.from_dataset(Dataset.sample_from_datasets(ranges, [0.3, 0.7], seed=1)),
        "patches": images.patches((1, 2)).shuffle(seed=0),
        "draws in loops": numbers(2).map(_drawing_in_loops),
        "draws in a dataset": drawing_in_a_dataset(lambda d: d.skip(1)),
    }
    datasets |= _block_shuffles()
    return {name: [listed(each.at_epoch(k)) for k in (0, 2)] for name, each in datasets.items()}


def draw(*_):
    return tf.random.uniform([], 0, 999, tf.int32, seed=1)


def drawing_in_a_dataset(used):
    return numbers(2).map(lambda _: used(Dataset.range(2).map(draw)).batch(9).get_single_element())


def _drawing_in_loops(_):
    return tf.map_fn(lambda _: tf.map_fn(draw, tf.range(2)), tf.range(2))


def _block_shuffles():
    """The default blocks follow the steps between the file and the shuffle."""
    with h5py.File("blocks.h5", "w") as file:
        rows = np.broadcast_to(np.arange(3000, dtype="i2")[:, None], (3000, 2000))
        file.create_dataset("rows", data=rows, chunks=(20, 2000), compression="gzip")
    stored = tfra.HDF5Dataset("blocks.h5", "rows").map(lambda row: row[0])
    steps = {
        "skip": stored.skip(7),
        "take": stored.skip(7).take(2001),
        "shard": stored.shard(2, 1),
        "batch": stored.batch(2, drop_remainder=True),
    }
    shuffles = {name: data.block_shuffle(seed=0) for name, data in steps.items()}
    shuffles["one window"] = numbers(32).block_shuffle(2, 16, seed=0)
    shuffles["sixteen lanes"] = numbers(999).block_shuffle(2, 64, seed=0)
    return {f"blocks, {name}": data.shard(11, 3).take(12) for name, data in shuffles.items()}


def _noisy(x, y):
    return x + tf.random.normal([4]) * [0, 1, 1, 1], y


def _kept(x, _):
    return x[0] < 24 / 128


def _listed_at_random():
    """As Keras's loaders do, with a seed."""
    x, y = arrays(24)
    rows = np.random.default_rng(0).permutation(24)
    pairs = Dataset.from_tensor_slices((rows.astype(str), y[rows])).shuffle(9, seed=1)
    return pairs.map(lambda name, y: (tf.gather(x, tf.strings.to_number(name, tf.int32)), y))


def _frozen():
    return Dataset.from_tensor_slices(arrays(30)).shuffle(30, 1, reshuffle_each_iteration=False)


TRAINED_ON = {
    "loader": lambda: tfra.from_dataset(_listed_at_random().batch(8)),
    "frozen split": lambda: tfra.from_dataset(_frozen().skip(6).shuffle(9).batch(8)),
    "noisy stream": lambda: tfra.from_dataset(
        Dataset.from_tensor_slices(arrays(30)).shuffle(9).map(_noisy).filter(_kept).batch(8)
    ),
}

CORRECTED = {
    "cut": lambda: tfra.from_dataset(
        Dataset.from_tensor_slices(arrays(30)).shuffle(9, seed=1).skip(6).batch(8)
    ),
}
