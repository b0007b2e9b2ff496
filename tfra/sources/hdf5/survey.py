"""What an HDF5 file holds and how each dataset would be read, for `tfra info`."""

from __future__ import annotations

from typing import Any, NamedTuple

import h5py

from tfra.sources.columns import ColumnType
from tfra.sources.hdf5 import names
from tfra.sources.hdf5.index import index_one_dataset
from tfra.sources.hdf5.opening import open_data
from tfra.sources.hdf5.storage import StoredDataset
from tfra.storage.files import DataFile

_LAYOUTS = {0: "compact", 1: "contiguous", 2: "chunked", 3: "virtual"}


class ColumnReport(NamedTuple):
    name: str
    shape: tuple[int, ...] | None
    layout: str
    chunks: tuple[int, ...] | None
    filters: list[str]
    fields: dict[str, ColumnType]  # a record's type, by the name that reads it; empty if refused
    backend: str  # "native", "python" or "refused"
    reason: str | None
    read_cost: float | None  # bytes decoded for each useful one, in a shuffled read with no cache
    unwritten: int


def survey(
    path: str, name: str | None = None, axis: int = 0, most: int | None = None, remote: Any = None
) -> list[ColumnReport]:
    """A report on each dataset, or on the first `most`."""
    data = DataFile(path, name or path, remote=remote)
    reports: list[ColumnReport] = []
    with open_data(data) as file:
        for found, dataset in names.datasets_in(file):
            if len(reports) == most:
                break
            reports.append(_report(data, file, found, dataset, axis))
    return reports


def _report(
    data: DataFile, file: h5py.File, name: str, dataset: h5py.Dataset, axis: int
) -> ColumnReport:
    layout = (
        "external" if dataset.external else _LAYOUTS[dataset.id.get_create_plist().get_layout()]
    )
    filters = StoredDataset(dataset, None).filter_names if dataset.chunks else []
    storage = (name, dataset.shape, layout, dataset.chunks, filters)
    try:
        index = index_one_dataset(data, file, name, axis)
    except (ValueError, OSError) as error:
        reason = str(error).removeprefix(f'{data.name}: column "{name}": ').rstrip(".")
        return ColumnReport(*storage, {}, "refused", reason, None, 0)
    columns = index.columns
    first, fields = columns[0], {column.label: column.type for column in columns}
    why = next(
        (c.python_reason.removeprefix(f"{c.first_seen}: ") for c in columns if c.python_reason),
        None,
    )
    cost = first.decoded_bytes / first.useful_bytes if first.useful_bytes else 1.0
    return ColumnReport(*storage, fields, "python" if why else "native", why, cost, first.unwritten)
