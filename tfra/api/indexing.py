"""`ds[i]`, `ds[a:b]` and `ds[[5, 1, 5]]`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.limits import MAX_LENGTH
from tfra.common.specs import packer, zeros_of
from tfra.common.types import Element, Leaf
from tfra.compat.building import batched_spec
from tfra.execute.caches import open_caches
from tfra.execute.collating import collated_leaf
from tfra.execute.costs import dense_leaves
from tfra.execute.direct import as_tensor, rows_at
from tfra.execute.sources import require_whole_files
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import stacking
from tfra.plan.node import Node, require_index_level
from tfra.plan.select import checked_position, checked_positions
from tfra.sources.reader import Rows


class Indexer:
    def __init__(self, plan: Node) -> None:
        require_index_level(plan, "Indexing")
        require_whole_files(plan)
        self._has_caches = bool(open_caches(plan))
        self._plan = plan
        self._pack = packer(plan.spec)
        self._stacking = stacking(plan)
        self._row_leaves = tf.nest.flatten(self._stacking.row_spec)

    def __getitem__(self, index: Any) -> Element:
        positions, several = self._positions(index)
        if not len(positions):
            return zeros_of(batched_spec(self._stacking.row_spec, None), unknown=0)
        if tf.executing_eagerly():
            return self._pack(self._leaves(positions, several))
        if several:
            specs = batched_spec(self._row_leaves, len(positions))
        else:
            specs = self._plan.leaves
        leaves = tf.py_function(lambda: self._leaves(positions, several), [], specs)
        for leaf, spec in zip(leaves, specs, strict=True):
            if isinstance(spec, tf.TensorSpec):
                leaf.set_shape(spec.shape)
        return self._pack(leaves)

    def _positions(self, index: Any) -> tuple[np.ndarray, bool]:
        length = self._plan.length
        if type(index) is not int:
            if isinstance(index, (tuple, str, bool)) or tf.is_symbolic_tensor(index):
                raise TypeError(
                    f"Cannot index a dataset with {index!r}. Use an integer, a slice, a list of "
                    "integers or a mask, and then index the tensors that you get."
                )
            if isinstance(index, slice):
                return _positions_of(index, length), True
            if np.ndim(index):
                return checked_positions(index, length), True
        return np.array([checked_position(operator.index(index), length)], np.int64), False

    def _leaves(self, positions: np.ndarray, several: bool) -> list[Leaf]:
        plan = self._plan
        arithmetic = Arithmetic(peeking=True, opened=open_caches(plan) if self._has_caches else {})
        try:
            rows = rows_at(plan, Request.at(positions), arithmetic)
            values = self._stacked(rows) if several else [leaf[0] for leaf in rows]
        # As iterating reports them.
        except (TypeError, ValueError) as error:
            raise tf.errors.InvalidArgumentError(None, None, str(error)) from error
        except (OSError, RuntimeError) as error:
            raise tf.errors.UnknownError(None, None, str(error)) from error
        return list(map(as_tensor, values, plan.leaves))

    def _stacked(self, rows: Rows) -> list[Leaf]:
        dense = dense_leaves(self._plan)
        return [
            collated_leaf(self._stacking, number, spec, rows[number], dense[number])
            for number, spec in enumerate(self._row_leaves)
        ]


def _positions_of(cut: slice, length: int | None) -> np.ndarray:
    if length is None and (cut.stop is None or min(cut.start or 0, cut.stop, cut.step or 0) < 0):
        raise IndexError("A slice of an endless dataset needs an end, and no negative numbers.")
    positions = range(MAX_LENGTH if length is None else length)[cut]
    return positions.start + positions.step * np.arange(len(positions), dtype=np.int64)
