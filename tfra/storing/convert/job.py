"""What every converter writes to."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

import h5py

from tfra.storing.chunks import ChunkStore
from tfra.storing.codecs import Codec
from tfra.storing.table import Table

BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class Job:
    path: Path
    file: h5py.File
    store: ChunkStore
    codec: Codec | None

    def new_table(self) -> Table:
        return Table(self.path, self.file, self.store, self.codec)


def note(message: str) -> None:
    logging.getLogger("tfra").warning("tfra: %s", message)
