"""The labels and masks that methods are given: an array, or a dataset of one column."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.messages import progress
from tfra.execute.costs import largest_read
from tfra.execute.narrowing import narrowed
from tfra.execute.opening import first_pass, require_whole_files
from tfra.plan.batch import Batch, stacking
from tfra.plan.classes import PIECE, Classes, find_classes
from tfra.plan.node import Node
from tfra.plan.select import addressable_length
from tfra.translate.datasets import plan_of
from tfra.translate.planned import Planned
from tfra.translate.steps import take

_BYTES_AT_ONCE = 4 << 20


def classes_of(labels: Any, length: int) -> Classes:
    values = labels_of(labels, length)
    return find_classes(lambda: (values[at : at + PIECE] for at in range(0, length, PIECE)), length)


def labels_of(labels: Any, length: int) -> np.ndarray:
    if isinstance(labels, tf.data.Dataset):
        if not isinstance(labels, Planned) or len(labels._plan.leaves) != 1:
            raise TypeError("Labels must be an array, or a tfra dataset of one column.")
        count = addressable_length(labels._plan, "labels")
    else:
        count = len(labels := np.asarray(labels))
    if count != length:
        raise ValueError(
            f"There are {count} labels for {length} elements. Labels address the positions of the "
            "dataset that they are given to, so `select` or `split` both alike."
        )
    return labels if isinstance(labels, np.ndarray) else _read(labels._plan, "Reading labels")


def mask_of(booleans: tf.data.Dataset, length: int) -> np.ndarray:
    spec = booleans.element_spec
    if not (
        isinstance(spec, tf.TensorSpec) and spec.is_compatible_with(tf.TensorSpec([], tf.bool))
    ):
        raise TypeError(f"`select` needs a dataset of scalar booleans, but it has {spec}.")
    plan = plan_of(booleans)
    if not plan.is_stream:
        addressable_length(plan, "select")
    return _read(take(plan, length + 1), "Selecting").astype(bool, copy=False)


def _read(plan: Node, title: str) -> np.ndarray:
    """Its one column. No other is read, and only a few records are in memory at a time."""
    require_whole_files(plan)
    plan = narrowed(plan, [0])
    size = int(np.clip(_BYTES_AT_ONCE // max(1, largest_read(plan)), 1, 1 << 16))
    if plan.is_stream:
        batches = first_pass(plan).batch(size)
    else:
        batches = first_pass(Batch(plan, size, 1, stacking(plan), False))
    pieces = []
    with progress(title, plan.length) as bar:
        for (piece,) in batches:
            pieces.append(piece.numpy())
            bar.update(len(piece))
    return np.concatenate(pieces) if pieces else np.empty(0)
