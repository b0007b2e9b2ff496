"""The key and the epoch counter that make one random transform repeatable."""

from __future__ import annotations

import copy
import hashlib
import secrets
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfra.common.scramble import wrapped
from tfra.common.types import Integers
from tfra.compat.building import has_global_seed, local_variable, next_since_global_seed

if TYPE_CHECKING:
    from tfra.translate.parts import SplitPart

DRAWS = "draws"
"""The kind of those that a plain `map` draws from. They count in no other's key."""

LISTED = "list_files"
"""The kind of the shuffle of `tfra.list_files`."""

Seed: TypeAlias = Any
"""A number or None. For the draws of a map it may be a tuple, which says where they come from."""


class Randomness:
    """Belongs to one transform, and is shared by every dataset derived from it.

    `upstream` counts the random transforms before this one, so that equal seeds give other keys.
    """

    is_translated = False
    """Its seed is one of tf.data's, which a loader may have made up. So it identifies nothing."""

    def __init__(self, kind: str, seed: Seed, upstream: int, by_epoch: bool = True) -> None:
        self.kind = kind
        self.seed = seed
        self.by_epoch = by_epoch
        if seed is None:
            text = f"{kind} {_drawn_seed(kind)} {upstream}"
        else:
            text = f"{kind} {seed} {upstream}"
        digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
        self.key = self.first_key = int.from_bytes(digest, "little", signed=True)
        self.is_own = seed is None and not has_global_seed()  # no other process has this key
        self._epoch = 0
        self._variable: tf.Variable | None = None  # the key and the epoch, once a graph needs them
        self._leader: Randomness | None = None
        self.parts: list[SplitPart] = []  # what `take` and `skip` have kept of its orders
        self.generator: int | None = None  # the identity of the variable that its draws stand for

    def for_another_use(self, uses_before: int = 0) -> Randomness:
        """For another use of the same draws, which agrees with this one only by a given seed.

        A generator's seed ends with the number of its use, which moves on by `uses_before`.
        """
        seed = self.seed
        if uses_before:
            seed = (*seed[:-1], seed[-1] + uses_before)
        other = Randomness(self.kind, seed, upstream=0)
        other.generator = self.generator
        return other

    def apart(self) -> Randomness:
        """A copy for another dataset, which counts its own epochs."""
        other = self.follower(0)
        other._leader = None
        other.parts = []
        return other

    def follower(self, epoch: int) -> Randomness:
        """A copy with a counter of its own. Its passes move this one's, but not the reverse."""
        follower = copy.copy(self)
        follower._epoch = epoch
        follower._variable = None
        follower._leader = self
        return follower

    @property
    def epoch(self) -> int:
        """The epoch that the next pass will use."""
        if self._variable is None:
            return self._epoch
        return int(self._variable.numpy()[1])

    def state(self) -> tf.Tensor:
        """The key and that epoch, in a graph or not."""
        return self._in_graph().read_value()

    def adopt(self, key: int, epoch: int) -> None:
        """Take on another process's state. Graphs that already exist see it too."""
        self.key = key
        self.is_own = False
        self._move_to(epoch)

    def start_pass(self, epochs: int) -> Integers:
        """The key and the first epoch of a pass that uses up so many epochs, in a graph or not."""
        if tf.executing_eagerly():
            first = self.epoch
            self._move_to(first + epochs)
            if self._leader:
                self._leader._move_to(first + epochs)
            return [self.key, first]
        step = tf.constant([0, wrapped(epochs)], tf.int64)
        following = self._in_graph().assign_add(step)
        if self._leader:
            following = self._leader._in_graph().assign(following)
        return following - step

    def _move_to(self, epoch: int) -> None:
        self._epoch = wrapped(epoch)
        if self._variable is not None:
            self._variable.assign([self.key, self._epoch])

    def _in_graph(self) -> tf.Variable:
        if self._variable is None:
            self._variable = local_variable(np.array([self.key, self._epoch], np.int64))
        return self._variable


class TranslatedRandomness(Randomness):
    is_translated = True


def _drawn_seed(kind: str) -> Seed:
    """As tf.data draws one: repeatable once a global seed is set, else fresh."""
    if not has_global_seed():
        return secrets.randbits(64)
    if kind == DRAWS:  # Or it would move the seeds of all later shuffles.
        return next_since_global_seed()
    with tf.init_scope():
        return tuple(map(int, tf.compat.v1.get_seed(None)))
