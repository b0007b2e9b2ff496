"""Files that fsspec's clients serve: object stores, FTP, archives and the like."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec import AbstractFileSystem

from tfra.storage.remote.files import PIECE_BYTES, Advance, RemoteFile
from tfra.storage.remote.retrying import TIMEOUT_SECONDS, ChangedError, Result, retried

# What the clients call the fields that change with a file's content, the best first.
_MARKERS = (
    *("generation", "etag", "md5hash", "content-md5", "digest", "sha", "blob_id", "crc"),
    *("mtime", "lastmodified", "last_modified", "last-modified", "modify", "updated"),
)


FileInfo = dict[str, Any]
"""What a client's `info` or `ls` says of one file."""


def marker_in(info: FileInfo) -> str | None:
    fields = {key.lower(): value for key, value in info.items()}
    return next((str(fields[key]) for key in _MARKERS if fields.get(key)), None)


class Client:
    """fsspec's file system for a URL, and the URL's path in it. `archive` holds it, if any."""

    def __init__(self, url: str, archive: RemoteFile | None = None, **options: Any) -> None:
        self.url = url
        self.archive = archive
        self._options = options
        self._connect()

    def _connect(self) -> None:
        inside = {"fo": self.archive.open_archive()} if self.archive else {}
        self._filesystem, self.path = fsspec.core.url_to_fs(self.url, **self._options, **inside)
        self._process = os.getpid()

    @property
    def filesystem(self) -> AbstractFileSystem:
        if self._process != os.getpid():  # A forked child needs connections of its own.
            self._connect()
        return self._filesystem

    def call(self, name: str, request: Callable[[AbstractFileSystem], Result]) -> Result:
        return retried(name, lambda: request(self.filesystem))

    def file(self, path: str, url: str, info: FileInfo) -> RemoteFile:
        if info.get("generation") and "gs" in self.filesystem.protocol:
            return GCSFile(Client(self.url, version_aware=True), info["name"], url, info)
        if info.get("blob_id"):
            return HubFile(self, path, url, info)
        return ClientFile(self, path, url, info)


class ClientFile(RemoteFile):
    tells_its_version = False

    def __init__(self, client: Client, path: str, url: str, info: FileInfo) -> None:
        # Only these serve several threads, and each range for the price of one request.
        super().__init__(url, info.get("size"), marker_in(info), client.filesystem.async_impl)
        self._client = client
        self._path = path
        self._info = info
        if client.archive:
            self.version = [self.size, self.marker, *client.archive.version]

    def fill(self, offset: int, room: memoryview) -> None:
        def request(filesystem: AbstractFileSystem) -> None:
            content = self._read(filesystem, offset, offset + len(room))
            if len(content) != len(room):
                self.require_unchanged()
                raise ConnectionError(f"{len(content):,} bytes came, of {len(room):,}")
            room[:] = content

        self._client.call(self.name, request)

    def _read(self, filesystem: AbstractFileSystem, start: int, end: int) -> bytes:
        return filesystem.cat_file(self._path, start=start, end=end, timeout=TIMEOUT_SECONDS)

    def download_whole(self, target: Path, advance: Advance) -> None:
        def request(filesystem: AbstractFileSystem) -> None:
            filesystem.get_file(self._path, str(target))
            size = target.stat().st_size
            if self.size not in (None, size):
                self.require_unchanged()
                raise ConnectionError(f"{size:,} bytes came, of {self.size:,}")

        self._client.call(self.name, request)
        self._verify(target)
        advance(target.stat().st_size)

    def _verify(self, copy: Path) -> None:
        self.require_unchanged()

    def open_archive(self) -> BinaryIO:
        return self._client.call(self.name, lambda filesystem: filesystem.open(self._path))

    def require_unchanged(self) -> None:
        self._client.filesystem.invalidate_cache()
        info = self._client.call(self.name, lambda filesystem: filesystem.info(self._path))
        if (info.get("size"), marker_in(info)) != (self.size, self.marker):
            raise ChangedError(self.name)
        if self._client.archive:
            self._client.archive.require_unchanged()


class GCSFile(ClientFile):
    """Each request names the generation, so the server gives that one or none."""

    tells_its_version = True

    def _read(self, filesystem: AbstractFileSystem, start: int, end: int) -> bytes:
        path = f"{self._path}#{self.marker}"
        try:
            return filesystem.cat_file(path, start=start, end=end, timeout=TIMEOUT_SECONDS)
        except FileNotFoundError:
            raise ChangedError(self.name) from None


class HubFile(ClientFile):
    """Hugging Face's listing has each file's hash, and asking again would list the whole folder."""

    def _verify(self, copy: Path) -> None:
        lfs = self._info.get("lfs")
        if lfs:
            digest = hashlib.sha256()
            expected = lfs["sha256"]
        else:
            digest = hashlib.sha1(b"blob %d\0" % copy.stat().st_size)  # as git hashes a file
            expected = self._info["blob_id"]
        with copy.open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                digest.update(piece)
        if digest.hexdigest() != expected:
            raise ChangedError(self.name)
