"""Turn what a user hands over for one column into an array, without changing any value."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

Kind = Literal["numbers", "strings", "bytes", "variable-length arrays"]


class BadValue(Exception):
    """What is wrong with the record at `row` of a batch."""

    def __init__(self, row: int, problem: str) -> None:
        self.row = int(row)
        self.problem = problem


class Values(NamedTuple):
    """A batch of one column. `array` has the type object for all kinds but numbers."""

    kind: Kind
    array: np.ndarray

    @classmethod
    def of_record(cls, value: Any) -> Values:
        return cls._classify(_as_array(value)[np.newaxis])

    @classmethod
    def of_batch(cls, value: Any) -> Values:
        array = _as_array(value)
        if array.ndim == 0:
            raise BadValue(0, f"a batch needs a value for each record, but got just {value!r:.60}.")
        return cls._classify(array)

    @classmethod
    def _classify(cls, array: np.ndarray) -> Values:
        if array.dtype != object:
            return cls("numbers", _numbers(array, 0))
        first = array.flat[0] if array.size else b""
        if isinstance(first, str | bytes):
            return cls("strings" if isinstance(first, str) else "bytes", _checked_strings(array))
        if array.ndim > 1:
            raise BadValue(0, "the value is not a rectangular array of numbers, str or bytes.")
        rows = [_numbers(_as_array(item), row) for row, item in enumerate(array)]
        if all(item.ndim == 1 for item in rows):
            return cls("variable-length arrays", objects(rows))
        for row, item in enumerate(rows):
            if item.shape != rows[0].shape:
                raise wrong_shape(row, item.shape, rows[0].shape)
        return cls("numbers", np.stack(rows))


def objects(items: Any) -> np.ndarray:
    """A 1-D array that holds each item as it is, even if they are arrays of one length."""
    return np.fromiter(items, object, len(items))


def wrong_shape(row: int, shape: tuple[int, ...], expected: tuple[int, ...]) -> BadValue:
    return BadValue(
        row,
        f"the shape is {shape}, but earlier records have {expected}. Pad or resize it: only 1-D "
        "arrays of numbers may vary in length.",
    )


def cast_exactly(array: np.ndarray, dtype: np.dtype, row: int | None = None) -> np.ndarray:
    """`array` as `dtype`. It is a batch, unless `row` says which record it is."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        cast = _cast(array, dtype)
        # Each comparison alone misses a loss: 2**63 - 1 equals its float, and -1 survives uint64.
        kept = (cast == array) & (_cast(cast, array.dtype) == array)
        kept |= (cast != cast) & (array != array)
    if not kept.all():
        where = tuple(np.argwhere(~kept)[0])
        raise BadValue(
            where[0] if row is None else row,
            f"the {array.dtype} value {array[where]} does not fit {dtype}, the type of the first "
            "record. Cast it yourself, or give the first record a wider type.",
        )
    return cast


def _cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (array if dtype.kind == "c" else array.real).astype(dtype)


def _as_array(value: Any) -> np.ndarray:
    value = _without_tensors(value)
    if isinstance(value, str | bytes):
        return objects([value]).reshape(())
    try:
        array = np.asarray(value)
    except ValueError:  # Rows of unequal length.
        return objects(value)
    # NumPy's own string types drop trailing NULs, and turn numbers beside a string into text.
    if array.dtype.kind not in "SUT":
        return array
    return np.array(value, dtype=object)


def _without_tensors(value: Any) -> Any:
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        return [_without_tensors(item) for item in value]
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise BadValue(0, "a masked array would lose its mask. Store `array.filled(value)`.")
    return value.numpy() if hasattr(value, "numpy") else value


def _numbers(array: np.ndarray, row: int) -> np.ndarray:
    if array.dtype.char not in "?bBhHiIlLqQefdFD" or array.dtype.kind not in "biufc":
        if array.dtype == object and array.size:
            what = repr(array.flat[0])[:60]
        else:
            what = str(array.dtype)
        raise BadValue(
            row,
            f"cannot store {what}. Convert it to str, bytes, or an array of booleans, integers, "
            "floats or complex numbers.",
        )
    if array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def _checked_strings(array: np.ndarray) -> np.ndarray:
    expected = str if array.size and isinstance(array.flat[0], str) else bytes
    for position, item in enumerate(array.flat):
        if problem := _problem_with_string(item, expected):
            items_per_row = array.size // len(array)
            raise BadValue(position // items_per_row, problem)
    return array


def _problem_with_string(item: object, expected: type) -> str:
    if not isinstance(item, expected):
        return f"{item!r:.60} stands among {expected.__name__} values. Convert it."
    if isinstance(item, str) and not _is_hdf5_text(item):
        return f"HDF5 text cannot hold the NUL or surrogate in {item!r:.60}. Store bytes."
    return ""


def _is_hdf5_text(text: str) -> bool:
    return "\0" not in text and (text.isascii() or text.encode(errors="ignore").decode() == text)
