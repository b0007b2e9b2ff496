"""The Python backend. No file stays open from one batch to the next."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from types import EllipsisType
from typing import Any, Literal

import h5py
import numpy as np

from tfra.native.layout import Encoding, Segment, Storage
from tfra.sources.backends import Box
from tfra.sources.columns import as_strings
from tfra.sources.hdf5 import datatypes, names, netcdf
from tfra.sources.hdf5.opening import HDF5_ERRORS, open_file
from tfra.sources.hdf5.query import HDF5Index, IndexedColumn
from tfra.storage.files import DataFile, by_file, read_ranges

_ROWS_A_CALL = 256  # HDF5's time grows with the square of a selection's length
_KEPT_COLUMN_BYTES = 8 << 20  # such as labels, which would cost a system call each


class PythonBackend:
    def __init__(
        self,
        files: Sequence[DataFile],
        index: HDF5Index,
        axis: int,
        columns: dict[int, IndexedColumn],
    ) -> None:
        self._files = files
        self._index = index
        self._axis = axis
        self._columns = columns
        self._starts = np.cumsum([0, *index.lengths], dtype=np.int64)
        self._kept: dict[tuple[int, int], np.ndarray | None] = {}

    def __call__(self, indices: np.ndarray) -> list[np.ndarray]:
        stacks = {
            number: column.stored_type.empty(len(indices))
            for number, column in self._columns.items()
        }
        self._each_group(indices, functools.partial(self._read_group, stacks))
        return list(stacks.values())

    def parts(self, number: int, records: np.ndarray, boxes: list[Box]) -> list[Any]:
        parts: list[Any] = [None] * len(records)

        def read(file: _OpenFile, group: int, rows: np.ndarray, which: np.ndarray) -> None:
            column = self._column_in(number, group)
            shape = file.record_shape(column, self._index.is_whole)
            for at, row in zip(which, rows.tolist(), strict=True):
                box = boxes[at](shape)
                parts[at] = file.box(column, None if self._index.is_whole else row, box)

        self._each_group(records, read)
        return parts

    def shapes(self, number: int) -> list[Sequence[int]]:
        """Of the records of each group."""
        shapes: list[Sequence[int]] = []

        def note(file: _OpenFile, group: int, *_: np.ndarray) -> None:
            shapes.append(file.record_shape(self._column_in(number, group), self._index.is_whole))

        self._each_group(self._index.group_starts[:-1], note)
        return shapes

    def _each_group(self, indices: np.ndarray, use: Callable[..., None]) -> None:
        """`use` gets its file, its number, the rows wanted, and their places in `indices`."""
        for file_number, in_file, _ in by_file(indices, self._starts):
            with _OpenFile(self._files[file_number], self._axis) as file:
                for stamp in (file_number, *self._index.needs[file_number]):
                    file.enter_context(self._index.stamps[stamp].unchanged())
                for group, among, rows in by_file(indices[in_file], self._index.group_starts):
                    use(file, group, rows, in_file[among])

    def _column_in(self, number: int, group: int) -> IndexedColumn:
        column = self._columns[number]
        if not len(self._index.captures):
            return column
        captures = tuple(names.decoded(self._index.captures[group]).split("/"))
        return dataclasses.replace(column, place=column.place.filled(captures))

    def _read_group(
        self,
        stacks: dict[int, np.ndarray],
        file: _OpenFile,
        group: int,
        rows: np.ndarray,
        which: np.ndarray,
    ) -> None:
        for number, column in self._columns.items():
            records = self._read(file, number, group, rows)
            if column.type.varies or isinstance(records, list):
                are_objects = column.type.varies or column.width is not None
                for at, record in zip(which, records, strict=True):
                    stacks[number][at if are_objects else slice(at, at + 1)] = record
            elif len(which) == len(stacks[number]) and stacks[number].dtype == records.dtype:
                stacks[number] = records
            else:
                stacks[number][which] = records

    def _read(
        self, file: _OpenFile, number: int, group: int, rows: np.ndarray
    ) -> np.ndarray | list[np.ndarray]:
        column = self._column_in(number, group)
        index = self._index
        first, stop = index.group_starts[group : group + 2]
        if index.is_whole:
            row = first - self._starts[self._starts.searchsorted(first, "right") - 1]
            return [file.part(column, ..., row)] * len(rows)
        if column.width is not None:
            data_column = number - 1 if column.subfield[0] == "indices" else number
            starts = index.row_starts[data_column][first:]
            return [
                file.part(column, slice(*starts[row : row + 2] - starts[0]), row) for row in rows
            ]
        if (column.type.fixed_bytes or 0) * int(self._starts[-1]) > _KEPT_COLUMN_BYTES:
            plain = self._plain(number, group, rows)
        else:
            if (number, group) not in self._kept:
                everything = np.arange(stop - first)
                self._kept[number, group] = self._plain(number, group, everything)
            kept = self._kept[number, group]
            plain = None if kept is None else kept[rows]
        return file.rows(column, rows) if plain is None else plain

    def _plain(self, number: int, group: int, rows: np.ndarray) -> np.ndarray | None:
        """Numbers that lie in whole records need no h5py, and come several times faster."""
        segments = self._index.segments.get(number)
        if segments is None or self._columns[number].unwritten:
            return None
        segment = Segment(*segments[group].tolist())
        form = self._index.formats[segment.format]
        whole = form.item_bytes == form.field_bytes and list(form.chunk[1:]) == list(form.shape[1:])
        if form.encoding != Encoding.NUMBER or form.filters or form.axis or not whole:
            return None
        if form.storage == Storage.CHUNKED:
            bands, rows = np.divmod(rows, form.chunk[0])
            starts = self._index.tables[segment.address + 2 * bands]
        else:
            starts = segment.address
        stamp = self._index.stamps[segment.file]
        size = form.record_bytes
        offsets = starts + rows * size
        if offsets.min() < 0 or offsets.max() > stamp.size - size:
            return None  # h5py says what is wrong
        byte_order: Literal[">", "="] = ">" if form.swap_bytes else "="
        dtype = np.dtype(self._columns[number].type.dtype).newbyteorder(byte_order)
        return read_ranges(stamp.path, offsets, size).view(dtype).reshape(len(rows), *form.record)


class _OpenFile(ExitStack):
    """What one batch reads from one file through h5py, which opens it only if it must."""

    def __init__(self, data: DataFile, axis: int) -> None:
        super().__init__()
        self._data = data
        self._axis = axis
        self._read: dict[str, np.ndarray] = {}  # The fields of a compound share one read.
        self._datasets: dict[str, h5py.Dataset] = {}

    @functools.cached_property
    def _file(self) -> h5py.File:
        return self.enter_context(open_file(self._data.path, self._data.name))

    def rows(self, column: IndexedColumn, rows: np.ndarray) -> np.ndarray:
        path = column.place.path
        if path not in self._read:
            dataset = self._file[names.encoded(path)]
            axis = 0 if column.is_turned else self._axis % dataset.ndim
            take = functools.partial(_take_padded if column.is_padded else _take, dataset, axis)
            distinct, back = np.unique(rows, return_inverse=True)
            pieces = [
                self._blaming(column, take, rows) for rows in _pieces(dataset, axis, distinct)
            ]
            self._read[path] = np.concatenate(pieces, dtype=pieces[0].dtype)[back]
        return _values(column, self._read[path])

    def part(self, column: IndexedColumn, selection: slice | EllipsisType, row: int) -> np.ndarray:
        def read(_: object) -> np.ndarray:
            dataset = self._file[names.encoded(column.place.path)]
            if column.is_padded:
                return _take_padded(dataset, 0, np.arange(netcdf.shape_of(dataset)[0]))
            return dataset[selection]

        values = self._blaming(column, read, np.array([row]))
        if column.width is not None:
            return values
        return _values(column, values)

    def record_shape(self, column: IndexedColumn, is_whole: bool) -> tuple[int, ...]:
        dataset = self._dataset(column)
        shape = list(netcdf.shape_of(dataset) if column.is_padded else dataset.shape)
        if not is_whole:
            del shape[0 if column.is_turned else self._axis]
        return *shape, *datatypes.field_type(dataset.dtype, column.place.field)[1]

    def box(self, column: IndexedColumn, row: int | None, box: tuple[slice, ...]) -> np.ndarray:
        """Of a row or, with none, of the whole dataset."""
        dataset = self._dataset(column)
        rank = dataset.ndim - (row is not None)
        selection = [*box[:rank], *[slice(None)] * (rank - len(box))]
        axis = 0 if column.is_turned or row is None else self._axis % dataset.ndim
        if row is not None:
            selection.insert(axis, slice(row, row + 1))
        take = _slice_padded if column.is_padded else operator.getitem
        stored = self._blaming(
            column, lambda _: take(dataset, tuple(selection) or ...), np.array([row or 0])
        )
        values = _values(column, stored if row is None else stored.squeeze(axis))
        inner: Any = (*[slice(None)] * rank, *box[rank:], ...)  # An array type has axes too.
        return values[inner]

    def _dataset(self, column: IndexedColumn) -> h5py.Dataset:
        """It stays open, and so keeps HDF5's cache of its chunks."""
        if (path := column.place.path) not in self._datasets:
            self._datasets = {path: self._file[names.encoded(path)]}
        return self._datasets[path]

    def _blaming(
        self, column: IndexedColumn, read: Callable[[np.ndarray], np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        try:
            return read(rows)
        except HDF5_ERRORS as error:
            if len(rows) > 1:
                for row in rows:
                    self._blaming(column, read, row[None])
            place = f'{self._data.name}: column "{column.label}", record {rows[0]}'
            raise OSError(f"{place}: {error}") from None


def _pieces(dataset: h5py.Dataset, axis: int, rows: np.ndarray) -> Iterator[np.ndarray]:
    """HDF5 visits every chunk between a selection's ends, so no piece skips over a chunk."""
    if dataset.is_virtual or not dataset.size:  # HDF5 mishandles lists of rows in these
        steps = np.diff(rows)
    else:
        steps = np.diff(rows // (dataset.chunks or dataset.shape)[axis])
    for run in np.split(rows, np.flatnonzero(steps > 1) + 1):
        yield from (run[at : at + _ROWS_A_CALL] for at in range(0, len(run), _ROWS_A_CALL))


def _take(dataset: h5py.Dataset, axis: int, rows: np.ndarray) -> np.ndarray:
    """Rows that go up, with the record axis first."""
    if datatypes.holds_pytables_bools(dataset.id.get_type()) and not dataset.dtype.hasobject:
        return _take_as_stored(dataset, axis, rows)
    selection: np.ndarray | slice = rows
    if rows[-1] - rows[0] + 1 == len(rows):
        selection = slice(rows[0], rows[-1] + 1)
    return np.moveaxis(dataset[(*[slice(None)] * axis, selection)], axis, 0)


def _take_as_stored(dataset: h5py.Dataset, axis: int, rows: np.ndarray) -> np.ndarray:
    start = [0] * dataset.ndim
    shape = list(dataset.shape)
    shape[axis] = 1
    values = np.zeros((len(rows), *shape), dataset.dtype)
    in_memory = h5py.h5s.create_simple(tuple(shape))
    in_file = dataset.id.get_space()
    for row, value in zip(rows, values, strict=True):
        start[axis] = row
        in_file.select_hyperslab(tuple(start), tuple(shape))
        dataset.id.read(in_memory, in_file, value, dataset.id.get_type())
    return values.squeeze(axis + 1)


def _take_padded(dataset: h5py.Dataset, axis: int, rows: np.ndarray) -> np.ndarray:
    shape = list(netcdf.shape_of(dataset))
    if tuple(shape) == dataset.shape:
        return _take(dataset, axis, rows)
    del shape[axis]
    padded = netcdf.padding(dataset, [len(rows), *shape])
    stored_rows = rows[rows < dataset.shape[axis]]
    if len(stored_rows) and dataset.size:
        stored = _take(dataset, axis, stored_rows)
        padded[tuple(map(slice, stored.shape))] = stored
    return padded


def _slice_padded(dataset: h5py.Dataset, selection: Any) -> np.ndarray:
    axes = zip(netcdf.shape_of(dataset), selection, strict=True)
    padded = netcdf.padding(dataset, [len(range(extent)[cut]) for extent, cut in axes])
    stored = dataset[selection]
    padded[tuple(map(slice, stored.shape))] = stored
    return padded


def _values(column: IndexedColumn, stored: np.ndarray) -> np.ndarray:
    for name in column.place.field:
        stored = stored[name]
    if column.type.kind == "arrays":
        return datatypes.in_true_byte_order(stored)
    if column.type.kind == "strings":
        return as_strings(stored)
    return stored
