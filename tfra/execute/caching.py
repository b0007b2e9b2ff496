"""`Dataset.cache`: where its elements are kept, and how they are computed."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.messages import warn
from tfra.compat.building import parsed, serialized
from tfra.execute.collating import as_rows
from tfra.execute.contents import content_key
from tfra.execute.direct import as_tensor, rows_at
from tfra.native import library
from tfra.native.stores import Need, Packed, Part, Records
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.cache import FROZEN, Cache
from tfra.plan.epochs import randomness_in, reorders_by_epoch
from tfra.plan.node import Node
from tfra.plan.preparing import prepare
from tfra.plan.shuffle import without_shuffle_of_names
from tfra.sources.access import Access
from tfra.sources.reader import Reader, Rows
from tfra.storage.diskcache.entries import Entry, digest
from tfra.storage.diskcache.store import MAX_SLOTS, Store
from tfra.storage.remote.urls import is_url


def cached(plan: Node, filename: str) -> Node | None:
    """None where only tf.data's cache will do."""
    flat = tf.nest.flatten(plan.spec)
    opaque = any(
        isinstance(leaf, tf.data.DatasetSpec)
        or getattr(leaf, "dtype", None) in (tf.variant, tf.resource)
        for leaf in flat
    )
    is_stock = filename and (is_url(filename) or os.path.exists(f"{filename}.index"))
    if opaque or is_stock or plan.length is None or plan.length > MAX_SLOTS or not library.load():
        return None
    plan, shuffle_again = without_shuffle_of_names(plan)
    if reorders_by_epoch(plan):
        warn(FROZEN)
    return shuffle_again(Cache(plan, _Readers(filename and os.path.abspath(filename))))


class _Readers:
    """One for each way to divide the batches among replicas, and for each set of random keys."""

    def __init__(self, filename: str) -> None:
        self._filename, self._made = filename, dict[Any, Reader]()

    def __call__(self, node: Cache) -> Reader:
        split = [(batch.replicas, batch.stride, batch.merges) for batch in node.last_batches]
        name = (digest(split), *(each.key for each in randomness_in(node)))
        if name not in self._made:
            with tf.init_scope():
                entry = None
                if self._filename:
                    version = digest([name, content_key(node.child)])
                    entry = Entry(Path(f"{self._filename}.tfra"), "cached", digest(split), version)
                self._made[name] = _CacheReader(node, entry)
        return self._made[name]


class _CacheReader(Reader):
    """Leaves that are not dense and of one shape are kept serialized."""

    def __init__(self, node: Cache, entry: Entry | None) -> None:
        self._child, self._parts = node.child, node.parts
        self._lock, self._has_warned = threading.Lock(), False
        self._xp = Arithmetic()
        self._place = entry.root if entry else "memory"
        self.record_bytes = node.largest_read
        self._stored = [
            Part(leaf.dtype, tuple(leaf.shape)) if dense else Part(tf.string, ())
            for leaf, dense in zip(node.leaves, node.dense, strict=True)
        ]
        slots = (node.length or 0) * node.parts
        self._store = Store(entry, "cache()", slots, self._stored, self._fill)

    def prepared(self, access: Access) -> Reader:
        self._xp = Arithmetic(readers=prepare(self._child, access))
        return self

    def reads_in_parallel(self, request_bytes: int) -> bool:
        return False  # On TensorFlow's own threads, it could wait for the maps that need them.

    def read_ahead(self, indices: tf.Tensor) -> tf.Tensor:
        return self._store.read_ahead(indices)

    def read(self, indices: np.ndarray) -> Rows:
        child = self._child
        return [
            array.reshape(len(indices), *leaf.shape)
            if dense
            else as_rows([parsed(text, leaf) for text in array], leaf)
            for array, leaf, dense in zip(
                self._store.read(indices), child.leaves, child.dense, strict=True
            )
        ]

    def read_tensors(self, indices: tf.Tensor) -> Any:
        shapes = ([None, *(part.shape or ())] for part in self._stored)
        stacks = list(map(tf.ensure_shape, self._store.read_tensors(indices), shapes))
        child = self._child
        return tf.nest.pack_sequence_as(child.spec, stacks) if all(child.dense) else tuple(stacks)

    def record_from(self, row: Any) -> Any:
        child = self._child
        each = zip(row, child.leaves, child.dense, strict=True)
        leaves = [value if dense else parsed(value, leaf) for value, leaf, dense in each]
        return tf.nest.pack_sequence_as(child.spec, leaves)

    def _fill(self, slots: np.ndarray, need: Need) -> np.ndarray | None:
        if need == Need.AT_LAST:
            return self._store.sealed(self._computed(slots))
        with self._lock:
            absent = self._store.missing(np.array(list(dict.fromkeys(slots.tolist()))))
            if not len(absent):
                return None
            records = self._computed(absent)
            try:
                self._store.put(records)
            except OSError as error:
                if not self._has_warned:
                    warn(
                        f"`cache` cannot keep more in {self._place} ({error.strerror}), so the "
                        "other elements are computed anew in each epoch. Free some space there."
                    )
                self._has_warned = True
            return self._store.sealed(records) if len(absent) == len(slots) else None

    def _computed(self, slots: np.ndarray) -> Records:
        child, asked = self._child, Request(slots // self._parts, slots * 0, slots % self._parts)
        arrays = [
            rows
            if dense
            else np.array([serialized(as_tensor(x, leaf), leaf).numpy() for x in rows], object)
            for rows, leaf, dense in zip(
                rows_at(child, asked, self._xp), child.leaves, child.dense, strict=True
            )
        ]
        return self._store.records(slots, Packed(arrays))
