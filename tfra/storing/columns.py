"""One growing HDF5 dataset for each column, buffered so that memory stays constant.

`check` converts a batch or raises BadValue, and changes nothing. `add` stores what it returned.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import h5py
import numpy as np

from tfra.sources.hdf5.structure import BYTES_ATTRIBUTE
from tfra.storing.atomic import room_for
from tfra.storing.chunks import LARGEST_RECORD, Chunking, ChunkStore, Regrouper
from tfra.storing.codecs import Codec
from tfra.storing.values import BadValue, Kind, Values, cast_exactly, objects, wrong_shape

_REFERENCE_BYTES = 16  # What a variable-length value takes in a chunk. Its content is on a heap.
_OBJECT_BYTES = 128  # Roughly what Python spends on holding one.


@dataclass(frozen=True)
class Destination:
    file: h5py.File
    store: ChunkStore
    codec: Codec | None
    buffer_bytes: int  # For each column. It is also the size of an uncompressed chunk.


class FixedColumn:
    """Arrays of numbers that all have one shape."""

    def __init__(self, to: Destination, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        record_bytes = math.prod(shape) * dtype.itemsize
        if record_bytes > LARGEST_RECORD:
            raise BadValue(0, f"the shape {shape} takes over 1 GiB. Cut it into smaller records.")
        self._to = to
        self._name = name
        self.shape = shape
        self.dtype = dtype
        self._layout = Chunking.choose(record_bytes, to.codec, to.buffer_bytes)
        self._blocks = Regrouper(self._layout.block_records, shape, dtype)
        self._dataset: h5py.Dataset | None = None
        self._length = self._stored = 0

    def must_vary_for(self, values: Values) -> bool:
        shape = values.array.shape[1:]
        other_length = values.kind == "numbers" and len(shape) == 1 and shape != self.shape
        return len(self.shape) == 1 and (other_length or values.kind == "variable-length arrays")

    def check(self, values: Values) -> np.ndarray:
        if values.kind == "variable-length arrays":
            raise wrong_shape(0, values.array[0].shape, self.shape)
        _require_kind(values, "numbers")
        if values.array.shape[1:] != self.shape:
            raise wrong_shape(0, values.array.shape[1:], self.shape)
        return cast_exactly(values.array, self.dtype)

    def add(self, array: np.ndarray) -> None:
        self._length += len(array)
        if array.size:
            for block in self._blocks.add(array):
                self._store(block)

    def finish(self) -> h5py.Dataset:
        rest = self._blocks.rest()
        if self._dataset is None and not (self._layout.codec and len(rest)):
            # It all fitted the buffer. Without chunks, a small file stays small.
            shape = (self._length, *self.shape)
            return self._to.file.create_dataset(self._name, data=rest.reshape(shape))
        if len(rest):
            self._store(rest)
        self._to.store.drain()
        return self._dataset

    def _store(self, block: np.ndarray) -> None:
        if self._dataset is None:
            self._dataset = self._to.file.create_dataset(
                self._name,
                (0, *self.shape),
                self.dtype,
                maxshape=(None, *self.shape),
                chunks=(self._layout.chunk_records, *self.shape),
                **self._layout.filter_options(self.dtype),
            )
        self._dataset.id.set_extent((self._stored + len(block), *self.shape))
        self._to.store.put(self._dataset, self._layout, self._stored, block)
        self._stored += len(block)


class VariableColumn:
    """Strings, bytes or 1-D arrays. HDF5 keeps these on a heap, which it cannot compress."""

    def __init__(
        self, to: Destination, name: str, kind: Kind, shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        self._to = to
        self._name = name
        self._kind = kind
        self._shape = shape
        self._dtype = dtype
        self._stored_type = h5py.string_dtype() if kind == "strings" else h5py.vlen_dtype(dtype)
        self._dataset: h5py.Dataset | None = None
        self._items: list[object] = []
        self._buffered_records = self._buffered_bytes = 0

    def check(self, values: Values) -> np.ndarray:
        if self._kind != "variable-length arrays":
            _require_kind(values, self._kind)
            if values.array.shape[1:] != self._shape:
                raise wrong_shape(0, values.array.shape[1:], self._shape)
            return values.array
        if values.kind != "numbers":
            _require_kind(values, self._kind)
        elif values.array.ndim != 2:
            raise BadValue(0, f"the shape is {values.array.shape[1:]}, but the column is 1-D.")
        rows = enumerate(values.array)
        return objects([cast_exactly(item, self._dtype, row) for row, item in rows])

    def add(self, array: np.ndarray) -> None:
        for record in array.reshape(len(array), math.prod(self._shape)):
            for item in record:
                if isinstance(item, str):
                    self._items.append(str(item))
                elif isinstance(item, bytes):
                    self._items.append(np.frombuffer(item, np.uint8))
                else:
                    self._items.append(item.copy())  # The caller may reuse its array.
                self._buffered_bytes += _OBJECT_BYTES + len(item) * self._dtype.itemsize
            self._buffered_records += 1
            if self._buffered_bytes >= self._to.buffer_bytes:
                self._flush()

    def take_over(self, fixed: FixedColumn) -> None:
        """Move the records of the column that this one replaces."""
        old = fixed.finish()
        del self._to.file[self._name]  # HDF5 keeps the records until `old` is closed.
        step = max(1, self._to.buffer_bytes // (_OBJECT_BYTES + old.shape[1] * old.dtype.itemsize))
        for start in range(0, len(old), step):
            self.add(objects(old[start : start + step].astype(self._dtype)))
        old.id.close()

    def finish(self) -> h5py.Dataset:
        if self._dataset is None:
            shape = (self._buffered_records, *self._shape)
            self._dataset = self._to.file.create_dataset(self._name, shape, self._stored_type)
            self._write(0)
        else:
            self._flush()
        if self._kind == "bytes":
            self._dataset.attrs[BYTES_ATTRIBUTE] = True
        return self._dataset

    def _flush(self) -> None:
        if self._dataset is None:
            chunk = self._to.buffer_bytes // 4 // (_REFERENCE_BYTES * math.prod(self._shape))
            self._dataset = self._to.file.create_dataset(
                self._name,
                (0, *self._shape),
                self._stored_type,
                maxshape=(None, *self._shape),
                chunks=(max(1, chunk), *self._shape),
            )
        start = len(self._dataset)
        self._dataset.resize(start + self._buffered_records, axis=0)
        self._write(start)

    def _write(self, start: int) -> None:
        assert self._dataset is not None
        if self._items:
            # Plain assignment would take arrays of equal length for one array with another axis.
            block = objects(self._items).reshape(-1, *self._shape).view(self._stored_type)
            with room_for(block, self._dataset):
                self._dataset.write_direct(block, dest_sel=np.s_[start:])
        self._items = []
        self._buffered_records = 0
        self._buffered_bytes = 0


Column = FixedColumn | VariableColumn


def column_for(to: Destination, name: str, values: Values, current: Column | None) -> Column:
    """The column that takes `values`: `current`, or a new one if there is none or it must vary."""
    shape = values.array.shape[1:]
    if isinstance(current, FixedColumn) and current.must_vary_for(values):
        # An empty list has no type of its own, so empty records do not decide the column's.
        dtype = _first_type(values.array) if current.shape == (0,) else current.dtype
        return VariableColumn(to, name, "variable-length arrays", (), dtype)
    if current is not None:
        return current
    if values.kind == "numbers":
        return FixedColumn(to, name, shape, values.array.dtype)
    is_array = values.kind == "variable-length arrays"
    dtype = _first_type(values.array) if is_array else np.dtype(np.uint8)
    return VariableColumn(to, name, values.kind, shape, dtype)


def _first_type(rows: np.ndarray) -> np.dtype:
    return next((row for row in rows if len(row)), rows[0]).dtype


def _require_kind(values: Values, kind: Kind) -> None:
    if values.kind != kind:
        raise BadValue(0, f"got {values.kind}, but earlier records have {kind}. Convert it.")
