"""The names that `tfra.list_files` gives."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.compat.orders import Seeds
from tfra.plan.buffer_shuffle import BufferShuffle, StockRandomness
from tfra.plan.node import Node
from tfra.plan.randomness import LISTED, Randomness
from tfra.plan.shuffle import Shuffle
from tfra.plan.source import Source
from tfra.sources.memory import MemoryReader
from tfra.storage.files import names_matching
from tfra.storage.remote.listing import has_a_client
from tfra.storage.remote.urls import is_url
from tfra.translate import steps
from tfra.translate.shuffles import is_shuffled


@dataclass(frozen=True, eq=False, repr=False)
class ShuffledNames(Shuffle):
    """It stands for the shuffle that tf.data's `list_files` makes with these seeds."""

    seeds: Seeds


def cut(plan: Node, method: str, count: int) -> Node:
    """`take` or `skip`. Of shuffled names it picks tf.data's, as `from_dataset` would."""
    if not isinstance(plan, ShuffledNames):
        return getattr(steps, method)(plan, count)
    names = plan.child
    if not is_shuffled(names):
        order = StockRandomness("buffer", plan.seeds, 0, 1, method)
        order.parts = plan.randomness.parts
        names = BufferShuffle(names, order, max(1, names.length or 0))
    own = Randomness(LISTED, plan.randomness.seed, upstream=0)
    return ShuffledNames(getattr(steps, method)(names, count), own, plan.seeds)


def list_files(file_pattern: Any, shuffle: bool, seed: int | None) -> Node:
    patterns = list(map(os.fsdecode, np.asarray(file_pattern, object).ravel()))
    names = sorted(name for pattern in patterns for name in _matches(pattern))
    if not names:
        raise FileNotFoundError(
            f"{', '.join(patterns)}: no file matches this pattern (the working folder is "
            f"{os.getcwd()})."
        )
    plan = Source(MemoryReader(np.array(names, object)))
    if not shuffle:
        return plan
    seeds = (0, 0) if seed is None else tuple(map(int, tf.compat.v1.get_seed(seed)))
    return ShuffledNames(plan, Randomness(LISTED, seed, upstream=0), seeds)  # type: ignore[arg-type]


def _matches(pattern: str) -> list[bytes]:
    """As tf.data finds them, but that tfra's own clients list the URLs that they can read."""
    if is_url(pattern) and (pattern.startswith("file://") or has_a_client(pattern)):
        return list(map(os.fsencode, names_matching(pattern)))
    path = pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)
    return tf.io.matching_files(os.fsencode(path)).numpy().tolist()
