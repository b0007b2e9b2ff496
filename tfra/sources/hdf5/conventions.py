"""What netCDF, AnnData and pandas mean by their groups and attributes. Nothing is unpickled."""

from __future__ import annotations

from typing import Any, NamedTuple

import h5py
import numpy as np

from tfra.sources.columns import Packing, UnsupportedError

_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value")


def text_of(node: Any, attribute: str) -> str:
    """Empty if there is no such attribute, or if it is no text."""
    value = node.attrs.get(attribute) if attribute in node.attrs else None
    return (
        value.decode(errors="replace")
        if isinstance(value, bytes)
        else value
        if isinstance(value, str)
        else ""
    )


# netCDF


def packing_of(dataset: h5py.Dataset) -> Packing | None:
    """With the types that xarray gives."""
    if not len(dataset.attrs) or (stored := dataset.dtype).kind not in "iuf":
        return None
    values = (np.ravel(dataset.attrs.get(name, [])) for name in _PACKING)
    scale, offset, *fills = (each if each.dtype.kind in "iuf" else np.empty(0) for each in values)
    other = {("i", "true"): "u", ("u", "false"): "i"}.get(
        (stored.kind, text_of(dataset, "_Unsigned"))
    )
    seen = np.dtype(f"{other or stored.kind}{stored.itemsize}")
    missing = [*(fills[0].astype(stored).astype(seen) if other else fills[0]), *fills[1]]
    missing = [float(each) for each in missing if each == each]
    if scale.size and offset.size and scale.dtype.itemsize == offset.dtype.itemsize == 4:
        is_single = scale.dtype.kind == offset.dtype.kind == "f" and (
            seen.kind == "f" or seen.itemsize != 4
        )
    elif scale.size or offset.size:
        is_single = not offset.size and scale.dtype.name == "float32"
    elif missing:
        is_single = seen.itemsize <= (4 if seen.kind == "f" else 2)
    else:
        return Packing(seen.name, seen_as=seen.name) if other else None
    dtype = np.dtype("float32" if is_single else "float64")
    with np.errstate(over="ignore"):
        missing = [each for each in missing if float(dtype.type(each)) == each]
    numbers = float(scale[0]) if scale.size else 1.0, float(offset[0]) if offset.size else 0.0
    return Packing(dtype.name, *numbers, missing, seen.name if other else "")


def is_packed(packing: Packing | None) -> bool:
    return packing is not None and (packing.scale, packing.offset) != (1, 0)


# AnnData


def sparse_shape(node: Any) -> tuple[int, int] | None:
    """None unless it is a group that holds a sparse matrix."""
    if not isinstance(node, h5py.Group):
        return None
    kind = (text_of(node, "encoding-type") or text_of(node, "h5sparse_format"))[:3]
    if kind == "csc":
        raise UnsupportedError(
            "it is a sparse matrix stored by column (CSC), so a row lies all over it. Store it by "
            "row, as with `adata.X = adata.X.tocsr()`"
        )
    if kind != "csr":
        return None
    rows, width = node.attrs.get("shape", node.attrs.get("h5sparse_shape"))
    return int(rows), int(width)


def is_categorical(node: Any) -> bool:
    return isinstance(node, h5py.Group) and text_of(node, "encoding-type") == "categorical"


def row_starts(matrix: h5py.Group, rows: int) -> np.ndarray:
    starts = matrix["indptr"][...].astype(np.int64)
    if (
        starts.shape != (rows + 1,)
        or matrix["data"].shape != matrix["indices"].shape
        or matrix["data"].ndim != 1
    ):
        raise UnsupportedError("the parts of its sparse matrix differ in length: it is damaged")
    if starts[0] or (np.diff(starts) < 0).any() or starts[-1] != len(matrix["data"]):
        raise UnsupportedError("its sparse matrix has a wild `indptr`: it is damaged")
    return starts


# pandas


class FrameColumn(NamedTuple):
    dataset: str  # in the frame's group
    field: tuple[str, ...] = ()
    place: int | None = None  # in a block of several
    dtype: str | None = None  # unless the stored values will do as they are


def is_frame(node: Any) -> bool:
    return isinstance(node, h5py.Group) and bool(text_of(node, "pandas_type"))


def frame_columns(frame: h5py.Group) -> dict[str, FrameColumn | str]:
    """By name. Text stands for one that cannot be read, and says why."""
    if "table" in frame:
        table = frame["table"]
        return {
            name: FrameColumn(
                "table",
                (name,),
                None,
                "bool" if text_of(table, f"{name}_dtype") == "bool" else None,
            )
            for name in table.dtype.names
            if not name.startswith("values_block_")
        }
    if "values" in frame:
        return {"values": _fixed_column(frame, "values", None)}
    columns: dict[str, FrameColumn | str] = {}
    for block in range(int(frame.attrs.get("nblocks", 0))):
        items = frame.get(f"block{block}_items")
        is_plain = isinstance(items, h5py.Dataset) and not items.dtype.hasobject
        for place, item in enumerate(items[...].tolist() if is_plain else ()):
            name = item.decode(errors="replace") if isinstance(item, bytes) else str(item)
            columns[name] = _fixed_column(frame, f"block{block}_values", place)
    return columns


def pickled_blocks(frame: h5py.Group) -> list[str]:
    """Those of a table whose columns have their names only in a pickle."""
    fields = frame["table"].dtype.names if "table" in frame else ()
    return [f"table/{name}" for name in fields if name.startswith("values_block_")]


def _fixed_column(frame: h5py.Group, name: str, place: int | None) -> FrameColumn | str:
    values = frame[name]
    if values.dtype.hasobject:
        return "pandas stored it as a pickle, which tfra never opens. Store numbers, or a table"
    if "shape" in values.attrs:
        return "its frame is empty"
    is_bool = values.id.get_type().get_class() == h5py.h5t.BITFIELD
    return FrameColumn(name, (), place, "bool" if is_bool else values.dtype.name)


# What the numbers stand for


class Legend(NamedTuple):
    kind: str
    entries: list[Any]


def legend_of(file: h5py.File, path: str, field: tuple[str, ...]) -> Legend | None:
    """Files that are joined have to agree on it."""
    holder, _, name = path.rpartition("/")
    if name == "codes" and is_categorical(group := file[holder or "/"]):
        return Legend("categories", _listed(group["categories"]))
    if name == "X" or holder == "layers":
        genes = file.get("raw/var" if holder == "raw" else "var")
        if isinstance(genes, h5py.Group) and (index := text_of(genes, "_index")):
            return Legend("genes, or orders of them", _listed(genes[index]))
    if not (name == "table" or name.endswith("values")) or not is_frame(file[holder or "/"]):
        return None
    if field and (categories := f"{holder}/meta/{field[0]}/meta/table") in file:
        return Legend("categories", file[categories]["values"].tolist())
    kind = text_of(file[path], f"{field[0]}_dtype" if field else "value_type")
    return Legend("units of time", [kind.partition(",")[0].rstrip("]")]) if "64[" in kind else None


def _listed(names: Any) -> list[Any]:
    """AnnData keeps nullable strings in a group."""
    return (names["values"] if isinstance(names, h5py.Group) else names)[...].tolist()
