"""Files and index pages on web servers, by way of urllib3."""

from __future__ import annotations

import contextlib
import functools
import gzip
import html.parser
import http.cookiejar
import io
import os
import re
import ssl
import string
import tempfile
import threading
import urllib.request
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urljoin, urlsplit

import fsspec.config
import urllib3

from tfra.storage.remote.files import HEAD_BYTES, Advance, RemoteFile
from tfra.storage.remote.retrying import TIMEOUT_SECONDS, ChangedError, error_for, retried
from tfra.storage.remote.stream import RemoteStream
from tfra.storage.remote.urls import name_of
from tfra.storage.remote.waiting import heard

_CONNECTIONS = 100
_REDIRECTS = 10
_NODES_ASKED = 64
_READ_BYTES = 1 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(?:(\d+)|\*)", re.IGNORECASE)

Reply = urllib3.BaseHTTPResponse


class WebFile(RemoteFile):
    def __init__(self, url: str) -> None:
        self._whole: BinaryIO | None = None
        self._downloading = threading.Lock()
        retried(name_of(url), lambda: self._probe(url))

    def _probe(self, url: str) -> None:
        with _get(url, range(HEAD_BYTES)) as reply:
            start, size = _span(reply)
            # A file that was written within this second can change again, and keep its time.
            is_dated = "ETag" in reply.headers or _marker(reply) != reply.headers.get("Date")
            super().__init__(url, size, _marker(reply) if is_dated else None, start == 0)
            self._modified = reply.headers.get("Last-Modified")
            if self.has_ranges and len(head := reply.read()) == min(HEAD_BYTES, size or 0):
                self._head = head

    def fill(self, offset: int, room: memoryview) -> None:
        """A server may answer with another range, or with the whole file."""
        missing = [range(offset, offset + len(room))]
        while missing:
            wanted = missing.pop()
            request = functools.partial(self._fill_some, wanted, offset, room)
            given = None
            if self._whole is None:
                given = retried(self.name, request)
            if given is None:
                given = self._fill_from_a_copy(wanted, offset, room)
            after = range(given.stop, wanted.stop)
            before = range(wanted.start, given.start)
            missing += filter(len, [after, before])

    def _fill_some(self, wanted: range, offset: int, room: memoryview) -> range | None:
        """`room` starts at `offset`. Returns what has come, or None if it is no range."""
        with self._get_same(wanted) as reply:
            if reply.status == 200:
                return None
            sent = _range_in(reply)
            given = range(max(sent.start, wanted.start), min(sent.stop, wanted.stop))
            if not given:
                raise ConnectionError("the server sent another range than it was asked for")
            at = sent.start
            while piece := reply.read(_READ_BYTES):
                heard()
                first = max(at, given.start)
                stop = min(at + len(piece), given.stop)
                if first < stop:
                    room[first - offset : stop - offset] = piece[first - at : stop - at]
                at += len(piece)
            if at != sent.stop:
                raise ConnectionError(f"{at - sent.start:,} bytes came, of {len(sent):,}")
            return given

    def _fill_from_a_copy(self, wanted: range, offset: int, room: memoryview) -> range:
        """The file is downloaded once, since each answer would start at its first byte."""
        with self._downloading:
            if self._whole is None:
                file = tempfile.TemporaryFile()  # noqa: SIM115
                _download(self.name, self._get_same, file, self.size, lambda _: heard())
                file.flush()
                self._whole = file
        content = os.pread(self._whole.fileno(), len(wanted), wanted.start)
        room[wanted.start - offset : wanted.stop - offset] = content
        return wanted

    def download_whole(self, target: Path, advance: Advance) -> None:
        with target.open("wb") as file:
            _download(self.name, self._get_same, file, self.size if self.marker else None, advance)

    def open_archive(self) -> BinaryIO:
        if self.has_ranges:
            return io.BufferedReader(RemoteStream(self))
        file = tempfile.TemporaryFile()  # noqa: SIM115
        _download(self.name, self._get_same, file, None)
        return file

    @contextlib.contextmanager
    def _get_same(self, span: range | None = None) -> Iterator[Reply]:
        """A site's nodes may have ETags of their own, or versions. So only the first's will do."""
        for _ in range(_NODES_ASKED):
            with _get(self.url, span) as reply:
                size = _span(reply)[1]
                is_resized = None not in (size, self.size) and size != self.size
                if not is_resized and self.marker in (None, _marker(reply)):
                    yield reply
                    return
                if is_resized or reply.headers.get("Last-Modified") != self._modified:
                    break
        raise ChangedError(self.name)


def links_in(folder: str, query: str) -> Iterator[str]:
    """The entries of an index page as it spells them, with "/" after a folder and their queries."""
    url = f"{folder}/{query}"
    page = io.BytesIO()
    parser = _Links()
    base = _download(name_of(url), lambda: _get(url), page, None)
    parser.feed(page.getvalue().decode(errors="replace"))
    here = urlsplit(base)
    for link in (urlsplit(urljoin(base, link)) for link in sorted(parser.links, key=len)):
        parent, _, last = link.path.removesuffix("/").rpartition("/")
        if link.hostname == here.hostname and unquote(parent) == unquote(here.path).rstrip("/"):
            yield link.path[len(parent) + 1 :] + (f"?{link.query}" if last and link.query else "")


class _Links(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.links.append(link.strip())


def _download(
    name: str,
    get: Callable[[], contextlib.AbstractContextManager[Reply]],
    file: BinaryIO,
    size: int | None,
    advance: Advance = int,
) -> str:
    """Returns the URL that the redirects led to."""
    sizes: set[int] = set()

    def request() -> str:
        file.seek(0)
        file.truncate()
        with get() as reply:
            is_framed = reply.chunked or reply.length_remaining is not None
            # Unlike urllib3's decoder, this one notices a stream that is cut off.
            body = gzip.GzipFile(fileobj=reply) if _is_encoded(reply) else reply
            while piece := body.read(_READ_BYTES):
                advance(file.write(piece))
        # With no length given, an end looks like a broken connection until it comes twice.
        if size is None:
            is_whole = is_framed or file.tell() in sizes
        else:
            is_whole = file.tell() == size
        sizes.add(file.tell())
        if not is_whole:
            raise ConnectionError(f"the answer ended after {file.tell():,} bytes")
        return str(reply.url)

    return retried(name, request)


def _marker(reply: Reply) -> str | None:
    return reply.headers.get("ETag") or reply.headers.get("Last-Modified")


def _span(reply: Reply) -> tuple[int | None, int | None]:
    """Where the answer starts, if it is a range, and the size of the whole file, if it tells."""
    if reply.status == 416:  # The file is shorter than that, or empty.
        return None, 0
    if _is_encoded(reply):
        return None, None
    if reply.status == 200:
        return None, reply.length_remaining
    span = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    if span is None:
        return None, None
    return int(span[1]), int(span[3]) if span[3] else None


def _range_in(reply: Reply) -> range:
    span = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    if span and not _is_encoded(reply):
        return range(int(span[1]), int(span[2]) + 1)
    return range(0)


def _is_encoded(reply: Reply) -> bool:
    encoding = reply.headers.get("Content-Encoding", "").lower()
    if encoding in ("br", "compress", "deflate", "zstd") or "," in encoding:
        raise OSError(f"the server encodes it as {encoding}, unasked. Download it first")
    return encoding in ("gzip", "x-gzip")


@contextlib.contextmanager
def _get(url: str, span: range | None = None) -> Iterator[Reply]:
    """A redirect may lead to another host, which has its own proxy and gets no credentials."""
    given = urlsplit(url)
    headers = {"Accept-Encoding": "identity"}
    if span:
        headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
    target = given._replace(netloc=given.netloc.rpartition("@")[2])
    private = _headers_for(url)
    home = (target.scheme, target.netloc), ("https", target.netloc)
    cookies = http.cookiejar.CookieJar()
    try:
        for _ in range(_REDIRECTS):
            own = (private if target[:2] in home else {}) | headers
            request = urllib.request.Request(target.geturl(), None, own)
            cookies.add_cookie_header(request)
            reply = _pool_for(target.scheme, target.netloc).urlopen(
                "GET",
                target.geturl(),
                headers=dict(request.header_items()),
                redirect=False,
                retries=False,  # urllib3's would log the query, and stop short of the body.
                timeout=TIMEOUT_SECONDS,
                preload_content=False,
                decode_content=False,
            )
            heard()
            try:
                if location := reply.get_redirect_location():
                    # Headers are decoded as Latin-1, but servers put raw UTF-8 into this one.
                    location = quote(location, string.punctuation, "latin-1")
                    target = urlsplit(urljoin(target.geturl(), location))
                    cookies.extract_cookies(reply, request)  # type: ignore[arg-type]
                    reply.drain_conn()
                    continue
                if reply.status not in ((200, 206, 416) if span else (200,)):
                    raise error_for(reply.status, reply.headers.get("Retry-After"))
                if given.path.endswith("gz"):  # Then the encoding is that of the file itself.
                    reply.headers.discard("Content-Encoding")
                reply.url = target.geturl()
                yield reply
                return
            finally:
                reply.close()
                reply.release_conn()
    except (urllib3.exceptions.HTTPError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        is_final = isinstance(error, ValueError) or "CERTIFICATE_VERIFY_FAILED" in str(error)
        if is_final:
            raise OSError(str(error)) from None
        raise ConnectionError(str(error)) from None
    raise OSError(f"the server redirects more than {_REDIRECTS} times. Check the URL")


def _headers_for(url: str) -> dict[str, str]:
    configured = fsspec.config.conf.get(urlsplit(url).scheme, {})
    settings = configured.get("client_kwargs", {}) | configured
    if unknown := sorted(settings.keys() & {"cookies", "params", "proxy", "ssl"}):
        raise ValueError(
            f"fsspec's configuration sets {unknown[0]!r}, which tfra cannot apply. Use 'headers' "
            "there, the URL itself, HTTPS_PROXY or SSL_CERT_FILE"
        )
    headers = configured.get("client_kwargs", {}).get("headers", {}) | configured.get("headers", {})
    if auth := settings.get("auth"):  # aiohttp's BasicAuth
        headers["Authorization"] = auth.encode()
    return headers | urllib3.make_headers(basic_auth=_login_in(url))


def _login_in(url: str) -> str | None:
    parts = urlsplit(url)
    if not parts.username:
        return None
    return unquote(f"{parts.username}:{parts.password or ''}")


def _pool_for(scheme: str, host: str) -> urllib3.PoolManager:
    proxy = os.environ.get(f"{scheme}_proxy") or os.environ.get(f"{scheme.upper()}_PROXY")
    is_direct = not proxy or urllib.request.proxy_bypass(host)
    return _pool(None if is_direct else proxy, os.getpid())


@functools.cache
def _pool(proxy: str | None, process: int) -> urllib3.PoolManager:
    """A forked child needs connections of its own."""
    options: Any = {"maxsize": _CONNECTIONS, "block": True}
    options["ssl_context"] = ssl.create_default_context()  # Or each connection would load its own.
    if proxy is None:
        return urllib3.PoolManager(**options)
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    login = urllib3.make_headers(proxy_basic_auth=_login_in(proxy))
    return urllib3.ProxyManager(proxy, proxy_headers=login, **options)
