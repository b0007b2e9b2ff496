"""Everything that is measured, and the targets that compare one measurement with another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

WORKERS = 4


class Case(NamedTuple):
    workload: str
    cache: str
    reader: str

    def __str__(self) -> str:
        return "/".join(self)


# Measured like readers, by a function that delivers no records.
LIMITS = {
    "fio": ("the disk (fio)", "limits:random_reads"),
    "codec": ("decoding alone", "limits:decoding"),
}

_ON_DISK = ["tfra", "tfrecord", "h5py", "tfio", "grain", "yogadl"]
_ON_DISK_JPEG = ["tfra", "tfrecord", "h5py", "grain", "yogadl"]
_READERS_OF = {
    ("standard", "warm"): [*_ON_DISK, "ram", "tfra-python", "tfra-tfrecord"],
    ("standard", "cold"): [*_ON_DISK, "pread", "fio"],
    ("rows", "warm"): [*_ON_DISK, "ram"],
    ("rows", "cold"): _ON_DISK,
    ("images", "warm"): [*_ON_DISK, "ram"],
    ("images", "cold"): [*_ON_DISK, "pread", "fio"],
    ("jpeg", "warm"): [*_ON_DISK_JPEG, "ram"],
    ("jpeg", "cold"): _ON_DISK_JPEG,
    ("gzip", "warm"): [
        *("tfra", "tfrecord", "h5py", "h5py-default", "tfio", "codec"),
        *("tfra-primed", "h5py-primed"),
    ],
    ("gzip", "cold"): ["tfra", "tfrecord", "h5py", "tfio"],
    ("zstd", "warm"): ["tfra", "h5py", "grain", "codec"],
    ("zstd", "cold"): ["tfra", "h5py", "grain"],
    ("gzip-auto", "warm"): ["tfra", "h5py", "h5py-default"],
    ("blobs", "warm"): ["tfra", "h5py"],
    ("map", "warm"): ["tfra", "tfrecord"],
}
CASES = [Case(*group, reader) for group, readers in _READERS_OF.items() for reader in readers]


@dataclass(frozen=True)
class Target:
    """A bound on a ratio. It is the rate of `ours` over that of `theirs`, where it has cases."""

    name: str
    title: str
    bound: float
    ours: Case | None = None
    theirs: Case | None = None
    at_most: bool = False

    @property
    def cases(self) -> list[Case]:
        return list(filter(None, (self.ours, self.theirs)))

    def is_met(self, ratio: float) -> bool:
        return ratio <= self.bound if self.at_most else ratio >= self.bound


def _faster(name: str, title: str, bound: float, theirs: str, ours: str = "tfra") -> Target:
    peer = Case(*theirs.split("/"))
    return Target(name, title, bound, peer._replace(reader=ours), peer)


_GZIP_LATER = "gzip, one record a chunk, later epochs"

TARGETS = [
    _faster("vs-tfrecord", "Standard, warm", 5, "standard/warm/tfrecord"),
    _faster("vs-ram", "Standard, warm", 1, "standard/warm/ram"),
    _faster("vs-h5py", "Standard, warm", 3, "standard/warm/h5py"),
    _faster("vs-tfio", "Standard, warm", 3, "standard/warm/tfio"),
    _faster("vs-grain", "Standard, warm", 3, "standard/warm/grain"),
    _faster("vs-yogadl", "Standard, warm", 3, "standard/warm/yogadl"),
    _faster("rows-vs-ram", "64-byte rows", 0.8, "rows/warm/ram"),
    _faster("map-vs-tfrecord", "Per-record `map` before `batch`", 1, "map/warm/tfrecord"),
    _faster("cold-vs-pread", "Standard, cold", 4, "standard/cold/pread"),
    _faster("cold-images-vs-pread", "150 KB images, cold", 4, "images/cold/pread"),
    _faster("gzip-vs-codec", "gzip, larger than the chunk cache", 0.8, "gzip/warm/codec"),
    _faster("zstd-vs-codec", "zstd, larger than the chunk cache", 0.8, "zstd/warm/codec"),
    _faster("later-vs-h5py-default", _GZIP_LATER, 10, "gzip/warm/h5py-default", "tfra-primed"),
    _faster("later-vs-h5py-cached", _GZIP_LATER, 10, "gzip/warm/h5py-primed", "tfra-primed"),
    _faster("auto-vs-h5py", "gzip, automatic chunks, first epoch", 300, "gzip-auto/warm/h5py"),
    _faster(
        "auto-vs-h5py-default",
        "gzip, automatic chunks, first epoch",
        300,
        "gzip-auto/warm/h5py-default",
    ),
    _faster("blobs-vs-h5py", "20 KB variable-length blobs", 5, "blobs/warm/h5py"),
    _faster("python-backend", "Python backend, standard", 2, "standard/warm/h5py", "tfra-python"),
    _faster("drop-in", "`tfra.TFRecordDataset`", 1.2, "standard/warm/tfrecord", "tfra-tfrecord"),
    Target("cnn", "The quickstart's CNN, time for a step", 1.03, at_most=True),
    Target("workers", f"{WORKERS} workers, most bytes that one reads", 1.05, at_most=True),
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
    return cases, [
        target
        for target in TARGETS
        if target.name in names or (target.cases and chosen.issuperset(target.cases))
    ]
