"""Array stores that read many rows in one call, such as Zarr's, xarray's and `np.memmap`."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tfra.sources.access import Access, Pattern
from tfra.sources.backends import Box
from tfra.sources.callers import as_array, get_item
from tfra.sources.columns import ColumnType, number_type
from tfra.sources.file_reader import FileReader
from tfra.sources.reader import Names, Reader
from tfra.sources.staged import Unit
from tfra.sources.staging import TOLERABLE_WASTE, Stage, Staging
from tfra.storage.diskcache.entries import Entry, cache_root, digest


def is_array_store(store: Any) -> bool:
    """Whether a list or a slice of rows gives what the rows give one by one.

    No trial proves that of a user's dataset, which may normalize whatever it is asked for. So what
    has a length must also say that it is an array. pandas's do, but go by label.
    """
    kind = type(store)
    if hasattr(kind, "iloc") or (hasattr(kind, "__len__") and not hasattr(kind, "__array__")):
        return False
    try:
        number_type(np.dtype(store.dtype))
        for rows in (np.unique([0, store.shape[0] - 1]), np.arange(min(2, store.shape[0]))):
            alone = np.array([get_item(store, int(row), as_array) for row in rows])
            (together,) = _read(store, rows)
            if (alone.shape[1:], alone.dtype) != (tuple(store.shape[1:]), store.dtype):
                return False
            np.testing.assert_array_equal(together, alone, strict=True)
        return True
    except Exception:  # Whatever a user's class does with a list.
        return False


class ArrayReader(FileReader):
    kind = "items"

    def __init__(self, store: Any, stage: Stage) -> None:
        self._store = store
        column = ColumnType("numbers", number_type(np.dtype(store.dtype)), tuple(store.shape[1:]))
        super().__init__([], 0, [column], [store.shape[0]], [], stage)
        self._staging = _ForThisRun(stage, self.title, [])
        self.use_python([0], functools.partial(_read, store), functools.partial(_parts, store))

    @property
    def title(self) -> str:
        return type(self._store).__name__

    def identity(self) -> dict[str, Any]:
        return {"type": self.title} | Reader.identity(self)

    def names(self) -> Names:
        return Reader.names(self)

    @functools.cached_property
    def units(self) -> list[Unit]:
        encoding = getattr(self._store, "encoding", {})  # xarray's
        chunks = (
            getattr(self._store, "chunks", None)
            or (hasattr(self._store, "chunking") and self._store.chunking())  # netCDF4's
            or encoding.get("chunksizes")
            or encoding.get("chunks")
        )
        rows = int(np.ravel(chunks[0])[0]) if chunks and chunks != "contiguous" else 1
        return [self._unit(self._backends[0], "rows", chunk_rows=rows, waste=rows)]

    def layout_of(self, number: int) -> str:
        return f"chunks of {self.units[0].chunk_rows} rows"

    def advice(self, access: Access) -> Iterable[str]:
        return ()


class _ForThisRun(Staging):
    """Nothing tells whether such a store has changed, so no later run uses the copy."""

    may_stream = True

    def _reasons(self, units: Sequence[Unit], access: Access) -> dict[int, str]:
        (unit,) = units
        is_mixed = (
            access.pattern != Pattern.IN_ORDER
            and access.records * unit.blocks.rows >= unit.starts[-1]
        )
        wastes = is_mixed and unit.waste > TOLERABLE_WASTE
        if not wastes:
            return {}
        return {0: f"has {unit.chunk_rows:,} records a chunk"}

    @functools.cached_property
    def _version(self) -> str:
        return uuid.uuid4().hex

    def _entry(self, unit: Unit, is_ring: bool) -> Entry:
        """Each run removes those of the earlier ones, which share its key."""
        return Entry(cache_root(), "staged", digest(["array", unit.columns]), self._version)


def _parts(store: Any, _: int, records: np.ndarray, boxes: list[Box]) -> Iterable[np.ndarray]:
    for record, box in zip(records.tolist(), boxes, strict=True):
        selection = (record, *box(store.shape[1:]))
        yield get_item(store, selection, as_array)


def _read(store: Any, indices: np.ndarray) -> list[np.ndarray]:
    rows, back = np.unique(indices, return_inverse=True)
    if not len(rows):
        return [np.empty((0, *store.shape[1:]), store.dtype)]
    are_neighbours = np.ptp(rows) < len(rows)
    selection = slice(int(rows[0]), int(rows[-1]) + 1) if are_neighbours else rows
    return [get_item(store, selection, as_array)[back]]
