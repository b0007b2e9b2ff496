"""A Keras `Sequence` over h5py. It is read directly, without the adapter that `fit` adds."""

from __future__ import annotations

import itertools
import multiprocessing
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack

import h5py
import keras
import numpy as np

from benchmarks.readers import Batch
from benchmarks.system import CORES
from benchmarks.workloads import Store

_QUEUE_SIZE = 10  # Keras's default.


class HDF5Sequence(keras.utils.Sequence):
    def __init__(self, store: Store, setup: str) -> None:
        super().__init__()
        file = h5py.File(store.hdf5)
        self._x, self._y = file["x"], file["y"][:]
        self._workload = store.workload
        self._row_by_row = "row by row" in setup
        self._order = np.random.default_rng(0).permutation(store.records)

    def __len__(self) -> int:
        return -(-len(self._order) // self._workload.batch)

    def __getitem__(self, number: int) -> Batch:
        size = self._workload.batch
        indices = np.sort(self._order[number * size : (number + 1) * size])
        x = [self._x[i] for i in indices.tolist()] if self._row_by_row else self._x[indices]
        return np.asarray(x), self._y[indices]


_sequence: HDF5Sequence


def batches(store: Store, setup: str, resources: ExitStack) -> Iterator[Batch]:
    global _sequence  # Forked workers inherit it, as with Keras's `use_multiprocessing`.
    _sequence = HDF5Sequence(store, setup)
    numbers = itertools.cycle(range(len(_sequence)))
    if "processes" not in setup:
        return map(_read, numbers)
    pool = ProcessPoolExecutor(CORES, multiprocessing.get_context("fork"))
    resources.callback(pool.shutdown, cancel_futures=True)
    pool.submit(int).result()  # Starts the workers before the clock.
    return _queued(pool, numbers)


def _queued(pool: ProcessPoolExecutor, numbers: Iterator[int]) -> Iterator[Batch]:
    queue: deque[Future[Batch]] = deque()
    for number in numbers:
        queue.append(pool.submit(_read, number))
        if len(queue) > _QUEUE_SIZE:
            yield queue.popleft().result()


def _read(number: int) -> Batch:
    return _sequence[number]
