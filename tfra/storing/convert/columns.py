"""Names and values that HDF5 cannot hold as they are."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfra.storing.convert.job import note
from tfra.storing.table import name_problem
from tfra.storing.values import objects


def string_lists(name: str, rows: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """HDF5 has no good form for a varying number of byte strings, so they are joined."""
    return {
        f"{name}/bytes": objects([b"".join(row) for row in rows]),
        f"{name}/lengths": objects([np.fromiter(map(len, row), np.int64) for row in rows]),
    }


def column_name(feature: str, features: Mapping[str, Any]) -> str:
    if name_problem(feature, features) is None:
        return feature
    name = re.sub(r"[/*.%\0]", lambda match: f"%{ord(match[0]):02X}", feature) or "%"
    while name in features:
        name += "_"
    note(f"the name {feature!r} cannot be a path in HDF5, so its column is {name!r}.")
    return name
