"""Readers whose records are nests of columns, some read by the compiled op and some by Python."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfra.common.specs import require_shallow
from tfra.common.types import Array, Element, Leaf, Nest
from tfra.sources.access import Access
from tfra.sources.backends import Backend, Read, ReadParts, python_backend, tensor_types
from tfra.sources.columns import ColumnType
from tfra.sources.decoders import Decoder
from tfra.sources.reader import Reader, ReadPlan, Rows, objects


class ColumnarReader(Reader):
    """`structure` is the record's nest, with a column's number at each leaf."""

    def __init__(
        self,
        structure: Nest,
        columns: Sequence[ColumnType],
        length: int,
        decoders: Mapping[int, Decoder] | None = None,
    ) -> None:
        self.columns = columns
        self.length = length
        self._backends: list[Backend] = []
        self._decoders = decoders or {}
        self._widths = [len(tensor_types(column)) for column in columns]
        self._use_structure(structure)

    def _use_structure(self, structure: Nest) -> None:
        self._structure = structure
        self.column_of_leaf: list[int] = tf.nest.flatten(structure)
        self._types = {
            n: self._decoders[n].type if n in self._decoders else self.columns[n]
            for n in sorted(self.column_of_leaf)
        }
        self.spec = self._packed({n: _spec(column) for n, column in self._types.items()})
        self.stackable = not any(column.varies for column in self._types.values())

    def use_python(
        self, numbers: Sequence[int], read: Read, read_parts: ReadParts | None = None
    ) -> None:
        columns = [self.columns[n] for n in numbers]
        self._backends.append(python_backend(numbers, columns, read, read_parts))

    @property
    def ragged(self) -> tuple[bool, ...]:
        columns = (self._types[n] for n in self.column_of_leaf)
        return tuple(column.kind == "arrays" and not column.shape for column in columns)

    def read_plan(self, access: Access) -> ReadPlan:
        return self.plan_through(self._backends, access)

    def plan_through(self, backends: Sequence[Backend], access: Access) -> ReadPlan:
        """`backends` may stand in for its own, as those of a staged copy do."""
        parallel_above = ReadPlan.parallel_above_bytes
        if not any(backend.read_ahead for backend in backends):
            parallel_above = math.inf  # Python runs one thread at a time.
        elif any(backend.decode_ahead or backend.keeps_a_core_busy for backend in backends):
            parallel_above = 0
        return ReadPlan(
            functools.partial(self._read_through, backends),
            functools.partial(self._tensors_through, backends),
            functools.partial(self._paths_taken, backends, access),
            functools.partial(self.advice, access),
            record_from=None if self.stackable else self.record_from,
            read_ahead=functools.partial(_read_ahead, backends),
            parallel_above_bytes=parallel_above,
        )

    def read(self, *indices: np.ndarray) -> Rows:
        return self._read_through(self._backends, *indices)

    def _read_through(self, backends: Sequence[Backend], *indices: np.ndarray) -> Rows:
        read = {backend: backend.read(*indices) for backend in backends}
        arrays = self._decoded(read, indices[0])
        count = len(indices[0])
        return [_rows(self._types[n], iter(arrays[n]), count) for n in self.column_of_leaf]

    def _tensors_through(self, backends: Sequence[Backend], *indices: tf.Tensor) -> Element:
        read = {backend: backend.read_tensors(*indices) for backend in backends}
        tensors = self._decoded(read, indices[0])
        stacks = {n: _stack(column, tensors[n]) for n, column in self._types.items()}
        if self.stackable:
            return self._packed(stacks)
        return tuple(stacks.values())

    def _decoded(
        self, by_backend: Mapping[Backend, Sequence[Array]], indices: Array
    ) -> dict[int, Sequence[Array]]:
        """The packed arrays of each column."""
        stored: dict[int, Sequence[Array]] = {}
        for backend, arrays in by_backend.items():
            at = 0
            for number in backend.columns:
                stored[number] = arrays[at : at + self._widths[number]]
                at += self._widths[number]
        decoded = dict(stored)
        for number, decode in self._decoders.items():
            decoded[number] = decode([array for n in decode.inputs for array in stored[n]], indices)
        return decoded

    def record_from(self, row: Element) -> Element:
        if self.stackable:
            return row
        # A record whose shape varies comes flat, and with its shape.
        leaves = (tf.reshape(*leaf) if isinstance(leaf, tuple) else leaf for leaf in row)
        return self._packed(dict(zip(self._types, leaves, strict=True)))

    def layout_of(self, number: int) -> str:
        """For people: a column's name, if it has one, and how it is stored."""
        raise NotImplementedError

    def advice(self, access: Access) -> Iterable[str]:
        return ()

    def _paths_taken(self, backends: Sequence[Backend], access: Access) -> list[str]:
        names = self._backend_names(backends, access)
        names |= {n: names[decoder.inputs[0]] for n, decoder in self._decoders.items()}
        return [f"{self.layout_of(n)}, {column}: {names[n]}" for n, column in self._types.items()]

    def _backend_names(self, backends: Sequence[Backend], access: Access) -> dict[int, str]:
        return {n: backend.name for backend in backends for n in backend.columns}

    def _packed(self, by_number: Mapping[int, Leaf]) -> Nest:
        return tf.nest.map_structure(lambda number: by_number[number], self._structure)


def _read_ahead(backends: Sequence[Backend], indices: tf.Tensor) -> tf.Tensor:
    for backend in backends:
        if backend.read_ahead:
            indices = backend.read_ahead(indices)
    return indices


def _spec(column: ColumnType) -> tf.TypeSpec:
    if column.kind != "arrays":
        return tf.TensorSpec(column.shape, column.dtype)
    if not column.shape:
        return tf.TensorSpec([None], column.dtype)
    return tf.RaggedTensorSpec([*column.shape, None], column.dtype, len(column.shape))


def _stack(column: ColumnType, tensors: Sequence[tf.Tensor]) -> Nest:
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
    if column.kind != "arrays":
        return values
    for depth in range(len(column.shape), 0, -1):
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
        if column.varies:
            parts = [values, lengths, next(arrays).reshape(count, 1)]
        else:
            parts = [values, lengths.reshape(count, *column.shape)]
        stack = _stack(column, list(map(tf.constant, parts)))
        return objects([stack[row] for row in range(count)])
    if not column.varies:
        return values.reshape(count, *column.shape)
    shapes = next(arrays).reshape(count, len(column.shape)).tolist()
    pieces = _pieces(values, map(math.prod, shapes))
    return objects([piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)])


def _pieces(values: np.ndarray, sizes: Iterable[int]) -> list[np.ndarray]:
    cuts = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [values[start:stop] for start, stop in cuts]


def names_as_nest(columns: Nest) -> Nest:
    """The argument `columns`, as tuples and dicts of `str`."""
    require_shallow(columns, "`columns`")

    def as_nest(part: Nest) -> Nest:
        if isinstance(part, (str, bytes)):
            if isinstance(part, str):
                return part
            return part.decode(errors="surrogateescape")
        if isinstance(part, Mapping) and part:
            return {key: as_nest(value) for key, value in part.items()}
        if isinstance(part, (tuple, list)) and part:
            items = map(as_nest, part)
            if not hasattr(part, "_fields"):
                return tuple(items)
            return type(part)(*items)
        raise TypeError(f"`columns` must be a name, or a tuple or dict of names, but is {part!r}.")

    return as_nest(columns)
