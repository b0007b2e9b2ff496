"""The measurements at scale. Each is meant to be the only thing that its process does."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np

import tfra
from benchmarks import system
from benchmarks.checks import WrongRecordsError

BATCH = 256
_BATCHES_A_PASS = 1000


def start_tensorflow() -> None:
    """Starts TensorFlow's runtime, so that its time and memory are not counted as tfra's."""
    import tensorflow as tf

    list(tf.data.Dataset.range(8).batch(2).map(tf.square, num_parallel_calls=2).prefetch(1))


def startup(path: Path) -> tuple[float, int]:
    """Seconds from a cold file to its first batch, and peak memory over many more batches."""
    system.evict([path])
    with system.PeakMemory() as memory:
        start = time.perf_counter()
        batches = iter(_shuffled(path).batch(BATCH).take(_BATCHES_A_PASS))
        next(batches)
        seconds = time.perf_counter() - start
        for _ in batches:
            pass
    return seconds, memory.bytes


def resume(path: Path, position: int) -> float:
    """Seconds from a cold file to the batch that starts at `position` of a shuffled epoch."""
    system.evict([path])
    start = time.perf_counter()
    epoch = _shuffled(path).at_epoch(3)
    x, _ = next(iter(epoch.skip(position).batch(BATCH)))
    seconds = time.perf_counter() - start
    if not np.array_equal(x, epoch[list(range(position, position + BATCH))][0]):
        raise WrongRecordsError(f"the batch after skip({position}) is not the one at that position")
    return seconds


def balance(path: Path) -> tuple[float, int]:
    """Seconds and peak memory from a cold column of labels to the first balanced batch."""
    system.evict([path])
    with system.PeakMemory() as memory:
        start = time.perf_counter()
        records, labels = (tfra.HDF5Dataset(path, names) for names in (("x", "y"), "y"))
        next(iter(records.balance(labels, seed=0).batch(BATCH)))
        seconds = time.perf_counter() - start
    return seconds, memory.bytes


def _shuffled(path: Path) -> tfra.Dataset:
    return tfra.HDF5Dataset(path, ("x", "y"), backend="native").shuffle(seed=0)
