"""Shares whole groups of records out among parts. Backups rest on it, so it is a stored format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfra.plan.draw import apportion
from tfra.plan.permutation import permute

_GROUPS_TRIED = 256
_MOST_EXCHANGES = 200


def parts_of_groups(
    groups: np.ndarray, classes: np.ndarray | None, shares: Sequence[float], key: int
) -> np.ndarray:
    """The part of each group. `groups` and `classes` have a number from 0 for each record.

    The groups are lined up at random and cut by the shares, within each class that most of their
    records have. Then single groups are moved or swapped while that brings the sizes nearer.
    """
    sizes = np.bincount(groups)
    cells = _cells(groups, classes)
    order = permute(np.arange(len(sizes)), len(sizes), key, 0)

    parts = np.empty(len(sizes), np.int64)
    commonest = cells.commonest_labels()
    for label in np.unique(commonest):
        own = order[commonest[order] == label]
        parts[own] = cut_in_order(sizes[own], shares)
    _fill_empty_parts(parts, order, shares)

    tried = np.sort(permute(np.arange(min(len(sizes), _GROUPS_TRIED)), len(sizes), key, 1))
    held = np.bincount(parts, minlength=len(shares))
    parts[tried] = _exchanged(cells.table(tried), parts[tried], cells.excess(parts, shares), held)
    return parts


class _Cells(NamedTuple):
    """A sparse table of how many records each group has of each class, sorted by group."""

    groups: np.ndarray
    labels: np.ndarray
    counts: np.ndarray
    classes: int

    def commonest_labels(self) -> np.ndarray:
        """For each group."""
        by_count = np.lexsort((self.counts, self.groups))
        last_cells = np.cumsum(np.bincount(self.groups)) - 1
        return self.labels[by_count][last_cells]

    def excess(self, parts: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """By how many records each part is over its share of each class."""
        class_sizes = np.bincount(self.labels, self.counts)
        excess = -np.array([apportion(int(size), shares) for size in class_sizes]).T
        np.add.at(excess, (parts[self.groups], self.labels), self.counts)
        return excess

    def table(self, wanted: np.ndarray) -> np.ndarray:
        """A dense row for each of these groups, which are sorted."""
        table = np.zeros((len(wanted), self.classes), np.int64)
        own = np.isin(self.groups, wanted)
        table[wanted.searchsorted(self.groups[own]), self.labels[own]] = self.counts[own]
        return table


def _cells(groups: np.ndarray, classes: np.ndarray | None) -> _Cells:
    width = 1
    if classes is not None:
        width = int(classes.max()) + 1
        groups = groups * width + classes
    numbers, counts = np.unique(groups, return_counts=True)
    return _Cells(numbers // width, numbers % width, counts, width)


def _fill_empty_parts(parts: np.ndarray, order: np.ndarray, shares: Sequence[float]) -> None:
    """Each that has a share takes one group from the part that has the most."""
    is_empty = np.bincount(parts, minlength=len(shares)) == 0
    for empty in np.flatnonzero(is_empty & (np.array(shares) > 0)):
        fullest = np.bincount(parts).argmax()
        parts[order[parts[order] == fullest][0]] = empty


def cut_in_order(sizes: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Each group goes to the part in which its middle lies."""
    ends = 2 * np.cumsum(apportion(int(sizes.sum()), shares))
    return ends.searchsorted(2 * sizes.cumsum() - sizes, "right")


def _exchanged(
    table: np.ndarray, parts: np.ndarray, excess: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """Lowers the sum of squares of `excess`. To move a group is to swap it with an empty one."""
    real = len(table)
    open_parts = np.flatnonzero(held)
    table = np.concatenate([table, np.zeros((len(open_parts), table.shape[1]), np.int64)])
    products = table @ table.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    for _ in range(_MOST_EXCHANGES):
        at = np.concatenate([parts, open_parts])
        pull = (table @ excess.T)[:, at]
        gains = pull.diagonal()[:, None] - pull
        gains = (gains + gains.T - distances)[:real] * (parts[:, None] != at)
        gains[held[parts] == 1, real:] = 0  # No part is left empty.
        one, other = np.unravel_index(gains.argmax(), gains.shape)
        if gains[one, other] <= 0:
            break
        excess[at[one]] -= table[one] - table[other]
        excess[at[other]] += table[one] - table[other]
        parts[one] = at[other]
        if other < real:
            parts[other] = at[one]
        else:
            held[at[[one, other]]] += [-1, 1]
    return parts
