"""Compares, at every step, the batch that each worker cut its part from.

It catches what a stream's steps do not show: the user's own Python, or a generator.
"""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.python_calls import call_python, closed_at_exit
from tfra.common.types import Element, Spec
from tfra.compat.iterating import WatchedIterator
from tfra.distribution.cluster import Cluster
from tfra.execute.graph import mapped

_BUCKETS = 2**40  # so that a sum over all workers fits


class RunningDigests:
    """`may_augment` says that Python may change some tensors by chance, which is harmless."""

    def __init__(self, spec: Spec, cluster: Cluster, may_augment: bool) -> None:
        self._cluster = cluster
        self._may_augment = may_augment
        self._none = np.zeros(len(tf.nest.flatten(spec)), np.int64)
        self._first: np.ndarray | None = None
        self._has_varied = self._none > 0
        self._unchecked: dict[int, collections.deque[np.ndarray]] = {}  # by pass
        self._numbers = itertools.count()
        self._on_step = self._compare  # one object, or each pass would be traced anew

    def watched(
        self,
        batches: tf.data.Dataset,
        spread: Callable[[tf.data.Dataset], tf.distribute.DistributedDataset],
    ) -> WatchedIterator:
        number = next(self._numbers)
        unchecked = self._unchecked[number] = collections.deque()

        def note(batch: Element) -> Element:
            digests = tf.stack(list(map(_digest, tf.nest.flatten(batch))))
            call_python(
                lambda values: unchecked.append(values.copy()), [digests], [], stateful=True
            )
            return batch

        distributed = spread(mapped(batches, note))
        iterator = WatchedIterator(iter(distributed), tf.constant(number, tf.int64), self._on_step)
        weakref.finalize(iterator, self._unchecked.pop, number, distributed)  # which holds `note`
        return closed_at_exit(iterator)

    def _compare(self, number: tf.Tensor) -> None:
        (own,) = call_python(self._oldest, [number], [tf.int64], stateful=True)
        own = tf.ensure_shape(own, self._none.shape)
        call_python(self._judge, [own, self._cluster.total(own)], [], stateful=True)

    def _oldest(self, number: np.ndarray) -> list[np.ndarray]:
        unchecked = self._unchecked.get(int(number))
        return [unchecked.popleft() if unchecked else self._none]

    def _judge(self, own: np.ndarray, total: np.ndarray) -> None:
        if not total.any():  # The pass is over.
            return
        alike = own * self._cluster.size == total
        if self._first is None:
            self._first = own.copy()
            telling = np.ones_like(alike)
        else:
            self._has_varied |= own != self._first
            telling = self._has_varied
        # Random augmentation changes some tensors, but seldom the labels too.
        if not (alike.all() or (self._may_augment and (alike & telling).any())):
            raise ValueError(
                "A batch differs between workers, so they may be cutting up different orders, and "
                "would repeat and miss records. Seed all Python code that draws, the same on all "
                "workers, or pick the records with `select` in place of `filter`."
            )


def _digest(leaf: Any) -> tf.Tensor:
    parts = [] if leaf is None else tf.nest.flatten(leaf, expand_composites=True)
    text = tf.strings.join(["", *map(tf.io.serialize_tensor, parts)])
    return tf.strings.to_hash_bucket_fast(text, _BUCKETS)
