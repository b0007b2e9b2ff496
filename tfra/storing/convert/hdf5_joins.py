"""What of several HDF5 files can go end to end in one, whose attributes then speak for them all."""

from __future__ import annotations

import h5py
import numpy as np
from numpy.typing import ArrayLike

from tfra.sources.columns import UnsupportedError, field_paths
from tfra.sources.hdf5 import conventions, datatypes, joining, netcdf

_CURE = (
    "Give the files to `tfra.HDF5Dataset` as they are, and pass that to `tfra.write` if you need "
    "one file."
)
# Their spelling may differ, but `joining` has found that they mean the same.
_COMPARED = ("units", "unit", "Units", "calendar")
# What libraries need to open the file, and no user reads as a column.
_STRUCTURAL = ("NAME", "NROWS", "_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates")


class Join:
    def __init__(self, name: str, first: h5py.File, axis: int) -> None:
        self._name = name
        self._first = first
        self._axis = axis
        self._check = joining.JoinCheck()
        self._paths: list[str] = []
        self.labels: set[h5py.h5d.DatasetID] = set()  # the IDs of datasets that the check compares
        self.shared: set[h5py.h5d.DatasetID] = set()  # of those, and of others that hold no records
        self.varying: set[tuple[str, str]] = set()  # attributes, each after its owner's path

    def add(self, name: str, file: h5py.File) -> None:
        """Raises a ValueError if it does not go with the first file."""
        if not self._paths:
            self._paths = ["/"]
            self._first.visit(self._paths.append)
            self._compare(self._name, self._first)
            self._find_shared()
        self._compare(name, file)
        for path in self._paths:
            if (theirs := file.get(path)) is not None:
                self._note_varying(self._first[path], theirs)

    def _compare(self, name: str, file: h5py.File) -> None:
        for path in self._paths:
            node = file.get(path)
            try:
                if conventions.sparse_shape(node):
                    raise _EncodingError("sparse matrices cannot be stored end to end")
                if isinstance(node, h5py.Dataset) and node.shape is not None:
                    self._compare_dataset(name, path, node)
            except UnsupportedError as error:
                cure = _CURE if isinstance(error, _EncodingError) else "Store them alike."
                raise ValueError(f"{name}: cannot join {path!r}: {error}. {cure}") from None

    def _compare_dataset(self, name: str, path: str, dataset: h5py.Dataset) -> None:
        axis = self._axis_of(dataset)
        for field in field_paths(dataset.dtype):
            description = joining.description_of(dataset, field, axis)
            description |= joining.grid_of(dataset, axis)
            description |= joining.block_columns_of(dataset, field)
            self._check.add((path, field), description, name)
            categories = joining.categories_of(dataset, field)
            encoding = {
                "its packing": repr(netcdf.packing_of(dataset)),
                "its categories": np.array(categories, object),
            }
            try:
                self._check.add((path, field), encoding, name)
            except joining.MismatchError as mismatch:
                raise _EncodingError(str(mismatch)) from None
            if dataset.file == self._first:
                stated = [*description.values(), joining.category_labels(dataset, field)]
                self.labels |= {
                    value.dataset.id for value in stated if isinstance(value, joining.Labels)
                }

    def _find_shared(self) -> None:
        nodes = [self._first[path] for path in self._paths]
        datasets = [node for node in nodes if isinstance(node, h5py.Dataset)]
        across_records = {
            dimension.id
            for dataset in datasets
            for axis, dimension in netcdf.dimensions_of(dataset).items()
            if axis != self._axis_of(dataset)
        }
        self.shared |= self.labels
        for dataset in datasets:
            axis = self._axis_of(dataset)
            along = None if axis is None else netcdf.dimensions_of(dataset).get(axis)
            if along is not None and along.id in across_records:
                self.shared.add(dataset.id)
        for frame in filter(conventions.is_frame, nodes):
            if "axis0" in frame:  # the names of its columns
                self.shared.add(frame["axis0"].id)

    def _axis_of(self, dataset: h5py.Dataset) -> int | None:
        return conventions.record_axis(dataset, self._axis)

    def _note_varying(self, ours: h5py.HLObject, theirs: h5py.HLObject) -> None:
        for name in ours.attrs:
            if name in (*_STRUCTURAL, *netcdf.PACKING_ATTRIBUTES) or _has_references(ours, name):
                continue
            if not _agree_on(name, ours, theirs):
                self.varying.add((ours.name, name))


class _EncodingError(UnsupportedError):
    """A difference that a reader of the separate files decodes."""


def same_values(ours: ArrayLike, theirs: ArrayLike) -> bool:
    """NaN equals NaN."""
    ours = np.asarray(ours)
    theirs = np.asarray(theirs)
    are_floats = ours.dtype.kind in "fc" and theirs.dtype.kind in "fc"
    return np.array_equal(ours, theirs, equal_nan=are_floats)


def _agree_on(attribute: str, ours: h5py.HLObject, theirs: h5py.HLObject) -> bool:
    if attribute not in theirs.attrs:
        return False
    if attribute in _COMPARED:
        return True
    return same_values(_value_of(ours, attribute), _value_of(theirs, attribute))


def _value_of(node: h5py.HLObject, attribute: str) -> ArrayLike:
    stored = node.attrs.get_id(attribute)
    is_plain = stored.shape is not None and not stored.dtype.hasobject
    if not (is_plain and datatypes.holds_pytables_bools(stored.get_type())):
        return node.attrs[attribute]
    values = np.zeros(stored.shape, stored.dtype)
    stored.read(values, stored.get_type())
    return values


def _has_references(node: h5py.HLObject, attribute: str) -> bool:
    return node.attrs.get_id(attribute).get_type().detect_class(h5py.h5t.REFERENCE)
