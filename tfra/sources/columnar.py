"""Readers whose records are nests of columns, some read by the compiled op and some by Python."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.native import library, ops
from tfra.native.layout import Encoding, Layout
from tfra.python_calls import call_python
from tfra.sources.columns import ColumnType
from tfra.sources.files import DataFile
from tfra.sources.reader import Reader, Rows, objects
from tfra.stamps import FileStamp


class Backend(NamedTuple):
    """Reads the columns with these numbers, each as the arrays that `tensor_types` lists."""

    name: str
    columns: Sequence[int]
    read: Callable[..., Sequence[np.ndarray]]
    read_tensors: Callable[..., Sequence[tf.Tensor]]


def tensor_types(*columns: ColumnType) -> list[tf.DType]:
    return [
        dtype
        for column in columns
        for dtype in [tf.as_dtype(column.dtype)]
        + [tf.int64] * ((column.kind == "arrays") + column.varies)
    ]


class ColumnarReader(Reader):
    """`structure` is the record's nest, with a column's number at each leaf."""

    def __init__(self, structure: Any, columns: Sequence[ColumnType], length: int) -> None:
        self._structure, self.columns, self.length = structure, columns, length
        self.column_of_leaf: list[int] = tf.nest.flatten(structure)
        self._backends: list[Backend] = []
        self._compiled: ops.CompiledReader | None = None
        self._decodes = False
        self.spec = self._packed([_spec(column) for column in columns])
        self.stackable = not any(column.varies for column in columns)

    def use_compiled(self, numbers: Sequence[int], layout: Layout) -> None:
        types = tensor_types(*(self.columns[n] for n in numbers))
        self._compiled = compiled = ops.CompiledReader(layout, types)
        self._backends.append(Backend("native", numbers, compiled.read, compiled.read_tensors))
        self._decodes = any(
            form.filters or form.encoding != Encoding.NUMBER for form in layout.formats
        )

    def use_python(self, numbers: Sequence[int], read: Callable[..., Sequence[Any]]) -> None:
        """`read(indices)` gives the records of each column, in the form of its `empty`."""
        columns = [self.columns[number] for number in numbers]

        # TensorFlow may keep this function for good, so it must not hold `self` and its maps.
        def read_packed(*arguments: np.ndarray) -> list[np.ndarray]:
            pairs = zip(columns, read(*arguments), strict=True)
            return [array for column, records in pairs for array in column.packed(records)]

        def call(*arguments: tf.Tensor) -> Sequence[tf.Tensor]:
            return call_python(read_packed, arguments, tensor_types(*columns))

        self._backends.append(Backend("Python", numbers, read_packed, call))

    @property
    def ragged(self) -> tuple[bool, ...]:
        columns = (self.columns[n] for n in self.column_of_leaf)
        return tuple(column.kind == "arrays" and not column.shape for column in columns)

    def reads_in_parallel(self, request_bytes: int) -> bool:
        if self._compiled is None:
            return False  # Python runs one thread at a time.
        return self._decodes or super().reads_in_parallel(request_bytes)

    def read_ahead(self, indices: tf.Tensor) -> tf.Tensor:
        return self._compiled.read_ahead(indices) if self._compiled else indices

    def read(self, *indices: np.ndarray) -> Rows:
        rows = {}
        for backend in self._backends:
            arrays = iter(backend.read(*indices))
            for number in backend.columns:
                rows[number] = _rows(self.columns[number], arrays, len(indices[0]))
        return [rows[number] for number in self.column_of_leaf]

    def read_tensors(self, *indices: tf.Tensor) -> Any:
        stacks: dict[int, Any] = {}
        for backend in self._backends:
            tensors = iter(backend.read_tensors(*indices))
            for number in backend.columns:
                column = self.columns[number]
                stacks[number] = _stack(column, [next(tensors) for _ in tensor_types(column)])
        in_order = [stacks[number] for number in range(len(self.columns))]
        return self._packed(in_order) if self.stackable else tuple(in_order)

    def record_from(self, row: Any) -> Any:
        if self.stackable:
            return row
        return self._packed([tf.reshape(*x) if isinstance(x, tuple) else x for x in row])

    def layout_of(self, number: int) -> str:
        """For people: a column's name, if it has one, and how it is stored."""
        raise NotImplementedError

    def paths(self) -> list[str]:
        names = {n: backend.name for backend in self._backends for n in backend.columns}
        return [
            f"{self.layout_of(n)}, {column}: {names[n]}" for n, column in enumerate(self.columns)
        ]

    def _packed(self, by_number: Sequence[Any]) -> Any:
        return tf.nest.map_structure(lambda number: by_number[number], self._structure)


class FileReader(ColumnarReader):
    """Several files, end to end."""

    kind = "files"

    def __init__(
        self,
        files: Sequence[DataFile],
        structure: Any,
        columns: Sequence[ColumnType],
        lengths: Sequence[int],
        stamps: Sequence[FileStamp],
    ) -> None:
        self.files, self.stamps = files, stamps
        self.stored_bytes = stored_bytes = sum(stamp.size for stamp in stamps)
        self.starts = np.cumsum([0, *lengths], dtype=np.int64)
        super().__init__(structure, columns, int(self.starts[-1]))
        self.python_reasons: list[str] = []
        sizes = [column.fixed_bytes for column in columns]
        # Strings and the like fill at most the file.
        most = stored_bytes // max(1, self.length) if None in sizes else 0
        self.record_bytes = max(most, sum(filter(None, sizes)))

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"files": len(self.files)}

    def state(self) -> Any:
        stamps = [(each.path, each.size, each.mtime_ns, each.ctime_ns) for each in self.stamps]
        return [type(self).__name__, stamps, self.columns]

    @property
    def title(self) -> str:
        others = len(self.files) - 1
        return self.files[0].name + (f" and {others:,} more" if others else "")

    def advice(self, at_random: bool) -> Iterable[str]:
        cure = "`tfra convert` stores it so that the compiled op can read it"
        for reason in self.python_reasons:
            yield f"Python reads this, several times more slowly: {reason}. {cure}."
        if missing := library.why_missing():
            yield f"Python reads all files, several times more slowly: {missing}."


def _spec(column: ColumnType) -> tf.TypeSpec:
    if column.kind != "arrays":
        return tf.TensorSpec(column.shape, column.dtype)
    if not column.shape:
        return tf.TensorSpec([None], column.dtype)
    return tf.RaggedTensorSpec([*column.shape, None], column.dtype, len(column.shape))


def _stack(column: ColumnType, tensors: list[tf.Tensor]) -> Any:
    """A column's records as one tensor; or, if their shapes vary, flat and with their shapes."""
    values = tensors[0]
    grid = tensors[1] if column.kind == "arrays" else values
    grid.set_shape([None] if column.varies else [None, *column.shape])
    if column.kind == "arrays":
        values.set_shape([None])
        values = tf.RaggedTensor.from_row_lengths(values, tf.reshape(grid, [-1]), validate=False)
    if column.varies:
        shapes = tensors[-1]
        shapes.set_shape([None, len(column.shape)])
        rows = tf.RaggedTensor.from_row_lengths(values, tf.reduce_prod(shapes, 1), validate=False)
        return rows if column.kind == "arrays" else (rows, shapes)
    for depth in range(len(column.shape), 0, -1) if column.kind == "arrays" else ():
        count = tf.reduce_prod(tf.shape(grid, tf.int64)[:depth])
        size = column.shape[depth - 1]
        values = tf.RaggedTensor.from_uniform_row_length(values, size, count, validate=False)
    return values


def _rows(column: ColumnType, arrays: Iterator[np.ndarray], count: int) -> np.ndarray:
    """The same with no graph, as a leaf of `Rows`. It takes as many `arrays` as the column has."""
    values = next(arrays).ravel()
    if column.kind == "arrays":
        lengths = next(arrays).ravel()
        if not column.shape:
            return objects(_pieces(values, lengths.tolist()))
        shape: Any = [-1] if column.varies else [count, *column.shape]
        parts = [values, lengths.reshape(shape)]
        parts += [next(arrays).reshape(count, 1)] if column.varies else []
        stack = _stack(column, list(map(tf.constant, parts)))
        return objects([stack[row] for row in range(count)])
    if not column.varies:
        return values.reshape(count, *column.shape)
    shapes = next(arrays).reshape(count, len(column.shape)).tolist()
    return objects(list(map(np.reshape, _pieces(values, map(math.prod, shapes)), shapes)))


def _pieces(values: np.ndarray, sizes: Iterable[int]) -> list[np.ndarray]:
    cuts = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [values[start:stop] for start, stop in cuts]
