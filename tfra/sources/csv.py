"""CSV files, as tf.data reads them."""

from __future__ import annotations

import bisect
import itertools
import sys
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfra.native import library
from tfra.native.layout import CsvColumn, CsvFormat, Encoding
from tfra.sources import offsets
from tfra.sources.columns import ColumnType
from tfra.sources.csv_syntax import Syntax, index_rows
from tfra.sources.file_reader import FileReader
from tfra.sources.reader import objects
from tfra.sources.staging import Stage
from tfra.storage.diskcache.copies import Compression
from tfra.storage.diskcache.indexes import Index
from tfra.storage.files import DataFile

_COUNTED_BYTES = 64 << 10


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
        self.options = [bool(header), *self._format.words()]
        compiled = library.load_or_warn()
        files = [file.unpacked(compression) for file in files]
        self._index = index = index_rows(
            files, syntax, bool(header), compiled
        )  # It holds the lease.
        types = [
            ColumnType("strings" if each.dtype == "string" else "numbers", each.dtype, ())
            for each in columns
        ]
        numbers = tuple(range(len(columns)))
        super().__init__(files, numbers, types, index.meta["lengths"], index.stamps, stage)
        self.problems = [file.problem for file in files if file.problem]
        if compiled:
            layout = offsets.layout_of(files, index, Encoding.LINE, self._format)
            self._backends.append(self._compiled(numbers, layout))
        else:
            self.use_python(numbers, _PythonParser(files, index, self.starts, self._format).read)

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


class _PythonParser:
    """Gives the values and the messages of ops/core/csv.cc."""

    def __init__(
        self, files: Sequence[DataFile], index: Index, starts: np.ndarray, form: CsvFormat
    ) -> None:
        self._files, self._index, self._starts, self._format = files, index, starts, form
        self._syntax = Syntax(form.delimiter, form.has_quotes)
        self._known_lines: dict[int, list[tuple[int, int]]] = {}

    def read(self, indices: np.ndarray) -> list[np.ndarray]:
        frames = offsets.read_frames(self._files, self._index, self._starts, indices)
        try:
            return self._parse(frames)
        except ValueError:
            for frame in frames:
                self._check(frame)
            raise

    def _check(self, frame: offsets.Frame) -> None:
        try:
            self._parse([frame])
        except ValueError as error:
            place = f"{self._files[frame.file].blamed}: line {self._line_of(frame)}"
            message = f"{place}: {error}, or skip such rows with ignore_errors()."
            raise ValueError(message) from None

    def _parse(self, frames: Sequence[offsets.Frame]) -> list[np.ndarray]:
        form = self._format
        rows = [self._syntax.split(frame.content) for frame in frames]
        for count in map(len, rows):
            if not form.least_fields <= count <= form.most_fields:
                expected = form.least_fields if count < form.least_fields else form.most_fields
                raise ValueError(
                    f"expected {expected} fields, but the row has {count}. Check field_delim and "
                    "record_defaults"
                )
        return [self._values(each, [row[each.field] for row in rows]) for each in form.columns]

    def _values(self, column: CsvColumn, fields: list[bytes]) -> np.ndarray:
        is_given = np.array([field not in (b"", self._format.missing) for field in fields], bool)
        if column.default is None and not is_given.all():
            raise ValueError(
                f"column {column.field} has no value. Give it a default in record_defaults"
            )
        if column.dtype == "string":
            pairs = zip(fields, is_given, strict=True)
            return objects([field if given else column.default for field, given in pairs])
        values = np.empty(len(fields), column.dtype)
        if column.default is not None:
            values[:] = np.frombuffer(column.default, column.dtype)
        try:
            with tf.init_scope():
                texts = tf.constant(objects(fields)[is_given], tf.string)
                values[is_given] = tf.strings.to_number(texts, column.dtype).numpy()
        except (tf.errors.InvalidArgumentError, UnicodeDecodeError):  # It quotes the field.
            raise ValueError(
                f"column {column.field} holds {repr(fields[0][:40])[1:]}, which is no "
                f"{column.dtype}. Check header, na_value and record_defaults"
            ) from None
        return values

    def _line_of(self, frame: offsets.Frame) -> int:
        """It counts on from an earlier bad row, since whoever ignores errors may meet many."""
        known = self._known_lines.setdefault(frame.file, [(0, 1)])
        offset, line = known[bisect.bisect(known, (frame.offset, sys.maxsize)) - 1]
        last = b""
        with self._files[frame.file].open() as stream:
            stream.seek(offset)
            while block := stream.read(min(_COUNTED_BYTES, frame.offset - stream.tell())):
                line += block.count(b"\r") + block.count(b"\n") - (last + block).count(b"\r\n")
                last = block[-1:]
        if frame.offset - offset > _COUNTED_BYTES:
            bisect.insort(known, (frame.offset, line))
        return line
