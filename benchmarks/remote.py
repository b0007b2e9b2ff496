"""Streams 4 GB through a cache of 0.5 GB, from a server on 127.0.0.1 that adds 30 ms a request.

Run `python -m benchmarks.remote [http] [gigabit]`. `gigabit` holds the server to 125 MB/s.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from benchmarks import system

FOLDER = Path(".bench/remote").resolve()
FILES, RECORDS_A_FILE, RECORD, BATCH, CAP_GB = 64, 25_000, (25, 25), 256, 0.5
RECORDS, CLASSES = FILES * RECORDS_A_FILE, 10
_PIECE_BYTES, _DOWNLOADS_AT_ONCE = 8 << 20, 16


def main() -> None:
    os.environ |= {"TFRA_CACHE_DIR": str(FOLDER / "cache"), "TFRA_CACHE_DISK_GB": f"{CAP_GB}"}
    logging.getLogger("tfra").setLevel(logging.ERROR)
    _write_files(_paths())
    print("| link | records/s | of a download | first batch, s | memory, MB | cache, MB | χ² |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for part in sys.argv[1:] or ("http", "gigabit"):
        with _http(125 if part == "gigabit" else np.inf) as (url, bytes_sent):
            download = _download_rate(url)
            speed, first, memory, cache, chi = _tfra(url)
            print(
                f"| {part} | {speed:,.0f} | {speed / download:.2f}× | {first:.1f} | "
                f"{memory / 1e6:,.0f} | {cache / 1e6:,.0f} | {chi:.2f} |",
                flush=True,
            )
            if part == "http":
                before = bytes_sent()
                _tfra(url, skipped=RECORDS // BATCH * 9 // 10)
                share = (bytes_sent() - before) / sum(path.stat().st_size for path in _paths())
                print(f"| resuming for the last 10% fetches {share:.1%} of the bytes | | | | | | |")


def _paths() -> list[Path]:
    return [FOLDER / "site" / f"{number:02}.h5" for number in range(FILES)]


def _write_files(paths: list[Path]) -> None:
    import h5py

    x = np.random.default_rng(0).random((RECORDS_A_FILE, *RECORD), np.float32)
    (FOLDER / "site").mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        if not path.exists():
            with h5py.File(path, "w") as file:
                file["x"], file["y"] = x, number * RECORDS_A_FILE + np.arange(RECORDS_A_FILE)
    system.preload(paths)


@contextlib.contextmanager
def _server(*arguments: Any) -> Iterator[tuple[str, Callable[[], int]]]:
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *arguments], **pipes) as server:

        def ask() -> int:
            print(file=server.stdin, flush=True)
            return int(server.stdout.readline())

        try:
            yield server.stdout.readline().strip(), ask
        finally:
            server.kill()


def _http(megabytes_a_second: float = np.inf) -> Any:
    return _server("examples/range_server.py", FOLDER / "site", "30", f"{megabytes_a_second}")


def _download_rate(url: str) -> float:
    """Of all the files to nowhere, whole or in pieces, whichever is faster."""
    filesystem = fsspec.core.url_to_fs(url)[0]
    size, rates = _paths()[0].stat().st_size, []

    def fetch(path: Path, start: int, step: int) -> None:
        filesystem.cat_file(f"{url}/{path.name}", start=start, end=min(size, start + step))

    for step in (_PIECE_BYTES, size):
        start, pieces = (
            time.perf_counter(),
            itertools.product(_paths(), range(0, size, step), [step]),
        )
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            list(pool.map(fetch, *zip(*pieces, strict=True)))
        rates.append(RECORDS / (time.perf_counter() - start))
    return max(rates)


def measured(open_labels: Callable[[], Iterable[Any]], cache: Path, count: int) -> list[float]:
    """The rate, the time to the first batch, the memory, the cache's peak, and χ² of 10 classes."""
    shutil.rmtree(cache, ignore_errors=True)
    sizes, done, labels, times = [0], threading.Event(), [], [time.perf_counter()]

    def watch() -> None:
        while not done.wait(0.5):
            with contextlib.suppress(OSError):
                sizes.append(sum(each.stat().st_size for each in cache.rglob("*")))

    threading.Thread(target=watch, daemon=True).start()
    with system.PeakMemory() as memory:
        for y in (batches := open_labels()):
            labels.append(np.asarray(y))
            times.append(time.perf_counter())
    del batches  # only now, so that the memory of its workers counts
    done.set()
    if len(np.unique(np.concatenate(labels))) != count:
        raise RuntimeError("The epoch did not hold every record once.")
    counts = np.array([np.bincount(y * CLASSES // RECORDS, minlength=CLASSES) for y in labels[:-1]])
    chi = ((counts - BATCH / CLASSES) ** 2).sum(1).mean() * CLASSES / BATCH / (CLASSES - 1)
    return [count / (times[-1] - times[0]), times[1] - times[0], memory.bytes, max(sizes), chi]


def _tfra(url: str, skipped: int = 0) -> list[float]:
    from tfra import HDF5Dataset

    def labels() -> Iterator[Any]:
        batches = HDF5Dataset(f"{url}/*.h5", ("x", "y")).block_shuffle(seed=0).batch(BATCH)
        return (y for _, y in batches.skip(skipped))

    return measured(labels, FOLDER / "cache", RECORDS - skipped * BATCH)


if __name__ == "__main__":
    main()
