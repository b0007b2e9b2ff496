"""A node whose elements are computed once."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Aligned, Identity, Node
from tfra.sources.access import Access, Blocks


@dataclass(eq=False)
class CacheState:
    """What execution keeps for a cache. The copies that passes make of the node share it."""

    versions: dict[Hashable, Any] = field(default_factory=dict)  # see tfra/execute/caches.py
    files: list[np.ndarray] | None = None  # the names of those that the maps before it open
    filled: Cache | None = None  # the same cache with random access, once its stream has run
    element_bytes: int = 0  # on average, once it is filled


@dataclass(frozen=True, eq=False, repr=False)
class Cache(Aligned):
    """The child's epoch 0, of which each element is kept once it has been computed."""

    filename: str
    by_position: bool  # If not, it is tf.data's cache, which is read in order.
    state: CacheState = field(default_factory=CacheState)
    is_automatic: bool = False  # tfra has placed it, and `filename` is its folder.
    count: int | None = None  # of the elements of a stream that has filled it

    @property
    def is_filled(self) -> bool:
        return self.count is not None

    @property
    def only_picks(self) -> bool:
        return False

    @cached_property
    def is_stream(self) -> bool:
        return not self.by_position

    @cached_property
    def length(self) -> int | None:
        if self.is_filled:
            return self.count
        return self.child.length if self.by_position else None

    @property
    def epochs_a_pass(self) -> None:
        return None

    def identity(self) -> Identity:
        return Identity("cache", {"count": self.count} if self.is_filled else {})

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return Request(asked.position, asked.position * 0, asked.part)

    def access_of_children(self, access: Access) -> Access:
        return Access() if self.is_filled else access

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        if not self.is_filled:
            return below[0]
        return self._even_blocks(below[0].rows)

    def bytes_from(self, below: list[int]) -> int:
        return self.state.element_bytes if self.is_filled else below[0]


def is_filled(node: Node) -> bool:
    """Whether it is a cache whose positions are its own, since its child is a stream."""
    return isinstance(node, Cache) and node.is_filled
