"""From Parquet: each column as `tfra.ParquetDataset` gives it. A struct becomes a group."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfra.common.messages import progress
from tfra.sources.columns import UnsupportedError
from tfra.sources.parquet.footers import read_footers
from tfra.sources.parquet.row_groups import RowGroups
from tfra.sources.parquet.schema import Column, Path, Schema
from tfra.storing.convert.columns import column_name, string_lists
from tfra.storing.convert.job import Job
from tfra.storing.formats import KnownFile
from tfra.storing.values import objects


def convert_parquet(job: Job, sources: Sequence[KnownFile]) -> None:
    parts = read_footers([part for source in sources for part in source.parquet_parts()])
    schema = Schema(parts, {})
    paths = [path for name in schema.names for path in schema.paths_under((name,))]
    columns = [_storable(schema, path, sources[0].name) for path in paths]
    taken = dict.fromkeys(column.name for column in columns)
    names = [column_name(column.name, taken) for column in columns]
    if len(set(names)) < len(names):
        raise ValueError(
            f"{sources[0].name}: a column has the name of a struct's field. Rename it."
        )
    groups = RowGroups(parts, columns)
    table = job.new_table()
    length = int(groups.starts[-1])
    with progress("Converting", length) as bar:
        for start in range(0, length, groups.piece_rows):
            indices = np.arange(start, min(start + groups.piece_rows, length))
            arrays = iter(groups.read(indices))
            batch = {}
            for name, column in zip(names, columns, strict=True):
                values = next(arrays)
                if column.type.kind != "arrays":
                    batch[name] = values
                    continue
                rows = np.split(values, next(arrays).cumsum()[:-1])
                if column.type.dtype == "string":
                    batch |= string_lists(name, rows)
                else:
                    batch[name] = objects(rows)
            table.extend(batch)
            bar.update(len(indices))
    table.finish()


def _storable(schema: Schema, path: Path, title: str) -> Column:
    try:
        column = schema.column(path)
        if None in column.axes and len(column.axes) > 1:
            raise UnsupportedError("only flat lists may vary in length in a file that tfra writes")
    except UnsupportedError as error:
        raise ValueError(
            f'{title}: column "{"/".join(path)}": {error}. To choose columns and defaults, use '
            "tfra.write(path, tfra.ParquetDataset(files, columns, defaults=…))."
        ) from None
    return column
