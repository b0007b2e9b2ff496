"""`.npy` files."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.messages import progress, warn
from tfra.native import library
from tfra.native.layout import Column, Format, Layout, Segment
from tfra.sources.access import Access
from tfra.sources.backends import Backend, Box
from tfra.sources.columns import as_strings, nested, why_too_large
from tfra.sources.file_reader import FileReader
from tfra.sources.npy_index import NpyFile, field_of, item_offsets, open_npy
from tfra.sources.staging import Stage
from tfra.storage.files import DataFile, by_file, fetch_heads, read_ranges


class NpyReader(FileReader):
    def __init__(self, files: Sequence[DataFile], is_whole: bool, stage: Stage) -> None:
        arrays = _open_alike(files, is_whole)
        columns = arrays[0].columns()
        is_plain = not any(isinstance(_formats(arrays, path), str) for path in columns)
        if any(file.remote for file in files) and (
            arrays[0].fortran or not (is_plain and library.load())
        ):
            arrays = _open_alike(files := [file.local() for file in files], is_whole)
        self._arrays = arrays
        self._paths = paths = list(columns)
        lengths, stamps = [a.shape[0] for a in arrays], [a.stamp for a in arrays]
        structure = nested(paths, range(len(paths)))
        super().__init__(files, structure, list(columns.values()), lengths, stamps, stage)
        if reason := why_too_large(arrays[0].shape[1:], arrays[0].dtype.itemsize):
            self._too_large = dict.fromkeys(range(len(paths)), f"{arrays[0].name}: {reason}")

        formats = {n: _formats(arrays, path) for n, path in enumerate(paths)}
        reasons = {n: found for n, found in formats.items() if isinstance(found, str)}
        self.python_reasons = list(reasons.values())[:1]
        compiled = [n for n in formats if n not in reasons] if library.load_or_warn() else []
        if reasons and library.load():
            warn(f"Reading through the Python backend: {self.python_reasons[0]}.")
        if compiled:
            self._use_maps({n: formats[n] for n in compiled})
        if rest := [n for n in formats if n not in compiled]:
            read = functools.partial(_read, arrays, [paths[n] for n in rest], self.starts)
            self.use_python(rest, read, functools.partial(_parts, arrays, paths, self.starts))

    def layout_of(self, number: int) -> str:
        order = "Fortran order" if self._arrays[0].fortran else "contiguous"
        return f'"{name}", {order}' if (name := "/".join(self._paths[number])) else order

    def advice(self, access: Access) -> Iterable[str]:
        yield from super().advice(access)
        if any(array.fortran for array in self._arrays):
            yield "Fortran order scatters each record over the file. `tfra convert` repacks it."

    def _use_maps(self, columns: dict[int, Any]) -> None:
        arrays = self._arrays
        formats: list[Format] = []
        described = []
        for number, by_array in columns.items():
            first = len(formats)
            formats += by_array
            segments = [Segment(a.shape[0], i, first + i, a.offset) for i, a in enumerate(arrays)]
            described.append(Column("/".join(self._paths[number]), np.array(segments)))
        files = [(a.stamp, file.blamed) for a, file in zip(arrays, self.files, strict=True)]
        backend = self._compiled(list(columns), Layout(files, formats, described, np.empty(0)))
        if any(array.fortran for array in arrays):
            shapes = [by_array[0].record for by_array in columns.values()]
            flipped = (
                functools.partial(_read_transposed, module, read, len(arrays[0].shape) - 1, shapes)
                for module, read in ((np, backend.read), (tf, backend.read_tensors))
            )
            patches = backend.patches and functools.partial(backend.patches, is_transposed=True)
            backend = Backend(
                backend.name,
                backend.columns,
                next(flipped),
                next(flipped),
                None,
                backend.read_ahead,
                patches=None if arrays[0].dtype.names else patches,
            )
        self._backends.append(backend)


def _open_alike(files: Sequence[DataFile], is_whole: bool) -> list[NpyFile]:
    arrays: list[NpyFile] = []
    fetch_heads(files)
    with progress("Indexing .npy files", len(files), "file") as bar:
        for file in files:
            arrays.append(array := open_npy(file, is_whole))
            if array.columns() != (first := arrays[0]).columns():
                raise ValueError(
                    f"{array.name} holds rows of {array.shape[1:]} {array.dtype}, but {first.name} "
                    f"holds {first.shape[1:]} {first.dtype}. The files of a dataset must agree."
                )
            bar.update()
    fortran = any(array.fortran for array in arrays)  # An empty array is in either order.
    return [array if array.shape[0] else array._replace(fortran=fortran) for array in arrays]


def _formats(arrays: list[NpyFile], path: tuple[str, ...]) -> list[Format] | str:
    """A field's format in each file, or why the compiled op cannot read it."""
    formats = []
    for array in arrays:
        if array.fortran != arrays[0].fortran and len(array.shape) > 2:
            return f"{array.name}: one of it and {arrays[0].name} is in Fortran order"
        if isinstance(found := array.format(path), str):
            return f"{array.name}: {found}"
        formats.append(found)
    return formats


def _read_transposed(
    module: Any, read: Any, axes: int, shapes: list[Any], indices: Any, **options: int
) -> list[Any]:
    count = len(indices) if module is np else tf.size(indices)
    return [
        module.transpose(
            module.reshape(stack, [count, *shape]),
            [0, *range(axes, 0, -1), *range(axes + 1, len(shape) + 1)],
        )
        for stack, shape in zip(read(indices, **options), shapes, strict=True)
    ]


def _parts(
    arrays: list[NpyFile],
    paths: list[tuple[str, ...]],
    starts: np.ndarray,
    number: int,
    records: np.ndarray,
    boxes: list[Box],
) -> list[np.ndarray]:
    parts: list[Any] = [None] * len(records)
    for file, which, rows in by_file(records, starts):
        stamp, _, offset, shape, dtype, fortran = arrays[file]
        with stamp.unchanged():
            mapped = np.memmap(stamp.path, dtype, "r", offset, shape, "F" if fortran else "C")
            field = field_of(mapped, paths[number])
            for at, row in zip(which, rows, strict=True):
                part = np.array(field[(row, *boxes[at](field.shape[1:]), ...)])
                parts[at] = as_strings(part) if part.dtype.kind in "SUV" else part
    return parts


def _read(
    arrays: list[NpyFile], paths: list[tuple[str, ...]], starts: np.ndarray, indices: np.ndarray
) -> list[Any]:
    columns = arrays[0].columns()
    stacks = [columns[path].empty(len(indices)) for path in paths]
    for number, which, rows in by_file(indices, starts):
        array = arrays[number]
        with array.stamp.unchanged():
            stored = read_ranges(array.stamp.path, *item_offsets(array, rows))
        records = np.ndarray((len(rows), *array.shape[1:]), array.dtype, stored)
        for stack, path in zip(stacks, paths, strict=True):
            field = field_of(records, path)
            stack[which] = as_strings(field) if stack.dtype == object else field
    return stacks
