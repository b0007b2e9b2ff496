"""A file on a web server. Its answers' headers tell the version, which fsspec's own calls drop."""

from __future__ import annotations

import asyncio
import re
import urllib.parse
import urllib.request
import zlib
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import fsspec

from tfra.remote.files import HEAD_BYTES, PIECE_BYTES, RemoteFile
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
    client = {"trust_env": has_proxy, "timeout": timeout, "read_bufsize": PIECE_BYTES} | configured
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
    received: int


class WebFile(RemoteFile):
    tells_its_version = True

    def __init__(self, filesystem: Any, url: str) -> None:
        self._filesystem, self.url, head = filesystem, url, memoryview(bytearray(HEAD_BYTES))
        self._first = first = retried(without_secrets(url), lambda: self._send(0, head).result())
        super().__init__(
            filesystem, url, url, {"size": first.size, "etag": first.etag or first.modified}
        )
        self.has_ranges &= first.is_range
        self._etags = {first.etag}
        if first.received == min(HEAD_BYTES, self.size or 0):
            self._head = bytes(head[: first.received])

    def request(self, offset: int, room: memoryview) -> Callable[[], int]:
        sent = self._send(offset, room)

        def received() -> int:
            answer = self._checked(sent.result())
            if not answer.is_range or answer.start != offset:
                raise OSError("the server sent another range than it was asked for")
            return answer.received

        return received

    def require_unchanged(self) -> None:
        """Each answer has told."""

    def _download_whole(self, target: Path, advance: Callable[[int], object]) -> None:
        with target.open("wb") as file:
            self._checked(self._send(None, lambda piece: advance(file.write(piece))).result())

    def _checked(self, answer: _Answer) -> _Answer:
        first = self._first
        if None not in (answer.size, first.size) and answer.size != first.size:
            raise ChangedError(self.name)
        if answer.etag in self._etags and (answer.etag or answer.modified == first.modified):
            return answer
        # A site's nodes may have ETags of their own. Then the first is still to be had.
        again = (self._send(0, memoryview(bytearray(1))).result().etag for _ in range(_NODES_ASKED))
        if answer.modified != first.modified or first.etag not in again:
            raise ChangedError(self.name)
        self._etags.add(answer.etag)
        return answer

    def _send(self, offset: int | None, target: Any) -> Future[_Answer]:
        """`target` is the room for a range or, with no `offset`, a function that takes it all."""
        return asyncio.run_coroutine_threadsafe(self._answer(offset, target), self._filesystem.loop)

    async def _answer(self, offset: int | None, target: Any) -> _Answer:
        options = dict(self._filesystem.kwargs)
        headers = options.pop("headers", {}) | {"Accept-Encoding": "identity"}
        if offset is not None:
            headers["Range"] = f"bytes={offset}-{offset + len(target) - 1}"
        session, url = (
            await self._filesystem.set_session(),
            self._filesystem.encode_url(quoted(self.url)),
        )
        async with session.get(url, headers=headers, auto_decompress=False, **options) as reply:
            if reply.status in (404, 410):
                raise FileNotFoundError
            versions = reply.headers.get("ETag"), reply.headers.get("Last-Modified")
            if reply.status == 416:  # The file is shorter than that, or empty.
                return _Answer(False, 0, 0, *versions, 0)
            reply.raise_for_status()
            # For a name that ends in .gz, the encoding is that of the file itself.
            packed = reply.headers.get("Content-Encoding") == "gzip" and not url.path.endswith("gz")
            span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", reply.headers.get("Content-Range", ""))
            is_range = bool(span) and reply.status == 206 and not packed
            unpack = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress if packed else bytes
            received = 0
            # Each piece is let go of at once, so that the next can have its memory.
            while (is_range or offset is None) and (piece := await reply.content.readany()):
                if offset is None:
                    target(unpack(piece))
                elif received + len(piece) <= len(target):
                    target[received : received + len(piece)] = piece
                received += len(piece)
            size = None if packed else int(span[2]) if span else reply.content_length
            return _Answer(is_range, int(span[1]) if span else 0, size, *versions, received)
