"""Flatten nested records into named columns, and remember the nesting as JSON.

A description is a column's name, {"dict": {key: …}}, {"tuple": […]} or
{"namedtuple": name, "dict": {field: …}}. A list is a value, as it is in tf.data.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Mapping
from typing import Any

from tfra.common.limits import MAX_NESTING
from tfra.common.types import Json, Nest

STRUCTURE_ATTRIBUTE = "tfra_structure"
BYTES_ATTRIBUTE = "tfra_bytes"
LONE_COLUMN = "data"


def flatten(record: Nest) -> tuple[Json, dict[str, Any]]:
    """The record's description, and its values by column name."""
    columns: dict[str, Any] = {}
    return _describe(record, None, columns), columns


def _describe(part: Nest, name: str | None, columns: dict[str, Any]) -> Json:
    """Not a closure in `flatten`: one that calls itself is a cycle, which would keep the record."""

    def child(key: object, value: Nest) -> Json:
        if not isinstance(key, str):
            raise ValueError(f"the key {key!r} cannot name a column. Use a str.")
        return _describe(value, key if name is None else f"{name}/{key}", columns)

    if name and name.count("/") > MAX_NESTING:
        raise ValueError(f"it is nested over {MAX_NESTING} deep. Flatten it.")
    if isinstance(part, Mapping):
        return {"dict": {key: child(key, value) for key, value in part.items()}}
    if isinstance(part, tuple) and hasattr(part, "_asdict"):
        return {"namedtuple": type(part).__name__} | _describe(part._asdict(), name, columns)
    if isinstance(part, tuple):
        return {"tuple": [child(str(place), value) for place, value in enumerate(part)]}
    if name is None:
        name = LONE_COLUMN
    if name in columns:
        raise ValueError(f"two values would both be the column {name!r}. Rename one.")
    columns[name] = part
    return name


def nested_names(description: Json) -> Nest:
    """The `columns` argument that reads records back in the described structure."""
    if isinstance(description, str):
        return description
    if "tuple" in description:
        return tuple(map(nested_names, description["tuple"]))
    fields = {key: nested_names(value) for key, value in description["dict"].items()}
    if "namedtuple" in description:
        return namedtuple(description["namedtuple"], list(fields))(**fields)
    return fields
