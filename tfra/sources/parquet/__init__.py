"""Parquet files. pyarrow decodes them, and staging gives the random access.

`listing` finds the files, `footers` reads what each holds, and `schema` gives each column one type.
`row_groups` decodes rows, `values` makes arrays of them, and `reader` joins all this up.
"""

from __future__ import annotations

import importlib.util


def require_pyarrow() -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise ImportError("Reading Parquet needs pyarrow. Run: pip install 'tfra[parquet]'")
