"""`tfra convert`."""

from __future__ import annotations

import argparse
import os

import h5py

from tfra.cli.describing import describe
from tfra.cli.inputs import files_named
from tfra.common.messages import byte_size
from tfra.storage.files import DataFile
from tfra.storing.atomic import output_path
from tfra.storing.convert.run import convert
from tfra.storing.formats import identify


def run(options: argparse.Namespace) -> int:
    output = output_path(options.output)
    # With the output left out of `tfra convert *.npy`, the last source would take its place.
    if output.exists() and output.stat().st_size and not h5py.is_hdf5(output):
        raise FileExistsError(
            f"{options.output} exists and is not HDF5, so it stays. The last argument is the "
            "output."
        )
    if output.exists() and not options.force:
        raise FileExistsError(f"{options.output} exists. Pass --force to replace it.")
    files = []
    for source in options.sources:
        if os.path.isdir(source):
            files.append(DataFile(source, source))
        else:
            files += files_named(source)
    convert(
        [identify(file.path, file.name) for file in files],
        output,
        compression=options.compression,
        axis=options.axis or 0,
        overwrite=options.force,
    )
    info = describe(identify(str(output), options.output), options.axis)
    print(f"Wrote {info.file}, {byte_size(info.bytes)}.")
    if info.python:
        print(f"  data = {info.python}")
    return 0
