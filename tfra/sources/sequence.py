"""Keras sequences, whose epoch hooks may reorder them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.scramble import ENDLESS_EPOCHS, scramble
from tfra.common.types import Element, Spec
from tfra.compat.building import has_global_seed
from tfra.sources.backends import Read
from tfra.sources.digests import digest_tensors
from tfra.sources.global_generators import seeded
from tfra.sources.item_types import read_item
from tfra.sources.items import ItemReader

ANY_EPOCH = -1
_HOOKS = ("on_epoch_end", "on_epoch_begin")


class SequenceReader(ItemReader):
    """`read` takes the indices, and the epoch that each is wanted in. `key` seeds the hooks."""

    gives_batches = True

    def __init__(self, sequence: Any, length: int, spec: Spec, workers: int, key: int) -> None:
        self._epochs = _Epochs(sequence, length, key)
        self.has_hooks = bool(self._epochs.hooks)
        self.start_is_seeded = False
        in_processes = workers > 1 and bool(getattr(sequence, "use_multiprocessing", False))
        super().__init__(sequence, length, spec, workers, in_processes)
        self._epochs.on_change = self.callers.note_change

    def first_item_digest(self) -> str:
        """It should be the same in every process, but nothing can insist on that."""
        if not self.length:
            return ""
        return digest_tensors(self._first_item())

    def first_item_digests(self) -> list[str]:
        """The same for each of its tensors."""
        if not self.length:
            return []
        return list(map(digest_tensors, tf.nest.flatten(self._first_item())))

    def _first_item(self) -> Element:
        with self._epochs.lock, seeded(self._epochs.key):  # Or random augmentation would differ.
            return read_item(self.items, 0)

    @property
    def starts_at_random(self) -> bool:
        """Whether its first order is likely to differ in the next run."""
        classes = type(self.items).__mro__
        makers = (getattr(vars(base).get("__init__"), "__code__", None) for base in classes)
        calls_hook = any("on_epoch_end" in code.co_names for code in makers if code)
        shuffles_lazily = hasattr(self.items, "index_array")  # Keras's image iterators
        return (calls_hook or shuffles_lazily) and not has_global_seed()

    def seed_start(self) -> None:
        """Tries to give every process the same first order."""
        if not self.start_is_seeded:
            self._epochs.reorder_before_first()
        self.start_is_seeded = True

    def _calling(self, fetch: Read) -> Read:
        epochs = self._epochs

        def read(indices: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
            runs = np.split(np.arange(len(indices)), np.flatnonzero(np.diff(wanted)) + 1)
            stacks = []
            with epochs.lock:
                for run in runs:
                    epochs.go_to(int(wanted[run[0]]) if len(run) else ANY_EPOCH)
                    stacks.append(fetch(indices[run]))
            return [np.concatenate(pieces) for pieces in zip(*stacks, strict=True)]

        return read


class _Epochs:
    """Brings a sequence to an epoch by running its hooks, always with the same random numbers."""

    def __init__(self, sequence: Any, length: int, key: int) -> None:
        self._sequence = sequence
        self._length = length
        self.key = key
        self.hooks = [name for name in _HOOKS if _is_overridden(sequence, name)]
        self.lock = threading.Lock()
        self.on_change: Callable[[], None] = lambda: None
        self._current: int | None = None

    def reorder_before_first(self) -> None:
        """Many sequences call the hook from `__init__`, where nothing seeds it."""
        with self.lock:
            if self._current is None and "on_epoch_end" in self.hooks:
                self._run(-1, ["on_epoch_end"])

    def go_to(self, epoch: int) -> None:
        if epoch == ANY_EPOCH:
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
        for reached in range(max(self._current + 1, epoch - epoch % ENDLESS_EPOCHS), epoch + 1):
            self._run(reached, self.hooks)
            self._current = reached

    def _run(self, epoch: int, hooks: list[str]) -> None:
        self.on_change()
        with seeded(scramble(self.key) + epoch):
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
