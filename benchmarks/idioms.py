"""Scripts as people write them, beside hand-batched ones and tf.data's.

Run `python -m benchmarks.idioms`.
"""

from __future__ import annotations

import functools
import gc
from pathlib import Path
from typing import Any

import keras
import psutil
import tensorflow as tf

import tfra
from benchmarks import measure, system
from benchmarks.readers.tfrecord import parse
from benchmarks.turns import HEADING, by_turns, rate, report
from benchmarks.workloads import SHUFFLE_BUFFER, WORKLOADS, Store

AUTOTUNE = tf.data.AUTOTUNE


def main() -> None:
    standard, jpeg = _stored("standard", 0.5), _stored("jpeg", 0.25)
    print(HEADING)
    _maps(standard)
    _parsing(standard)
    _decoding(jpeg)
    _caches(standard)
    _first_epochs_of_caches(standard)
    _draws()


def _stored(workload: str, scale: float) -> Store:
    store = Store(WORKLOADS[workload], Path(".bench").resolve(), scale)
    for name in ("hdf5", "tfrecord"):
        if not store.folder(name).exists():
            measure.write_format(store, name)
        system.preload(store.files(name))
    return store


def _best(*pipelines: list[Any]) -> list[float]:
    """For each list of set-ups, the rate of the fastest."""
    fastest = [max(each, key=lambda batches: rate(batches, 1)) for each in pipelines]
    return by_turns(*(functools.partial(rate, each, 2) for each in fastest))


def _scale(x: tf.Tensor, y: tf.Tensor) -> Any:
    return x / 255, tf.one_hot(y % 10, 10)


def _maps(store: Store) -> None:
    data = tfra.HDF5Dataset(store.hdf5, ("x", "y")).shuffle()
    by_hand = [data.batch(256).map(_scale, calls) for calls in (None, AUTOTUNE)]
    rates = _best([data.map(_scale).batch(256)], by_hand)
    report("`map(scale and one_hot).batch(256)`", "batched by hand", *rates, 0.8)


def _parsing(store: Store) -> None:
    names, parsed = list(map(str, store.files("tfrecord"))), lambda x: parse(x, store.data)
    ours, stock = tfra.TFRecordDataset(names), tf.data.TFRecordDataset(names)
    written, by_hand, theirs = _best(
        [ours.map(parsed).shuffle(SHUFFLE_BUFFER).batch(256)],
        [ours.shuffle().batch(256).map(parsed, calls) for calls in (None, AUTOTUNE)],
        [stock.map(parsed, n).shuffle(SHUFFLE_BUFFER).batch(256) for n in (None, AUTOTUNE)],
    )
    report("TFRecords parsed one by one", "batched by hand", written, by_hand, 0.7)
    report("TFRecords parsed one by one", "the same on tf.data", written, theirs, 6)


def _decoding(store: Store) -> None:
    def decode(x: tf.Tensor, y: tf.Tensor) -> Any:
        return tf.ensure_shape(tf.io.decode_jpeg(x, channels=3), store.data.shape), y

    names, parsed = list(map(str, store.files("tfrecord"))), lambda x: parse(x, store.data)
    ours, stock = (
        tfra.TFRecordDataset(names).shuffle(),
        tf.data.TFRecordDataset(names).shuffle(1000),
    )
    calls = 4 * system.CORES  # Left to AUTOTUNE, a pass at times stays on one core.
    theirs = [
        stock.map(lambda x: decode(*parsed(x)), calls),
        stock.batch(64).map(parsed).unbatch().map(decode, calls, deterministic=False),
    ]
    rates = _best(
        [ours.map(parsed).map(decode, AUTOTUNE).batch(64)],
        [each.batch(64).prefetch(AUTOTUNE) for each in theirs],
    )
    report("JPEGs decoded in a map", "tf.data's best", *rates, 1)


def _caches(store: Store) -> None:
    names, parsed = list(map(str, store.files("tfrecord"))), lambda x: parse(x, store.data)
    pipelines, sizes = [], []
    for source in (tfra.TFRecordDataset, tf.data.TFRecordDataset):
        gc.collect()
        before = _memory()
        pipelines.append(source(names).map(parsed).cache().shuffle(SHUFFLE_BUFFER).batch(256))
        rate(pipelines[-1])
        sizes.append(_memory() - before)
    rates = _best([pipelines[0]], [pipelines[1], pipelines[1].prefetch(AUTOTUNE)])
    report("`cache().shuffle(n).batch(256)`, later epochs", "the same on tf.data", *rates, 2)
    print(f"\nThe cache takes {sizes[0] / 1e6:,.0f} MB, and tf.data's {sizes[1] / 1e6:,.0f} MB.")


def _first_epochs_of_caches(store: Store) -> None:
    names = list(map(str, store.files("tfrecord")))[:1]

    def tokens(of: Any) -> Any:
        varying = of.Dataset.range(30_000).map(lambda n: (tf.range(n % 30), n))
        return varying.cache().padded_batch(32)

    def parsed(of: Any) -> Any:
        return of.TFRecordDataset(names).map(lambda x: parse(x, store.data)).cache().batch(256)

    for case, make in (("small elements of varying length", tokens), ("parsed records", parsed)):
        rates = by_turns(*(lambda of=of, make=make: rate(make(of)) for of in (tfra, tf.data)))
        report(f"`cache()`, first epoch, {case}", "the same on tf.data", *rates, 0.8)


def _draws() -> None:
    def augment(x: tf.Tensor, y: tf.Tensor) -> Any:
        x = tf.image.random_crop(tf.pad(x, [[4, 4], [4, 4], [0, 0]]), [32, 32, 3])
        return tf.image.random_brightness(tf.image.random_flip_left_right(x), 0.2), y

    flip = keras.layers.RandomFlip()
    arrays = tf.random.uniform([20_000, 32, 32, 3]), tf.range(20_000)
    ours, stock = (of.from_tensor_slices(arrays) for of in (tfra.Dataset, tf.data.Dataset))
    for case, function in (
        ("`tf.image.random_*`", augment),
        ("a Keras layer", lambda x, y: (flip(x), y)),
    ):
        theirs = [stock.map(function, n).batch(128).prefetch(AUTOTUNE) for n in (None, AUTOTUNE)]
        rates = _best([ours.map(function).batch(128)], theirs)
        report(f"{case} in a map", "tf.data's best", *rates, 1)


def _memory() -> int:
    """tfra's cache is a file in memory, which the system counts as shared."""
    return system.anonymous_bytes() + psutil.virtual_memory().shared


if __name__ == "__main__":
    main()
