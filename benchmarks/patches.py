"""Random patches of volumes and grids, beside h5py and TensorStore.

Run `python -m benchmarks.patches [small] [large] [grids] [uncached]`. The files are in the page
cache. All readers get the same chunks, the same gzip level and a cache of the same size.
"""

from __future__ import annotations

import collections
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import tensorstore as ts

import tfra
from benchmarks.turns import HEADING, by_turns, rate_after_the_start, report

_SECONDS, _GENERATOR_LOCK, _BATCHES_AHEAD = 0.7, 3, 3
_LEAST_BATCHES = 24  # or those that were read ahead would flatter a slow reader


class Case(NamedTuple):
    shape: tuple[int, ...]  # The first axis counts the records.
    chunks: tuple[int, ...]
    size: tuple[int, ...]
    batch: int
    cache_mb: int = 1024


_VOLUME = ((1, 256, 512, 512), (1, 64, 64, 64))
_CASES = {
    "small": Case(*_VOLUME, (32, 32, 32), 32),
    "large": Case(*_VOLUME, (128, 128, 128), 2),
    "grids": Case((64, 721, 1440), (1, 181, 360), (128, 128), 64),
    "uncached": Case(*_VOLUME, (32, 32, 32), 32, cache_mb=64),
}


def main() -> None:
    print(HEADING)
    Path(".bench").mkdir(exist_ok=True)
    for name in sys.argv[1:] or _CASES:
        for gzip in [True] if name == "uncached" else [False, True]:
            with tempfile.TemporaryDirectory(dir=".bench") as folder:
                _compare(name, _CASES[name], gzip, Path(folder).resolve())


def _compare(name: str, case: Case, gzip: bool, folder: Path) -> None:
    os.environ["TFRA_CACHE_MB"] = str(case.cache_mb)
    values = np.random.default_rng(0).integers(0, 256, case.shape, np.uint8).astype(np.float32)
    with h5py.File(path := folder / "data.h5", "w") as file:
        options = {"chunks": case.chunks, "compression": 1} if gzip else {}
        file.create_dataset("x", data=values, **options)
    store = _zarr(folder / "data.zarr", case, gzip, values)
    patches = tfra.HDF5Dataset(path, "x").patches(case.size, shift=1)
    batches = patches.shuffle().repeat().batch(case.batch)
    with h5py.File(path, rdcc_nbytes=case.cache_mb << 20, rdcc_nslots=100_003) as file:
        readers = [
            lambda: batches,
            functools.partial(_from_h5py, file["x"], case),
            functools.partial(_from_tensorstore, store, case),
        ]
        measures = [functools.partial(_rate, each) for each in readers]
        by_turns(*measures, turns=3)  # which fills the caches
        ours, *theirs = by_turns(*measures, turns=_GENERATOR_LOCK)
    title = f"{name}: {'×'.join(map(str, case.size))}, {'gzip' if gzip else 'plain'}"
    for peer, rate in zip(["h5py", "TensorStore"], theirs, strict=True):
        report(title, peer, ours, rate, 1.5 if rate == max(theirs) else None)


def _zarr(path: Path, case: Case, gzip: bool, values: np.ndarray) -> Any:
    compressor = {"id": "zlib", "level": 1} if gzip else None
    spec = {
        "driver": "zarr",
        "kvstore": {"driver": "file", "path": str(path)},
        "metadata": {"chunks": case.chunks, "compressor": compressor},
        "context": {
            "cache_pool": {"total_bytes_limit": case.cache_mb << 20},
            "file_io_sync": False,
        },
        "recheck_cached_data": False,
    }
    store = ts.open(spec, create=True, dtype=values.dtype, shape=values.shape).result()
    store.write(values).result()
    return store


def _selections(case: Case) -> Iterator[list[tuple[Any, ...]]]:
    rng, ends = np.random.default_rng(), np.subtract(case.shape, (1, *case.size)) + 1
    while True:
        yield [
            (record, *(slice(a, a + n) for a, n in zip(corner, case.size, strict=True)))
            for record, *corner in rng.integers(0, ends, (case.batch, len(ends))).tolist()
        ]


def _from_h5py(dataset: h5py.Dataset, case: Case) -> Iterator[np.ndarray]:
    """Its lock lets one thread read at a time. A slice is quicker than `read_direct`."""
    for selections in _selections(case):
        batch = np.empty((case.batch, *case.size), dataset.dtype)
        for at, selection in enumerate(selections):
            batch[at] = dataset[selection]
        yield batch


def _from_tensorstore(store: Any, case: Case) -> Iterator[np.ndarray]:
    """With several batches on their way, each read in one call."""
    coming: collections.deque[Any] = collections.deque()
    try:
        for selections in _selections(case):
            coming.append(ts.stack([store[each].translate_to[0] for each in selections]).read())
            if len(coming) > _BATCHES_AHEAD:
                yield coming.popleft().result()
    finally:
        for each in coming:  # or they would run in the next reader's turn
            each.result()


def _rate(batches: Callable[[], Iterable[Any]]) -> float:
    return rate_after_the_start(batches(), _SECONDS, _LEAST_BATCHES)


if __name__ == "__main__":
    main()
