"""What the values of a Parquet column become in a tensor."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from tfra.sources.arrow import is_number, is_text_or_bytes

_NANOSECONDS = {"day": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class ValueType:
    """Files agree on a column if its `family` is the same in all of them."""

    family: str
    dtype: str  # NumPy's name, or "string"
    unit: str = ""  # of times

    def ticks_in(self, coarser: ValueType) -> int:
        """How many of its units make one of the other's."""
        if not self.unit:
            return 1
        return _NANOSECONDS[coarser.unit] // _NANOSECONDS[self.unit]

    def finer(self, other: ValueType) -> ValueType:
        return other if self.unit and other.ticks_in(self) else self


def value_type(kind: pa.DataType) -> ValueType | None:
    """None if there is no tensor for it."""
    if is_number(kind):
        name = "bool" if pa.types.is_boolean(kind) else kind.to_pandas_dtype().__name__
        return ValueType(name, name)
    if is_text_or_bytes(kind):
        return ValueType("string", "string")
    if pa.types.is_decimal(kind):
        return ValueType("decimal", "float64")
    if pa.types.is_timestamp(kind):  # One with no zone counts from another midnight.
        return ValueType("timestamp in UTC" if kind.tz else "local timestamp", "int64", kind.unit)
    if pa.types.is_date(kind):
        return ValueType("date", "int64", "day" if pa.types.is_date32(kind) else "ms")
    if pa.types.is_time(kind):
        return ValueType("time of day", "int64", kind.unit)
    if pa.types.is_duration(kind):
        return ValueType("duration", "int64", kind.unit)
    return None
