"""The leaves of a plan: anything that can read records by index."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tensorflow as tf

from tfra.plan.graph import CORES, mapped
from tfra.plan.node import Node, counted_nodes
from tfra.plan.requests import Requests

_REQUEST_BYTES = 4 << 20
_ONE_THREAD_BYTES = 2 << 20
_READ_AHEAD_BYTES = 64 << 20  # of the page cache, asked for but not yet used
_READ_AHEAD_RECORDS = 2048  # keeps the queue of a fast disk full
_DECODED_AHEAD_BYTES = 128 << 20


class Source(Node):
    """A subclass gives a `length`, a `spec`, `describe` and `read`."""

    record_bytes = 1024
    """Roughly. It only sizes buffers."""

    gives_batches = False
    """Whether each element is a batch already."""

    starts_at_random = False
    """Whether its order is likely to differ in the next run, unless `settle` is called."""

    settled = False

    def is_laborious(self, request_bytes: int) -> bool:
        """Whether reads gain from running side by side. Plain copies lose more to scheduling."""
        return request_bytes > _ONE_THREAD_BYTES

    def read(self, indices: tf.Tensor) -> Any:
        """The records at `indices`, stacked, or in any form that `separate` takes apart."""
        raise NotImplementedError

    def announce(self, indices: tf.Tensor) -> tf.Tensor:
        """Hears of `indices` well before `read` does, and returns them."""
        return indices

    def separate(self, stacks: tf.data.Dataset) -> tf.data.Dataset:
        return stacks.unbatch()

    def probe(self) -> str | None:
        """A digest that should be the same in every process, but that we cannot insist on."""
        return None

    def settle(self) -> None:
        """Try to make `probe` the same in every process."""

    def held_still(self) -> AbstractContextManager[None]:
        """Reads within it are a look at the data, and move the source to no other epoch."""
        return nullcontext()

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    @property
    def ragged(self) -> tuple[bool, ...]:
        return (False,) * len(tf.nest.flatten(self.spec))

    @property
    def request_size(self) -> int:
        return max(1, min(256, _REQUEST_BYTES // max(1, self.record_bytes)))

    def lower(self, requests: Requests, stacked: bool) -> tf.data.Dataset:
        request_bytes = max(1, requests.size * self.record_bytes)
        ahead = min(
            _READ_AHEAD_BYTES // request_bytes, max(8, _READ_AHEAD_RECORDS // requests.size)
        )
        indices = requests.map(lambda request: self.announce(request.position))
        indices = indices.prefetch(max(1, ahead))
        if self.is_laborious(request_bytes):
            calls = min(_DECODED_AHEAD_BYTES // request_bytes, 2 * CORES, 32)
            stacks = mapped(indices, self.read, max(2, calls))
        else:
            stacks = mapped(indices, self.read).prefetch(2)
        return stacks if stacked else self.separate(stacks)


def sources_in(plan: Node) -> list[Source]:
    return list(dict.fromkeys(node for node in plan.walk() if isinstance(node, Source)))


def hooked_source(plan: Node) -> Source | None:
    """One whose hooks move it from epoch to epoch, so that it can be in only one at a time."""
    return next((node for node, _ in counted_nodes(plan) if isinstance(node, Source)), None)
