"""How the commands print errors, sizes and tables."""

from __future__ import annotations

import sys
from collections.abc import Sequence

# What bad input raises. Anything else is a bug, and keeps its traceback.
EXPECTED_ERRORS = (ImportError, KeyError, OSError, TypeError, ValueError)


def one_line(error: object) -> str:
    if isinstance(error, OSError) and error.strerror:
        if error.filename:
            error = f"{error.filename}: {error.strerror}"
        else:
            error = error.strerror
    return " ".join(line.strip() for line in str(error).splitlines())


def print_error(error: object, label: str = "error") -> None:
    print(f"tfra: {label}: {one_line(error)}", file=sys.stderr)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
