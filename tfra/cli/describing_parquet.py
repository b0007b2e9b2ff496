"""What `tfra info` prints about a Parquet file or folder. It reads only footers."""

from __future__ import annotations

from tfra.cli.file_info import ColumnInfo, FileInfo
from tfra.sources.columns import UnsupportedError
from tfra.sources.parquet.footers import Part, read_footers
from tfra.sources.parquet.schema import Column, Path, Schema
from tfra.storing.formats import KnownFile


def describe_parquet(file: KnownFile) -> FileInfo:
    parts = read_footers(file.parquet_parts())
    schema = Schema(parts, {})
    records = sum(part.footer.num_rows for part in parts)
    info = FileInfo(file.name, "Parquet", sum(part.stamp.size for part in parts), records)
    readable = []
    refused = []
    for name in schema.names:
        own = [_described(schema, parts, path, records) for path in schema.paths_under((name,))]
        info.columns += own
        good = [column.name for column in own if column.backend != "refused"]
        readable += [name] if len(good) == len(own) else good
        refused += [column.name for column in own if column.backend == "refused"]
    groups = [rows for part in parts for rows in part.group_rows if rows]
    info.notes.append(
        f"{len(parts):,} file(s), with {len(groups):,} row group(s) of up to "
        f"{max(groups, default=0):,} rows. A shuffle stages it on a local disk."
    )
    if not refused:
        info.python = f"tfra.ParquetDataset({file.name!r})"
    elif readable:
        info.notes.append(f"The line below leaves out {', '.join(refused)}.")
        info.python = f"tfra.ParquetDataset({file.name!r}, {tuple(readable)!r})"
        info.parquet_columns = readable
    return info


def _described(schema: Schema, parts: list[Part], path: Path, records: int) -> ColumnInfo:
    name = "/".join(path)
    layout = "folders"
    codecs = set()
    for part in parts:
        if leaf := part.leaf_for(path):
            layout = "row groups"
            codecs |= {chunk.compression.lower() for chunk in part.chunks(leaf)}
    info = ColumnInfo(name, (records,), None, layout, "pyarrow", read_cost=None)
    info.filters = sorted(codecs - {"uncompressed"})
    try:
        column = schema.column(path)
    except UnsupportedError as error:
        info.backend = "refused"
        info.reason = str(error)
    else:
        info.shape = (records, *column.axes)
        info.type = _type_in_words(column)
    return info


def _type_in_words(column: Column) -> str:
    words = column.type.dtype
    if column.values.unit:
        words += f" ({column.values.family}, in {column.values.unit})"
    if column.type.dtype == column.values.dtype:
        return words
    return f"{words}, NaN if missing"
