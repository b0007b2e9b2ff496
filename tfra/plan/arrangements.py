"""Orders that are fixed when a plan is made, perhaps by a seed that the program has made up.

They are no part of the plan's identity. A restart takes the backup's, and a worker the chief's.
"""

from __future__ import annotations

import base64
import hashlib
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfra.common.lookup import Lookup
from tfra.compat.orders import Seeds, shuffled_positions

State = dict[str, str | list[int]]
"""It is JSON, which backups store."""


class Arrangement:
    adopted = ""
    """A digest of the state that it has taken on, if that is not the one that it started with."""

    def state(self) -> State:
        raise NotImplementedError

    def adopt(self, state: State) -> None:
        """A state that does not fit is from other data, and is left alone."""
        if state != self.state() and self._take(state):
            self.adopted = hashlib.sha256(repr(state).encode()).hexdigest()[:16]

    def _take(self, state: State) -> bool:
        raise NotImplementedError


class Listing(Arrangement):
    """The order in which a loader has listed its records. Each has a name, such as its file's."""

    def __init__(self, names: tf.Tensor) -> None:
        self.names = names
        self.rows: Lookup | None = None  # the row at each position, once that is not its own

    @cached_property
    def rows_by_name(self) -> Lookup:
        return Lookup(self.names.numpy().argsort(kind="stable"))

    @cached_property
    def places(self) -> Lookup:
        """For each position, the place of its name among the sorted ones."""
        places = np.empty(len(self.names), np.int64)
        places[self.rows_by_name.values] = np.arange(len(places))
        return Lookup(places)

    def state(self) -> State:
        return {"places": _as_text(self.places.values)}

    def _take(self, state: State) -> bool:
        places = _permutation_in(state.get("places"), len(self.names))
        if places is not None:
            self.places.replace(places)
            self.rows = Lookup(self.rows_by_name.values[places])
        return places is not None


class FrozenOrder(Arrangement):
    """That of tf.data's `shuffle` or `random`, if it is the same in every pass."""

    def __init__(self, seeds: Seeds, buffer_size: int = 0) -> None:
        self.seeds = seeds
        self._buffer_size = buffer_size
        self.positions: Lookup | None = None  # if the shuffle has a length

    def state(self) -> State:
        if any(self.seeds) or self.positions is None:
            return {"seeds": list(self.seeds)}
        return {"positions": _as_text(self.positions.values)}

    def _take(self, state: State) -> bool:
        if "seeds" in state:
            self.seeds = int(state["seeds"][0]), int(state["seeds"][1])
            if self.positions:
                count = len(self.positions.values)
                self.positions.replace(shuffled_positions(count, self._buffer_size, self.seeds))
            return True
        if self.positions is None:
            return False
        positions = _permutation_in(state.get("positions"), len(self.positions.values))
        if positions is not None:
            self.seeds = 0, 0
            self.positions.replace(positions)
        return positions is not None


def _as_text(permutation: np.ndarray) -> str:
    return base64.b64encode(permutation.astype(_stored_type(len(permutation))).tobytes()).decode()


def _permutation_in(text: object, length: int) -> np.ndarray | None:
    data = base64.b64decode(text) if isinstance(text, str) else b""
    if len(data) != length * _stored_type(length).itemsize:
        return None
    numbers = np.frombuffer(data, _stored_type(length)).astype(np.int64)
    if not np.array_equal(np.sort(numbers), np.arange(length)):
        return None
    return numbers


def _stored_type(length: int) -> np.dtype:
    return np.dtype("<u4" if length <= 2**32 else "<u8")
