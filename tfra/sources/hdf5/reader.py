"""HDF5 files: sends each column to the backend that can read it."""

from __future__ import annotations

import functools
import operator
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np
import tensorflow as tf

from tfra.lookup import Lookup
from tfra.messages import warn
from tfra.native import library
from tfra.native.layout import Format, Storage
from tfra.sources.access import Access, Pattern
from tfra.sources.backends import Backend, python_backend
from tfra.sources.columns import nested
from tfra.sources.file_reader import FileReader
from tfra.sources.files import DataFile
from tfra.sources.hdf5.attributes import attribute_values
from tfra.sources.hdf5.decoders import decoder_works
from tfra.sources.hdf5.fallback import PythonBackend
from tfra.sources.hdf5.index import index_hdf5
from tfra.sources.hdf5.names import decoded, normalized
from tfra.sources.hdf5.query import IndexedColumn, Query, Strings
from tfra.sources.hdf5.storage import FILTER_NAMES
from tfra.sources.staged import Unit
from tfra.sources.staging import Stage
from tfra.specs import require_shallow

_TOLERABLE_WASTE = 10
_HELD = "held in the index"


class HDF5Reader(FileReader):
    def __init__(
        self,
        files: Sequence[DataFile],
        columns: Any,
        axis: int,
        as_bytes: Sequence[str],
        variable_shape: bool,
        backend: str,
        stage: Stage,
    ) -> None:
        if backend not in ("auto", "native", "python"):
            raise ValueError(f'`backend` must be "auto", "native" or "python", but is {backend!r}.')
        require_shallow(columns, "`columns`")
        nest = _as_nest(columns)
        names = list(dict.fromkeys(tf.nest.flatten(nest)))
        query = Query(names, axis, sorted(map(normalized, as_bytes)), variable_shape)
        self._axis, self.index = axis, index_hdf5(files, query)
        if any(file.remote for file in files) and self._needs_h5py(backend):
            files = [file.local() for file in files]
            self.index = index_hdf5(files, query)
        found = self.index.columns
        if strays := set(query.as_bytes) - {column.label for column in found}:
            raise ValueError(
                f"`as_bytes` names {sorted(strays)}, which is not among the columns {names}."
            )

        def numbers(name: str) -> Any:
            own = {n: c.subfield for n, c in enumerate(found) if names[c.asked] == name}
            return nested(list(own.values()), list(own))

        structure, types = tf.nest.map_structure(numbers, nest), [column.type for column in found]
        stage = False if backend == "python" and stage == "auto" else stage
        super().__init__(files, structure, types, self.index.lengths, self.index.stamps, stage)
        self._assign_backends(backend)
        _warn_of_unwritten(found)
        if (stage is False or not library.load()) and (waste := self._waste()):
            warn(waste)

    def keys(self) -> Keys:
        return Keys([file.name for file in self.files], self.starts, self.index.names)

    def state(self) -> Any:
        places = [column.place for column in self.index.columns]
        return [*super().state(), places]

    def layout_of(self, number: int) -> str:
        column = self.index.columns[number]
        layouts = dict.fromkeys(map(_in_words, self._formats_of(number)))
        other = "an attribute" if column.place.attribute else "a layout that only h5py reads"
        return f'"{column.label}", {" or ".join(list(layouts)[:3]) or other}'

    def advice(self, access: Access) -> Iterable[str]:
        yield from super().advice(access)
        is_staged = self._staging.reasons(self.units, access)
        if access.pattern == Pattern.AT_RANDOM and not is_staged and (waste := self._waste()):
            yield waste

    @functools.cached_property
    def units(self) -> list[Unit]:
        """One for each dataset, so that other choices of columns can share what is staged."""
        groups: dict[tuple[str, str], list[int]] = {}
        for backend in self._backends:
            for n in backend.columns if backend.name != _HELD else ():
                groups.setdefault((backend.name, self.index.columns[n].place.path), []).append(n)
        return [self._unit_of(numbers, name == "Python") for (name, _), numbers in groups.items()]

    def _unit_of(self, numbers: list[int], in_python: bool) -> Unit:
        columns = [self.index.columns[n] for n in numbers]
        first = columns[0]
        return self._unit(
            self._backend(numbers, in_python),
            [self._axis, [column.place for column in columns]],
            chunk_rows=max(1, first.chunk_rows),
            waste=first.decoded_bytes / max(1, first.useful_bytes),
            chunk_bytes=first.cached_bytes,
        )

    def _backend(self, numbers: list[int], in_python: bool) -> Backend:
        if not in_python:
            return self._compiled(numbers, self.index.layout(self.files, numbers))
        columns = {n: self.index.columns[n] for n in numbers}
        read = PythonBackend(self.files, self.index, self._axis, columns)
        return python_backend(numbers, [column.type for column in columns.values()], read)

    def _formats_of(self, number: int) -> list[Format]:
        segments = self.index.segments.get(number, np.empty((0, 3), int))
        return [self.index.formats[each] for each in np.unique(segments[:, 2])]

    def _python_reason(self, number: int) -> str | None:
        column = self.index.columns[number]
        for used, _ in (each for form in self._formats_of(number) for each in form.filters):
            if not decoder_works(used):
                return f"{column.first_seen}: the installed {FILTER_NAMES[used]} decoder fails"
        return column.python_reason

    def _needs_h5py(self, backend: str) -> bool:
        reasons = map(self._python_reason, range(len(self.index.columns)))
        return backend == "python" or not library.load() or any(reasons)

    def _assign_backends(self, backend: str) -> None:
        index, numbers = self.index, range(len(self.columns))
        if backend == "native" and (reason := library.why_missing()):
            raise ValueError(f'backend="native" cannot be used: {reason}.')
        may_compile = backend != "python" and library.load_or_warn()
        reasons = {n: self._python_reason(n) for n in numbers if may_compile}
        self.python_reasons = list(filter(None, dict.fromkeys(reasons.values())))
        if listed := "; ".join(self.python_reasons):
            if backend == "native":
                raise ValueError(f'backend="native" cannot be used: {listed}.')
            warn(f"Reading through the Python backend, which is slower: {listed}.")

        for number, packed in index.attributes.items():
            table = Lookup(attribute_values(packed, self.columns[number], self.length))
            reads = (functools.partial(each, table) for each in (_look_up, _look_up_tensors))
            self._backends.append(Backend(_HELD, [number], next(reads), next(reads)))
        stored = [n for n in numbers if n not in index.attributes]
        compiled = [n for n in stored if may_compile and not reasons[n]]
        if rest := [n for n in stored if n not in compiled]:
            self._backends.append(self._backend(rest, in_python=True))
        if compiled:
            self._backends.append(self._backend(compiled, in_python=False))

    def _waste(self) -> str | None:
        datasets = {c.place.path: c for c in self.index.columns if c.useful_bytes}.values()
        decoded = sum(column.decoded_bytes for column in datasets)
        useful = sum(column.useful_bytes for column in datasets)
        cached = sum(column.cached_bytes for column in datasets)
        if decoded <= _TOLERABLE_WASTE * useful or cached <= library.cache_budget():
            return None
        worst, files = max(datasets, key=lambda column: column.decoded_bytes), self.files
        sources = [file.name for file in files] if len(files) <= 3 else [files[0].name, "..."]
        axis = [f"--axis={self._axis}"] if self._axis else []
        command = shlex.join(["tfra", "convert", *sources, "repacked.h5", *axis])
        return (
            f"A shuffled read will decode {decoded / useful:,.0f}× the bytes that it uses, mostly "
            f"for the chunks of {worst.first_seen}, and the data ({cached / 2**20:,.0f} MiB) does "
            f"not fit the chunk cache. Let tfra stage it, or repack it: {command}"
        )


class Keys(Sequence[tuple[str, int | str]]):
    """Each record's file, and its row or name. They are made as they are asked for."""

    def __init__(self, files: list[str], starts: np.ndarray, names: Strings) -> None:
        self._files, self._starts, self._names = files, starts, names

    def __len__(self) -> int:
        return int(self._starts[-1])

    @overload
    def __getitem__(self, at: int) -> tuple[str, int | str]: ...
    @overload
    def __getitem__(self, at: slice) -> list[tuple[str, int | str]]: ...
    def __getitem__(self, at: int | slice) -> Any:
        record = range(len(self))[at]
        if isinstance(record, range):
            return [self[each] for each in record]
        file = int(self._starts.searchsorted(record, side="right")) - 1
        if len(self._names):
            return self._files[file], decoded(self._names[record])
        return self._files[file], record - int(self._starts[file])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Sequence)
            and len(self) == len(other)
            and all(map(operator.eq, self, other))
        )

    def __repr__(self) -> str:
        return f"<{len(self)} keys, from {self[:3]}>"


def _as_nest(columns: Any) -> Any:
    if isinstance(columns, (str, bytes)):
        return normalized(decoded(columns))
    if isinstance(columns, Mapping) and columns:
        return {key: _as_nest(value) for key, value in columns.items()}
    if isinstance(columns, (tuple, list)) and columns:
        parts = map(_as_nest, columns)
        return type(columns)(*parts) if hasattr(columns, "_fields") else tuple(parts)
    raise TypeError(f"`columns` must be a name, or a tuple or dict of names, but is {columns!r}.")


def _in_words(form: Format) -> str:
    if form.storage == Storage.CONTIGUOUS:
        return "contiguous"
    return " ".join([f"chunks {tuple(form.chunk)}", *(FILTER_NAMES[n] for n, _ in form.filters)])


def _look_up(table: Lookup, indices: np.ndarray) -> list[np.ndarray]:
    return [table.values[indices]]


def _look_up_tensors(table: Lookup, indices: tf.Tensor) -> list[tf.Tensor]:
    return [tf.gather(table.tensor, indices)]


def _warn_of_unwritten(columns: list[IndexedColumn]) -> None:
    gaps = {c.first_unwritten: c.unwritten for c in columns if c.unwritten}
    if gaps:
        listed = "; ".join(f"{count:,}, first in {where}" for where, count in gaps.items())
        warn(
            f"Some rows were never written, wholly or in part, and read as the fill value: "
            f"{listed}. If the writer stopped early, write the file again or leave them out with "
            "`select`."
        )
