"""Decides which columns of some files are read from a local copy, and finds room for it."""

from __future__ import annotations

import functools
import logging
import math
import os
from collections.abc import Sequence
from typing import Literal

from tfra.common.messages import byte_size, warn
from tfra.common.stamps import FileStamp
from tfra.native import library
from tfra.native.stores import VERSION, overhead_bytes
from tfra.sources.access import Access, Pattern
from tfra.sources.staged import Staged, Unit
from tfra.storage.diskcache.entries import Entry, cache_root, digest
from tfra.storage.diskcache.leases import LOCAL_CACHE
from tfra.storage.diskcache.space import cap_bytes, make_way, room_for
from tfra.storage.locks import locked
from tfra.storage.mounts import network_kind

Stage = bool | Literal["auto"]

TOLERABLE_WASTE = 4
_LARGEST_RING_BYTES = 8 << 30
_SLIGHT = 32
_WORDS: dict[str, Stage] = {"auto": "auto", "true": True, "1": True, "false": False, "0": False}


def setting(stage: object) -> Stage:
    """The argument, or TFRA_STAGE where that is "auto"."""
    if stage not in (True, False, "auto"):
        raise ValueError(f'`stage` must be "auto", True or False, but is {stage!r}.')
    if stage != "auto":
        return bool(stage)
    text = os.environ.get("TFRA_STAGE", "").strip() or "auto"
    if text.lower() not in _WORDS:
        raise ValueError(f"TFRA_STAGE is {text!r}. Set it to auto, True or False.")
    return _WORDS[text.lower()]


class Staging:
    may_stream = False
    """Whether a copy of only the latest blocks is of use, as it is for remote files."""

    def __init__(self, stage: Stage, title: str, stamps: Sequence[FileStamp]) -> None:
        self.stage = stage
        self._title = title
        self._stamps = stamps
        self._is_remote = any(stamp.is_remote for stamp in stamps)
        self._opened: dict[str, Staged] = {}
        self._has_warned = False

    @functools.cached_property
    def mount(self) -> str | None:
        """The kind of network file system that the files are on, if any."""
        return network_kind(stamp.path for stamp in self._stamps if not stamp.is_remote)

    def reasons(self, units: Sequence[Unit], access: Access) -> dict[int, str]:
        """Why each unit, by its number, is to be staged."""
        if self.stage is False or not (library.load() and units and units[0].starts[-1]):
            return {}
        if self._is_remote:
            return dict.fromkeys(range(len(units)), "is remote")
        if self.stage is True:
            return dict.fromkeys(range(len(units)), "was asked for")
        return self._reasons(units, access)

    def _reasons(self, units: Sequence[Unit], access: Access) -> dict[int, str]:
        if access.pattern != Pattern.AT_RANDOM:
            return {}
        overflows = sum(unit.chunk_bytes for unit in units) > library.cache_budget()

        def reason(unit: Unit) -> str | None:
            if access.records * unit.blocks.rows < unit.starts[-1]:
                return None  # Each record would bring a block of its own.
            if self.mount:
                return (
                    f"is on a network file system ({self.mount}), where each record is a round trip"
                )
            if overflows and unit.waste > TOLERABLE_WASTE:
                return f"has chunks that make a shuffle decode {unit.waste:,.0f}× the bytes it uses"
            if unit.backend.name == "Python":
                return "is read by Python, several times more slowly"
            return None

        return {n: found for n, unit in enumerate(units) if (found := reason(unit))}

    def open(self, units: Sequence[Unit], reason: str, access: Access) -> list[Staged]:
        """One for each unit, or none if they cannot be staged."""
        try:
            if new := [unit for unit in units if digest(unit.key) not in self._opened]:
                self._open(new, reason, access)
        except OSError as error:
            self._give_up(reason, error.strerror or str(error))
            return []
        staged = [self._opened[digest(unit.key)] for unit in units]
        if access.pattern == Pattern.AT_RANDOM and any(copy.store.capacity for copy in staged):
            self._give_up(reason, "it does not fit")
            return []
        total = sum(unit.record_bytes for unit in units)
        for unit, copy in zip(units, staged, strict=True):
            # Labels that all fit are not worth a request for each block.
            is_slight = unit.record_bytes * _SLIGHT < total and copy.records_held == math.inf
            if access.pattern == Pattern.BY_BLOCK and not is_slight:
                copy.narrow_to(access.block)
        return staged

    def _open(self, units: Sequence[Unit], reason: str, access: Access) -> None:
        root = cache_root()
        if kind := network_kind([root]):
            raise OSError(f"the cache in {root} is on {kind}, not on a local disk")
        with locked(root / "staging.lock", wait=True, cure=LOCAL_CACHE):
            entries = [self._entry(unit, is_ring=False) for unit in units]
            needed = sum(unit.staged_bytes for unit in units)
            capacities = [0] * len(units)
            if needed > (room := room_for(root, entries)):
                if not (self._is_remote or self.may_stream) or access.pattern == Pattern.AT_RANDOM:
                    raise OSError(
                        f"it takes {byte_size(needed)}, and {root} has room for {byte_size(room)}"
                    )
                entries = [self._entry(unit, is_ring=True) for unit in units]
                capacities = _capacities(units, room_for(root, entries))
            is_new = not all(entry.data.exists() for entry in entries)
            is_far = self._is_remote or bool(self.mount)
            for unit, entry, capacity in zip(units, entries, capacities, strict=True):
                self._opened[digest(unit.key)] = Staged(
                    unit,
                    entry,
                    self._title,
                    capacity,
                    is_far,
                    lambda why: self._give_up(reason, why),
                )
            make_way(root)
        if is_new:
            logging.getLogger("tfra").warning(
                "tfra: staging %s (%s) in %s, as it %s. stage=False or TFRA_STAGE=0 turns it off.",
                self._title, byte_size(sum(capacities) or needed), root, reason,
            )  # fmt: skip

    def _entry(self, unit: Unit, is_ring: bool) -> Entry:
        key = [VERSION, [stamp.path for stamp in self._stamps], unit.key, unit.columns]
        state = [(stamp.size, stamp.mtime_ns, stamp.ctime_ns) for stamp in self._stamps]
        return Entry(cache_root(), "staged", digest(key), digest([state, is_ring and cap_bytes()]))

    def _give_up(self, reason: str, why: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            if self._is_remote:
                reason += ", so each record of a `shuffle` is a request, some 100× slower"
            warn(
                f"{self._title} {reason}, but it cannot be staged: {why.rstrip('.')}. "
                "Reading the original. Use `block_shuffle` with a window that fits, or point "
                "TFRA_CACHE_DIR at a larger local disk and raise TFRA_CACHE_DISK_GB."
            )


def _capacities(units: Sequence[Unit], room: float) -> list[int]:
    """A quarter of the room is left for another dataset, such as that for validation."""
    overhead = len(units) * overhead_bytes(int(units[0].starts[-1]))
    room = min(room * 3 / 4, _LARGEST_RING_BYTES) - overhead
    total = sum(unit.staged_bytes for unit in units)
    # Narrow columns have long blocks, so they need more than their share.
    least = [min(unit.staged_bytes, int(room) // (8 * len(units))) for unit in units]
    rest = room - sum(least)
    capacities = [
        own + int(rest * unit.staged_bytes / total) for own, unit in zip(least, units, strict=True)
    ]
    if min(capacities) <= 0:
        raise OSError("the cache has no room")
    return capacities
