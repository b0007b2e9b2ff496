"""The cores and the memory that this process may use, which in a container are not the host's."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


@functools.cache
def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    else:
        allowed = os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


@functools.cache
def memory() -> int:
    """What the host has available, or the container's limit if that is less."""
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available, *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, of each cgroup that holds the process. In v2, no controller."""
    for folder in _own_groups(controller):
        try:
            text = " ".join((folder / file).read_text() for file in files)
            numbers = [int(word) for word in text.split()]
        except (OSError, ValueError):  # "max" means no limit.
            continue
        if numbers and min(numbers) > 0:  # So does -1.
            yield numbers


def _own_groups(controller: str) -> Iterator[Path]:
    if not OWN_GROUPS.exists():
        return
    for line in OWN_GROUPS.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents):
                yield GROUPS / controller / group
