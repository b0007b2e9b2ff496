"""Turns the stored results into Markdown tables."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from benchmarks.cases import CASES, LIMITS, Case, Target
from benchmarks.measure import COLD_SHARE
from benchmarks.readers import READERS
from benchmarks.workloads import SHUFFLE_BUFFER, WORKLOADS, Store

Results = dict[str, Any]

_BEGIN, _END = "<!-- results -->", "<!-- /results -->"
_NOTES = f"""\
- Each run is a Python `for` loop in a fresh process, with its ids and content checked. A peer's
  set-up is the fastest of those tried. † marks a run that the time limit stopped.
- **Warm** is whole epochs from the page cache, timed from the first batch.
  **Cold** is the first {COLD_SHARE:.0%} of an epoch from the disk.
- **Mixing** is how much of the file an epoch's first records come from: a permutation scores 1,
  and buffers hold {SHUFFLE_BUFFER:,}. **Memory** is the peak above that after imports."""


def reader_title(name: str) -> str:
    return LIMITS[name][0] if name in LIMITS else READERS[name].title


def target_table(results: Results, targets: list[Target]) -> str:
    rows = [
        _target_row(target, results["targets"][target.name])
        for target in targets
        if target.name in results["targets"]
    ]
    return _table(["case", "against", "tfra / other", "ratio:", "target:", "met"], rows)


def write_tables(results: Results, page: Path) -> None:
    """Replaces what lies between the page's markers, or adds them at its end."""
    versions = {
        package: version
        for result in results["cases"].values()
        for package, version in result.get("versions", {}).items()
    }
    software = ", ".join(f"{package} {version}" for package, version in sorted(versions.items()))
    setting = (
        f"Measured on {results['hardware']}, with {software or 'no peer'}. Rates are the median "
        f"of {results['repeats']} runs, with a time limit of {results['seconds']:g} s for peers."
    )
    parts = [_BEGIN, setting, _speed_table(results), _NOTES, _END]
    text = page.read_text() if page.exists() else ""
    before, _, rest = text.partition(_BEGIN)
    after = rest.partition(_END)[2] or "\n"
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(before + "\n\n".join(parts) + after)


def _speed_table(results: Results) -> str:
    rows, previous = [], None
    for workload, reader in dict.fromkeys((case.workload, case.reader) for case in CASES):
        warm, cold = (
            results["cases"].get(str(Case(workload, cache, reader))) for cache in ("warm", "cold")
        )
        if warm or cold:
            heading = _workload_title(workload, results["scale"]) if workload != previous else ""
            previous = workload
            title = "**tfra**" if reader == "tfra" else reader_title(reader)
            rows.append([heading, title, _rate(warm), _rate(cold), *_details(warm or cold)])
    speeds = ["warm, records/s:", "cold, records/s:"]
    return _table(
        ["workload", "reader", *speeds, "mixing:", "memory, MB:", "first batch, s:", "set-up"], rows
    )


def _workload_title(name: str, scale: float) -> str:
    workload = WORKLOADS[name]
    records = Store(workload, Path(), scale).records
    return f"**{workload.title}** ({records:,}, in batches of {workload.batch:,})"


def _rate(result: Results | None) -> str:
    if result is None:
        return ""
    if "error" in result:
        return "failed"
    three_digits = float(f"{result['rate']:.3g}")
    return f"{three_digits:,.0f}" + ("†" if result.get("cut_short") else "")


def _details(result: Results) -> list[str]:
    if "mixing" not in result:
        return ["", "", "", result.get("setup", "")]
    memory = f"{result['memory'] / 1e6:,.0f}"
    return [f"{result['mixing']:.2f}", memory, f"{result['first_batch']:.2f}", result["setup"]]


def _target_row(target: Target, outcome: Results) -> list[str]:
    against = reader_title(target.theirs.reader)
    bound = f"≥ {target.bound:g}×"
    if "error" in outcome:
        return [target.title, against, "failed", "", bound, "**no**"]
    met = "yes" if outcome["ratio"] >= target.bound else "**no**"
    return [target.title, against, outcome["figures"], f"{outcome['ratio']:,.2f}×", bound, met]


def _table(columns: list[str], rows: list[list[str]]) -> str:
    """A column whose name ends in a colon is aligned to the right."""
    rule = ["---:" if name.endswith(":") else "---" for name in columns]
    lines = [[name.removesuffix(":") for name in columns], rule, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
