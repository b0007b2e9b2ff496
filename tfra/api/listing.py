"""`tfra.list_files`: names of files, whose shards and repeats pass on to their records."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.common.messages import warn
from tfra.execute.opening import values_of
from tfra.plan import slice as slices
from tfra.plan.epochs import randomness_in
from tfra.plan.node import Hint, Node
from tfra.plan.randomness import Randomness
from tfra.plan.repeat import repeat
from tfra.plan.shuffle import Shuffle
from tfra.sources.memory import MemoryReader
from tfra.storage.files import names_matching
from tfra.translate.datasets import plan_of
from tfra.translate.files import Listed
from tfra.translate.steps import LISTED


class Listing(NamedTuple):
    names: list[bytes]
    shards: tuple[tuple[int, int, bool], ...] = ()
    order: Randomness | None = None
    repeats: tuple[int | None, ...] = ()
    is_unseeded: bool = False  # An order with no seed has chosen the names.

    def plan(self) -> Node:
        """Shards come first, so that they are disjoint even if the shuffle has no seed."""
        plan: Node = Listed(MemoryReader(np.array(self.names, object)))
        if self.is_unseeded:
            plan = Hint(plan, note="unseeded")
        for each in self.shards:
            plan = slices.shard(plan, *each)
        if self.order:
            plan = Shuffle(plan, self.order)
        return functools.reduce(repeat, self.repeats, plan)

    def shuffled(self, seed: int | None, by_epoch: bool) -> Listing:
        if self.order and self.order.by_epoch and not by_epoch:
            return self
        return self._replace(order=Randomness(LISTED, seed, 0, by_epoch))

    def cut(self, method: str, count: int) -> Listing | None:
        """The names of the first epoch, so that `take` and `skip` never overlap."""
        if self.shards or self.repeats:
            return None
        chooses = self.order is not None and 0 < count < len(self.names)
        if self.order and chooses and self.order.by_epoch:
            warn(
                f"`{method}` of shuffled names keeps the same files in every epoch, where tf.data "
                "would draw others. To say that you want this, pass `shuffle=False`, or "
                "`reshuffle_each_iteration=False` to a `shuffle` of the names."
            )
        is_unseeded = self.is_unseeded or bool(chooses and self.order and self.order.is_own)
        return self._replace(is_unseeded=is_unseeded)._of(
            getattr(slices, method)(self.plan(), count)
        )

    def filtered(self, predicate: Callable[..., Any]) -> Listing | None:
        kept = plan_of(tf.data.Dataset.from_tensor_slices(self.names).filter(predicate))
        return None if randomness_in(kept) else self._of(kept)

    def _of(self, names: Node) -> Listing | None:
        (kept,) = values_of(names)
        return self._replace(names=sorted(kept, key=os.fsdecode)) if len(kept) else None


def matching(file_pattern: Any) -> Listing:
    patterns = np.asarray(file_pattern, object).ravel().tolist()
    names = sorted(name for each in patterns for name in names_matching(each))
    return Listing(list(map(os.fsencode, names)))
