"""Files whose records lie end to end, found by a table of offsets. Imports no TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfra.common.messages import progress
from tfra.common.stamps import FileStamp
from tfra.common.types import Json
from tfra.native.layout import Column, CsvFormat, Encoding, Format, Layout, Segment, Storage
from tfra.storage.diskcache.indexes import Index, cached_index
from tfra.storage.files import DataFile, by_file

_BLOCK_BYTES = 256 << 10
_WORTH_STORING_BYTES = 1 << 20

Scan = Callable[[DataFile, FileStamp], Iterator[Sequence[int] | np.ndarray]]
"""Yields, some at a time, where each record of a file starts, and then where the last one ends."""


class BadRecordError(Exception):
    """Ends a scan at a record past which no other can be found."""


class Frame(NamedTuple):
    """A record as it is stored."""

    place: int  # among those that were asked for
    file: int
    row: int
    offset: int
    content: bytes


def index_offsets(request: Json, files: Sequence[DataFile], scan: Scan, title: str) -> Index:
    """`arrays["offsets"]` has what the scans gave. For each file, `meta["lengths"]` counts its
    records, and `meta["problems"]` says what ended its scan early."""

    def build() -> Index:
        stamps = [file.stamp() for file in files]
        table = bytearray()  # It grows in place, where joining arrays would hold them twice.
        lengths = []
        problems = []
        with progress(f"Indexing {title}", sum(stamp.size for stamp in stamps), "B") as bar:
            for file, stamp in zip(files, stamps, strict=True):
                before = len(table)
                done = 0
                problem = ""
                try:
                    for offsets in filter(len, scan(file, stamp)):
                        table += np.asarray(offsets, np.int64).data
                        bar.update(int(offsets[-1]) - done)
                        done = int(offsets[-1])
                except BadRecordError as error:
                    problem = str(error)
                stamp.check()
                lengths.append((len(table) - before) // 8 - 1)
                problems.append(problem)
        meta = {"lengths": lengths, "problems": problems}
        return Index(stamps, meta, {"offsets": np.frombuffer(table, np.int64)})

    def worth_storing(index: Index) -> bool:
        size = sum(stamp.size for stamp in index.stamps)
        return size >= _WORTH_STORING_BYTES or len(index.arrays["offsets"]) > 64

    return cached_index(request, [file.path for file in files], build, worth_storing, "offsets")


def blocks_of(file: DataFile) -> Iterator[tuple[int, bytes]]:
    """Each with its offset."""
    offset = 0
    with file.open() as stream:
        while block := stream.read(_BLOCK_BYTES):
            yield offset, block
            offset += len(block)


def layout_of(
    files: Sequence[DataFile], index: Index, encoding: Encoding, csv: CsvFormat | None = None
) -> Layout:
    """What the compiled op needs to read the records."""
    lengths = index.meta["lengths"]
    tables = np.cumsum([0, *(length + 1 for length in lengths)])
    segments = [Segment(length, file, 0, tables[file]) for file, length in enumerate(lengths)]
    return Layout(
        [(stamp, file.blamed) for stamp, file in zip(index.stamps, files, strict=True)],
        [Format.of_strings(Storage.FRAMED, encoding, 1)],
        [Column("", np.array(segments), csv=csv)],
        index.arrays["offsets"],
        index.place_of("offsets"),
    )


def read_frames(
    files: Sequence[DataFile], index: Index, starts: np.ndarray, indices: np.ndarray
) -> list[Frame]:
    """Without the compiled op. They come in the order of `indices`."""
    frames = []
    for number, places, rows in by_file(indices, starts):
        stamp = index.stamps[number]
        entries = starts[number] + number + rows
        bounds = index.arrays["offsets"][np.concatenate([entries, entries + 1])].reshape(2, -1)
        with stamp.unchanged(files[number].blamed), open(stamp.path, "rb") as file:
            for place, row, start, stop in np.vstack([places, rows, bounds]).T.tolist():
                file.seek(start)
                frames.append(Frame(place, number, row, start, file.read(stop - start)))
    return sorted(frames)
