"""Attributes, whose values the index holds. A scalar dataset beside the rows counts as one."""

from __future__ import annotations

from typing import Any

import h5py
import numpy as np

from tfra.sources.columns import ColumnType, UnsupportedError, as_strings
from tfra.sources.hdf5 import datatypes
from tfra.sources.hdf5.query import Strings


def with_default(value: Any, default: np.ndarray | None) -> np.ndarray:
    """`value` is None where there is none. The default itself is returned where it stands in."""
    if value is None or isinstance(value, h5py.Empty):
        if default is None:
            raise UnsupportedError("it is empty, without even a shape. `defaults` can fill it in")
        return default
    value = np.asarray(value)
    if default is None:
        return value
    if value.size != default.size or value.dtype.names:
        return default
    if default.dtype.kind in "OSU":
        is_text = all(isinstance(item, (str, bytes)) for item in value.flat)
        return value.reshape(default.shape) if is_text else default
    try:
        number = _parsed(value) if value.dtype.kind in "OSU" else value
        with np.errstate(invalid="ignore"):
            cast = number.astype(default.dtype).reshape(default.shape)
    except (TypeError, ValueError):
        return default
    if default.dtype.kind not in "biu" or cast.ravel().tolist() == number.ravel().tolist():
        return cast
    # A default of 0 must not take the place of 2.5.
    if np.isnan(number).any():
        return default
    return number.reshape(default.shape)


def _parsed(text: np.ndarray) -> np.ndarray:
    try:
        return text.astype(np.int64)
    except (OverflowError, ValueError):
        return text.astype(float)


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
    return np.concatenate([value.ravel().astype(type_.dtype) for value in values])


def attribute_values(
    packed: np.ndarray | Strings, type_: ColumnType, count: int, shapes: np.ndarray | None
) -> np.ndarray:
    """A value for each of `count` groups, in the form of the type's `empty`."""
    if isinstance(packed, Strings):
        packed = np.array([packed[at] for at in range(len(packed))], object)
    if shapes is None:
        return packed.reshape(count, *type_.shape)
    pieces = np.split(packed, shapes.prod(axis=1).cumsum()[:-1])
    return np.fromiter(map(np.reshape, pieces, shapes), object, count)
