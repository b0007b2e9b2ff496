"""What Linux knows and the benchmarks need: page cache, storage reads, memory, hardware."""

from __future__ import annotations

import os
import platform
import re
import threading
from collections.abc import Iterable
from pathlib import Path

import psutil

CORES = len(os.sched_getaffinity(0))


def evict(paths: Iterable[Path]) -> None:
    """Drops files from the page cache, except the pages that a live process has mapped."""
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())  # Dirty pages would stay.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def preload(paths: Iterable[Path]) -> None:
    """Brings files into the page cache."""
    for path in paths:
        with path.open("rb") as file, open(os.devnull, "wb") as sink:
            while os.sendfile(sink.fileno(), file.fileno(), None, 1 << 30):
                pass


def storage_bytes() -> int:
    """Bytes fetched from storage for this process and its children, read-ahead included."""
    this = psutil.Process()
    return sum(each.io_counters().read_bytes for each in (this, *this.children(recursive=True)))


def anonymous_bytes() -> int:
    """Memory that the kernel cannot take back. Mapped files are page cache, so they are not."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


class PeakMemory:
    """The most anonymous memory gained inside a `with` block, plus what new children hold then."""

    def __init__(self) -> None:
        self.bytes = 0
        self._before = anonymous_bytes()
        self._older_children = set(psutil.Process().children(recursive=True))
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    def __enter__(self) -> PeakMemory:
        self._watcher.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._watcher.join()
        self._sample()
        children = set(psutil.Process().children(recursive=True)) - self._older_children
        self.bytes += sum(child.memory_full_info().uss for child in children)

    def _watch(self) -> None:
        while not self._done.wait(0.05):
            self._sample()

    def _sample(self) -> None:
        self.bytes = max(self.bytes, anonymous_bytes() - self._before)


def hardware(folder: Path) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    mount = max(mounts, key=lambda each: len(each.mountpoint))
    return (
        f"{CORES} cores of {cpu[1] if cpu else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of memory, "
        f"{mount.fstype} on {Path(mount.device).name}, Linux {platform.release().split('-')[0]}"
    )
