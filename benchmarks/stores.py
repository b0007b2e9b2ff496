"""Single cells, Zarr, and a sequence in processes, each beside what people use today.

Run `python -m benchmarks.stores [cells] [zarr] [processes]`. `cells` installs annbatch in its
own environment, which needs `python3.12`.
"""

from __future__ import annotations

import functools
import logging
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata
import keras
import numpy as np
import pandas as pd
import scipy.sparse
import zarr

import tfra
from benchmarks import system
from benchmarks.turns import HEADING, by_turns, rate, report

FOLDER = Path(".bench/stores").resolve()
_CELLS, _GENES, _COUNTED, _BATCH = 200_000, 20_000, 1000, 256


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ["TFRA_CACHE_DIR"] = str(FOLDER / "cache")
    logging.getLogger("tfra").setLevel(logging.ERROR)
    print(HEADING)
    for part in sys.argv[1:] or _PARTS:
        _PARTS[part]()


@functools.cache
def _made_cells() -> anndata.AnnData:
    """Each cell has one count in each stretch of 20 genes."""
    rng, step = np.random.default_rng(0), _GENES // _COUNTED
    genes = rng.integers(0, step, (_CELLS, _COUNTED), np.int32) + np.arange(
        0, _GENES, step, np.int32
    )
    counts = rng.integers(1, 9, genes.size, np.int8).astype(np.float32)
    matrix = scipy.sparse.csr_matrix(
        (counts, genes.ravel(), np.arange(0, genes.size + 1, _COUNTED)), (_CELLS, _GENES)
    )
    return anndata.AnnData(matrix, pd.DataFrame({"y": np.arange(_CELLS)}, map(str, range(_CELLS))))


def _backed(path: Path) -> Iterator[Any]:
    cells = anndata.read_h5ad(path, backed="r")
    for rows in np.array_split(np.random.permutation(_CELLS), _CELLS // _BATCH):
        yield cells.X[np.sort(rows)].toarray(), rows


def _annbatch(cells: Path) -> float:
    if not (python := FOLDER / "annbatch" / "bin" / "python").exists():
        subprocess.run(["python3.12", "-m", "venv", python.parents[1]], check=True, timeout=100)
        command: list[Any] = [python, "-m", "pip", "install", "-q", "annbatch[zarrs]"]
        subprocess.run(command, check=True, timeout=1800)
    command = [python, "-m", "benchmarks.readers.annbatch", cells]
    return float(subprocess.check_output(command, timeout=1800))


def _cells() -> None:
    for compression in (None, "gzip"):
        name = compression or "plain"
        if not (path := FOLDER / f"cells-{name}.h5ad").exists():
            _made_cells().write_h5ad(
                path, compression=compression, compression_opts=compression and 1
            )
        system.preload([path])
        batches = tfra.HDF5Dataset(path, ("X", "obs/y")).shuffle().batch(_BATCH)
        first = rate(batches)
        ours, backed = by_turns(
            functools.partial(rate, batches, 3), lambda p=path: rate(_backed(p), 3), turns=3
        )
        report(f"single cells, {name}: first epoch", "backed AnnData", first, backed, 10)
        report(f"single cells, {name}: later epochs", "backed AnnData", ours, backed, 10)
    report("single cells, gzip: later epochs", "annbatch", ours, _annbatch(path), None)


def _zarr() -> None:
    store = zarr.open(
        FOLDER / "records.zarr", mode="w", shape=(100_000, 25, 25), chunks=(400, 25, 25), dtype="f4"
    )
    store[:] = np.round(np.random.default_rng(0).standard_normal(store.shape, np.float32) * 64)

    class OneByOne:
        def __len__(self) -> int:
            return store.shape[0]

        def __getitem__(self, index: int) -> np.ndarray:
            return store[index]

    def first_epoch(items: Any, seconds: float) -> float:
        return rate(tfra.from_indexable(items).enumerate().shuffle().batch(_BATCH), seconds)

    rates = by_turns(
        lambda: first_epoch(store, np.inf), lambda: first_epoch(OneByOne(), 3), turns=3
    )
    report("Zarr, 400 records a chunk: first epoch", "a call a record", *rates, 10)


class _Busy(keras.utils.PyDataset):
    def __len__(self) -> int:
        return 100

    def __getitem__(self, index: int) -> Any:
        return np.zeros((32, 8)), np.full(32, sum(n * n for n in range(500_000)))


def _processes() -> None:
    both = (
        tfra.from_sequence(_Busy(workers=2, use_multiprocessing=each)) for each in (True, False)
    )
    with multiprocessing.get_context("fork").Pool(2) as pool:
        ours, threads, limit = by_turns(
            *(functools.partial(rate, each) for each in both),
            lambda: rate(pool.imap(_Busy().__getitem__, range(len(_Busy())))),
        )
    case = "pure Python in `__getitem__`, two processes"
    report(case, "two threads", ours, threads, 1.6)
    report(case, "a bare pool of two", ours, limit, None)


_PARTS = {"cells": _cells, "zarr": _zarr, "processes": _processes}

if __name__ == "__main__":
    main()
