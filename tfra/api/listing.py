"""The names that `tfra.list_files` gives."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.plan.node import Node
from tfra.plan.randomness import LISTED, Randomness
from tfra.plan.shuffle import Shuffle
from tfra.plan.source import Source
from tfra.sources.memory import MemoryReader
from tfra.storage.files import names_matching
from tfra.storage.remote.listing import has_a_client
from tfra.storage.remote.urls import is_url


def list_files(file_pattern: Any, shuffle: bool, seed: int | None) -> Node:
    patterns = list(map(os.fsdecode, np.asarray(file_pattern, object).ravel()))
    names = sorted(name for pattern in patterns for name in _matches(pattern))
    if not names:
        raise FileNotFoundError(
            f"{', '.join(patterns)}: no file matches this pattern (the working folder is "
            f"{os.getcwd()})."
        )
    plan = Source(MemoryReader(np.array(names, object)))
    return Shuffle(plan, Randomness(LISTED, seed, upstream=0)) if shuffle else plan


def _matches(pattern: str) -> list[bytes]:
    """As tf.data finds them, but that tfra's own clients list the URLs that they can read."""
    if is_url(pattern) and (pattern.startswith("file://") or has_a_client(pattern)):
        return list(map(os.fsencode, names_matching(pattern)))
    path = pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)
    return tf.io.matching_files(os.fsencode(path)).numpy().tolist()
