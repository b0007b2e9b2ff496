"""Warnings and progress bars, the same everywhere."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

from tqdm.auto import tqdm

_LIBRARIES = ("tfra", "tensorflow", "keras", "tf_keras", "functools", "contextlib")


def warn(message: str) -> None:
    """Warn at the line of the user's own code that led here."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)


def byte_size(count: float) -> str:
    if count < 1000:
        return f"{count:.0f} B"
    text = tqdm.format_sizeof(count)
    return f"{text[:-1]} {text[-1]}B"


def progress(description: str, total: int | None, unit: str = " records") -> tqdm[Any]:
    """A bar that shows only on a terminal, and only if the work takes a while."""
    looks = {"unit": unit, "unit_scale": True, "leave": False}
    return tqdm(desc=description, total=total, delay=0.5, disable=None, **looks)  # type: ignore[call-overload]
