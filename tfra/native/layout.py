"""Where records lie in files, as the compiled op is told. ops/core/layout.h reads the words."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tfra.common.stamps import FileStamp
from tfra.common.tiling import Tiling
from tfra.common.types import Integers

VERSION = 6
MAX_CHUNK_BYTES = 2**32 - 1
NEVER_WRITTEN = -1
"""The address of a chunk or dataset that reads as its fill value."""

_CSV_TYPES = ("int32", "int64", "float32", "float64", "string")


class Storage(IntEnum):
    CONTIGUOUS = 0
    CHUNKED = 1
    FRAMED = 2


class Encoding(IntEnum):
    NUMBER = 0
    RAW_TEXT = 1
    NULL_PADDED_TEXT = 2
    NULL_TERMINATED_TEXT = 3
    SPACE_PADDED_TEXT = 4
    HEAP_TEXT = 5
    HEAP_BYTES = 6
    HEAP_ARRAY = 7
    LINE = 8


class Format(NamedTuple):
    """How an array is stored. Every field is plain JSON, so that it can be cached."""

    storage: int
    shape: Sequence[int]  # 0 along the record axis, so that arrays of any length share a format
    chunk: Sequence[int]  # 0 along a first record axis if one chunk holds every record
    axis: int
    item_bytes: int
    field_offset: int  # the part of each item that is wanted
    field_bytes: int
    encoding: int
    value_bytes: int  # a field holds several values if its type is an array
    number_bytes: int
    swap_bytes: int
    record: Sequence[int]
    filters: Sequence[tuple[int, Sequence[int]]] = ()
    fill: str = ""  # hexadecimal; empty for zeros

    @classmethod
    def of_strings(cls, storage: Storage, encoding: Encoding, size: int) -> Format:
        """One string a record. Its `size` counts only if the storage is contiguous."""
        return cls(
            storage=storage,
            shape=[0],
            chunk=[0],
            axis=0,
            item_bytes=size,
            field_offset=0,
            field_bytes=size,
            encoding=encoding,
            value_bytes=size,
            number_bytes=0,
            swap_bytes=0,
            record=[],
        )

    @property
    def record_bytes(self) -> int:
        return math.prod(self.record) * self.value_bytes


class Segment(NamedTuple):
    """Consecutive records of one column in one file."""

    length: int
    file: int
    format: int
    address: int  # of contiguous data, else where the segment's table starts
    base: int = 0  # what heap addresses count from


class CsvColumn(NamedTuple):
    dtype: str
    field: int  # its place in the row
    default: bytes | None  # for an empty field: a string, or a number's bytes


class CsvFormat(NamedTuple):
    delimiter: int
    has_quotes: bool
    missing: bytes  # counts as an empty field
    least_fields: int
    most_fields: int
    columns: Sequence[CsvColumn]

    def words(self) -> list[int]:
        words = [self.delimiter, self.has_quotes, *_text(self.missing)]
        words += [self.least_fields, self.most_fields, len(self.columns)]
        for dtype, field, default in self.columns:
            words += [_CSV_TYPES.index(dtype), field, default is not None]
            if default is not None:
                words += [*_text(default)]
        return list(map(int, words))


@dataclass(frozen=True)
class Column:
    name: str
    segments: np.ndarray  # one `Segment` a row
    variable_shape: bool = False
    in_runs: bool = False  # a vector, which is asked for pairs: a run's start and its length
    csv: CsvFormat | None = None  # if its records are rows, with an output for each CSV column
    skips_bad_rows: bool = False  # of CSV, so that it may give fewer records than it is asked for
    is_mask: bool = False  # It has only those axes of the layout's tiling that are cut.


@dataclass(frozen=True)
class Layout:
    files: Sequence[tuple[FileStamp, str]]  # each with the name that the user knows it by
    formats: Sequence[Format]
    columns: Sequence[Column]
    tables: np.ndarray
    tables_on_disk: tuple[FileStamp, int] | None = None  # a file and offset to map instead
    tiling: Tiling | None = None  # if indices are those of patches
    is_transposed: bool = False  # patches then have a record's axes in reverse

    def words(self) -> np.ndarray:
        return np.concatenate([np.asarray(part, np.int64).ravel() for part in self._parts()])

    def _parts(self) -> Iterator[Integers]:
        files = list(self.files)
        if self.tables_on_disk:
            index_file, _ = self.tables_on_disk
            files.append((index_file, f"{index_file.path} (an index in tfra's cache)"))
        yield [VERSION, len(files)]
        for stamp, name in files:
            yield _text(os.fsencode(stamp.path))
            yield _text(name.encode(errors="replace"))
            yield [stamp.size, np.uint64(stamp.inode).astype(np.int64), *stamp[-2:]]
        yield len(self.formats)
        for form in self.formats:
            yield [form.storage, *_counted(form.shape), *_counted(form.chunk), form.axis]
            yield [form.item_bytes, form.field_offset, form.field_bytes, form.encoding]
            yield [form.value_bytes, form.number_bytes, form.swap_bytes, *_counted(form.record)]
            yield len(form.filters)
            for filter_id, values in form.filters:
                yield [filter_id, *_counted(values)]
            yield _text(bytes.fromhex(form.fill))
        size, shift, counts, *_ = self.tiling or Tiling((), ())
        yield _counted([extent or 0 for extent in size])
        yield [*_counted(shift), *_counted(counts), self.is_transposed]
        yield len(self.columns)
        for column in self.columns:
            yield _text(column.name.encode(errors="replace"))
            yield [column.variable_shape, column.in_runs, column.is_mask, len(column.segments)]
            yield column.segments
            yield bool(column.csv)
            if column.csv:
                yield [*column.csv.words(), column.skips_bad_rows]
        yield [len(self.tables), bool(self.tables_on_disk)]
        if self.tables_on_disk:
            yield [len(files) - 1, self.tables_on_disk[1]]
        else:
            yield self.tables


def swap_bytes(dtype: np.dtype) -> int:
    """How many bytes to reverse at a time to make numbers of `dtype` native; 0 for none."""
    if dtype.isnative:
        return 0
    if dtype.kind == "c":
        return dtype.itemsize // 2
    return dtype.itemsize


def _counted(values: Sequence[int]) -> list[int]:
    return [len(values), *values]


def _text(text: bytes) -> np.ndarray:
    return np.frombuffer(len(text).to_bytes(8, "little") + text + bytes(-len(text) % 8), "<i8")
