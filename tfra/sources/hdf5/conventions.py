"""What AnnData, 10x, loom, pandas and MATLAB mean by their groups. Nothing is unpickled."""

from __future__ import annotations

from typing import NamedTuple

import h5py
import numpy as np

from tfra.sources.columns import UnsupportedError


def has(node: h5py.HLObject, attribute: str) -> bool:
    """Several times faster than `in node.attrs`, and a file may hold millions of records."""
    return h5py.h5a.exists(node.id, attribute.encode(errors="surrogateescape"))


def text_of(node: h5py.HLObject, attribute: str) -> str:
    """Empty if there is no such attribute, or if it is no text."""
    value = node.attrs[attribute] if has(node, attribute) else None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else ""


# Single cells


def sparse_shape(node: h5py.HLObject) -> tuple[int, int] | None:
    """None unless it is a group that holds a sparse matrix."""
    if not isinstance(node, h5py.Group):
        return None
    if is_10x(node):  # Genes by cells, stored by column, so that a cell is one run.
        genes, cells = node["shape"][...].tolist()
        return _checked_shape(cells, genes)
    kind = (text_of(node, "encoding-type") or text_of(node, "h5sparse_format"))[:3]
    if kind == "csc":
        raise UnsupportedError(
            "it is a sparse matrix stored by column (CSC), so a row lies all over it. Store it by "
            "row, as with `adata.X = adata.X.tocsr()`"
        )
    if kind != "csr":
        return None
    rows, width = node.attrs.get("shape", node.attrs.get("h5sparse_shape"))
    return _checked_shape(rows, width)


def _checked_shape(rows: int, width: int) -> tuple[int, int]:
    if rows < 0 or width < 0:
        raise UnsupportedError(f"its sparse matrix has the shape ({rows}, {width}): it is damaged")
    return int(rows), int(width)


def is_10x(group: h5py.Group) -> bool:
    parts = (b"barcodes", b"data", b"indices", b"indptr", b"shape")
    return all(map(group.id.links.exists, parts)) and getattr(group["shape"], "shape", ()) == (2,)


def is_loom(file: h5py.File) -> bool:
    return all(name in file for name in ("matrix", "row_attrs", "col_attrs"))


def record_axis(dataset: h5py.Dataset, axis: int) -> int | None:
    """None if it has no such axis. Loom's matrices have the cells last, and `col_attrs` first."""
    if axis in (1, -1) and dataset.shape and is_about_cells(dataset):
        return 0
    if -dataset.ndim <= axis < dataset.ndim:
        return axis % dataset.ndim
    return None


def is_about_cells(dataset: h5py.Dataset) -> bool:
    return h5py.h5i.get_name(dataset.id).startswith(b"/col_attrs/") and is_loom(dataset.file)


def is_nullable(node: h5py.HLObject) -> bool:
    """It holds `values` and a `mask`, which is true where they are missing."""
    return isinstance(node, h5py.Group) and text_of(node, "encoding-type").startswith("nullable-")


def is_categorical(node: h5py.HLObject) -> bool:
    return isinstance(node, h5py.Group) and text_of(node, "encoding-type") == "categorical"


def row_starts(matrix: h5py.Group, rows: int) -> np.ndarray:
    if (
        matrix["indptr"].shape != (rows + 1,)
        or matrix["data"].shape != matrix["indices"].shape
        or matrix["data"].ndim != 1
    ):
        raise UnsupportedError("the parts of its sparse matrix differ in length: it is damaged")
    starts = matrix["indptr"][...].astype(np.int64)
    if starts[0] or (np.diff(starts) < 0).any() or starts[-1] != len(matrix["data"]):
        raise UnsupportedError("its sparse matrix has a wild `indptr`: it is damaged")
    return starts


# pandas


class FrameColumn(NamedTuple):
    dataset: str  # in the frame's group
    field: tuple[str, ...] = ()
    place: int | None = None  # in a block of several
    dtype: str | None = None  # unless the stored values will do as they are


def is_frame(node: h5py.HLObject) -> bool:
    return isinstance(node, h5py.Group) and bool(text_of(node, "pandas_type"))


def frame_columns(frame: h5py.Group) -> dict[str, FrameColumn | str]:
    """By name. Text stands for one that cannot be read, and says why."""
    if "table" in frame:
        table = frame["table"]
        names = [name for name in table.dtype.names if not name.startswith("values_block_")]
        return {name: _table_column(table, name) for name in names}
    if "values" in frame:
        return {"values": _fixed_column(frame, "values", None)}
    columns: dict[str, FrameColumn | str] = {}
    for block in range(int(frame.attrs.get("nblocks", 0))):
        items = frame.get(f"block{block}_items")
        if not isinstance(items, h5py.Dataset) or items.dtype.hasobject:
            continue
        for place, item in enumerate(items[...].tolist()):
            name = item.decode(errors="replace") if isinstance(item, bytes) else str(item)
            columns[name] = _fixed_column(frame, f"block{block}_values", place)
    return columns


def pickled_blocks(frame: h5py.Group) -> list[str]:
    """Those of a table whose columns have their names only in a pickle."""
    fields = frame["table"].dtype.names if "table" in frame else ()
    return [f"table/{name}" for name in fields if name.startswith("values_block_")]


def _table_column(table: h5py.Dataset, name: str) -> FrameColumn:
    is_bool = text_of(table, f"{name}_dtype") == "bool"
    return FrameColumn("table", (name,), dtype="bool" if is_bool else None)


def _fixed_column(frame: h5py.Group, name: str, place: int | None) -> FrameColumn | str:
    values = frame[name]
    if values.dtype.hasobject:
        return "pandas stored it as a pickle, which tfra never opens. Store numbers, or a table"
    if "shape" in values.attrs:
        return "its frame is empty"
    is_bool = values.id.get_type().get_class() == h5py.h5t.BITFIELD
    return FrameColumn(name, (), place, "bool" if is_bool else values.dtype.name)


# MATLAB


def matlab_placeholder(dataset: h5py.Dataset) -> str | None:
    """What it stands for, if it holds a shape or an address and no values."""
    if dataset.attrs.get("MATLAB_empty"):
        return "an empty MATLAB array"
    if not has(dataset, "MATLAB_object_decode"):
        return None
    return "a MATLAB object"
