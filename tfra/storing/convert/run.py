"""Pick the converter for some files, and run it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from tfra.sources.parquet import require_pyarrow
from tfra.storing.atomic import new_hdf5_file
from tfra.storing.chunks import ChunkStore
from tfra.storing.codecs import codec_named
from tfra.storing.convert.arrays import convert_npy, convert_npz
from tfra.storing.convert.folders import convert_folders
from tfra.storing.convert.hdf5 import convert_hdf5
from tfra.storing.convert.job import Job
from tfra.storing.formats import KnownFile


def convert(
    sources: Sequence[KnownFile],
    output: Path,
    *,
    compression: str = "auto",
    axis: int = 0,
    overwrite: bool = False,
) -> None:
    """`compression` is a codec, "none", or "auto": gzip for HDF5 datasets that were compressed."""
    first = sources[0]
    for source in sources:
        if source.format != first.format:
            raise ValueError(
                f"{source.name} is {source.format}, but {first.name} is {first.format}. Convert "
                "one format at a time."
            )
        if output.exists() and os.path.exists(source.path) and output.samefile(source.path):
            raise ValueError(f"{output} is both a source and the output. Choose another output.")
    if axis and first.format != "HDF5":
        raise ValueError(f"{first.name} is {first.format}, and --axis is only for HDF5. Drop it.")
    codec = None if compression in ("auto", "none") else codec_named(compression)
    with new_hdf5_file(output, overwrite) as file, ChunkStore() as store:
        job = Job(output, file, store, codec)
        match first.format:
            case "HDF5":
                convert_hdf5(job, sources, axis, keep_compressed=compression == "auto")
            case "npy":
                convert_npy(job, sources)
            case "npz":
                convert_npz(job, sources)
            case "folder":
                convert_folders(job, sources)
            case "Parquet":
                require_pyarrow()
                from tfra.storing.convert.parquet import convert_parquet

                convert_parquet(job, sources)
            case "TFRecord":
                from tfra.storing.convert.tfrecord import convert_tfrecords  # Loads TensorFlow.

                convert_tfrecords(job, sources)
