"""Pipelines on which tfra has little to gain. None is to run under 0.9 times tf.data's rate.

Run `python -m benchmarks.never_slower [NAME …]`.
"""

from __future__ import annotations

import functools
import sys
import time
import warnings
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

import tfra
from benchmarks import pipeline_data
from benchmarks.pipelines import AUTOTUNE, ROOT, SECONDS, Dataset, photographs, text_folder
from benchmarks.turns import HEADING, by_turns, rate, rate_of_passes, report


def cached_photographs() -> Dataset:
    return photographs().cache().shuffle(1000).prefetch(AUTOTUNE)


def cached_texts() -> Dataset:
    return text_folder().cache().prefetch(AUTOTUNE)


def vectorized_texts() -> Dataset:
    vectorize = keras.layers.TextVectorization(1000, output_sequence_length=100)
    vectorize.adapt(text_folder().take(20).map(lambda text, _: text))
    return text_folder().map(lambda text, label: (vectorize(text), label), AUTOTUNE)


def bad_csv_rows() -> Dataset:
    rows = ("x,y" if n % 100 == 7 else f"{n},{n / 7}" for n in range(200_000))
    if not (path := ROOT / "bad.csv").exists():
        path.write_text("\n".join(rows))
    good = tf.data.experimental.CsvDataset(str(path), [0, 0.0]).ignore_errors()
    return good.batch(256).prefetch(AUTOTUNE)


def bad_records_in_a_map() -> Dataset:
    texts = ["x" if n % 100 == 7 else str(n) for n in range(50_000)]
    numbers = Dataset.from_tensor_slices(texts).map(tf.strings.to_number, AUTOTUNE)
    return numbers.ignore_errors().batch(256).prefetch(AUTOTUNE)


def a_map_that_waits() -> Dataset:
    def wait(number: tf.Tensor) -> tf.Tensor:
        waited = tf.numpy_function(lambda n: time.sleep(0.005) or n, [number], tf.int64)
        return tf.ensure_shape(waited, [])

    return Dataset.range(2000).map(wait, 32, use_unbounded_threadpool=True).batch(32)


def batches_of_one() -> Dataset:
    images = np.random.default_rng(0).random((400, 286, 286, 3), np.float32)
    crops = Dataset.from_tensor_slices(images).map(
        lambda x: tf.image.random_crop(x, [256, 256, 3]), AUTOTUNE
    )
    return crops.shuffle(400).batch(1)


CASES: list[Callable[[], Dataset]] = [
    cached_photographs,
    cached_texts,
    vectorized_texts,
    bad_csv_rows,
    bad_records_in_a_map,
    a_map_that_waits,
    batches_of_one,
]


def first_epoch(make: Callable[[], Dataset]) -> float:
    return rate(make())


def main() -> None:
    warnings.simplefilter("ignore")
    pipeline_data.write(ROOT)
    print(HEADING)
    for make in CASES:
        if sys.argv[1:] and make.__name__ not in sys.argv[1:]:
            continue
        name, makers = (
            make.__name__.replace("_", " "),
            (lambda m=make: tfra.from_dataset(m()), make),
        )
        firsts = by_turns(*(functools.partial(first_epoch, side) for side in makers), turns=3)
        report(f"{name}, first epoch", "tf.data", *firsts, 0.9)
        sides = [side() for side in makers]
        for batches in sides:
            sum(1 for _ in batches)
        laters = by_turns(
            *(functools.partial(rate_of_passes, side, SECONDS) for side in sides), turns=3
        )
        report(f"{name}, later epochs", "tf.data", *laters, 0.9)


if __name__ == "__main__":
    main()
