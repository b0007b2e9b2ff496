"""`.npy` files."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.messages import progress, warn
from tfra.common.types import Array
from tfra.native import library
from tfra.native.layout import Column, Format, Layout, Segment
from tfra.sources.access import Access
from tfra.sources.backends import Backend, Box, Read
from tfra.sources.columns import as_strings, nested, why_too_large
from tfra.sources.file_reader import FileReader
from tfra.sources.npy_index import NpyFile, field_of, item_offsets, open_npy
from tfra.sources.staging import Stage
from tfra.storage.files import DataFile, by_file, fetch_heads, read_ranges


class NpyReader(FileReader):
    def __init__(self, files: Sequence[DataFile], is_whole: bool, stage: Stage) -> None:
        arrays = _open_alike(files, is_whole)
        if any(file.remote for file in files) and not _can_read_ranges(arrays):
            files = [file.local() for file in files]
            arrays = _open_alike(files, is_whole)
        columns = arrays[0].columns()
        self._arrays = arrays
        self._paths = list(columns)

        numbers = range(len(columns))
        lengths = [array.shape[0] for array in arrays]
        stamps = [array.stamp for array in arrays]
        structure = nested(self._paths, numbers)
        super().__init__(files, structure, list(columns.values()), lengths, stamps, stage)
        if reason := why_too_large(arrays[0].shape[1:], arrays[0].dtype.itemsize):
            self._too_large = dict.fromkeys(numbers, f"{arrays[0].name}: {reason}")
        self._assign_backends()

    def _assign_backends(self) -> None:
        has_the_op = library.load_or_warn()
        compiled: dict[int, list[Format]] = {}
        in_python = []
        for number, path in enumerate(self._paths):
            formats = _formats(self._arrays, path)
            if isinstance(formats, str):
                self.python_reasons = self.python_reasons or [formats]
            if isinstance(formats, list) and has_the_op:
                compiled[number] = formats
            else:
                in_python.append(number)

        if self.python_reasons and has_the_op:
            warn(f"Reading through the Python backend: {self.python_reasons[0]}.")
        if compiled:
            self._backends.append(self._compiled_backend(compiled))
        if in_python:
            paths = [self._paths[number] for number in in_python]
            read = functools.partial(_read, self._arrays, paths, self.starts)
            read_parts = functools.partial(_parts, self._arrays, self._paths, self.starts)
            self.use_python(in_python, read, read_parts)

    def layout_of(self, number: int) -> str:
        order = "Fortran order" if self._arrays[0].fortran else "contiguous"
        name = "/".join(self._paths[number])
        return f'"{name}", {order}' if name else order

    def advice(self, access: Access) -> Iterable[str]:
        yield from super().advice(access)
        if any(array.fortran for array in self._arrays):
            yield "Fortran order scatters each record over the file. `tfra convert` repacks it."

    def _compiled_backend(self, columns: dict[int, list[Format]]) -> Backend:
        """`columns` has a format for each file."""
        arrays = self._arrays
        formats: list[Format] = []
        described = []
        for number, of_files in columns.items():
            segments = [
                Segment(array.shape[0], file, len(formats) + file, array.offset)
                for file, array in enumerate(arrays)
            ]
            formats += of_files
            described.append(Column("/".join(self._paths[number]), np.array(segments)))
        files = [(stamp, file.blamed) for stamp, file in zip(self.stamps, self.files, strict=True)]
        backend = self._compiled(list(columns), Layout(files, formats, described, np.empty(0)))
        if not any(array.fortran for array in arrays):
            return backend
        return _transposing(
            backend, arrays[0], [of_files[0].record for of_files in columns.values()]
        )


def _can_read_ranges(arrays: list[NpyFile]) -> bool:
    """Only the compiled op reads from a server, and only records that lie in one piece."""
    if arrays[0].fortran or not library.load():
        return False
    return not any(isinstance(_formats(arrays, path), str) for path in arrays[0].columns())


def _open_alike(files: Sequence[DataFile], is_whole: bool) -> list[NpyFile]:
    arrays: list[NpyFile] = []
    fetch_heads(files)
    with progress("Indexing .npy files", len(files), "file") as bar:
        for file in files:
            array = open_npy(file, is_whole)
            arrays.append(array)
            first = arrays[0]
            if array.columns() != first.columns():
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


def _transposing(backend: Backend, first: NpyFile, shapes: list[Sequence[int]]) -> Backend:
    """The op gives the records of a file in Fortran order with their axes in reverse."""
    axes = len(first.shape) - 1
    patches = None
    if backend.patches and not first.dtype.names:
        patches = functools.partial(backend.patches, is_transposed=True)
    return Backend(
        backend.name,
        backend.columns,
        functools.partial(_read_transposed, np, backend.read, axes, shapes),
        functools.partial(_read_transposed, tf, backend.read_tensors, axes, shapes),
        read_ahead=backend.read_ahead,
        patches=patches,
    )


def _read_transposed(
    module: ModuleType,
    read: Read,
    axes: int,
    shapes: list[Sequence[int]],
    indices: Array,
    **options: int,
) -> list[Array]:
    count = len(indices) if module is np else tf.size(indices)
    stacks = []
    for stack, shape in zip(read(indices, **options), shapes, strict=True):
        order = [0, *range(axes, 0, -1), *range(axes + 1, len(shape) + 1)]
        stacks.append(module.transpose(module.reshape(stack, [count, *shape]), order))
    return stacks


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
) -> list[np.ndarray]:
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
