"""`ds[i]`, `ds[a:b]` and `ds[[5, 1, 5]]`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.plan import collate
from tfra.plan.graph import MAX_LENGTH, int64, zeros_of
from tfra.plan.lowering import fetcher
from tfra.plan.node import Node
from tfra.plan.select import checked_position, checked_positions
from tfra.tf_private.building import batched_spec


class Indexer:
    def __init__(self, plan: Node) -> None:
        self._plan = plan
        self._fetcher = functools.cache(functools.partial(fetcher, plan))

    def __getitem__(self, index: Any) -> Any:
        length = self._plan.length
        if isinstance(index, (tuple, str, bool)) or tf.is_symbolic_tensor(index):
            raise TypeError(
                f"Cannot index a dataset with {index!r}. Use an integer, a slice, a list of "
                "integers or a mask, and then index the tensors that you get."
            )
        if isinstance(index, slice):
            positions = _positions_of(index, length)
        elif np.ndim(index) == 0:
            position = checked_position(operator.index(index), length)
            return self._fetcher(several=False)(int64([position]))
        else:
            positions = checked_positions(index, length)
        if len(positions):
            return self._fetcher(several=True)(int64(positions))
        return zeros_of(batched_spec(collate.stack(self._plan).row_spec, None), unknown=0)


def _positions_of(cut: slice, length: int | None) -> np.ndarray:
    if length is None and (cut.stop is None or min(cut.start or 0, cut.stop, cut.step or 0) < 0):
        raise IndexError("A slice of an endless dataset needs an end, and no negative numbers.")
    positions = range(MAX_LENGTH if length is None else length)[cut]
    return positions.start + positions.step * np.arange(len(positions), dtype=np.int64)
