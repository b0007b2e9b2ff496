"""Finds or makes the store of each cache in a plan, and renews those that are outdated.

A cache runs the steps before it, which may have caches too. So whole plans are opened here as well.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.common.messages import warn
from tfra.common.python_calls import call_python
from tfra.compat.building import bare_options, traced_even_in_debug_mode
from tfra.execute import contents, filling
from tfra.execute.cache_stores import Shelved, Stored
from tfra.execute.costs import is_shelved
from tfra.execute.graph import TensorArithmetic
from tfra.execute.rewriting import as_executed
from tfra.execute.shares import MemoryShare, disk_share
from tfra.execute.sources import open_sources, require_whole_files
from tfra.execute.streams import pass_over
from tfra.plan.cache import Cache, CacheState
from tfra.plan.counting import last_batches
from tfra.plan.epochs import choices_in, randomness_in
from tfra.plan.node import Node, walk
from tfra.storage.diskcache.entries import Entry, cache_root, digest, versions
from tfra.storage.durable import NO_ROOM
from tfra.storage.remote.urls import is_url

_USED_BY_THIS_PROCESS: set[Entry] = set()

_NOT_YET_COUNTED = -1

CachedStream = Callable[[], tf.data.Dataset]
"""Makes a pass over a stream that tf.data's own cache keeps."""

Contents = Shelved | Stored | filling.Filled | CachedStream


class _Version(NamedTuple):
    """What a cache keeps, for as long as its inputs stay as they are."""

    inputs: list[str] | None
    kept: Contents


def first_pass(plan: Node) -> tf.data.Dataset:
    """Epoch 0, for tfra's own use. It takes no epoch, and stages nothing."""
    with tf.init_scope(), tf.device("CPU:0"), traced_even_in_debug_mode():
        arithmetic = TensorArithmetic(peeking=True, opened=open_plan(plan, may_stage=False))
        return pass_over(plan, arithmetic).with_options(bare_options())


def open_plan(plan: Node, may_stage: bool) -> dict[Node, Any]:
    """A `ReadPlan` for each source, and for each cache what it is read through."""
    return open_sources(plan, may_stage) | open_caches(plan)


def graph_key(plan: Node) -> tuple[object, ...]:
    """What a plan's graph has built in. It changes if keys are adopted, or a cache is outdated."""
    plan = as_executed(plan)
    reshuffle = [order.by_epoch for order in randomness_in(plan)]
    caches = list(open_caches(plan).values())
    are_full = [cache.is_full for cache in caches if isinstance(cache, Shelved)]
    return choices_in(plan), reshuffle, caches, are_full


def open_caches(plan: Node) -> dict[Node, Any]:
    opened: dict[Node, Any] = {}

    def below(node: Node) -> tuple[Node, ...]:
        if not isinstance(node, Cache):
            return node.children
        with tf.init_scope():
            opened[node] = _opened_cache(node)
        if node.is_filled or not node.by_position:  # Its stream is opened when it runs.
            return ()
        return (opened[node].child,)

    walk(plan, below=below)
    return opened


def _opened_cache(node: Cache) -> Shelved | Stored | CachedStream:
    kept = _current_version(node).kept
    if isinstance(kept, filling.Filled):
        _require_its_length(node, kept.length)
        return kept.stored
    if isinstance(kept, Stored) and (code := kept.store.write_error):
        _warn_of_no_room(kept.place, code)
    return kept


def _current_version(node: Cache) -> _Version:
    """One for each way to divide the batches among replicas, and for each set of random keys.

    On disk there is also one for each state of the variables and tables that the maps use.
    """
    batches = last_batches(node.child)
    split = digest([(batch.replicas, batch.stride, batch.merges) for batch in batches])
    keys = choices_in(node)
    name = split, *keys
    inputs = _state_of_inputs(node)
    versions = node.state.versions
    if name not in versions or versions[name].inputs != inputs:
        versions.pop(name, None)  # which frees its memory first
        versions[name] = _Version(inputs, _new_cache(node, split, keys))
    return versions[name]


def bytes_held(cache: Cache) -> int:
    """By all versions of a cache that has random access."""
    kept = [version.kept for version in cache.state.versions.values()]
    return sum(store.bytes_held for store in kept)


def fill(cache: Cache) -> Cache:
    """The cache of a stream, with random access. It runs the stream, unless a folder has it."""
    require_whole_files(cache)
    filled = dataclasses.replace(
        cache, by_position=True, state=CacheState(), count=_NOT_YET_COUNTED
    )
    with tf.init_scope():
        kept = _current_version(filled).kept
    assert isinstance(kept, filling.Filled)
    filled.state.element_bytes = kept.bytes_held // max(1, kept.length)
    return dataclasses.replace(filled, count=kept.length)


def _require_its_length(cache: Cache, length: int) -> None:
    if cache.count != length:
        raise ValueError(
            f"A cached stream had {cache.count:,} elements and now has {length:,}, since something "
            "that it is made from has changed. Make the dataset again."
        )


def _state_of_inputs(cache: Cache) -> list[str] | None:
    """What each pass looks at, to tell whether the cache is outdated."""
    if cache.is_automatic:
        if cache.state.files is None:
            cache.state.files = contents.files_opened(cache.child, first_pass)
        return [contents.stamp_of(names) for names in cache.state.files]
    if cache.filename:
        return contents.captured_state(cache.child)
    return None


def _new_cache(node: Cache, split: str, keys: list[int | str]) -> Contents:
    if not node.filename:
        return _in_memory(node)
    child = contents.with_variables_copied(node.child)
    version = digest([keys, contents.content_key(child), contents.observed(child, first_pass)])
    if is_url(node.filename):
        return _stream_in(child, f"{node.filename}.tfra-{version}")
    root = Path(node.filename if node.is_automatic else f"{node.filename}.tfra")
    try:
        return _on_disk(node, child, Entry(root, "cached", split, version))
    except OSError as error:
        if error.errno not in NO_ROOM or node.is_filled:
            raise
        raise OSError(
            error.errno,
            f"{root}: there is no room to start the cache ({error.strerror}). Free some space, or "
            "give `cache` a name on another disk.",
        ) from None


def _in_memory(node: Cache) -> Contents:
    child = node.child
    if not node.by_position:
        return _stream_in(child, "")
    if node.is_filled and node.is_automatic:
        return filling.in_a_temporary_file(child, lambda: _elements_of(child), cache_root())
    if node.is_filled:
        return filling.in_memory(child, lambda: _elements_of(child))
    share = MemoryShare(child) if node.is_automatic else None
    if is_shelved(node):
        kept: Shelved | Stored = Shelved(child, share.bytes if share else None)
    else:
        kept = Stored(child, "", child.length or 0)
        if share:
            kept.store.limit(share.bytes)
    kept.held = share
    return kept


def _on_disk(node: Cache, child: Node, entry: Entry) -> Contents:
    _USED_BY_THIS_PROCESS.update(filling.entries_of(entry))
    _make_way_for(entry)
    if not node.by_position:
        return _stream_on_disk(child, entry)
    if node.is_filled:
        return filling.in_an_entry(child, lambda: _elements_of(child), entry)
    stored = Stored(child, entry, child.length or 0)
    if node.is_automatic:
        stored.store.limit(disk_share(entry.root, stored.bytes_held))
    return stored


def _elements_of(stream: Node) -> tf.data.Dataset:
    return _epoch_0(stream).with_options(bare_options())


def _make_way_for(entry: Entry) -> None:
    """Only a new entry removes others, and none of this run's, as datasets may share a name."""
    if not entry.folder.exists():
        for other in set(versions(entry.root, entry.kind, entry.key)) - _USED_BY_THIS_PROCESS:
            other.remove()


@functools.cache
def _warn_of_no_room(place: object, code: int) -> None:
    warn(
        f"`cache` cannot keep more in {place} ({os.strerror(code)}), so the other elements are "
        "computed anew in each epoch. Free some space there."
    )


# Streams have no positions to keep their elements by, so tf.data's cache keeps them.


def _stream_in(child: Node, filename: str) -> CachedStream:
    cached = _epoch_0(child).cache(filename)
    return lambda: cached


def _stream_on_disk(child: Node, entry: Entry) -> CachedStream:
    """Until one is whole, each pass writes files of its own, so a killed one blocks no other."""
    lease = entry.lease()
    source = _epoch_0(child)
    entry.folder.mkdir(parents=True, exist_ok=True)
    entry.describe(origin="cache()")

    def choose(_held: object = lease) -> np.ndarray:
        whole = min(_whole_caches(entry.folder), default=None)
        return np.array(os.fsencode(whole or entry.folder / uuid.uuid4().hex), object)

    def this_pass() -> tf.data.Dataset:
        (prefix,) = call_python(choose, [], [tf.string], stateful=True)
        return source.cache(tf.reshape(prefix, []))

    return this_pass


def _whole_caches(folder: Path) -> Iterator[Path]:
    """tf.data writes PREFIX_N.index as it goes, and PREFIX.index when it is done."""
    return (index.with_suffix("") for index in folder.glob("*.index") if "_" not in index.name)


def _epoch_0(child: Node) -> tf.data.Dataset:
    with tf.device("CPU:0"), traced_even_in_debug_mode():
        return pass_over(child, TensorArithmetic(opened=open_plan(child, may_stage=True)))
