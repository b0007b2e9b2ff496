"""Elements that are each made of a run of the child's, as in `batch` and `sliding_windows`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.collate import Collate
from tfra.plan.node import Transform
from tfra.sources.access import Access, Blocks


@dataclass(frozen=True, eq=False, repr=False)
class Group(Transform):
    size: int
    stride: int
    collate: Collate

    gives_ready_batches = False

    def runs(self, asked: Request, xp: Arithmetic) -> tuple[Any, Any]:
        """Where each element's run starts in the child, and its size, which may be one for all."""
        raise NotImplementedError

    @cached_property
    def row_leaves(self) -> list[Any]:
        return tf.nest.flatten(self.collate.row_spec)

    @cached_property
    def ragged(self) -> tuple[bool, ...]:
        return (False,) * len(self.child.ragged)

    @cached_property
    def blocks(self) -> Blocks:
        step = max(1, (self.child.length or 0) // max(1, self.length or 0))
        return Blocks(np.array([0, self.length or 0]), max(1, self.child.blocks.rows // step))

    def passed_down(self, access: Access) -> Access:
        return Access(access.pattern, *(amount * self.size for amount in access[1:]))

    @property
    def _longest_run(self) -> int:
        return self.size if self.child.length is None else min(self.size, self.child.length)

    @cached_property
    def records_an_element(self) -> int:
        return self.child.records_an_element * self._longest_run

    @cached_property
    def largest_read(self) -> int:
        return self.child.largest_read * self._longest_run
