"""The private names of Hugging Face's `datasets`. It never imports that package."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def is_hugging_face_dataset(value: object) -> bool:
    """Not a subclass, which may give other items than its table has."""
    return type(value) is getattr(sys.modules.get("datasets"), "Dataset", None) and hasattr(
        value, "_indices"
    )


def row_order(dataset: Any) -> np.ndarray | None:
    """The row of its table for each item, after `select`, `shuffle`, `filter` or a split."""
    if dataset._indices is None:
        return None
    return dataset._indices.column(0).to_numpy().astype(np.int64)


def fingerprint_of(dataset: Any) -> str:
    """Hugging Face's hash of its data, and of all that has been done to it."""
    return dataset._fingerprint
