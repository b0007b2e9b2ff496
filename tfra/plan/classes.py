"""The positions of each class, found in bounded memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfra.common.lookup import Lookup

PIECE = 1 << 20
"""How many labels are looked at together."""

Label: TypeAlias = Any
"""A whole number, a string or bytes."""


class Classes(NamedTuple):
    labels: list[Label]  # sorted
    sizes: np.ndarray
    members: Lookup  # the positions of the first class, then of the second, and so on


def find_classes(read_labels: Callable[[], Iterable[np.ndarray]], length: int) -> Classes:
    """`read_labels` gives all the labels in pieces, and is called twice."""
    counted = [np.unique(_checked(piece), return_counts=True) for piece in read_labels()]
    if not counted:
        raise ValueError("There are no labels, because the dataset is empty.")
    labels = functools.reduce(np.union1d, (found for found, _ in counted))
    sizes = np.zeros(len(labels), np.int64)
    for found, counts in counted:
        sizes[np.searchsorted(labels, found)] += counts

    members = np.empty(length, np.int32 if length < 2**31 else np.int64)
    next_free = np.cumsum(sizes) - sizes
    done = 0
    for piece in read_labels():
        # NumPy sorts small integers in linear time.
        codes = np.searchsorted(labels, _checked(piece)).astype(np.min_scalar_type(len(labels)))
        counts = np.bincount(codes, minlength=len(labels))
        shift = np.repeat(next_free - (np.cumsum(counts) - counts), counts)
        members[shift + np.arange(len(codes))] = done + np.argsort(codes, kind="stable")
        next_free += counts
        done += len(codes)
    return Classes(labels.tolist(), sizes, Lookup(members))


def _checked(labels: np.ndarray) -> np.ndarray:
    if labels.size != len(labels):
        raise ValueError(
            f"Each label must be one number or string, but they have shape {labels.shape[1:]}. "
            "For one-hot labels, pass their argmax."
        )
    if labels.dtype.kind == "f" and not np.array_equal(labels, np.round(labels)):
        odd = labels[labels != np.round(labels)].flat[0]
        raise ValueError(
            f"Labels must name classes, but one is {odd}. Put the values in bins first."
        )
    return labels.reshape(-1)
