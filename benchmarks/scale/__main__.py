"""Checks that time and memory stay flat as a file grows."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from benchmarks import system
from benchmarks.scale import probes
from examples import fifty_million


class Figure(NamedTuple):
    title: str
    value: float
    unit: str
    limit: float | None = None

    def __str__(self) -> str:
        verdict = " | "
        if self.limit is not None:
            met = "yes" if self.value <= self.limit else "**no**"
            verdict = f"≤ {self.limit:g}{self.unit} | {met}"
        digits = 2 if self.unit == " s" else 0
        return f"| {self.title} | {self.value:,.{digits}f}{self.unit} | {verdict} |"


class Files:
    """The files that were given, or else new ones in `folder`, written on first use."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self._options, self._folder = options, folder
        self._records = _length(options.file) if options.file else options.records

    @cached_property
    def large(self) -> Path:
        return self._options.file or self._arrays("large.h5", self._records)

    @cached_property
    def small(self) -> Path:
        return self._options.small_file or self._arrays("small.h5", self._records // 10)

    def _arrays(self, name: str, records: int) -> Path:
        fifty_million.write(self._folder / name, records)
        return self._folder / name


def startup(files: Files, options: argparse.Namespace) -> Iterator[Figure]:
    for path in (files.small, files.large):
        seconds, memory = _in_fresh_process(probes.startup, path)
        size = f"{_length(path):,} records"
        yield Figure(f"Open and first batch, cold, {size}", seconds, " s", 1)
        yield Figure(f"Anonymous memory above TensorFlow's, {size}", memory / 1e6, " MB", 300)


def resume(files: Files, options: argparse.Namespace) -> Iterator[Figure]:
    position = _length(files.large) - 1000
    seconds = _in_fresh_process(probes.resume, files.large, position)
    yield Figure(f"Open and resume at record {position:,}, cold", seconds, " s", 1)


def balance(files: Files, options: argparse.Namespace) -> Iterator[Figure]:
    seconds, memory = _in_fresh_process(probes.balance, files.large)
    title = f"`balance` on {_length(files.large):,} labels"
    yield Figure(f"{title}, cold, to the first batch", seconds, " s", 30)
    yield Figure(f"{title}, peak anonymous memory", memory / 1e6, " MB", 1000)


PARTS = {part.__name__: part for part in (startup, resume, balance)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    add(
        "--records",
        type=int,
        default=50_000_000,
        help="in the large file; a tenth in the small one",
    )
    add("--file", type=Path, help="an existing large file, with columns x and y")
    add("--small-file", type=Path, help="an existing smaller one, for startup")
    add("--dir", type=Path, default=Path(".bench"), help="for new files, which are deleted after")
    options = parser.parse_args()
    if options.records < 10_000:
        parser.error("--records must be at least 10000")
    for path in (options.file, options.small_file):
        if path and not h5py.is_hdf5(path):
            parser.error(f"{path} is not an HDF5 file")

    options.dir.mkdir(parents=True, exist_ok=True)
    figures = []
    with tempfile.TemporaryDirectory(prefix="scale-", dir=options.dir) as scratch:
        os.environ["TFRA_CACHE_DIR"] = str(Path(scratch, "index-cache").resolve())
        files = Files(options, Path(scratch))
        for name in options.only:
            for figure in PARTS[name](files, options):
                print(figure, flush=True)
                figures.append(figure)
    print(f"\nMeasured on {system.hardware((options.file or options.dir).resolve())}.\n")
    print("| case | measured | target | met |", "| --- | ---: | ---: | --- |", *figures, sep="\n")


def _length(path: Path) -> int:
    with h5py.File(path) as file:
        return len(file["x"])


def _in_fresh_process(probe: Callable[..., Any], *arguments: Any) -> Any:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, initializer=probes.start_tensorflow) as pool:
        return pool.submit(probe, *arguments).result()


if __name__ == "__main__":
    main()
