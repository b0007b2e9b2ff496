"""Positions that the user lists."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from tfra.common.lookup import Lookup
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.arrangements import FrozenOrder
from tfra.plan.epochs import reorders_by_epoch
from tfra.plan.node import Identity, Node, Transform, blocks_of, finite_length, require_index_level
from tfra.plan.source import hooked_sequence
from tfra.sources.access import Access, Blocks, Pattern

Drawn = Literal["records", "groups"]


@dataclass(frozen=True, eq=False, repr=False)
class Select(Transform):
    positions: Lookup
    drawn: Drawn | None = None  # what was picked at random
    arrangement: FrozenOrder | None = field(default=None, kw_only=True)  # whose positions those are

    @cached_property
    def length(self) -> int:
        return len(self.positions.values)

    @property
    def has_duplicates(self) -> bool:
        positions = self.positions.values
        is_ascending = (np.diff(positions) > 0).all()  # which is much quicker to tell
        return not is_ascending and len(np.unique(positions)) < len(positions)

    def identity(self) -> Identity:
        return Identity("select", {"count": self.length, "positions": self.positions.values})

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return asked.moved(arithmetic.take(self.positions, asked.position))

    def access_of_children(self, access: Access) -> Access:
        steps_back = (np.diff(self.positions.values) < 0).sum()
        if steps_back > self.length // blocks_of(self.child).rows + 8:
            return access._replace(pattern=Pattern.AT_RANDOM)
        sparseness = max(1, (self.child.length or 0) / max(1, self.length))
        return access._replace(window=access.window * sparseness)

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        return self._even_blocks(below[0].rows * self.length // max(1, self.child.length or 0))


def select(plan: Node, indices_or_mask: ArrayLike) -> Select:
    addressable_length(plan, "select")
    return Select(plan, Lookup(checked_positions(indices_or_mask, plan.length)))


def addressable_length(plan: Node, method: str) -> int:
    """The length of a plan in which a position always means the same record."""
    require_index_level(plan, f"`{method}`")
    if hooked := hooked_sequence(plan):
        raise ValueError(
            f"`{method}` addresses positions, but the epoch hooks of `{hooked.label()}` may "
            "move records between its batches. Divide the records before you make the sequence, "
            "or keep it in its first epoch with `at_epoch(0)`."
        )
    if reorders_by_epoch(plan):
        raise ValueError(
            f"`{method}` addresses positions, but this dataset's order changes with every epoch. "
            f"Call `{method}` before `shuffle`, or fix the order with `at_epoch(0)`."
        )
    return finite_length(plan, f"`{method}`")


def checked_positions(indices_or_mask: ArrayLike, length: int | None) -> np.ndarray:
    """A new int64 vector of positions from 0 to `length - 1`."""
    given = np.asarray(indices_or_mask)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
        raise TypeError(
            "Expected a list of integers or a boolean mask, but got "
            f"{given.dtype} of shape {given.shape}."
        )
    if given.dtype == bool:
        if len(given) != length:
            raise IndexError(f"The mask has {len(given)} entries for {length} elements.")
        return np.flatnonzero(given).astype(np.int64, copy=False)
    if given.size:
        for extreme in (given.min(), given.max()):
            checked_position(int(extreme), length)
    positions = given.astype(np.int64)
    positions[positions < 0] += length or 0
    return positions


def checked_position(index: int, length: int | None) -> int:
    if length is None and not 0 <= index < 2**63:
        raise IndexError(f"Index {index} is out of range for an endless dataset.")
    if length is not None and not -length <= index < length:
        raise IndexError(f"Index {index} is out of range for {length} elements.")
    return index + (length or 0) if index < 0 else index
