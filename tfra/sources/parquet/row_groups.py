"""Decodes the rows of some columns. A row group comes in pieces, so it may be of any size."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfra.native import library
from tfra.sources.arrow import ArrowColumn, taken_apart
from tfra.sources.columns import UnsupportedError
from tfra.sources.parquet.footers import DamageError, Part, naming_damage
from tfra.sources.parquet.schema import Column
from tfra.sources.parquet.values import packed
from tfra.storage.files import by_file

_PIECE_BYTES = 4 << 20
_PIECE_ROWS = 1 << 16
# For each column.
_LOCAL_BUFFER_BYTES = 256 << 10
_REMOTE_BUFFER_BYTES = 8 << 20
_IDLE_CURSORS = 8
_SECONDS_IN_INT64_NANOSECONDS = 2**63 // 10**9


class RowGroup(NamedTuple):
    part: Part
    number: int  # within its part
    rows: int


class RowGroups:
    """Those of all parts, end to end. Any number of threads may read."""

    def __init__(self, parts: Sequence[Part], columns: Sequence[Column]) -> None:
        self._columns = columns
        self._groups = [
            RowGroup(part, number, rows)
            for part in parts
            for number, rows in enumerate(part.group_rows)
            if rows
        ]
        self.starts = np.cumsum([0, *(group.rows for group in self._groups)], dtype=np.int64)
        self.most_rows = max((group.rows for group in self._groups), default=1)
        record_bytes = sum(column.record_bytes for column in columns)
        self.piece_rows = max(1, min(_PIECE_ROWS, _PIECE_BYTES // max(1, record_bytes)))
        self._lock = threading.Lock()
        self._idle: list[_Cursor] = []
        self._cache = _PieceCache()
        self._damage: dict[RowGroup, tuple[int, str]] = {}  # from which piece on, and what

    def read(self, indices: np.ndarray) -> list[np.ndarray]:
        """The packed arrays of all columns."""
        # A pass in order is served by its cursor, and would only fill the cache in vain.
        is_in_order = len(indices) > 1 and bool((np.diff(indices) > 0).all())
        order = None if is_in_order else indices.argsort(kind="stable")
        pieces = [
            arrays
            for at, _, rows in by_file(indices if order is None else indices[order], self.starts)
            for arrays in self._pieces_of(self._groups[at], rows, not is_in_order)
        ]
        result: list[np.ndarray] = []
        for number, column in enumerate(self._columns):
            arrays = column.type.joined([piece[number] for piece in pieces])
            if order is not None and len(order) > 1:
                arrays = column.type.reordered(arrays, order.argsort())
            result += arrays
        return result

    def _pieces_of(
        self, group: RowGroup, rows: np.ndarray, may_cache: bool
    ) -> Iterator[list[list[np.ndarray]]]:
        """`rows` never go down."""
        numbers = rows // self.piece_rows
        for own in np.split(rows, np.flatnonzero(np.diff(numbers)) + 1):
            number = int(own[0]) // self.piece_rows
            within = own % self.piece_rows
            with group.part.stamp.unchanged(group.part.file.name):
                piece = self._piece(group, number, may_cache)
            if (np.diff(within) == 1).all():
                chosen = piece.slice(int(within[0]), len(within))
            else:
                chosen = piece.take(within)
            yield [_packed(column, group, chosen) for column in self._columns]

    def _piece(self, group: RowGroup, number: int, may_cache: bool) -> pa.RecordBatch:
        with self._lock:
            if (piece := self._cache.get((group, number))) is not None:
                return piece
            if group in self._damage and number >= self._damage[group][0]:
                raise DamageError(self._damage[group][1])
            cursor = self._cursor_before(group, number)
        try:
            piece = cursor.piece(number)
        except DamageError as error:
            self._damage[group] = cursor.number + 1, str(error)
            raise
        with self._lock:
            self._idle = [*self._idle, cursor][-_IDLE_CURSORS:]
            if may_cache:
                self._cache.add((group, number), piece)
        return piece

    def _cursor_before(self, group: RowGroup, number: int) -> _Cursor:
        """The nearest one, which no other thread then gets."""
        fitting = [idle for idle in self._idle if idle.group == group and idle.number <= number]
        if not fitting:
            self._idle = [idle for idle in self._idle if not idle.is_at_its_end]
            return _Cursor(group, self._columns, self.piece_rows)
        nearest = max(fitting, key=lambda idle: idle.number)
        self._idle.remove(nearest)
        return nearest


class _PieceCache:
    """Those that were used last, up to the budget of the chunk cache. A key is a row group and
    the number of a piece in it."""

    def __init__(self) -> None:
        self._pieces = collections.OrderedDict[tuple[RowGroup, int], pa.RecordBatch]()
        self._bytes = 0

    def get(self, key: tuple[RowGroup, int]) -> pa.RecordBatch | None:
        if key in self._pieces:
            self._pieces.move_to_end(key)
        return self._pieces.get(key)

    def add(self, key: tuple[RowGroup, int], piece: pa.RecordBatch) -> None:
        if key not in self._pieces:
            self._pieces[key] = piece
            self._bytes += piece.get_total_buffer_size()
        while self._pieces and self._bytes > library.cache_budget():
            _, oldest = self._pieces.popitem(last=False)
            self._bytes -= oldest.get_total_buffer_size()


def _packed(column: Column, group: RowGroup, chosen: pa.RecordBatch) -> list[np.ndarray]:
    try:
        return packed(column, group.part, chosen)
    except UnsupportedError as error:
        raise OSError(f'{group.part.file.name}: column "{column.name}": {error}.') from None


class _Cursor:
    """Goes through a row group from its start, since its pages can be found in no other way."""

    def __init__(self, group: RowGroup, columns: Sequence[Column], piece_rows: int) -> None:
        self.group = group
        self.number = -1
        self._last = (group.rows - 1) // piece_rows
        leaves = [leaf for column in columns if (leaf := group.part.leaf_for(column.path))]
        self._pieces = _decoded(group, leaves, piece_rows)
        self._current: pa.RecordBatch | None = None

    @property
    def is_at_its_end(self) -> bool:
        return self.number == self._last

    def piece(self, number: int) -> pa.RecordBatch:
        while self.number < number:
            self._current = next(self._pieces)
            self.number += 1
        if self.is_at_its_end:
            self._pieces.close()
        return self._current


def _decoded(
    group: RowGroup, leaves: list[ArrowColumn], piece_rows: int
) -> Generator[pa.RecordBatch, None, None]:
    part = group.part
    old_times = [
        leaf for leaf in leaves if part.footer.schema.column(leaf.number).physical_type == "INT96"
    ]
    with contextlib.ExitStack() as stack:
        pieces = stack.enter_context(_batches(group, leaves, piece_rows, "ns"))
        in_seconds = stack.enter_context(_batches(group, old_times, piece_rows, "s"))
        for first in range(0, group.rows, piece_rows):
            rows = min(piece_rows, group.rows - first)
            if not leaves:  # All that is asked for comes from the names of folders.
                yield pa.record_batch({"rows": pa.nulls(rows)})
                continue
            with naming_damage(part.file):
                piece = next(pieces, None)
                if piece is None or piece.num_rows != rows:
                    raise OSError("a row group has fewer rows than the footer says")
                piece.validate()
                seconds = next(in_seconds) if old_times else None
            for leaf in old_times:
                _require_times_that_fit(part, leaf, seconds)
            yield piece


@contextlib.contextmanager
def _batches(
    group: RowGroup, leaves: list[ArrowColumn], piece_rows: int, int96_unit: str
) -> Iterator[Iterator[pa.RecordBatch]]:
    if not leaves:
        yield iter(())
        return
    file = group.part.file
    names = list(dict.fromkeys(".".join(leaf.path[: leaf.plain_steps]) for leaf in leaves))
    with file.open() as stream:
        with naming_damage(file):
            opened = pq.ParquetFile(
                stream,
                metadata=group.part.footer,
                buffer_size=_REMOTE_BUFFER_BYTES if file.remote else _LOCAL_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
            )
            batches = opened.iter_batches(piece_rows, [group.number], names, use_threads=False)
        yield batches


def _require_times_that_fit(part: Part, leaf: ArrowColumn, seconds: pa.RecordBatch) -> None:
    """Spark's timestamps reach further than nanoseconds do, and pyarrow lets them wrap around."""
    _, times = taken_apart(seconds.column(leaf.path[0]), leaf.path)
    values = times.drop_null().view(pa.int64()).to_numpy()
    if (np.abs(values) >= _SECONDS_IN_INT64_NANOSECONDS).any():
        raise OSError(
            f'{part.file.name}: column "{leaf.name}" has a time outside the years 1678 to 2261, '
            "which is all that int64 holds in nanoseconds. Leave it out of `columns`, or write it "
            "with spark.sql.parquet.outputTimestampType set to TIMESTAMP_MICROS."
        )
