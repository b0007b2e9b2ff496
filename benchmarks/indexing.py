"""How fast lines, CSV rows and TFRecords are indexed, and in how much memory.

The peer is tf.data reading the same file in batches, which is how it would count the records.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from benchmarks.system import hardware
from benchmarks.turns import by_turns
from tfra.native import library
from tfra.sources.csv_rows import Syntax, index_rows
from tfra.sources.text import index_lines
from tfra.sources.tfrecord_index import index_tfrecords
from tfra.storage.files import resolve

_PEER_RECORDS = 200_000


class Case(NamedTuple):
    name: str
    content: bytes  # which the file repeats
    index: Callable[[Any], Any]
    peer: Callable[[str], tf.data.Dataset]


def cases(folder: Path) -> Iterator[Case]:
    def rows(files: Any) -> Any:
        return index_rows(files, Syntax(ord(","), True), False, library.load())

    def csv(path: str) -> tf.data.Dataset:
        return tf.data.experimental.CsvDataset(path, [tf.string], select_cols=[0])

    random = np.random.default_rng(0)
    lines = [b"w" * size + b"\n" for size in random.integers(0, 160, 10_000)]
    yield Case("lines of 80 bytes", b"".join(lines), index_lines, tf.data.TextLineDataset)
    table = (10 ** random.uniform(0, 5, (10_000, 12))).astype(int)
    for name, field in (("12 numbers", b"%d"), ("12 quoted numbers", b'"%d"')):
        content = b"".join(b",".join(field % n for n in row) + b"\r\n" for row in table)
        yield Case(f"CSV rows of {name}", content, rows, csv)
    with tf.io.TFRecordWriter(str(folder / "records")) as writer:
        for line in lines:
            writer.write(line)
    yield Case(
        "TFRecords of 80 bytes",
        (folder / "records").read_bytes(),
        lambda files: index_tfrecords(files, library.load()),
        tf.data.TFRecordDataset,
    )


def measure(case: Case, path: Path) -> str:
    def index() -> int:
        with tempfile.TemporaryDirectory(dir=path.parent) as os.environ["TFRA_CACHE_DIR"]:
            return case.index(resolve(path)).meta["lengths"][0]

    def count() -> int:
        batches = case.peer(str(path)).take(_PEER_RECORDS).batch(4096)
        return sum(len(tf.nest.flatten(batch)[0]) for batch in batches)

    def rate(run: Callable[[], int]) -> float:
        start = time.perf_counter()
        return run() / (time.perf_counter() - start)

    ours, theirs = by_turns(lambda: rate(index), lambda: rate(count), turns=3)
    tracemalloc.start()
    records = index()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    speed = ours * path.stat().st_size / records / 1e6
    return f"| {case.name} | {speed:,.0f} | {ours / theirs:,.0f}× | {peak / records:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    size = parser.parse_args().megabytes * 10**6
    with tempfile.TemporaryDirectory() as folder:
        print(hardware(Path(folder)))
        print("| file | MB/s | against tf.data | bytes reserved a record |\n|---|---:|---:|---:|")
        for case in cases(Path(folder)):
            with (path := Path(folder, "data")).open("wb") as file:
                file.writelines([case.content] * (size // len(case.content) + 1))
                os.fsync(file.fileno())
            print(measure(case, path), flush=True)


if __name__ == "__main__":
    main()
