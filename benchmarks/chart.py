"""Draws the stored results: a panel for the warm page cache, and one for the cold."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.cases import CASES, Case
from benchmarks.readers import READERS
from benchmarks.workloads import WORKLOADS

_SHOWN = ["tfra", "ram", "tfrecord", "tfio", "grain", "h5py", "yogadl"]
_OURS, _THEIRS = "#d9480f", "#495867"
_TITLES = {"warm": "From the page cache", "cold": "From the disk"}


def draw(results: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, cache in zip(figure.subplots(1, len(_TITLES)), _TITLES, strict=True):
        _panel(axes, cache, results["cases"])
    title = f"Shuffled records of {WORKLOADS['standard'].title} a second"
    figure.suptitle(title, fontweight="bold")
    note = f"* Shuffles only within a buffer.   {results['hardware']}"
    figure.supxlabel(note, fontsize=8, color="dimgray")
    path.parent.mkdir(parents=True, exist_ok=True)
    # The same results give the same file, so a redrawn chart makes no diff.
    with matplotlib.rc_context({"svg.hashsalt": "tfra"}):
        figure.savefig(path, dpi=120, metadata={"Date": None})


def _panel(axes: Axes, cache: str, cases: dict[str, Any]) -> None:
    readers = [name for name in _SHOWN if Case("standard", cache, name) in CASES]
    for row, reader in enumerate(readers):
        if rate := cases.get(str(Case("standard", cache, reader)), {}).get("rate"):
            bars = axes.barh(row, rate, color=_OURS if reader == "tfra" else _THEIRS)
            label = EngFormatter(sep="")(float(f"{rate:.3g}"))
            axes.bar_label(bars, [label], padding=2, fontsize=8)
    titles = [READERS[name].title + "*" * READERS[name].buffered for name in readers]
    axes.set_yticks(range(len(readers)), titles, fontsize=9)
    axes.set(xticks=[], ylim=(len(readers) - 0.4, -0.6))
    axes.set_title(_TITLES[cache], fontsize=10, loc="left")
    axes.margins(x=0.18)
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
