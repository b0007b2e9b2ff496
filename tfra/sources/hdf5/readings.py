"""The ways in which an HDF5 file might be read as records: for `tfra info` and `tfra verify`."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import h5py

from tfra.sources.columns import UnsupportedError
from tfra.sources.hdf5 import conventions, names, netcdf
from tfra.sources.hdf5.conventions import text_of
from tfra.sources.hdf5.opening import HDF5_ERRORS

_DOMINANT_SHARE = 0.9  # of the bytes
_NUMBERED_FROM, _ALIKE_FROM, _MATCHES_LOOKED_AT, _GROUPS_LOOKED_AT = 5, 30, 200, 200


class Reading(NamedTuple):
    columns: list[str]
    records: int
    options: dict[str, Any]


class Readings(NamedTuple):
    """If there is just one, it is the right one."""

    found: list[Reading]
    notes: list[str]


def readings_of(file: h5py.File, readable: list[str], axis: int | None) -> Readings:
    """`readable` names the datasets that are not refused. With no `axis`, it is found out."""
    datasets = {name: file[names.encoded(name)] for name in readable}
    datasets = {name: each for name, each in datasets.items() if not _is_bookkeeping(name, each)}
    if all(
        text_of(file.get(name, file), "encoding-type") == "dataframe" for name in ("obs", "var")
    ):
        return _anndata(file)
    if frames := [(path, each) for path, each in _groups_in(file) if conventions.is_frame(each)]:
        return _pandas(frames)
    if variables := _netcdf_variables(file, datasets):
        return _netcdf(variables, axis or 0)
    if not axis and (matches := _one_a_record(file)):
        others = _by_length(datasets, 0) if _may_be_columns(matches, datasets) else []
        return Readings(matches + others, [])
    if axis is None and any(text_of(each, "MATLAB_class") for each in datasets.values()):
        return _matlab(datasets)
    found = _by_length(datasets, axis or 0)
    return Readings([way for each in found for way in (each, *_by_group(each))], [])


def _by_group(reading: Reading) -> list[Reading]:
    """Groups with the same members, such as train and test, may be parts and not columns."""
    members = defaultdict(list)
    for group, _, name in (column.rpartition("/") for column in reading.columns):
        members[group].append(name)
    alike = [group for group, each in members.items() if [*members.values()].count(each) > 1]
    return [
        reading._replace(columns=[f"{group}/{name}" for name in members[group]])
        for group in filter(None, alike[:_NUMBERED_FROM])
    ]


def _is_bookkeeping(name: str, dataset: h5py.Dataset) -> bool:
    return (
        not dataset.shape
        or "__categories/" in name
        or text_of(dataset, "MATLAB_class") == "char"
        or text_of(dataset, "CLASS") == "PALETTE"
        or netcdf.is_bare_dimension(dataset)
    )


def _members(group: h5py.Group, most: int | None = None) -> Iterator[tuple[str, Any]]:
    for name in itertools.islice(map(names.decoded, group), most):
        try:
            node = group[names.encoded(name)]
        except HDF5_ERRORS:
            continue
        if not (isinstance(node, h5py.Group) and names.is_bookkeeping(name, node)):
            yield name, node


def _groups_in(file: h5py.File) -> list[tuple[str, h5py.Group]]:
    """The shallowest first."""
    found = [("", file["/"])]
    for path, group in itertools.islice(found, _GROUPS_LOOKED_AT):
        members = _members(group, _GROUPS_LOOKED_AT)
        found += [
            (f"{path}{name}/", each) for name, each in members if isinstance(each, h5py.Group)
        ]
    return found[:_GROUPS_LOOKED_AT]


def _by_length(datasets: dict[str, Any], axis: int) -> list[Reading]:
    by_length = defaultdict(list)
    for name, each in datasets.items():
        if -each.ndim <= axis < each.ndim:
            by_length[each.shape[axis]].append(name)
    options = {"axis": axis} if axis else {}
    return _likeliest(
        [Reading(each, length, options) for length, each in by_length.items()], datasets
    )


def _likeliest(readings: list[Reading], datasets: dict[str, Any]) -> list[Reading]:
    """One that has nearly all the bytes, beside lists of class names and the like; else all."""
    sizes = [sum(datasets[name].nbytes for name in each.columns) for each in readings]
    for reading, size in zip(readings, sizes, strict=True):
        shapes = {datasets[name].shape[1:] for name in reading.columns} - {()}
        others = (each for name, each in datasets.items() if name not in reading.columns)
        is_a_part = any(each.shape[1:] in shapes for each in others)  # as train/x beside test/x
        if size >= _DOMINANT_SHARE * sum(sizes) and not is_a_part:
            return [reading]
    return readings


def _matlab(datasets: dict[str, Any]) -> Readings:
    """Its axes are stored reversed, and people count records along the first or the last."""
    arrays = {name: each for name, each in datasets.items() if each.size > 1}
    both = [each for axis in (-1, 0) for each in _by_length(arrays, axis) if each.records > 1]
    whole = [each for each in both if len(each.columns) == len(arrays)]
    return Readings(whole or both, ["MATLAB stores axes reversed: axis=-1 counts its rows."])


def _anndata(file: h5py.File) -> Readings:
    table, notes = file["obs"], []
    index = text_of(table, "_index")
    columns = [
        f"obs/{name}"
        for name, each in _members(table)
        if name != index and (isinstance(each, h5py.Dataset) or conventions.is_categorical(each))
    ]
    try:
        if "X" in file:
            conventions.sparse_shape(file["X"])
            columns.insert(0, "X")
    except UnsupportedError as error:
        return Readings([], [f"X cannot be read: {error}."])
    notes.append("AnnData: a cell is a record. X comes dense, and a category as its code.")
    return Readings([Reading(columns or [f"obs/{index}"], len(table[index]), {})], notes)


def _pandas(frames: list[tuple[str, h5py.Group]]) -> Readings:
    found, notes = [], []
    for path, frame in frames:
        named = {
            n: c for n, c in conventions.frame_columns(frame).items() if not isinstance(c, str)
        }
        if blocks := conventions.pickled_blocks(frame):
            notes.append(
                f"{path[:-1]}: the names of the columns in its blocks exist only as a pickle."
            )
        if named and "/meta/" not in path:
            records = len(frame[next(iter(named.values())).dataset])
            found.append(Reading([path + name for name in [*named, *blocks]], records, {}))
    return Readings(found, notes)


def _netcdf_variables(file: h5py.File, datasets: dict[str, Any]) -> dict[str, Any]:
    """Those that hold data, and not coordinates or their bounds."""
    words = (
        text_of(each, name) for each in datasets.values() for name in ("bounds", "coordinates")
    )
    auxiliary = set(" ".join(words).split())
    return {
        name: each
        for name, each in datasets.items()
        if "DIMENSION_LIST" in each.attrs
        and not each.is_scale
        and name.rpartition("/")[2] not in auxiliary
    }


def _netcdf(variables: dict[str, Any], axis: int) -> Readings:
    variables = {name.replace(netcdf.VARIABLE_PREFIX, ""): each for name, each in variables.items()}
    by_dimension = defaultdict(list)
    for name, each in variables.items():
        if -each.ndim <= axis < each.ndim:
            dimension = netcdf.dimensions_of(each).get(axis % each.ndim)
            by_dimension[dimension, netcdf.shape_of(each)[axis]].append(name)
    options = {"axis": axis} if axis else {}
    found = [Reading(columns, length, options) for (_, length), columns in by_dimension.items()]
    return Readings(_likeliest(found, variables), [])


def _one_a_record(file: h5py.File) -> list[Reading]:
    """For each group whose members are alike, and numbered or many."""
    found: list[Reading] = []
    for path, group in _groups_in(file):
        if any(path.startswith(each.columns[0].partition("*")[0]) for each in found):
            continue
        kinds = defaultdict(list)
        for name, node in _members(group, _MATCHES_LOOKED_AT):
            below = names.datasets_in(node, "/") if isinstance(node, h5py.Group) else [("", node)]
            datasets = {n: d for n, d in itertools.islice(below, 20) if isinstance(d, h5py.Dataset)}
            kind = tuple(
                (n, d.id.get_type().encode(), len(d.shape or ())) for n, d in datasets.items()
            )
            kinds[kind].append((name, datasets))
        by_numbers: dict[Any, Reading] = {}  # img0 and mask0 are parts of one record
        for stem, kind, members in _series(kinds):
            shapes = {tuple(each.shape for each in datasets.values()) for _, datasets in members}
            numbers = frozenset(
                name.removeprefix(stem)
                for name in map(names.decoded, group)
                if name.startswith(stem)
            )
            reading = by_numbers.setdefault(numbers, Reading([], len(numbers), {}))
            reading.columns.extend(f"{path}{stem}*{rest}" for rest, _, _ in kind)
            reading.options.update({"variable_shape": True} if len(shapes) > 1 else {})
        found += by_numbers.values()
    return found


def _series(kinds: dict[Any, list[Any]]) -> Iterator[tuple[str, Any, list[Any]]]:
    """How the names of each begin, its kind, and its members."""
    listed = [(name, kind) for kind, members in kinds.items() for name, _ in members]
    for kind, members in kinds.items():
        by_stem = defaultdict(list)
        for name, datasets in members:
            by_stem[re.sub(r"\d.*", "", name)].append((name, datasets))
        is_numbered = min(map(len, by_stem.values())) >= _NUMBERED_FROM and all(
            re.sub(r"\d.*", "", name) == stem and other == kind
            for stem in by_stem
            for name, other in listed
            if name.startswith(stem)
        )
        if kind and is_numbered and (len(kinds) > 1 or len(by_stem) > 1):
            yield from ((stem, kind, own) for stem, own in by_stem.items())
        elif kind and len(kinds) == 1 and (is_numbered or len(members) >= _ALIKE_FROM):
            yield "", kind, members


def _may_be_columns(matches: list[Reading], datasets: dict[str, Any]) -> bool:
    """Arrays of one length at the top of a file may as well be the columns of a table."""
    at_the_top = all("/" not in name for each in matches for name in each.columns)
    matched = sum(each.records * len(each.columns) for each in matches)
    return (
        at_the_top
        and len({each.shape[0] for each in datasets.values()}) == 1
        and (matched < len(datasets) or all(each.ndim == 1 for each in datasets.values()))
    )
