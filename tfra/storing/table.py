"""The columns of a file that is being written, kept equally long."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfra.common.messages import warn
from tfra.storing.atomic import new_hdf5_file
from tfra.storing.chunks import ChunkStore
from tfra.storing.codecs import Codec
from tfra.storing.columns import Column, Destination, FixedColumn, VariableColumn, column_for
from tfra.storing.values import BadValue, Values

# An uncompressed record is read in place, so its chunk can be large, and few chunks open fast.
PLAIN_CHUNK_BYTES = 4 << 20
ALL_BUFFERS_BYTES = 256 << 20
SURPRISING_AFTER_RECORDS = 1000


@contextmanager
def new_table(path: Path, codec: Codec | None, overwrite: bool) -> Iterator[Table]:
    with new_hdf5_file(path, overwrite) as file, ChunkStore() as store:
        table = Table(path, file, store, codec)
        yield table
        table.finish()


class Table:
    """A batch is checked in full before any of it is stored, so a refused one leaves no trace."""

    def __init__(self, path: Path, file: h5py.File, store: ChunkStore, codec: Codec | None) -> None:
        self.path = path
        self.file = file
        self.length = 0
        self._store = store
        self._codec = codec
        self._columns: dict[str, Column] = {}
        self._to: Destination
        self._torn = False

    def append(self, record: Mapping[str, Any]) -> None:
        self._add(record, Values.of_record)

    def extend(self, batch: Mapping[str, Any]) -> None:
        self._add(batch, Values.of_batch)

    def finish(self) -> None:
        self._require_intact()
        if not self._columns:
            raise ValueError(f"{self.path}: there were no records, so no file was written.")
        for column in self._columns.values():
            column.finish()

    def _add(self, given: Mapping[str, Any], convert: Callable[[Any], Values]) -> None:
        self._require_intact()
        self._check_names(given)
        if not self.length:
            buffer_bytes = min(PLAIN_CHUNK_BYTES, ALL_BUFFERS_BYTES // len(given))
            self._to = Destination(self.file, self._store, self._codec, buffer_bytes)
        checked: dict[str, tuple[Column, np.ndarray]] = {}
        for name, value in given.items():
            try:
                values = convert(value)
                # An empty batch often has no true shape or type. It counts only if nothing follows.
                current = self._columns[name] if self.length else None
                if current is None or len(values.array):
                    column = column_for(self._to, name, values, current)
                    checked[name] = column, column.check(values)
                else:
                    checked[name] = current, values.array
            except BadValue as bad:
                where = f"{self.path}: record {self.length + bad.row}, column {name!r}"
                raise ValueError(f"{where}: {bad.problem}") from None
        lengths = {name: len(array) for name, (_, array) in checked.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(
                f"{self.path}: in the batch at record {self.length}, the columns differ in length: "
                f"{lengths}. Give each one value a record, or use append for a single record."
            )
        self._torn = True
        for name, (column, array) in checked.items():
            if column is not self._columns.get(name):
                self._replace(name, column)
            column.add(array)
        self.length += len(array)
        self._torn = False

    def _replace(self, name: str, column: Column) -> None:
        old = self._columns.get(name)
        self._columns[name] = column
        if self.length and isinstance(old, FixedColumn) and isinstance(column, VariableColumn):
            if self.length >= SURPRISING_AFTER_RECORDS:
                warn(
                    f"{self.path}: column {name!r} had the shape {old.shape} until record "
                    f"{self.length}, and is now stored as variable-length. If that is a mistake, "
                    "check the records from there on."
                )
            column.take_over(old)

    def _check_names(self, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping) or not given:
            raise TypeError(
                f"{self.path}: record {self.length} is {given!r:.60}. Give a dict of arrays, such "
                'as {"x": x, "y": y}.'
            )
        if not self._columns:
            for name in given:
                if problem := name_problem(name, given):
                    raise ValueError(f"{self.path}: the column name {name!r} {problem}. Rename it.")
        elif given.keys() != self._columns.keys():
            raise ValueError(
                f"{self.path}: record {self.length} has the columns {list(given)}, but earlier "
                f"records have {list(self._columns)}. Give every record the same columns."
            )

    def _require_intact(self) -> None:
        if self._torn:
            raise OSError(f"{self.path}: an earlier write failed midway. Write the file again.")


def name_problem(name: object, all_names: Mapping[str, Any]) -> str | None:
    """Why `name` cannot be a dataset's path in the file, if it cannot."""
    if not isinstance(name, str):
        return "is not a str"
    parts = name.split("/")
    if "\0" in name or "*" in name or {"", "."} & set(parts):
        return 'holds "*" or NUL, or is empty or "." between slashes'
    for end in range(1, len(parts)):
        if (group := "/".join(parts[:end])) in all_names:
            return f"needs {group!r} as a group, but that is a column"
    return None
