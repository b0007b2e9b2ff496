"""Runs the readers in turn, and works out the targets' ratios from that run alone."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from benchmarks.cases import LIMITS, Case, Target
from benchmarks.environments import CallError, Environments
from benchmarks.readers import READERS
from benchmarks.workloads import WORKLOADS, Store

Result = dict[str, Any]

_TRIAL_SECONDS = 0.4
_WRITING_TIMEOUT = 3600
_TRIES_TO_STAY_WARM = 3
_WARM_STORAGE_BYTES = 16 << 20  # libraries that load late


class Runner:
    def __init__(self, root: Path, scale: float, seconds: float, repeats: int) -> None:
        self._root, self._scale, self._seconds, self._repeats = root, scale, seconds, repeats
        self._environments = Environments(root)

    def close(self) -> None:
        self._environments.close()

    def prepare(self, case: Case) -> None:
        """Writes whichever of the case's files are missing."""
        store = self._store(case.workload)
        reader = READERS.get(case.reader, READERS["tfra"])
        for environment, name in (("main", "hdf5"), (reader.environment, reader.format)):
            if not store.folder(name).exists():
                print(f"Writing {store.folder(name)}", flush=True)
                self._environments.call(
                    environment, "measure:write_format", store, _WRITING_TIMEOUT, format_name=name
                )

    def compare(self, cases: list[Case]) -> dict[Case, Result]:
        """Each case's median run. The cases take turns, so a slow spell falls on all of them."""
        failures: dict[Case, Result] = {}
        setups: dict[Case, str] = {}
        runs: dict[Case, list[Result]] = {case: [] for case in cases}
        for case in cases * self._repeats:
            if case in failures:
                continue
            try:
                if case not in setups:
                    self.prepare(case)
                    setups[case] = self._fastest_setup(case)
                runs[case].append(self._run(case, setups[case], self._seconds))
            except CallError as error:
                failures[case] = {"error": str(error)}
        return {case: failures.get(case) or _median(runs[case]) for case in cases}

    def judge(self, target: Target, results: dict[Case, Result]) -> Result:
        for case in target.cases:
            if "error" in results[case]:
                return results[case]
        ours, theirs = (results[case]["rate"] for case in target.cases)
        return {"ratio": ours / theirs, "figures": f"{ours:,.0f} / {theirs:,.0f} records/s"}

    def _store(self, workload: str) -> Store:
        return Store(WORKLOADS[workload], self._root, self._scale)

    def _fastest_setup(self, case: Case) -> str:
        if case.reader in LIMITS:
            return ""
        setups = READERS[case.reader].setups(case.cache == "cold")
        if len(setups) == 1:
            return setups[0]
        return max(setups, key=lambda setup: self._run(case, setup, _TRIAL_SECONDS)["rate"])

    def _run(self, case: Case, setup: str, seconds: float) -> Result:
        store = self._store(case.workload)
        if case.reader in LIMITS:
            return self._environments.call("main", LIMITS[case.reader][1], store, seconds=seconds)
        cold = case.cache == "cold"
        arguments = {"name": case.reader, "setup": setup, "cold": cold, "seconds": seconds}
        # Some virtual machines trim the page cache as they please, and then a run is not warm.
        for _ in range(_TRIES_TO_STAY_WARM):
            result = self._environments.call(
                READERS[case.reader].environment, "measure:run", store, **arguments
            )
            if cold or result["storage_bytes"] < _WARM_STORAGE_BYTES:
                break
        return result


def _median(runs: list[Result]) -> Result:
    ranked = sorted(runs, key=lambda run: run["rate"])
    return ranked[len(ranked) // 2] | {"rates": [run["rate"] for run in runs]}
