"""Build an index of some files once, and take it from the cache from then on."""

from __future__ import annotations

import functools
import os
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfra.common.stamps import REMOTE, FileStamp
from tfra.common.types import Json
from tfra.storage.diskcache import index_format
from tfra.storage.diskcache.entries import Entry, cache_root, digest, versions
from tfra.storage.diskcache.leases import Lease
from tfra.storage.diskcache.space import keep_under_cap, require_free_space
from tfra.storage.locks import locked

_KEY_VERSION = 1


@dataclass(frozen=True)
class CacheFile:
    """Where an index lies in the cache. The file stays, unchanged, while this object lives."""

    stamp: FileStamp
    offsets: dict[str, int]
    lease: Lease = field(repr=False, compare=False)


@dataclass(frozen=True)
class Index:
    """`stamps` names every file that the index depends on."""

    stamps: list[FileStamp]
    meta: dict[str, Json]
    arrays: dict[str, Any]
    stored: CacheFile | None = None

    def place_of(self, array: str) -> tuple[FileStamp, int] | None:
        """The file and offset at which an array can be mapped, if the index is in the cache."""
        if not self.stored:
            return None
        return self.stored.stamp, self.stored.offsets[array]


def cached_index(
    request: Json,
    paths: Sequence[str],
    build: Callable[[], Index],
    worth_storing: Callable[[Index], bool],
    table: str = "",
) -> Index:
    """The index that `build` makes for `request` over `paths`.

    It comes from the cache if a whole and current one is there. Of the processes that ask at
    once, one builds it and the others wait. The array called `table` is left in the cache: it has
    a length, and gives the numbers at an array of places.
    """
    root = cache_root()
    paths = [path if path.startswith(REMOTE) else os.path.abspath(path) for path in paths]
    key = digest([_KEY_VERSION, request, paths])
    if found := _find(root, key, table):
        return found
    with ExitStack() as alone:
        with suppress(OSError):  # The cache may not be writable.
            alone.enter_context(locked(root / f"{key}.lock", wait=True))
        if found := _find(root, key, table):
            return found
        index = build()
        if not worth_storing(index):
            return index
        entry = Entry(root, "index", key, uuid.uuid4().hex)
        try:
            return _store(entry, index, _origin(paths), table)
        except OSError as error:
            _warn_unwritable(root, error.strerror)
            return index


def _origin(paths: Sequence[str]) -> str:
    if len(paths) > 1:
        return f"{paths[0]} and {len(paths) - 1} more"
    return "".join(paths)


def _find(root: Path, key: str, table: str) -> Index | None:
    for entry in versions(root, "index", key):
        if index := _load(entry, table):
            return index
    return None


def _load(entry: Entry, table: str) -> Index | None:
    try:
        lease = entry.lease()
        if not entry.is_whole():
            return None
        stamp = FileStamp.of(str(entry.data))
        header, arrays, offsets = index_format.read(entry.data, table)
    except (OSError, ValueError):
        return None
    stamps = list(map(FileStamp._make, header["stamps"]))
    if not all(stamp.is_current(strictly=True) for stamp in stamps):
        return None
    return Index(stamps, header["meta"], arrays, CacheFile(stamp, offsets, lease))


def _store(entry: Entry, index: Index, origin: str, table: str) -> Index:
    _lease = entry.lease()
    entry.remove_other_versions()
    size = sum(array.nbytes for array in index.arrays.values())
    require_free_space(entry.root, size, origin)
    header = {"stamps": index.stamps, "meta": index.meta}
    with entry.filling(origin) as path:
        index_format.write(path, header, index.arrays)
    keep_under_cap(entry.root, entry.data.stat().st_size)
    return _load(entry, table) or index  # It is stale if a file changed during the build.


@functools.cache
def _warn_unwritable(root: Path, reason: str | None) -> None:
    warnings.warn(
        f"tfra cannot write to its cache in {root} ({reason}), so every run indexes the files "
        "again. Set TFRA_CACHE_DIR to a folder that you can write to.",
        stacklevel=1,
    )
