"""Batches, whole or as the parts that replicas take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfra.plan.collate import Collate, part_of, rows_of_part
from tfra.plan.graph import count_to, int64, mapped, with_spec
from tfra.plan.node import Transform
from tfra.plan.requests import Request, Requests
from tfra.tf_private.building import batched_spec, unconverted


@dataclass(frozen=True, eq=False)
class Batch(Transform):
    """With `replicas`, an element is the part of a batch that the request names."""

    size: int
    drop_remainder: bool
    collate: Collate
    replicas: int | None = None
    may_merge: bool = True

    @property
    def remainder(self) -> int:
        return 0 if self.drop_remainder else (self.child.length or 0) % self.size

    @property
    def merges(self) -> bool:
        """Whether the remainder is too short to split, and so joins the batch before it."""
        return self.may_merge and 0 < self.remainder < (self.replicas or 1)

    @property
    def last_size(self) -> int:
        return self.size + self.remainder if self.merges else self.remainder or self.size

    @property
    def length(self) -> int | None:
        if self.child.length is None:
            return None
        return self.child.length // self.size + (self.remainder > 0 and not self.merges)

    @property
    def spec(self) -> Any:
        static = self.drop_remainder and self.replicas is None
        return batched_spec(self.collate.row_spec, self.size if static else None)

    @property
    def ragged(self) -> tuple[bool, ...]:
        return (False,) * len(self.child.ragged)

    @property
    def stackable(self) -> bool:
        return False

    @property
    def reads_stacks(self) -> bool:
        return self.collate.only_stacks and self.child.stackable

    @property
    def request_size(self) -> int:
        return 1

    def describe(self) -> str:
        return f"{self.collate.name}({self.size}, drop_remainder={self.drop_remainder})"

    def lower(self, requests: Requests, stacked: bool) -> tf.data.Dataset:
        requests = requests.singles()
        replicas = self.replicas or 1
        if replicas > 1 and self.collate.needs_whole_batch:
            parts = requests.map(lambda asked: asked.part[0])
            once_a_part = requests.reordered(lambda asked: asked)
            whole = tf.data.Dataset.zip((self._batches(once_a_part, 1), parts))
            return with_spec(
                mapped(whole, lambda pair: part_of(pair[0], pair[1], replicas)), self.spec
            )
        return with_spec(self._batches(requests, replicas), self.spec)

    def _batches(self, requests: Requests, parts: int) -> tf.data.Dataset:
        def rows(asked: Request) -> tuple[tf.Tensor, tf.Tensor]:
            """The first position and the size."""
            number, size = tf.reshape(asked.position, []), int64(self.size)
            if self.length and self.last_size != self.size:
                size = tf.where(number == self.length - 1, int64(self.last_size), size)
            if parts == 1:
                return number * self.size, size
            start, stop = rows_of_part(size, tf.reshape(asked.part, []), parts)
            return number * self.size + start, stop - start

        def expand(asked: Request) -> Request:
            first, size = rows(asked)
            return Request.at(first + count_to(size), tf.reshape(asked.lap, []))

        most = -(-max(self.size, self.last_size) // parts)
        records = requests.then(expand, size=most, single=False)
        if self.reads_stacks:
            return self.child.lower(records, stacked=True)

        elements = self.child.lower(records, stacked=False)
        all_alike = self.last_size == self.size and self.size % parts == 0
        if all_alike or (parts == 1 and requests.ascending and not self.merges):
            return self.collate.apply(elements, most)

        # A short batch may come anywhere, so each element carries the size of its own.
        sizes = requests.map(lambda asked: tf.fill([size := rows(asked)[1]], size)).unbatch()
        return tf.data.Dataset.zip((sizes, elements)).group_by_window(
            key_func=unconverted(lambda size, _: size),
            reduce_func=unconverted(
                lambda _, window: self.collate.apply(mapped(window, lambda pair: pair[1]), most)
            ),
            window_size_func=unconverted(lambda size: size),
        )
