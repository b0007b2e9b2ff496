"""Whole pipelines as their tutorials write them, on tf.data and through `tfra.from_dataset`.

Run `python -m benchmarks.pipelines [NAME …]`.
"""

from __future__ import annotations

import functools
import importlib.util
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfra
from benchmarks import pipeline_data
from benchmarks.turns import HEADING, by_turns, rate_of_passes, report

AUTOTUNE = tf.data.AUTOTUNE
ROOT = Path(".bench/pipelines")
SECONDS = 1.5

Dataset = tf.data.Dataset


def photographs(**options: Any) -> Any:
    load = keras.utils.image_dataset_from_directory
    return load(ROOT / "photos", image_size=(224, 224), verbose=False, **options)


def augmented_photographs() -> Dataset:
    def load(name: tf.Tensor) -> Any:
        image = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(name), 3), [256, 256])
        image = tf.image.random_flip_left_right(tf.image.random_crop(image, [224, 224, 3]))
        return image, tf.strings.split(name, "/")[-2] == "class0"

    names = Dataset.list_files(str(ROOT / "photos/*/*"))
    return names.map(load, AUTOTUNE).batch(32).prefetch(AUTOTUNE)


def text_folder(**options: Any) -> Any:
    return keras.utils.text_dataset_from_directory(ROOT / "reviews", verbose=False, **options)


def time_series(**options: Any) -> Any:
    series = np.random.default_rng(0).random((300_000, 14), np.float32)
    make = keras.utils.timeseries_dataset_from_array
    return make(series, series[:, 1], 120, sampling_rate=6, shuffle=True, batch_size=256, **options)


def windows() -> Dataset:
    series = Dataset.from_tensor_slices(np.random.default_rng(0).random(300_000, np.float32))
    stacks = series.window(31, shift=1, drop_remainder=True).flat_map(lambda each: each.batch(31))
    return stacks.shuffle(1000).map(lambda x: (x[:-1], x[-1])).batch(32).prefetch(1)


def arrays() -> Dataset:
    x = np.random.default_rng(0).integers(0, 256, (60_000, 28, 28), np.uint8)
    pairs = Dataset.from_tensor_slices((x, x[:, 0, 0] % 10))
    return pairs.map(lambda x, y: (tf.cast(x, tf.float32) / 255, y)).shuffle(10_000).batch(64)


def tfrecords() -> Dataset:
    features = {
        "x": tf.io.FixedLenFeature([64], tf.float32),
        "y": tf.io.FixedLenFeature([], tf.int64),
    }
    records = Dataset.list_files(str(ROOT / "records/*")).interleave(
        tf.data.TFRecordDataset, num_parallel_calls=AUTOTUNE
    )
    parsed = records.shuffle(10_000).map(
        lambda x: tf.io.parse_single_example(x, features), AUTOTUNE
    )
    return parsed.batch(256).prefetch(AUTOTUNE)


def tfds_digits() -> Dataset:
    digits = pipeline_data.tfds().builder_from_directory(ROOT / "digits/1.0.0")
    pairs = digits.as_dataset("train", shuffle_files=True, as_supervised=True)
    scaled = pairs.map(lambda x, y: (tf.cast(x, tf.float32) / 255, y), AUTOTUNE)
    return scaled.cache().shuffle(20_000).batch(128).prefetch(AUTOTUNE)


def csv() -> Dataset:
    make = tf.data.experimental.make_csv_dataset
    return make(str(ROOT / "table.csv"), 256, label_name="c0", num_epochs=1)


def lines() -> Dataset:
    text = tf.data.TextLineDataset(str(ROOT / "table.csv")).skip(1)
    return text.shuffle(50_000).batch(64).prefetch(AUTOTUNE)


def fixed_length() -> Dataset:
    def parse(record: tf.Tensor) -> Any:
        row = tf.reshape(tf.io.decode_raw(record, tf.uint8), [3073])
        return tf.transpose(tf.reshape(row[1:], [3, 32, 32]), [1, 2, 0]), row[0]

    records = tf.data.FixedLengthRecordDataset(str(ROOT / "pixels.bin"), 3073)
    return records.shuffle(10_000).map(parse, AUTOTUNE).batch(128).prefetch(AUTOTUNE)


def bucketed_text() -> Dataset:
    text = tf.data.TextLineDataset(str(ROOT / "sentences.txt")).shuffle(20_000)
    words = text.map(lambda x: tf.strings.to_hash_bucket_fast(tf.strings.split([x]).values, 999))
    return words.bucket_by_sequence_length(tf.size, [10, 20], [64] * 3).prefetch(AUTOTUNE)


PIPELINES: list[Callable[..., Any]] = [
    photographs,
    augmented_photographs,
    text_folder,
    time_series,
    windows,
    arrays,
    tfrecords,
    tfds_digits,
    csv,
    lines,
    fixed_length,
    bucketed_text,
]
IN_GRAIN_TOO = (photographs, text_folder, time_series)


def main() -> None:
    warnings.simplefilter("ignore")
    pipeline_data.write(ROOT)
    print(HEADING)
    ratios, slowest = [], 0.0
    for make in (each for each in PIPELINES if each.__name__ in (sys.argv[1:] or [each.__name__])):
        stock = make()
        tfra.from_dataset(stock)  # which indexes the files
        start = time.perf_counter()
        ours = tfra.from_dataset(stock)
        slowest = max(slowest, time.perf_counter() - start)
        sides = [ours, stock]
        if make in IN_GRAIN_TOO and importlib.util.find_spec("grain"):
            sides.append(make(format="grain"))
        for each in sides[:2] if make is tfds_digits else ():
            sum(1 for _ in each)  # Both fill their caches.
        rates = by_turns(
            *(functools.partial(rate_of_passes, side, SECONDS) for side in sides), turns=3
        )
        name = make.__name__.replace("_", " ")
        report(name, "itself on tf.data", rates[0], rates[1], 0.95)
        for theirs in rates[2:]:
            report(name, 'Keras\'s `format="grain"`', rates[0], theirs, None)
        ratios.append(rates[0] / rates[1])
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}× tf.data (target: 5×).")
    print(f"The slowest translation took {slowest:.2f} s (target: under 1 s).")


if __name__ == "__main__":
    main()
