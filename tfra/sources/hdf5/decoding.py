"""The columns that are more than stored rows: attributes, sparse rows and decoded values."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfra.common.lookup import Lookup
from tfra.common.types import Array
from tfra.sources.backends import Backend, Read, python_backend
from tfra.sources.columns import Packing
from tfra.sources.decoders import (
    Decoder,
    Densify,
    Mask,
    Pick,
    Renumber,
    Unpack,
    group_of,
    look_up,
    module_of,
)
from tfra.sources.hdf5.attributes import attribute_values
from tfra.sources.hdf5.query import HDF5Index

HELD = "held in the index"


def decoders_for(index: HDF5Index, decode: bool) -> dict[int, Decoder]:
    decoders: dict[int, Decoder] = {}
    for n, column in enumerate(index.columns):
        packings = {group: Packing(*fields) for group, fields in column.packings}
        if n in index.row_starts:
            title = column.first_seen
            if len(index.lengths) > 1:
                title += ", or of a later file,"
            decoders[n] = Densify([n, n + 1], column.type.dtype, column.width or 0, title)
        elif column.missing:
            decoders[n] = Mask([n, n + 1], column.type, *column.missing)
        elif column.picked:
            decoders[n] = Pick(column.picked[0], column.type, *column.picked[1:])
        elif packings:
            decoders[n] = Unpack(n, column.type, packings, index.group_starts)
        elif decode and any(codes != list(range(len(codes))) for codes in column.codes):
            decoders[n] = Renumber(n, column.type, column.codes, index.group_starts, column.label)
    return decoders


def attribute_backend(index: HDF5Index, number: int) -> Backend:
    type_ = index.columns[number].type
    groups = len(index.group_starts) - 1
    values = attribute_values(index.attributes[number], type_, groups, index.shapes.get(number))
    read = functools.partial(_attributes_at, Lookup(values), Lookup(index.group_starts))
    if type_.varies:
        return dataclasses.replace(python_backend([number], [type_], read), name=HELD)
    return Backend(HELD, [number], read, read)


def _attributes_at(values: Lookup, starts: Lookup, indices: Array) -> list[Array]:
    return [look_up(values, group_of(starts, indices))]


def by_sparse_rows(vectors: Backend, row_starts: np.ndarray) -> Backend:
    """From a backend of runs of a matrix's two vectors, one of its rows."""
    starts = Lookup(row_starts)

    def runs(indices: Array) -> Array:
        """The start and the length of each, by turns."""
        module = module_of(indices)
        first = look_up(starts, indices)
        lengths = look_up(starts, indices + 1) - first
        return module.reshape(module.stack([first, lengths], 1), [-1])

    def reading(read: Read, indices: Array, **options: int) -> list[Array]:
        pairs = runs(indices)
        values, columns = read(pairs, **options)
        reshape = module_of(indices).reshape
        lengths = pairs[1::2]
        return [reshape(values, [-1]), lengths, reshape(columns, [-1]), lengths]

    def ahead(
        read_ahead: Callable[..., tf.Tensor], indices: tf.Tensor, **options: int
    ) -> tf.Tensor:
        with tf.control_dependencies([read_ahead(runs(indices), **options)]):
            return tf.identity(indices)

    return dataclasses.replace(
        vectors,
        read=functools.partial(reading, vectors.read),
        read_tensors=functools.partial(reading, vectors.read_tensors),
        read_in_bulk=vectors.read_in_bulk and functools.partial(reading, vectors.read_in_bulk),
        read_ahead=vectors.read_ahead and functools.partial(ahead, vectors.read_ahead),
        decode_ahead=vectors.decode_ahead and functools.partial(ahead, vectors.decode_ahead),
        keeps_a_core_busy=True,
    )
