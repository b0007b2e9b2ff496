"""The headers of `.npy` files. Imports no TensorFlow, and unpickles nothing."""

from __future__ import annotations

import math
import tempfile
import tokenize
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np

from tfra.common.stamps import FileStamp
from tfra.native.layout import Encoding, Format, Storage, swap_bytes
from tfra.sources.columns import (
    ColumnType,
    UnsupportedError,
    field_paths,
    number_type,
    require_moderate_size,
)
from tfra.storage.files import DataFile

_MOST_HEADER_BYTES = 1 << 20

_BAD_HEADER = (ValueError, EOFError, OverflowError, TypeError, SyntaxError, tokenize.TokenError)


class NpyFile(NamedTuple):
    stamp: FileStamp
    name: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool

    def columns(self) -> dict[tuple[str, ...], ColumnType]:
        """By the path to each field; a plain array has one, whose path is ()."""
        return {path: self._column(path) for path in field_paths(self.dtype)}

    def _column(self, path: tuple[str, ...]) -> ColumnType:
        field = field_of(np.empty(0, self.dtype), path)
        shape = (*self.shape[1:], *field.shape[1:])
        try:
            if field.dtype.kind in "SUV":
                require_moderate_size(shape, field.itemsize)
                return ColumnType("strings", "string", shape)
            return ColumnType("numbers", number_type(field.dtype), shape)
        except UnsupportedError as error:
            place = f'field "{"/".join(path)}": ' if path else ""
            raise ValueError(f"{self.name}: {place}{error}.") from None

    def format(self, path: tuple[str, ...]) -> Format | str:
        """How the compiled op reads a field, or why it cannot. Fortran order comes transposed."""
        field = self.dtype
        offset = 0
        for name in path:
            if not field.fields:
                return "it has an array of structures"
            field, within = field.fields[name][:2]
            offset += within
        value = field.base
        if value.kind == "U":
            return "it has Unicode strings"
        if not field.itemsize:
            return "it has an empty field"
        texts = {"S": Encoding.NULL_PADDED_TEXT, "V": Encoding.RAW_TEXT}
        encoding = texts.get(value.kind, Encoding.NUMBER)
        row = list(self.shape[:0:-1] if self.fortran else self.shape[1:])
        steps = [max(1, size) for size in row]
        return Format(
            storage=Storage.CONTIGUOUS,
            shape=[*row, 0] if self.fortran else [0, *row],
            chunk=[*steps, max(1, self.shape[0])] if self.fortran else [0, *steps],
            axis=len(row) if self.fortran else 0,
            item_bytes=self.dtype.itemsize,
            field_offset=offset,
            field_bytes=field.itemsize,
            encoding=encoding,
            value_bytes=value.itemsize,
            number_bytes=value.itemsize if encoding == Encoding.NUMBER else 0,
            swap_bytes=swap_bytes(value),
            record=[*row, *field.shape],
        )


def open_npy(file: DataFile, is_whole: bool = False) -> NpyFile:
    """If it `is_whole`, it has one row: the array."""
    stamp = file.stamp()
    try:
        # It checks the file's size and refuses objects. No page of the map is touched.
        with _local_header(file) as path:
            array = np.lib.format.open_memmap(path, mode="r", max_header_size=_MOST_HEADER_BYTES)
    except _BAD_HEADER as error:
        raise ValueError(f"{file.name}: {_explain(file, error)}") from None
    shape = (1, *array.shape) if is_whole else array.shape
    if not shape:
        raise ValueError(f"{file.name}: it holds one value, not an array of records.")
    fortran = not array.flags.c_contiguous
    return NpyFile(stamp, file.name, array.offset, shape, array.dtype, fortran)


@contextmanager
def _local_header(file: DataFile) -> Iterator[str]:
    """For a remote file, a stand-in of its size that holds only its header."""
    if not file.remote:
        yield file.path
        return
    with file.open() as stream, tempfile.NamedTemporaryFile() as stand_in:
        stand_in.write(_header(stream))
        stand_in.truncate(file.remote.size)
        yield stand_in.name


def _header(stream: BinaryIO) -> bytes:
    """Later versions are rare, and NumPy would read as much as their header claims."""
    if np.lib.format.read_magic(stream) == (1, 0):  # whose length is below 64 KiB
        np.lib.format.read_array_header_1_0(stream, max_header_size=_MOST_HEADER_BYTES)
        size = stream.tell()
    else:
        size = _MOST_HEADER_BYTES
    stream.seek(0)
    return stream.read(size)


def field_of(array: np.ndarray, path: tuple[str, ...]) -> np.ndarray:
    for name in path:
        array = array[name]
    return array


def item_offsets(file: NpyFile, rows: np.ndarray) -> tuple[np.ndarray, int]:
    """Where the pieces of these rows lie, row by row, and how long each piece is."""
    items = math.prod(file.shape[1:])
    size = file.dtype.itemsize
    if not file.fortran:
        return file.offset + rows * (items * size), items * size
    columns = np.arange(items).reshape(file.shape[1:], order="F").ravel()
    return file.offset + (rows[:, None] + columns * file.shape[0]).ravel() * size, size


def _explain(file: DataFile, error: Exception) -> str:
    with file.open() as stream:
        start = stream.read(6)
    if start.startswith(b"PK"):
        return "it is an .npz archive, which has no random access. `tfra convert` repacks it."
    if start != np.lib.format.MAGIC_PREFIX:
        return "not a .npy file."
    if "Python objects" in str(error):
        return "it holds Python objects, which tfra never unpickles. Store them with `tfra.write`."
    return f"the file is cut off or damaged ({error})."
