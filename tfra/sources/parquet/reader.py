"""The reader behind `tfra.ParquetDataset`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfra.common.types import Nest
from tfra.sources.access import Access, Blocks, Pattern
from tfra.sources.backends import packed_backend
from tfra.sources.columns import UnsupportedError, nested
from tfra.sources.file_reader import FileReader
from tfra.sources.parquet.footers import Part, read_footers
from tfra.sources.parquet.row_groups import RowGroups
from tfra.sources.parquet.schema import Column, Path, Schema
from tfra.sources.staged import Unit
from tfra.sources.staging import Stage, Staging
from tfra.storage.files import DataFile

VERSION = 1
"""Of what a staged copy holds."""


def open_parquet(
    files: Sequence[DataFile], names: Nest, defaults: Mapping[str, Any], stage: Stage
) -> ParquetReader:
    """`names` has the structure of a record, or is None for a dict of all columns."""
    parts = read_footers(files)
    schema = Schema(parts, defaults)
    if names is None:
        names = {name: name for name in schema.names}
    numbers: dict[Path, int] = {}

    def numbers_of(name: str) -> Nest:
        start = schema.path_named(name)
        paths = schema.paths_under(start)
        own = [numbers.setdefault(path, len(numbers)) for path in paths]
        return nested([path[len(start) :] for path in paths], own)

    structure = tf.nest.map_structure(numbers_of, names)
    if not numbers:
        raise ValueError(f"{files[0].name} has no columns.")
    columns = [_column(schema, path, files[0]) for path in numbers]
    return ParquetReader(parts, structure, columns, stage)


def _column(schema: Schema, path: Path, first: DataFile) -> Column:
    try:
        return schema.column(path)
    except UnsupportedError as error:
        others = [name for name in schema.names if name != path[0]][:3]
        example = f", as in columns={tuple(others)}" if others else ""
        raise ValueError(
            f'{first.name}: column "{"/".join(path)}": {error}. To leave it out, name the columns '
            f"that you want{example}."
        ) from None


class ParquetReader(FileReader):
    def __init__(
        self, parts: Sequence[Part], structure: Nest, columns: Sequence[Column], stage: Stage
    ) -> None:
        self._parts = parts
        self.parquet_columns = columns
        self._row_groups = RowGroups(parts, columns)
        types = [column.type for column in columns]
        files = [part.file for part in parts]
        stamps = [part.stamp for part in parts]
        lengths = [part.footer.num_rows for part in parts]
        super().__init__(files, structure, types, lengths, stamps, stage)
        self.record_bytes = sum(column.record_bytes for column in columns)
        self._staging = _RowGroupStaging(stage, self.title, stamps)
        name = "remote" if any(file.remote for file in files) else "pyarrow"
        self._backends = [packed_backend(name, range(len(types)), types, self._row_groups.read)]

    @functools.cached_property
    def units(self) -> list[Unit]:
        """One for all columns, since a record is then one read."""
        key = [
            [column.path, column.values.unit, repr(column.fill), column.has_default]
            for column in self.parquet_columns
        ]
        groups = self._row_groups
        return [
            Unit(
                self._backends[0],
                self.columns,
                ["Parquet", VERSION, key],
                groups.starts,
                self.record_bytes,
                chunk_rows=groups.most_rows,
                piece_rows=groups.piece_rows,
            )
        ]

    def blocks(self) -> Blocks:
        return Blocks(self._row_groups.starts, self._row_groups.most_rows)

    def narrowed(self, leaves: Sequence[int]) -> FileReader:
        numbers = list(dict.fromkeys(self.column_of_leaf[leaf] for leaf in leaves))
        structure = tuple(numbers.index(self.column_of_leaf[leaf]) for leaf in leaves)
        columns = [self.parquet_columns[number] for number in numbers]
        return ParquetReader(self._parts, structure, columns, self._staging.stage)

    def layout_of(self, number: int) -> str:
        column = self.parquet_columns[number]
        unit = f", counted in {column.values.unit}" if column.values.unit else ""
        return f'"{column.name}"{unit}, row groups of up to {self._row_groups.most_rows:,}'

    def advice(self, access: Access) -> Iterable[str]:
        if access.pattern != Pattern.IN_ORDER and not self._staging.reasons(self.units, access):
            yield (
                "Unless they fit TFRA_CACHE_MB, row groups are decoded many times over. "
                "stage=True decodes each once."
            )


class _RowGroupStaging(Staging):
    may_stream = True

    def _reasons(self, units: Sequence[Unit], access: Access) -> dict[int, str]:
        (unit,) = units
        reads_most_groups = access.records * unit.chunk_rows >= unit.starts[-1]
        if access.pattern == Pattern.IN_ORDER or not reads_most_groups:
            return {}
        return {0: "is Parquet, whose rows can only be decoded in order"}
