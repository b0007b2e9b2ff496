"""Read an HDF5 dataset in runs of whole records, in bounded memory, decoding each chunk once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np

from tfra.sources.hdf5 import netcdf
from tfra.storing.atomic import created_hdf5_file, room_for, scratch_beside

SLAB_BYTES = 64 << 20
_GUESSED_OBJECT_BYTES = 256 << 10

Box = Sequence[slice]


def memory_type(stored: h5py.h5d.DatasetID | h5py.h5a.AttrID) -> tuple[np.dtype, h5py.h5t.TypeID]:
    """How to hold the values of a dataset's or attribute's ID.

    They stay raw bytes where they can, which is exact even for types that NumPy lacks.
    """
    if stored.dtype.hasobject:
        return stored.dtype, h5py.h5t.py_create(stored.dtype)
    return np.dtype(f"V{stored.get_type().get_size()}"), stored.get_type()


def read_box(dataset: h5py.Dataset, box: Box) -> np.ndarray:
    dtype, hdf5_type = memory_type(dataset.id)
    values = np.zeros([part.stop - part.start for part in box], dtype)
    dataset.id.read(*_spaces(dataset, box), values, hdf5_type)
    return values


def write_box(dataset: h5py.Dataset, box: Box, values: np.ndarray) -> None:
    hdf5_type = memory_type(dataset.id)[1]
    with room_for(values, dataset):
        dataset.id.write(*_spaces(dataset, box), np.ascontiguousarray(values), hdf5_type)


def records_box(shape: tuple[int, ...], axis: int, start: int, stop: int) -> Box:
    return [slice(start, stop) if own == axis else slice(0, size) for own, size in enumerate(shape)]


def record_bytes(dataset: h5py.Dataset, axis: int) -> int:
    dtype = memory_type(dataset.id)[0]
    item_bytes = _GUESSED_OBJECT_BYTES if dtype.hasobject else dtype.itemsize
    return item_bytes * math.prod(size for own, size in enumerate(dataset.shape) if own != axis)


def padded_shape(dataset: h5py.Dataset, axis: int | None) -> tuple[int, ...]:
    """A copy has no unlimited dimension, so it holds what netCDF pads a short variable with."""
    if not dataset.shape or netcdf.is_bare_dimension(dataset):
        return dataset.shape
    shape = netcdf.shape_of(dataset)
    if any(size != dataset.shape[own] for own, size in enumerate(shape) if own != axis):
        raise ValueError(f"only {dataset.shape} of its shape {shape} was written. Write the rest")
    return shape


def padded_slabs(dataset: h5py.Dataset, axis: int, output: Path) -> Iterator[np.ndarray]:
    yield from slabs(dataset, axis, output)
    shape = list(padded_shape(dataset, axis))
    length = shape[axis]
    step = max(1, SLAB_BYTES // max(1, record_bytes(dataset, axis)))
    for start in range(dataset.shape[axis], length, step):
        shape[axis] = min(step, length - start)
        yield netcdf.padding(dataset, shape).view(memory_type(dataset.id)[0])


def slabs(dataset: h5py.Dataset, axis: int, output: Path) -> Iterator[np.ndarray]:
    """All records in order. A scratch file, if one is needed, lies beside `output`."""
    length = dataset.shape[axis]
    fitting = max(1, SLAB_BYTES // max(1, record_bytes(dataset, axis)))
    spanned = min(dataset.chunks[axis], length) if dataset.chunks else 1
    if spanned > fitting and not dataset.dtype.hasobject:
        yield from _slabs_through_scratch(dataset, axis, fitting, output)
        return
    step = fitting - fitting % spanned if 0 < spanned <= fitting else fitting
    for start in range(0, length, step):
        yield read_box(dataset, records_box(dataset.shape, axis, start, min(start + step, length)))


def _slabs_through_scratch(
    dataset: h5py.Dataset, axis: int, step: int, output: Path
) -> Iterator[np.ndarray]:
    """The records that one chunk spans do not fit in memory: decode tile by tile, to disk first."""
    tile = _tile(dataset)
    path = scratch_beside(output)
    try:
        with created_hdf5_file(path) as file:
            scratch = file.create_dataset(
                "decoded",
                dataset.shape,
                memory_type(dataset.id)[0],
                chunks=tuple(
                    min(step, size) if own == axis else size for own, size in enumerate(tile)
                ),
            )
            cuts = [
                [slice(start, min(start + size, extent)) for start in range(0, extent, size)]
                for size, extent in zip(tile, dataset.shape, strict=True)
            ]
            for box in itertools.product(*cuts):
                write_box(scratch, box, read_box(dataset, box))
            yield from slabs(scratch, axis, output)
    finally:
        path.unlink(missing_ok=True)


def _tile(dataset: h5py.Dataset) -> list[int]:
    """The shape of as many whole chunks as fit in a slab, grown from the last axis."""
    tile = list(map(min, dataset.chunks, dataset.shape))
    item_bytes = memory_type(dataset.id)[0].itemsize
    for axis in reversed(range(len(tile))):
        factor = max(1, SLAB_BYTES // (math.prod(tile) * item_bytes))
        tile[axis] = min(tile[axis] * factor, dataset.shape[axis])
    return tile


def _spaces(dataset: h5py.Dataset, box: Box) -> tuple[h5py.h5s.SpaceID, h5py.h5s.SpaceID]:
    """The dataspaces of `box` in memory and in the file."""
    shape = tuple(part.stop - part.start for part in box)
    in_file = dataset.id.get_space()
    if box:
        in_file.select_hyperslab(tuple(part.start for part in box), shape)
    return h5py.h5s.create_simple(shape), in_file
