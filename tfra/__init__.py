"""Random access for tf.data: shuffle and shard indices, then read just those records."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfra.api.constructors import (
        HDF5Dataset,
        NpyDataset,
        TFRecordDataset,
        from_dataset,
        from_indexable,
        from_sequence,
        from_tensor_slices,
        list_files,
        mix,
        zip,
    )
    from tfra.api.dataset import Dataset
    from tfra.backup.callback import BackupAndRestore
    from tfra.distribution.distributed import distribute
    from tfra.distribution.strategies import MirroredStrategy, MultiWorkerMirroredStrategy
    from tfra.storing.records import cache, write
    from tfra.storing.writer import Writer

__version__ = "0.2.0"

__all__ = [
    "BackupAndRestore",
    "Dataset",
    "HDF5Dataset",
    "MirroredStrategy",
    "MultiWorkerMirroredStrategy",
    "NpyDataset",
    "TFRecordDataset",
    "Writer",
    "cache",
    "distribute",
    "from_dataset",
    "from_indexable",
    "from_sequence",
    "from_tensor_slices",
    "list_files",
    "mix",
    "write",
    "zip",
]

# Names load on first use, so that the command line starts without TensorFlow.
_HOMES = dict.fromkeys(__all__, "api.constructors") | {
    "BackupAndRestore": "backup.callback",
    "Dataset": "api.dataset",
    "MirroredStrategy": "distribution.strategies",
    "MultiWorkerMirroredStrategy": "distribution.strategies",
    "Writer": "storing.writer",
    "cache": "storing.records",
    "distribute": "distribution.distributed",
    "write": "storing.records",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfra' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfra.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
