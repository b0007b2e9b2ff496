"""Programs that need release 0.3: translated pipelines, draws, streams and patches."""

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
    }
    return {name: [listed(each.at_epoch(k)) for k in (0, 2)] for name, each in datasets.items()}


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
