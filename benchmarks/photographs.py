"""Folders of photographs and texts, with augmentation and caches, beside tf.data.

Run `python -m benchmarks.photographs [rates] [memory] [fit]`.
"""

from __future__ import annotations

import functools
import importlib.util
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

import tfra
from benchmarks import pipeline_data
from benchmarks.pipelines import ROOT, photographs, text_folder
from benchmarks.system import PeakMemory
from benchmarks.turns import HEADING, by_turns, rate, rate_after_the_start, rate_of_passes, report

AUTOTUNE = tf.data.AUTOTUNE
FOLDER = ROOT / "kept"
SECONDS = 3

Make = Callable[[], tf.data.Dataset]


def augmented() -> tf.data.Dataset:
    layers = keras.layers
    augment = keras.Sequential(
        [layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomZoom(0.1)]
    )
    return photographs().map(lambda x, y: (augment(x), y), AUTOTUNE).prefetch(AUTOTUNE)


def later_epochs(batches: Any) -> Callable[[], float]:
    """After one that is not timed."""
    rate(batches)
    return functools.partial(rate_of_passes, batches, SECONDS)


def compare_later(case: str, ours: Any, stock: Any, target: float) -> None:
    report(case, "tf.data", *by_turns(later_epochs(ours), later_epochs(stock), turns=3), target)


def compare_first(case: str, ours: Make, stock: Make, target: float) -> None:
    def first_epoch(timer: Callable[[Any], float], make: Make) -> float:
        shutil.rmtree(FOLDER, ignore_errors=True)
        return timer(make())

    for title, timer, goal in (
        (case, rate, target),
        ("the same, from its first batch", rate_after_the_start, None),
    ):
        sides = (functools.partial(first_epoch, timer, make) for make in (ours, stock))
        report(title, "tf.data", *by_turns(*sides, turns=3), goal)


def rates() -> None:
    print(HEADING)
    ours = tfra.from_dataset
    compare_later("photographs", ours(photographs()), photographs(), 0.9)
    for cache, place in ((True, "in memory"), (FOLDER, "in a folder")):

        def cached(cache: Any = cache) -> Any:
            return ours(photographs(), cache=cache)

        compare_first(f"cached {place}, first epoch", cached, photographs, 0.8)
        compare_later(f"cached {place}, later epochs", cached(), photographs(), 5)
    compare_later("with flip, rotation and zoom", ours(augmented()), augmented(), 3)
    compare_later("the same, cached in memory", ours(augmented(), cache=True), augmented(), 5)
    compare_later("a folder of texts", ours(text_folder()), text_folder(), 2.5)
    if importlib.util.find_spec("grain"):
        grain = functools.partial(rate, photographs(format="grain"), SECONDS)
        both = by_turns(later_epochs(ours(photographs(), cache=True)), grain, turns=3)
        report("cached in memory, later epochs", 'Keras\'s `format="grain"`', *both, None)


SET_UPS: dict[str, Make] = {
    "tf.data": augmented,
    "tfra": lambda: tfra.from_dataset(augmented()),
    "tfra with `cache=True`": lambda: tfra.from_dataset(augmented(), cache=True),
}


def memory() -> None:
    """Each in a process of its own."""
    for name in SET_UPS:
        command = [sys.executable, "-m", "benchmarks.photographs", "--peak-of", name]
        subprocess.run(command, check=True, timeout=600)


def print_peak(name: str) -> None:
    batches = SET_UPS[name]()
    with PeakMemory() as memory:
        for _ in range(2):
            rate(batches)
    peak = memory.bytes
    print(f"{name}: two epochs of augmented photographs add at most {peak / 1e6:,.0f} MB.")


def fit() -> None:
    layers = keras.layers
    convolutions = [
        layers.Conv2D(8, 4, 4, activation="relu"),
        layers.Conv2D(16, 3, 2, activation="relu"),
    ]
    steps = [layers.Rescaling(1 / 255), *convolutions, layers.GlobalAveragePooling2D()]
    model = keras.Sequential([*steps, layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    one_batch = tf.data.Dataset.from_tensors(next(iter(augmented()))).repeat(len(augmented()))
    for name, make in (SET_UPS | {"the model alone": lambda: one_batch}).items():
        batches, seconds = make(), []
        for _ in range(3):
            start = time.perf_counter()
            model.fit(batches, shuffle=False, verbose=0)
            seconds.append(time.perf_counter() - start)
        print(f"{name}: a later epoch of `fit` takes {min(seconds[1:]):.2f} s.")


def main() -> None:
    warnings.simplefilter("ignore")
    pipeline_data.write(ROOT)
    if sys.argv[1:2] == ["--peak-of"]:
        return print_peak(sys.argv[2])
    for part in (rates, memory, fit):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
    shutil.rmtree(FOLDER, ignore_errors=True)


if __name__ == "__main__":
    main()
