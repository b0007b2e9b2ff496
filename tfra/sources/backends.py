"""The ways by which some columns of a source are read."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.python_calls import call_python
from tfra.native import ops
from tfra.native.layout import Encoding, Layout
from tfra.sources.columns import ColumnType

Read = Callable[..., Sequence[np.ndarray]]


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
    return [
        dtype
        for column in columns
        for dtype in [tf.as_dtype(column.dtype)]
        + [tf.int64] * ((column.kind == "arrays") + column.varies)
    ]


def compiled_backend(
    numbers: Sequence[int], columns: Sequence[ColumnType], layout: Layout, fetch: ops.Fetch | None
) -> Backend:
    compiled = ops.CompiledReader(layout, tensor_types(*columns), fetch)
    if fetch:
        in_runs = any(each.in_runs for each in layout.columns)
        read = functools.partial(_shaped, compiled.read, () if in_runs else columns)
        return Backend("remote", numbers, read, _from_python(read, columns))
    used = [layout.formats[n] for each in layout.columns for n in np.unique(each.segments[:, 2])]
    return Backend(
        "native",
        numbers,
        compiled.read,
        compiled.read_tensors,
        compiled.read_in_bulk,
        compiled.read_ahead,
        compiled.decode_ahead if any(form.filters for form in used) else None,
        any(form.encoding != Encoding.NUMBER for form in used),
    )


def python_backend(numbers: Sequence[int], columns: Sequence[ColumnType], read: Read) -> Backend:
    """`read(indices)` gives the records of each column, in the form of its `empty`."""

    # TensorFlow may keep this function for good, so it must not hold the reader and its maps.
    def read_packed(*arguments: np.ndarray) -> list[np.ndarray]:
        pairs = zip(columns, read(*arguments), strict=True)
        return [array for column, records in pairs for array in column.packed(records)]

    return Backend("Python", numbers, read_packed, _from_python(read_packed, columns))


def _from_python(read: Read, columns: Sequence[ColumnType]) -> Callable[..., Any]:
    return lambda *arguments: call_python(read, arguments, tensor_types(*columns))


def _shaped(read: Read, columns: Sequence[ColumnType], indices: np.ndarray) -> list[np.ndarray]:
    shapes = (shape for column in columns for shape in column.packed_shapes())
    return [
        array if shape is None else array.reshape(len(indices), *shape)
        for array, shape in itertools.zip_longest(read(indices), shapes)
    ]
