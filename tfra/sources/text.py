"""Lines of text, and records of one length, as tf.data reads them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfra.common.stamps import FileStamp
from tfra.native import library
from tfra.native.layout import Column, Encoding, Format, Layout, Segment, Storage
from tfra.sources import offsets
from tfra.sources.columns import ColumnType
from tfra.sources.file_reader import FileReader
from tfra.sources.reader import objects
from tfra.sources.staging import Stage
from tfra.storage.diskcache.copies import Compression
from tfra.storage.diskcache.indexes import Index
from tfra.storage.files import DataFile, by_file, read_ranges

_VERSION = 1
_STRINGS = [ColumnType("strings", "string", ())]


class TextLineReader(FileReader):
    def __init__(self, files: Sequence[DataFile], compression: Compression, stage: Stage) -> None:
        self._compression = compression
        files = [file.unpacked(compression) for file in files]
        self._index = index = index_lines(files)  # It holds the lease.
        super().__init__(files, 0, _STRINGS, index.meta["lengths"], index.stamps, stage)
        self.problems = [file.problem for file in files if file.problem]
        if library.load_or_warn():
            layout = offsets.layout_of(files, index, Encoding.LINE)
            self._backends.append(self._compiled([0], layout))
        else:
            self.use_python([0], functools.partial(_read_lines, files, index, self.starts))

    def layout_of(self, number: int) -> str:
        return "lines" + (f", unpacked from {self._compression}" if self._compression else "")


def index_lines(files: Sequence[DataFile]) -> Index:
    return offsets.index_offsets(["lines", _VERSION], files, _scan_lines, "lines")


def _scan_lines(file: DataFile, stamp: FileStamp) -> Iterator[Any]:
    yield [0]
    has_rest = False  # After the last newline, carriage returns alone make no line.
    for offset, block in offsets.blocks_of(file):
        yield np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + (offset + 1)
        if last := block.rstrip(b"\r")[-1:]:
            has_rest = last != b"\n"
    if has_rest and not file.problem:
        yield [stamp.size]


def _read_lines(
    files: Sequence[DataFile], index: Index, starts: np.ndarray, indices: np.ndarray
) -> list[np.ndarray]:
    frames = offsets.read_frames(files, index, starts, indices)
    return [objects([frame.content.translate(None, b"\r\n") for frame in frames])]


class FixedLengthReader(FileReader):
    def __init__(
        self,
        files: Sequence[DataFile],
        compression: Compression,
        stage: Stage,
        *,
        record_bytes: int,
        header_bytes: int,
        footer_bytes: int,
    ) -> None:
        self._compression = compression
        self.options = [record_bytes, header_bytes, footer_bytes]
        files = [file.unpacked(compression) for file in files]
        stamps = [file.stamp() for file in files]
        lengths, problems = [], []
        for file, stamp in zip(files, stamps, strict=True):
            length, rest = divmod(stamp.size - header_bytes - footer_bytes, record_bytes)
            lengths.append(max(0, length))
            if file.problem:
                problems.append(file.problem)
            elif length < 0 or rest:
                problems.append(
                    f"{file.name}: its {stamp.size:,} bytes are not a header of {header_bytes:,}, "
                    f"whole records of {record_bytes:,} and a footer of {footer_bytes:,}. Check "
                    "record_bytes, header_bytes and footer_bytes, or copy the file again."
                )
        if problems and not compression:  # tf.data gives no record of such a file, nor any after.
            raise ValueError(problems[0])
        super().__init__(files, 0, _STRINGS, lengths, stamps, stage)
        self.problems = problems
        if library.load_or_warn():
            size = record_bytes
            form = Format(
                Storage.CONTIGUOUS, [0], [0], 0, size, 0, size, Encoding.RAW_TEXT, size, 0, 0, []
            )
            segments = [Segment(length, n, 0, header_bytes) for n, length in enumerate(lengths)]
            named = [(stamp, file.blamed) for stamp, file in zip(stamps, files, strict=True)]
            layout = Layout(named, [form], [Column("", np.array(segments))], np.zeros(0, np.int64))
            self._backends.append(self._compiled([0], layout))
        else:
            arguments = (files, stamps, self.starts, header_bytes, record_bytes)
            self.use_python([0], functools.partial(_read_records, *arguments))

    def layout_of(self, number: int) -> str:
        unpacked = f", unpacked from {self._compression}" if self._compression else ""
        return f"records of one length{unpacked}"


def _read_records(
    files: Sequence[DataFile],
    stamps: Sequence[FileStamp],
    starts: np.ndarray,
    header_bytes: int,
    record_bytes: int,
    indices: np.ndarray,
) -> list[np.ndarray]:
    records = np.empty(len(indices), object)
    for number, places, rows in by_file(indices, starts):
        with stamps[number].unchanged(files[number].blamed):
            found = read_ranges(
                stamps[number].path, header_bytes + rows * record_bytes, record_bytes
            )
        records[places] = objects([record.tobytes() for record in found])
    return [records]
