"""tf.data's random orders, from their seeds. Its own ops compute them, so they cannot differ."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfra.compat.building import bare_options, dataset_of, flat_arguments

Seeds = tuple[int, int]

_PHILOX = 1
_BLOCK = 1 << 14  # positions that are listed at a time
_MOST_KEPT = 1 << 26  # of them, at 8 bytes each


@functools.lru_cache(maxsize=1024)
def seeds_of_use(seeds: Seeds, use: int) -> Seeds:
    """What iterator number `use` of a `shuffle` draws from: numbers 2k and 2k + 1 of its generator.

    That is a Philox generator, which gives four numbers for each value of its counter.
    """
    with tf.init_scope(), tf.device("CPU:0"):
        numbers = tf.raw_ops.StatelessRandomUniformFullIntV2(
            shape=[4],
            key=np.array([seeds[0]], np.uint64),
            counter=np.array([use % 2**64 // 2, seeds[1]], np.uint64),
            alg=_PHILOX,
            dtype=tf.uint32,
        )
    first, second = numbers.numpy().reshape(2, 2)[use % 2].tolist()
    return first, second


def shuffled(
    dataset: tf.data.Dataset, buffer_size: int, seeds: Seeds | list[tf.Tensor]
) -> tf.data.Dataset:
    """One order, by the raw op, which takes its two seeds as they are."""
    variant = tf.raw_ops.ShuffleDataset(
        input_dataset=tf.data.experimental.to_variant(dataset),
        buffer_size=buffer_size,
        seed=seeds[0],
        seed2=seeds[1],
        reshuffle_each_iteration=False,
        **flat_arguments(dataset.element_spec),
    )
    return dataset_of(variant, dataset.element_spec, dataset)


def shuffled_positions(length: int, buffer_size: int, seeds: Seeds) -> np.ndarray:
    with tf.init_scope(), tf.device("CPU:0"):
        blocks = shuffled(tf.data.Dataset.range(length), buffer_size, seeds).batch(_BLOCK)
        return np.concatenate([np.empty(0, np.int64), *blocks.with_options(bare_options())])


def random_numbers(seeds: Seeds | list[tf.Tensor]) -> tf.data.Dataset:
    spec = tf.TensorSpec([], tf.int64)
    variant = tf.raw_ops.RandomDataset(seed=seeds[0], seed2=seeds[1], **flat_arguments(spec))
    return dataset_of(variant, spec)


class _Listed(NamedTuple):
    rest: Iterator[tf.Tensor]
    blocks: list[np.ndarray | None]  # None for one that was dropped


class ListedOrders:
    """For any seeds, the numbers that `make(seeds)` gives, read as far as they are asked for."""

    def __init__(self, make: Callable[[Seeds], tf.data.Dataset], length: int | None) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._orders: collections.OrderedDict[Seeds, _Listed] = collections.OrderedDict()
        self._drops_blocks = length is None

    def at(self, seeds: Seeds, positions: np.ndarray) -> np.ndarray:
        numbers, within = np.divmod(positions, _BLOCK)
        order = numbers.argsort(kind="stable")
        found = np.empty(len(positions), np.int64)
        with self._lock:
            for which in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
                if len(which):
                    found[which] = self._block(seeds, int(numbers[which[0]]))[within[which]]
        return found

    def _block(self, seeds: Seeds, number: int) -> np.ndarray:
        if seeds not in self._orders:
            self._forget_old_orders()
            self._orders[seeds] = _Listed(self._iterator(seeds), [])
        self._orders.move_to_end(seeds)
        rest, blocks = self._orders[seeds]
        while len(blocks) <= number:
            blocks.append(next(rest).numpy())
            if self._drops_blocks and len(blocks) > _MOST_KEPT // _BLOCK:
                blocks[-1 - _MOST_KEPT // _BLOCK] = None
        if (block := blocks[number]) is not None:
            return block
        self._drops_blocks = False  # since this endless order is not read in sequence
        del self._orders[seeds]
        return self._block(seeds, number)

    def _forget_old_orders(self) -> None:
        """A pass may read many repetitions of a little data side by side, but only two of much."""
        while len(self._orders) > 1:
            newest = next(reversed(self._orders.values()))
            if len(self._orders) * len(newest.blocks) * _BLOCK <= _MOST_KEPT // 16:
                return
            self._orders.popitem(last=False)

    def _iterator(self, seeds: Seeds) -> Iterator[tf.Tensor]:
        with tf.init_scope(), tf.device("CPU:0"):
            return iter(self._make(seeds).batch(_BLOCK).with_options(bare_options()))
