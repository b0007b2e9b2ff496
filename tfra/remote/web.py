"""A file on a web server. Its answers' headers tell the version, which fsspec's own calls drop."""

from __future__ import annotations

import re
import urllib.parse
import urllib.request
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import fsspec
from fsspec.asyn import sync

from tfra.remote.files import HEAD_BYTES, RemoteFile
from tfra.remote.retrying import TIMEOUT_SECONDS, ChangedError, retried
from tfra.remote.urls import without_secrets

_NODES_ASKED = 8


def filesystem_for(url: str) -> Any:
    """Only silence times out, however long a download takes."""
    protocol = url.partition(":")[0]
    timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)
    configured = fsspec.config.conf.get(protocol, {}).get("client_kwargs", {})
    # aiohttp would search the environment for every request, on two more threads.
    has_proxy = bool(urllib.request.getproxies().keys() & {"http", "https"})
    client = {"trust_env": has_proxy, "timeout": timeout} | configured
    return fsspec.filesystem(protocol, encoded=True, client_kwargs=client)


def quoted(url: str) -> str:
    """What is quoted already stays, since a signature covers it."""
    return urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")


class _Answer(NamedTuple):
    is_range: bool
    start: int
    size: int | None  # of the whole file
    etag: str | None
    modified: str | None
    body: bytes


class WebFile(RemoteFile):
    def __init__(self, filesystem: Any, url: str) -> None:
        self._filesystem, self.url = filesystem, url
        self._first = first = retried(without_secrets(url), lambda: self._get(0, HEAD_BYTES))
        super().__init__(
            filesystem, url, url, {"size": first.size, "etag": first.etag or first.modified}
        )
        self.has_ranges &= first.is_range
        self._etags = {first.etag}
        if len(first.body) == min(HEAD_BYTES, self.size or 0):
            self.head = first.body

    def request(self, offset: int, size: int) -> bytes:
        answer = self._checked(self._get(offset, size))
        if not answer.is_range or answer.start != offset:
            raise OSError("the server sent another range than it was asked for")
        return answer.body

    def require_unchanged(self) -> None:
        """Each answer has told."""

    def _download_whole(self, target: Path, advance: Callable[[int], object]) -> None:
        with target.open("wb") as file:
            self._checked(self._get(None, 0, lambda piece: advance(file.write(piece))))

    def _checked(self, answer: _Answer) -> _Answer:
        first = self._first
        if None not in (answer.size, first.size) and answer.size != first.size:
            raise ChangedError(self.name)
        if answer.etag in self._etags and (answer.etag or answer.modified == first.modified):
            return answer
        # A site's nodes may have ETags of their own. Then the first is still to be had.
        again = (self._get(0, 1).etag for _ in range(_NODES_ASKED))
        if answer.modified != first.modified or first.etag not in again:
            raise ChangedError(self.name)
        self._etags.add(answer.etag)
        return answer

    def _get(self, offset: int | None, size: int, write: Any = None) -> _Answer:
        return sync(self._filesystem.loop, self._answer, offset, size, write)

    async def _answer(self, offset: int | None, size: int, write: Any) -> _Answer:
        options = dict(self._filesystem.kwargs)
        headers = options.pop("headers", {}) | {"Accept-Encoding": "identity"}
        if offset is not None:
            headers["Range"] = f"bytes={offset}-{offset + size - 1}"
        session, url = (
            await self._filesystem.set_session(),
            self._filesystem.encode_url(quoted(self.url)),
        )
        async with session.get(url, headers=headers, auto_decompress=False, **options) as reply:
            if reply.status in (404, 410):
                raise FileNotFoundError
            versions = reply.headers.get("ETag"), reply.headers.get("Last-Modified")
            if reply.status == 416:  # The file is shorter than that, or empty.
                return _Answer(False, 0, 0, *versions, b"")
            reply.raise_for_status()
            # For a name that ends in .gz, the encoding is that of the file itself.
            packed = reply.headers.get("Content-Encoding") == "gzip" and not url.path.endswith("gz")
            span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", reply.headers.get("Content-Range", ""))
            is_range = bool(span) and reply.status == 206 and not packed
            unpack = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress if packed else bytes
            if write:
                async for piece in reply.content.iter_any():
                    write(unpack(piece))
            return _Answer(
                is_range,
                int(span[1]) if span else 0,
                None if packed else int(span[2]) if span else reply.content_length,
                *versions,
                await reply.read() if is_range else b"",
            )
