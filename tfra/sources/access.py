"""How a pipeline will read a source, and the blocks in which a source is best read."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

import numpy as np

_BLOCK_BYTES = 1 << 20


class Pattern(enum.IntEnum):
    IN_ORDER = 0
    BY_BLOCK = 1
    AT_RANDOM = 2


class Access(NamedTuple):
    pattern: Pattern = Pattern.IN_ORDER
    records: float = math.inf  # in one pass, at most
    reach: float = math.inf  # how many different ones all passes come to
    window: float = 0  # how many a block shuffle draws from at a time
    block: float = 0  # how many neighbours it takes together


class Blocks(NamedTuple):
    """Runs of `rows` neighbours, which begin anew with each file."""

    starts: np.ndarray  # of each file, and of the end
    rows: int

    @classmethod
    def of_chunks(cls, starts: np.ndarray, record_bytes: int, chunk_rows: int = 1) -> Blocks:
        """`block_shuffle` takes its default from this, so it is part of a stored format."""
        return cls(starts, chunk_rows * max(1, _BLOCK_BYTES // max(1, chunk_rows * record_bytes)))

    def firsts(self, indices: np.ndarray) -> np.ndarray:
        """Where the block of each record begins."""
        file_starts = self.starts[self.starts.searchsorted(indices, "right") - 1]
        return indices - (indices - file_starts) % self.rows

    def end_of(self, first: int) -> int:
        return min(first + self.rows, int(self.starts[self.starts.searchsorted(first, "right")]))

    def block_at(self, first: int) -> np.ndarray:
        return np.arange(first, self.end_of(first))
