"""Shuffling data that is larger than memory, with and without staging.

Run `python -m benchmarks.storage [large] [cold]`. Both limit the process
to 2 GB through a memory cgroup, which takes root, and `cold` needs fio.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import tfra
from benchmarks import limits, system
from benchmarks.turns import HEADING, by_turns, rate, report
from tfra.common import machine

FOLDER = Path(".bench/storage").resolve()
_RECORD, _MEMORY_BYTES = (25, 25), 2 * 10**9


def main() -> None:
    os.environ["TFRA_CACHE_DIR"] = str(FOLDER / "cache")
    logging.getLogger("tfra").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "A shuffled read will decode")
    print(HEADING)
    for part in sys.argv[1:] or _PARTS:
        _PARTS[part]()


def stored(name: str, records: int, shape: Any = _RECORD, dtype: str = "f4", **layout: Any) -> Path:
    """`y` counts the records, and `x` has the same 50,000 over and over."""
    path = FOLDER / f"{name.replace(' ', '-')}-{records}.h5"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        step = min(50_000, 10**8 // int(np.prod(shape)))
        noise = np.random.default_rng(0).standard_normal((step, *shape), np.float32)
        values = (np.round(noise * 64) / 64).astype(dtype)
        with h5py.File(path.with_suffix(".partial"), "w", rdcc_nbytes=1 << 28) as file:
            file["y"] = np.arange(records)
            x = file.create_dataset("x", (records, *shape), dtype, **layout)
            for start in range(0, records, step):
                x[start : start + step] = values[: records - start]
        path.with_suffix(".partial").rename(path)
    return path


def _epoch(path: Path, order: str, seconds: float = np.inf, cold: bool = False) -> float:
    """Of a dataset that is made anew, as in a new run."""
    gc.collect()
    if cold:
        system.evict([path])
    data = tfra.HDF5Dataset(path, ("x", "y"), stage="auto" if order == "shuffle" else False)
    return rate((getattr(data, order)() if order else data).batch(256), seconds)


def _first_epoch(path: Path, cold: bool) -> float:
    gc.collect()
    shutil.rmtree(FOLDER / "cache" / "staged", ignore_errors=True)
    return _epoch(path, "shuffle", cold=cold)


def _staging(case: str, path: Path, plain: Path, cold: bool, turns: int, seconds: float) -> None:
    with h5py.File(plain) as file:
        os.environ["TFRA_CACHE_MB"] = str(min(file["x"].nbytes // 8, _MEMORY_BYTES // 8) >> 20)
    in_order = functools.partial(_epoch, path, "", cold=cold)
    first, ordered = by_turns(lambda: _first_epoch(path, cold), in_order, turns=turns)
    report(f"{case}: first shuffled epoch", "a pass in order", first, ordered, 0.5)
    later = (functools.partial(_epoch, each, "shuffle", seconds) for each in (path, plain))
    staged, shuffled = by_turns(*later, turns=turns + 2)
    report(f"{case}: later runs", "a plain local file", staged, shuffled, 0.8)


def _large() -> None:
    path = stored("gzip", 2_000_000, compression="gzip", chunks=(400, *_RECORD))
    plain = stored("plain", 2_000_000)
    with _little_memory():
        _staging("gzip, 2.5× the memory", path, plain, True, 1, 10)


def _cold() -> None:
    for case, path, batch in (
        ("2.5 KB records", stored("plain", 8_000_000), 256),
        ("150 KB images", stored("images", 130_000, (224, 224, 3), "u1"), 64),
    ):
        with _little_memory():
            data = tfra.HDF5Dataset(path, ("x", "y"))
            batches = iter(data.shuffle().repeat().batch(batch))
            rate(batches, 5)
            size = data[0][0].numpy().nbytes
            rates = by_turns(
                functools.partial(rate, batches, 10),
                functools.partial(limits.fio, path, size + -size % 512, 10),
                turns=3,
            )
        report(f"{case}, 10× the memory", "fio", *rates, 0.8)


@contextlib.contextmanager
def _little_memory() -> Iterator[None]:
    """The limit counts the page cache too."""
    system.evict(FOLDER.glob("*.h5"))
    groups = (line.split(":", 2) for line in machine.OWN_GROUPS.read_text().splitlines())
    controller, name = max((each[1:] for each in groups), key=lambda each: each[0] == "memory")
    home = machine.GROUPS / controller / name.lstrip("/")
    (own := home / "tfra-benchmark").mkdir()
    try:
        (own / ("memory.limit_in_bytes" if controller else "memory.max")).write_text(
            f"{_MEMORY_BYTES}"
        )
        (own / "cgroup.procs").write_text(f"{os.getpid()}")
        machine.memory.cache_clear()
        yield
    finally:
        (home / "cgroup.procs").write_text(f"{os.getpid()}")
        own.rmdir()
        machine.memory.cache_clear()


_PARTS = {"large": _large, "cold": _cold}

if __name__ == "__main__":
    main()
