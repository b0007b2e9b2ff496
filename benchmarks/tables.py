"""Parquet and Hugging Face's datasets, fully shuffled, beside HDF5 and `to_tf_dataset`.

Run `python -m benchmarks.tables [rates] [scale]`.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfra
from benchmarks.system import PeakMemory
from benchmarks.turns import HEADING, by_turns, rate, report

ROOT = Path(".bench/tables")
CACHE = ROOT / "cache"
ROWS, BATCH, SECONDS = 1_000_000, 256, 3
NUMBERS, TOKENS = "17 numbers", "128 token ids"


def columns_of(kind: str, rows: int, seed: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    if kind == TOKENS:
        return {"tokens": random.integers(0, 30_000, (rows, 128), np.int32)}
    columns = {f"x{n}": random.random(rows, np.float32) for n in range(16)}
    return columns | {"label": random.integers(0, 2, rows)}


def as_arrow(columns: dict[str, np.ndarray]) -> pa.Table:
    """With lists of no fixed size, as tokenizers leave them."""
    arrays = {}
    for name, values in columns.items():
        arrays[name] = pa.array(values.ravel())
        if values.ndim == 2:
            offsets = np.arange(0, values.size + 1, values.shape[1], np.int32)
            arrays[name] = pa.ListArray.from_arrays(offsets, arrays[name])
    return pa.table(arrays)


def parquet_file(kind: str, rows: int, group_rows: int = 100_000) -> Path:
    path = ROOT / f"{kind}-{rows}-{group_rows}.parquet"
    if not path.exists():
        tables = (as_arrow(columns_of(kind, group_rows, n)) for n in range(rows // group_rows))
        first, unfinished = next(tables), path.with_suffix(".part")
        with pq.ParquetWriter(unfinished, first.schema) as writer:
            writer.write_table(first, group_rows)
            for table in tables:
                writer.write_table(table, group_rows)
        unfinished.rename(path)
    return path


def hdf5_file(kind: str) -> Path:
    """The same rows. Two short lists come first, so that its lists vary in length too."""
    path = ROOT / f"{kind}.h5"
    if not path.exists():
        with tfra.Writer(path) as writer:
            if kind == TOKENS:
                writer.extend({"tokens": [np.zeros(1, np.int32), np.zeros(2, np.int32)]})
            for seed in range(ROWS // 100_000):
                writer.extend(columns_of(kind, 100_000, seed))
    return path


def first_epoch(make: Callable[[], Any]) -> Callable[[], float]:
    """With the opening, and with an empty disk cache."""

    def measure() -> float:
        shutil.rmtree(CACHE, ignore_errors=True)
        start = time.perf_counter()
        rate(make())
        return ROWS / (time.perf_counter() - start)

    return measure


def rates_of(kind: str) -> None:
    import datasets

    parquet, hdf5 = parquet_file(kind, ROWS), hdf5_file(kind)

    def ours() -> Any:
        return tfra.ParquetDataset(parquet).shuffle().batch(BATCH)

    def as_hdf5() -> Any:
        names = {name: name for name in pq.read_schema(parquet).names}
        return tfra.HDF5Dataset(hdf5, names).shuffle().batch(BATCH)

    firsts = by_turns(first_epoch(ours), first_epoch(as_hdf5), turns=3)
    report(f"{kind}, first epoch", "tfra on HDF5", *firsts, 0.5)
    table = datasets.Dataset.from_parquet(str(parquet), cache_dir=str(ROOT / "hugging-face"))
    sides = [
        ours(),
        as_hdf5(),
        tfra.from_indexable(table.with_format("numpy")).shuffle().batch(BATCH),
        *(table.to_tf_dataset(BATCH, shuffle=True, prefetch=ahead) for ahead in (True, False)),
    ]
    rate(sides[0])
    measures = [lambda side=side: rate(side, SECONDS) for side in sides]
    staged, of_hdf5, of_arrow, *theirs = by_turns(*measures, turns=3)
    report(f"{kind}, later epochs", "tfra on HDF5", staged, of_hdf5, 0.8)
    report(f"{kind}, later epochs", "`to_tf_dataset`", staged, max(theirs), 20)
    report(f"{kind}, by `from_indexable`", "`to_tf_dataset`", of_arrow, max(theirs), None)


def rates() -> None:
    print(HEADING)
    for kind in (NUMBERS, TOKENS):
        rates_of(kind)


def scale() -> None:
    """Each in a process of its own."""
    sizes = [(kind, rows, 100_000) for kind in (NUMBERS, TOKENS) for rows in (ROWS, 10 * ROWS)]
    for kind, rows, group_rows in [*sizes, (NUMBERS, 10 * ROWS, 10 * ROWS)]:
        shutil.rmtree(CACHE, ignore_errors=True)
        path = parquet_file(kind, rows, group_rows)
        print(f"{rows:,} rows of {kind}, in row groups of {group_rows:,}:", end=" ", flush=True)
        command = [sys.executable, "-m", "benchmarks.tables", "--start-of", str(path)]
        subprocess.run(command, check=True, timeout=1200)


def print_start(path: str) -> None:
    rate(tfra.Dataset.range(9).shuffle().batch(3))  # which loads TensorFlow
    with PeakMemory() as memory:
        start = time.perf_counter()
        batches = iter(tfra.ParquetDataset(path).shuffle().batch(BATCH))
        next(batches)
        seconds = time.perf_counter() - start
        rate(batches, SECONDS)
    print(f"the first batch comes after {seconds:.1f} s, in {memory.bytes / 1e6:,.0f} MB.")


def main() -> None:
    ROOT.mkdir(parents=True, exist_ok=True)
    os.environ.update(TFRA_CACHE_DIR=str(CACHE.resolve()), HF_HUB_OFFLINE="1")
    if sys.argv[1:2] == ["--start-of"]:
        return print_start(sys.argv[2])
    for part in (rates, scale):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
    shutil.rmtree(CACHE, ignore_errors=True)


if __name__ == "__main__":
    main()
