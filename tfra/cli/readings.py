"""The ways in which an HDF5 file might be read as records."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import h5py
import numpy as np

from tfra.cli.patterns import MANY, SEVERAL, Row, captures_of, template
from tfra.cli.survey import Hdf5Object, all_in
from tfra.sources.hdf5 import conventions, names, netcdf
from tfra.sources.hdf5.conventions import text_of
from tfra.sources.hdf5.opening import HDF5_ERRORS
from tfra.sources.hdf5.structure import STRUCTURE_ATTRIBUTE

_DOMINANT_SHARE = 0.9  # of the bytes
_MOST_BYTES_OF_LENGTHS = 256 << 20
_NEXUS_RANKS = {"spectrum": 1, "image": 2, "rgb-image": 3, "rgba-image": 3}


class Reading(NamedTuple):
    columns: list[Row]
    records: int
    options: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return [row.name for row in self.columns]

    @property
    def nodes(self) -> list[Hdf5Object]:
        return [node for row in self.columns for node in row.nodes]

    @property
    def has_pattern(self) -> bool:
        return any(len(row.nodes) > 1 for row in self.columns)


class Readings(NamedTuple):
    """If there is just one, it is the right one. One with no columns cannot be written down."""

    found: list[Reading]
    notes: list[str]


def readings_of(file: h5py.File, root: Hdf5Object, rows: list[Row], axis: int | None) -> Readings:
    """With no `axis`, it is found out."""
    nodes = all_in(root)
    arrays = [node for node in nodes if node.shape and node.role != "bookkeeping"]
    if STRUCTURE_ATTRIBUTE in file.attrs and not axis:
        return Readings(_by_length(arrays, 0), [])
    tables = [root.members.get(name, root) for name in ("obs", "var")]
    if all(table.role == "dataframe" for table in tables):
        return _anndata(file, root)
    if matrices := [array for array in arrays if array.role == "10x"]:
        found = [_along([matrix, matrix.members["barcodes"]], 0) for matrix in matrices]
        return Readings(found, ["10x Genomics: a cell is a record, and its counts come dense."])
    if conventions.is_loom(file) and axis != 0 and root.members["matrix"].shape:
        cells = [root.members["matrix"], *root.members["col_attrs"].members.values()]
        return Readings([_along(cells, -1)], ["loom: a cell is a record."])
    if frames := [node for node in nodes if node.role == "frame" and "/meta/" not in node.path]:
        return _pandas(frames)
    if signals := _nexus_signals(file, nodes):
        return Readings(_nexus(file, root, rows, signals, axis or 0), [])
    if any(array.role == "variable" for array in arrays):
        return Readings(_netcdf(file, arrays, axis or 0), [])
    if axis is None and any(array.role == "MATLAB" for array in arrays):
        return _matlab(arrays)
    return _by_shape(file, root, rows, arrays, axis or 0)


def _along(nodes: list[Hdf5Object], axis: int) -> Reading:
    """The first one tells the count."""
    columns = [Row(node.path, [node]) for node in nodes if node.kind]
    return Reading(columns, _length(nodes[0], axis) or 0, {"axis": axis} if axis else {})


def _length(node: Hdf5Object, axis: int) -> int | None:
    shape = node.shape or ()
    if -len(shape) <= axis < len(shape):
        return shape[axis]
    return None


# Files that say what their data is


def _anndata(file: h5py.File, root: Hdf5Object) -> Readings:
    table = root.members["obs"].members
    index = table[text_of(file["obs"], "_index")]
    columns = [column for column in table.values() if column is not index]
    if "X" in root.members:
        columns.insert(0, root.members["X"])
    reading = _along(columns or [index], 0)._replace(records=_length(index, 0) or 0)
    note = "AnnData: a cell is a record. X comes dense, and a category as its code."
    return Readings([reading], [note])


def _pandas(frames: list[Hdf5Object]) -> Readings:
    found = []
    notes = []
    for frame in frames:
        columns = [column for column in frame.members.values() if column.shape and not column.role]
        if any(name.startswith("table/") for name in frame.members):
            notes.append(
                f"{frame.path}: the names of the columns in its blocks exist only as a pickle."
            )
        if columns:
            found.append(_along(columns, 0))
    return Readings(found, notes)


def _nexus_signals(file: h5py.File, nodes: list[Hdf5Object]) -> list[list[Hdf5Object]]:
    """Those of the group that the `default` attributes lead to, or else of each that has any."""
    chosen = nodes[0]
    visited = set()
    while chosen not in visited:
        visited.add(chosen)
        chosen = chosen.members.get(text_of(_opened(file, chosen), "default"), chosen)
    found = {}
    for group in (node for node in nodes if node.role == "NXdata"):
        stored = _opened(file, group)
        arrays = {name: member for name, member in group.members.items() if member.shape}
        listed = [*_texts(stored, "signal"), *_texts(stored, "auxiliary_signals")]
        if not listed:  # Before 2014, the mark was on the dataset.
            marks = {name: _texts(_opened(file, array), "signal") for name, array in arrays.items()}
            listed = [name for name, mark in marks.items() if mark == ["1"]]
        if signals := [arrays[name] for name in listed if name in arrays]:
            found[group] = signals
    return [found[inner] for inner in all_in(chosen) if inner in found] or list(found.values())


def _nexus(
    file: h5py.File, root: Hdf5Object, rows: list[Row], signals: list[list[Hdf5Object]], axis: int
) -> list[Reading]:
    wanted = {node for signal in signals for node in signal}
    repeated = [row for row in rows if len(row.nodes) >= SEVERAL and wanted & set(row.nodes)]
    if axis:
        found = []
    else:
        found = [reading for reading in _by_match(root, repeated) if reading.columns]
    matched = {node for reading in found for node in reading.nodes}
    for nodes in (signal for signal in signals if signal[0] not in matched):
        rank = _NEXUS_RANKS.get(text_of(_opened(file, nodes[0]), "interpretation"))
        if rank == len(nodes[0].shape or ()):  # It is one image, and not a stack of them.
            found.append(Reading(_along(nodes, 0).columns, 1, {"records": "files"}))
        else:
            found += _by_length(nodes, axis)
    return found


def _netcdf(file: h5py.File, arrays: list[Hdf5Object], axis: int) -> list[Reading]:
    """Of the variables that hold data, and not coordinates or their bounds."""
    auxiliary: set[str] = set()
    for dataset in (_opened(file, array) for array in arrays):
        auxiliary.update(
            text_of(dataset, "bounds").split(), text_of(dataset, "coordinates").split()
        )
    by_dimension = defaultdict(list)
    for array in arrays:
        is_data = array.role == "variable" and array.path.rpartition("/")[2] not in auxiliary
        if is_data and (length := _length(array, axis)) is not None:
            dataset = _opened(file, array)
            dimension = netcdf.dimensions_of(dataset).get(axis % dataset.ndim)
            by_dimension[dimension, length].append(array)
    return _likeliest([_along(same, axis) for same in by_dimension.values()])


def _matlab(arrays: list[Hdf5Object]) -> Readings:
    """Its axes are stored reversed, and people count records along the first or the last."""
    arrays = [array for array in arrays if np.prod(array.shape or 0) > 1]
    both = [reading for axis in (-1, 0) for reading in _likeliest(_by_length(arrays, axis))]
    both = [reading for reading in both if reading.records > 1]
    whole = [reading for reading in both if len(reading.columns) == len(arrays)]
    return Readings(whole or both, ["MATLAB stores axes reversed: axis=-1 counts its rows."])


def _opened(file: h5py.File, node: Hdf5Object) -> h5py.HLObject:
    return file[names.encoded(node.stored or node.path or "/")]


def _texts(node: h5py.HLObject, attribute: str) -> list[str]:
    values = np.ravel(node.attrs.get(attribute, [])).tolist()
    return [names.decoded(value) if isinstance(value, bytes) else str(value) for value in values]


# Other files, of which only the shapes tell


def _by_shape(
    file: h5py.File, root: Hdf5Object, rows: list[Row], arrays: list[Hdf5Object], axis: int
) -> Readings:
    repeated = []
    if not axis:
        repeated = [row for row in rows if len(row.nodes) > 1 and not row.nodes[0].divides]
    matches = _by_match(root, repeated)
    if matches and _may_be_columns(repeated, arrays):
        return Readings(matches + _by_length(arrays, 0), [])
    matched = {node for row in repeated for node in row.nodes}
    single = [array for array in arrays if array not in matched]
    every = matches + _by_length(single, axis)
    found = _likeliest(every, sum(array.bytes for array in matched))
    if len(found) == 1 and (note := _about_sequences(file, found[0], single)):
        return Readings(every, [note])
    ways = []
    for reading in found:
        ways += [*_by_step(reading), reading, *_by_group(reading), *_by_part(reading)]
    notes = [_about_ragged(node) for node in all_in(root) if node.divides]
    if any(map(_are_episodes, found)):
        notes.append("Whole episodes differ in length, so they need `padded_batch`.")
    return Readings(ways, notes)


def _about_sequences(file: h5py.File, reading: Reading, arrays: list[Hdf5Object]) -> str:
    """A note, if one of the arrays divides the reading's rows into sequences."""
    if reading.has_pattern:
        return ""
    for array in arrays:
        if _divides(file, array, reading):
            return (
                f'"{array.path}" divides the {reading.records:,} rows of "{reading.names[0]}" '
                "into sequences. tfra reads a sequence as a record if it is stored as one."
            )
    return ""


def _are_episodes(reading: Reading) -> bool:
    """Whether the columns of each match have one length, in which alone the matches differ."""
    if not reading.options.get("variable_shape") or len(reading.columns) < 2:
        return False
    shapes = [[node.shape or () for node in row.nodes] for row in reading.columns]
    lengths = {tuple(shape[:1] for shape in column) for column in shapes}
    return len(lengths) == 1 and all(len({shape[1:] for shape in column}) == 1 for column in shapes)


def _by_step(reading: Reading) -> Iterator[Reading]:
    if _are_episodes(reading):
        count = sum(_length(node, 0) or 0 for node in reading.columns[0].nodes)
        yield Reading(reading.columns, count, {"records": "rows"})


def _about_ragged(offsets: Hdf5Object) -> str:
    return (
        f'NWB: "{offsets.path}" is no data, but says where each sequence of "{offsets.divides}" '
        "ends."
    )


def _by_match(root: Hdf5Object, rows: list[Row]) -> list[Reading]:
    """Rows are columns of the same records if their `*` stands for the same texts."""
    by_captures = defaultdict(list)
    for row in rows:
        by_captures[captures_of(root, row)].append(row)
    found = []
    for captures, columns in by_captures.items():
        varies = any(len({node.shape for node in row.nodes}) > 1 for row in columns)
        options = {"variable_shape": True} if varies else {}
        found.append(Reading(columns, len(captures), options) if captures else Reading([], 0, {}))
    return found


def _by_length(arrays: list[Hdf5Object], axis: int) -> list[Reading]:
    by_length = defaultdict(list)
    for array in arrays:
        by_length[_length(array, axis)].append(array)
    return [_along(same, axis) for length, same in by_length.items() if length is not None]


def _likeliest(readings: list[Reading], matched_bytes: int = 0) -> list[Reading]:
    """One that has nearly all the bytes, beside lists of class names and the like; else all."""
    sizes = [sum(node.bytes for node in reading.nodes) for reading in readings]
    plain = sum(
        size for reading, size in zip(readings, sizes, strict=True) if not reading.has_pattern
    )
    for reading, size in zip(readings, sizes, strict=True):
        if size and size >= _DOMINANT_SHARE * (plain + matched_bytes):
            shapes = {(node.shape or ())[1:] for node in reading.nodes} - {()}
            others = (
                node
                for candidate in readings
                if candidate is not reading
                for node in candidate.nodes
            )
            is_a_part = any((other.shape or ())[1:] in shapes for other in others)  # as of train/x
            return readings if is_a_part else [reading]
    return readings


def _by_group(reading: Reading) -> Iterator[Reading]:
    """Groups with the same members, such as train and test, may be parts and not columns."""
    groups: dict[str, dict[tuple[str, str], Row]] = defaultdict(dict)
    for row in reading.columns:
        group = row.name.partition("*")[0].rpartition("/")[0]
        groups[group][row.name.removeprefix(group), row.nodes[0].kind] = row
    counts = Counter(map(tuple, groups.values()))
    for group, members in groups.items():
        if group and counts[tuple(members)] > 1:
            yield reading._replace(columns=list(members.values()))


def _by_part(reading: Reading) -> Iterator[Reading]:
    """A few groups with names, and not numbers, may be parts and not records."""
    if reading.has_pattern and reading.records < MANY:
        by_group = defaultdict(list)
        for node in reading.nodes:
            by_group[node.path.rpartition("/")[0]].append(node)
        templates = {template(node.path) for node in reading.columns[0].nodes}
        if len(templates) == reading.records:
            yield from (way for nodes in by_group.values() for way in _by_length(nodes, 0))


def _may_be_columns(repeated: list[Row], arrays: list[Hdf5Object]) -> bool:
    """Arrays of one length that lie side by side may as well be the columns of a table."""
    side_by_side = all("*" not in row.name.rpartition("/")[0] for row in repeated)
    are_vectors = all(len(array.shape or ()) == 1 for array in arrays)
    has_others = sum(len(row.nodes) for row in repeated) < len(arrays)
    one_length = len({_length(array, 0) for array in arrays}) == 1
    return side_by_side and one_length and (has_others or are_vectors)


def _divides(file: h5py.File, node: Hdf5Object, reading: Reading) -> bool:
    """Whether it holds the lengths or the offsets of sequences that are stored end to end."""
    is_short = 1 < (_length(node, 0) or 0) < reading.records and node.bytes < _MOST_BYTES_OF_LENGTHS
    if not (is_short and node.is_dataset and node.kind.startswith(("int", "uint"))):
        return False
    try:
        values = _opened(file, node)[...]
    except HDF5_ERRORS:
        return False
    values = values.reshape(len(values), -1)
    are_lengths = values.sum(axis=0) == reading.records
    are_offsets = (values[-1] == reading.records) & (values[1:] >= values[:-1]).all(axis=0)
    return bool((are_lengths | are_offsets).any())
