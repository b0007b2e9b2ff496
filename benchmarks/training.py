"""Whether reading slows training: the quickstart's CNN fed by tfra, and by one batch repeated."""

from __future__ import annotations

import statistics
import time
from typing import Any

import keras
import tensorflow as tf

import tfra
from benchmarks import system
from benchmarks.workloads import CLASSES, Store
from examples.common import build_model

# A shared machine drifts by 20% within a second, so 3% shows only over many short turns.
_ROUNDS = 120
_SETTLING_STEPS = 5
_TIMED_STEPS = 15


def step_rates(store: Store) -> dict[str, float]:
    """The steps a second of `model.fit` on each feed, over all its turns."""
    system.preload([store.hdf5])
    records = tfra.HDF5Dataset(store.hdf5, ("x", "label"), backend="native")
    from_file = records.shuffle(seed=0).batch(store.workload.batch, drop_remainder=True)
    feeds = {"tfra": from_file, "memory": tf.data.Dataset.from_tensors(next(iter(from_file)))}
    feeds = {name: feed.repeat().prefetch(tf.data.AUTOTUNE) for name, feed in feeds.items()}
    model = build_model(store.data.shape, CLASSES)
    rates: dict[str, list[float]] = {name: [] for name in feeds}
    for number in range(_ROUNDS):
        for name in sorted(feeds, reverse=number % 2 == 1):
            rates[name].append(_steps_a_second(model, feeds[name]))
    return {name: statistics.harmonic_mean(each) for name, each in rates.items()}


def _steps_a_second(model: keras.Model, feed: tf.data.Dataset) -> float:
    starts: list[float] = []

    def note_start(step: int, logs: Any) -> None:
        starts.append(time.perf_counter())

    clock = keras.callbacks.LambdaCallback(on_train_batch_begin=note_start)
    steps = _SETTLING_STEPS + _TIMED_STEPS + 1
    model.fit(feed, steps_per_epoch=steps, callbacks=[clock], shuffle=False, verbose=0)
    return _TIMED_STEPS / (starts[-1] - starts[_SETTLING_STEPS])
