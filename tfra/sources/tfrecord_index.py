"""Where the records of TFRecord files lie. Imports no TensorFlow."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Callable, Sequence

import google_crc32c
import numpy as np

from tfra.common.messages import progress
from tfra.native.layout import Column, Encoding, Format, Layout, Segment, Storage
from tfra.native.library import Library
from tfra.storage.diskcache.indexes import Index, cached_index
from tfra.storage.files import DataFile
from tfra.storage.stamps import FileStamp

_VERSION = 1
_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_SCAN_BYTES = 256 << 20  # between two moves of the progress bar
_SCAN_RECORDS = 1 << 20
_WORTH_STORING_BYTES = 1 << 20
_FRAMES = Format(Storage.FRAMED, [0], [0], 0, 1, 0, 1, Encoding.RAW_TEXT, 1, 0, 0, [])

Scan = Callable[[FileStamp, int], tuple[np.ndarray, str]]
"""From an offset on: where some records end, and what is wrong with the next, if anything."""


def index_tfrecords(files: Sequence[DataFile], library: Library | None = None) -> Index:
    """`meta["lengths"]` counts each file's records. `arrays["offsets"]` has, file by file, where
    each record starts and where the last one ends. See also `problems_in`."""
    compiled = library and _compiled_scan(library)

    def build() -> Index:
        stamps = [file.stamp() for file in files]
        offsets, lengths, problems = [], [], []
        with progress("Indexing TFRecords", sum(stamp.size for stamp in stamps), "B") as bar:
            for file, stamp in zip(files, stamps, strict=True):
                scan = (
                    compiled
                    if compiled and not file.remote
                    else functools.partial(_scan_in_python, file)
                )
                pieces, problem = _offsets(stamp, scan, bar.update)
                offsets += pieces
                lengths.append(sum(map(len, pieces)) - 1)
                problems.append(problem)
        # Release 0.1 fails on this name, where it would take a damaged file for a whole one.
        meta = {"whole records" if any(problems) else "lengths": lengths, "problems": problems}
        return Index(stamps, meta, {"offsets": np.concatenate(offsets)})

    def worth_storing(index: Index) -> bool:
        size = sum(stamp.size for stamp in index.stamps)
        return size >= _WORTH_STORING_BYTES or len(index.arrays["offsets"]) > 64

    paths = [file.path for file in files]
    index = cached_index(["tfrecord", _VERSION], paths, build, worth_storing)
    index.meta.setdefault("lengths", index.meta.get("whole records"))
    if not any(index.meta["lengths"]) and (found := problems_in(files, index)):
        raise ValueError(found[0])
    return index


def problems_in(files: Sequence[DataFile], index: Index) -> list[str]:
    """For each file that is cut off or has a damaged length, where and what."""
    each = zip(files, index.meta["lengths"], index.meta.get("problems", ()), strict=False)
    return [
        f"{file.name}: record {count}: {problem}. {_advice(file, count)}"
        for file, count, problem in each
        if problem
    ]


def layout_of(files: Sequence[DataFile], index: Index) -> Layout:
    """What the compiled op needs to read the records."""
    lengths = index.meta["lengths"]
    tables = np.cumsum([0, *(length + 1 for length in lengths)])
    segments = [Segment(length, file, 0, tables[file]) for file, length in enumerate(lengths)]
    return Layout(
        [(stamp, file.blamed) for stamp, file in zip(index.stamps, files, strict=True)],
        [_FRAMES],
        [Column("", np.array(segments))],
        index.arrays["offsets"],
        index.place_of("offsets"),
    )


def payload(frame: bytes) -> bytes:
    """The record in a frame, once both checksums match."""
    if _frame_size(frame[: _HEADER.size], len(frame)) != len(frame):
        raise ValueError("the record is not where it was indexed")
    record = frame[_HEADER.size : -_FOOTER.size]
    if (_masked_crc(record),) != _FOOTER.unpack(frame[-_FOOTER.size :]):
        raise ValueError("the record's checksum does not match")
    return record


def _offsets(
    stamp: FileStamp, scan: Scan, advance: Callable[[int], object]
) -> tuple[list[np.ndarray], str]:
    pieces, problem = [np.zeros(1, np.int64)], ""
    while not problem and (at := int(pieces[-1][-1])) < stamp.size:
        ends, problem = scan(stamp, at)
        pieces.append(ends)
        advance(int(ends.max(initial=at)) - at)
    stamp.check()
    return pieces, problem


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


def _compiled_scan(library: Library) -> Scan:
    ends = np.empty(_SCAN_RECORDS, np.int64)

    def scan(stamp: FileStamp, start: int) -> tuple[np.ndarray, str]:
        problem = ctypes.create_string_buffer(8192)
        stop = min(stamp.size, start + _SCAN_BYTES)
        found = library.functions.tfra_scan_records(
            os.fsencode(stamp.path), *stamp[1:], start, stop, ends.ctypes.data, len(ends),
            problem, len(problem),
        )  # fmt: skip
        return ends[:found].copy(), problem.value.decode(errors="replace")

    return scan


def _scan_in_python(data: DataFile, stamp: FileStamp, at: int) -> tuple[np.ndarray, str]:
    ends: list[int] = []
    stop, problem = min(stamp.size, at + _SCAN_BYTES), ""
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
