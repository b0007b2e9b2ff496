"""What the machine can do with no reader in the way: random reads alone, and decoding alone."""

from __future__ import annotations

import json
import mmap
import multiprocessing
import subprocess
import time
from pathlib import Path
from typing import Any

import deflate
import h5py
import zstandard

from benchmarks.system import CORES, evict
from benchmarks.workloads import Store

_QUEUE_DEPTH = 64
_CHUNKS_DECODED = 10_000


def random_reads(store: Store, seconds: float) -> dict[str, Any]:
    """fio's direct reads of the HDF5 file, each the size of a record rounded up to whole pages."""
    block = -(-store.data.record_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
    return {
        "rate": fio(store.hdf5, block, seconds),
        "setup": f"{block // 1024} KiB blocks, queue depth {_QUEUE_DEPTH}",
    }


def fio(path: Path, block: int, seconds: float) -> float:
    evict([path])
    options = {
        "name": "random",
        "filename": path.name,
        "rw": "randread",
        "bs": block,
        "ioengine": "libaio",
        "iodepth": _QUEUE_DEPTH,
        "direct": 1,
        "time_based": 1,
        "runtime": f"{round(seconds * 1000)}ms",
        "output-format": "json",
    }
    command = ["fio", "--readonly", *(f"--{name}={value}" for name, value in options.items())]
    report = json.loads(subprocess.check_output(command, cwd=path.parent, timeout=seconds + 60))
    return report["jobs"][0]["read"]["iops"]


def decoding(store: Store, seconds: float) -> dict[str, Any]:
    """The codec on chunks in memory, a process on each core. Bytes are not even unshuffled."""
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        rates = pool.starmap(_decode, [(store, seconds, core) for core in range(CORES)])
    codec = "libdeflate" if store.data.compression == "gzip" else "libzstd"
    return {"rate": sum(rates), "setup": f"{codec}, {CORES} processes"}


def _decode(store: Store, seconds: float, first: int) -> float:
    size = store.data.record_bytes
    with h5py.File(store.hdf5) as file:
        column = file["x"].id
        indices = range(first, store.records, CORES)[:_CHUNKS_DECODED]
        chunks = [column.read_direct_chunk((index, 0, 0))[1] for index in indices]
    gzip = store.data.compression == "gzip"
    decode = deflate.zlib_decompress if gzip else zstandard.ZstdDecompressor().decompress
    decoded, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        decoded += sum(len(decode(chunk, size)) for chunk in chunks)
    return decoded / size / elapsed
