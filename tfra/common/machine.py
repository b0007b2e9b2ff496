"""The cores and the memory that this process may use, which in a container are not the host's."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


@functools.cache
def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed or 1, *(math.ceil(quota / period) for quota, period in quotas)])


@functools.cache
def memory() -> int:
    """What the host has available, or the container's limit if that is less."""
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available, *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, of each cgroup that holds the process. In v2, no controller."""
    if not OWN_GROUPS.exists():
        return
    for line in OWN_GROUPS.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        if controller not in controllers.split(","):
            continue
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # "max" and -1 mean no limit.
                texts = [(GROUPS / controller / group / file).read_text() for file in files]
                if min(numbers := [*map(int, " ".join(texts).split())]) > 0:
                    yield numbers
