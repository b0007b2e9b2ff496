"""`prefetch` and `with_options`, which change no element."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tfra.plan.node import Aligned


@dataclass(frozen=True, eq=False, repr=False)
class Hint(Aligned):
    prefetch: int | None = None
    options: Any = None  # They hold for a whole pipeline, so lowering lifts them.

    commutes_with_shuffle = True

    def identity(self) -> None:
        return None

    def label(self) -> str:
        return "with_options()" if self.prefetch is None else "prefetch()"
