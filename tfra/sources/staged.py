"""Columns that are read from a store, which fills from the original a block at a time."""

from __future__ import annotations

import contextlib
import errno
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfra.common import machine
from tfra.common.messages import progress
from tfra.common.python_calls import counted
from tfra.common.rounding import divided_up
from tfra.common.types import Json
from tfra.native.stores import CHECKSUM_BYTES, COUNT_BYTES, Field, Need, overhead_bytes
from tfra.sources.access import Blocks
from tfra.sources.backends import Backend, tensor_types
from tfra.sources.columns import ColumnType
from tfra.storage.diskcache.entries import Entry
from tfra.storage.diskcache.space import require_free_space
from tfra.storage.diskcache.store import StoreEntry

_LARGEST_BLOCK_BYTES = 1 << 30
_REQUESTS_AT_ONCE = 24
_QUEUED_BLOCKS = 512
_TASK_BYTES = 8 << 20

Wanted = Mapping[int, Sequence[int]]
"""Records, by the first record of their block."""


class Unit(NamedTuple):
    """Columns that are stored together, and so staged together."""

    backend: Backend
    columns: Sequence[ColumnType]
    key: Json  # tells it from the other units of its files
    starts: np.ndarray
    record_bytes: int
    chunk_rows: int = 1
    waste: float = 1  # bytes decoded for each useful one, by a random read with no cache
    chunk_bytes: int = 0  # that the chunk cache would have to hold to avoid that
    piece_rows: int | None = None  # If so many can be read at a time, a chunk may be of any size.

    @property
    def blocks(self) -> Blocks:
        if self.piece_rows:
            return Blocks(self.starts, self.chunk_rows)
        rows = min(self.chunk_rows, max(1, _LARGEST_BLOCK_BYTES // max(1, self.record_bytes)))
        return Blocks.of_chunks(self.starts, self.record_bytes, rows)

    @property
    def staged_bytes(self) -> int:
        counts = sum(column.fixed_bytes is None for column in self.columns) * 2 * COUNT_BYTES
        length = int(self.starts[-1])
        return overhead_bytes(length) + length * (CHECKSUM_BYTES + counts + self.record_bytes)


class Staged:
    """`give_up` hears why no more can be stored. The rest is then read from the original."""

    def __init__(
        self,
        unit: Unit,
        entry: Entry,
        title: str,
        capacity: int,
        is_far: bool,
        give_up: Callable[[str], None],
    ) -> None:
        self._unit = unit
        self._blocks = unit.blocks
        self._root = entry.root
        self._title = title
        shapes = (shape for column in unit.columns for shape in column.packed_shapes())
        fields = list(map(Field, tensor_types(*unit.columns), shapes))
        if capacity:
            size = overhead_bytes(int(unit.starts[-1])) + capacity
        else:
            size = unit.staged_bytes
        entry.remove_other_versions()
        self.store = StoreEntry(entry, title, int(unit.starts[-1]), fields, capacity, size)
        self.store.fill = self._fill
        threads = _REQUESTS_AT_ONCE if is_far else machine.cores() + 1
        self._task_bytes = min(_TASK_BYTES, (self.store.capacity or size) // 32)
        if unit.piece_rows:
            at_once = unit.piece_rows * unit.record_bytes
        else:
            at_once = self._block_bytes
        fitting = machine.memory() // (16 * max(self._task_bytes, at_once))
        self._threads = max(1, min(threads, fitting))
        self._pool = futures.ThreadPoolExecutor(self._threads, "tfra")
        self._coming = weakref.WeakValueDictionary[int, futures.Future[list[int]]]()
        self._give_up = give_up
        self._is_full = False
        self._unreadable: set[int] = set()
        self._failures = 0
        self._lock = threading.Lock()
        self._bar: tqdm[Any] | None = None

    def backend(self, fills_ahead: bool) -> Backend:
        def read_ahead(indices: tf.Tensor, **share: int) -> tf.Tensor:
            asked = self.store.fill_ahead(indices) if fills_ahead else indices
            return self.store.read_ahead(asked, **share)

        has_strings = any(column.fixed_bytes is None for column in self._unit.columns)
        return Backend(
            "staged",
            self._unit.backend.columns,
            self.store.read,
            self.store.read_tensors,
            read_ahead=read_ahead,
            keeps_a_core_busy=has_strings,
        )

    def narrow_to(self, rows: float) -> None:
        """Or each block of a block shuffle would bring its neighbours, long before their turn."""
        chunks = math.ceil(rows / self._unit.chunk_rows)
        self._blocks = self._blocks._replace(
            rows=min(self._blocks.rows, chunks * self._unit.chunk_rows)
        )

    @property
    def _block_bytes(self) -> int:
        return max(1, self._blocks.rows * self._unit.record_bytes)

    @property
    def records_held(self) -> float:
        """At a time."""
        length = int(self._unit.starts[-1])
        share = self.store.capacity / (self._unit.staged_bytes - overhead_bytes(length))
        return share * length if 0 < share < 1 else math.inf

    def fill_all(self) -> int:
        """Returns how many blocks cannot be read."""
        ranges = itertools.pairwise(self._blocks.starts.tolist())
        firsts = (
            first for start, stop in ranges for first in range(start, stop, self._blocks.rows)
        )
        while some := list(itertools.islice(firsts, _QUEUED_BLOCKS)):
            self._stage({first: range(first, self._blocks.end_of(first)) for first in some})
        return self._failures

    def _fill(self, indices: np.ndarray, need: Need) -> np.ndarray | None:
        if need == Need.AT_LAST:
            arrays = self._unit.backend.read(indices)
            return self.store.sealed(indices, arrays, self._counts(arrays, len(indices)))
        wanted = self._by_block(indices)
        if need == Need.SOON:
            with contextlib.suppress(RuntimeError):  # The interpreter is ending.
                self._start(wanted)
            return np.array([(first, self._blocks.end_of(first)) for first in wanted], np.int64)
        # Or it would queue behind blocks that are needed later.
        if coming := {task for first in wanted if (task := self._coming.get(first))}:
            futures.wait(coming)
            wanted = self._by_block(self.store.missing(indices))
        self._stage(wanted)
        return None

    def _by_block(self, indices: np.ndarray) -> Wanted:
        wanted: dict[int, list[int]] = {}
        for first, index in np.stack([self._blocks.firsts(indices), indices], 1).tolist():
            wanted.setdefault(first, []).append(index)
        return wanted

    def _stage(self, wanted: Wanted) -> None:
        """First what no other thread or process is at, so that all of them share the work."""
        busy = [first for task in self._start(wanted) for first in task.result()]
        list(self._pool.map(lambda first: self._stage_blocks({first: wanted[first]}, True), busy))

    def _start(self, wanted: Wanted) -> list[futures.Future[list[int]]]:
        """Several blocks share a task, whose turns at the GIL cost more than a block's bytes."""
        most = max(1, self._task_bytes // self._block_bytes)
        size = min(most, divided_up(len(wanted), machine.cores() + 1))
        rest = iter(wanted.items())
        tasks = []
        while some := dict(itertools.islice(rest, size)):
            tasks.append(self._pool.submit(counted(self._stage_blocks), some, False))
            self._coming.update(dict.fromkeys(some, tasks[-1]))
        return tasks

    def _stage_blocks(self, wanted: Wanted, wait: bool) -> list[int]:
        """Returns the blocks that another thread or process is at."""
        if self._is_full:
            return []
        firsts = wanted.keys() - self._unreadable
        try:
            with self.store.locked(sorted(firsts), wait) as own:
                asked = np.array([index for first in own for index in wanted[first]], np.int64)
                lacking = set(self.store.missing(asked).tolist())
                self._put([first for first in own if not lacking.isdisjoint(wanted[first])])
                return list(firsts.difference(own))
        except OSError as error:
            self._is_full = True
            self._give_up(error.strerror or str(error))
            return []

    def _put(self, firsts: list[int]) -> None:
        backend = self._unit.backend
        for indices in self._reads_of(firsts):
            try:
                arrays = (backend.read_in_bulk or backend.read)(indices)
            except (OSError, RuntimeError, tf.errors.OpError) as error:
                is_damage = backend.name != "remote" or isinstance(error, tf.errors.DataLossError)
                return self._note_failure(firsts, is_damage)
            self._store(indices, arrays)

    def _reads_of(self, firsts: list[int]) -> Iterator[np.ndarray]:
        """The records of some blocks, as many at a time as are best read together."""
        step = self._unit.piece_rows
        if step and self._blocks.rows > step:
            for first in firsts:
                end = self._blocks.end_of(first)
                for start in range(first, end, step):
                    # A killed process may have stored the first pieces.
                    missing = self.store.missing(np.arange(start, min(start + step, end)))
                    if len(missing):
                        yield missing
        elif firsts:
            yield np.concatenate([self._blocks.block_at(first) for first in firsts])

    def _note_failure(self, firsts: list[int], is_damage: bool) -> None:
        if is_damage and len(firsts) > 1:
            for first in firsts:
                self._put([first])
            return
        self._failures += len(firsts)  # Their records alone will tell what is wrong.
        if is_damage:
            self._unreadable.update(firsts)

    def _store(self, indices: np.ndarray, arrays: Sequence[np.ndarray]) -> None:
        require_free_space(self._root, len(indices) * self._unit.record_bytes, self._title)
        try:
            self.store.put(indices, arrays, self._counts(arrays, len(indices)))
        except OSError as error:
            if error.errno == errno.EMSGSIZE:
                size = len(indices) * self._unit.record_bytes
                raise OSError(
                    f"a block of {size:,} bytes is larger than the room for all"
                ) from None
            raise
        self._show_progress(len(indices))

    def _counts(self, arrays: Sequence[np.ndarray], records: int) -> list[np.ndarray]:
        rest = iter(arrays)
        return [
            counts
            for column in self._unit.columns
            for counts in column.packed_counts([next(rest) for _ in tensor_types(column)], records)
        ]

    def _show_progress(self, records: int) -> None:
        with self._lock:
            if self._bar is None:
                self._bar = progress(f"Staging {self._title}", int(self._unit.starts[-1]))
            self._bar.update(records)
            if self._bar.n >= self._unit.starts[-1]:
                self._bar.close()
