"""Which of a node's positions are read, so that two parts of one shuffle can be told apart."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

UNKNOWN_SHARE = Fraction(1, 2**32)
"""Scales a span where one element gives any number. So none is pushed past the end of its input."""


@dataclass(frozen=True)
class Span:
    """The positions of a node that are read. Spans that are apart stay so in its input."""

    start: Fraction = Fraction(0)
    stop: Fraction | float = math.inf
    crosses_repetitions: bool = False

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.stop == math.inf

    def scaled(self, factor: Fraction | int) -> Span:
        return Span(self.start * factor, self.stop * factor, self.crosses_repetitions)

    def within(self, first: int, count: int | None) -> Span:
        """In the input of a cut, which keeps `count` elements from `first` on."""
        end = math.inf if count is None else count
        if self.crosses_repetitions or self.start >= end:
            return Span(Fraction(first), first + end)
        return Span(first + self.start, first + min(self.stop, end))

    def is_apart_from(self, other: Span) -> bool:
        return self.stop <= other.start or other.stop <= self.start

    def within_a_repetition(self, period: int, count: int) -> Span:
        """In the input of a `repeat`, which has `period` elements."""
        if self.is_whole or count == 1 or self.stop <= period:
            return self
        return Span(self.start, self.stop, crosses_repetitions=True)
