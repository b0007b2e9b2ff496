"""Repack HDF5: the same groups, links, types, shapes and attributes, in a better layout."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from tfra.common.messages import progress
from tfra.sources.hdf5 import conventions, netcdf
from tfra.sources.hdf5.opening import open_file
from tfra.sources.hdf5.storage import StoredDataset
from tfra.storage.durable import NO_ROOM
from tfra.storing.chunks import COMPRESSED_CHUNK_BYTES, LARGEST_RECORD, Chunking, Regrouper
from tfra.storing.codecs import CODECS
from tfra.storing.convert.hdf5_joins import Join, same_values
from tfra.storing.convert.hdf5_slabs import (
    memory_type,
    padded_shape,
    padded_slabs,
    read_box,
    record_bytes,
    records_box,
    write_box,
)
from tfra.storing.convert.job import Job, note
from tfra.storing.formats import KnownFile

_OPEN_FILES = 32
_NOT_COMPRESSION = {h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}


def convert_hdf5(job: Job, sources: Sequence[KnownFile], axis: int, keep_compressed: bool) -> None:
    """Several files are joined along `axis`. Links are those of the first."""
    with open_file(sources[0].path, sources[0].name) as first:
        _Repacker(job, first, sources, axis, keep_compressed).run()


class _Repacker:
    def __init__(
        self,
        job: Job,
        first: h5py.File,
        sources: Sequence[KnownFile],
        axis: int,
        keep_compressed: bool,
    ) -> None:
        self._job = job
        self._axis = axis
        self._keep_compressed = keep_compressed
        self._name = sources[0].name
        self._first = first
        self._later = sources[1:]
        self._open = functools.lru_cache(_OPEN_FILES)(open_file)  # h5py closes those it drops
        self._copies: dict[Hashable, str] = {self._first["/"].id: "/"}  # Where each object went.
        self._join = Join(self._name, first, axis)
        self._by_length: dict[int, tuple[str, list[int]]] = {}
        self._datasets: list[tuple[str, h5py.Dataset, int | None]] = []

    def run(self) -> None:
        """Objects come before values and attributes, which may refer to any of them."""
        for name, file in self._later_files():
            self._join.add(name, file)
        self._make_members(self._first, "")
        for name, file in self._later_files():
            file.visit(lambda path, name=name: self._require_in_output(name, path))
        for path, first, axis in self._datasets:
            with _explained(self._name, path):
                self._copy_values(self._job.file[path], first, path, axis)
        for path in self._copies.values():
            with _explained(self._name, path):
                self._copy_attributes(path)
        if left_out := sorted(self._join.varying):
            listed = ", ".join(f"{path.strip('/')}@{name}" for path, name in left_out[:10])
            note(f"left out {len(left_out)} attribute(s) that differ between the files: {listed}.")

    def _later_files(self) -> Iterator[tuple[str, h5py.File]]:
        return ((source.name, self._open(source.path, source.name)) for source in self._later)

    def _make_members(self, group: h5py.Group, prefix: str) -> None:
        output = self._job.file
        for name in group:
            path = f"{prefix}/{name}"
            link = group.get(name, getlink=True)
            member = group.get(name)
            # What lies in another file is copied in, so that the result stands alone.
            if member is None or (isinstance(link, h5py.SoftLink) and group.file == self._first):
                output[path] = link
            elif member.id in self._copies:
                output[path] = output[self._copies[member.id]]
            else:
                self._copies[member.id] = path
                if isinstance(member, h5py.Group):
                    output.create_group(path)
                    self._make_members(member, path)
                elif isinstance(member, h5py.Dataset):
                    with _explained(self._name, path):
                        self._make_dataset(member, path)
                else:
                    member.id.copy().commit(output.id, path.encode())

    def _make_dataset(self, first: h5py.Dataset, path: str) -> None:
        axis = conventions.record_axis(first, self._axis)
        if first.id in self._join.shared:
            axis = None
        shapes = [padded_shape(part, axis) for part in self._parts(first, path, axis)]
        shape = first.shape
        options = {}
        if axis is not None:
            lengths = [shape[axis] for shape in shapes]
            self._require_aligned(path, lengths)
            length = sum(lengths)
            shape = (*shape[:axis], length, *shape[axis + 1 :])
            if layout := self._layout(first, axis, length):
                options = layout.filter_options(memory_type(first.id)[0])
                options["chunks"] = (*shape[:axis], layout.chunk_records, *shape[axis + 1 :])
        stored_type = h5py.Datatype(first.id.get_type().copy())
        copy = self._job.file.create_dataset(path, shape, stored_type, **options)
        parts = self._parts(first, path, axis)
        if "_FillValue" not in first.attrs and any(map(_has_masked_gaps, parts)):
            copy.attrs["_FillValue"] = np.array([first.fillvalue], first.dtype)
        self._datasets.append((path, first, axis))

    def _parts(self, first: h5py.Dataset, path: str, axis: int | None) -> Iterator[h5py.Dataset]:
        """The datasets to join. One that has no record axis must be the same in every file."""
        yield first
        for name, file in self._later_files():
            part = file.get(path)
            if not isinstance(part, h5py.Dataset) or _form(part, axis) != _form(first, axis):
                raise ValueError(f"it is missing in {name}, or has another type or shape there")
            if axis is not None:
                yield part
            elif first.id not in self._join.labels and not same_values(part[()], first[()]):
                raise ValueError(f"it has no record axis, and holds other values in {name}")

    def _require_aligned(self, path: str, lengths: list[int]) -> None:
        """Datasets of one length pass for columns of the same records."""
        other, expected = self._by_length.setdefault(sum(lengths), (path, lengths))
        if lengths != expected:
            raise ValueError(
                f"its files have {lengths} rows and those of {other!r} have {expected}, so the two "
                "would pair wrongly. Convert each file alone"
            )

    def _require_in_output(self, name: str, path: str) -> None:
        if path not in self._job.file:
            raise ValueError(f"{name} has {path!r}, but {self._name} does not. Convert each alone.")

    def _layout(self, first: h5py.Dataset, axis: int, length: int) -> Chunking | None:
        """None for contiguous storage, which is the best for plain records on the first axis."""
        size = record_bytes(first, axis)
        if first.dtype.hasobject or not length or not 0 < size <= LARGEST_RECORD:
            return None
        codec = self._job.codec
        if self._keep_compressed and _filters(first) - _NOT_COMPRESSION:
            codec = CODECS["gzip"]
        layout = Chunking.choose(size, codec, COMPRESSED_CHUNK_BYTES)
        if layout.codec is None and axis == 0:
            return None
        if length < layout.chunk_records:
            return Chunking(layout.codec, length, length)
        return layout

    def _copy_values(
        self, copy: h5py.Dataset, first: h5py.Dataset, path: str, axis: int | None
    ) -> None:
        if not copy.size:
            return
        if copy.ndim == 0:
            write_box(copy, [], self._redirected(read_box(first, []), first.file))
            return
        if all(map(_is_blank, self._parts(first, path, axis))):
            return  # The copy stays unwritten, so that a reader can tell.
        parts = self._parts(first, path, axis)
        axis = axis or 0
        records = self._slabs(parts, axis, copy)
        start = 0
        if copy.chunks is None:
            for slab in records:
                stop = start + slab.shape[axis]
                write_box(copy, records_box(copy.shape, axis, start, stop), slab)
                start = stop
            return
        layout = self._layout(first, axis, copy.shape[axis])
        assert layout is not None
        record_shape = copy.shape[:axis] + copy.shape[axis + 1 :]
        blocks = Regrouper(layout.block_records, record_shape, memory_type(copy.id)[0])
        for slab in records:
            for block in blocks.add(np.moveaxis(slab, axis, 0)):
                self._job.store.put(copy, layout, start, block, axis)
                start += len(block)
        if len(blocks.rest()):
            self._job.store.put(copy, layout, start, blocks.rest(), axis)

    def _slabs(
        self, parts: Iterator[h5py.Dataset], axis: int, copy: h5py.Dataset
    ) -> Iterator[np.ndarray]:
        with progress(copy.name, copy.shape[axis]) as bar:
            for part in parts:
                if StoredDataset(part, 0).lacks_values:
                    raise ValueError(
                        f"some of it was never written in {part.file.filename}, and a copy would "
                        "pass that off as zeros. If they are meant, read it with "
                        f"defaults={ {copy.name[1:]: 0} } and give that to `tfra.write`"
                    )
                for slab in padded_slabs(part, axis, self._job.path):
                    yield self._redirected(slab, part.file)
                    bar.update(slab.shape[axis])

    def _copy_attributes(self, path: str) -> None:
        source = self._first[path]
        copy = self._job.file[path]
        for name in source.attrs:
            if (source.name, name) in self._join.varying:
                continue
            old = source.attrs.get_id(name)
            new = h5py.h5a.create(copy.id, old.name, old.get_type().copy(), old.get_space())
            if old.shape is not None and all(old.shape):
                dtype, hdf5_type = memory_type(old)
                values = np.zeros(old.shape, dtype)
                old.read(values, hdf5_type)
                new.write(self._redirected(values, source.file), hdf5_type)

    def _redirected(self, value: Any, file: h5py.File) -> Any:
        """`value`, with each reference into `file` pointing at the copy of its object."""
        if isinstance(value, h5py.Reference) and value:
            target = file[value].id
            if target not in self._copies:
                raise ValueError("it refers to an object outside the first file's groups")
            copy = self._job.file[self._copies[target]]
            if not isinstance(value, h5py.RegionReference):
                return copy.ref
            region = h5py.h5r.get_region(value, file.id)
            return h5py.h5r.create(copy.id, b".", h5py.h5r.DATASET_REGION, region)
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            for field in value.dtype.names or ():
                self._redirected(value[field], file)
            if not value.dtype.names:
                for index in np.ndindex(value.shape):
                    value[index] = self._redirected(value[index], file)
        return value


def _form(dataset: h5py.Dataset, axis: int | None) -> tuple[h5py.h5t.TypeID, list[int | None]]:
    shape = [None if own == axis else size for own, size in enumerate(dataset.shape or ())]
    return dataset.id.get_type(), shape


def _is_blank(dataset: h5py.Dataset) -> bool:
    return not dataset.id.get_storage_size() and StoredDataset(dataset, 0).lacks_values


def _has_masked_gaps(dataset: h5py.Dataset) -> bool:
    """A copy has all its values written, so it must say which of them stand for none."""
    if not dataset.shape or netcdf.is_bare_dimension(dataset) or not netcdf.dimensions_of(dataset):
        return False
    packing = netcdf.packing_of(dataset)
    is_masked = netcdf.masking_default_fill(dataset, packing) != packing
    return is_masked and StoredDataset(dataset, 0).has_gaps


def _filters(dataset: h5py.Dataset) -> set[int]:
    creation = dataset.id.get_create_plist()
    return {creation.get_filter(place)[0] for place in range(creation.get_nfilters())}


@contextmanager
def _explained(name: str, path: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise  # the output's fault, not the source's
        raise OSError(f"{name}: cannot convert {path!r}: {error}") from None
