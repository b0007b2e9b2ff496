"""Division of whole numbers that rounds up."""

from __future__ import annotations

from tfra.common.types import Integers


def divided_up(amount: Integers, divisor: Integers) -> Integers:
    """`math.ceil(amount / divisor)`, but exact for any size, and for arrays too."""
    return -(-amount // divisor)
