"""Cut records into chunks that suit a shuffled read, and store them, compressing on all cores."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import h5py
import numpy as np

from tfra.common.machine import cores
from tfra.storing.codecs import Codec

# A compressed chunk is decoded whole for any one of its records, so it has to be small. Eight
# records of under 128 bytes make a chunk that gains less than its entry in the index costs.
COMPRESSED_CHUNK_BYTES = 4096
COMPRESSED_CHUNK_RECORDS = 8
SMALLEST_RECORD_TO_COMPRESS = 128
BLOCK_BYTES = 1 << 20
LARGEST_RECORD = 1 << 30


class Chunking(NamedTuple):
    codec: Codec | None
    chunk_records: int
    block_records: int  # How many to store at a time: a whole number of chunks.

    @classmethod
    def choose(cls, record_bytes: int, codec: Codec | None, plain_chunk_bytes: int) -> Chunking:
        if codec is None or record_bytes < SMALLEST_RECORD_TO_COMPRESS:
            records = max(1, plain_chunk_bytes // max(1, record_bytes))
            codec = None
        else:
            records = max(1, min(COMPRESSED_CHUNK_BYTES // record_bytes, COMPRESSED_CHUNK_RECORDS))
        chunks = max(1, BLOCK_BYTES // (records * max(1, record_bytes)))
        return cls(codec, records, records * chunks)

    def filter_options(self, dtype: np.dtype) -> dict[str, Any]:
        if not self.codec:
            return {}
        return {**self.codec.filter_options, "shuffle": dtype.itemsize > 1}


class Regrouper:
    """Regroups batches of any size into blocks of `size` records, copying only the remainders."""

    def __init__(self, size: int, record_shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._buffer = np.empty((size, *record_shape), dtype)
        self._filled = 0

    def add(self, records: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each block that `records` completes. A block is valid until the next is taken."""
        size = len(self._buffer)
        while len(records):
            count = min(len(records), size - self._filled)
            if count == size:
                yield records[:size]
            else:
                self._buffer[self._filled : self._filled + count] = records[:count]
                self._filled = (self._filled + count) % size
                if not self._filled:
                    yield self._buffer
            records = records[count:]

    def rest(self) -> np.ndarray:
        return self._buffer[: self._filled]


class _Compressing(NamedTuple):
    dataset: h5py.Dataset
    corners: list[tuple[int, ...]]  # of each chunk
    chunks: Future[list[bytes]]


class ChunkStore:
    """Stores blocks of records as chunks. Use it in a `with` block, which ends when all are in."""

    def __init__(self) -> None:
        self._threads = cores()
        self._pool = ThreadPoolExecutor(self._threads, "tfra-compress")
        self._pending: deque[_Compressing] = deque()

    def __enter__(self) -> ChunkStore:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.drain()
        finally:
            self._pool.shutdown(cancel_futures=True)

    def put(
        self, dataset: h5py.Dataset, layout: Chunking, start: int, block: np.ndarray, axis: int = 0
    ) -> None:
        """Store `block`, whose records lie on its first axis, from `start` on the file's `axis`."""
        size = layout.chunk_records
        record_shape = block.shape[1:]
        if short := -len(block) % size:
            block = np.concatenate([block, np.zeros((short, *record_shape), block.dtype)])
        before = (0,) * axis
        after = (0,) * (len(record_shape) - axis)
        corners = [(*before, first, *after) for first in range(start, start + len(block), size)]
        chunks = np.moveaxis(block.reshape(-1, size, *record_shape), 1, 1 + axis)
        if layout.codec is None:
            _write(dataset, corners, list(_as_bytes(np.ascontiguousarray(chunks))))
            return
        # The copy frees the caller to reuse its array while the threads work.
        compressed = self._pool.submit(_compress, chunks.copy(), layout.codec)
        self._pending.append(_Compressing(dataset, corners, compressed))
        self.drain(leave=self._threads + 1)

    def drain(self, leave: int = 0) -> None:
        while len(self._pending) > leave:
            dataset, corners, compressed = self._pending.popleft()
            _write(dataset, corners, compressed.result())


def _as_bytes(chunks: np.ndarray) -> np.ndarray:
    return chunks.reshape(len(chunks), -1).view(np.uint8)


def _compress(chunks: np.ndarray, codec: Codec) -> list[bytes]:
    # HDF5's shuffle filter: all first bytes of the numbers, then all second bytes, and so on.
    shuffled = _as_bytes(chunks).reshape(len(chunks), -1, chunks.itemsize).swapaxes(1, 2)
    return codec.compress_each(row.data for row in _as_bytes(np.ascontiguousarray(shuffled)))


def _write(
    dataset: h5py.Dataset, corners: list[tuple[int, ...]], chunks: Sequence[bytes | np.ndarray]
) -> None:
    write_chunk = dataset.id.write_direct_chunk
    for corner, chunk in zip(corners, chunks, strict=True):
        write_chunk(corner, chunk)
