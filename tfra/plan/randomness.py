"""The key and the epoch counter that make one random transform repeatable."""

from __future__ import annotations

import copy
import hashlib
import secrets
from typing import Any

import tensorflow as tf

from tfra.common.scramble import wrapped
from tfra.compat.building import has_global_seed, local_variable


class Randomness:
    """Belongs to one transform, and is shared by every dataset derived from it.

    `upstream` counts the random transforms before this one, so that equal seeds give other keys.
    """

    def __init__(self, kind: str, seed: int | None, upstream: int, by_epoch: bool = True) -> None:
        self.kind, self.seed, self.by_epoch = kind, seed, by_epoch
        text = f"{kind} {_draw_seed() if seed is None else seed} {upstream}"
        digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
        self.key = self.first_key = int.from_bytes(digest, "little", signed=True)
        self.is_own = seed is None and not has_global_seed()  # no other process has this key
        self._epoch = 0
        self._variable: tf.Variable | None = None  # the key and the epoch, once a graph needs them
        self._leader: Randomness | None = None

    def follower(self) -> Randomness:
        """A copy with a counter of its own. Its passes move this one's, but not the reverse."""
        follower = copy.copy(self)
        follower._variable, follower._leader = None, self
        return follower

    @property
    def epoch(self) -> int:
        """The epoch that the next pass will use."""
        return self._epoch if self._variable is None else int(self._variable.numpy()[1])

    def adopt(self, key: int, epoch: int) -> None:
        """Take on another process's state. Graphs that already exist see it too."""
        self.key, self.is_own = key, False
        self._move_to(epoch)

    def start_pass(self, epochs: int) -> Any:
        """The key and the first epoch of a pass that uses up so many epochs, in a graph or not."""
        if tf.executing_eagerly():
            first = self.epoch
            for each in filter(None, (self, self._leader)):
                each._move_to(first + epochs)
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
            self._variable = local_variable([self.key, self._epoch])
        return self._variable


def _draw_seed() -> int | tuple[int, int]:
    """As tf.data draws one: repeatable once a global seed is set, else fresh."""
    with tf.init_scope():
        global_seed, drawn = tf.compat.v1.get_seed(None)
    return secrets.randbits(64) if global_seed is None else (int(global_seed), int(drawn))
