"""Decoders turn stored values into those that are meant. Each serves both NumPy and graphs.

They come after staging, which so holds the compact, stored form.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.lookup import Lookup
from tfra.common.types import Array
from tfra.native import ops
from tfra.sources.columns import ColumnType, Packing


class Decoder:
    type: ColumnType  # of the result
    inputs: Sequence[int]  # the stored columns that it is made from

    def __call__(self, arrays: list[Array], indices: Array) -> list[Array]:
        """From the packed arrays of the inputs to those of the result."""
        raise NotImplementedError


class Unpack(Decoder):
    """`packings` are by group, where those have any, and `starts` says where each group begins."""

    def __init__(
        self, number: int, stored: ColumnType, packings: dict[int, Packing], starts: np.ndarray
    ) -> None:
        by_group = [packings.get(group, Packing(stored.dtype)) for group in range(len(starts) - 1)]
        dtype = np.result_type(*{packing.dtype for packing in by_group})
        self.inputs = [number]
        self.type = stored._replace(dtype=dtype.name)
        self._stored = stored
        self._starts = Lookup(starts)
        most = max(len(packing.missing) for packing in by_group)
        self._seen_as = next(filter(None, (packing.seen_as for packing in by_group)), "")
        rows = [[own.scale, own.offset, bool(own.seen_as), len(own.missing)] for own in by_group]
        self._table = Lookup(np.array(rows).astype(dtype))
        marks = [[*own.missing, *[0] * (most - len(own.missing))] for own in by_group]
        self._marks = Lookup(np.array(marks, stored.dtype))

    def __call__(self, arrays: list[Array], indices: Array) -> list[Array]:
        module = module_of(indices)
        dtype = self.type.dtype
        values, groups = _by_record(self.type, arrays, self._starts, indices)
        rows = look_up(self._table, groups)
        marks = look_up(self._marks, groups)
        scale, offset, is_other, mark_count = (rows[:, n, None] for n in range(4))
        meant = _cast(values, dtype)
        if self._seen_as:
            meant = module.where(is_other > 0, _cast(_cast(values, self._seen_as), dtype), meant)
        for n in range(self._marks.values.shape[1]):
            is_missing = (values == marks[:, n, None]) & (mark_count > n)
            meant = module.where(is_missing, np.array(np.nan, dtype), meant)
        if np.dtype(dtype).kind == "f":
            meant = meant * scale + offset
        return _as_packed(self.type, meant, arrays, indices)


class Renumber(Decoder):
    """From each group's own codes for categories to common ones. -1, for no category, stays."""

    def __init__(
        self, number: int, stored: ColumnType, codes: list[list[int]], starts: np.ndarray, name: str
    ) -> None:
        table = np.concatenate([[-1, *group_codes] for group_codes in codes])
        dtype = np.result_type(stored.dtype, np.min_scalar_type(-table.max() - 1))
        self.inputs = [number]
        self.type = stored._replace(dtype=dtype.name)
        self._table = Lookup(table.astype(dtype))
        self._starts = Lookup(starts)
        sizes = [len(group_codes) + 1 for group_codes in codes]
        self._table_starts = Lookup(np.cumsum([0, *sizes]))
        self._damage = f'A file is damaged: "{name}" has a code that is none of its categories.'

    def __call__(self, arrays: list[Array], indices: Array) -> list[Array]:
        codes, groups = _by_record(self.type, arrays, self._starts, indices)
        first = look_up(self._table_starts, groups)[:, None]
        end = look_up(self._table_starts, groups + 1)[:, None]
        places = first + 1 + _cast(codes, "int64")
        is_known = (first <= places) & (places < end)
        if tf.is_tensor(indices):
            with tf.control_dependencies([tf.Assert(tf.reduce_all(is_known), [self._damage])]):
                places = tf.identity(places)
        elif not is_known.all():
            raise OSError(self._damage)
        return _as_packed(self.type, look_up(self._table, places), arrays, indices)


class Pick(Decoder):
    """One of the columns that pandas keeps side by side; with no `place`, the only one."""

    def __init__(self, number: int, stored: ColumnType, place: int | None, dtype: str) -> None:
        self.inputs = [number]
        self.type = ColumnType("numbers", dtype, ())
        self._width = stored.shape[0] if stored.shape else 1
        self._place = place or 0

    def __call__(self, arrays: list[Array], indices: Array) -> list[Array]:
        block = module_of(indices).reshape(arrays[0], [-1, self._width])
        return [_cast(block[:, self._place], self.type.dtype)]


class Mask(Decoder):
    """The first input, with `missing` wherever the second is true."""

    def __init__(self, numbers: list[int], stored: ColumnType, dtype: str, missing: Any) -> None:
        self.inputs = numbers
        self.type = stored._replace(dtype=dtype)
        is_text = stored.kind == "strings"
        if is_text:
            self._missing = np.array(missing.encode(), object)
        else:
            self._missing = np.array(missing, dtype)

    def __call__(self, arrays: list[Array], indices: Array) -> list[Array]:
        values, mask = arrays
        if self.type.kind == "numbers":
            values = _cast(values, self.type.dtype)
        return [module_of(indices).where(mask, self._missing, values)]


class Densify(Decoder):
    """The rows of a sparse matrix, from their values and their column numbers."""

    def __init__(self, numbers: Sequence[int], dtype: str, width: int, title: str) -> None:
        self._title = title
        self.inputs = numbers
        self.type = ColumnType("numbers", dtype, (width,))
        self._width = width

    def __call__(self, arrays: list[Array], indices: Array) -> list[Array]:
        values, lengths, columns, _ = arrays
        if tf.is_tensor(indices):
            columns = tf.cast(columns, tf.int64)
            count = tf.size(indices, tf.int64)
            if ops.can_densify(np.dtype(self.type.dtype)):
                return [ops.densify(values, lengths, columns, self._width, self._title, indices)]
            places = tf.stack([tf.repeat(tf.range(count), lengths), columns], 1)
            return [tf.scatter_nd(places, values, [count, self._width])]
        rows = np.arange(len(indices)).repeat(lengths)
        is_outside = (columns < 0) | (columns >= self._width)
        if is_outside.any():
            at = is_outside.argmax()
            raise OSError(
                f"{self._title} is damaged: record {indices[rows[at]]} has a value at place "
                f"{columns[at]} of {self._width}"
            )
        dense = np.zeros((len(indices), self._width), self.type.dtype)
        np.add.at(dense, (rows, columns), values)
        return [dense]


def _by_record(
    type_: ColumnType, arrays: list[Array], starts: Lookup, indices: Array
) -> tuple[Array, Array]:
    """A row of values for each record, and its group. If shapes vary, a row for each value."""
    module = module_of(indices)
    groups = group_of(starts, indices)
    if not type_.varies:
        size = math.prod(extent or 0 for extent in type_.shape)
        return module.reshape(arrays[0], [module.size(indices), size]), groups
    product = np.prod if module is np else tf.reduce_prod
    sizes = product(module.reshape(arrays[1], [-1, len(type_.shape)]), 1)
    return module.reshape(arrays[0], [-1, 1]), module.repeat(groups, sizes, 0)


def _as_packed(type_: ColumnType, rows: Array, arrays: list[Array], indices: Array) -> list[Array]:
    module = module_of(indices)
    if type_.varies:
        return [module.reshape(rows, [-1]), arrays[1]]
    return [module.reshape(rows, [module.size(indices), *type_.shape])]


def look_up(table: Lookup, rows: Array) -> Array:
    if tf.is_tensor(rows):
        return tf.gather(table.tensor, rows)
    return table.values[rows]


def group_of(starts: Lookup, indices: Array) -> Array:
    if tf.is_tensor(indices):
        return tf.searchsorted(starts.tensor, indices, "right", tf.int64) - 1
    return starts.values.searchsorted(indices, "right") - 1


def module_of(indices: Array) -> ModuleType:
    return tf if tf.is_tensor(indices) else np


def _cast(values: Array, dtype: str) -> Array:
    if tf.is_tensor(values):
        return tf.cast(values, dtype)
    return values.astype(dtype)
