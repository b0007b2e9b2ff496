"""The arithmetic of windows and patches. It serves numbers, NumPy's vectors and tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple


def window_count(extent: Any, span: int, shift: int) -> Any:
    """How many whole windows fit along one axis."""
    count = (extent - span) // shift + 1
    return count - (count - abs(count)) // 2  # 0 in place of a negative count


def unravel(number: Any, counts: Sequence[Any]) -> list[Any]:
    """The place along each axis, in C order."""
    places = []
    for count in reversed(counts):
        places.append(number % count)
        number = number // count
    return places[::-1]


class Tiling(NamedTuple):
    """Where the patches of an element lie, along its leading axes."""

    size: tuple[int | None, ...]  # None takes the whole axis
    shift: tuple[int, ...]
    counts: tuple[int, ...] = ()
    """The most that any element has along each axis. So a number means one corner in them all."""

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def total(self) -> int:
        return math.prod(self.counts)

    def counts_in(self, extents: Sequence[Any]) -> list[Any]:
        return [
            extent * 0 + 1 if size is None else window_count(extent, size, shift)
            for extent, size, shift in zip(extents, self.size, self.shift, strict=True)
        ]

    def corner(self, number: Any) -> list[Any]:
        places = unravel(number, self.counts)
        return [place * shift for place, shift in zip(places, self.shift, strict=True)]

    def box(self, number: int) -> tuple[slice, ...]:
        return tuple(
            slice(None) if size is None else slice(first, first + size)
            for first, size in zip(self.corner(number), self.size, strict=True)
        )

    def shape_from(self, shape: Sequence[int | None]) -> tuple[int | None, ...]:
        """Of a column's patches. One with too few axes stays whole."""
        if len(shape) < self.rank:
            return tuple(shape)
        own = (size or extent for size, extent in zip(self.size, shape, strict=False))
        return *own, *shape[self.rank :]
