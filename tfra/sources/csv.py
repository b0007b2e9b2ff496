"""CSV files, as tf.data reads them."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import sys
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfra.native import library
from tfra.native.layout import CsvColumn, CsvFormat, Encoding
from tfra.sources import offsets
from tfra.sources.access import Access, Pattern
from tfra.sources.columns import ColumnType
from tfra.sources.csv_rows import VERSION, Syntax, index_rows
from tfra.sources.file_reader import FileReader
from tfra.sources.staging import Stage
from tfra.sources.text import problems_of
from tfra.storage.diskcache.copies import Compression
from tfra.storage.files import DataFile


class CsvReader(FileReader):
    def __init__(
        self,
        files: Sequence[DataFile],
        compression: Compression,
        stage: Stage,
        *,
        record_defaults: Sequence[tf.Tensor],
        header: bool,
        field_delim: bytes,
        use_quote_delim: bool,
        na_value: bytes,
        select_cols: Sequence[int],
        exclude_cols: Sequence[int],
    ) -> None:
        self._compression = compression
        syntax = Syntax(ord(field_delim), bool(use_quote_delim))
        fields, most_fields = _fields(len(record_defaults), select_cols, exclude_cols)
        columns = list(map(_column, fields, record_defaults))
        self._format = CsvFormat(*syntax, na_value, fields[-1] + 1, most_fields, columns)
        self.options = [VERSION, bool(header), *self._format.words()]
        files = [file.unpacked(compression) for file in files]
        # It holds the lease.
        self._index = index = index_rows(files, syntax, bool(header), library.required())
        types = [ColumnType.of(column.dtype, ()) for column in columns]
        numbers = tuple(range(len(columns)))
        super().__init__(files, numbers, types, index.meta["lengths"], index.stamps, stage)
        self.problems = problems_of(files, self.length)
        layout = offsets.layout_of(files, index, Encoding.LINE, self._format)
        self._backends.append(self._compiled(numbers, layout))

    @functools.cached_property
    def skipping_bad_rows(self) -> CsvReader | None:
        """One whose stacks leave those out. None if a staged copy, which needs all, may be used."""
        if self._staging.reasons(self.units, Access(Pattern.AT_RANDOM)):
            return None
        layout = offsets.layout_of(self.files, self._index, Encoding.LINE, self._format)
        columns = [dataclasses.replace(column, skips_bad_rows=True) for column in layout.columns]
        numbers = range(len(self.columns))
        other = copy.copy(self)
        other._backends = [self._compiled(numbers, dataclasses.replace(layout, columns=columns))]
        del other.units
        other.skipping_bad_rows = None
        other.may_have_bad_records = False
        return other

    @property
    def has_empty_rows(self) -> bool:
        """At the end of a file, where they are no records."""
        ends = self._index.arrays["offsets"][self.starts[1:] + np.arange(len(self.files))]
        return ends.tolist() != [stamp.size for stamp in self.stamps]

    def layout_of(self, number: int) -> str:
        unpacked = f", unpacked from {self._compression}" if self._compression else ""
        return f"CSV column {self._format.columns[number].field}{unpacked}"


def _fields(count: int, select: Sequence[int], exclude: Sequence[int]) -> tuple[list[int], int]:
    """The place in a row of each of `count` columns, and how many fields a row may have."""
    if select:
        return list(map(int, select)), sys.maxsize - 1
    kept = (field for field in itertools.count() if field not in exclude)
    *fields, one_too_many = itertools.islice(kept, count + 1)
    return fields, one_too_many


def _column(field: int, default: tf.Tensor) -> CsvColumn:
    values = np.ravel(np.array(default.numpy(), default.dtype.as_numpy_dtype))
    if not len(values):
        return CsvColumn(default.dtype.name, field, None)
    stored = values[0] if default.dtype == tf.string else values.tobytes()
    return CsvColumn(default.dtype.name, field, stored)
