"""What the readers of files share: above all, choosing a path for the way they will be read."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfra.common import machine
from tfra.common.messages import byte_size
from tfra.common.stamps import FileStamp
from tfra.native import library
from tfra.native.layout import Layout
from tfra.sources.access import Access, Blocks, Pattern
from tfra.sources.backends import Backend, compiled_backend
from tfra.sources.columnar import ColumnarReader
from tfra.sources.columns import ColumnType
from tfra.sources.decoders import Decoder
from tfra.sources.reader import Names, ReadPlan, Rows
from tfra.sources.staged import Staged, Unit
from tfra.sources.staging import Stage, Staging
from tfra.storage.files import DataFile
from tfra.storage.remote.files import fetch_ranges

_FETCHED_AHEAD_BYTES = 64 << 20
_WINDOWS_HELD = 2.25  # this one, the next, and some slack


class FileReader(ColumnarReader):
    """Several files, end to end."""

    kind = "files"

    options: Sequence[Any] = ()
    """JSON of all that decides its records, beside the files and the columns' types."""

    def __init__(
        self,
        files: Sequence[DataFile],
        structure: Any,
        columns: Sequence[ColumnType],
        lengths: Sequence[int],
        stamps: Sequence[FileStamp],
        stage: Stage,
        decoders: Mapping[int, Decoder] | None = None,
    ) -> None:
        self.files, self.stamps = files, stamps
        self.stored_bytes = sum(stamp.size for stamp in stamps)
        self.starts = np.cumsum([0, *lengths], dtype=np.int64)
        super().__init__(structure, columns, int(self.starts[-1]), decoders)
        self.python_reasons: list[str] = []
        self._too_large: dict[int, str] = {}  # why a column can be read only in patches
        self.record_bytes = self._bytes_of(self._types.values())
        self._staging = Staging(stage, self.title, stamps)

    def _compiled(
        self, numbers: Sequence[int], layout: Layout, types: Sequence[ColumnType] = ()
    ) -> Backend:
        remotes = [file.remote for file in self.files]
        fetch = functools.partial(fetch_ranges, remotes) if any(remotes) else None
        return compiled_backend(numbers, types or [self.columns[n] for n in numbers], layout, fetch)

    def _bytes_of(self, columns: Iterable[ColumnType]) -> int:
        """Strings and the like fill at most the files."""
        sizes = [each.fixed_bytes for each in columns]
        most = self.stored_bytes // max(1, self.length) if None in sizes else 0
        return max(most, sum(filter(None, sizes)))

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"files": len(self.files)}

    def state(self) -> Any:
        stamps = [(each.path, each.size, each.mtime_ns, each.ctime_ns) for each in self.stamps]
        return [
            stamps,
            list(self._types.values()),
            self.column_of_leaf,
            [unit.key for unit in self.units],
        ]

    def require_files(self) -> None:
        """It is an OSError if one has changed, or if a server has failed to give it."""
        for stamp in self.stamps:
            stamp.check()
        for file in self.files:
            if file.remote and file.remote.failure:
                raise OSError(f"{file.remote.failure} Make the dataset again.")

    def names(self) -> Names:
        return Names([file.name for file in self.files], self.starts)

    # Choosing a path

    @functools.cached_property
    def units(self) -> list[Unit]:
        name = type(self).__name__
        return [self._unit(each, [name, *each.columns, *self.options]) for each in self._backends]

    def _unit(self, backend: Backend, key: Any, **costs: Any) -> Unit:
        columns = [self.columns[n] for n in backend.columns]
        costs.setdefault("record_bytes", self._bytes_of(columns))
        return Unit(backend, columns, key, self.starts, **costs)

    def blocks(self) -> Blocks:
        size, rows = max(
            ((each.record_bytes, each.chunk_rows) for each in self.units), default=(0, 1)
        )
        return Blocks.of_chunks(self.starts, size, rows)

    def staged(self, access: Access) -> dict[Backend, Staged]:
        """By the backend that each stands in for."""
        self._require_moderate_records()
        reasons = self._staging.reasons(self.units, access)
        units = [self.units[n] for n in reasons]
        opened = self._staging.open(units, next(iter(reasons.values())), access) if units else []
        return dict(zip((unit.backend for unit in units), opened, strict=False))

    def shapes_of(self, number: int) -> np.ndarray:
        """Of a column of numbers: a row for each record or, if they are alike, one for all."""
        return np.array([self.columns[number].shape], np.int64)

    def _require_moderate_records(self) -> None:
        for number in self._too_large.keys() & self._types.keys():
            raise ValueError(f"{self._too_large[number]}, or call `patches` before any `map`.")

    def read(self, *indices: np.ndarray) -> Rows:
        self._require_moderate_records()
        return super().read(*indices)

    def read_plan(self, access: Access) -> ReadPlan:
        self._require_moderate_records()
        direct = self._read_plan(access, {})
        if not self._staging.reasons(self.units, access):
            return direct
        return dataclasses.replace(
            direct, staged=lambda: self._read_plan(access, self.staged(access))
        )

    def _read_plan(self, access: Access, staged: Mapping[Backend, Staged]) -> ReadPlan:
        backends, how = self._backends, dict[str, Any]()
        is_streamed, size = access.pattern != Pattern.AT_RANDOM, max(1, self.record_bytes)
        if staged:
            backends = self._outside_units() + [
                staged[each].backend(is_streamed) if each in staged else each
                for each in (unit.backend for unit in self.units)
            ]
            how["copied_from"] = [each for each in self.stamps if not each.is_remote]
        if not is_streamed:
            records = min(access.reach, self.length)
            direct = (unit for unit in self.units if unit.backend not in staged)
            decoded = records * sum(u.record_bytes for u in direct if u.backend.decode_ahead)
            how["decodes_for_each_read"] = decoded > 2 * library.cache_budget()
            read = records * sum(unit.record_bytes for unit in self.units)
            read = read if staged else min(read, self.stored_bytes)
            # Pages that are dropped before their next use cost more to keep than to read.
            if read > machine.memory():
                percent = int(50 * machine.memory() / read)
                backends = [each.past_the_page_cache(percent) for each in backends]
                how["waits_for_disk"] = True
        elif staged:
            how |= self._filling(access.window, min(each.records_held for each in staged.values()))
        elif access.window:
            backends, how = self._decoding(access.window)
        if not staged and access.records and self._staging.mount:
            backends = [each.always_reading_ahead() for each in backends]
            if is_streamed:
                how["records_ahead"] = max(
                    how.get("records_ahead", 0), _FETCHED_AHEAD_BYTES // size
                )
        ready = copy.copy(self)
        ready._backends = backends
        return dataclasses.replace(ColumnarReader.read_plan(ready, access), **how)

    def _outside_units(self) -> list[Backend]:
        covered = {n for unit in self.units for n in unit.backend.columns}
        return [each for each in self._backends if covered.isdisjoint(each.columns)]

    def _filling(self, window: float, held: float) -> dict[str, Any]:
        """How far ahead a copy that holds so many records is filled."""
        ahead = max(window, _FETCHED_AHEAD_BYTES / max(1, self.record_bytes))
        if held < window + ahead * (_WINDOWS_HELD - 1):
            ahead = max(1, held - 2 * window) // 4
        how: dict[str, Any] = {"records_ahead": int(ahead), "most_records_ahead": int(ahead)}
        if held < window * 2:
            how["warning"] = (
                f"The disk cache holds {byte_size(held * self.record_bytes)} of {self.title}, "
                f"and a window of `block_shuffle` has {byte_size(window * self.record_bytes)}. "
                "With room for fewer than two, blocks are fetched many times over. Raise "
                "TFRA_CACHE_DISK_GB, or pass a smaller `window`."
            )
        return how

    def _decoding(self, window: float) -> tuple[list[Backend], dict[str, Any]]:
        """Of the next window, while this one is in use."""
        backends, held, budget = self._backends, window * self.record_bytes, library.cache_budget()
        how: dict[str, Any] = {}
        if held * _WINDOWS_HELD <= machine.memory():
            how["records_ahead"] = int(window)
        decodes = any(each.decode_ahead for each in backends)
        if decodes and held * _WINDOWS_HELD <= budget:
            backends = [
                dataclasses.replace(each, read_ahead=each.decode_ahead or each.read_ahead)
                for each in backends
            ]
            how["most_records_ahead"] = max(window, budget / max(1, self.record_bytes) - 3 * window)
        elif decodes and held > budget:
            how["warning"] = (
                f"A window of `block_shuffle` over {self.title}, {byte_size(held)}, "
                "does not fit the chunk cache, so chunks are decoded many times over. Raise "
                "TFRA_CACHE_MB, or pass stage=True or a smaller `window`."
            )
        return backends, how

    def narrowed(self, leaves: Sequence[int]) -> FileReader:
        """One whose records are tuples of just these leaves, and which reads no other dataset."""
        numbers = [self.column_of_leaf[n] for n in leaves]
        decoded = (self._decoders[n].inputs for n in numbers if n in self._decoders)
        stored = set(numbers).union(*decoded)
        units = [unit for unit in self.units if not stored.isdisjoint(unit.backend.columns)]
        other = copy.copy(self)
        other.units, other._backends = units, self._outside_units() + [u.backend for u in units]
        other._decoders = {n: each for n, each in self._decoders.items() if n in numbers}
        other._use_structure(tuple(numbers))
        other.record_bytes = self._bytes_of(other._types.values())
        return other

    # For people

    @property
    def title(self) -> str:
        others = len(self.files) - 1
        return self.files[0].name + (f" and {others:,} more" if others else "")

    def _ways(self, access: Access) -> dict[int, str]:
        return super()._ways(access) | {
            n: f"staged, as it {reason}"
            for unit, reason in self._staging.reasons(self.units, access).items()
            for n in self.units[unit].backend.columns
        }

    def advice(self, access: Access) -> Iterable[str]:
        cure = "`tfra convert` stores it so that the compiled op can read it"
        for reason in self.python_reasons if "Python" in self._ways(access).values() else ():
            yield f"Python reads this, several times more slowly: {reason}. {cure}."
        if missing := library.why_missing():
            yield f"Python reads all files, several times more slowly: {missing}."
