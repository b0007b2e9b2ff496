"""The ways by which some columns of a source are read."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from tfra.common.python_calls import call_python
from tfra.common.tiling import Tiling
from tfra.native import ops
from tfra.native.layout import Encoding, Layout
from tfra.sources.columns import ColumnType

Read = Callable[..., Sequence[np.ndarray]]
Box = Callable[[Sequence[int]], tuple[slice, ...]]
"""For the shape of a record, the part of it that is wanted."""
ReadParts = Callable[[int, np.ndarray, list[Box]], Iterable[np.ndarray]]
"""For a column's number, some records and a box for each, what lies in the boxes."""


@dataclasses.dataclass(frozen=True, eq=False)
class Backend:
    """Reads the columns with these numbers, each as the arrays that `tensor_types` lists."""

    name: str
    columns: Sequence[int]
    read: Read
    read_tensors: Callable[..., Sequence[tf.Tensor]]
    read_in_bulk: Read | None = None
    read_ahead: Callable[..., tf.Tensor] | None = None
    decode_ahead: Callable[..., tf.Tensor] | None = None  # if it has anything to decode
    keeps_a_core_busy: bool = False  # even with nothing to decode
    patches: Callable[..., Backend] | None = None  # for a `Tiling`, one that reads its patches

    def always_reading_ahead(self) -> Backend:
        """The op cannot tell when a network file system has to be asked."""
        if not self.read_ahead:
            return self
        return dataclasses.replace(self, read_ahead=functools.partial(self.read_ahead, always=True))

    def past_the_page_cache(self, cached_percent: int) -> Backend:
        if not self.read_ahead:
            return self
        share = {"cached_percent": cached_percent}
        return dataclasses.replace(
            self,
            read_tensors=functools.partial(self.read_tensors, **share),
            read_ahead=functools.partial(self.read_ahead, **share),
        )


def tensor_types(*columns: ColumnType) -> list[tf.DType]:
    types = []
    for column in columns:
        types.append(tf.as_dtype(column.dtype))
        if column.kind == "arrays":
            types.append(tf.int64)  # the length of each
        if column.varies:
            types.append(tf.int64)  # the shape of each record
    return types


def compiled_backend(
    numbers: Sequence[int], columns: Sequence[ColumnType], layout: Layout, fetch: ops.Fetch | None
) -> Backend:
    compiled = ops.CompiledReader(layout, tensor_types(*columns), fetch)
    patches = functools.partial(_compiled_patches, numbers, columns, layout, fetch)
    if fetch:
        in_runs = any(column.in_runs for column in layout.columns)
        read = functools.partial(_shaped, compiled.read, () if in_runs else columns)
        return Backend("remote", numbers, read, _from_python(read, columns), patches=patches)
    used = [
        layout.formats[n] for column in layout.columns for n in np.unique(column.segments[:, 2])
    ]
    return Backend(
        "native",
        numbers,
        compiled.read,
        compiled.read_tensors,
        read_in_bulk=compiled.read_in_bulk,
        read_ahead=compiled.read_ahead,
        decode_ahead=compiled.decode_ahead if any(form.filters for form in used) else None,
        keeps_a_core_busy=any(form.encoding != Encoding.NUMBER for form in used),
        patches=patches,
    )


def _compiled_patches(
    numbers: Sequence[int],
    columns: Sequence[ColumnType],
    layout: Layout,
    fetch: ops.Fetch | None,
    tiling: Tiling,
    is_transposed: bool = False,
) -> Backend:
    cut = [column.cut(tiling) for column in columns]
    stored = [
        dataclasses.replace(own, variable_shape=patch.varies, is_mask=whole.is_mask(tiling))
        for own, whole, patch in zip(layout.columns, columns, cut, strict=True)
    ]
    layout = dataclasses.replace(layout, columns=stored, tiling=tiling, is_transposed=is_transposed)
    return compiled_backend(numbers, cut, layout, fetch)


def python_backend(
    numbers: Sequence[int],
    columns: Sequence[ColumnType],
    read: Read,
    read_parts: ReadParts | None = None,
) -> Backend:
    """`read(indices)` gives the records of each column, in the form of its `empty`."""

    # TensorFlow may keep this function for good, so it must not hold the reader and its maps.
    def read_packed(*arguments: np.ndarray) -> list[np.ndarray]:
        pairs = zip(columns, read(*arguments), strict=True)
        return [array for column, records in pairs for array in column.packed(records)]

    patches = read_parts and functools.partial(_python_patches, numbers, columns, read_parts)
    in_a_graph = _from_python(read_packed, columns)
    return Backend("Python", numbers, read_packed, in_a_graph, patches=patches)


def packed_backend(
    name: str, numbers: Sequence[int], columns: Sequence[ColumnType], read: Read
) -> Backend:
    """`read(indices)` gives the packed arrays of all columns, and so needs no work for each row."""
    return Backend(name, numbers, read, _from_python(read, columns))


def _python_patches(
    numbers: Sequence[int], columns: Sequence[ColumnType], read_parts: ReadParts, tiling: Tiling
) -> Backend:
    cut = [column.cut(tiling) for column in columns]

    def read(indices: np.ndarray) -> list[np.ndarray]:
        stacks = [column.empty(len(indices)) for column in cut]
        for number, whole, column, stack in zip(numbers, columns, cut, stacks, strict=True):
            own = tiling.of(whole.shape) or Tiling((), ())
            boxes: list[Box] = [functools.partial(own.box, n) for n in indices.tolist()]
            for at, part in enumerate(read_parts(number, indices // tiling.total, boxes)):
                if column.varies:
                    stack[at] = part
                else:
                    stack[at : at + 1] = part.reshape(stack[:1].shape)
        return stacks

    return python_backend(numbers, cut, read)


def _from_python(read: Read, columns: Sequence[ColumnType]) -> Callable[..., list[tf.Tensor]]:
    return lambda *arguments: call_python(read, arguments, tensor_types(*columns))


def _shaped(read: Read, columns: Sequence[ColumnType], indices: np.ndarray) -> list[np.ndarray]:
    shapes = (shape for column in columns for shape in column.packed_shapes())
    return [
        array if shape is None else array.reshape(len(indices), *shape)
        for array, shape in itertools.zip_longest(read(indices), shapes)
    ]
