"""Seeding the global generators for one thread."""

import random
import threading

import keras
import numpy as np
import pytest

import tfra
from tfra.compat.numpy_private import set_global_lock
from tfra.sources import global_generators
from tfra.sources.global_generators import seeded


def test_numpy_takes_the_lock_that_it_is_given_and_draws_on():
    class Counting:
        count = 0

        def __enter__(self):
            self.count += 1

        def __exit__(self, *error):
            pass

    np.random.seed(0)
    drawn, lock, generator = [np.random.normal()], Counting(), np.random.get_bit_generator()
    set_global_lock(lock)
    try:
        lock.count = 0
        drawn.append(np.random.normal())
        assert lock.count == 1
    finally:
        set_global_lock(generator.lock)
    assert np.random.get_bit_generator() is generator
    assert drawn == np.random.RandomState(0).normal(size=2).tolist()


def test_nothing_stays_patched(monkeypatch):
    class Shuffling(keras.utils.PyDataset):
        num_batches, order = 2, (0, 1)

        def __getitem__(self, index):
            return np.array([self.order[index]])

        def on_epoch_end(self):
            self.order = np.random.permutation(2)

    functions = random.random, random.seed, np.random.seed
    data = tfra.from_sequence(Shuffling())
    assert len(list(data.repeat(3))) == 6
    assert functions == (random.random, random.seed, np.random.seed)
    monkeypatch.setattr(
        global_generators._GeneratorLock, "__enter__", lambda _: pytest.fail("patched")
    )
    np.random.rand()


def test_a_draw_that_has_begun_takes_nothing_from_the_seeded_thread():
    has_begun, is_seeded, drawn = threading.Event(), threading.Event(), []

    class Slow:
        def __array__(self, *arguments, **options):  # NumPy has picked up its lock by now.
            has_begun.set()
            is_seeded.wait(0.2)
            return np.zeros(1)

    np.random.seed(0)
    thread = threading.Thread(target=lambda: drawn.extend(np.random.normal(Slow())))
    thread.start()
    assert has_begun.wait(60)
    with seeded(1):
        is_seeded.set()
        thread.join(60)
    assert drawn == [np.random.RandomState(0).normal()]
