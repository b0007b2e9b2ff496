"""What `tfra info` knows about a file. Its fields are the keys of the JSON output."""

from __future__ import annotations

from dataclasses import dataclass, field

from tfra.cli.readings import Reading
from tfra.native import library


@dataclass
class ColumnInfo:
    name: str
    shape: tuple[int | None, ...] | None
    type: str | None
    layout: str
    backend: str  # "native", "python", "pyarrow" or "refused"
    reason: str | None = None
    read_cost: float | None = 1.0
    chunks: tuple[int, ...] | None = None
    filters: list[str] = field(default_factory=list)
    unwritten: int = 0
    count: int = 1  # of the datasets that a name with a `*` stands for

    def __post_init__(self) -> None:
        if self.backend == "native" and (reason := library.why_not_built()):
            self.backend = "python"
            self.reason = reason


@dataclass
class FileInfo:
    file: str
    format: str
    bytes: int
    records: int | None = None
    columns: list[ColumnInfo] = field(default_factory=list)
    python: str | None = None
    advice: str | None = None
    notes: list[str] = field(default_factory=list)
    candidates: list[str] = field(default_factory=list)  # where it cannot tell which is meant
    reading: Reading | None = None  # what `python` says; not part of the JSON
    parquet_columns: list[str] | None = None  # the same, if it leaves some out
