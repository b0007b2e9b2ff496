"""Sizes beyond which tfra refuses at once. docs/reference/sources.md states them."""

MAX_LENGTH = 2**63 - 1
MAX_DEPTH = 2_000  # transforms in a row
MAX_NESTING = 100  # tuples and dicts within each other
MAX_TENSORS = 100_000  # in one element
MAX_RECORDS_AN_ELEMENT = 2**31 - 1
MAX_RECORD_BYTES = 16 << 30


def require_within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise ValueError(f"The dataset would have {amount:,} {what}. The limit is {limit:,}.")
