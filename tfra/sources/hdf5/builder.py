"""Gathers datasets and attributes, one after another, into the columns of an index."""

from __future__ import annotations

import array
import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np

from tfra.common.stamps import FileStamp
from tfra.native.layout import Format, Segment
from tfra.sources.columns import (
    ColumnType,
    UnsupportedError,
    field_paths,
    require_moderate_size,
    why_too_large,
)
from tfra.sources.hdf5 import attributes, conventions, datatypes, joining, missing, names, netcdf
from tfra.sources.hdf5.datatypes import NeedsPythonError
from tfra.sources.hdf5.names import Place
from tfra.sources.hdf5.query import HDF5Index, IndexedColumn, Query, Strings
from tfra.sources.hdf5.storage import StoredDataset
from tfra.storage.files import DataFile, absolute


@dataclasses.dataclass
class _ColumnBuilder:
    column: IndexedColumn
    segments: array.array[int] = dataclasses.field(default_factory=lambda: array.array("q"))
    attributes: list[np.ndarray] = dataclasses.field(default_factory=list)
    row_starts: list[np.ndarray] = dataclasses.field(default_factory=list)
    categories: dict[Any, int] = dataclasses.field(default_factory=dict)  # with their codes

    def add_categories(self, own: list[Any]) -> None:
        """Those of the next group."""
        for category in own:
            if category not in self.categories:
                self.categories[category] = len(self.categories)
                is_text = isinstance(category, bytes)
                self.column.categories.append(names.decoded(category) if is_text else str(category))
        self.column.codes.append([self.categories[category] for category in own])


@dataclasses.dataclass(frozen=True)
class _Home:
    """The file that holds an object, which an external link may have led to."""

    number: int
    user_block: int
    has_long_addresses: bool


class IndexBuilder:
    """`number` is always that of a file in `files`, and `asked` that of a name in the query."""

    def __init__(self, files: Sequence[DataFile], query: Query) -> None:
        self.files = files
        self.query = query
        self.stamps = [file.stamp() for file in files]
        self.defaults = {name: np.array(value, dtype) for name, dtype, value in query.defaults}
        self.lengths = [0] * len(files)
        self._linked: dict[str, int] = {}
        self._needs: list[set[int]] = [set() for _ in files]
        self._homes: dict[tuple[int, bytes], _Home] = {}
        self._columns: dict[tuple[int, tuple[str, ...]], _ColumnBuilder] = {}
        self._subfields: dict[int, tuple[set[tuple[str, ...]], str]] = {}
        self._firsts: dict[int, IndexedColumn] = {}
        self._join_check = joining.JoinCheck()
        self._formats: dict[Format, int] = {}
        self._tables: list[np.ndarray] = [np.empty(0, np.int64)]
        self._table_words = 0
        self.is_whole = False
        self._may_join = len(files) > 1 or any("*" in name for name in query.names)
        self._group_starts = array.array("q", [0])
        self._names: list[bytes] = []
        self._captures: list[bytes] = []

    @property
    def has_columns(self) -> bool:
        return bool(self._columns)

    def end_group(
        self, number: int, length: int, name: str | None, captures: names.Captures
    ) -> None:
        self.lengths[number] += length
        self._group_starts.append(self._group_starts[-1] + length)
        if name is not None:
            self._names.append(names.encoded(name))
            self._captures.append(names.encoded("/".join(captures)))

    def add_sparse(self, number: int, asked: int, place: Place, matrix: h5py.Group) -> None:
        rows, width = conventions.sparse_shape(matrix) or (0, 0)
        require_moderate_size([width], matrix["data"].dtype.itemsize)
        for part in ("data", "indices"):
            stored = StoredDataset(matrix[part], 0)
            self.add_dataset(number, asked, Place(f"{place.path}/{part}"), stored, (part,), width)
        if self.query.decode and self._may_join:
            description = joining.description_of(matrix, (), 0)
            self._require_alike(self.query.names[asked], description, self._where(number, matrix))
        starts = self._columns[asked, ("data",)].row_starts
        before = starts[-1][-1] if starts else 0
        starts.append(before + conventions.row_starts(matrix, rows))

    def add_nullable(self, number: int, asked: int, place: Place, group: h5py.Group) -> None:
        values = StoredDataset(group["values"], 0)
        mask = StoredDataset(group["mask"], 0)
        if values.shape != mask.shape or mask.dataset.dtype != bool:
            raise UnsupportedError("its values and their mask do not agree: it is damaged")
        self.add_dataset(number, asked, Place(f"{place.path}/values"), values)
        self.add_dataset(number, asked, Place(f"{place.path}/mask"), mask, ("mask",))
        column = self._columns[asked, ()].column
        default = self.defaults.get(column.label)
        column.missing = missing.stand_in(group, column.type, column.label, default)

    def add_picked(
        self, number: int, asked: int, found: names.Found, stored: StoredDataset
    ) -> None:
        """The columns of one block share one read."""
        assert found.pick
        if self.is_whole or self.query.axis:
            raise UnsupportedError("a frame's column is read only row by row")
        known = self._columns.get((asked, ()))
        if known and known.column.type.shape != stored.record_shape:
            raise UnsupportedError(
                f"its frame has other columns than {known.column.first_seen}. Store them alike, or "
                "make a dataset of each and `concatenate` those"
            )
        columns = [growing.column for growing in self._columns.values()]
        places = [column.place for column in columns]
        reader = places.index(found.place) if found.place in places else len(columns)
        if reader == len(columns) or columns[reader].asked == asked:
            self.add_dataset(number, asked, found.place, stored, is_picked=True)
        else:
            first = columns[reader]
            label = self.query.names[asked]
            self._merged(IndexedColumn(asked, (), label, found.place, first.type, first.first_seen))
        column = self._columns[asked, ()].column
        picked = (reader, *found.pick)
        if column.picked not in (None, picked):
            raise UnsupportedError(
                f"it lies elsewhere than in {column.first_seen}. Store them alike, or make a "
                "dataset of each and `concatenate` those"
            )
        column.picked = picked

    def add_dataset(
        self,
        number: int,
        asked: int,
        place: Place,
        stored: StoredDataset,
        part: tuple[str, ...] = (),
        width: int | None = None,
        is_picked: bool = False,
    ) -> None:
        """A compound gives a column for each of its fields."""
        dtype = datatypes.numpy_type(stored.dataset)
        stored.check_readable()
        name = self.query.names[asked]
        missing.require_written(stored, name, self.defaults.get(name))
        where = self._where(number, stored.dataset)
        subfields = self._subfields_of(asked, datatypes.field_type(dtype, place.field)[0], where)
        home = self._home(number, stored.dataset)
        if not self.files[number].remote:
            for path in stored.other_files():
                self._file_number(number, path)
        address = functools.cache(lambda: self._address(stored))  # All fields share one.
        for subfield in subfields:
            own_place = place._replace(field=place.field + subfield)
            label = "/".join((name, *subfield))
            try:
                type_ = self._type_of(stored, own_place.field, label)
            except UnsupportedError as error:
                raise _blaming_field(error, subfield) from None
            new = IndexedColumn(asked, part + subfield, label, own_place, type_, where, width=width)
            growing = self._joined(new, stored, is_picked)
            self._note_storage(growing.column, stored)
            try:
                form = _compiled_format(stored, own_place.field, type_, home)
                start = address()
            except NeedsPythonError as reason:
                growing.column.python_reason = growing.column.python_reason or f"{where}: {reason}"
                continue
            form_number = self._formats.setdefault(form, len(self._formats))
            growing.segments.extend(
                Segment(stored.length, home.number, form_number, start, home.user_block)
            )

    def _subfields_of(self, asked: int, dtype: np.dtype, where: str) -> list[tuple[str, ...]]:
        """They must be the same in every file."""
        subfields = field_paths(dtype)
        known, first_seen = self._subfields.setdefault(asked, (set(subfields), where))
        if set(subfields) != known:
            raise UnsupportedError(f"its fields differ from those in {first_seen}")
        return subfields

    def _type_of(self, stored: StoredDataset, field: tuple[str, ...], label: str) -> ColumnType:
        value, dims = datatypes.field_type(datatypes.numpy_type(stored.dataset), field)
        return datatypes.column_type(
            value, stored.record_shape + dims, label in self.query.as_bytes
        )

    def _joined(self, new: IndexedColumn, stored: StoredDataset, is_picked: bool) -> _ColumnBuilder:
        """The column that it goes on from, if the two mean the same."""
        is_dense = new.width is None
        holds_numbers = new.type.kind == "numbers"
        if is_dense:
            categories = joining.categories_of(stored.dataset, new.place.field)
        else:
            categories = None
        has_neighbours = self._may_join and is_dense
        if has_neighbours and categories is not None:
            new.type = self._common_code_type(new)
        growing = self._merged(new)
        if too_large := why_too_large(stored.record_shape, stored.type.get_size()):
            if not holds_numbers:
                raise UnsupportedError(too_large)
            growing.column.too_large = f"{new.first_seen}: {too_large}"
        if has_neighbours and self.query.decode:
            self._compare(new, stored, is_picked, categories is not None)
        if categories is not None:
            growing.add_categories(categories)
        return growing

    def _note_storage(self, column: IndexedColumn, stored: StoredDataset) -> None:
        self._note_packing(column, stored.dataset, stored)
        column.is_padded |= stored.is_padded
        column.is_turned = stored.axis != self.query.axis % len(stored.shape)
        _count_costs(column, stored)

    def add_attribute(
        self, number: int, asked: int, place: Place, owner: h5py.HLObject, given: object
    ) -> None:
        label = self.query.names[asked]
        default = self.defaults.get(label)
        value = attributes.with_default(given, default)
        type_ = attributes.attribute_type(value)
        where = self._where(number, owner)
        known = self._columns.get((asked, ()))
        if known and known.column.type.kind == type_.kind == "numbers":
            dtype = attributes.common_number_type(known.column.type.dtype, type_.dtype)
            earlier = known.attributes if dtype != known.column.type.dtype else []
            attributes.require_exact([*earlier, value], dtype)
            known.column.type = known.column.type._replace(dtype=dtype)
            type_ = type_._replace(dtype=dtype)
        growing = self._merged(
            IndexedColumn(asked, (), label, place, type_, where, is_attribute=True)
        )
        if value is not default:
            growing.column.given += 1
        if place.attribute is None and value is not default:
            self._note_packing(growing.column, owner)
            if self.query.decode and self._may_join:
                self._require_alike(label, joining.description_of(owner, place.field, None), where)
        self._home(number, owner)
        growing.attributes.append(value)

    def finish(self) -> HDF5Index:
        segments = {}
        values = {}
        shapes = {}
        row_starts = {}
        for number, growing in enumerate(self._columns.values()):
            if growing.row_starts:
                row_starts[number] = np.concatenate(
                    [[0], *(starts[1:] for starts in growing.row_starts)]
                )
            if growing.column.type.varies and growing.attributes:
                shapes[number] = np.array([value.shape for value in growing.attributes], np.int64)
            if growing.attributes:
                values[number] = attributes.packed_attribute(
                    growing.column.type, growing.attributes
                )
            elif growing.segments and not growing.column.python_reason:
                rows = np.frombuffer(growing.segments, np.int64)
                segments[number] = rows.reshape(-1, len(Segment._fields))
        return HDF5Index(
            stamps=self.stamps,
            lengths=self.lengths,
            needs=[sorted(needed) for needed in self._needs],
            columns=[growing.column for growing in self._columns.values()],
            formats=list(self._formats),
            tables=np.concatenate(self._tables),
            segments=segments,
            attributes=values,
            shapes=shapes,
            row_starts=row_starts,
            group_starts=np.frombuffer(self._group_starts, np.int64),
            is_whole=self.is_whole,
            names=Strings.of(self._names),
            captures=Strings.of(self._captures),
        )

    def _compare(
        self, new: IndexedColumn, stored: StoredDataset, is_picked: bool, has_categories: bool
    ) -> None:
        dataset = stored.dataset
        field = new.place.field
        axis = None if self.is_whole else stored.axis
        description = joining.description_of(dataset, field, axis)
        description["what it holds"] = "categories" if has_categories else "values"
        if not is_picked:
            description |= joining.block_columns_of(dataset, field)
        self._require_alike(new.label, description, new.first_seen)
        if not self.query.variable_shape:
            cure = "or pass variable_shape=True if each may have a grid of its own"
            self._require_alike(new.label, joining.grid_of(dataset, axis), new.first_seen, cure)

    def _require_alike(
        self,
        label: str,
        description: joining.Description,
        where: str,
        cure: str = "or pass decode=False to join the stored values as they are",
    ) -> None:
        try:
            self._join_check.add(label, description, where)
        except joining.MismatchError as mismatch:
            raise UnsupportedError(f"{mismatch}. Store them alike, {cure}") from None

    def _common_code_type(self, new: IndexedColumn) -> ColumnType:
        """A file's codes are as wide as its own categories need."""
        known = self._columns.get((new.asked, tuple(new.subfield)))
        if not (known and known.column.codes) or known.column.type.dtype == new.type.dtype:
            return new.type
        column = known.column
        dtype = np.result_type(column.type.dtype, new.type.dtype).name
        column.type = column.type._replace(dtype=dtype)
        column.python_reason = column.python_reason or (
            f"{new.first_seen}: its codes have another width than in {column.first_seen}"
        )
        return new.type._replace(dtype=dtype)

    def _note_packing(
        self, column: IndexedColumn, dataset: h5py.Dataset, stored: StoredDataset | None = None
    ) -> None:
        if not self.query.decode:
            return
        packing = stated = netcdf.packing_of(dataset)
        if stored and stored.has_gaps:
            packing = netcdf.masking_default_fill(dataset, stated)
        if packing:
            column.packings.append((len(self._group_starts) - 1, packing))

    def _merged(self, new: IndexedColumn) -> _ColumnBuilder:
        growing = self._columns.setdefault((new.asked, tuple(new.subfield)), _ColumnBuilder(new))
        column = growing.column
        first = self._firsts.setdefault(new.asked, new)
        is_of_its_kind = (first.is_attribute, first.width) == (new.is_attribute, new.width)
        is_in_its_place = new.is_attribute or column.place == new.place
        if not (is_of_its_kind and is_in_its_place):
            raise UnsupportedError(
                f"it is stored in another way than {first.first_seen}. Store them alike, "
                "or make a dataset of each and `concatenate` those"
            )
        merged = column.type.merged(new.type)
        if merged is None or (merged.varies and not self.query.variable_shape):
            advice = "Pass variable_shape=True" if merged else "Store them alike"
            if new.is_attribute:
                advice += ", or give a value in `defaults`"
            field = f' in the field "{"/".join(new.subfield)}"' if new.subfield else ""
            raise UnsupportedError(
                f"its records are {new.type}{field}, but those in {column.first_seen} are "
                f"{column.type}. {advice}"
            )
        if merged.varies and merged.kind == "arrays" and len(merged.shape) > 1:
            raise UnsupportedError("a grid of variable-length arrays cannot also vary in shape")
        column.type = merged
        return growing

    def _address(self, stored: StoredDataset) -> int:
        if not stored.chunk:
            return stored.address
        self._tables.append(stored.table.ravel())
        self._table_words += stored.table.size
        return self._table_words - stored.table.size

    def _where(self, number: int, node: h5py.HLObject) -> str:
        return f'"{names.path_of(node)}" of {self.files[number].name}'

    def _home(self, number: int, node: h5py.HLObject) -> _Home:
        key = (number, h5py.h5f.get_name(node.id))
        if key not in self._homes:
            creation = node.file.id.get_create_plist()
            path = os.fsdecode(key[1])
            if self.files[number].remote and "RemoteStream" not in path:
                raise UnsupportedError(f"it links to {path}, and links are not followed on servers")
            self._homes[key] = _Home(
                number if self.files[number].remote else self._file_number(number, path),
                creation.get_userblock(),
                creation.get_sizes() == (8, 8),
            )
        return self._homes[key]

    def _file_number(self, number: int, path: str) -> int:
        path = absolute(path)
        if path == self.files[number].path:
            return number
        if path not in self._linked:
            self._linked[path] = len(self.stamps)
            self.stamps.append(FileStamp.of(path))
        self._needs[number].add(self._linked[path])
        return self._linked[path]


def _compiled_format(
    stored: StoredDataset, field: tuple[str, ...], type_: ColumnType, home: _Home
) -> Format:
    """How the compiled op reads a field. It is a NeedsPythonError if the op cannot."""
    dtype = datatypes.numpy_type(stored.dataset)
    if dtype.hasobject and not home.has_long_addresses:
        raise NeedsPythonError("its heap has short addresses")
    value, dims = datatypes.field_type(dtype, field)
    item = datatypes.stored_field(stored.type, field, value, type_)
    return stored.format(item, field, dims, home.user_block)


def _count_costs(column: IndexedColumn, stored: StoredDataset) -> None:
    column.unwritten += stored.unwritten_records
    useful, decoded, cached = stored.costs
    column.useful_bytes += useful
    column.decoded_bytes += decoded
    column.cached_bytes += cached
    if stored.chunk and stored.filter_names:
        column.chunk_rows = column.chunk_rows or stored.chunk[stored.axis]


def _blaming_field(error: UnsupportedError, subfield: tuple[str, ...]) -> UnsupportedError:
    if not subfield:
        return error
    return UnsupportedError(f'field "{"/".join(subfield)}": {error}, or name the other fields')
