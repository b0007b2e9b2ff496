"""One version of a remote file."""

from __future__ import annotations

import abc
import contextlib
import hashlib
import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from tfra.common.stamps import REMOTE, FileStamp
from tfra.common.types import Json
from tfra.storage.remote.urls import name_of
from tfra.storage.remote.waiting import listener, side_by_side

HEAD_BYTES = 16 << 10
PIECE_BYTES = 8 << 20

Advance = Callable[[int], object]


class RemoteFile(abc.ABC):
    """`marker` is what changes with its content, such as an ETag."""

    tells_its_version = True  # with each answer

    def __init__(self, url: str, size: int | None, marker: str | None, has_ranges: bool) -> None:
        self.url = url
        self.name = name_of(url)
        self.size = size
        self.marker = marker
        # With no marker, only the bytes of a single answer are known to belong together.
        self.has_ranges = has_ranges and size is not None and marker is not None
        is_known = marker is not None or size == 0
        self.version: list[Json] = [size, marker if is_known else uuid.uuid4().hex]
        self.failure = ""  # why a read has failed, in case `ignore_errors` hides that
        self._head: bytes | None = None
        self._listener = listener()

    @abc.abstractmethod
    def fill(self, offset: int, room: memoryview) -> None:
        """`room` may be released at any time, so it is only ever assigned to."""

    @abc.abstractmethod
    def download_whole(self, target: Path, advance: Advance) -> None: ...

    @abc.abstractmethod
    def open_archive(self) -> BinaryIO: ...

    def require_unchanged(self) -> None:  # noqa: B027
        """Asked after reading, when any change shows."""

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
        content = bytearray(size)
        fetch_ranges([self], [(0, offset, memoryview(content))])
        return bytes(content)

    @contextlib.contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = str(error)
            raise

    def download(self, target: Path, advance: Advance) -> None:
        if not self.has_ranges:
            return self.download_whole(target, advance)
        with target.open("wb") as file:
            step = PIECE_BYTES * 8
            size = self.size or 0
            for offset in range(0, size, step):
                advance(file.write(self.read(offset, min(step, size - offset))))


def fetch_ranges(files: Sequence[Any], ranges: Sequence[tuple[int, int, memoryview]]) -> None:
    """Fills each piece of memory from the file with that number, from that offset on."""
    pieces = [
        (files[number], offset + at, room[at : at + PIECE_BYTES])
        for number, offset, room in ranges
        for at in range(0, len(room), PIECE_BYTES)
    ]

    def fill(piece: tuple[RemoteFile, int, memoryview]) -> None:
        file, offset, room = piece
        with file.noting_failure():
            file.fill(offset, room)

    def require_unchanged(file: RemoteFile) -> None:
        with file.noting_failure():
            file.require_unchanged()

    try:
        side_by_side(fill, pieces)
    finally:
        for _, _, room in pieces:
            room.release()  # The memory may go now, so a late answer must fail to write there.
    doubted = {file for file, _, _ in pieces if not file.tells_its_version}
    side_by_side(require_unchanged, doubted)
