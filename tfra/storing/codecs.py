"""Compress a chunk as HDF5's filter would, but outside libhdf5 and its global lock."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import deflate
import hdf5plugin
import lz4.block
import zstandard

GZIP_LEVEL = 4
ZSTD_LEVEL = 3


class Codec(NamedTuple):
    filter_options: Mapping[str, Any]  # For h5py's create_dataset.
    compress_each: Callable[[Iterable[memoryview]], list[bytes]]


def _gzip(chunks: Iterable[memoryview]) -> list[bytes]:
    return [bytes(deflate.zlib_compress(chunk, GZIP_LEVEL)) for chunk in chunks]


def _zstd(chunks: Iterable[memoryview]) -> list[bytes]:
    return list(map(zstandard.ZstdCompressor(ZSTD_LEVEL).compress, chunks))


def _lz4(chunks: Iterable[memoryview]) -> list[bytes]:
    def framed(chunk: memoryview) -> bytes:
        # The filter's frame: chunk size, block size, and the size of the one block. A block as
        # long as the chunk counts as not compressed.
        block = min(bytes(chunk), lz4.block.compress(chunk, store_size=False), key=len)
        return struct.pack(">QII", len(chunk), len(chunk), len(block)) + block

    return list(map(framed, chunks))


CODECS = {
    "gzip": Codec({"compression": "gzip", "compression_opts": GZIP_LEVEL}, _gzip),
    "zstd": Codec(hdf5plugin.Zstd(ZSTD_LEVEL), _zstd),
    "lz4": Codec(hdf5plugin.LZ4(), _lz4),
}


def codec_named(compression: str | None) -> Codec | None:
    if compression not in (None, *CODECS):
        raise ValueError(f'compression is {compression!r}. Use None, "gzip", "zstd" or "lz4".')
    return None if compression is None else CODECS[compression]
