"""The key and the epoch counter that make one random transform repeatable."""

from __future__ import annotations

import copy
import hashlib
import secrets

import tensorflow as tf

from tfra.plan.graph import wrapped
from tfra.tf_private.building import has_global_seed, local_variable

ENDLESS_LAPS = 2**32 + 1
"""How many epochs a pass over an endless `repeat()` uses up. It is odd, so that no product of it
wraps to zero."""


class Randomness:
    """Belongs to one transform, and is shared by every dataset derived from it.

    `upstream` counts the random transforms before this one, so that equal seeds give other keys.
    """

    def __init__(self, kind: str, seed: int | None, upstream: int, by_epoch: bool = True) -> None:
        self.kind, self.seed, self.by_epoch = kind, seed, by_epoch
        text = f"{kind} {_draw_seed() if seed is None else seed} {upstream}"
        digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
        self.key = int.from_bytes(digest, "little", signed=True)
        self.is_own = seed is None and not has_global_seed()  # no other process has this key
        self._variables: tuple[tf.Variable, tf.Variable] | None = None
        self._leader: Randomness | None = None

    def follower(self) -> Randomness:
        """A copy with a counter of its own. Its passes move this one's, but not the reverse."""
        follower = copy.copy(self)
        follower._variables, follower._leader = None, self
        return follower

    @property
    def epoch(self) -> int:
        """The epoch that the next pass will use."""
        return int(self._variables[1].numpy()) if self._variables else 0

    def adopt(self, key: int, epoch: int) -> None:
        """Take on another process's state. Graphs that already exist see it too."""
        self.key, self.is_own = key, False
        if self.by_epoch:
            for variable, value in zip(self.variables(), (key, epoch), strict=True):
                variable.assign(wrapped(value))

    def start_pass(self, laps: int) -> tuple[tf.Tensor, tf.Tensor]:
        """In a graph: the key and the first epoch of a pass that uses up `laps` epochs."""
        key, counter = self.variables()
        step = tf.constant(wrapped(laps), tf.int64)
        following = counter.assign_add(step)
        if self._leader:
            following = self._leader.variables()[1].assign(following)
        return key.read_value(), following - step

    def variables(self) -> tuple[tf.Variable, tf.Variable]:
        if self._variables is None:
            self._variables = local_variable(self.key), local_variable(0)
        return self._variables


def _draw_seed() -> int | tuple[int, int]:
    """As tf.data draws one: repeatable once a global seed is set, else fresh."""
    with tf.init_scope():
        global_seed, drawn = tf.compat.v1.get_seed(None)
    return secrets.randbits(64) if global_seed is None else (int(global_seed), int(drawn))
