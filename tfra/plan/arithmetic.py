"""What a node's `locate` takes, and what it may do with it beyond `+ - * // %` and comparisons."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tfra.common.lookup import Lookup
from tfra.common.types import Integers
from tfra.plan.permutation import permute
from tfra.plan.randomness import Randomness

if TYPE_CHECKING:
    from tfra.plan.node import Node

Vector: TypeAlias = Any
"""Of int64: a NumPy array, or a tensor in a graph."""

Locate = Callable[[np.ndarray], np.ndarray]
"""From positions in a node to those in its child."""

SameArithmetic = TypeVar("SameArithmetic", bound="Arithmetic")


class Request(NamedTuple):
    """Vectors of one length, with an entry for each element that is wanted."""

    position: Vector
    epoch_offset: Vector  # how many epochs after the pass's first, by the repeats above
    part: Vector  # which replica's share, while the elements are batches to be split

    @classmethod
    def at(cls, positions: np.ndarray) -> Request:
        zeros = np.zeros(len(positions), np.int64)
        return cls(positions, zeros, zeros)

    def moved(self, position: Vector) -> Request:
        return Request(position, self.epoch_offset, self.part)

    def at_entries(self, entries: np.ndarray) -> Request:
        return Request(self.position[entries], self.epoch_offset[entries], self.part[entries])


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """In NumPy. tfra/execute/graph.py has the same in TensorFlow."""

    rows: Mapping[Randomness, int] = dataclasses.field(default_factory=dict)
    states: Sequence[Vector] | np.ndarray = ()
    """The keys, and the first epochs in this pass, at `rows`. Others start at epoch 0."""
    peeking: bool = False  # a look at some elements, which is no pass
    opened: Mapping[Node, Any] = dataclasses.field(default_factory=dict)
    """What execution reads each source and each cache through."""

    def outside_the_pass(self: SameArithmetic) -> SameArithmetic:
        """For the children of a node that sets their epochs itself."""
        if not self.rows:
            return self
        return dataclasses.replace(self, rows={})

    def below(self: SameArithmetic, node: Node) -> SameArithmetic:
        """For the node's children."""
        if node.epochs_a_pass is not None:
            return self
        return self.outside_the_pass()

    def key(self, randomness: Randomness) -> Integers:
        if randomness not in self.rows:
            return randomness.key
        return self.states[0][self.rows[randomness]]

    def epochs(self, randomness: Randomness, asked: Request) -> Vector:
        if not randomness.by_epoch:
            return 0
        if randomness not in self.rows:
            return asked.epoch_offset
        return asked.epoch_offset + self.states[1][self.rows[randomness]]

    def permute(
        self, randomness: Randomness, positions: Vector, lengths: Integers, epochs: Integers
    ) -> Vector:
        """Each position's place. `lengths` and `epochs` are one for all or one for each."""
        return permute(positions, lengths, int(self.key(randomness)), epochs)

    def by_epoch(
        self, order: Callable[..., Locate], transforms: Sequence[Randomness], asked: Request
    ) -> Vector:
        """For an order that takes tables.

        `order` gets the key and the epoch of each transform, and gives a function of NumPy's.
        """

        def locate(positions: np.ndarray, offsets: np.ndarray, *states: np.ndarray) -> np.ndarray:
            keys = states[: len(transforms)]
            epochs = states[len(transforms) :]
            found = np.empty_like(positions)
            for first in np.unique(offsets, return_index=True)[1]:
                pairs = zip(keys, epochs, strict=True)
                own = [(int(key), int(epoch[first])) for key, epoch in pairs]
                same = offsets == offsets[first]
                found[same] = order(*own)(positions[same])
            return found

        keys = map(self.key, transforms)
        epochs = (asked.position * 0 + self.epochs(random, asked) for random in transforms)
        return self.call(locate, asked.position, asked.epoch_offset, *keys, *epochs)

    def call(self, function: Callable[..., np.ndarray], *arguments: Integers) -> Vector:
        return function(*arguments)

    def take(self, table: Lookup, positions: Vector) -> Vector:
        return table.values[positions].astype(np.int64, copy=False)

    def group_of(self, starts: Lookup, positions: Vector) -> Vector:
        """Which of the consecutive groups that begin at `starts` each position is in."""
        return starts.values.searchsorted(positions, "right") - 1

    def where(self, condition: Vector, then: int, otherwise: int) -> Vector:
        return np.where(condition, then, otherwise)
