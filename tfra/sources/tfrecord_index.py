"""Where the records of TFRecord files lie. Imports no TensorFlow."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterator, Sequence

import google_crc32c
import numpy as np

from tfra.common.stamps import FileStamp
from tfra.native.library import Library
from tfra.sources.offsets import BadRecordError, index_offsets
from tfra.storage.diskcache.indexes import Index
from tfra.storage.files import DataFile

_VERSION = 1
_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_SCAN_BYTES = 256 << 20  # between two moves of the progress bar
_SCAN_RECORDS = 1 << 16


def index_tfrecords(files: Sequence[DataFile], library: Library | None = None) -> Index:
    """See `index_offsets` and `problems_in`."""

    def scan(file: DataFile, stamp: FileStamp) -> Iterator[Sequence[int] | np.ndarray]:
        yield [0]
        at = 0
        while at < stamp.size:
            if library and not file.remote:
                ends, problem = _scan_compiled(library, stamp, at)
            else:
                ends, problem = _scan_in_python(file, stamp, at)
            yield ends
            if problem:
                raise BadRecordError(problem)
            at = int(ends[-1])

    index = index_offsets(["tfrecord", _VERSION], files, scan, "TFRecords")
    if not any(index.meta["lengths"]) and (found := problems_in(files, index)):
        raise ValueError(found[0])
    return index


def problems_in(files: Sequence[DataFile], index: Index) -> list[str]:
    """For each file that is cut off or has a damaged length, where and what."""
    by_file = zip(files, index.meta["lengths"], index.meta["problems"], strict=True)
    return [
        file.problem or f"{file.name}: record {count}: {problem}. {_advice(file, count)}"
        for file, count, problem in by_file
        if problem or file.problem
    ]


def payload(frame: bytes) -> bytes:
    """The record in a frame, once both checksums match."""
    if _frame_size(frame[: _HEADER.size], len(frame)) != len(frame):
        raise ValueError("the record is not where it was indexed")
    record = frame[_HEADER.size : -_FOOTER.size]
    if (_masked_crc(record),) != _FOOTER.unpack(frame[-_FOOTER.size :]):
        raise ValueError("the record's checksum does not match")
    return record


def _advice(file: DataFile, good_records: int) -> str:
    if good_records:
        return "The file is damaged or still being written. Write or copy it again."
    with file.open() as stream:
        start = stream.read(2)
    if start == b"\x1f\x8b":
        return 'It looks compressed: pass compression_type="GZIP".'
    if start[:1] == b"\x78" and int.from_bytes(start, "big") % 31 == 0:
        return 'It looks compressed: pass compression_type="ZLIB".'
    return "It is damaged, or not a TFRecord file."


def _scan_compiled(library: Library, stamp: FileStamp, at: int) -> tuple[np.ndarray, str]:
    """From an offset on: where some records end, and what is wrong with the next, if anything."""
    ends = np.empty(_SCAN_RECORDS, np.int64)
    problem = ctypes.create_string_buffer(8192)
    stop = min(stamp.size, at + _SCAN_BYTES)
    found = library.functions.tfra_scan_records(
        os.fsencode(stamp.path), *stamp[1:], at, stop, ends.ctypes.data, len(ends),
        problem, len(problem),
    )  # fmt: skip
    return ends[:found], problem.value.decode(errors="replace")


def _scan_in_python(data: DataFile, stamp: FileStamp, at: int) -> tuple[np.ndarray, str]:
    ends: list[int] = []
    stop = min(stamp.size, at + _SCAN_BYTES)
    problem = ""
    with data.open() as file:
        try:
            while at < stop and len(ends) < _SCAN_RECORDS:
                file.seek(at)
                at += _frame_size(file.read(_HEADER.size), stamp.size - at)
                ends.append(at)
        except ValueError as error:
            problem = str(error)
    return np.array(ends, np.int64), problem


def _frame_size(header: bytes, available: int) -> int:
    if len(header) < _HEADER.size:
        raise ValueError("the record is cut off")
    length, checksum = _HEADER.unpack(header)
    if _masked_crc(header[:8]) != checksum:
        raise ValueError("the checksum of the record's length does not match")
    if (size := _HEADER.size + length + _FOOTER.size) > available:
        raise ValueError("the record is cut off")
    return size


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
