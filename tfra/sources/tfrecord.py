"""TFRecord files."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tfra.native import library
from tfra.native.layout import Encoding
from tfra.sources import offsets
from tfra.sources.columns import ColumnType
from tfra.sources.file_reader import FileReader
from tfra.sources.reader import objects
from tfra.sources.staging import Stage
from tfra.sources.tfrecord_index import index_tfrecords, payload, problems_in
from tfra.storage.diskcache.copies import Compression
from tfra.storage.diskcache.indexes import Index
from tfra.storage.diskcache.space import cap_bytes
from tfra.storage.files import DataFile


class TFRecordReader(FileReader):
    def __init__(self, files: Sequence[DataFile], compression: Compression, stage: Stage) -> None:
        self._compression = compression
        compiled = library.load_or_warn()
        # Finding the offsets takes all the bytes, so they are kept if there is room.
        remote_bytes = sum(file.remote.size or 0 for file in files if file.remote)
        if compression or not compiled or remote_bytes <= cap_bytes():
            files = [file.unpacked(compression) for file in files]
        self.index = index = index_tfrecords(files, compiled)
        columns = [ColumnType("strings", "string", ())]
        super().__init__(files, 0, columns, index.meta["lengths"], index.stamps, stage)
        self.problems = problems_in(files, index)
        if compiled:
            layout = offsets.layout_of(files, index, Encoding.RAW_TEXT)
            self._backends.append(self._compiled([0], layout))
        else:
            self.use_python([0], functools.partial(_read, files, index, self.starts))

    def layout_of(self, number: int) -> str:
        return "TFRecords" + (f", unpacked from {self._compression}" if self._compression else "")


def _read(
    files: Sequence[DataFile], index: Index, starts: np.ndarray, indices: np.ndarray
) -> list[np.ndarray]:
    records = []
    for frame in offsets.read_frames(files, index, starts, indices):
        try:
            records.append(payload(frame.content))
        except ValueError as error:
            raise OSError(f"{files[frame.file].blamed}: record {frame.row}: {error}") from None
    return [objects(records)]
