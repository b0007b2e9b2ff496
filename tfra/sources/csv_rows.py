"""Where the rows of CSV files lie, as in tf.data. But empty rows at a file's end are no records."""

from __future__ import annotations

import ctypes
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfra.common.stamps import FileStamp
from tfra.native.library import Library
from tfra.sources import offsets
from tfra.sources.text import require_utf_8
from tfra.storage.diskcache.indexes import Index
from tfra.storage.files import DataFile

VERSION = 2
# States of ops/core/csv.h.
_AFTER_A_NEWLINE = 0
_AFTER_A_RETURN = 6
_BLANKS = b"\r\n\t \x1a"  # The last ends a file of DOS's.
_BLOCK_BYTES = 64 << 10
_USUAL_DELIMITERS = (b",", b";", b"\t", b"|")


class Syntax(NamedTuple):
    delimiter: int
    has_quotes: bool


def index_rows(files: Sequence[DataFile], syntax: Syntax, header: bool, library: Library) -> Index:
    def scan(file: DataFile, stamp: FileStamp) -> Iterator[np.ndarray]:
        require_utf_8(file)
        pieces: Iterator[np.ndarray] = filter(len, _scan_rows(file, stamp, syntax, library))
        end = _end_of_content(file, stamp, syntax)
        if header:
            _require_the_delimiter(file, syntax)
            first = _first_two_rows(pieces)
            # tf.data fails once on a header that is absent or badly quoted. So it stays, as a row.
            is_good = _is_a_row(file, int(first[1]), syntax, library)
            pieces = itertools.chain([first[1:] if is_good else first], pieces)
            if not is_good:
                end = max(1, end)
        return _up_to(end, pieces)

    return offsets.index_offsets(["csv", VERSION, *syntax, header], files, scan, "CSV rows")


def _scan_rows(
    file: DataFile, stamp: FileStamp, syntax: Syntax, library: Library
) -> Iterator[np.ndarray]:
    state = ctypes.c_uint8(_AFTER_A_NEWLINE)
    starts = np.empty(0, np.int64)
    for offset, block in offsets.blocks_of(file):
        if len(starts) < len(block):
            starts = np.empty(len(block), np.int64)
        find = library.functions.tfra_find_rows
        count = find(block, len(block), *syntax, ctypes.byref(state), starts.ctypes.data)
        yield starts[:count] + offset
    if state.value <= _AFTER_A_RETURN or not file.problem:  # Else its last row is cut off.
        yield np.array([stamp.size])


def _first_two_rows(pieces: Iterator[np.ndarray]) -> np.ndarray:
    """At least where the first starts and ends."""
    first = next(pieces)
    if len(first) > 1:
        return first
    return np.append(first, next(pieces, [0]))


def _is_a_row(file: DataFile, size: int, syntax: Syntax, library: Library) -> bool:
    with file.open() as stream:
        row = stream.read(size).removeprefix(b"\xef\xbb\xbf")  # as spreadsheets mark UTF-8
    return library.functions.tfra_is_row(row, len(row), *syntax)


def _end_of_content(file: DataFile, stamp: FileStamp, syntax: Syntax) -> int:
    """From there on, the file has only blanks and delimiters."""
    with file.open() as stream:
        for start in reversed(range(0, stamp.size, _BLOCK_BYTES)):
            stream.seek(start)
            if content := stream.read(_BLOCK_BYTES).rstrip(_BLANKS + bytes([syntax.delimiter])):
                return start + len(content)
    return 0


def _up_to(end: int, pieces: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """The starts of the rows that start before `end`, and the end of the last one."""
    for piece in pieces:
        count = int(piece.searchsorted(end))
        yield piece[: count + 1]
        if count < len(piece):
            return


def _require_the_delimiter(file: DataFile, syntax: Syntax) -> None:
    """With another one, the whole header would pass for the name of a single column."""
    with file.open() as stream:
        unquoted = re.sub(rb'"[^"]*"', b"", stream.read(_BLOCK_BYTES))
    header, *rows = unquoted.splitlines()[:2] or [b""]
    if syntax.delimiter in header:
        return
    for other in _USUAL_DELIMITERS:
        if other in header and all(row.count(other) == header.count(other) for row in rows):
            raise ValueError(
                f"{file.name}: its fields are separated by {other.decode()!r}, and not by "
                f"{chr(syntax.delimiter)!r}. Pass field_delim={other.decode()!r}. If it has just "
                "one column, put the header in quotes."
            )
