"""What every format gives: a length, typed columns, and the records at any indices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.common.specs import fixed_bytes
from tfra.sources.access import Access, Blocks
from tfra.storage.stamps import FileStamp

Rows = list[np.ndarray]
"""Some elements, as an array for each leaf of their spec. The first axis counts the elements.

Where a leaf is not dense and of one shape, its array is a vector of objects, one an element.
"""


class Names(NamedTuple):
    """What a source's records are called."""

    files: Sequence[str]
    starts: np.ndarray  # of each file, and of the end
    groups: Any = ()  # the name, as bytes, of each `*` match
    group_starts: np.ndarray | None = None  # None if each match is one record


class Reader:
    kind: str  # "files", "arrays", or the name of a user's class
    length: int
    spec: Any
    record_bytes: int  # Roughly. It only sizes buffers.

    problems: Sequence[str] = ()
    """Files that give only the records before some damage, which takes `ignore_errors`."""

    stackable = True
    """Whether `read_tensors` gives a batch. If not, `record_from` mends each of its rows."""

    threads: int | None = None
    """How many records it fetches side by side, if it must be called once at a time, in order."""

    reads_in_bulk = False
    """Whether, for all its `threads`, many records cost it about as much as one."""

    decodes_for_each_read = False
    """Whether its chunks are seldom found in the chunk cache."""

    records_ahead = 0
    """How far `read_ahead` must be ahead of `read_tensors`, if that is farther than usual."""

    most_records_ahead = math.inf
    """Any farther, and what it brings would push out what is still needed."""

    waits_for_disk = False
    """Whether `read_tensors` itself does, and so needs threads that TensorFlow can spare."""

    copied_from: Sequence[FileStamp] = ()
    """Files that it no longer looks at, and which each pass has to check."""

    def prepared(self, access: Access) -> Reader:
        """One that gives the same records, by the best path for that way of reading them."""
        return self

    def blocks(self) -> Blocks:
        return Blocks.of_chunks(np.array([0, self.length]), fixed_bytes(self.spec) or 4096)

    def read(self, indices: np.ndarray) -> Rows:
        raise NotImplementedError

    def read_tensors(self, indices: tf.Tensor) -> Any:
        """The same in a graph."""
        raise NotImplementedError

    def record_from(self, row: Any) -> Any:
        return row

    def read_ahead(self, indices: tf.Tensor) -> tf.Tensor:
        """Hears of `indices` well before `read_tensors` does, and returns them."""
        return indices

    def reads_in_parallel(self, request_bytes: int) -> bool:
        """Whether reads gain from running side by side. Plain copies lose more to scheduling."""
        return request_bytes > 2 << 20

    @property
    def ragged(self) -> tuple[bool, ...]:
        """For each tensor of a record, whether `batch` makes it ragged."""
        return (False,) * len(tf.nest.flatten(self.spec))

    def identity(self) -> dict[str, Any]:
        """What tells it from another of its kind, without reading any of it."""
        return {"records": self.length, "spec": self.spec}

    def names(self) -> Names:
        return Names([self.title], np.array([0, self.length]))

    def state(self) -> Any:
        """JSON that changes with its records, as far as that can be told without reading all."""
        return None

    @property
    def title(self) -> str:
        """A few words for people."""
        return self.kind

    def paths(self, access: Access) -> Sequence[str]:
        """For people: each column's layout, and the way by which it is read."""
        raise NotImplementedError

    def advice(self, access: Access) -> Iterable[str]:
        """For people: what makes it slow, with the cure."""
        return ()


def objects(values: Sequence[Any] | np.ndarray) -> np.ndarray:
    """A vector that holds each value as it is."""
    return np.fromiter(values, object, len(values))
