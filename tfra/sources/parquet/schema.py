"""The columns of a table, each with one type over all of its files. It reads only footers."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tfra.sources.arrow import ArrowColumn
from tfra.sources.columns import (
    EXACT_IN_FLOAT64,
    ColumnType,
    UnsupportedError,
    fitted_default,
    missing_strings,
    rounded_integers,
)
from tfra.sources.parquet.footers import Part
from tfra.sources.parquet.value_types import ValueType, value_type

Path = tuple[str, ...]  # a column's name, and then those of the fields within it
Axes = tuple[int | None, ...]

DUCKDB_NULL = "NULL"  # in the name of a folder, by its older versions

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_SHORT_STRING_BYTES = 32
_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Column:
    """One tensor of a record."""

    path: Path
    axes: Axes  # one for each level of lists
    values: ValueType
    type: ColumnType
    fill: Any  # for a null value; None if that is an error
    has_default: bool  # Then a null list is an empty one.
    record_bytes: int  # roughly

    @property
    def name(self) -> str:
        return "/".join(self.path)


class Schema:
    def __init__(self, parts: Sequence[Part], defaults: Mapping[str, Any]) -> None:
        # A part with no rows often has made-up types.
        self._parts = [part for part in parts if part.footer.num_rows] or parts[:1]
        self._title = parts[0].file.name
        self.paths = self._all_paths()
        self._defaults = {
            path: default
            for name, default in sorted(defaults.items())  # so that a field's own comes last
            for path in self.paths_under(self.path_named(name))
        }

    def _all_paths(self) -> list[Path]:
        paths = dict.fromkeys(path for part in self._parts for path in part.leaves)
        paths |= dict.fromkeys((key,) for part in self._parts for key in part.partition)
        structs = {path[:end] for path in paths for end in range(1, len(path))}
        return [path for path in paths if path not in structs or not self._has_no_type(path)]

    def _has_no_type(self, path: Path) -> bool:
        """pyarrow gives that to a column whose values are all None."""
        leaves = (part.leaves[path] for part in self._parts if path in part.leaves)
        return all(leaf.type == pa.null() for leaf in leaves)

    @property
    def names(self) -> list[str]:
        """Of the columns that are read unless others are asked for."""
        names = dict.fromkeys(path[0] for path in self.paths)
        return [name for name in names if not _PANDAS_INDEX.fullmatch(name)]

    def path_named(self, name: str) -> Path:
        """Of a column, or of a field such as "user/age"."""
        known = {path[:end] for path in self.paths for end in range(1, len(path) + 1)}
        if matches := [path for path in known if "/".join(path) == name]:
            return min(matches, key=len)
        close = difflib.get_close_matches(str(name), ["/".join(path) for path in known], n=1)
        guess = f' Did you mean "{close[0]}"?' if close else ""
        raise ValueError(f'{self._title}: no column "{name}".{guess} It has: {_some(self.names)}.')

    def paths_under(self, start: Path) -> list[Path]:
        return [path for path in self.paths if path[: len(start)] == start]

    def column(self, path: Path) -> Column:
        """It is an UnsupportedError if the column cannot be a tensor."""
        axes, values = self._common_type(path)
        dtype, fill = self._stand_in(path, axes, values)
        type_ = _column_type(axes, dtype)
        size = type_.fixed_bytes or self._guessed_bytes(path, dtype)
        return Column(path, axes, values, type_, fill, path in self._defaults, size)

    # One type

    def _common_type(self, path: Path) -> tuple[Axes, ValueType]:
        found = list(self._types_of(path))
        if not found:
            raise UnsupportedError("all its values are null, so it has no type")
        first, axes, values = found[0]
        for part, own_axes, own in found:
            if (own_axes, own.family) != (axes, values.family):
                raise UnsupportedError(
                    f"it is {_in_words(axes, values)} in {first.file.name}, but "
                    f"{_in_words(own_axes, own)} in {part.file.name}. Write them with one schema"
                )
            values = values.finer(own)
        return axes, values

    def _types_of(self, path: Path) -> Iterator[tuple[Part, Axes, ValueType]]:
        texts = {part.partition.get(path[0]) for part in self._parts} - {None, DUCKDB_NULL}
        of_folders = "int64" if texts and all(map(_is_an_integer, texts)) else "string"
        for part in self._parts:
            leaf = part.leaf_for(path)
            if leaf is None and len(path) == 1 and path[0] in part.partition:
                yield part, (), ValueType(of_folders, of_folders)
            elif leaf is None and _has_other_fields_in_its_list(part, path):
                raise UnsupportedError(f"the structs in the lists of {part.file.name} lack it")
            elif leaf is None and path not in self._defaults:
                raise UnsupportedError(
                    f"{part.file.name} lacks it. Choose a value for those rows, as in "
                    f"defaults={ {'/'.join(path): 0} }"
                )
            elif leaf is not None and leaf.type != pa.null():
                if (values := value_type(leaf.type)) is None:
                    raise UnsupportedError(f"TensorFlow has no type for {leaf.type}")
                yield part, leaf.axes, values

    # Nulls

    def _stand_in(self, path: Path, axes: Axes, values: ValueType) -> tuple[str, Any]:
        """The type of its tensor, and what takes the place of a null value."""
        dtype = values.dtype
        name = "/".join(path)
        default = self._defaults.get(path, [])
        is_nan = isinstance(default, (float, np.floating)) and np.isnan(default)
        if np.size(default) and not (is_nan and dtype != "string"):
            return dtype, fitted_default(default, dtype)
        if dtype.startswith("float"):
            return dtype, float("nan")
        # A footer counts an empty list as a null, so it tells nothing about lists.
        has_nulls = None not in axes and any(_has_nulls(part, path, dtype) for part in self._parts)
        if not (is_nan or has_nulls):
            return dtype, None
        if dtype == "string":
            raise UnsupportedError(missing_strings(name))
        if (largest := self._largest(path, values)) > EXACT_IN_FLOAT64:
            raise UnsupportedError(rounded_integers(name, largest))
        return np.result_type(dtype, "float32").name, float("nan")

    def _largest(self, path: Path, values: ValueType) -> int:
        """As far as the footers tell."""
        largest = 0
        for part in self._parts:
            leaf = part.leaves.get(path)
            own = value_type(leaf.type) if leaf else None
            if leaf is None or own is None or own.dtype == "bool":
                continue
            for chunk in part.chunks(leaf):
                known = chunk.statistics
                if known and known.has_min_max and known.physical_type.startswith("INT"):
                    bounds = (known.min_raw, known.max_raw)
                    sizes = [abs(bound) for bound in bounds if isinstance(bound, int)]
                    largest = max([largest, *(size * values.ticks_in(own) for size in sizes)])
        return largest

    def _guessed_bytes(self, path: Path, dtype: str) -> int:
        total = 0
        for part in self._parts:
            if path in part.leaves:
                for chunk in part.chunks(part.leaves[path]):
                    if dtype == "string":  # A dictionary stores each only once.
                        least = chunk.num_values * _SHORT_STRING_BYTES
                        total += max(least, chunk.total_uncompressed_size)
                    else:
                        total += chunk.num_values * np.dtype(dtype).itemsize
        return max(1, total // max(1, sum(part.footer.num_rows for part in self._parts)))


def folder_value(part: Part, name: str, dtype: str) -> str | int | None:
    """Of a column that the part's folders give. None is a null."""
    text = part.partition.get(name)
    if text is None or dtype == "string":
        return text
    return None if text == DUCKDB_NULL else int(text)


def _has_other_fields_in_its_list(part: Part, path: Path) -> bool:
    """A default would then have to be repeated for each struct of the list."""
    lists = (leaf.path[: leaf.plain_steps] for leaf in part.leaves.values() if leaf.axes)
    return any(path[: len(start)] == start for start in lists)


def _has_nulls(part: Part, path: Path, dtype: str) -> bool:
    leaf: ArrowColumn | None = part.leaf_for(path)
    if leaf is None:
        return folder_value(part, path[0], dtype) is None
    if leaf.type == pa.null():
        return True
    counts = (chunk.statistics for chunk in part.chunks(leaf))
    return any(known and known.has_null_count and known.null_count for known in counts)


def _is_an_integer(text: str | None) -> bool:
    return (
        text is not None
        and re.fullmatch(r"-?[0-9]{1,19}", text) is not None
        and abs(int(text)) < 2**63
    )


def _column_type(axes: Axes, dtype: str) -> ColumnType:
    if axes == (None,):
        return ColumnType("arrays", dtype, ())
    if None not in axes[1:]:
        return ColumnType.of(dtype, axes)
    if axes == (None, None) or None not in axes[:-1]:
        return ColumnType("arrays", dtype, axes[:-1])
    raise UnsupportedError("its lists vary in length at more levels than a record may")


def _in_words(axes: Axes, values: ValueType) -> str:
    lists = ("a list of " if size is None else f"a list of {size} " for size in axes)
    return "".join(lists) + values.family


def _some(names: Sequence[str]) -> str:
    if len(names) > _NAMES_SHOWN:
        more = f" and {len(names) - _NAMES_SHOWN:,} more"
    else:
        more = ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
