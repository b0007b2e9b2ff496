"""The columns that are more than stored rows: attributes, sparse rows and decoded values."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.lookup import Lookup
from tfra.sources.backends import Backend, python_backend
from tfra.sources.columns import Packing
from tfra.sources.decoders import Decoder, Densify, Mask, Pick, Renumber, Unpack, group_of, look_up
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
    type_, groups = index.columns[number].type, len(index.group_starts) - 1
    values = attribute_values(index.attributes[number], type_, groups, index.shapes.get(number))
    read = functools.partial(_attributes_at, Lookup(values), Lookup(index.group_starts))
    if type_.varies:
        return dataclasses.replace(python_backend([number], [type_], read), name=HELD)
    return Backend(HELD, [number], read, read)


def _attributes_at(values: Lookup, starts: Lookup, indices: Any) -> list[Any]:
    return [look_up(values, group_of(starts, indices))]


def by_sparse_rows(vectors: Backend, row_starts: np.ndarray) -> Backend:
    """From a backend of runs of a matrix's two vectors, one of its rows."""
    starts = Lookup(row_starts)

    def runs(indices: Any) -> Any:
        arithmetic, first = tf if tf.is_tensor(indices) else np, look_up(starts, indices)
        return arithmetic.reshape(
            arithmetic.stack([first, look_up(starts, indices + 1) - first], 1), [-1]
        )

    def reading(read: Callable[..., Any], indices: Any, **options: Any) -> list[Any]:
        values, columns = read(pairs := runs(indices), **options)
        flat = tf.reshape if tf.is_tensor(indices) else np.reshape
        return [flat(values, [-1]), pairs[1::2], flat(columns, [-1]), pairs[1::2]]

    def ahead(read_ahead: Callable[..., Any], indices: tf.Tensor, **options: Any) -> tf.Tensor:
        with tf.control_dependencies([read_ahead(runs(indices), **options)]):
            return tf.identity(indices)

    ways = dict.fromkeys(["read", "read_tensors", "read_in_bulk"], reading)
    changes: Any = {
        name: functools.partial(wrap, getattr(vectors, name))
        for name, wrap in (ways | dict.fromkeys(["read_ahead", "decode_ahead"], ahead)).items()
        if getattr(vectors, name)
    }
    return dataclasses.replace(vectors, keeps_a_core_busy=True, **changes)
