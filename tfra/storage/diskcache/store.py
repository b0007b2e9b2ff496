"""Slots for records, which fill on demand: behind `cache`, staging and remote files alike.

The file holds a table with an address for each record, and a log of the records. Each carries a
checksum of the store's key, its index and its bytes. So whatever a crash, a full disk or damage
leaves behind reads as absent, and is filled again. docs/caches.md has the format.
"""

from __future__ import annotations

import fcntl
import os
import struct
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from tfra.native.stores import COUNT_BYTES, CompiledStore, Filler, Part
from tfra.storage.diskcache.entries import Entry, digest

VERSION = 1
MAX_SLOTS = 2**40

_HEADER = struct.pack("<8sQ", b"TFRASTOR", VERSION)
_CAPACITY_AT, _PAGE = 24, 4096
_FLOCK = struct.Struct("hhqqi")


class Store(CompiledStore):
    """With no `entry` it is in memory. With a `capacity`, the oldest records make room,
    and the process that comes first decides how large that is."""

    def __init__(
        self,
        entry: Entry | None,
        origin: str,
        length: int,
        parts: Sequence[Part],
        fill: Filler,
        capacity: int = 0,
        reserved_bytes: int = 0,
    ) -> None:
        self._log_start = overhead_bytes(length)
        if entry:
            self._lease = entry.lease()
            entry.remove_other_versions()
            entry.folder.mkdir(parents=True, exist_ok=True)
            entry.describe(origin=origin, reserved=reserved_bytes)
            self._descriptor = os.open(entry.data, os.O_RDWR | os.O_CREAT, 0o666)
        else:
            self._descriptor = os.memfd_create("tfra")
        weakref.finalize(self, _close, self._descriptor, not entry, os.getpid()).atexit = False
        with self.locked(0):
            os.pwrite(self._descriptor, _HEADER, 0)
            if os.fstat(self._descriptor).st_size < self._log_start:
                os.ftruncate(self._descriptor, self._log_start)
            self.capacity = capacity and (self._number_at(_CAPACITY_AT) or capacity)
            os.pwrite(self._descriptor, self.capacity.to_bytes(COUNT_BYTES, "little"), _CAPACITY_AT)
        key = int(digest([VERSION, entry and entry.name, repr(parts)])[:15], 16)
        super().__init__(
            self._descriptor, [key, length, self._log_start, self.capacity], parts, fill
        )

    @contextmanager
    def locked(self, *numbers: int, wait: bool = True) -> Iterator[list[int]]:
        """Excludes other threads and processes, and gives the numbers that it got. 0 is the log."""
        descriptor, held = os.open(f"/proc/self/fd/{self._descriptor}", os.O_RDWR), []
        try:
            command = fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK
            for number in numbers:
                with suppress(BlockingIOError):
                    fcntl.fcntl(descriptor, command, _FLOCK.pack(fcntl.F_WRLCK, 0, number, 1, 0))
                    held.append(number)
            yield held
        finally:
            # Closing is not enough, since a child may have been forked meanwhile.
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_UNLCK, 0, 0, 0, 0))
            os.close(descriptor)

    def _number_at(self, offset: int) -> int:
        return int.from_bytes(os.pread(self._descriptor, COUNT_BYTES, offset), "little") % 2**62


def overhead_bytes(length: int) -> int:
    """Of the header and the table."""
    return _PAGE + -(-length * COUNT_BYTES // _PAGE) * _PAGE


def _close(descriptor: int, in_memory: bool, owner: int) -> None:
    if in_memory and os.getpid() == owner:
        os.ftruncate(descriptor, 0)  # A forked child would keep the memory.
    os.close(descriptor)
