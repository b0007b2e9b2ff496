"""Readers of patches, which read no more of a record than a patch touches.

Patch `n` of record `r` has the index `r * tiling.total + n`.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.python_calls import call_python
from tfra.common.specs import fixed_bytes, is_fixed
from tfra.common.tiling import Tiling
from tfra.common.types import Array, Element, Json
from tfra.sources.access import Access
from tfra.sources.backends import Backend, Read
from tfra.sources.columnar import ColumnarReader
from tfra.sources.file_reader import FileReader
from tfra.sources.memory import MemoryReader
from tfra.sources.reader import Names, Reader, ReadPlan, Rows


def reads_patches(reader: Reader, tiling: Tiling) -> bool:
    """Whether it can read a part of each column that is cut."""
    if isinstance(reader, MemoryReader):
        return is_fixed(reader.spec) and not tiling.is_padded
    if not isinstance(reader, FileReader):
        return False
    cut = {n for n, column in enumerate(reader.columns) if column.is_cut(tiling)}
    backends = [backend for backend in reader._backends if not cut.isdisjoint(backend.columns)]
    decoders = [
        decoder for decoder in reader._decoders.values() if not cut.isdisjoint(decoder.inputs)
    ]
    are_numbers = all(reader.columns[n].kind == "numbers" for n in cut)
    keep_shapes = all(
        decoder.type.shape == reader.columns[decoder.inputs[0]].shape for decoder in decoders
    )
    return are_numbers and keep_shapes and all(backend.patches for backend in backends)


def patch_reader(reader: Reader, tiling: Tiling) -> Reader:
    if isinstance(reader, MemoryReader):
        return _MemoryPatches(reader, tiling)
    assert isinstance(reader, FileReader)
    return _FilePatches(reader, tiling)


class _FilePatches(FileReader):
    """It stages nothing, since a staged copy holds whole records."""

    def __init__(self, whole: FileReader, tiling: Tiling) -> None:
        self._whole = whole
        self._tiling = tiling
        self.kind = whole.kind
        columns = [column.cut(tiling) for column in whole.columns]
        decoders = {n: copy.copy(decoder) for n, decoder in whole._decoders.items()}
        for decoder in decoders.values():
            decoder.type = decoder.type.cut(tiling)
        lengths = np.diff(whole.starts).tolist()
        super().__init__(
            whole.files, whole._structure, columns, lengths, whole.stamps, False, decoders
        )
        self._backends = list(map(self._backend_for, whole._backends))
        if self._staging.mount:
            self._backends = [backend.always_reading_ahead() for backend in self._backends]

    def _backend_for(self, whole: Backend) -> Backend:
        is_cut = any(self._whole.columns[n].is_cut(self._tiling) for n in whole.columns)
        if whole.patches and is_cut:
            return whole.patches(self._tiling)
        read = functools.partial(_of_records, whole.read, self._tiling.total)
        read_tensors = functools.partial(_of_records, whole.read_tensors, self._tiling.total)
        return Backend(whole.name, whole.columns, read, read_tensors)

    def _decoded(
        self, by_backend: Mapping[Backend, Sequence[Array]], indices: Array
    ) -> dict[int, Sequence[Array]]:
        records = indices // self._tiling.total if self._decoders else indices
        return super()._decoded(by_backend, records)

    def read_plan(self, access: Access) -> ReadPlan:
        return ColumnarReader.read_plan(self, access)

    def narrowed(self, leaves: Sequence[int]) -> FileReader:
        return _FilePatches(self._whole.narrowed(leaves), self._tiling)

    def state(self) -> Json:
        return self._whole.state()

    def names(self) -> Names:
        return self._whole.names()

    @property
    def title(self) -> str:
        return self._whole.title

    def layout_of(self, number: int) -> str:
        return self._whole.layout_of(number)

    def advice(self, access: Access) -> Iterable[str]:
        yield from self._whole.advice(Access())
        if any(file.remote for file in self.files):
            yield "Patches are not staged, so each epoch fetches them anew. Copy the files here."


def _of_records(read: Read, total: int, indices: Array) -> Sequence[Array]:
    return read(indices // total)


class _MemoryPatches(MemoryReader):
    def __init__(self, whole: MemoryReader, tiling: Tiling) -> None:
        self.tensors = whole.tensors
        self.length = whole.length
        self._tiling = tiling
        self.spec = tf.nest.map_structure(
            lambda leaf: tf.TensorSpec(tiling.shape_from(leaf.shape), leaf.dtype), whole.spec
        )
        self.record_bytes = fixed_bytes(self.spec) or whole.record_bytes
        arrays = list(map(np.asarray, tf.nest.flatten(self.tensors)))
        self._read = functools.partial(_sliced, arrays, tiling)

    def read(self, indices: np.ndarray) -> Rows:
        return self._read(indices)

    def read_tensors(self, indices: tf.Tensor) -> Element:
        leaves = tf.nest.flatten(self.spec)
        stacks = call_python(self._read, [indices], [leaf.dtype for leaf in leaves])
        for stack, leaf in zip(stacks, leaves, strict=True):
            stack.set_shape([None, *leaf.shape])
        return tf.nest.pack_sequence_as(self.spec, stacks)


def _sliced(arrays: list[np.ndarray], tiling: Tiling, indices: np.ndarray) -> Rows:
    stacks = []
    for array in arrays:
        shape: Any = (len(indices), *tiling.shape_from(array.shape[1:]))
        stack = np.empty(shape, array.dtype)
        stacks.append(stack)
        own = tiling.of(array.shape[1:])
        for at, index in enumerate(indices.tolist()):
            box = own.box(index, array.shape[1:]) if own else ()
            stack[at] = array[(index // tiling.total, *box)]
    return stacks
