"""The arithmetic of windows and patches. It serves numbers, NumPy's vectors and tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tfra.common.types import Integers

Shape = tuple[int | None, ...]


def window_count(extent: Integers, span: int, shift: int) -> Integers:
    """How many whole windows fit along one axis."""
    return _at_least((extent - span) // shift + 1, 0)


def unravel(number: Integers, counts: Sequence[Integers]) -> list[Integers]:
    """The place along each axis, in C order."""
    places = []
    for count in reversed(counts):
        places.append(number % count)
        number = number // count
    return places[::-1]


def _at_least(values: Integers, least: int) -> Integers:
    """`max`, by operators alone."""
    excess = values - least
    return values - (excess - abs(excess)) // 2


def _at_most(values: Integers, most: Integers) -> Integers:
    """`min`, by operators alone."""
    return (values + most - abs(values - most)) // 2


class Tiling(NamedTuple):
    """Where the patches of an element lie, along its leading axes.

    A patch that would reach past the edge is moved back to end there.
    """

    size: Shape  # None takes the whole axis
    shift: tuple[int, ...]
    counts: tuple[int, ...] = ()
    """The most that any element has along each axis. So a number means one place in them all."""
    drops_remainder: bool = False
    is_padded: bool = False  # An element may be smaller than the patch, which then has just that.
    masks: tuple[Shape, ...] = ()  # the shapes of columns that have only the axes which are cut
    repeated: tuple[Shape, ...] = ()  # those of the other columns with too few axes

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def total(self) -> int:
        return math.prod(self.counts)

    @property
    def cut_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.size) if size is not None]

    def is_mask(self, shape: Sequence[int | None]) -> bool:
        """Its spec may be more exact than the one in `masks`, as before a `concatenate`."""
        return tuple(shape) not in self.repeated and any(fits(shape, mask) for mask in self.masks)

    def of(self, shape: Sequence[int | None]) -> Tiling | None:
        """Along the leading axes of a column of that shape. None if the column stays whole."""
        if len(shape) >= self.rank:
            return self
        if not self.is_mask(shape):
            return None
        axes = self.cut_axes
        return self._replace(
            size=tuple(self.size[axis] for axis in axes),
            shift=tuple(self.shift[axis] for axis in axes),
            counts=tuple(self.counts[axis] for axis in axes) if self.counts else (),
        )

    def counts_in(self, extents: Sequence[Integers]) -> list[Integers]:
        axes = zip(extents, self.size, self.shift, strict=True)
        return [self._count(extent, size, shift) for extent, size, shift in axes]

    def _count(self, extent: Integers, size: int | None, shift: int) -> Integers:
        if size is None:
            return extent * 0 + 1
        filled = _at_least(extent, size) if self.is_padded else extent
        if shift <= size and not self.drops_remainder:
            filled = filled + shift - 1  # So a remainder gets a patch too.
        return window_count(filled, size, shift) * _at_most(extent, 1)

    def corner(self, number: Integers, extents: Sequence[Integers]) -> list[Integers]:
        corner = []
        axes = zip(unravel(number, self.counts), self.shift, self.size, extents, strict=False)
        for place, shift, size, extent in axes:
            if size is None:
                corner.append(place * 0)
            else:
                corner.append(_at_most(place * shift, _at_least(extent - size, 0)))
        return corner

    def box(self, number: int, shape: Sequence[int]) -> tuple[slice, ...]:
        axes = zip(self.corner(number, shape), self.size, shape, strict=False)
        return tuple(
            slice(None) if size is None else slice(first, min(extent, first + size))
            for first, size, extent in axes
        )

    def shape_from(self, shape: Sequence[int | None]) -> Shape:
        """Of a column's patches, before any padding."""
        own = self.of(shape)
        if own is None:
            return tuple(shape)
        axes = zip(own.size, shape, strict=False)
        return *(self._length(size, extent) for size, extent in axes), *shape[own.rank :]

    def _length(self, size: int | None, extent: int | None) -> int | None:
        if size is None:
            return extent
        if self.is_padded and (extent or 0) < size:
            return None
        return size


def fits(shape: Sequence[int | None], other: Sequence[int | None]) -> bool:
    pairs = zip(shape, other, strict=False)
    return len(shape) == len(other) and all(None in pair or pair[0] == pair[1] for pair in pairs)
