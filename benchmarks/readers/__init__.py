"""The readers that are compared. Each module is imported only in its own environment.

A module's `batches(store, setup, resources)` opens the files and returns `(x, y)` batches, epoch
after epoch without end. Whatever needs closing goes on `resources`, an `ExitStack`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Batch = tuple[Any, Any]


@dataclass(frozen=True)
class Reader:
    title: str
    module: str
    format: str
    # The set-ups worth trying for a run that is warm or cold. The fastest is the one reported.
    setups: Callable[[bool], list[str]]
    environment: str = "main"
    packages: tuple[str, ...] = ("tensorflow",)
    # Whether it shuffles through a buffer, which must fill before the first batch.
    buffered: bool = False


def _one_of(*setups: str) -> Callable[[bool], list[str]]:
    return lambda cold: list(setups)


def _grain_setups(cold: bool) -> list[str]:
    return ["4 threads", "16 threads"] if cold else ["0 threads", "4 threads", "processes"]


READERS = {
    "tfra": Reader("tfra", "random_access", "hdf5", _one_of("native")),
    "tfra-python": Reader("tfra, Python backend", "random_access", "hdf5", _one_of("python")),
    "tfra-tfrecord": Reader(
        "tfra.TFRecordDataset", "random_access", "tfrecord", _one_of("TFRecord")
    ),
    "tfrecord": Reader(
        "TFRecordDataset",
        "tfrecord",
        "tfrecord",
        _one_of("files in turn", "files in parallel"),
        buffered=True,
    ),
    "h5py": Reader(
        "h5py Sequence",
        "sequence",
        "hdf5",
        _one_of("index list", "row by row", "index list, processes", "row by row, processes"),
        packages=("h5py",),
    ),
    "tfio": Reader(
        "tensorflow-io",
        "tfio",
        "hdf5",
        _one_of("from_hdf5"),
        environment="tfio",
        packages=("tensorflow-io", "tensorflow-cpu"),
        buffered=True,
    ),
    "grain": Reader(
        "Grain",
        "arrayrecord",
        "arrayrecord",
        _grain_setups,
        environment="grain",
        packages=("grain", "array-record"),
    ),
    "yogadl": Reader(
        "YogaDL", "yoga", "lmdb", _one_of("local storage"), environment="tfio", packages=("yogadl",)
    ),
    "ram": Reader("tf.gather from RAM", "ram", "hdf5", _one_of("parallel map", "serial map")),
    "pread": Reader("one pread at a time", "pread", "hdf5", _one_of("x only"), packages=()),
}

# The module whose `write(store, folder)` makes each format.
FORMAT_WRITERS = {
    "hdf5": "data",
    "tfrecord": "readers.tfrecord",
    "arrayrecord": "readers.arrayrecord",
    "lmdb": "readers.yoga",
}
