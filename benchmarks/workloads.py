"""The records that are stored, and the work that a reader does with them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SHUFFLE_BUFFER = 10_000


@dataclass(frozen=True)
class Data:
    """Records of an array `x` and an int64 `y`. `y` is the record's index, so order is visible."""

    name: str
    records: int
    shape: tuple[int, ...]
    dtype: str
    jpeg: bool = False

    @property
    def record_bytes(self) -> int:
        """The size of `x` once decoded."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    data: Data
    batch: int


_STANDARD = Data("standard", 400_000, (25, 25), "float32")
_JPEG = Data("jpeg", 20_000, (224, 224, 3), "uint8", jpeg=True)  # only for benchmarks.idioms

WORKLOADS = {
    "standard": Workload("standard", "25×25 float32", _STANDARD, 256),
    "jpeg": Workload("jpeg", "20 KB JPEGs", _JPEG, 64),
}


@dataclass(frozen=True)
class Store:
    """A workload's files at one scale: a folder for each format, all with the same records."""

    workload: Workload
    root: Path
    scale: float

    @property
    def data(self) -> Data:
        return self.workload.data

    @property
    def records(self) -> int:
        return max(1024, round(self.data.records * self.scale))

    @property
    def hdf5(self) -> Path:
        return self.folder("hdf5") / "records.h5"

    def folder(self, format_name: str) -> Path:
        return self.root / "data" / f"{self.data.name}-{self.records}" / format_name

    def files(self, format_name: str) -> list[Path]:
        return sorted(self.folder(format_name).glob("records*"))
