"""Whether a reader delivered the right records, and how well it mixed them."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from benchmarks.workloads import Store

CHECKSUMS = "checksums.npy"

_FILE_PARTS = 100
_MIXING_SAMPLE = 2048


class WrongRecordsError(Exception):
    """A reader's output is not the stored data, so its speed means nothing."""


def check_ids(ids: np.ndarray, records: int) -> None:
    """`ids` are all or part of one epoch, so each must be a record's and come only once."""
    if ids.min() < 0 or ids.max() >= records:
        raise WrongRecordsError(f"ids run from {ids.min()} to {ids.max()} in {records} records")
    if repeated := np.count_nonzero(np.bincount(ids) > 1):
        raise WrongRecordsError(f"{repeated} records came more than once in an epoch")


def check_content(store: Store, x: Any, y: Any) -> None:
    """Every record of a batch must be the one stored under its id."""
    expected = np.load(store.folder("hdf5") / CHECKSUMS)[np.asarray(y)]
    records = x.numpy() if hasattr(x, "numpy") else x
    for record, wanted, index in zip(records, expected, np.asarray(y), strict=True):
        if zlib.crc32(bytes(memoryview(record))) != wanted:
            raise WrongRecordsError(f"record {index} differs from the one stored")


def mixing(ids: np.ndarray, records: int) -> float:
    """How much of the file an epoch's first records come from: 1 for a random permutation."""
    first = ids[: min(_MIXING_SAMPLE, records // 10)]
    ideal = np.random.default_rng(0).choice(records, len(first), replace=False)
    return _parts_covered(first, records) / _parts_covered(ideal, records)


def _parts_covered(ids: np.ndarray, records: int) -> float:
    """The effective number of parts that `ids` fall in: the exponential of their entropy."""
    shares = np.unique(ids * _FILE_PARTS // records, return_counts=True)[1] / len(ids)
    return float(np.exp(-(shares * np.log(shares)).sum()))
