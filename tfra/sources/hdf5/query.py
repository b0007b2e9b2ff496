"""What is asked of some HDF5 files, and the index that answers it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfra.common.stamps import FileStamp
from tfra.common.types import Json
from tfra.native.layout import Column, Format, Layout
from tfra.sources.columns import ColumnType
from tfra.sources.hdf5.names import Place
from tfra.storage.diskcache.indexes import CacheFile, Index
from tfra.storage.files import DataFile


class Query(NamedTuple):
    names: Sequence[str]
    axis: int = 0
    as_bytes: Sequence[str] = ()
    variable_shape: bool = False
    records: str | None = None  # "files" or "rows"
    defaults: Sequence[tuple[str, str, Json]] = ()  # a name, NumPy's type, and nested lists
    decode: bool = True


@dataclasses.dataclass
class IndexedColumn:
    """One tensor of an element. A name that means a whole compound has one for each field."""

    asked: int  # which of the query's names
    subfield: Sequence[str]  # within what that name means
    label: str
    place: Place
    type: ColumnType
    first_seen: str
    python_reason: str | None = None
    too_large: str | None = None  # why it can be read only in patches
    unwritten: int = 0
    useful_bytes: int = 0
    decoded_bytes: int = 0  # by reading each record once, with no cache
    cached_bytes: int = 0  # that the cache must hold to avoid decoding anything twice
    chunk_rows: int = 0  # in the first file, if they are compressed
    is_attribute: bool = False  # it has one value for each group, which the index holds
    given: int = 0  # how many of those are no default
    is_padded: bool = False  # as a netCDF variable that is shorter than its dimension
    is_turned: bool = False  # its records lie along another axis than the query's
    missing: Any = None  # NumPy's type and the value, for where the next column is true
    packings: list[Any] = dataclasses.field(default_factory=list)  # a group, and its `Packing`
    width: int | None = None  # of the sparse matrix whose values or column numbers it holds
    picked: tuple[int, int | None, str] | None = None  # from which column, where, and as what
    codes: list[list[int]] = dataclasses.field(default_factory=list)  # by group: each category's
    categories: list[str] = dataclasses.field(default_factory=list)  # by code

    @property
    def stored_type(self) -> ColumnType:
        """Of a record. That of a sparse matrix is a run of its vector."""
        if self.width is None:
            return self.type
        return self.type._replace(kind="arrays")


class Strings:
    """A list of byte strings in two arrays, so that it can be mapped from the cache."""

    def __init__(self, text: np.ndarray, ends: np.ndarray) -> None:
        self.text = text
        self.ends = ends

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> Strings:
        ends = np.cumsum([*map(len, strings)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(strings), np.uint8), ends)

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, number: int) -> bytes:
        return self.text[self.ends[number - 1] if number else 0 : self.ends[number]].tobytes()


@dataclasses.dataclass
class HDF5Index:
    """A group is a run of records: those of one file or, with a `*`, of one match."""

    stamps: list[FileStamp]  # of the files, and then of those that they lead to
    lengths: list[int]  # of each file
    needs: list[list[int]]  # for each file, the other stamps that it depends on
    columns: list[IndexedColumn]
    formats: list[Format]
    tables: np.ndarray  # of chunks
    segments: dict[int, np.ndarray]  # by column, unless Python reads it or it is an attribute
    attributes: dict[int, np.ndarray | Strings]  # by column: the values of all groups, flat
    shapes: dict[int, np.ndarray]  # of those, if they vary
    row_starts: dict[int, np.ndarray]  # by sparse column: where each record's values begin
    group_starts: np.ndarray
    is_whole: bool  # whether each group's whole arrays are one record
    names: Strings  # of `*` matches
    captures: Strings  # what each `*` stands for in them
    tables_on_disk: tuple[FileStamp, int] | None = None
    stored: CacheFile | None = None

    def layout(self, files: Sequence[DataFile], numbers: Sequence[int]) -> Layout:
        """What the compiled op needs to read the columns with these numbers."""
        names = [file.blamed for file in files]
        names += [stamp.path for stamp in self.stamps[len(files) :]]
        columns = []
        for number in numbers:
            column = self.columns[number]
            in_runs = column.width is not None
            columns.append(Column(column.label, self.segments[number], column.type.varies, in_runs))
        stamps = list(zip(self.stamps, names, strict=True))
        return Layout(stamps, self.formats, columns, self.tables, self.tables_on_disk)

    def to_cached(self) -> Index:
        """The names here and in `from_cached` are a stored format."""
        named: dict[str, Any] = {
            "tables": self.tables,
            "names": self.names,
            "captures": self.captures,
        }
        named |= {f"segments {n}": segments for n, segments in self.segments.items()}
        named |= {f"attribute {n}": values for n, values in self.attributes.items()}
        named |= {f"shapes {n}": shapes for n, shapes in self.shapes.items()}
        named |= {f"row starts {n}": starts for n, starts in self.row_starts.items()}
        named["group starts"] = self.group_starts
        for name, strings in list(named.items()):
            if isinstance(strings, Strings):
                named |= {name: strings.text, f"{name} ends": strings.ends}
        meta = {"formats": self.formats, "lengths": self.lengths, "needs": self.needs}
        more = {"columns": list(map(vars, self.columns)), "is_whole": self.is_whole}
        return Index(self.stamps, meta | more, named)

    @classmethod
    def from_cached(cls, index: Index) -> HDF5Index:
        def array(name: str) -> Any:
            ends = index.arrays.get(f"{name} ends")
            if ends is None:
                return index.arrays[name]
            return Strings(index.arrays[name], ends)

        def by_column(kind: str) -> dict[int, Any]:
            numbers = range(len(index.meta["columns"]))
            return {n: array(f"{kind} {n}") for n in numbers if f"{kind} {n}" in index.arrays}

        return cls(
            index.stamps,
            index.meta["lengths"],
            index.meta["needs"],
            list(map(_column_from_json, index.meta["columns"])),
            [Format(*fields) for fields in index.meta["formats"]],
            array("tables"),
            by_column("segments"),
            by_column("attribute"),
            by_column("shapes"),
            by_column("row starts"),
            array("group starts"),
            index.meta["is_whole"],
            array("names"),
            array("captures"),
            index.place_of("tables"),
            index.stored,
        )


def _column_from_json(fields: dict[str, Json]) -> IndexedColumn:
    path, field, attribute = fields["place"]
    kind, dtype, shape = fields["type"]
    place = Place(path, tuple(field), attribute)
    type_ = ColumnType(kind, dtype, tuple(shape))
    return dataclasses.replace(IndexedColumn(**fields), place=place, type=type_)
