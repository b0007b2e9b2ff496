"""Keras sequences, whose epoch hooks may reorder them."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.plan.permutation import scramble
from tfra.plan.randomness import ENDLESS_LAPS, Randomness
from tfra.plan.requests import Request, Requests
from tfra.sources.digests import digest_tensors
from tfra.sources.items import ItemSource, read_item
from tfra.tf_private.building import has_global_seed

_HOOKS = ("on_epoch_end", "on_epoch_begin")
_ANY_EPOCH = -1
_GLOBAL_GENERATORS = threading.Lock()


class SequenceSource(ItemSource):
    gives_batches = True

    def __init__(self, sequence: Any, length: int, spec: Any, workers: int) -> None:
        # The key is a constant, so that processes agree without talking, as under Horovod.
        randomness = Randomness("from_sequence", seed=0, upstream=0)
        self._epochs = _Epochs(sequence, length, randomness.key)
        if self._epochs.hooks:
            self.randomness = randomness
        super().__init__(sequence, length, spec, workers)

    @property
    def request_size(self) -> int:
        return self._workers

    def probe(self) -> str:
        with self._epochs.lock, _seeded(self._epochs.key):  # Or random augmentation would differ.
            return digest_tensors(read_item(self._items, 0)) if self.length else ""

    @property
    def starts_at_random(self) -> bool:  # type: ignore[override]
        classes = type(self._items).__mro__
        makers = (getattr(vars(each).get("__init__"), "__code__", None) for each in classes)
        calls_hook = any("on_epoch_end" in code.co_names for code in makers if code)
        shuffles_lazily = hasattr(self._items, "index_array")  # Keras's image iterators
        return (calls_hook or shuffles_lazily) and not has_global_seed()

    def settle(self) -> None:
        if not self.settled:
            self._epochs.reorder_before_first()
        self.settled = True

    @contextmanager
    def held_still(self) -> Iterator[None]:
        self._epochs.is_held = True
        try:
            yield
        finally:
            self._epochs.is_held = False

    def _reader(self) -> Callable[..., Any]:
        epochs, fetch = self._epochs, self._fetch

        def read(indices: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
            runs = np.split(np.arange(len(indices)), np.flatnonzero(np.diff(wanted)) + 1)
            stacks = []
            with epochs.lock:
                for run in runs:
                    epochs.go_to(int(wanted[run[0]]) if len(run) else _ANY_EPOCH)
                    stacks.append(fetch(indices[run]))
            return [np.concatenate(pieces) for pieces in zip(*stacks, strict=True)]

        return read

    def _arguments(self, requests: Requests, asked: Request) -> tuple[tf.Tensor, ...]:
        if self.randomness is None or requests.peeking:
            return asked.position, tf.zeros_like(asked.position) + _ANY_EPOCH
        return asked.position, requests.epochs(self.randomness, asked)


class _Epochs:
    """Brings a sequence to an epoch by running its hooks, always with the same random numbers."""

    def __init__(self, sequence: Any, length: int, key: int) -> None:
        self._sequence, self._length, self.key = sequence, length, key
        self.hooks = [name for name in _HOOKS if _is_overridden(sequence, name)]
        self.lock = threading.Lock()
        self.is_held = False
        self._current: int | None = None

    def reorder_before_first(self) -> None:
        """Many sequences call the hook from `__init__`, where nothing seeds it."""
        with self.lock:
            if self._current is None and "on_epoch_end" in self.hooks:
                self._run(-1, ["on_epoch_end"])

    def go_to(self, epoch: int) -> None:
        if epoch == _ANY_EPOCH or self.is_held:
            return
        if self._current is None:
            self._run(0, [name for name in self.hooks if name == "on_epoch_begin"])
            self._current = 0
        if epoch < self._current:
            raise ValueError(
                f"{type(self._sequence).__name__} is at epoch {self._current} and cannot go back "
                f"to {epoch}, because its hooks change it. Read it one pass at a time, and shuffle "
                "before `repeat`."
            )
        # A pass after an endless one starts far ahead. The epochs between never were.
        for reached in range(max(self._current + 1, epoch - epoch % ENDLESS_LAPS), epoch + 1):
            self._run(reached, self.hooks)
            self._current = reached

    def _run(self, epoch: int, hooks: list[str]) -> None:
        with _seeded(scramble(self.key) + epoch):
            for name in hooks:
                getattr(self._sequence, name)()
        if (length := batches_in(self._sequence)) != self._length:
            raise ValueError(
                f"{type(self._sequence).__name__} changed its length from {self._length} to "
                f"{length} between epochs. tfra needs it to stay the same."
            )


def batches_in(sequence: Any) -> int:
    """A `PyDataset` may give `num_batches` in place of a length."""
    count = len(sequence) if hasattr(sequence, "__len__") else sequence.num_batches
    if count is None:
        raise ValueError(
            f"{type(sequence).__name__} is endless, and tfra needs the length of an epoch. Return "
            "it from `num_batches`, and call `repeat()` on the dataset."
        )
    return int(count)


def _is_overridden(sequence: Any, name: str) -> bool:
    hook = getattr(sequence, name, None)
    home = getattr(hook, "__module__", None) or ""
    # Keras's base classes have hooks that do nothing. Its legacy image iterators have real ones.
    return hook is not None and not home.endswith(("py_dataset_adapter", "utils.data_utils"))


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with _GLOBAL_GENERATORS:
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(scramble(seed))
        np.random.seed(divmod(scramble(seed), 2**32))
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
