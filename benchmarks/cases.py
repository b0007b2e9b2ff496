"""Everything that is measured, and the targets that compare one measurement with another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Case(NamedTuple):
    workload: str
    cache: str
    reader: str

    def __str__(self) -> str:
        return "/".join(self)


# Measured like readers, by a function that delivers no records.
LIMITS = {
    "fio": ("the disk (fio)", "limits:random_reads"),
}

_ON_DISK = ["tfra", "tfrecord", "h5py", "tfio", "grain", "yogadl"]
_READERS_OF = {
    ("standard", "warm"): [*_ON_DISK, "ram", "tfra-python", "tfra-tfrecord"],
    ("standard", "cold"): [*_ON_DISK, "pread", "fio"],
}
CASES = [Case(*group, reader) for group, readers in _READERS_OF.items() for reader in readers]


@dataclass(frozen=True)
class Target:
    """The rate of `ours` is to be at least `bound` times that of `theirs`."""

    name: str
    title: str
    bound: float
    ours: Case
    theirs: Case

    @property
    def cases(self) -> list[Case]:
        return [self.ours, self.theirs]


def _faster(name: str, title: str, bound: float, theirs: str, ours: str = "tfra") -> Target:
    peer = Case(*theirs.split("/"))
    return Target(name, title, bound, peer._replace(reader=ours), peer)


TARGETS = [
    _faster("vs-tfrecord", "Standard, warm", 5, "standard/warm/tfrecord"),
    _faster("vs-ram", "Standard, warm", 1, "standard/warm/ram"),
    _faster("vs-h5py", "Standard, warm", 3, "standard/warm/h5py"),
    _faster("vs-tfio", "Standard, warm", 3, "standard/warm/tfio"),
    _faster("vs-grain", "Standard, warm", 3, "standard/warm/grain"),
    _faster("vs-yogadl", "Standard, warm", 3, "standard/warm/yogadl"),
    _faster("cold-vs-pread", "Standard, cold", 4, "standard/cold/pread"),
    _faster("python-backend", "Python backend, standard", 2, "standard/warm/h5py", "tfra-python"),
    _faster("drop-in", "`tfra.TFRecordDataset`", 1.2, "standard/warm/tfrecord", "tfra-tfrecord"),
]


def select(names: list[str]) -> tuple[list[Case], list[Target]]:
    """The cases that `names` stand for, and every target that can be judged from those alone."""
    chosen: set[Case] = set()
    for name in names:
        parts = tuple(name.split("/"))
        matches = [case for case in CASES if case[: len(parts)] == parts]
        matches += [c for each in TARGETS if each.name == name for c in each.cases]
        if not matches and name not in (each.name for each in TARGETS):
            raise ValueError(f"no workload, case or target is named {name!r}: see --help")
        chosen.update(matches)
    cases = [case for case in CASES if case in chosen]
    return cases, [target for target in TARGETS if chosen.issuperset(target.cases)]
