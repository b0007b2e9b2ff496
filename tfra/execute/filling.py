"""Runs a finite stream once, into a store, which then gives its elements random access."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfra.common.machine import cores
from tfra.common.messages import progress
from tfra.common.specs import fixed_bytes, is_fixed
from tfra.execute.cache_stores import Stored
from tfra.execute.graph import mapped, with_spec
from tfra.native.stores import Need
from tfra.plan.node import Node
from tfra.storage.diskcache.entries import Entry, digest
from tfra.storage.diskcache.leases import LOCAL_CACHE
from tfra.storage.locks import locked

_FIRST_SLOTS = 1 << 20  # The table of a store takes room only where it is used.
_GROWTH = 16
_MOST_SLOTS = 1 << 41
_STACK_BYTES = 4 << 20
_MOST_IN_A_STACK = 1024
_OF_UNKNOWN_SIZE = 16

Elements = Callable[[], tf.data.Dataset]


class Filled(NamedTuple):
    stored: Stored
    length: int

    @property
    def bytes_held(self) -> int:
        return self.stored.bytes_held


def in_memory(stream: Node, elements: Elements) -> Filled:
    return _filled(stream, elements, functools.partial(Stored, stream, ""))


def in_a_temporary_file(stream: Node, elements: Elements, folder: os.PathLike[str]) -> Filled:
    """The system keeps as much of it in memory as fits."""

    def new_store(slots: int) -> Stored:
        os.makedirs(folder, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, prefix="tfra-") as file:
            stored = Stored(stream, file.name, slots)
        stored.place = str(folder)
        return stored

    return _filled(stream, elements, new_store)


def in_an_entry(stream: Node, elements: Elements, entry: Entry) -> Filled:
    """One process fills it while the others wait. After a kill, what it holds is not written again.

    The entry itself holds only the counts. Each size of store is an entry beside it.
    """
    lease = entry.lease()
    note = entry.folder / "counts"
    entry.folder.mkdir(parents=True, exist_ok=True)
    entry.describe(origin="cache()")
    with locked(entry.folder / "lock", wait=True, cure=LOCAL_CACHE):
        slots, length = _counts_in(note.read_text() if note.exists() else "")

        def new_store(slots: int) -> Stored:
            return Stored(stream, _entry_with(slots, entry), slots)

        def note_growth(grown: int) -> None:
            note.write_text(f"{grown} -1\n")

        if length < 0:
            filled = _filled(stream, elements, new_store, slots, note_growth)
            slots = max(slots, _slots_for(filled.length))
            note.write_text(f"{slots} {filled.length}\n")
        else:
            filled = _repairing(Filled(new_store(slots), length), elements)
    for smaller in _sizes_below(slots):
        _entry_with(smaller, entry).remove()
    filled.stored.held = lease
    return filled


def entries_of(entry: Entry) -> set[Entry]:
    """All that `in_an_entry` may use."""
    return {entry, *(_entry_with(slots, entry) for slots in _sizes_below(_MOST_SLOTS))}


def _entry_with(slots: int, entry: Entry) -> Entry:
    return dataclasses.replace(entry, version=digest([entry.version, slots]))


def _sizes_below(end: int) -> Iterator[int]:
    slots = _FIRST_SLOTS
    while slots < end:
        yield slots
        slots *= _GROWTH


def _slots_for(length: int) -> int:
    return _FIRST_SLOTS * _GROWTH ** len(list(_sizes_below(length)))


def _counts_in(note: str) -> tuple[int, int]:
    """The slots, and the elements or -1. A note that is damaged counts as none."""
    if numbers := re.fullmatch(r"(\d{1,19}) (-1|\d{1,19})\n", note):
        slots, length = map(int, numbers.groups())
        if slots in _sizes_below(_MOST_SLOTS) and length <= slots:
            return slots, length
    return _FIRST_SLOTS, -1


def _filled(
    stream: Node,
    elements: Elements,
    new_store: Callable[[int], Stored],
    slots: int | None = None,
    note_growth: Callable[[int], None] = lambda _: None,
) -> Filled:
    slots = slots or _FIRST_SLOTS
    stored = new_store(slots)
    length = 0
    with progress("Filling the cache", None) as bar:
        for stack in _stacks(stored, elements):
            count = len(stack[0])
            while length + count > slots:
                slots *= _GROWTH
                stored = _copied(stored, new_store(slots), length)
                note_growth(slots)
            _put(stored, np.arange(length, length + count), stack)
            length += count
            bar.update(count)
    return _repairing(Filled(stored, length), elements)


def _stack_size(stored: Stored) -> int:
    size = fixed_bytes(stored.stored_spec)
    if not size:
        return _OF_UNKNOWN_SIZE
    return int(np.clip(_STACK_BYTES // size, 1, _MOST_IN_A_STACK))


def _stacks(stored: Stored, elements: Elements) -> tf.data.Dataset:
    given = elements()
    if is_fixed(stored.child.spec):
        rows = with_spec(given, stored.stored_spec)
    else:
        rows = mapped(given, stored.stored)
    options = tf.data.Options()  # A repair may start on the last of TensorFlow's own threads.
    options.threading.private_threadpool_size = max(2, cores())
    return rows.batch(_stack_size(stored)).prefetch(2).with_options(options)


def _put(stored: Stored, slots: np.ndarray, stack: tuple[tf.Tensor, ...]) -> None:
    missing = stored.store.missing(slots)
    arrays = [np.asarray(leaf) if leaf.dtype != tf.string else leaf.numpy() for leaf in stack]
    if len(missing) < len(slots):
        arrays = [array[missing - slots[0]] for array in arrays]
    try:
        stored.store.put(missing, arrays, [])
    except OSError as error:
        raise OSError(
            error.errno,
            f"{stored.place}: the cache has no room for all of the stream ({error.strerror}). Free "
            "some space, or give it a folder on another disk.",
        ) from None


def _copied(old: Stored, new: Stored, length: int) -> Stored:
    step = _stack_size(old)
    for start in range(0, length, step):
        slots = np.arange(start, min(length, start + step))
        tensors, found = old.store.try_reading(tf.constant(slots))
        if found:  # If not, it is repaired when it is asked for.
            _put(new, slots, tuple(tensors))
    return new


def _repairing(filled: Filled, elements: Elements) -> Filled:
    """If a record is damaged or was lost in a crash, the stream runs again for all such records."""
    stored = weakref.proxy(filled.stored)
    lock = threading.Lock()
    length = filled.length

    def fill(slots: np.ndarray, need: Need) -> None:
        with lock, tf.init_scope():
            if not len(stored.store.missing(slots)):
                return
            if need is Need.AT_LAST:
                raise OSError(f"{stored.place}: the cache is damaged. Delete it.")
            done = 0
            for stack in _stacks(stored, elements):
                count = min(len(stack[0]), length - done)
                _put(stored, np.arange(done, done + count), tuple(leaf[:count] for leaf in stack))
                done += count

    filled.stored.store.fill = fill
    return filled
