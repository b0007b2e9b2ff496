"""One timed run of one reader, in the process that is calling."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks import checks, system
from benchmarks.readers import FORMAT_WRITERS, READERS, Batch
from benchmarks.workloads import Store

COLD_SHARE = 0.1
# Holding more batches for the check would show in the reader's memory.
_BATCHES_CHECKED = frozenset({0, 7, 100})


@dataclass
class Delivery:
    """What a `for` loop over a reader got, and when."""

    records: int = 0
    first_records: int = 0
    first_seconds: float = 0.0
    seconds: float = 0.0
    cut_short: bool = False
    first_epoch_ids: list[Any] = field(default_factory=list)
    samples: list[Batch] = field(default_factory=list)


def write_format(store: Store, format_name: str) -> None:
    """Stores the records in a format. Its folder appears only when it is whole."""
    folder = store.folder(format_name)
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    importlib.import_module(f"benchmarks.{FORMAT_WRITERS[format_name]}").write(store, partial)
    partial.rename(folder)


def run(store: Store, name: str, setup: str, cold: bool, seconds: float) -> dict[str, Any]:
    """Times a reader for about `seconds`, and raises unless it delivered the stored records.

    Opening the files is never timed. Nor is the first batch, in a warm run or while a shuffle
    buffer fills. It is timed where reading ahead or caching would otherwise come free: in a cold
    run.
    """
    reader = READERS[name]
    module = importlib.import_module(f"benchmarks.readers.{reader.module}")
    files = store.files(reader.format)
    limit = round(store.records * COLD_SHARE) if cold else None
    whole_pass = cold and name == "tfra"

    (system.evict if cold else system.preload)(files)
    with contextlib.ExitStack() as resources, system.PeakMemory() as memory:
        batches = module.batches(store, setup, resources)
        if cold:
            system.evict(files)  # Again, for what opening has read.
        iterator = iter(batches)
        fetched = -system.storage_bytes()
        got = _consume(iterator, store.records, limit, np.inf if whole_pass else seconds)
        fetched += system.storage_bytes()

    ids = np.concatenate(got.first_epoch_ids)
    checks.check_ids(ids, store.records)
    for x, y in got.samples:
        checks.check_content(store, x, y)
    stored_share = sum(file.stat().st_size for file in files) * got.records / store.records
    if cold and fetched < stored_share / 2:
        raise RuntimeError(f"not a cold run: only {fetched:,} bytes came from storage")

    if cold and not reader.buffered:
        rate = got.records / got.seconds
    else:
        rate = (got.records - got.first_records) / (got.seconds - got.first_seconds)
    return {
        "rate": rate,
        "records": got.records,
        "cut_short": got.cut_short,
        "first_batch": got.first_seconds,
        "mixing": checks.mixing(ids, store.records),
        "memory": memory.bytes,
        "storage_bytes": fetched,
        "setup": setup,
        "versions": {each: importlib.metadata.version(each) for each in reader.packages},
    }


def _consume(batches: Iterator[Batch], epoch: int, limit: int | None, seconds: float) -> Delivery:
    """Reads `limit` records, or else whole epochs for `seconds`. A slow reader is cut short."""
    got = Delivery()
    start = time.perf_counter()
    for number, (x, y) in enumerate(batches):
        got.seconds = time.perf_counter() - start
        before, got.records = got.records, got.records + len(y)
        if before < epoch:
            got.first_epoch_ids.append(y)
        if number in _BATCHES_CHECKED:
            got.samples.append((x, y))
        if number == 0:
            got.first_records, got.first_seconds = got.records, got.seconds
            continue
        time_is_up = got.seconds - got.first_seconds >= seconds
        # A shuffle buffer drains at no cost, so the clock stops where it started: on an
        # epoch's first batch, with the buffer full again.
        finished = got.records >= limit if limit else time_is_up and before % epoch == 0
        got.cut_short = time_is_up and got.records < (limit or epoch)
        if finished or got.cut_short:
            got.samples.append((x, y))
            return got
    raise checks.WrongRecordsError(f"the reader stopped after {got.records} records")
