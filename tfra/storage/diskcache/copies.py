"""Local, uncompressed copies of files that cannot be read at random where they are."""

from __future__ import annotations

import functools
import hashlib
import json
import logging
import os
import tempfile
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from tfra.common.messages import progress
from tfra.common.stamps import FileStamp
from tfra.common.types import Json
from tfra.storage.diskcache.entries import Entry, Kind, cache_root, digest
from tfra.storage.diskcache.leases import LOCAL_CACHE, Lease
from tfra.storage.diskcache.space import keep_under_cap, require_free_space
from tfra.storage.durable import reporting_no_room
from tfra.storage.locks import NoLocksError, locked
from tfra.storage.remote.files import RemoteFile

Compression = Literal["", "GZIP", "ZLIB"]

VERSION = 1
_WINDOW_BITS = {"GZIP": zlib.MAX_WBITS | 16, "ZLIB": zlib.MAX_WBITS}
_BLOCK_BYTES = 256 << 10  # as tf.data's, so that damage takes the same records with it
_END_BYTES = 16 << 10


@dataclass(frozen=True)
class LocalCopy:
    """The file at `path` stays while this object lives. `name` is its origin, for messages."""

    path: str
    name: str
    lease: Lease = field(repr=False, compare=False)
    problem: str = ""  # if the origin is cut off or damaged


def local_copy(
    kind: Kind, name: str, source: Json, state: Json, least_bytes: int, make: Callable[[Path], None]
) -> LocalCopy:
    """The copy of `source` in its present `state`, made once by `make(path)`."""
    entry = Entry(cache_root(), kind, digest([VERSION, source]), digest(state))
    try:
        lease = _reserve(entry)
    except NoLocksError:
        raise
    except OSError as error:
        entry = replace(entry, root=Path(_temporary_cache(entry.root, error.strerror).name))
        lease = _reserve(entry)
    if not entry.is_whole():
        with locked(entry.folder / "lock", wait=True, cure=LOCAL_CACHE):
            if not entry.is_whole():
                entry.remove_other_versions()
                require_free_space(entry.root, least_bytes, name)
                with (
                    reporting_no_room(f"{name}: its copy in {entry.root}"),
                    entry.filling(name) as path,
                ):
                    make(path)
                keep_under_cap(entry.root, path.stat().st_size)
    return LocalCopy(str(entry.data), name, lease)


def downloaded(file: RemoteFile) -> LocalCopy:
    """Once a machine, and again when it changes."""

    def fetch(target: Path) -> None:
        with progress(f"Downloading {file.name}", file.size, "B") as bar:
            file.download(target, bar.update)

    return local_copy("download", file.name, file.url, file.version, file.size or 0, fetch)


def unpacked(path: str, compression: Compression, name: str | None = None) -> LocalCopy:
    """The content of a compressed file. Messages call it `name`, if that is given."""
    name = name or path
    stamp = FileStamp.of(path)

    def unpack(target: Path) -> None:
        root = target.parents[3]  # of the cache that the copy goes to, which may be a temporary one
        _report_unpacking(root, os.path.dirname(name), compression)
        with target.open("wb") as file:

            def write(block: bytes) -> None:
                require_free_space(root, len(block), name)
                file.write(block)

            problem = _inflate(path, compression, name, write)
        stamp.check()
        target.with_name("problem").write_text(json.dumps(problem))

    state = [stamp.size, stamp.mtime_ns, _digest_of_ends(path)]
    copy = local_copy("unpacked", name, [stamp.path, compression], state, stamp.size, unpack)
    note = Path(copy.path).with_name("problem")
    try:
        problem = json.loads(note.read_text())
    except (OSError, ValueError):  # An earlier release made the copy.
        problem = _inflate(path, compression, name, lambda block: None)
        with suppress(OSError):
            note.write_text(json.dumps(problem))
    if not problem:
        return copy
    return replace(copy, problem=f"{name}: {problem}")


def _digest_of_ends(path: str) -> str:
    """A compressed stream ends in a checksum of its content, which `chmod` or a remount keeps."""
    with open(path, "rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(0, os.path.getsize(path) - _END_BYTES))
        return hashlib.sha256(start + file.read()).hexdigest()


def _inflate(path: str, compression: str, name: str, write: Callable[[bytes], None]) -> str:
    """Writes every stream in the file, in blocks of a bounded size. Says what stops it, if any."""
    stream = None
    with open(path, "rb") as file, progress(f"Unpacking {name}", os.path.getsize(path), "B") as bar:
        while packed := file.read(_BLOCK_BYTES):
            bar.update(len(packed))
            while packed:
                if stream and stream.eof:
                    packed = packed.lstrip(b"\0")  # Zeros may pad the end, as gzip allows.
                    if not packed:
                        break
                if stream is None or stream.eof:
                    stream = zlib.decompressobj(_WINDOW_BITS[compression])
                try:
                    write(stream.decompress(packed, _BLOCK_BYTES))
                except zlib.error as error:
                    return (
                        f"the file is damaged, or is not {compression} data ({error}). Check "
                        "compression_type, or copy the file again."
                    )
                packed = stream.unused_data if stream.eof else stream.unconsumed_tail
    if stream is None or stream.eof:
        return ""
    write(stream.flush())
    return (
        f"the {compression} data stops in or before a record, with no end. The file was cut off, "
        "or its writer was not closed. Write or copy it again."
    )


def _reserve(entry: Entry) -> Lease:
    """Lease the entry. It is an OSError if the entry is neither whole nor writable."""
    lease = entry.lease()
    if not entry.is_whole():
        entry.folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=entry.folder).close()
    return lease


@functools.cache
def _temporary_cache(root: Path, reason: str | None) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="tfra-")
    warnings.warn(
        f"tfra cannot write to its cache in {root} ({reason}), so it keeps its copies in "
        f"{folder.name} for this run only. Set TFRA_CACHE_DIR to a folder that you can write to.",
        stacklevel=1,
    )
    return folder


@functools.cache
def _report_unpacking(root: Path, folder: str, compression: str) -> None:
    """Once for a folder, not for each of its thousand shards."""
    logging.getLogger("tfra").warning(
        "tfra: %s files cannot be read at random. Unpacking those from %s once, into %s.",
        compression,
        folder or ".",
        root,
    )
