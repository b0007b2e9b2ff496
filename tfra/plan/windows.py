"""Runs of consecutive elements, stacked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfra.plan import collate
from tfra.plan.graph import count_to, is_fixed, mapped, with_spec
from tfra.plan.node import Transform
from tfra.plan.requests import Request, Requests
from tfra.tf_private.building import batched_spec


@dataclass(frozen=True, eq=False)
class Windows(Transform):
    size: int
    shift: int
    stride: int

    @property
    def length(self) -> int | None:
        if self.child.length is None:
            return None
        span = (self.size - 1) * self.stride + 1
        return max(0, (self.child.length - span) // self.shift + 1)

    @property
    def spec(self) -> Any:
        return batched_spec(collate.stack(self.child).row_spec, self.size)

    @property
    def ragged(self) -> tuple[bool, ...]:
        return (False,) * len(self.child.ragged)

    @property
    def stackable(self) -> bool:
        return self.child.stackable and is_fixed(self.child.spec)

    @property
    def request_size(self) -> int:
        return max(1, self.child.request_size // self.size)

    def describe(self) -> str:
        return f"sliding_windows({self.size}, shift={self.shift}, stride={self.stride})"

    def lower(self, requests: Requests, stacked: bool) -> tf.data.Dataset:
        def expand(asked: Request) -> Request:
            positions = asked.position[:, None] * self.shift + count_to(self.size) * self.stride
            lap = tf.repeat(asked.lap, self.size)
            return Request(tf.reshape(positions, [-1]), lap, tf.zeros_like(lap))

        def fold(rows: tf.Tensor) -> tf.Tensor:
            return tf.reshape(rows, [tf.shape(rows)[0] // self.size, self.size, *rows.shape[1:]])

        records = requests.reordered(expand, size=requests.size * self.size, single=False)
        elements = self.child.lower(records, self.stackable)
        if not self.stackable:
            return with_spec(collate.stack(self.child).apply(elements, self.size), self.spec)
        windows = mapped(elements, lambda stack: tf.nest.map_structure(fold, stack))
        return windows if stacked else windows.unbatch()
