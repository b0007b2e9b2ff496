"""HDF5 files: sends each column to the backend that can read it."""

from __future__ import annotations

import functools
import hashlib
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.messages import warn
from tfra.common.rounding import divided_up
from tfra.common.types import Json, Nest
from tfra.native import library
from tfra.native.layout import Format, Storage
from tfra.sources.access import Access, Pattern
from tfra.sources.backends import Backend, python_backend
from tfra.sources.columnar import names_as_nest
from tfra.sources.columns import nested
from tfra.sources.file_reader import FileReader
from tfra.sources.hdf5.categories import Numbering, put_to_use
from tfra.sources.hdf5.decoding import HELD, attribute_backend, by_sparse_rows, decoders_for
from tfra.sources.hdf5.fallback import PythonBackend
from tfra.sources.hdf5.filters import filter_works
from tfra.sources.hdf5.index import index_hdf5
from tfra.sources.hdf5.names import normalized
from tfra.sources.hdf5.query import Query
from tfra.sources.hdf5.storage import FILTER_NAMES
from tfra.sources.reader import Names
from tfra.sources.staged import Unit
from tfra.sources.staging import Stage
from tfra.storage.files import DataFile

_TOLERABLE_WASTE = 10


class HDF5Reader(FileReader):
    def __init__(
        self,
        files: Sequence[DataFile],
        columns: Nest,
        *,
        axis: int,
        as_bytes: Sequence[str],
        variable_shape: bool,
        records: str | None,
        defaults: Mapping[str, Any],
        decode: bool | None,
        backend: str,
        stage: Stage,
    ) -> None:
        if backend not in ("auto", "native", "python"):
            raise ValueError(f'`backend` must be "auto", "native" or "python", but is {backend!r}.')
        nest = tf.nest.map_structure(normalized, names_as_nest(columns))
        names = list(dict.fromkeys(tf.nest.flatten(nest)))
        as_bytes = sorted(map(normalized, as_bytes))
        filling = _as_json(defaults, names)
        self._defaults = filling
        decodes = decode is None or bool(decode)
        query = Query(names, axis, as_bytes, variable_shape, records, filling, decodes)
        self._axis = axis
        self._decode = decode
        self.index = index_hdf5(files, query)
        if any(file.remote for file in files) and self._needs_h5py(backend):
            files = [file.local() for file in files]
            self.index = index_hdf5(files, query)
        found = self.index.columns
        if strays := set(query.as_bytes) - {column.label for column in found}:
            raise ValueError(
                f"`as_bytes` names {sorted(strays)}, which is not among the columns {names}."
            )

        def numbers(name: str) -> Nest:
            own = {
                n: column.subfield for n, column in enumerate(found) if names[column.asked] == name
            }
            if sparse := own.keys() & self.index.row_starts:
                return sparse.pop()
            return nested(list(own.values()), list(own))

        structure = tf.nest.map_structure(numbers, nest)
        types = [column.stored_type for column in found]
        if backend == "python" and stage == "auto":
            stage = False
        lengths = self.index.lengths
        decoders = decoders_for(self.index, decodes)
        super().__init__(files, structure, types, lengths, self.index.stamps, stage, decoders)
        self._too_large = {
            n: column.too_large for n, column in enumerate(found) if column.too_large
        }
        self._numberings = [
            put_to_use(Numbering(column.label, column.categories, self.title, self.stamps))
            for column in found
            if column.categories and decodes
        ]
        self._assign_backends(backend)
        if (stage is False or not library.load()) and (waste := self._waste()):
            warn(waste)

    def names(self) -> Names:
        starts = None if self.index.is_whole else self.index.group_starts
        return super().names()._replace(groups=self.index.names, group_starts=starts)

    def state(self) -> Json:
        places = [(column.place, column.picked) for column in self.index.columns]
        return [*super().state(), places, self._defaults, {"decode": self._decode, "version": 2}]

    def shapes_of(self, number: int) -> np.ndarray:
        index = self.index
        if not self.columns[number].varies:
            return super().shapes_of(number)
        if number in index.segments:
            shapes = [
                index.formats[form_number].record for form_number in index.segments[number][:, 2]
            ]
        else:
            columns = {number: index.columns[number]}
            shapes = PythonBackend(self.files, index, self._axis, columns).shapes(number)
        return np.array(shapes, np.int64).repeat(np.diff(index.group_starts), axis=0)

    def layout_of(self, number: int) -> str:
        column = self.index.columns[number]
        layouts = dict.fromkeys(map(_in_words, self._formats_of(number)))
        if column.is_attribute:
            other = "an attribute"
        else:
            other = "a layout that only h5py reads"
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
            if backend.name != HELD:
                for n in backend.columns:
                    column = self.index.columns[n]
                    stored = column.place.path if column.width is None else column.label
                    groups.setdefault((backend.name, stored), []).append(n)
        return [self._unit_of(numbers, name == "Python") for (name, _), numbers in groups.items()]

    def _unit_of(self, numbers: list[int], in_python: bool) -> Unit:
        columns = [self.index.columns[n] for n in numbers]
        first = columns[0]
        costs = {"chunk_rows": max(1, first.chunk_rows), "chunk_bytes": first.cached_bytes}
        waste = first.decoded_bytes / max(1, first.useful_bytes)
        if first.width is not None:  # whose chunks count values, not rows
            values = max(1, int(self.index.row_starts[numbers[0]][-1]) // max(1, self.length))
            size = divided_up(sum(column.useful_bytes for column in columns), max(1, self.length))
            rows = max(1, 8 * first.chunk_rows // values)
            waste = 1 + first.chunk_rows / values
            costs = {
                "record_bytes": size,
                "chunk_rows": rows,
                "chunk_bytes": sum(column.cached_bytes for column in columns),
            }
        key = [self._axis, self.index.is_whole, [column.place for column in columns]]
        if len(self.index.captures):  # Another column may decide the order of the matches.
            key.append(self._order_of_matches)
        if first.is_padded:
            key.append("padded")
        if first.is_turned:
            key.append("turned")
        return self._unit(self._backend(numbers, in_python), key, waste=waste, **costs)

    @functools.cached_property
    def _order_of_matches(self) -> str:
        digest = hashlib.sha256(self.index.captures.ends.tobytes())
        digest.update(self.index.captures.text.tobytes())
        return digest.hexdigest()

    def _backend(self, numbers: list[int], in_python: bool) -> Backend:
        index = self.index
        columns = {n: self.index.columns[n] for n in numbers}
        if in_python:
            read = PythonBackend(self.files, index, self._axis, columns)
            return python_backend(numbers, [self.columns[n] for n in numbers], read, read.parts)
        types = [column.type for column in columns.values()]
        backend = self._compiled(numbers, index.layout(self.files, numbers), types)
        starts = index.row_starts.get(numbers[0])
        if starts is None:
            return backend
        return by_sparse_rows(backend, starts)

    def _formats_of(self, number: int) -> list[Format]:
        segments = self.index.segments.get(number, np.empty((0, 3), int))
        return [self.index.formats[form_number] for form_number in np.unique(segments[:, 2])]

    def _python_reason(self, number: int) -> str | None:
        column = self.index.columns[number]
        for used, _ in (stage for form in self._formats_of(number) for stage in form.filters):
            if not filter_works(used):
                return f"{column.first_seen}: the installed {FILTER_NAMES[used]} filter fails"
        return column.python_reason

    def _needs_h5py(self, backend: str) -> bool:
        reasons = map(self._python_reason, range(len(self.index.columns)))
        return backend == "python" or not library.load() or any(reasons)

    def _assign_backends(self, backend: str) -> None:
        index = self.index
        numbers = range(len(self.columns))
        if backend == "native" and (reason := library.why_missing()):
            raise ValueError(f'backend="native" cannot be used: {reason}.')
        may_compile = backend != "python" and library.load_or_warn()
        reasons = {n: self._python_reason(n) for n in numbers if may_compile}
        self.python_reasons = list(filter(None, dict.fromkeys(reasons.values())))
        if listed := "; ".join(self.python_reasons):
            if backend == "native":
                raise ValueError(f'backend="native" cannot be used: {listed}.')
            warn(f"Reading through the Python backend, which is slower: {listed}.")

        self._backends += [attribute_backend(index, number) for number in index.attributes]
        together: dict[tuple[bool, str], list[int]] = {}
        for n, column in enumerate(index.columns):
            is_read_by_another = column.picked is not None and column.picked[0] != n
            if column.is_attribute or is_read_by_another:
                continue
            # The two vectors of a sparse matrix go the same way.
            sparse = "" if column.width is None else column.label
            if sparse:
                own = [other for other in numbers if index.columns[other].label == sparse]
            else:
                own = [n]
            in_python = not may_compile or any(reasons[other] for other in own)
            together.setdefault((in_python, sparse), []).append(n)
        self._backends += [
            self._backend(members, python) for (python, _), members in together.items()
        ]

    def _waste(self) -> str | None:
        dense = [column for column in self.index.columns if column.width is None]
        datasets = {column.place.path: column for column in dense if column.useful_bytes}.values()
        decoded = sum(column.decoded_bytes for column in datasets)
        useful = sum(column.useful_bytes for column in datasets)
        cached = sum(column.cached_bytes for column in datasets)
        if decoded <= _TOLERABLE_WASTE * useful or cached <= library.cache_budget():
            return None
        worst = max(datasets, key=lambda column: column.decoded_bytes)
        files = self.files
        if len(files) <= 3:
            sources = [file.name for file in files]
        else:
            sources = [files[0].name, "..."]
        axis = [f"--axis={self._axis}"] if self._axis else []
        command = shlex.join(["tfra", "convert", *sources, "repacked.h5", *axis])
        return (
            f"A shuffled read will decode {decoded / useful:,.0f}× the bytes that it uses, mostly "
            f"for the chunks of {worst.first_seen}, and the data ({cached / 2**20:,.0f} MiB) does "
            f"not fit the chunk cache. Let tfra stage it, or repack it: {command}"
        )


def _as_json(defaults: Mapping[str, Any], names: Sequence[str]) -> list[tuple[str, str, Json]]:
    listed = []
    for name, given in sorted(defaults.items()):
        value = np.asarray(given)
        if normalized(name) not in names or value.dtype.kind not in "biufSU":
            raise ValueError(
                f"`defaults` has {name!r}: {given!r}. Give a number or a string, for one of the "
                f"columns {list(names)}."
            )
        if value.dtype.kind == "S":
            value = np.char.decode(value)
        listed.append((normalized(name), value.dtype.str, value.tolist()))
    return listed


def _in_words(form: Format) -> str:
    if form.storage == Storage.CONTIGUOUS:
        return "contiguous"
    return " ".join([f"chunks {tuple(form.chunk)}", *(FILTER_NAMES[n] for n, _ in form.filters)])
