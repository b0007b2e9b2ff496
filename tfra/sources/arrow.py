"""Arrow's nested columns, taken apart into leaves that each become one tensor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


@dataclass(frozen=True)
class ArrowColumn:
    """The values that lie at one path through a column's structs."""

    path: tuple[str, ...]
    axes: tuple[int | None, ...]  # one for each list on the way: its size, if that is fixed
    type: pa.DataType
    number: int  # among all leaves of its schema, which is how Parquet counts columns
    plain_steps: int  # how much of the path comes before any list

    @property
    def name(self) -> str:
        return "/".join(self.path)


@dataclass(frozen=True)
class Level:
    """One axis of lists: how long each list is, and which ones are null."""

    lengths: np.ndarray
    is_null: np.ndarray | None  # None if none is


def leaves_of(schema: pa.Schema) -> list[ArrowColumn]:
    leaves: list[ArrowColumn] = []
    number = 0

    def visit(
        kind: pa.DataType, path: tuple[str, ...], axes: tuple[int | None, ...], plain_steps: int
    ) -> None:
        nonlocal number
        kind = _stored_type(kind)
        if isinstance(kind, pa.StructType):
            for field in kind:
                visit(field.type, (*path, field.name), axes, plain_steps + (not axes))
        elif isinstance(kind, pa.FixedSizeListType):
            visit(kind.value_type, path, (*axes, kind.list_size), plain_steps)
        elif isinstance(kind, _LISTS) and not isinstance(kind, pa.MapType):
            visit(kind.value_type, path, (*axes, None), plain_steps)
        else:
            leaves.append(ArrowColumn(path, axes, kind, number, plain_steps))
            number += _count_leaves(kind)

    for field in schema:
        visit(field.type, (field.name,), (), 1)
    return leaves


def _stored_type(kind: pa.DataType) -> pa.DataType:
    """The same whether or not the library that defines an extension type has been imported."""
    if isinstance(kind, pa.FixedShapeTensorType):
        if kind.permutation and kind.permutation != sorted(kind.permutation):
            return kind  # for which there is no tensor
        nested = kind.value_type
        for size in reversed(kind.shape):
            nested = pa.list_(nested, size)
        return nested
    if isinstance(kind, pa.BaseExtensionType):
        return _stored_type(kind.storage_type)
    if not isinstance(kind, pa.DictionaryType):
        return kind
    return kind.value_type


def _count_leaves(kind: pa.DataType) -> int:
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    return sum(_count_leaves(kind.field(n).type) for n in range(kind.num_fields)) or 1


def is_text(kind: pa.DataType) -> bool:
    return kind in _STRINGS


def is_text_or_bytes(kind: pa.DataType) -> bool:
    return kind in _STRINGS or kind in _BYTES or pa.types.is_fixed_size_binary(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def taken_apart(column: pa.Array, path: tuple[str, ...]) -> tuple[list[Level], pa.Array]:
    """The lists on the way to a leaf, and its values end to end. A null list has no values."""
    levels: list[Level] = []
    fields: Iterator[str] = iter(path[1:])
    while True:
        kind = column.type
        if isinstance(kind, pa.FixedShapeTensorType):
            levels.append(Level(np.full(len(column), kind.shape[0]), nulls_of(column)))
            column = column.storage.flatten()
            for size in reversed(kind.shape[1:]):
                column = pa.FixedSizeListArray.from_arrays(column, size)
        elif isinstance(kind, pa.BaseExtensionType):
            column = column.storage
        elif isinstance(kind, pa.DictionaryType):
            column = column.dictionary_decode()
        elif isinstance(kind, pa.StructType):
            column = column.flatten()[kind.get_field_index(next(fields))]  # with the struct's nulls
        elif isinstance(kind, (*_LISTS, pa.FixedSizeListType)):
            lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
            levels.append(Level(lengths, nulls_of(column)))
            column = column.flatten()
        else:
            return levels, column


def nulls_of(values: pa.Array) -> np.ndarray | None:
    if not values.null_count:
        return None
    return values.is_null().to_numpy(zero_copy_only=False)


def as_numpy(values: pa.Array) -> np.ndarray:
    """Of numbers or strings, none of which is null. Strings become `bytes` objects."""
    if is_text_or_bytes(values.type):
        values = values.cast(pa.large_binary())
    return values.to_numpy(zero_copy_only=False)
