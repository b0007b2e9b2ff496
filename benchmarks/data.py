"""Makes a workload's HDF5 file, from which every other format is copied."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks.checks import CHECKSUMS
from benchmarks.workloads import Data, Store

_BLOCK_BYTES = 64 << 20


def write(store: Store, folder: Path) -> None:
    """Writes the records, and beside them what the checks compare a reader's output with."""
    data, count = store.data, store.records
    rng = np.random.default_rng(0)
    checksums = []
    with h5py.File(folder / store.hdf5.name, "w", rdcc_nbytes=1 << 30) as file:
        file["y"] = np.arange(count)
        column = file.create_dataset("x", **_layout(data, count))
        for start, stop in _blocks(data, count):
            if data.jpeg:
                block = [_jpeg(data, rng) for _ in range(start, stop)]
                for index, encoded in enumerate(block, start):
                    column[index] = encoded
            else:
                column[start:stop] = block = _arrays(data, stop - start, rng)
            checksums.extend(map(zlib.crc32, block))
    np.save(folder / CHECKSUMS, np.array(checksums, np.uint32))


def stored_records(store: Store) -> Iterator[tuple[np.ndarray, int]]:
    """Every `(x, y)` of the HDF5 file, in order."""
    with h5py.File(store.hdf5) as file:
        for start, stop in _blocks(store.data, store.records):
            yield from zip(file["x"][start:stop], file["y"][start:stop].tolist(), strict=True)


def _blocks(data: Data, count: int) -> Iterator[tuple[int, int]]:
    step = _BLOCK_BYTES // data.record_bytes
    return ((start, min(start + step, count)) for start in range(0, count, step))


def _layout(data: Data, count: int) -> dict[str, Any]:
    if data.jpeg:
        return {"shape": (count,), "dtype": h5py.vlen_dtype(np.uint8)}
    return {"shape": (count, *data.shape), "dtype": data.dtype}


def _arrays(data: Data, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.round(rng.standard_normal((count, *data.shape), np.float32) * 64) / 64


def _jpeg(data: Data, rng: np.random.Generator) -> np.ndarray:
    """Coloured tiles under noise of a random strength, which makes the length vary."""
    import simplejpeg  # Only the main environment makes data.

    height, width, _ = data.shape
    tiles = rng.integers(0, 192, (8, 8, 3), np.uint8)
    image = tiles.repeat(height // 8, axis=0).repeat(width // 8, axis=1)
    image += rng.integers(0, rng.integers(10, 48), (height, width, 1), np.uint8)
    encoded = simplejpeg.encode_jpeg(image, quality=85, colorsubsampling="420")
    return np.frombuffer(encoded, np.uint8)
