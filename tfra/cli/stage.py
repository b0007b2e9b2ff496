"""`tfra stage`: makes the local copy now that a job would make as it goes."""

from __future__ import annotations

import argparse
import warnings
from typing import Any

import tfra
from tfra.cli.describing import describe
from tfra.cli.inputs import files_named
from tfra.common.messages import byte_size
from tfra.sources.access import Access, Pattern
from tfra.storage.diskcache.entries import cache_root
from tfra.storing.formats import identify


def run(options: argparse.Namespace) -> int:
    first = files_named(options.files[0], by_range=True)[0]
    file = identify(first.path, first.name, first.remote)
    if file.format == "HDF5":
        reading = describe(file, options.axis).reading
        if not (reading or options.columns):
            raise ValueError(f"{file.name}: say which columns to stage, with --columns.")
        columns = options.columns or (reading.names if reading else [])
        how: dict[str, Any] = dict(reading.options) if reading else {"axis": options.axis or 0}
        how["as_bytes"] = [name for name in how.get("as_bytes", ()) if name in columns]
        # The copy holds stored values, so it serves a job however that decodes.
        data: Any = tfra.HDF5Dataset(options.files, columns, decode=False, stage=True, **how)
    elif file.format == "Parquet":
        columns = options.columns or describe(file, None).parquet_columns
        data = tfra.ParquetDataset(options.files, columns, stage=True)
    elif file.format == "TFRecord":
        data = tfra.TFRecordDataset(options.files, file.compression, stage=True)
    else:
        data = tfra.NpyDataset(options.files, stage=True)
    reader = data._reader
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*cannot be staged")
        try:
            copies = reader.staged(Access(Pattern.AT_RANDOM)).values()
            left = sum(copy.fill_all() for copy in copies)
        except UserWarning as failure:
            raise OSError(str(failure)) from None
    if left:
        raise OSError(f"{reader.title}: {left:,} blocks cannot be read. `tfra verify` tells why.")
    size = byte_size(sum(unit.staged_bytes for unit in reader.units))
    print(f"Staged {reader.length:,} records of {reader.title}, {size}, in {cache_root()}.")
    return 0
