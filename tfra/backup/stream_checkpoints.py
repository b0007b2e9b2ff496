"""Lets an endless stream resume without replaying all that it has given.

A checkpoint holds the state of tf.data's iterator, and the batches that it had made ahead of
training. It only saves time: if it does not fit this run, the stream is replayed.
"""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

import tfra
from tfra.common.machine import cores
from tfra.common.python_calls import call_python, closed_at_exit
from tfra.common.specs import is_plain
from tfra.common.types import Element
from tfra.compat.building import parsed, serialized
from tfra.compat.iterating import restore_state, saved_state
from tfra.execute.graph import mapped, with_spec

PREFIX = "bookmark."

Arrays = Mapping[str, np.ndarray]


class StreamCheckpoints:
    """Stands between a stream and training. `saved` may have a checkpoint for the first step."""

    def __init__(self, saved: Arrays) -> None:
        self._saved = saved
        self._lock = threading.Lock()
        self._made: collections.deque[list[tf.Tensor]] = collections.deque()  # from `_trained` on
        self._trained = self._given = 0

    def skip(self, batches: tf.data.Dataset, step: int) -> tf.data.Dataset:
        spec = batches.element_spec
        specs = tf.nest.flatten(spec)

        def flat(batch: Element) -> tuple[tf.Tensor, ...]:
            pairs = zip(tf.nest.flatten(batch), specs, strict=True)
            return tuple(leaf if is_plain(own) else serialized(leaf, own) for leaf, own in pairs)

        def restored(given: tuple[tf.Tensor, ...]) -> Element:
            pairs = zip(given[1:], specs, strict=True)
            values = [tensor if is_plain(own) else parsed(tensor, own) for tensor, own in pairs]
            return tf.nest.pack_sequence_as(spec, values)

        # Training may take up all of TensorFlow's own threads while it waits for a batch.
        options = tf.data.Options()
        options.threading.private_threadpool_size = cores()
        self._batches = mapped(batches, flat).with_options(options)
        self._types = [leaf.dtype for leaf in self._batches.element_spec]
        self._trained = self._given = step
        if not self._restore():
            self._iterator = closed_at_exit(iter(self._batches))
            for _ in zip(range(step), self._iterator, strict=False):
                pass

        def fetch() -> list[bool | np.ndarray]:
            return self._next()

        def call(_: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return tuple(call_python(fetch, [], [tf.bool, *self._types], stateful=True))

        given = mapped(tf.data.Dataset.range(1).repeat(), call).take_while(lambda more, *_: more)
        return with_spec(mapped(given, restored), spec, fetch).prefetch(2)

    def note_step(self, trained: int) -> None:
        with self._lock:
            while self._trained < trained and self._made:
                self._made.popleft()
                self._trained += 1

    def arrays(self) -> dict[str, np.ndarray]:
        """The last batch comes after the state, and so shows whether that was restored rightly."""
        with self._lock:
            try:
                state = _as_bytes(saved_state(self._iterator))
            except tf.errors.OpError:  # as for a buffer of over 2 GB
                return {}
            if not self._make_one():
                return {}
            made = [list(map(_as_bytes, batch)) for batch in self._made]
        arrays = {"state": state, "batches": np.array(len(made)), "made_by": _made_by()}
        for number, batch in enumerate(made):
            arrays |= {f"{number}.{leaf}": array for leaf, array in enumerate(batch)}
        return {PREFIX + name: array for name, array in arrays.items()}

    def _restore(self) -> bool:
        saved = {name.removeprefix(PREFIX): array for name, array in self._saved.items()}
        if not np.array_equal(saved.get("made_by", ()), _made_by()):
            return False
        self._iterator = closed_at_exit(iter(self._batches))
        with contextlib.suppress(tf.errors.OpError, KeyError):
            *made, expected = (
                [saved[f"{number}.{leaf}"] for leaf in range(len(self._types))]
                for number in range(int(saved["batches"]))
            )
            restore_state(self._iterator, _from_bytes(saved["state"], tf.variant))
            self._made.extend(list(map(_from_bytes, batch, self._types)) for batch in made)
            if self._make_one() and _is_same_batch(self._made[-1], expected):
                return True
        self._made.clear()
        return False

    def _make_one(self) -> bool:
        if (batch := next(self._iterator, None)) is not None:
            self._made.append(list(batch))
        return batch is not None

    def _next(self) -> list[bool | np.ndarray]:
        """Whether there is another batch, and its tensors."""
        with self._lock:
            if self._given == self._trained + len(self._made) and not self._make_one():
                return [False, *(np.empty(0, dtype.as_numpy_dtype) for dtype in self._types)]
            self._given += 1
            batch = self._made[self._given - self._trained - 1]
        arrays = [np.asarray(tensor.numpy(), tensor.dtype.as_numpy_dtype) for tensor in batch]
        return [True, *arrays]


def _is_same_batch(batch: list[tf.Tensor], saved: list[np.ndarray]) -> bool:
    pairs = zip(batch, saved, strict=True)
    return all(np.array_equal(_as_bytes(tensor), array) for tensor, array in pairs)


def _made_by() -> np.ndarray:
    """What the shape of the graph, and so that of its state, depends on."""
    return np.array([tfra.__version__, tf.__version__, str(cores())])


def _as_bytes(tensor: tf.Tensor) -> np.ndarray:
    return np.frombuffer(tf.io.serialize_tensor(tensor).numpy(), np.uint8)


def _from_bytes(array: np.ndarray, dtype: tf.DType) -> tf.Tensor:
    return tf.io.parse_tensor(array.tobytes(), dtype)
