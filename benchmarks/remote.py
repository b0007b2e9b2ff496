"""Streams 4 GB through a cache of 0.5 GB, from a server on 127.0.0.1 that adds 30 ms a request.

Run `python -m benchmarks.remote [http] [gigabit] [s3] [mosaic]`. `gigabit` holds the server to
125 MB/s, `s3` needs moto and s3fs, and `mosaic` installs Mosaic Streaming in its own environment.
`python -m benchmarks.remote cpu` gives the CPU time that a gigabyte costs.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import logging
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from benchmarks import system
from benchmarks.turns import rate

FOLDER = Path(".bench/remote").resolve()
FILES, RECORDS_A_FILE, RECORD, BATCH, CAP_GB = 64, 25_000, (25, 25), 256, 0.5
RECORDS, CLASSES = FILES * RECORDS_A_FILE, 10
_PIECE_BYTES, _DOWNLOADS_AT_ONCE = 8 << 20, 16
_BLOCK_BYTES, _BLOCKS_AT_ONCE = 1 << 20, 64


def main() -> None:
    os.environ |= {"TFRA_CACHE_DIR": str(FOLDER / "cache"), "TFRA_CACHE_DISK_GB": f"{CAP_GB}"}
    logging.getLogger("tfra").setLevel(logging.ERROR)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    if sys.argv[1:] == ["cpu"]:
        return _print_cpu_time()
    _write_files(_paths())
    print("| reader | records/s | of a download | first batch, s | memory, MB | cache, MB | χ² |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for part in sys.argv[1:] or ("http", "gigabit", "s3", "mosaic"):
        with (
            _s3(_paths()) if part == "s3" else _http(125 if part == "gigabit" else np.inf) as (
                url,
                bytes_sent,
            )
        ):
            download = _download_rate(url)
            figures = _mosaic(url) if part == "mosaic" else _tfra(url)
            speed, first, memory, cache, chi = figures
            name = "Mosaic Streaming, HTTP" if part == "mosaic" else f"tfra, {part}"
            print(
                f"| {name} | {speed:,.0f} | {speed / download:.2f}× | {first:.1f} | "
                f"{memory / 1e6:,.0f} | {cache / 1e6:,.0f} | {chi:.2f} |",
                flush=True,
            )
            if part in ("http", "s3"):
                bound = _bound(url)
                name = f"{part}: fetching the blocks, beside an epoch from local files"
                print(f"| {name} | {bound:,.0f} | {bound / download:.2f}× | | | | |", flush=True)
            if part == "http":
                before = bytes_sent()
                _tfra(url, skipped=RECORDS // BATCH * 9 // 10)
                share = (bytes_sent() - before) / sum(each.stat().st_size for each in _paths())
                print(f"| resuming for the last 10% fetches {share:.1%} of the bytes | | | | | | |")


def _print_cpu_time() -> None:
    """Of this process alone, since each server is another."""
    from tfra import HDF5Dataset

    _write_files(paths := _paths()[: FILES // 4])
    gigabytes = sum(path.stat().st_size for path in paths) / 1e9
    with _http() as (web, _), _s3(paths) as (bucket, _):
        for name, place in (("local", FOLDER / "site"), ("HTTP", web), ("S3", bucket)):
            seconds = []
            for _ in range(3):
                shutil.rmtree(FOLDER / "cache", ignore_errors=True)
                data = HDF5Dataset([f"{place}/{path.name}" for path in paths], ("x", "y"))
                start = time.process_time()
                for _ in data.block_shuffle(seed=0).batch(BATCH):
                    pass
                seconds.append((time.process_time() - start) / gigabytes)
                del data
            print(f"{name}: {np.median(seconds):.2f} CPU-seconds a gigabyte", flush=True)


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


_MOTO = """
import functools, logging, time
from moto.s3.models import FakeKey
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
logging.getLogger("werkzeug").setLevel(logging.ERROR)
# Or it would read the whole object from disk to serve each range.
FakeKey.value = property(functools.cache(FakeKey.value.fget), FakeKey.value.fset)
moto = DomainDispatcherApplication(create_backend_app)
server = make_server("127.0.0.1", 0, lambda *each: time.sleep(0.03) or moto(*each), threaded=True)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
"""


@contextlib.contextmanager
def _s3(paths: list[Path]) -> Iterator[tuple[str, Any]]:
    with _server("-c", _MOTO) as (endpoint, _):
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        fsspec.config.conf["s3"] = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
        fsspec.config.conf["s3"]["config_kwargs"] = {"max_pool_connections": _BLOCKS_AT_ONCE}
        (bucket := fsspec.filesystem("s3")).mkdir("records")
        for path in paths:
            bucket.pipe_file(f"records/{path.name}", path.read_bytes())
        yield "s3://records", None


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


def _bound(url: str) -> float:
    """The two halves of the work in two processes, neither of which waits for the other."""
    from tfra import HDF5Dataset

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        other.submit(_fetch_blocks, url, fsspec.config.conf, 1).result()
        start = time.perf_counter()
        fetched = other.submit(_fetch_blocks, url, fsspec.config.conf, None)
        rate(HDF5Dataset(_paths(), ("x", "y")).block_shuffle(seed=0).batch(BATCH))
        fetched.result()
        return RECORDS / (time.perf_counter() - start)


def _fetch_blocks(url: str, configuration: Any, count: int | None) -> None:
    """Into a file of the cache's size, with no checksum."""
    fsspec.config.conf.update(configuration)
    filesystem, size = fsspec.core.url_to_fs(url)[0], _paths()[0].stat().st_size
    blocks = itertools.product(range(0, size, _BLOCK_BYTES), _paths())
    numbered = enumerate(itertools.islice(blocks, count))

    def fetch(file: int) -> None:
        for number, (start, path) in numbered:
            end = min(size, start + _BLOCK_BYTES)
            block = filesystem.cat_file(f"{url}/{path.name}", start=start, end=end)
            os.pwrite(file, block, number * _BLOCK_BYTES % int(CAP_GB * 1e9))

    with tempfile.TemporaryFile(dir=FOLDER) as file, ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
        list(pool.map(fetch, [file.fileno()] * _BLOCKS_AT_ONCE))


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


def _mosaic(url: str) -> list[float]:
    python = FOLDER / "mosaic" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True, timeout=100)
        packages = ["mosaicml-streaming", "fsspec", "psutil"]
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True, timeout=1800)
    command = [python, "-m", "benchmarks.readers.mosaic", url]
    return json.loads(subprocess.check_output(command, timeout=3600).splitlines()[-1])


if __name__ == "__main__":
    main()
