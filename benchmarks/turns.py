"""Times a few pipelines by turns in one process, and prints their ratios beside the targets."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

HEADING = "| case | against | records/s | ratio | target |\n|---|---|---:|---:|---:|"


def rate(batches: Iterable[Any], seconds: float = float("inf")) -> float:
    """Of one pass over `(x, y)` batches, with its start, or of as much as fits in `seconds`."""
    records, start = 0, time.perf_counter()
    for _, y in batches:
        records += y.shape[0]
        if time.perf_counter() - start > seconds:
            break
    return records / (time.perf_counter() - start)


def by_turns(*measures: Callable[[], float], turns: int = 5) -> list[float]:
    rates = [[measure() for measure in measures] for _ in range(turns)]
    return [statistics.median(each) for each in zip(*rates, strict=True)]


def report(case: str, against: str, ours: float, theirs: float, target: float | None) -> None:
    goal = "" if target is None else f"≥ {target:g}×" + " (missed)" * (ours / theirs < target)
    figures = f"{ours:,.0f} / {theirs:,.0f} | {ours / theirs:.2f}×"
    print(f"| {case} | {against} | {figures} | {goal} |", flush=True)
