"""From the rows that pyarrow has decoded to the arrays of a column, in the compiled op's form."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfra.sources.arrow import Level, as_numpy, nulls_of, taken_apart
from tfra.sources.columns import (
    EXACT_IN_FLOAT64,
    UnsupportedError,
    missing_strings,
    rounded_integers,
)
from tfra.sources.parquet.footers import Part
from tfra.sources.parquet.schema import Column, folder_value
from tfra.sources.parquet.value_types import value_type


def packed(column: Column, part: Part, rows: pa.RecordBatch) -> list[np.ndarray]:
    """As `ColumnType.packed` gives them. A null with no stand-in is an UnsupportedError."""
    count = rows.num_rows
    levels, values = taken_apart(_stored(column, part, rows), column.path)
    while len(levels) < len(column.axes):  # In this part all are null, and so have no type.
        levels.append(Level(np.zeros(len(values), np.int64), np.ones(len(values), bool)))
        values = pa.nulls(0)
    lengths, is_stored = _lists_filled(column, levels, count)
    flat = _values_filled(column, values, is_stored)
    shape: tuple[int, ...] = (count, *(size or 0 for size in column.type.shape))
    if column.type.varies:
        inner = [np.full(count, size) for size in column.type.shape[1:]]
        shapes = np.stack([lengths[0], *inner], axis=1)
        if column.type.kind == "arrays":
            return [flat, lengths[1], shapes]
        return [flat, shapes]
    if column.type.kind == "arrays":
        return [flat, lengths[-1].reshape(shape)]
    return [flat.reshape(shape)]


def _stored(column: Column, part: Part, rows: pa.RecordBatch) -> pa.Array:
    name = column.path[0]
    if part.leaf_for(column.path):
        return rows.column(name)
    value = folder_value(part, name, column.values.dtype)
    if value is None:
        return pa.nulls(rows.num_rows)
    return pa.repeat(value, rows.num_rows)


def _lists_filled(
    column: Column, levels: list[Level], count: int
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """The lengths at each level, and which values the file has, unless it has all.

    A null list of a fixed size stands for so many null items.
    """
    all_lengths: list[np.ndarray] = []
    is_stored: np.ndarray | None = None
    for size, level in zip(column.axes, levels, strict=True):
        lengths = level.lengths
        is_there = None
        if is_stored is not None or level.is_null is not None:
            lengths = np.zeros(count, np.int64)
            is_there = np.zeros(count, bool)
            places = slice(None) if is_stored is None else is_stored
            lengths[places] = level.lengths
            is_there[places] = True if level.is_null is None else ~level.is_null
        if size is None and is_there is not None and not (is_there.all() or column.has_default):
            raise UnsupportedError(
                "a list is missing. To read those as empty ones, pass "
                f"defaults={ {column.name: []} }"
            )
        if size is None:
            is_stored = None
            count = int(lengths.sum())
        else:
            is_stored = None if is_there is None else is_there.repeat(size)
            count *= size
        all_lengths.append(lengths)
    return all_lengths, is_stored


def _values_filled(column: Column, values: pa.Array, is_stored: np.ndarray | None) -> np.ndarray:
    is_null = nulls_of(values)
    present = _converted(column, values if is_null is None else values.drop_null())
    if is_stored is None and is_null is None:
        return present
    if is_stored is None:
        is_stored = np.ones(len(values), bool)
    if is_null is not None:
        is_stored[np.flatnonzero(is_stored)[is_null]] = False
    if is_stored.all():
        return present
    if column.fill is None:
        raise UnsupportedError(_unforeseen_null(column))
    filled = np.empty(len(is_stored), present.dtype)
    filled[:] = np.array(column.fill, present.dtype)
    filled[is_stored] = present
    return filled


def _unforeseen_null(column: Column) -> str:
    if column.values.dtype == "string":
        return missing_strings(column.name)
    return (
        "a value is missing, which the file's footer does not tell. Choose one for those, as in "
        f"defaults={ {column.name: 0} }, or float('nan') to get floats"
    )


def _converted(column: Column, values: pa.Array) -> np.ndarray:
    """None of them is null."""
    dtype = object if column.type.dtype == "string" else column.type.dtype
    own = value_type(values.type)
    if own is None or not len(values):
        return np.empty(0, dtype)
    if own.family == "decimal":  # Arrow's own cast does not give the nearest float.
        values = values.cast(pa.string()).cast(pa.float64())
    elif own.unit:
        ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
        try:
            values = pc.multiply_checked(ticks.cast(pa.int64()), column.values.ticks_in(own))
        except pa.ArrowInvalid:
            raise UnsupportedError(
                f"a time does not fit int64 in {column.values.unit}, the unit of another file. "
                "Write all files in one unit"
            ) from None
    array = as_numpy(values)
    if array.dtype.kind in "iu" and column.type.dtype == "float64":
        largest = max(int(array.max()), -int(array.min()))
        if largest > EXACT_IN_FLOAT64:
            raise UnsupportedError(rounded_integers(column.name, largest))
    return array.astype(dtype, copy=False)
