"""Values that a file lacks: rows that were never written, and AnnData's masked ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from tfra.sources.columns import (
    EXACT_IN_FLOAT64,
    ColumnType,
    UnsupportedError,
    fitted_default,
    missing_strings,
    rounded_integers,
)
from tfra.sources.hdf5.storage import StoredDataset

_BLOCK_ROWS = 1 << 20


def is_zero(default: np.ndarray) -> bool:
    """Whether it is what HDF5 gives for unwritten values, where the file declares nothing."""
    return not default.shape and not default.item()


def require_written(stored: StoredDataset, name: str, default: np.ndarray | None) -> None:
    """A writer that crashed and one that skipped its zeros leave the same file. The user knows."""
    if stored.lacks_values and (default is None or not is_zero(default)):
        raise UnsupportedError(
            f"{stored.unwritten_records:,} of its {stored.length:,} records were never written, "
            "wholly or in part, and it has no fill value. If the writer stopped early, write the "
            f"file again. If they are meant as zeros, pass defaults={ {name: 0} }"
        )


def stand_in(
    nullable: h5py.Group, type_: ColumnType, name: str, default: np.ndarray | None
) -> tuple[str, Any] | None:
    """The column's type, and what takes the place of a missing value, unless none may be."""
    if default is not None:
        fill = fitted_default(default.tolist(), type_.dtype)
        return type_.dtype, fill.decode() if isinstance(fill, bytes) else fill
    if type_.kind == "strings":
        if any(block.any() for block in _blocks(nullable["mask"])):
            raise UnsupportedError(missing_strings(name))
        return None
    if type_.dtype in ("int64", "uint64"):
        pairs = zip(_blocks(nullable["values"]), _blocks(nullable["mask"]), strict=True)
        for present in (values[~mask] for values, mask in pairs):
            largest = max(int(present.max(initial=0)), -int(present.min(initial=0)))
            if largest > EXACT_IN_FLOAT64:
                raise UnsupportedError(rounded_integers(name, largest))
    return np.result_type(type_.dtype, "float32").name, float("nan")


def _blocks(dataset: h5py.Dataset) -> Iterator[np.ndarray]:
    return (dataset[at : at + _BLOCK_ROWS] for at in range(0, len(dataset), _BLOCK_ROWS))
