"""How far ahead some files are read, and through which caches, for one way of reading them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfra.common import machine
from tfra.common.messages import byte_size
from tfra.native import library
from tfra.sources.access import Access, Pattern
from tfra.sources.backends import Backend
from tfra.sources.staged import Staged, Unit

_FETCHED_AHEAD_BYTES = 64 << 20
_WINDOWS_HELD = 2.25  # this one, the next, and some slack


@dataclass(frozen=True)
class Footprint:
    """How large a reader's files are, and where they lie."""

    title: str
    length: int
    record_bytes: int
    stored_bytes: int
    units: Sequence[Unit]
    is_on_a_network: bool


@dataclass(frozen=True)
class Tuning:
    backends: Sequence[Backend]
    settings: dict[str, Any]  # fields of a `ReadPlan`


def tuned(
    data: Footprint, access: Access, backends: Sequence[Backend], staged: Mapping[Backend, Staged]
) -> Tuning:
    if access.pattern == Pattern.AT_RANDOM:
        tuning = _at_random(data, access, backends, staged)
    elif staged:
        held = min(copy.records_held for copy in staged.values())
        tuning = Tuning(backends, _filling_a_copy(data, access.window, held))
    elif access.window:
        tuning = _decoding_the_next_window(data, access.window, backends)
    else:
        tuning = Tuning(backends, {})
    if data.is_on_a_network and access.records and not staged:
        return _over_a_network(data, access, tuning)
    return tuning


def _at_random(
    data: Footprint, access: Access, backends: Sequence[Backend], staged: Mapping[Backend, Staged]
) -> Tuning:
    records = min(access.reach, data.length)
    compressed = [
        unit for unit in data.units if unit.backend not in staged and unit.backend.decode_ahead
    ]
    decoded_bytes = records * sum(unit.record_bytes for unit in compressed)
    settings = {"decodes_for_each_read": decoded_bytes > 2 * library.cache_budget()}
    read_bytes = records * sum(unit.record_bytes for unit in data.units)
    if not staged:
        read_bytes = min(read_bytes, data.stored_bytes)
    if read_bytes <= machine.memory():
        return Tuning(backends, settings)
    # Pages that are dropped before their next use cost more to keep than to read.
    percent = int(50 * machine.memory() / read_bytes)
    direct = [backend.past_the_page_cache(percent) for backend in backends]
    return Tuning(direct, settings | {"waits_for_disk": True})


def _filling_a_copy(data: Footprint, window: float, held: float) -> dict[str, Any]:
    """The copy holds so many records at a time."""
    ahead = max(window, _FETCHED_AHEAD_BYTES / data.record_bytes)
    if held < window + ahead * (_WINDOWS_HELD - 1):
        ahead = max(1, held - 2 * window) // 4
    settings: dict[str, Any] = {"records_ahead": int(ahead), "most_records_ahead": int(ahead)}
    if held < window * 2:
        settings["warning"] = (
            f"The disk cache holds {byte_size(held * data.record_bytes)} of {data.title}, "
            f"and a window of `block_shuffle` has {byte_size(window * data.record_bytes)}. "
            "With room for fewer than two, blocks are fetched many times over. Raise "
            "TFRA_CACHE_DISK_GB, or pass a smaller `window`."
        )
    return settings


def _decoding_the_next_window(
    data: Footprint, window: float, backends: Sequence[Backend]
) -> Tuning:
    """While this one is in use."""
    window_bytes = window * data.record_bytes
    budget = library.cache_budget()
    settings: dict[str, Any] = {}
    if window_bytes * _WINDOWS_HELD <= machine.memory():
        settings["records_ahead"] = int(window)
    decodes = any(backend.decode_ahead for backend in backends)
    if decodes and window_bytes * _WINDOWS_HELD <= budget:
        backends = [
            dataclasses.replace(backend, read_ahead=backend.decode_ahead or backend.read_ahead)
            for backend in backends
        ]
        settings["most_records_ahead"] = max(window, budget / data.record_bytes - 3 * window)
    elif decodes and window_bytes > budget:
        settings["warning"] = (
            f"A window of `block_shuffle` over {data.title}, {byte_size(window_bytes)}, "
            "does not fit the chunk cache, so chunks are decoded many times over. Raise "
            "TFRA_CACHE_MB, or pass stage=True or a smaller `window`."
        )
    return Tuning(backends, settings)


def _over_a_network(data: Footprint, access: Access, tuning: Tuning) -> Tuning:
    backends = [backend.always_reading_ahead() for backend in tuning.backends]
    if access.pattern == Pattern.AT_RANDOM:
        return Tuning(backends, tuning.settings)
    ahead = max(tuning.settings.get("records_ahead", 0), _FETCHED_AHEAD_BYTES // data.record_bytes)
    return Tuning(backends, tuning.settings | {"records_ahead": ahead})
