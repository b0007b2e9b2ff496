"""`tfra verify`: read every record just as training would."""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import tfra
from tfra.cli.describing import convert_command, describe
from tfra.cli.inputs import for_each_file
from tfra.cli.printing import EXPECTED_ERRORS, one_line
from tfra.cli.readings import Reading
from tfra.common.messages import byte_size, progress
from tfra.execute.sources import require_whole_files
from tfra.plan.source import sources_in
from tfra.sources.hdf5 import conventions, names, netcdf
from tfra.sources.hdf5.opening import open_data
from tfra.sources.hdf5.structure import BYTES_ATTRIBUTE
from tfra.storing.formats import KnownFile

_BATCH_BYTES = 4 << 20
_INDEX_BYTES = 64  # what the op spends on each record that it reads


def run(options: argparse.Namespace) -> int:
    return for_each_file(options.files, partial(_verify, axis=options.axis))


def _verify(file: KnownFile, axis: int | None) -> bool:
    reading = describe(file, axis).reading if file.format == "HDF5" else None
    problems = 0
    records = reading and reading.records
    seconds = 0.0
    stored = file.parquet_parts() if file.format == "Parquet" else [file.data]
    for place, open_dataset in _parts(file, axis or 0, reading):
        try:
            dataset = open_dataset()
            require_whole_files(dataset._plan)
        except EXPECTED_ERRORS as error:
            print(one_line(error).replace(file.path, file.name))
            problems += 1
            continue
        start = time.perf_counter()
        for records_named, message in _in_runs(_bad_records(dataset, place)):
            print(f"{place}: {records_named} bad: {message}")
            problems += 1
        if file.format != "HDF5":
            records = len(dataset)
        seconds += time.perf_counter() - start
    summary = f"{file.name}: " + (f"{problems:,} problem(s)" if problems else "OK")
    if seconds:
        size = byte_size(sum(part.stamp().size for part in stored) / seconds)
        counted = "read"
        if records is not None:
            counted = f"{records:,} records at {records / seconds:,.0f} records/s"
        summary += f", {counted} ({size}/s)"
    print(summary)
    return not problems


def _parts(
    file: KnownFile, axis: int, reading: Reading | None
) -> Iterator[tuple[str, Callable[[], tfra.Dataset]]]:
    """HDF5's datasets are read one by one, since they may differ in length."""
    if file.format == "TFRecord":
        yield file.name, partial(tfra.TFRecordDataset, [file.path], file.compression)
    elif file.format == "npy":
        yield file.name, partial(tfra.NpyDataset, file.path)
    elif file.format == "Parquet":
        yield file.name, partial(tfra.ParquetDataset, file.path)
        if readable := describe(file, axis).parquet_columns:  # Then that one was refused.
            yield file.name, partial(tfra.ParquetDataset, file.path, readable)
    elif file.format == "HDF5":
        for name, options in _hdf5_columns(file, axis, reading):
            yield f"{file.name}: {name}", partial(tfra.HDF5Dataset, file.path, name, **options)
    else:
        raise ValueError(f"{file.name}: tfra reads an .npz only after: {convert_command(file)}")


def _hdf5_columns(
    file: KnownFile, axis: int, reading: Reading | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with the options that read it."""
    with open_data(file.data) as opened:
        holds_bytes = {
            name: BYTES_ATTRIBUTE in dataset.attrs
            for name, dataset in names.datasets_in(opened)
            if conventions.record_axis(dataset, axis) is not None
            and not netcdf.is_bare_dimension(dataset)
        }
    if not (holds_bytes or reading):
        raise ValueError(f"{file.name}: no dataset has an axis {axis}, so there are no records.")
    if reading:
        options = {key: value for key, value in reading.options.items() if key != "as_bytes"}
        for name in reading.names:
            if name not in holds_bytes:  # a pattern, or what a convention makes
                yield name, options
    for name, is_bytes in holds_bytes.items():
        yield name, {"axis": axis, "as_bytes": [name] if is_bytes else [], "decode": False}


def _in_runs(bad: Iterator[tuple[int, str]]) -> Iterator[tuple[str, str]]:
    """Neighbours that fail for one cause, as those of a row group do, share a line."""
    runs = itertools.groupby(enumerate(bad), lambda pair: (pair[1][0] - pair[0], pair[1][1]))
    for (_, message), run in runs:
        first, *others = (record for _, (record, _) in run)
        if others:
            yield f"records {first} to {others[-1]} are", message
        else:
            yield f"record {first} is", message


def _bad_records(dataset: tfra.Dataset, place: str) -> Iterator[tuple[int, str]]:
    """Reads a batch at a time, and halves one that fails until the bad records stand alone."""
    (source,) = sources_in(dataset._plan)
    size = max(1, _BATCH_BYTES // max(_INDEX_BYTES, source.reader.record_bytes))

    def search(start: int, stop: int) -> Iterator[tuple[int, str]]:
        try:
            source.reader.read(np.arange(start, stop))
        except (tf.errors.OpError, OSError) as error:
            if stop - start == 1:
                yield start, one_line(getattr(error, "message", error))
            else:
                yield from search(start, (start + stop) // 2)
                yield from search((start + stop) // 2, stop)

    length = len(dataset)
    with progress(place, length) as bar:
        for start in range(0, length, size):
            yield from search(start, min(start + size, length))
            bar.update(min(size, length - start))
