"""The constants and the hash that orders are made from. They are a stored format."""

STEP = 0x9E3779B97F4A7C15
FIRST = 0xBF58476D1CE4E5B9
SECOND = 0x94D049BB133111EB

ENDLESS_EPOCHS = 2**32 + 1
"""How many epochs a pass over an endless `repeat()` uses up. It is odd, so that no product of it
wraps to zero."""


def scramble(number: int) -> int:
    number %= 2**64
    number = (number ^ number >> 30) * FIRST % 2**64
    number = (number ^ number >> 27) * SECOND % 2**64
    return number ^ number >> 31


def wrapped(number: int) -> int:
    """`number` modulo 2**64, as an int64."""
    return (number + 2**63) % 2**64 - 2**63
