"""The labels and masks that methods are given: an array, or a dataset of one column."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.messages import progress
from tfra.plan.classes import PIECE, Classes, find_classes
from tfra.plan.select import addressable_length


def classes_of(labels: Any, length: int) -> Classes:
    return find_classes(pieces_of(labels, length), length)


def pieces_of(labels: Any, length: int) -> Callable[[], Iterator[np.ndarray]]:
    if isinstance(labels, tf.data.Dataset):
        if not hasattr(labels, "_plan") or len(labels._plan.leaves) != 1:
            raise TypeError("Labels must be an array, or a tfra dataset of one column.")
        count = addressable_length(labels._plan, "labels")
    else:
        labels = np.asarray(labels)
        count = len(labels)
    if count != length:
        raise ValueError(
            f"There are {count} labels for {length} elements. Labels address the positions of the "
            "dataset that they are given to, so `select` or `split` both alike."
        )

    def pieces() -> Iterator[np.ndarray]:
        for start in range(0, length, PIECE):
            yield np.asarray(tf.nest.flatten(labels[start : start + PIECE])[0])

    return pieces


def mask_of(booleans: tf.data.Dataset, length: int) -> np.ndarray:
    if booleans.element_spec != tf.TensorSpec([], tf.bool):
        spec = booleans.element_spec
        is_unknown = isinstance(spec, tf.TensorSpec) and spec.shape.rank is None
        if not (is_unknown and spec.dtype == tf.bool):
            raise TypeError(f"`select` needs a dataset of scalar booleans, but it has {spec}.")
    if hasattr(booleans, "_plan"):
        addressable_length(booleans._plan, "select")
    pieces = [np.empty(0, bool)]
    with progress("Selecting", length) as bar:
        for piece in booleans.take(length + 1).batch(256):
            pieces.append(piece.numpy())
            bar.update(len(piece))
    return np.concatenate(pieces)
