"""Measures tfra beside its peers on the same records, and writes the tables and the chart."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
from pathlib import Path
from typing import Any

from benchmarks import chart, report, system
from benchmarks.cases import CASES, TARGETS, Case, Target, select
from benchmarks.runner import Runner
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if min(options.scale, options.seconds, options.repeats) <= 0:
        parser.error("--scale, --seconds and --repeats must be positive")
    try:
        cases, targets = select(options.only) if options.only else (CASES, TARGETS)
    except ValueError as error:
        parser.error(str(error))
    root = options.dir.resolve()
    root.mkdir(parents=True, exist_ok=True)
    saved = root / f"results-{options.scale:g}.json"
    results = json.loads(saved.read_text()) if saved.exists() else {"cases": {}, "targets": {}}
    results |= {name: getattr(options, name) for name in ("scale", "seconds", "repeats")}
    results["hardware"] = system.hardware(root)

    runner = Runner(root, options.scale, options.seconds, options.repeats)
    with contextlib.closing(runner):
        if options.prepare:
            for case in cases:
                runner.prepare(case)
            return
        try:
            failed = _measure(runner, cases, targets, results)
        finally:
            saved.write_text(json.dumps(results, indent=1))

    # Only figures at full size belong in the docs.
    folder = Path("docs") if options.scale == 1 else root
    page = options.page or folder / "performance.md"
    picture = options.chart or folder / "performance.svg"
    report.write_tables(results, page)
    chart.draw(results, picture)
    print(f"\n{report.target_table(results, targets)}\n" if targets else "")
    print(f"Wrote {page} and {picture}")
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}. The logs are in {root}.")


def _measure(
    runner: Runner, cases: list[Case], targets: list[Target], results: dict[str, Any]
) -> list[str]:
    """Updates `results`, and returns the names of what could not be measured."""
    this_run = {}
    for _, group in itertools.groupby(cases, lambda case: (case.workload, case.cache)):
        for case, result in runner.compare(list(group)).items():
            this_run[case] = results["cases"][str(case)] = result
            print(f"{case!s:30}{_summary(result)}", flush=True)
    failed = [str(case) for case, result in this_run.items() if "error" in result]
    for target in targets:
        results["targets"][target.name] = runner.judge(target, this_run)
    return failed


def _summary(result: dict[str, Any]) -> str:
    if "error" in result:
        return f"failed: {result['error']}"
    spread = f"({min(result['rates']):,.0f} to {max(result['rates']):,.0f})"
    return f"{result['rate']:12,.0f} records/s  {spread:28}{result['setup']}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"Workloads: {', '.join(WORKLOADS)}. Narrow one as in standard/cold or "
        f"standard/cold/tfra. Targets: {', '.join(target.name for target in TARGETS)}.",
    )
    add = parser.add_argument
    add("--only", nargs="+", metavar="NAME", help="rerun these, and keep the other results")
    add("--scale", type=float, default=1.0, help="share of the records to use (default: 1)")
    add("--seconds", type=float, default=1.5, help="time for one run (default: 1.5)")
    add("--repeats", type=int, default=3, help="runs to take the median of (default: 3)")
    add("--prepare", action="store_true", help="make the data and environments, and stop")
    add("--dir", type=Path, default=Path(".bench"), help="for data, environments and results")
    add("--page", type=Path, help="default: performance.md, in docs/ at full scale, else in DIR")
    add("--chart", type=Path, help="default: performance.svg, in the same folder; or a .png")
    return parser


if __name__ == "__main__":
    main()
