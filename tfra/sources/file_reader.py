"""What the readers of files share: their stamps, their staged copies, and what they say."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfra.common.stamps import FileStamp
from tfra.common.types import Json, Nest
from tfra.native import library
from tfra.native.layout import Layout
from tfra.sources.access import Access, Blocks, Pattern
from tfra.sources.backends import Backend, compiled_backend
from tfra.sources.columnar import ColumnarReader
from tfra.sources.columns import ColumnType
from tfra.sources.decoders import Decoder
from tfra.sources.reader import Names, ReadPlan, Rows
from tfra.sources.reading_ahead import Footprint, tuned
from tfra.sources.staged import Staged, Unit
from tfra.sources.staging import Stage, Staging
from tfra.storage.files import DataFile
from tfra.storage.remote.files import fetch_ranges


class FileReader(ColumnarReader):
    """Several files, end to end."""

    kind = "files"

    options: Sequence[Json] = ()
    """JSON of all that decides its records, beside the files and the columns' types."""

    def __init__(
        self,
        files: Sequence[DataFile],
        structure: Nest,
        columns: Sequence[ColumnType],
        lengths: Sequence[int],
        stamps: Sequence[FileStamp],
        stage: Stage,
        decoders: Mapping[int, Decoder] | None = None,
    ) -> None:
        self.files = files
        self.stamps = stamps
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
        sizes = [column.fixed_bytes for column in columns]
        most = self.stored_bytes // max(1, self.length) if None in sizes else 0
        return max(most, sum(filter(None, sizes)))

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"files": len(self.files)}

    def state(self) -> Json:
        stamps = [(stamp.path, stamp.size, stamp.mtime_ns, stamp.ctime_ns) for stamp in self.stamps]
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
        return [
            self._unit(backend, [name, *backend.columns, *self.options])
            for backend in self._backends
        ]

    def _unit(self, backend: Backend, key: Json, **costs: Any) -> Unit:
        columns = [self.columns[n] for n in backend.columns]
        costs.setdefault("record_bytes", self._bytes_of(columns))
        return Unit(backend, columns, key, self.starts, **costs)

    def blocks(self) -> Blocks:
        sizes = [(unit.record_bytes, unit.chunk_rows) for unit in self.units]
        size, rows = max(sizes, default=(0, 1))
        return Blocks.of_chunks(self.starts, size, rows)

    def staged(self, access: Access) -> dict[Backend, Staged]:
        """By the backend that each stands in for."""
        self._require_moderate_records()
        reasons = self._staging.reasons(self.units, access)
        units = [self.units[n] for n in reasons]
        if not units:
            return {}
        opened = self._staging.open(units, next(iter(reasons.values())), access)
        return dict(zip((unit.backend for unit in units), opened, strict=False))

    def shapes_of(self, number: int) -> np.ndarray:
        """Of a column of numbers: a row for each record or, if they are alike, one for all."""
        return np.array([self.columns[number].shape], np.int64)

    def _require_moderate_records(self) -> None:
        if numbers := self._too_large.keys() & self._types.keys():
            raise ValueError(
                f"{self._too_large[min(numbers)]}, or call `patches` before any `map`."
            )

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
        data = Footprint(
            title=self.title,
            length=self.length,
            record_bytes=max(1, self.record_bytes),
            stored_bytes=self.stored_bytes,
            units=self.units,
            is_on_a_network=bool(self._staging.mount),
        )
        tuning = tuned(data, access, self._backends_with(staged, access), staged)
        reading = dataclasses.replace(self.plan_through(tuning.backends, access), **tuning.settings)
        if not staged:
            return reading
        local = [stamp for stamp in self.stamps if not stamp.is_remote]
        return dataclasses.replace(reading, copied_from=local)

    def _backends_with(self, staged: Mapping[Backend, Staged], access: Access) -> list[Backend]:
        if not staged:
            return self._backends
        backends = self._outside_units()
        for unit in self.units:
            if unit.backend in staged:
                fills_ahead = access.pattern != Pattern.AT_RANDOM
                backends.append(staged[unit.backend].backend(fills_ahead))
            else:
                backends.append(unit.backend)
        return backends

    def _outside_units(self) -> list[Backend]:
        covered = {n for unit in self.units for n in unit.backend.columns}
        return [backend for backend in self._backends if covered.isdisjoint(backend.columns)]

    def narrowed(self, leaves: Sequence[int]) -> FileReader:
        """One whose records are tuples of just these leaves, and which reads no other dataset."""
        numbers = [self.column_of_leaf[n] for n in leaves]
        decoded = (self._decoders[n].inputs for n in numbers if n in self._decoders)
        stored = set(numbers).union(*decoded)
        units = [unit for unit in self.units if not stored.isdisjoint(unit.backend.columns)]
        other = copy.copy(self)
        other.units = units
        other._backends = self._outside_units() + [unit.backend for unit in units]
        other._decoders = {n: decoder for n, decoder in self._decoders.items() if n in numbers}
        other._use_structure(tuple(numbers))
        other.record_bytes = self._bytes_of(other._types.values())
        return other

    # For people

    @property
    def title(self) -> str:
        others = len(self.files) - 1
        return self.files[0].name + (f" and {others:,} more" if others else "")

    def _backend_names(self, backends: Sequence[Backend], access: Access) -> dict[int, str]:
        return super()._backend_names(backends, access) | {
            n: f"staged, as it {reason}"
            for unit, reason in self._staging.reasons(self.units, access).items()
            for n in self.units[unit].backend.columns
        }

    def advice(self, access: Access) -> Iterable[str]:
        cure = "`tfra convert` stores it so that the compiled op can read it"
        if "Python" in self._backend_names(self._backends, access).values():
            for reason in self.python_reasons:
                yield f"Python reads this, several times more slowly: {reason}. {cure}."
        if missing := library.why_missing():
            yield f"Python reads all files, several times more slowly: {missing}."
