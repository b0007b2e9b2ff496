"""Lines of text, and records of one length, as tf.data reads them."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Sequence

import numpy as np

from tfra.common.stamps import FileStamp
from tfra.native.layout import Column, Encoding, Format, Layout, Segment, Storage
from tfra.sources import offsets
from tfra.sources.columns import ColumnType
from tfra.sources.file_reader import FileReader
from tfra.sources.staging import Stage
from tfra.storage.diskcache.copies import Compression
from tfra.storage.diskcache.indexes import Index
from tfra.storage.files import DataFile

_VERSION = 1
_STRINGS = [ColumnType("strings", "string", ())]


class TextLineReader(FileReader):
    def __init__(self, files: Sequence[DataFile], compression: Compression, stage: Stage) -> None:
        self._compression = compression
        files = [file.unpacked(compression) for file in files]
        self._index = index = index_lines(files)  # It holds the lease.
        super().__init__(files, 0, _STRINGS, index.meta["lengths"], index.stamps, stage)
        self.problems = problems_of(files, self.length)
        self._backends.append(self._compiled([0], offsets.layout_of(files, index, Encoding.LINE)))

    def layout_of(self, number: int) -> str:
        return "lines" + (f", unpacked from {self._compression}" if self._compression else "")


def index_lines(files: Sequence[DataFile]) -> Index:
    return offsets.index_offsets(["lines", _VERSION], files, _scan_lines, "lines")


def _scan_lines(file: DataFile, stamp: FileStamp) -> Iterator[Sequence[int] | np.ndarray]:
    require_utf_8(file)
    yield [0]
    has_rest = False  # After the last newline, carriage returns alone make no line.
    for offset, block in offsets.blocks_of(file):
        yield np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + (offset + 1)
        if last := block.rstrip(b"\r")[-1:]:
            has_rest = last != b"\n"
    if has_rest and not file.problem:
        yield [stamp.size]


def require_utf_8(file: DataFile) -> None:
    with file.open() as stream:
        if stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise ValueError(
                f"{file.name}: it is in UTF-16, which tf.data cannot read. Save it as UTF-8."
            )


def problems_of(files: Sequence[DataFile], records: int) -> list[str]:
    """With no record at all, the files are of another kind, which `ignore_errors` must not hide."""
    problems = [file.problem for file in files if file.problem]
    if problems and not records:
        raise ValueError(problems[0])
    return problems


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
        lengths = []
        problems = []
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
        form = Format.of_strings(Storage.CONTIGUOUS, Encoding.RAW_TEXT, record_bytes)
        segments = [Segment(length, n, 0, header_bytes) for n, length in enumerate(lengths)]
        named = [(stamp, file.blamed) for stamp, file in zip(stamps, files, strict=True)]
        layout = Layout(named, [form], [Column("", np.array(segments))], np.zeros(0, np.int64))
        self._backends.append(self._compiled([0], layout))

    def layout_of(self, number: int) -> str:
        unpacked = f", unpacked from {self._compression}" if self._compression else ""
        return f"records of one length{unpacked}"
