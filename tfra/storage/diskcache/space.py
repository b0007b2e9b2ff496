"""Keep the cache under its cap and off the last of the disk: the least recently used go first."""

from __future__ import annotations

import errno
import math
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tfra.storage.diskcache.entries import Entry, all_entries

DEFAULT_CAP_GB = 100
SPARE_BYTES = 64 << 20

_added_since_trim: dict[tuple[Path, float], float] = {}


class Usage(NamedTuple):
    entry: Entry
    size: int
    last_used: float


def cap_bytes() -> float:
    setting = os.environ.get("TFRA_CACHE_DISK_GB") or DEFAULT_CAP_GB
    with suppress(ValueError):
        if float(setting) >= 0:
            return float(setting) * 1e9
    raise ValueError(f"TFRA_CACHE_DISK_GB is {setting!r}. Set it to a number of gigabytes, as 50.")


def usage(root: Path) -> list[Usage]:
    """Every entry, the least recently used first."""
    found = []
    for entry in all_entries(root):
        with suppress(FileNotFoundError):  # Another process is removing it.
            size = entry.data.stat().st_size if entry.data.exists() else 0
            found.append(Usage(entry, size, entry.folder.stat().st_mtime))
    return sorted(found, key=lambda item: item.last_used)


def keep_under_cap(root: Path, added_bytes: int) -> None:
    """Call this after adding an entry. Entries in use stay, even over the cap."""
    cap = cap_bytes()
    # Listing the cache for each of thousands of small files would take quadratic time.
    added = _added_since_trim.get((root, cap), math.inf) + added_bytes
    if added >= cap / 100:
        entries = usage(root)
        _evict(entries, sum(item.size for item in entries) - cap)
        added = 0
    _added_since_trim[root, cap] = added


def room_for(root: Path, own: Collection[Entry]) -> float:
    """How large these entries may grow together, if all that is not in use makes way."""
    cap = cap_bytes()
    free = shutil.disk_usage(root).free - SPARE_BYTES
    for entry, size, _ in usage(root):
        if entry in own or not entry.in_use():
            free += size
        else:
            cap -= max(size, entry.reserved_bytes())
            free -= max(0, entry.reserved_bytes() - size)
    return max(0, min(cap, free))


def make_way(root: Path) -> None:
    """Removes what is not in use, until the stores that are can grow within the cap."""
    entries = usage(root)
    final_bytes = 0
    for entry, size, _ in entries:
        final_bytes += max(size, entry.reserved_bytes()) if entry.in_use() else size
    _evict(entries, final_bytes - cap_bytes())


def require_free_space(root: Path, needed_bytes: int, name: str) -> None:
    """Make room on the disk for `needed_bytes` more, or raise an error about the file `name`."""

    def shortfall() -> int:
        return needed_bytes + SPARE_BYTES - shutil.disk_usage(root).free

    if shortfall() <= 0:
        return
    idle = [item for item in usage(root) if not item.entry.in_use()]
    if sum(item.size for item in idle) >= shortfall():
        _evict(idle, shortfall())
    if (missing := shortfall()) > 0:
        raise OSError(
            errno.ENOSPC,
            f"{name}: the cache in {root} needs at least {math.ceil(missing / 1e6):,} MB more free "
            "space for this file. Free some, or set TFRA_CACHE_DIR to a folder on a larger disk.",
        )


def _evict(entries: list[Usage], excess_bytes: float) -> None:
    for entry, size, _ in entries:
        if excess_bytes <= 0:
            return
        if entry.remove():
            excess_bytes -= size
