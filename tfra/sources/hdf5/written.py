"""The columns of a file that tfra wrote, as they were given to it."""

from __future__ import annotations

import json

from tfra.common.types import Nest
from tfra.sources.hdf5 import names
from tfra.sources.hdf5.opening import open_data
from tfra.sources.hdf5.structure import BYTES_ATTRIBUTE, STRUCTURE_ATTRIBUTE, nested_names
from tfra.storage.files import DataFile


def written_columns(data: DataFile) -> tuple[Nest, list[str]]:
    """`columns` and `as_bytes`."""
    with open_data(data) as file:
        if "tfra_format_version" not in file.attrs:
            raise ValueError(
                f"{data.name}: tfra did not write this file, so name the `columns` to read, as "
                f"`tfra info` prints them. {names.contents(file)}"
            )
        datasets = dict(names.datasets_in(file))
        as_bytes = [name for name, dataset in datasets.items() if BYTES_ATTRIBUTE in dataset.attrs]
        if STRUCTURE_ATTRIBUTE in file.attrs:
            return nested_names(json.loads(file.attrs[STRUCTURE_ATTRIBUTE])), as_bytes
        return {name: name for name in datasets}, as_bytes
