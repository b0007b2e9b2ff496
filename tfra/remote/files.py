"""One version of a remote file, by way of fsspec."""

from __future__ import annotations

import collections
import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tfra.remote.retrying import TIMEOUT_SECONDS, ChangedError, retried
from tfra.remote.urls import without_secrets
from tfra.stamps import REMOTE, FileStamp

HEAD_BYTES = 16 << 10
PIECE_BYTES = 8 << 20
_REQUESTS_AT_ONCE = 32

# What fsspec's file systems call the fields that change with a file's content, the best first.
_CHANGE_MARKERS = (
    *("etag", "generation", "md5hash", "content-md5", "digest", "sha", "blob_id", "crc"),
    *("mtime", "lastmodified", "last_modified", "last-modified", "modify", "updated", "created"),
)


class RemoteFile:
    """`container` is the archive that holds it, if any."""

    tells_its_version = False  # with each answer

    def __init__(
        self, filesystem: Any, path: str, url: str, info: Any, container: RemoteFile | None = None
    ) -> None:
        self._filesystem, self._path, self._container = filesystem, path, container
        self.url, self.name = url, without_secrets(url)
        self.size: int | None = info.get("size")
        self.marker = change_marker(info)
        self._head: bytes | None = None
        # Only these serve several threads, and each range for the price of one request.
        self.has_ranges = bool(filesystem.async_impl) and self.size is not None

    @property
    def version(self) -> list[Any]:
        return [self.size, self.marker, *(self._container.version if self._container else ())]

    @property
    def stamp(self) -> FileStamp:
        digest = hashlib.sha256(json.dumps([self.url, self.version]).encode()).hexdigest()
        return FileStamp(REMOTE + digest[:32], self.size or 0, 0, 0, 0)

    @property  # Before Python 3.12, `cached_property` would make all files take turns.
    def head(self) -> bytes:
        if self._head is None:
            self._head = self.read(0, min(HEAD_BYTES, self.size or 0))
        return self._head

    def read(self, offset: int, size: int) -> bytes:
        fetch_ranges([self], [(0, offset, memoryview(content := bytearray(size)))])
        return bytes(content)

    def download(self, target: Path, advance: Callable[[int], object]) -> None:
        with target.open("wb") as file:
            step, size = PIECE_BYTES * 8, self.size or 0
            for offset in range(0, size, step) if self.has_ranges else ():
                advance(file.write(self.read(offset, min(step, size - offset))))
        if not self.has_ranges:
            retried(self.name, lambda: self._download_whole(target, advance))

    def _download_whole(self, target: Path, advance: Callable[[int], object]) -> None:
        self._filesystem.get_file(self._path, str(target))
        self.require_unchanged()
        if self.size not in (None, size := target.stat().st_size):
            raise OSError("the download was cut off")
        advance(size)

    def request(self, offset: int, room: memoryview) -> Callable[[], int]:
        """Starts to fill `room`. The result waits for that, and tells how many bytes came."""
        end = offset + len(room)

        def fill() -> int:
            content = self._filesystem.cat_file(
                self._path, start=offset, end=end, timeout=TIMEOUT_SECONDS
            )
            if len(content) == len(room):
                room[:] = content
            return len(content)

        return _pool(os.getpid()).submit(fill).result

    def require_unchanged(self) -> None:
        """Asked after reading, when any change shows."""
        self._filesystem.invalidate_cache()
        info = retried(self.name, lambda: self._filesystem.info(self._path))
        if (info.get("size"), change_marker(info)) != (self.size, self.marker):
            raise ChangedError(self.name)
        if self._container:
            self._container.require_unchanged()


def change_marker(info: dict[str, Any]) -> str | None:
    fields = {key.lower(): value for key, value in info.items()}
    return next((str(fields[key]) for key in _CHANGE_MARKERS if fields.get(key)), None)


def side_by_side(function: Callable[..., Any], items: Iterable[Any]) -> list[Any]:
    if len(items := list(items)) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(min(len(items), _REQUESTS_AT_ONCE), "tfra") as pool:
        return list(pool.map(function, items))


def fetch_ranges(files: Sequence[Any], ranges: Sequence[tuple[int, int, memoryview]]) -> None:
    """Fills each piece of memory from the file with that number, from that offset on."""

    pieces = [
        (files[number], offset + at, room[at : at + PIECE_BYTES])
        for number, offset, room in ranges
        for at in range(0, len(room), PIECE_BYTES)
    ]
    pending: collections.deque[Callable[[], None]] = collections.deque()
    try:
        for piece in pieces:
            pending.append(_requested(*piece))
            if len(pending) == _REQUESTS_AT_ONCE:
                pending.popleft()()
        while pending:
            pending.popleft()()
    finally:
        for _, _, room in pieces:
            room.release()  # The memory may go now, so a late answer must fail to write there.
    doubted = {file for file, _, _ in pieces if not file.tells_its_version}
    side_by_side(lambda file: file.require_unchanged(), doubted)


def _requested(file: RemoteFile, offset: int, room: memoryview) -> Callable[[], None]:
    """Sends the first request at once. The result waits for it, and for any more that it takes."""
    sent = [file.request(offset, room)]

    def receive() -> None:
        if (size := (sent.pop() if sent else file.request(offset, room))()) != len(room):
            file.require_unchanged()
            raise OSError(f"{size:,} bytes came, of {len(room):,}")

    return lambda: retried(file.name, receive)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child needs threads of its own."""
    return ThreadPoolExecutor(2 * _REQUESTS_AT_ONCE, "tfra")
