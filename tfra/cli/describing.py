"""What `tfra info` knows about a file. Its fields are the keys of the JSON output."""

from __future__ import annotations

import math
import shlex
from dataclasses import dataclass, field

from tfra.native import library
from tfra.sources.hdf5.names import encoded
from tfra.sources.hdf5.opening import open_data
from tfra.sources.hdf5.readings import Reading, readings_of
from tfra.sources.hdf5.survey import ColumnReport, survey
from tfra.sources.npy_index import open_npy
from tfra.sources.tfrecord_index import index_tfrecords, problems_in
from tfra.storing.columns import BYTES_ATTRIBUTE
from tfra.storing.formats import KnownFile
from tfra.storing.structure import LONE_COLUMN, STRUCTURE_ATTRIBUTE

MOST_DATASETS = 200
TOLERABLE_READ_COST = 10


@dataclass
class ColumnInfo:
    name: str
    shape: tuple[int | None, ...] | None
    type: str | None
    layout: str
    backend: str  # "native", "python" or "refused"
    reason: str | None = None
    read_cost: float | None = 1.0
    chunks: tuple[int, ...] | None = None
    filters: list[str] = field(default_factory=list)
    unwritten: int = 0

    def __post_init__(self) -> None:
        if self.backend == "native" and (reason := library.why_not_built()):
            self.backend, self.reason = "python", reason


@dataclass
class FileInfo:
    file: str
    format: str
    bytes: int
    records: int | None = None
    columns: list[ColumnInfo] = field(default_factory=list)
    more_columns: bool = False
    python: str | None = None
    advice: str | None = None
    notes: list[str] = field(default_factory=list)
    candidates: list[str] = field(default_factory=list)  # where it cannot tell which is meant
    reading: Reading | None = None  # what `python` says; not part of the JSON


def describe(file: KnownFile, axis: int | None) -> FileInfo:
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


def byte_string_columns(file: KnownFile, names: list[str]) -> list[str]:
    """Those that tfra's writer marked as bytes, and not arrays of uint8."""
    with open_data(file.data) as opened:
        return [name for name in names if BYTES_ATTRIBUTE in opened[encoded(name)].attrs]


def _describe_hdf5(info: FileInfo, file: KnownFile, axis: int | None) -> None:
    reports = survey(file.path, file.name, axis or 0, MOST_DATASETS + 1, file.remote)
    info.more_columns, reports = len(reports) > MOST_DATASETS, reports[:MOST_DATASETS]
    as_bytes = byte_string_columns(file, [report.name for report in reports])
    info.columns = [_hdf5_column(report, report.name in as_bytes) for report in reports]
    with open_data(file.data) as opened:
        readable = [each.name for each in reports if each.backend != "refused"]
        readings, info.notes = readings_of(opened, readable, axis)
        is_tfras = STRUCTURE_ATTRIBUTE in opened.attrs and not axis
    readings = [_with_bytes(each, as_bytes) for each in readings]
    if len(readings) != 1:
        info.candidates = [f"{each.records:,} records: {_code(file, each)}" for each in readings]
        return
    (info.reading,) = readings
    info.records = info.reading.records
    info.python = f"tfra.HDF5Dataset({file.name!r})" if is_tfras else _code(file, info.reading)
    used = (each for each in info.columns if each.name in info.reading.columns)
    if any((column.read_cost or 0) > TOLERABLE_READ_COST for column in used):
        info.advice = (
            "A shuffle stages it on a local disk, unless it fits the chunk cache. Repack it: "
            + convert_command(file, axis or 0)
        )


def _with_bytes(reading: Reading, as_bytes: list[str]) -> Reading:
    own = [name for name in as_bytes if name in reading.columns]
    return reading._replace(options=reading.options | {"as_bytes": own}) if own else reading


def _code(file: KnownFile, reading: Reading) -> str:
    columns = reading.columns[0] if len(reading.columns) == 1 else tuple(reading.columns)
    options = (f"{name}={value!r}" for name, value in reading.options.items())
    return f"tfra.HDF5Dataset({', '.join([repr(file.name), repr(columns), *options])})"


def _hdf5_column(report: ColumnReport, is_bytes: bool) -> ColumnInfo:
    types = {
        label.removeprefix(f"{report.name}/"): of.values_in_words
        for label, of in report.fields.items()
    }
    fields = ", ".join(f"{name}: {text}" for name, text in types.items())
    return ColumnInfo(
        report.name,
        report.shape,
        "bytes" if is_bytes else types.get(report.name, f"{{{fields}}}" if fields else None),
        report.layout,
        report.backend,
        report.reason,
        report.read_cost,
        report.chunks,
        report.filters,
        report.unwritten,
    )


def _describe_npy(info: FileInfo, file: KnownFile) -> None:
    array = open_npy(file.data)
    info.records, info.python = array.shape[0], f"tfra.NpyDataset({file.name!r})"
    layout = "Fortran order" if array.fortran else "contiguous"
    for path, column in array.columns().items():
        reason = found if isinstance(found := array.format(path), str) else None
        name, shape = "/".join(path) or LONE_COLUMN, (info.records, *column.shape)
        backend = "python" if reason else "native"
        info.columns.append(ColumnInfo(name, shape, column.dtype, layout, backend, reason))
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
        index = index_tfrecords(files := [file.data])
        if problems := problems_in(files, index):
            raise ValueError(problems[0])
        info.records, info.python = index.meta["lengths"][0], f"tfra.TFRecordDataset({file.name!r})"
    layout = file.compression or "uncompressed"
    info.columns.append(ColumnInfo("record", (info.records,), "bytes", layout, "native"))
