"""What a plan costs: `ds[i]` beside h5py, and the first batch of very large plans.

Run `python -m benchmarks.plans`.
"""

from __future__ import annotations

import functools
import gc
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf

import tfra

_RECORDS, _LOOKS, _TURNS, _DATASETS = 100_000, 200, 15, 1000
_SERIES = 10_000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "records.h5")
        with h5py.File(path, "w") as file:
            file["x"] = np.random.default_rng(0).random((_RECORDS, 25, 25), np.float32)
            file["y"] = np.arange(_RECORDS)
        _indexing(path)
        _first_batches(Path(folder))
        _windows(Path(folder))


def _indexing(path: Path) -> None:
    data = tfra.HDF5Dataset(path, ("x", "y"))
    columns = tfra.zip(tfra.HDF5Dataset(path, "x"), tfra.HDF5Dataset(path, "y"))
    train, validation = data.split([0.9, 0.1])
    pipelines = {
        "source": data,
        "shuffle": data.shuffle(),
        "split, shuffle, shard": train.shuffle(seed=0).shard(4, 1),
        "concatenate, shuffle": train.concatenate(validation).shuffle(),
        "zip, shuffle": columns.shuffle(),
        "mix of two shuffled parts": tfra.mix([train.shuffle(), validation.shuffle()], [1, 1]),
        "balance": data.balance(np.arange(_RECORDS) % 5),
        "sliding_windows(8)": data.sliding_windows(8),
        "batch(32)": data.batch(32),
        "shuffle, batch(32)": data.shuffle().batch(32),
    }
    print("| `ds[i]` after | µs | h5py and `tf.constant`, µs | ratio (target ≤ 3) |")
    print("|---|---:|---:|---:|")
    with h5py.File(path) as file:
        x, y = file["x"], file["y"]
        for name, pipeline in pipelines.items():
            positions = np.random.default_rng(0).integers(0, len(pipeline), _LOOKS).tolist()
            rows = [_selection(pipeline[at][1].numpy()) for at in positions]
            ours, theirs = _by_turns(
                functools.partial(_each, pipeline.__getitem__, positions),
                functools.partial(_each, lambda at: (tf.constant(x[at]), tf.constant(y[at])), rows),
            )
            micro = 1e6 / _LOOKS
            print(f"| {name} | {ours * micro:.0f} | {theirs * micro:.0f} | {ours / theirs:.1f}× |")


def _selection(rows: np.ndarray) -> Any:
    """The quickest way to ask h5py for them."""
    if not rows.ndim:
        return int(rows)
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else np.sort(rows)


def _each(function: Callable[[Any], Any], arguments: list[Any]) -> None:
    for argument in arguments:
        function(argument)


def _by_turns(*jobs: Callable[[], Any]) -> list[float]:
    times = [[_seconds(job) for job in jobs] for _ in range(_TURNS)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def _seconds(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _first_batches(folder: Path) -> None:
    for number in range(_DATASETS):
        np.save(folder / f"{number}.npy", np.full((100, 16), number, np.float32))
    joins = {
        "concatenate": lambda parts: functools.reduce(tfra.Dataset.concatenate, parts).shuffle(),
        "mix": lambda parts: tfra.mix(parts, [1] * len(parts)),
        "zip": lambda parts: tfra.zip(*parts),
    }
    print(f"\n| {_DATASETS:,} shuffled files | join and first batch of 64, s (target ≤ 2) |")
    print("|---|---:|")
    for name, join in joins.items():
        parts = [tfra.NpyDataset(folder / f"{n}.npy").shuffle(seed=n) for n in range(_DATASETS)]
        gc.collect()
        seconds = _seconds(lambda join=join, parts=parts: next(iter(join(parts).batch(64))))
        print(f"| `{name}` | {seconds:.2f} |")


def _windows(folder: Path) -> None:
    for number in range(_SERIES):
        with h5py.File(folder / f"series-{number}.h5", "w") as file:
            file["x"] = np.zeros((60 + number % 40, 4), np.float32)
    data = tfra.HDF5Dataset(folder / "series-*.h5", "x")
    seconds = _seconds(
        lambda: next(iter(data.sliding_windows(48, within="file").shuffle().batch(64)))
    )
    print(f"\nWindows within {_SERIES:,} indexed files: first batch in {seconds:.2f} s (≤ 2).")


if __name__ == "__main__":
    main()
