"""What a column's records are, in terms that need no TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tfra.common.limits import MAX_RECORD_BYTES
from tfra.common.tiling import Tiling
from tfra.common.types import Nest

Shape = Sequence[int | None]

EXACT_IN_FLOAT64 = 2**53

_TENSOR_SIZES = {"b": (1,), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8), "c": (8, 16)}


class UnsupportedError(TypeError):
    """A type or layout that cannot be read. The text is the cause alone."""


class ColumnType(NamedTuple):
    """Plain JSON, so that it can be cached."""

    kind: Literal["numbers", "strings", "arrays"]  # arrays are 1-D, each of its own length
    dtype: str  # of the numbers, or "string"
    shape: Shape  # None where records differ

    @classmethod
    def of(cls, dtype: str, shape: Shape) -> ColumnType:
        """Strings or numbers, as `dtype` says."""
        return cls("strings" if dtype == "string" else "numbers", dtype, shape)

    @property
    def varies(self) -> bool:
        return None in self.shape

    @property
    def rank(self) -> int:
        return len(self.shape) + (self.kind == "arrays")

    def is_mask(self, tiling: Tiling) -> bool:
        return self.kind == "numbers" and tiling.is_mask(self.shape)

    def is_cut(self, tiling: Tiling) -> bool:
        return tiling.of((*self.shape, None) if self.kind == "arrays" else self.shape) is not None

    def cut(self, tiling: Tiling) -> ColumnType:
        return self._replace(shape=tiling.shape_from(self.shape))

    @property
    def fixed_bytes(self) -> int | None:
        """Of a record, if the type tells."""
        if self.kind != "numbers" or self.varies:
            return None
        return np.dtype(self.dtype).itemsize * math.prod(size or 0 for size in self.shape)

    @property
    def values_in_words(self) -> str:
        if self.kind == "arrays":
            return f"variable-length {self.dtype}"
        return self.dtype

    def __str__(self) -> str:
        return f"{tuple(self.shape)} {self.values_in_words}"

    def merged(self, other: ColumnType) -> ColumnType | None:
        """The type that covers both, if they differ in sizes at most."""
        if (self.kind, self.dtype, len(self.shape)) != (other.kind, other.dtype, len(other.shape)):
            return None
        pairs = zip(self.shape, other.shape, strict=True)
        shape = tuple(size if size == theirs else None for size, theirs in pairs)
        return self._replace(shape=shape)

    def empty(self, count: int) -> np.ndarray:
        """Room for `count` records; for one array each, if their shapes vary."""
        if self.varies:
            return np.empty(count, object)
        shape: Any = (count, *self.shape)
        return np.empty(shape, self.dtype if self.kind == "numbers" else object)

    def packed(self, records: np.ndarray) -> list[np.ndarray]:
        """From the form of `empty` to the compiled op's: see `Outputs` in ops/core/values.h."""
        dtype = np.dtype(self.dtype if self.kind == "numbers" else object)
        if self.varies:
            flat = [np.empty(0, dtype), *(record.ravel() for record in records)]
            values = np.concatenate(flat, dtype=dtype)
            sizes = np.array([record.shape for record in records], np.int64)
            shapes = [sizes.reshape(len(records), len(self.shape))]
        else:
            values = np.asarray(records, dtype)
            shapes = []
        if self.kind != "arrays":
            return [values, *shapes]
        arrays: list[Any] = list(values.flat)
        lengths = np.array([*map(len, arrays)], np.int64).reshape(values.shape)
        numbers = [np.empty(0, self.dtype), *filter(len, arrays)]
        return [np.concatenate(numbers, dtype=self.dtype), lengths, *shapes]

    def packed_shapes(self) -> list[tuple[Any, ...] | None]:
        """Of one record in each of those arrays; None where it comes flat."""
        grid = None if self.varies else tuple(self.shape)
        shapes = [None, grid] if self.kind == "arrays" else [grid]
        if self.varies:
            shapes.append((len(self.shape),))
        return shapes

    def packed_counts(self, arrays: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        """For each of those that come flat, how many items each of `count` records has in it."""
        if self.varies:
            sizes = arrays[-1].reshape(count, len(self.shape)).prod(axis=1)
        else:
            sizes = np.full(count, math.prod(size or 0 for size in self.shape))
        counts = [sizes] if self.varies else []
        if self.kind != "arrays":
            return counts
        ends = np.append(0, arrays[1].cumsum())[sizes.cumsum()]
        return [np.diff(ends, prepend=0), *counts]

    def joined(self, pieces: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
        """The packed arrays of several runs of records, end to end."""
        if not pieces:
            return self.packed(self.empty(0))
        if len(pieces) == 1:
            return list(pieces[0])
        return [np.concatenate(arrays) for arrays in zip(*pieces, strict=True)]

    def reordered(self, arrays: Sequence[np.ndarray], order: np.ndarray) -> list[np.ndarray]:
        """Packed arrays with their records in another order."""
        counts = iter(self.packed_counts(arrays, len(order)))
        result = []
        for array, shape in zip(arrays, self.packed_shapes(), strict=True):
            if shape is None:
                sizes = next(counts)
                new_sizes = sizes[order]
                moves = sizes.cumsum()[order] - new_sizes.cumsum()
                result.append(array[np.arange(len(array)) + moves.repeat(new_sizes)])
            else:
                result.append(array[order])
        return result


class Packing(NamedTuple):
    """netCDF's attributes of one dataset."""

    dtype: str  # of the values that are meant
    scale: float = 1.0
    offset: float = 0.0
    missing: Sequence[float] = ()  # as they are stored
    seen_as: str = ""  # if the stored integers have the other signedness


def number_type(dtype: np.dtype) -> str:
    """The name that NumPy and TensorFlow share for a type of numbers."""
    if dtype.itemsize in _TENSOR_SIZES.get(dtype.kind, ()):
        return np.dtype(f"{dtype.kind}{dtype.itemsize}").name
    if dtype.kind in "fc":
        raise UnsupportedError(f"TensorFlow has no {dtype.name}. Store it in 64-bit floats")
    if dtype.kind in "mM":
        raise UnsupportedError(f"TensorFlow has no {dtype.name}. Store the times as int64")
    raise UnsupportedError(f"TensorFlow has no type for {dtype}")


def fitted_default(default: Any, dtype: str) -> Any:
    """The value that a user has chosen for missing ones, if a column of `dtype` holds it."""
    if dtype == "string" and isinstance(default, (str, bytes)):
        if not isinstance(default, str):
            return default
        return default.encode()
    given = np.asarray(default)
    fits = not given.shape and dtype != "string" and given.dtype.kind in "biufc"
    if fits and np.dtype(dtype).kind != "f":
        with np.errstate(invalid="ignore"):
            fits = given.astype(dtype).item() == given.item()
    if not fits:
        raise UnsupportedError(f"its default is {given.tolist()!r}. Give one {dtype}")
    return given.item()


def missing_strings(name: str) -> str:
    return (
        "some of its strings are missing, and any text could be taken for data. Choose one, as in "
        f"defaults={ {name: '?'} }"
    )


def rounded_integers(name: str, largest: int) -> str:
    return (
        f"floats, which have NaN for a missing value, would round {largest}. To keep the integers, "
        f"choose one for missing, as in defaults={ {name: 0} }"
    )


def why_too_large(shape: Sequence[int], item_bytes: int) -> str | None:
    if (size := math.prod(shape) * item_bytes) <= MAX_RECORD_BYTES:
        return None
    return (
        f"a record of shape {tuple(shape)} takes {size / 2**30:,.0f} GiB, and the limit is "
        f"{MAX_RECORD_BYTES >> 30}. Count records along another axis, or store smaller ones"
    )


def require_moderate_size(shape: Sequence[int], item_bytes: int) -> None:
    if reason := why_too_large(shape, item_bytes):
        raise UnsupportedError(reason)


def field_paths(dtype: np.dtype) -> list[tuple[str, ...]]:
    """The path to each field that has no fields of its own; [()] for a plain type."""
    if not dtype.base.names:
        return [()]
    return [(name, *rest) for name in dtype.base.names for rest in field_paths(dtype.base[name])]


def nested(paths: Sequence[Sequence[str]], leaves: Sequence[Nest]) -> Nest:
    """The dict, of dicts if need be, that has each leaf at its path."""
    root: dict[str, Any] = {}
    for path, leaf in zip(paths, leaves, strict=True):
        if not path:
            return leaf
        level = root
        for name in path[:-1]:
            level = level.setdefault(name, {})
        level[path[-1]] = leaf
    return root


def as_strings(values: np.ndarray) -> np.ndarray:
    """An array of `bytes` objects, from any of the ways in which NumPy and h5py hold strings."""

    def to_bytes(value: Any) -> bytes:
        if isinstance(value, str):
            return value.encode(errors="surrogateescape")
        if not isinstance(value, (np.ndarray, np.void)):
            return bytes(value)
        return value.tobytes()

    strings = np.empty(values.size, object)
    strings[:] = [to_bytes(value) for value in values.flat]
    return strings.reshape(values.shape)
