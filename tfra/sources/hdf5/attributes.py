"""Attributes of `*` records. They are small, so the index holds their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfra.sources.columns import ColumnType, UnsupportedError, as_strings
from tfra.sources.hdf5 import datatypes
from tfra.sources.hdf5.query import Strings


def attribute_type(value: np.ndarray) -> ColumnType:
    if value.dtype.kind == "O" and all(isinstance(item, (str, bytes)) for item in value.flat):
        return ColumnType("strings", "string", value.shape)
    type_ = datatypes.column_type(value.dtype, value.shape, as_bytes=False)
    if value.dtype.names or type_.kind == "arrays":
        raise UnsupportedError("compound and variable-length array attributes are not read")
    return type_


def common_number_type(first: str, second: str) -> str:
    """Python's 3 and 3.5 are stored as different types, yet belong in one column."""
    return np.result_type(first, second).name


def require_exact(values: list[np.ndarray], dtype: str) -> None:
    for value in values:
        if value.dtype.kind in "iu" and value.astype(dtype).tolist() != value.tolist():
            raise UnsupportedError(
                f"its types differ, and {dtype} cannot hold {value}. Store them alike"
            )


def packed_attribute(type_: ColumnType, values: list[np.ndarray]) -> np.ndarray | Strings:
    if type_.kind == "strings":
        return Strings.of([text for value in values for text in as_strings(value).flat])
    return np.array(values, type_.dtype)


def attribute_values(packed: np.ndarray | Strings, type_: ColumnType, count: int) -> np.ndarray:
    if not isinstance(packed, Strings):
        return packed
    shape: Any = (count, *type_.shape)
    return np.array([packed[at] for at in range(len(packed))], object).reshape(shape)
