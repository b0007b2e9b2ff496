"""The benchmarks' timer. Pipelines take turns, so that a slow spell falls on all of them."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

HEADING = "| case | against | records/s | ratio | target |\n|---|---|---:|---:|---:|"


def records_in(batch: Any) -> int:
    while isinstance(batch, (tuple, list, dict)):
        batch = next(reversed(batch.values())) if isinstance(batch, dict) else batch[-1]
    return batch.shape[0]


def rate(batches: Iterable[Any], seconds: float = math.inf, least_batches: int = 1) -> float:
    """Of one pass with its start, or of as much of it as fits in `seconds`."""
    records, start = 0, time.perf_counter()
    for count, batch in enumerate(batches, 1):
        records += records_in(batch)
        if time.perf_counter() - start > seconds and count >= least_batches:
            break
    return records / (time.perf_counter() - start)


def rate_of_passes(batches: Iterable[Any], seconds: float) -> float:
    """Of one pass after another, each with its start, for so many seconds."""
    return rate(itertools.chain.from_iterable(itertools.repeat(batches)), seconds)


def rate_after_the_start(
    batches: Iterable[Any], seconds: float = math.inf, least_batches: int = 1
) -> float:
    """From the first batch on."""
    rest = iter(batches)
    next(rest)
    return rate(rest, seconds, least_batches)


def by_turns(*measures: Callable[[], float], turns: int = 5) -> list[float]:
    rates = [[measure() for measure in measures] for _ in range(turns)]
    return [statistics.median(turns_of_one) for turns_of_one in zip(*rates, strict=True)]


def report(case: str, against: str, ours: float, theirs: float, target: float | None) -> None:
    goal = "" if target is None else f"≥ {target:g}×" + " (missed)" * (ours / theirs < target)
    figures = f"{ours:,.0f} / {theirs:,.0f} | {ours / theirs:.2f}×"
    print(f"| {case} | {against} | {figures} | {goal} |", flush=True)
