"""What the disk can do with no reader in the way."""

from __future__ import annotations

import json
import mmap
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.system import evict
from benchmarks.workloads import Store

_QUEUE_DEPTH = 64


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
