"""TFRecord files."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tfra.native import library
from tfra.sources.columns import ColumnType
from tfra.sources.file_reader import FileReader
from tfra.sources.staging import Stage
from tfra.sources.tfrecord_index import index_tfrecords, layout_of, payload, problems_in
from tfra.storage.diskcache.copies import unpacked
from tfra.storage.diskcache.indexes import Index
from tfra.storage.diskcache.space import cap_bytes
from tfra.storage.files import DataFile, by_file


class TFRecordReader(FileReader):
    def __init__(
        self, files: Sequence[DataFile], compression: Literal["", "GZIP", "ZLIB"], stage: Stage
    ) -> None:
        self._originals, self._compression = files, compression
        compiled = library.load_or_warn()
        # Finding the offsets takes all the bytes, so they are kept if there is room.
        remote_bytes = sum(file.remote.size or 0 for file in files if file.remote)
        if compression or not compiled or remote_bytes <= cap_bytes():
            self._originals = files = [file.local() for file in files]
        if compression:
            files = [DataFile.of_copy(unpacked(f.path, compression, f.name)) for f in files]
        self.index = index = index_tfrecords(files, compiled)
        columns = [ColumnType("strings", "string", ())]
        super().__init__(files, 0, columns, index.meta["lengths"], index.stamps, stage)
        self.problems = problems_in(files, index)
        if compiled:
            self._backends.append(self._compiled([0], layout_of(files, index)))
        else:
            self.use_python([0], functools.partial(_read, files, index, self.starts))

    def layout_of(self, number: int) -> str:
        return "TFRecords" + (f", unpacked from {self._compression}" if self._compression else "")


def _read(
    files: Sequence[DataFile], index: Index, starts: np.ndarray, indices: np.ndarray
) -> list[Any]:
    records = np.empty(len(indices), object)
    for number, which, rows in by_file(indices, starts):
        stamp, offsets = index.stamps[number], index.arrays["offsets"][starts[number] + number :]
        with stamp.unchanged(files[number].blamed), open(stamp.path, "rb", buffering=0) as file:
            for at, row in zip(which.tolist(), rows.tolist(), strict=True):
                start, stop = offsets[row : row + 2].tolist()
                try:
                    records[at] = payload(os.pread(file.fileno(), stop - start, start))
                except ValueError as error:
                    raise OSError(f"{files[number].blamed}: record {row}: {error}") from None
    return [records]
