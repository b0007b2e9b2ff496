"""Shares whole groups of records out among parts. Backups rest on it, so it is a stored format."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfra.plan.draw import apportion
from tfra.plan.permutation import permute

_GROUPS_TRIED, _MOST_EXCHANGES = 256, 200


def parts_of_groups(
    groups: np.ndarray, classes: np.ndarray | None, shares: Sequence[float], key: int
) -> np.ndarray:
    """The part of each group. `groups` and `classes` have a number from 0 for each record.

    The groups are lined up at random and cut by the shares, within each class that most of their
    records have. Then single groups are moved or swapped while that brings the sizes nearer.
    """
    sizes = np.bincount(groups)
    order = permute(np.arange(len(sizes)), len(sizes), key, 0)
    width = 1 if classes is None else int(classes.max()) + 1
    cells, counts = np.unique(
        groups * width + (0 if classes is None else classes), return_counts=True
    )
    group, label = np.divmod(cells, width)
    commonest = label[np.lexsort((counts, group))][np.cumsum(np.bincount(group)) - 1]

    parts = np.empty(len(sizes), np.int64)
    for common in np.unique(commonest):
        own = order[commonest[order] == common]
        parts[own] = cut_in_order(sizes[own], shares)
    for empty in np.flatnonzero(
        (np.bincount(parts, minlength=len(shares)) == 0) & (np.array(shares) > 0)
    ):
        parts[order[parts[order] == np.bincount(parts).argmax()][0]] = empty

    excess = -np.array([apportion(int(n), shares) for n in np.bincount(label, counts)]).T
    np.add.at(excess, (parts[group], label), counts)
    tried = np.sort(permute(np.arange(min(len(sizes), _GROUPS_TRIED)), len(sizes), key, 1))
    table, held = np.zeros((len(tried), width), np.int64), np.isin(group, tried)
    table[tried.searchsorted(group[held]), label[held]] = counts[held]
    parts[tried] = _exchanged(
        table, parts[tried], excess, np.bincount(parts, minlength=len(shares))
    )
    return parts


def cut_in_order(sizes: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Each group goes to the part in which its middle lies."""
    ends = 2 * np.cumsum(apportion(int(sizes.sum()), shares))
    return ends.searchsorted(2 * sizes.cumsum() - sizes, "right")


def _exchanged(
    table: np.ndarray, parts: np.ndarray, excess: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """Lowers the sum of squares of `excess`. To move a group is to swap it with an empty one."""
    real, open_parts = len(table), np.flatnonzero(held)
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
