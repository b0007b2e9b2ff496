"""One walk over a whole HDF5 file, which keeps a few plain values of each object."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field

import h5py

from tfra.sources.hdf5 import conventions, names, netcdf
from tfra.sources.hdf5.conventions import has, text_of
from tfra.sources.hdf5.opening import HDF5_ERRORS
from tfra.sources.hdf5.storage import StoredDataset
from tfra.sources.hdf5.structure import BYTES_ATTRIBUTE

_LAYOUTS = {0: "compact", 1: "contiguous", 2: "chunked", 3: "virtual"}
_PARTS_OF_A_COLUMN = ("data", "indices", "indptr", "shape", "codes", "values", "mask")


@dataclass(eq=False, slots=True)
class Hdf5Object:
    """A column, a group of them, or both, as a sparse matrix with its barcodes."""

    path: str
    kind: str = ""  # a column's type and rank
    role: str = ""  # what its attributes say that it is
    stored: str = ""  # the dataset that holds its values
    shape: tuple[int, ...] | None = None
    bytes: int = 0
    layout: str = "-"
    chunks: tuple[int, ...] | None = None
    filters: tuple[str, ...] = ()
    unwritten: int = 0
    lacks_values: bool = False
    divides: str = ""  # the dataset of which it holds offsets
    members: dict[str, Hdf5Object] = field(default_factory=dict)

    @property
    def is_dataset(self) -> bool:
        return bool(self.kind) and self.stored == self.path

    def own_members(self) -> dict[str, Hdf5Object]:
        """Without the links to groups that the walk met elsewhere first."""
        return {
            name: member for name, member in self.members.items() if member.path == self.below(name)
        }

    def below(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name


def survey(file: h5py.File) -> Hdf5Object:
    return _group(file["/"], "", {})


def all_in(node: Hdf5Object) -> list[Hdf5Object]:
    """Itself and all below it."""
    return [node, *(inner for member in node.own_members().values() for inner in all_in(member))]


def _group(group: h5py.Group, path: str, seen: dict[Hashable, Hdf5Object]) -> Hdf5Object:
    status = h5py.h5g.get_objinfo(group.id)
    identity = status.fileno, status.objno
    if identity in seen:
        return seen[identity]
    node = seen[identity] = _as_column(group, path) or Hdf5Object(path, role=_group_role(group))
    for name in map(names.decoded, group):
        if node.kind and name in _PARTS_OF_A_COLUMN:
            continue
        shown = name.removeprefix(netcdf.VARIABLE_PREFIX)
        if shown == name and name in node.members:  # the dimension that a variable is called like
            continue
        try:
            member = group[names.encoded(name)]
            if isinstance(member, h5py.Dataset):
                node.members[shown] = _dataset(member, node.below(shown), node.below(name))
            elif isinstance(member, h5py.Group) and not names.is_bookkeeping(name, member):
                node.members[name] = _group(member, node.below(name), seen)
        except HDF5_ERRORS:  # The index says what is wrong with it.
            node.members[name] = Hdf5Object(node.below(name), "unreadable")
    if node.role == "frame":
        _name_columns(node, group)
    return node


def _group_role(group: h5py.Group) -> str:
    if conventions.is_frame(group):
        return "frame"
    return text_of(group, "NX_class") or text_of(group, "encoding-type")


def _as_column(group: h5py.Group, path: str) -> Hdf5Object | None:
    if conventions.is_categorical(group):
        return _dataset(group["codes"], path, f"{path}/codes")
    if conventions.is_nullable(group):
        return _dataset(group["values"], path, f"{path}/values")
    if not (shape := conventions.sparse_shape(group)):
        return None
    node = _dataset(group["data"], path, f"{path}/data")
    node.shape = shape
    node.role = "10x" if conventions.is_10x(group) else "sparse"
    return node


def _name_columns(node: Hdf5Object, frame: h5py.Group) -> None:
    """In the place of the datasets that hold them."""
    stored = node.members
    holders = r"block\d+_(items|values)|table|values"
    node.members = {
        name: array for name, array in stored.items() if not re.fullmatch(holders, name)
    }
    for member in node.members.values():
        member.role = "bookkeeping"
    columns = conventions.frame_columns(frame)
    for name in conventions.pickled_blocks(frame):
        columns[name] = conventions.FrameColumn("table")
    for name, column in columns.items():
        own = node.members[name] = Hdf5Object(node.below(name), "unreadable")
        if not isinstance(column, str):
            holder = stored[column.dataset]
            own.kind = holder.kind if column.place is not None else name
            own.stored = holder.path
            own.shape = (holder.shape or ())[:1]
            own.layout = holder.layout
            own.chunks = holder.chunks
            own.filters = holder.filters


def _dataset(dataset: h5py.Dataset, path: str, stored_as: str) -> Hdf5Object:
    node = Hdf5Object(
        path, role=_dataset_role(dataset, path), stored=stored_as, shape=dataset.shape
    )
    try:
        node.kind = f"{names.type_in_words(dataset.dtype)}, rank {dataset.ndim}"
        if h5py.check_ref_dtype(dataset.dtype):
            node.role = "bookkeeping"
        if text_of(dataset, "neurodata_type") == "VectorIndex":
            node.role = "bookkeeping"
            node.divides = path.removesuffix("_index")
        if node.shape is not None:
            stored = StoredDataset(dataset, 0 if node.shape else None)
            node.shape = stored.shape if node.shape else ()
            node.bytes = dataset.nbytes
            node.layout = "external" if dataset.external else _LAYOUTS[stored.layout]
            node.chunks = dataset.chunks
            node.filters = tuple(stored.filter_names)
            if not netcdf.is_bare_dimension(dataset):
                node.unwritten = stored.unwritten_records
                node.lacks_values = stored.lacks_values
    except HDF5_ERRORS:
        node.kind = "unreadable"
    return node


def _dataset_role(dataset: h5py.Dataset, path: str) -> str:
    if "__categories/" in path:
        return "bookkeeping"
    if not h5py.h5a.get_num_attrs(dataset.id):
        return ""
    matlab_class = text_of(dataset, "MATLAB_class")
    is_palette = text_of(dataset, "CLASS") == "PALETTE"
    if matlab_class == "char" or is_palette or netcdf.is_bare_dimension(dataset):
        return "bookkeeping"
    if has(dataset, BYTES_ATTRIBUTE):
        return "bytes"
    if has(dataset, "DIMENSION_LIST") and not dataset.is_scale:
        return "variable"
    return "MATLAB" if matlab_class else ""
