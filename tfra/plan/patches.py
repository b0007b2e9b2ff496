"""Patches of elements.

`Patches` asks its child for an element, and names the patch as the request's `part`. Steps that
only pick elements pass that on, down to a source that reads just the patch, or to a `Cut`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from tfra.common.lookup import Lookup
from tfra.common.tiling import Tiling, unravel
from tfra.common.types import Integers
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.map import Map
from tfra.plan.node import Aligned, Identity, Transform
from tfra.plan.source import Source
from tfra.plan.spans import Span


@dataclass(frozen=True, eq=False, repr=False)
class Patches(Transform):
    tiling: Tiling
    counts: tuple[int, ...] | tuple[Lookup, ...]  # along each axis: for all elements, or for each
    extents: np.ndarray  # along those axes: a row for all elements, or for each
    firsts: Lookup | None = None  # if they differ, the first patch of each element, and the end

    @cached_property
    def length(self) -> int | None:
        if self.firsts:
            return int(self.firsts.values[-1])
        if 0 in self.counts:
            return 0
        if self.child.length is None:
            return None
        return self.child.length * self.tiling.total

    @cached_property
    def has_moved_patches(self) -> bool:
        """Whether one ends at an edge, and so overlaps the one before it."""
        whole = self.tiling._replace(drops_remainder=True).counts_in(list(self.extents.T))
        return not np.array_equal(whole, self.tiling.counts_in(list(self.extents.T)))

    @property
    def overlap(self) -> bool:
        axes = zip(self.tiling.size, self.tiling.shift, self.tiling.counts, strict=True)
        are_close = any(count > 1 and shift < (size or math.inf) for size, shift, count in axes)
        return are_close or self.has_moved_patches

    def corners(self, asked: Request, arithmetic: Arithmetic) -> np.ndarray:
        """A row for each position."""
        elements, _, numbers = self.locate(asked, arithmetic)
        extents = self.extents[elements] if self.firsts else self.extents
        return np.stack(self.tiling.corner(numbers, list(extents.T)), axis=1)

    def identity(self) -> Identity:
        fields: dict[str, Any] = {"size": list(self.tiling.size), "shift": list(self.tiling.shift)}
        if self.firsts:
            fields["firsts"] = self.firsts.values
        fields |= {"edges": self.has_moved_patches, "masks": bool(self.tiling.masks)}
        return Identity("patches", fields)

    def label(self) -> str:
        return f"patches({self.tiling.size}, shift={self.tiling.shift})"

    def span_of_children(self, span: Span) -> Span:
        return span.scaled(Fraction(1, self.tiling.total))

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        if not self.firsts:
            total = self.tiling.total
            return Request(asked.position // total, asked.epoch_offset, asked.position % total)
        element = arithmetic.group_of(self.firsts, asked.position)
        counts = [
            arithmetic.take(table, element) for table in self.counts if isinstance(table, Lookup)
        ]
        places = unravel(asked.position - arithmetic.take(self.firsts, element), counts)
        number: Integers = 0
        for place, most in zip(places, self.tiling.counts, strict=True):
            number = number * most + place
        return Request(element, asked.epoch_offset, number)


@dataclass(frozen=True, eq=False, repr=False)
class PatchSource(Source):
    """Its reader has `total` indices for each position."""

    total: int

    def arguments(self, asked: Request, arithmetic: Arithmetic) -> tuple[Vector, ...]:
        return (asked.position * self.total + asked.part,)


@dataclass(frozen=True, eq=False, repr=False)
class Whole(Aligned):
    """The child's element, whichever patch of it is wanted."""

    def identity(self) -> None:
        return None

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return Request(asked.position, asked.epoch_offset, asked.part * 0)


@dataclass(frozen=True, eq=False, repr=False)
class Cut(Map):
    """From a whole element and the number of a patch, that patch."""

    def label(self) -> str:
        return "cut"
