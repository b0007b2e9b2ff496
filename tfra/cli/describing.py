"""Finds out what `tfra info` prints about a file."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Hashable
from dataclasses import replace

import h5py

from tfra.cli.file_info import ColumnInfo, FileInfo
from tfra.cli.patterns import Row, rows_of
from tfra.cli.readings import Reading, readings_of
from tfra.cli.survey import Hdf5Object, all_in, survey
from tfra.sources.hdf5.index import index_one_dataset
from tfra.sources.hdf5.opening import open_data
from tfra.sources.hdf5.query import IndexedColumn
from tfra.sources.hdf5.structure import LONE_COLUMN, STRUCTURE_ATTRIBUTE
from tfra.sources.npy_index import open_npy
from tfra.sources.parquet import require_pyarrow
from tfra.sources.tfrecord_index import index_tfrecords, problems_in
from tfra.storing.formats import KnownFile

TOLERABLE_READ_COST = 10
_NAMED = 10
_LEAST_SIDE = 16
_BACKENDS = ("native", "python", "refused")

_Indexer = Callable[[Hdf5Object, int | None], list[IndexedColumn] | str]


def describe(file: KnownFile, axis: int | None) -> FileInfo:
    if file.format == "Parquet":
        require_pyarrow()
        from tfra.cli.describing_parquet import describe_parquet

        return describe_parquet(file)
    info = FileInfo(file.name, file.format, file.data.stamp().size)
    if file.format == "HDF5":
        _describe_hdf5(info, file, axis)
    elif file.format == "npy":
        _describe_npy(info, file)
    elif file.format == "TFRecord":
        _describe_tfrecord(info, file)
    else:
        info.advice = f"An .npz has no random access. Repack it: {convert_command(file)}"
    return info


def convert_command(file: KnownFile, axis: int = 0) -> str:
    name = f"./{file.name}" if file.name.startswith("-") else file.name
    options = [f"--axis={axis}"] if axis else []
    return shlex.join(["tfra", "convert", name, "repacked.h5", *options])


def _describe_hdf5(info: FileInfo, file: KnownFile, axis: int | None) -> None:
    with open_data(file.data) as opened:
        root = survey(opened)
        rows = list(rows_of([root]))
        found, info.notes = readings_of(opened, root, rows, axis)
        certain = found[0] if len(found) == 1 else None
        index = _indexer(file, opened)
        used = set(certain.nodes if certain else ())
        for row in rows:
            own_axis = _axis_of(found[0]) if row.nodes[0] in used else axis or 0
            info.columns.append(_hdf5_column(row, own_axis, index))
        is_tfras = STRUCTURE_ATTRIBUTE in opened.attrs and not axis
    info.notes += _links_in(root)

    refused: set[Hdf5Object] = set()
    for row, column in zip(rows, info.columns, strict=True):
        if column.backend == "refused":
            refused.update(row.nodes)
    readable = [_readable(reading, refused) for reading in found]
    readable = [reading for reading in readable if reading.columns]
    if not (certain and readable):
        info.candidates = [
            f"{reading.records:,} records: {_code(file, reading)}" for reading in readable
        ]
        return
    _recommend(info, file, readable[0], is_tfras)
    info.notes += _left_out(rows, wanted=used, used=used - refused)
    if _is_costly(rows, info.columns, used - refused):
        info.advice = (
            "A shuffle stages it on a local disk, unless it fits the chunk cache. Repack it: "
            + convert_command(file, _axis_of(readable[0]) or 0)
        )


def _recommend(info: FileInfo, file: KnownFile, reading: Reading, is_tfras: bool) -> None:
    info.reading = reading
    info.records = reading.records
    info.python = f"tfra.HDF5Dataset({file.name!r})" if is_tfras else _code(file, reading)
    if not (reading.has_pattern or is_tfras):
        whole = _code(file, reading._replace(options={"records": "files"}))
        info.notes += _about_patches([node.shape or () for node in reading.nodes], whole)


def _left_out(rows: list[Row], wanted: set[Hdf5Object], used: set[Hdf5Object]) -> list[str]:
    left_out = [row for row in rows if not used.issuperset(row.nodes)]
    if not left_out:
        return []
    left_out.sort(key=lambda row: wanted.isdisjoint(row.nodes))  # Refused columns come first.
    return [f"The line below leaves out {_some_of([row.name for row in left_out])}."]


def _is_costly(rows: list[Row], columns: list[ColumnInfo], used: set[Hdf5Object]) -> bool:
    pairs = zip(rows, columns, strict=True)
    costs = (column.read_cost or 0 for row, column in pairs if row.nodes[0] in used)
    return max(costs, default=0) > TOLERABLE_READ_COST


def _about_patches(shapes: list[tuple[int, ...]], whole: str) -> list[str]:
    """A stack of images has far more along its first axis than along the others."""
    first = shapes[0][:3]
    is_volume = len(first) == 3 and min(first) >= _LEAST_SIDE and max(first) <= 8 * min(first)
    if not is_volume or any(shape[:3] != first for shape in shapes):
        return []
    size = (min(64, min(first) // 2),) * 3
    return [f"If it is one volume, and no stack of slices: {whole}.patches({size})"]


def _axis_of(reading: Reading) -> int | None:
    """None if each dataset is one record."""
    if reading.options.get("records", "files" if reading.has_pattern else "rows") == "files":
        return None
    return reading.options.get("axis", 0)


def _readable(reading: Reading, refused: set[Hdf5Object]) -> Reading:
    columns = [row for row in reading.columns if refused.isdisjoint(row.nodes)]
    as_bytes = [row.name for row in columns if row.nodes[0].role == "bytes"]
    options = reading.options | ({"as_bytes": as_bytes} if as_bytes else {})
    return Reading(columns, reading.records, options)


def _links_in(root: Hdf5Object) -> list[str]:
    links = [
        f"{group.below(name)} (to /{member.path})"
        for group in all_in(root)
        for name, member in group.members.items()
        if member.path != group.below(name)
    ]
    if not links:
        return []
    return [f"Links to groups are not listed again: {_some_of(links)}."]


def _some_of(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def _code(file: KnownFile, reading: Reading) -> str:
    columns = reading.names[0] if len(reading.names) == 1 else tuple(reading.names)
    options = (f"{name}={value!r}" for name, value in reading.options.items())
    return f"tfra.HDF5Dataset({', '.join([repr(file.name), repr(columns), *options])})"


def _indexer(file: KnownFile, opened: h5py.File) -> _Indexer:
    """It gives a node's columns, or why it is refused. Those of one pandas block share that."""
    known: dict[Hashable, list[IndexedColumn] | str] = {}

    def index(node: Hdf5Object, axis: int | None) -> list[IndexedColumn] | str:
        key = (node.stored or node.path, node.kind, axis)
        if key not in known:
            try:
                known[key] = index_one_dataset(file.data, opened, node.path, axis).columns
            except (ValueError, OSError) as error:
                reason = str(error).removeprefix(f'{file.name}: column "{node.path}": ')
                known[key] = reason.rstrip(".")
        return known[key]

    return index


def _hdf5_column(row: Row, axis: int | None, index: _Indexer) -> ColumnInfo:
    """One dataset of each way of storing speaks for the others, and the worst for the row."""
    if len(row.nodes) > 1 and not row.nodes[0].shape:  # Each scalar is a record.
        axis = None
    ways = {
        (node.layout, node.filters, node.role, node.lacks_values): node
        for node in reversed(row.nodes)
    }
    infos = (_hdf5_dataset(node, index(node, axis)) for node in ways.values())
    info = max(infos, key=lambda column: _BACKENDS.index(column.backend))
    if len(row.nodes) > 1 and info.reason:
        info.reason = f"{info.name}: {info.reason}"
    sizes = zip(*{node.shape or () for node in row.nodes}, strict=False)
    if info.shape:
        info.shape = tuple(own[0] if len(set(own)) == 1 else None for own in sizes)
    info.name = row.name
    info.count = len(row.nodes)
    info.unwritten = sum(node.unwritten for node in row.nodes)
    return info


def _hdf5_dataset(node: Hdf5Object, columns: list[IndexedColumn] | str) -> ColumnInfo:
    stored = ColumnInfo(node.path, node.shape, None, node.layout, "refused", read_cost=None)
    stored.chunks = node.chunks
    stored.filters = list(node.filters)
    if isinstance(columns, str):
        return replace(stored, reason=columns)
    first = columns[0]
    if first.width is not None:  # Its chunks count values, and repacking does nothing for it.
        stored.layout = "sparse"
        stored.chunks = None
    else:
        stored.read_cost = first.decoded_bytes / first.useful_bytes if first.useful_bytes else 1.0
    stored.type = "bytes" if node.role == "bytes" else _type_in_words(columns)
    for column in columns:
        if column.python_reason:
            reason = column.python_reason.removeprefix(f"{column.first_seen}: ")
            return replace(stored, backend="python", reason=reason)
    return replace(stored, backend="native")


def _type_in_words(columns: list[IndexedColumn]) -> str:
    first = columns[0]
    if first.picked:
        return first.picked[2]
    if first.missing:
        return f"{first.missing[0]}, NaN if missing"
    if first.width is not None or not first.subfield:
        return first.type.values_in_words
    fields = (f"{'/'.join(column.subfield)}: {column.type.values_in_words}" for column in columns)
    return f"{{{', '.join(fields)}}}"


def _describe_npy(info: FileInfo, file: KnownFile) -> None:
    array = open_npy(file.data)
    info.records = array.shape[0]
    info.python = f"tfra.NpyDataset({file.name!r})"
    layout = "Fortran order" if array.fortran else "contiguous"
    for path, column in array.columns().items():
        form = array.format(path)
        reason = form if isinstance(form, str) else None
        name = "/".join(path) or LONE_COLUMN
        shape = (info.records, *column.shape)
        backend = "python" if reason else "native"
        info.columns.append(ColumnInfo(name, shape, column.dtype, layout, backend, reason))
    if not array.dtype.names:
        whole = f"tfra.NpyDataset({file.name!r}, records='files')"
        info.notes += _about_patches([array.shape], whole)
    if array.fortran:
        info.advice = (
            f"Each record lies in {math.prod(array.shape[1:]):,} pieces. Repack it: "
            + convert_command(file)
        )


def _describe_tfrecord(info: FileInfo, file: KnownFile) -> None:
    if file.compression:  # Counting its records would mean unpacking all of it.
        info.python = f"tfra.TFRecordDataset({file.name!r}, compression_type={file.compression!r})"
        info.advice = "It is unpacked once, into the cache, when it is first opened."
    elif file.remote:
        info.python = f"tfra.TFRecordDataset({file.name!r})"
        info.advice = "It is read through once, for its offsets, when it is first opened."
    else:
        index = index_tfrecords([file.data])
        if problems := problems_in([file.data], index):
            raise ValueError(problems[0])
        info.records = index.meta["lengths"][0]
        info.python = f"tfra.TFRecordDataset({file.name!r})"
    layout = file.compression or "uncompressed"
    info.columns.append(ColumnInfo("record", (info.records,), "bytes", layout, "native"))
