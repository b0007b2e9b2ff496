"""Grain over ArrayRecord: groups of one record, raw bytes, and a whole batch in each read."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import grain
import numpy as np
from absl import flags
from array_record.python.array_record_module import ArrayRecordWriter

from benchmarks.data import stored_records
from benchmarks.readers import Batch
from benchmarks.system import CORES
from benchmarks.workloads import Data, Store


def write(store: Store, folder: Path) -> None:
    options = "group_size:1,uncompressed"
    writer = ArrayRecordWriter(str(folder / "records.array_record"), options)
    for x, y in stored_records(store):
        writer.write(y.to_bytes(8, "little") + x.tobytes())
    writer.close()


def batches(store: Store, setup: str, resources: ExitStack) -> Iterator[Batch]:
    flags.FLAGS.mark_as_parsed()  # Grain's worker processes expect an absl program.
    source = grain.sources.ArrayRecordDataSource([str(path) for path in store.files("arrayrecord")])
    source[0]  # Loads the file's index, which is part of opening it.
    threads = 0 if setup == "processes" else int(setup.split()[0])
    dataset = (
        grain.MapDataset.range(len(source))
        .shuffle(seed=0)
        .batch(store.workload.batch, batch_fn=list)
        .map(functools.partial(_read, source, store.data))
        .repeat()
        .to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads))
    )
    if setup == "processes":
        options = grain.MultiprocessingOptions(num_workers=CORES, per_worker_buffer_size=2)
        dataset = dataset.mp_prefetch(options)
    iterator = iter(dataset)
    resources.callback(iterator.close)
    return iterator


def _read(source: grain.sources.ArrayRecordDataSource, data: Data, indices: list[int]) -> Batch:
    records = source.__getitems__(indices)
    table = np.frombuffer(b"".join(records), [("y", "<i8"), ("x", data.dtype, data.shape)])
    return table["x"], table["y"].copy()  # A view of y would keep the whole batch alive.
