"""How the workers of a strategy tell each other things. Every worker must make the same calls."""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfra.common.messages import warn
from tfra.common.types import Json

_MULTI_WORKER = (
    tf.distribute.MultiWorkerMirroredStrategy,
    tf.distribute.experimental.MultiWorkerMirroredStrategy,
)
_PIECE_BYTES = 64 << 20
_WARNED: weakref.WeakKeyDictionary[tf.distribute.Strategy, set[str]] = weakref.WeakKeyDictionary()


class Cluster:
    """Worker 0 is the chief. Under any other strategy, or none, it is alone."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        self.replicas = strategy.num_replicas_in_sync
        self.size = 1
        self.index = 0
        if isinstance(strategy, _MULTI_WORKER):
            numbers = strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group
            )
            own = strategy.experimental_local_results(numbers)
            self.size = self.replicas // len(own)
            self.index = int(own[0]) // len(own)

    def any(self, flag: bool) -> bool:
        return bool(self._sum(np.array([flag], np.int64)))

    def wait_for_all(self) -> None:
        self.any(False)

    def exchange(self, value: Json) -> list[Json]:
        """Each worker's value, which is plain JSON."""
        return [json.loads(text) for text in self._exchange(json.dumps(value).encode())]

    def broadcast(self, data: bytes, sender: int) -> bytes:
        own = data if sender == self.index else b""
        starts = range(0, self.exchange(len(own))[sender], _PIECE_BYTES)
        return b"".join(self._exchange(own[at : at + _PIECE_BYTES])[sender] for at in starts)

    def _exchange(self, data: bytes) -> list[bytes]:
        """Each worker fills its own stretch of a buffer of zeros, and the buffers are added."""
        sizes = np.zeros(self.size, np.int64)
        sizes[self.index] = len(data)
        sizes = self._sum(sizes)
        ends = np.cumsum(sizes)
        words = np.zeros(ends[-1] // 8 + 1, np.int64)
        own_end = ends[self.index]
        words.view(np.uint8)[own_end - len(data) : own_end] = np.frombuffer(data, np.uint8)
        joined = self._sum(words).tobytes()
        return [joined[end - size : end] for end, size in zip(ends, sizes, strict=True)]

    def _sum(self, numbers: np.ndarray) -> np.ndarray:
        if self.size == 1:
            return numbers
        with tf.init_scope():
            return self.total(tf.constant(numbers)).numpy()

    def total(self, numbers: tf.Tensor) -> tf.Tensor:
        """The sum over the workers, in a graph or not."""
        local = self.replicas // self.size
        once_a_worker = self.strategy.experimental_distribute_values_from_function(
            lambda context: numbers * int(context.replica_id_in_sync_group % local == 0)
        )
        return self.strategy.reduce("SUM", once_a_worker, axis=None)

    def spread(
        self,
        make_parts: Callable[[Sequence[int]], tf.data.Dataset],
        options: tf.distribute.InputOptions | None,
    ) -> tf.distribute.DistributedDataset:
        """`make_parts` gives the listed replicas' parts of each batch, in turn."""

        def own_parts(context: tf.distribute.InputContext) -> tf.data.Dataset:
            # In this order Keras's `predict` puts the parts together again.
            first = context.input_pipeline_id
            step = context.num_input_pipelines
            return make_parts(list(range(first, self.replicas, step)))

        return tf.distribute.Strategy.distribute_datasets_from_function(
            self.strategy, own_parts, options
        )

    def warn_once(self, message: str) -> None:
        given = _WARNED.setdefault(self.strategy, set())
        if message not in given:
            given.add(message)
            warn(message)

    def warn_of_waste(self, reason: str) -> None:
        if self.replicas > 1:
            self.warn_once(f"Every worker now reads everything, because {reason}")
