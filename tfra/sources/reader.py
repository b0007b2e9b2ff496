"""What every format gives: a length, typed columns, and the records at any indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.common.specs import fixed_bytes
from tfra.common.stamps import FileStamp
from tfra.common.types import Element, Json, Spec
from tfra.sources.access import Access, Blocks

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


@dataclass(frozen=True)
class ReadPlan:
    """The path to a source's records, for one way of reading them. `explain()` shows this one."""

    read: Callable[..., Rows]
    read_tensors: Callable[..., Element]  # the same in a graph
    paths: Callable[[], Sequence[str]]  # for people: each column's layout, and its way
    advice: Callable[[], Iterable[str]] = tuple  # for people: what makes it slow, with the cure
    warning: str | None = None

    record_from: Callable[[Element], Element] | None = None
    """If `read_tensors` gives no batch, what mends each of its rows."""

    read_ahead: Callable[[tf.Tensor], tf.Tensor] = lambda indices: indices
    """Hears of indices well before `read_tensors` does, and returns them."""

    records_ahead: int = 0  # how far before, if that is farther than usual
    most_records_ahead: float = math.inf  # or what it brings would push out what is still needed

    threads: int | None = None
    """How many records it fetches side by side, if it must be called once at a time, in order."""

    in_bulk: bool = False  # For all its `threads`, many records cost it about as much as one.
    parallel_above_bytes: float = 2 << 20  # Smaller copies lose more to scheduling than they gain.
    decodes_for_each_read: bool = False  # Its chunks are seldom found in the chunk cache.
    waits_for_disk: bool = False  # and so needs threads that TensorFlow can spare

    staged: Callable[[], ReadPlan] | None = None
    """Opens the local copies that it should be read from, and gives the plan that uses those."""

    copied_from: Sequence[FileStamp] = ()  # files that each pass has to check for those copies


class Reader:
    kind: str  # "files", "arrays", "range" or "items"
    length: int
    spec: Spec
    record_bytes: int  # Roughly. It only sizes buffers.
    may_have_bad_records = True  # each of which fails the whole stack that it is read in

    problems: Sequence[str] = ()
    """Files that give only the records before some damage, which takes `ignore_errors`."""

    def read(self, indices: np.ndarray) -> Rows:
        raise NotImplementedError

    def read_plan(self, access: Access) -> ReadPlan:
        """It opens and changes nothing."""
        raise NotImplementedError

    def blocks(self) -> Blocks:
        return Blocks.of_chunks(np.array([0, self.length]), fixed_bytes(self.spec) or 4096)

    @property
    def ragged(self) -> tuple[bool, ...]:
        """For each tensor of a record, whether `batch` makes it ragged."""
        return (False,) * len(tf.nest.flatten(self.spec))

    def identity(self) -> dict[str, Any]:
        """What tells it from another of its kind, without reading any of it."""
        return {"records": self.length, "spec": self.spec}

    def state(self) -> Json:
        """It changes with its records, as far as that can be told without reading all."""
        return None

    def names(self) -> Names:
        return Names([self.title], np.array([0, self.length]))

    @property
    def title(self) -> str:
        """A few words for people."""
        return self.kind


def objects(values: Sequence[Any] | np.ndarray) -> np.ndarray:
    """A vector that holds each value as it is."""
    return np.fromiter(values, object, len(values))
