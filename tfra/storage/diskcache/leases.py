"""Mark cache entries as in use, in a way that ends with the process.

A lease is a shared POSIX lock on one byte of the cache's `leases` file, picked by the entry's
name. Any number of leases cost one descriptor, and the kernel drops those of a killed process.
Where there are no such locks, as on Windows, a lease holds only within its process.
"""

from __future__ import annotations

import hashlib
import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfra.storage.locks import explaining_refusal

try:
    from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, lockf
except ImportError:
    LOCK_EX = LOCK_NB = LOCK_SH = LOCK_UN = 0  # type: ignore[misc]

    def lockf(*arguments: int) -> None:  # type: ignore[misc]
        pass


LOCAL_CACHE = "Set TFRA_CACHE_DIR to a folder on a local disk."

# POSIX locks belong to the process, and closing any descriptor of the file drops them all. So the
# process opens each `leases` file once and counts its own holders. The mutex is re-entrant because
# the garbage collector can release a lease at any point.
_mutex = threading.RLock()
_descriptors: dict[tuple[int, int], int] = {}
_holders: Counter[tuple[int, int]] = Counter()


class Lease:
    """Keeps every process from removing the entry `name` for as long as this object lives."""

    def __init__(self, root: Path, name: str) -> None:
        with _mutex:
            descriptor = _descriptor(root)
            byte = _byte(name)
            _holders[descriptor, byte] += 1
            weakref.finalize(self, _release, descriptor, byte).atexit = False
            with explaining_refusal(root, LOCAL_CACHE):
                lockf(descriptor, LOCK_SH, 1, byte)


@contextmanager
def claim(root: Path, name: str) -> Iterator[bool]:
    """Yield whether nobody holds a lease on `name`. If so, nobody gets one until the block ends."""
    with _mutex:
        descriptor = _descriptor(root)
        byte = _byte(name)
        unused = (descriptor, byte) not in _holders and _lock_alone(descriptor, byte)
        try:
            yield unused
        finally:
            if unused:
                lockf(descriptor, LOCK_UN, 1, byte)


def _lock_alone(descriptor: int, byte: int) -> bool:
    try:
        lockf(descriptor, LOCK_EX | LOCK_NB, 1, byte)
    except OSError:
        return False
    return True


def _release(descriptor: int, byte: int) -> None:
    with _mutex:
        _holders[descriptor, byte] -= 1
        if not _holders[descriptor, byte]:
            del _holders[descriptor, byte]
            with suppress(OSError):  # It may have been refused.
                lockf(descriptor, LOCK_UN, 1, byte)


def _byte(name: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:7], "big")


def _descriptor(root: Path) -> int:
    path = root / "leases"
    with suppress(FileNotFoundError, KeyError):
        status = path.stat()
        return _descriptors[status.st_dev, status.st_ino]
    _close_idle_descriptors()
    root.mkdir(parents=True, exist_ok=True)
    # A shared lock needs only read access, so a read-only cache still serves what it holds.
    read_only = path.exists() and not os.access(path, os.W_OK)
    descriptor = os.open(path, os.O_RDONLY if read_only else os.O_RDWR | os.O_CREAT, 0o666)
    status = os.fstat(descriptor)
    _descriptors[status.st_dev, status.st_ino] = descriptor
    return descriptor


def _close_idle_descriptors() -> None:
    busy = {descriptor for descriptor, _ in list(_holders)}
    for identity, descriptor in list(_descriptors.items()):
        if descriptor not in busy:
            os.close(_descriptors.pop(identity))
