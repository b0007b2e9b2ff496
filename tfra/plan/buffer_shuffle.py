"""tf.data's own random orders, for where a later step depends on order."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfra.common.limits import MAX_LENGTH
from tfra.compat.orders import ListedOrders, Seeds, seeds_of_use, shuffled
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Identity, Node, Transform
from tfra.plan.randomness import Randomness, TranslatedRandomness


class StockRandomness(TranslatedRandomness):
    """The two seeds of a step of tf.data's, packed into a key.

    tf.data draws new seeds from those for each iterator that it opens, which is a *use*. If the
    result reaches the step by several `ways`, they take turns, and this is number `way`.
    """

    def __init__(
        self, kind: str, seeds: Seeds, way: int, ways: int, reason: str, reshuffles: bool = True
    ) -> None:
        super().__init__(kind, seeds[1] if any(seeds) else None, 0, reshuffles)
        if any(seeds):
            self.key = self.first_key = seeds[0] << 32 | seeds[1]
        self.way = way
        self.ways = ways
        self._reshuffles = reshuffles
        self.reason = reason  # the later step that depends on order
        self.last_use_read: int | None = None
        self.split: list[StockRandomness] = []  # all parts of the split that it is a part of

    def seeds(self, key: int, epoch: int) -> Seeds:
        """A part of a split keeps to the first use, even in a graph that was built before."""
        given = divmod(key % 2**64, 2**32)
        use = 0 if self.split else (self.way + self.ways * epoch) % 2**64
        self.last_use_read = max(use, self.last_use_read or 0)
        return seeds_of_use(given, use) if self._reshuffles else given

    def adopt(self, key: int, epoch: int) -> None:
        for part in self.split or [self]:
            Randomness.adopt(part, key, epoch)

    def fields(self) -> dict[str, int | None]:
        """For the identity of its node."""
        return {"seed": self.seed, "way": self.way, "ways": self.ways, "split": bool(self.split)}


@dataclass(frozen=True, eq=False, repr=False)
class BufferShuffle(Transform):
    """The order that tf.data's `shuffle` gives."""

    randomness: StockRandomness
    buffer_size: int

    def identity(self) -> Identity:
        fields = {"buffer_size": self.buffer_size}
        return Identity("buffer_shuffle", fields | self.randomness.fields())

    def label(self) -> str:
        return f"shuffle(buffer_size={self.buffer_size})"

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return asked.moved(arithmetic.by_epoch(self._order, self.random, asked))

    def places(self, key: int, epoch: int, positions: np.ndarray) -> np.ndarray:
        return self._orders.at(self.randomness.seeds(key, epoch), positions)

    def _order(self, state: tuple[int, int]) -> functools.partial[np.ndarray]:
        return functools.partial(self.places, *state)

    @cached_property
    def _orders(self) -> ListedOrders:
        count = MAX_LENGTH if self.length is None else self.length
        size = self.buffer_size
        return ListedOrders(
            lambda seeds: shuffled(tf.data.Dataset.range(count), size, seeds), self.length
        )


def stock_orders(node: Node) -> list[StockRandomness]:
    return [order for order in node.random if isinstance(order, StockRandomness)]
