"""The readers that are compared. Each module is imported only in its own environment.

A module's `batches(store, setup, resources)` opens the files and returns `(x, y)` batches, epoch
after epoch without end. Whatever needs closing goes on `resources`, an `ExitStack`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.workloads import Workload

Batch = tuple[Any, Any]


@dataclass(frozen=True)
class Reader:
    title: str
    module: str
    format: str
    # The set-ups worth trying for a workload, warm or cold. The fastest is the one reported.
    setups: Callable[[Workload, bool], list[str]]
    environment: str = "main"
    packages: tuple[str, ...] = ("tensorflow",)
    # Whether it shuffles through a buffer, which must fill before the first batch.
    buffered: bool = False
    # Whether it reads an epoch before the clock starts, which fills its chunk cache.
    primed: bool = False


def _one_of(*setups: str) -> Callable[[Workload, bool], list[str]]:
    return lambda workload, cold: list(setups)


def _tfrecord_setups(workload: Workload, cold: bool) -> list[str]:
    setups = ["files in turn", "files in parallel"]
    if workload.step == "flip":
        setups += [f"{setup}, parsed singly" for setup in setups]
    return setups


def _h5py_setups(workload: Workload, cold: bool) -> list[str]:
    if workload.data.automatic_chunks:
        return ["index list, chunk cache", "row by row, chunk cache"]
    return ["index list", "row by row", "index list, processes", "row by row, processes"]


def _grain_setups(workload: Workload, cold: bool) -> list[str]:
    return ["4 threads", "16 threads"] if cold else ["0 threads", "4 threads", "processes"]


READERS = {
    "tfra": Reader("tfra", "random_access", "hdf5", _one_of("native")),
    "tfra-python": Reader("tfra, Python backend", "random_access", "hdf5", _one_of("python")),
    "tfra-tfrecord": Reader(
        "tfra.TFRecordDataset", "random_access", "tfrecord", _one_of("TFRecord")
    ),
    "tfra-primed": Reader(
        "tfra, later epochs", "random_access", "hdf5", _one_of("default cache"), primed=True
    ),
    "tfrecord": Reader("TFRecordDataset", "tfrecord", "tfrecord", _tfrecord_setups, buffered=True),
    "h5py": Reader("h5py Sequence", "sequence", "hdf5", _h5py_setups, packages=("h5py",)),
    "h5py-default": Reader(
        "h5py, one process, default cache",
        "sequence",
        "hdf5",
        _one_of("index list", "row by row"),
    ),
    "h5py-primed": Reader(
        "h5py, one process, later epochs",
        "sequence",
        "hdf5",
        _one_of("row by row, chunk cache"),
        primed=True,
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
