"""Where the rows and fields of CSV end, as in tf.data. ops/core/csv.h is the same, compiled."""

from __future__ import annotations

import ctypes
import enum
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfra.common.stamps import FileStamp
from tfra.native.library import Library
from tfra.sources import offsets
from tfra.storage.diskcache.indexes import Index
from tfra.storage.files import DataFile

_VERSION = 1
_NEWLINE, _RETURN, _QUOTE = b'\n\r"'


class State(enum.IntEnum):
    """What the last byte was. The numbers are those of the compiled op."""

    NEWLINE = 0  # that ended a row; or the file is yet to start
    RETURN = 6  # that ended a row
    DELIMITER = 12
    UNQUOTED = 18
    QUOTED = 24
    QUOTE = 30  # that closes the field, unless another follows


class Syntax(NamedTuple):
    delimiter: int
    has_quotes: bool

    def states(self, text: bytes, first: int = State.NEWLINE) -> Iterator[int]:
        """`first`, and then the state after each byte."""
        steps = _steps(self)
        return itertools.accumulate(text, lambda state, byte: steps[state][byte], initial=first)

    def split(self, row: bytes) -> list[bytes]:
        """The fields of the first row. It is a ValueError if its quotes are wrong."""
        if not row:
            raise ValueError("the file is empty, so it has no header. Leave the file out")
        fields, field = [], bytearray()
        for byte, (last, state) in zip(row, itertools.pairwise(self.states(row)), strict=True):
            if state == State.UNQUOTED:
                if byte == _QUOTE and self.has_quotes:
                    raise ValueError(
                        "a field that does not start with a quote has one inside. Quote the "
                        "field, or pass use_quote_delim=False"
                    )
                field.append(byte)
            elif state == State.QUOTED and last >= State.QUOTED:
                if last == State.QUOTE and byte != _QUOTE:
                    raise ValueError("a quote in a quoted field is single. Double it")
                field.append(byte)
            elif state == State.DELIMITER:
                fields.append(bytes(field))
                field.clear()
            elif state <= State.RETURN:
                break
        if state == State.QUOTED:
            raise ValueError("a quoted field is never closed. Add its closing quote")
        return [*fields, bytes(field)]


@functools.cache
def _steps(syntax: Syntax) -> dict[int, bytes]:
    return {state: bytes(_after(state, byte, syntax) for byte in range(256)) for state in State}


def _after(state: State, byte: int, syntax: Syntax) -> State:
    is_quote = syntax.has_quotes and byte == _QUOTE
    if state == State.QUOTED:
        return State.QUOTE if is_quote else State.QUOTED
    if state == State.RETURN and byte == _NEWLINE:
        return State.NEWLINE
    if state <= State.DELIMITER and is_quote:
        return State.QUOTED
    if byte == syntax.delimiter:
        return State.DELIMITER
    if byte == _NEWLINE:
        return State.NEWLINE
    if byte == _RETURN:
        return State.RETURN
    return State.QUOTED if state == State.QUOTE else State.UNQUOTED


def index_rows(
    files: Sequence[DataFile], syntax: Syntax, header: bool, library: Library | None
) -> Index:
    def scan(file: DataFile, stamp: FileStamp) -> Iterator[Any]:
        pieces = filter(len, _scan_rows(file, stamp, syntax, library))
        return _past_header(file, syntax, pieces) if header else pieces

    return offsets.index_offsets(["csv", _VERSION, *syntax, header], files, scan, "CSV rows")


def _scan_rows(
    file: DataFile, stamp: FileStamp, syntax: Syntax, library: Library | None
) -> Iterator[np.ndarray]:
    state = ctypes.c_uint8(State.NEWLINE)
    starts = np.empty(0, np.int64)
    for offset, block in offsets.blocks_of(file):
        if library:
            if len(starts) < len(block):
                starts = np.empty(len(block), np.int64)
            find = library.functions.tfra_find_rows
            count = find(block, len(block), *syntax, ctypes.byref(state), starts.ctypes.data)
            yield starts[:count] + offset
        else:
            states = np.fromiter(syntax.states(block, state.value), np.uint8)
            state.value = int(states[-1])
            is_newline = np.frombuffer(block, np.uint8) == _NEWLINE
            last_of_a_row = np.where(is_newline, State.NEWLINE, State.RETURN)
            yield np.flatnonzero(states[:-1] <= last_of_a_row) + offset
    if state.value <= State.RETURN or not file.problem:  # Else its last row is cut off.
        yield np.array([stamp.size])


def _past_header(file: DataFile, syntax: Syntax, pieces: Iterator[Any]) -> Iterator[Any]:
    """tf.data fails once on a header that is absent or badly quoted. So that stays, as a row."""
    first = next(pieces)
    if len(first) == 1:
        first = np.append(first, next(pieces, [0]))
    try:
        with file.open() as stream:
            syntax.split(stream.read(int(first[1])))
    except ValueError:
        yield first
    else:
        yield first[1:]
    yield from pieces
