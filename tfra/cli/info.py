"""`tfra info`."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict, replace

from tfra.cli.describing import describe
from tfra.cli.file_info import ColumnInfo, FileInfo
from tfra.cli.inputs import for_each_file
from tfra.cli.printing import print_table
from tfra.common.messages import byte_size
from tfra.common.types import Json
from tfra.storing.formats import KnownFile


def run(options: argparse.Namespace) -> int:
    described = []

    def handle(file: KnownFile) -> bool:
        described.append(describe(file, options.axis))
        if not options.json:
            if len(described) > 1:
                print()
            _print(described[-1])
        return True

    exit_code = for_each_file(options.files, handle, by_range=True)
    if options.json:
        print(json.dumps(list(map(_as_json, described)), indent=2))
    return exit_code


def _as_json(info: FileInfo) -> dict[str, Json]:
    fields = asdict(replace(info, reading=None))
    del fields["reading"], fields["parquet_columns"]
    return fields


def _print(info: FileInfo) -> None:
    records = "" if info.records is None else f", {info.records:,} records"
    print(f"{info.file}: {info.format}, {byte_size(info.bytes)}{records}")
    if info.columns:
        heading = ("column", "shape", "type", "layout", "shuffled read", "backend")
        print_table([heading, *map(_row, info.columns)])
    for column in info.columns:
        if column.unwritten and column.backend != "refused":
            print(f"  {column.name}: {column.unwritten:,} rows hold the fill value, or some of it.")
    for line in filter(None, [*info.notes, info.advice]):
        print(f"  {line}")
    if info.candidates:
        print("  The file does not tell what a record is. It can be read as:")
        print(*(f"    {candidate}" for candidate in info.candidates), sep="\n")
    if info.python:
        print(f"  data = {info.python}")


def _row(column: ColumnInfo) -> tuple[str, ...]:
    layout = ", ".join(
        [f"chunks {column.chunks}" if column.chunks else column.layout, *column.filters]
    )
    return (
        f"{column.name} ×{column.count:,}" if column.count > 1 else column.name,
        str(column.shape).replace("None", "?"),
        column.type or "-",
        layout,
        "-" if column.read_cost is None else f"{column.read_cost:,.1f}× its bytes",
        f"{column.backend}: {column.reason}" if column.reason else column.backend,
    )
