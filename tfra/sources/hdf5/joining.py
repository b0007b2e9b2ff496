"""Whether a column's numbers mean the same in several files: for the index and `tfra convert`."""

from __future__ import annotations

import pickletools
import posixpath
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import h5py
import numpy as np

from tfra.sources.columns import UnsupportedError
from tfra.sources.hdf5 import conventions, datatypes, names, netcdf
from tfra.sources.hdf5.conventions import has, text_of

Description = dict[str, Any]
"""All that a file states about a column, by aspect: a plain value, or `Labels`."""

_CALENDARS = {
    "": "standard",
    "gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}
_FIRST_GREGORIAN_DAY = (1582, 10, 15)  # Before it, the standard calendar is the Julian one.
_STATED = ("standard_name", "flag_meanings", "flag_values", "flag_masks")


class Labels(NamedTuple):
    """A dataset that names the places along an axis, or the codes, of another."""

    dataset: h5py.Dataset
    field: str | None = None

    def read(self) -> np.ndarray:
        values = self.dataset[...]
        if self.field:
            return values[self.field]
        if packing := netcdf.packing_of(self.dataset):
            return values.astype(packing.dtype) * packing.scale + packing.offset
        return values


class MismatchError(UnsupportedError):
    """The text is the difference, without a cure."""


class JoinCheck:
    """Holds each statement against the first one. A file that states nothing contradicts none."""

    def __init__(self) -> None:
        self._firsts: dict[tuple[Hashable, str], tuple[Any, str]] = {}

    def add(self, column: Hashable, description: Description, where: str) -> None:
        for aspect, stated in description.items():
            value = stated.read() if isinstance(stated, Labels) else stated
            first, first_seen = self._firsts.setdefault((column, aspect), (value, where))
            if value is not first and (difference := _difference(value, first)):
                raise MismatchError(f"it differs from {first_seen} in {aspect}: {difference}")


def description_of(node: h5py.HLObject, field: Sequence[str], axis: int | None) -> Description:
    """Of a dataset or a sparse matrix, whose records lie along `axis`. None takes it whole."""
    if isinstance(node, h5py.Group):
        return _genes(node, axis)
    description = _genes(node, axis) | _enumeration(node, field)
    if len(node.attrs):
        description |= _units(node) | _dimensions(node) | _frame_type(node, field)
        for name in _STATED:
            if has(node, name):
                description[f"its `{name}`"] = text_of(node, name) or np.ravel(node.attrs[name])
    return description


def grid_of(dataset: h5py.Dataset, axis: int | None) -> Description:
    """The coordinates that all of a file's records share."""
    dimensions = netcdf.dimensions_of(dataset)
    if axis is None:  # Each record has its own times.
        own = [scale for scale in dimensions.values() if _is_time(scale) or None in scale.maxshape]
    else:
        own = [dimension for n, dimension in dimensions.items() if n == axis]
    coordinates = {
        f"the coordinates along axis {n}": dimension for n, dimension in dimensions.items()
    }
    for name in text_of(dataset, "coordinates").split():
        auxiliary = dataset.parent.get(name)
        if isinstance(auxiliary, h5py.Dataset) and netcdf.dimensions_of(auxiliary):
            coordinates[f'the coordinates "{name}"'] = auxiliary
    grid: Description = {}
    for aspect, coordinate in coordinates.items():
        varies = any(dimension in own for dimension in netcdf.dimensions_of(coordinate).values())
        if not (varies or coordinate == dataset or netcdf.is_bare_dimension(coordinate)):
            grid[aspect] = Labels(coordinate)
            if _is_time(coordinate):
                grid |= {f"{what} in {aspect}": value for what, value in _units(coordinate).items()}
    return grid


def _is_time(coordinate: h5py.Dataset) -> bool:
    return " since " in text_of(coordinate, "units")


def block_columns_of(dataset: h5py.Dataset, field: Sequence[str]) -> Description:
    """Of one of pandas's blocks, for whoever reads it whole."""
    aspect = "the columns of its block, or their order"
    name = _name(dataset)
    if field and field[0].startswith("values_block_") and f"{field[0]}_kind" in dataset.attrs:
        # This lists the pickle's constants, and runs nothing.
        steps = pickletools.genops(bytes(dataset.attrs[f"{field[0]}_kind"]))
        constants = [str(value) for op, value, _ in steps if "PUT" not in op.name]
        return {aspect: np.array([constant for constant in constants if constant != "None"])}
    if re.fullmatch(r"block\d+_values", name):
        items = dataset.parent.get(name.replace("values", "items"))
        if isinstance(items, h5py.Dataset) and not items.dtype.hasobject:
            return {aspect: Labels(items)}
    return {}


def categories_of(dataset: h5py.Dataset, field: Sequence[str]) -> list[Any] | None:
    """What each code stands for, or None if the values are no codes."""
    if labels := category_labels(dataset, field):
        return labels.read().tolist()
    if field and text_of(dataset, f"{field[0]}_meta") == "category":
        return []
    if names.path_of(dataset) == "label" and "tfra_format_version" in dataset.file.attrs:
        class_names = dataset.file.attrs.get("class_names")  # from `tfra convert`
        return None if class_names is None else list(class_names)
    return None


def category_labels(dataset: h5py.Dataset, field: Sequence[str]) -> Labels | None:
    name = _name(dataset)
    if field and names.path_of(dataset) in ("obs", "var"):  # AnnData 0.6
        listed = dataset.file.get(f"uns/{field[0]}_categories")
        return None if listed is None else Labels(listed)
    if field:
        if text_of(dataset, f"{field[0]}_meta") != "category":
            return None
        table = dataset.parent.get(f"meta/{field[0]}/meta/table")
        return None if table is None else Labels(table, "values")
    if name == "codes" and conventions.is_categorical(dataset.parent):
        return _anndata_labels(dataset.parent["categories"])
    if has(dataset, "categories"):  # AnnData 0.7
        reference = dataset.attrs["categories"]
        if not isinstance(reference, h5py.Reference):
            return None
        return Labels(dataset.file[reference])
    if re.fullmatch(r"\w+_label\d+", name) and conventions.is_frame(dataset.parent):  # a MultiIndex
        return Labels(dataset.parent[name.replace("_label", "_level")])
    return None


def _units(dataset: h5py.Dataset) -> Description:
    """In one spelling, as far as that takes no table of units."""
    text = text_of(dataset, "units") or text_of(dataset, "unit") or text_of(dataset, "Units")
    unit, since, origin = " ".join(text.split()).partition(" since ")
    if not since:
        if not unit:
            return {}
        return {"its units": re.sub(r"\*\*|\^", "", unit)}
    origin = re.sub(r"(?<=\d)T", " ", origin)
    origin = re.sub(r"(?<![\d.])0+(?=\d)", "", origin)
    origin = re.sub(r"([ :.+]+0+| ?Z| UTC)+$", "", origin)
    calendar = text_of(dataset, "calendar").lower()
    date = tuple(map(int, re.findall(r"\d+", origin)[:3]))
    if calendar == "proleptic_gregorian" and date >= _FIRST_GREGORIAN_DAY and origin[0] != "-":
        calendar = "standard"
    return {
        "its units": f"{unit.lower().removesuffix('s')}s since {origin}",
        "its calendar": _CALENDARS.get(calendar, calendar),
    }


def _dimensions(dataset: h5py.Dataset) -> Description:
    labels = {axis: _name(dimension) for axis, dimension in netcdf.dimensions_of(dataset).items()}
    if has(dataset, "DIMENSION_LABELS"):
        stated = map(names.decoded, dataset.attrs["DIMENSION_LABELS"])
        labels |= {axis: label for axis, label in enumerate(stated) if label}
    return {f'the place of its dimension "{name}"': f"axis {n}" for n, name in labels.items()}


def _enumeration(dataset: h5py.Dataset, field: Sequence[str]) -> Description:
    members = h5py.check_enum_dtype(datatypes.field_type(dataset.dtype, field)[0]) or {}
    by_name = {f'the value of "{name}"': value for name, value in members.items()}
    return by_name | {f"the name of the value {value}": name for name, value in members.items()}


def _frame_type(dataset: h5py.Dataset, field: Sequence[str]) -> Description:
    """pandas stores times of every unit as int64."""
    if field:
        marks = (f"{field[0]}_dtype", f"{field[0]}_kind")
    else:
        marks = ("value_type", "kind")
    is_pandas = has(dataset, "NROWS") if field else has(dataset, "transposed")
    if not is_pandas:
        return {}
    kind = text_of(dataset, marks[0]) or text_of(dataset, marks[1])
    time = re.match(r"(datetime64|timedelta64)(?:\[(\w+))?", kind)
    if not time:
        return {"its unit of time": "none"}
    description = {"its unit of time": f"{time[1]}[{time[2] or 'ns'}]"}
    if not field:  # Times of any zone are stored in UTC. "N." is the pickle of None.
        description["its clock"] = "local" if text_of(dataset, "tz") in ("", "N.") else "UTC"
    return description


def _genes(node: h5py.HLObject, axis: int | None) -> Description:
    aspect = "its genes, or their order"
    path = names.path_of(node)
    if axis != 1 and (path in ("X", "raw/X") or posixpath.dirname(path) == "layers"):
        table = node.file.get("raw/var" if path == "raw/X" else "var")
        if isinstance(table, h5py.Group) and (index := text_of(table, "_index")):
            return {aspect: _anndata_labels(table[index])}
        if isinstance(table, h5py.Dataset) and "index" in (table.dtype.names or ()):  # AnnData 0.6
            return {aspect: Labels(table, "index")}
    holder = node.file
    places = []
    if isinstance(node, h5py.Group) and conventions.is_10x(node):
        holder = node
        places = ["features/id", "genes"]
    elif axis != 0 and (path == "matrix" or posixpath.dirname(path) == "layers"):  # loom
        places = ["row_attrs/Gene", "row_attrs/var_names", "row_attrs/Accession"]
    for place in places:
        if place in holder:
            return {aspect: Labels(holder[place])}
    return {}


def _anndata_labels(node: h5py.HLObject) -> Labels:
    """Nullable strings are kept in a group."""
    return Labels(node["values"] if isinstance(node, h5py.Group) else node)


def _name(node: h5py.HLObject) -> str:
    if not node.name:
        return ""
    return posixpath.basename(names.path_of(node))


def _difference(ours: Any, theirs: Any) -> str | None:
    ours = np.asarray(ours)
    theirs = np.asarray(theirs)
    if ours.shape != theirs.shape:
        return f"the shape {ours.shape} against {theirs.shape}"
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    if "f" in kinds and kinds <= set("iuf"):  # One grid, computed twice or in two precisions.
        epsilon = max(np.finfo(side.dtype).eps for side in (ours, theirs) if side.dtype.kind == "f")
        same = np.isclose(ours, theirs, rtol=2 * epsilon, atol=_noise(ours), equal_nan=True)
    else:
        same = np.asarray(ours.astype(object) == theirs.astype(object))
    if same.all():
        return None
    at = int(np.argmin(same))
    place = f" at place {at}" if ours.ndim else ""
    return f"{ours.item(at)!r} against {theirs.item(at)!r}{place}"


def _noise(coordinates: np.ndarray) -> float:
    """Far less than a step of the grid."""
    steps = np.abs(np.diff(coordinates.ravel().astype(float)))
    steps = steps[np.isfinite(steps) & (steps > 0)]
    return float(np.median(steps)) / 1000 if steps.size else 0.0
