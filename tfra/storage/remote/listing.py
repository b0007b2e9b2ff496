"""The files that URLs and URL globs name. Unlike fsspec's `glob`, it hides no failed listing."""

from __future__ import annotations

import fnmatch
import glob
import importlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from tfra.storage.remote.files import RemoteFile
from tfra.storage.remote.retrying import retried
from tfra.storage.remote.urls import MatchedName, is_web, name_of
from tfra.storage.remote.waiting import Item, Result, listener, side_by_side

if TYPE_CHECKING:
    from tfra.storage.remote.clients import Client


class _Entry(NamedTuple):
    spelling: str  # in a URL
    is_folder: bool
    about: Any  # a client's info, or a link's query


def files_at(urls: Sequence[str]) -> list[list[RemoteFile]]:
    """For each URL its files, in the order of their names."""
    _listening = urls and listener()  # Only the main thread can start one.
    clients = [_client_for(url) for url in urls]
    for client in filter(None, clients):
        client.filesystem.invalidate_cache()  # First, so that URLs in one folder share its listing.
    found = _asking(clients, lambda pair: _files_at(*pair), zip(urls, clients, strict=True))
    _tell_apart(file for files in found for file in files)
    return found


def _asking(
    clients: Sequence[Client | None], ask: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Side by side, unless one of the clients cannot serve several threads."""
    if all(client.filesystem.async_impl for client in clients if client):
        return side_by_side(ask, items)
    return [ask(item) for item in items]


def _tell_apart(files: Iterable[RemoteFile]) -> None:
    """Where different URLs have one name, what looked like a signature chooses the file."""
    by_name = defaultdict(list)
    for file in files:
        by_name[file.name].append(file)
    for namesakes in by_name.values():
        if len({file.url for file in namesakes}) > 1:
            for file in namesakes:
                file.name = name_of(file.url, with_signature=True)


def has_a_client(url: str) -> bool:
    """Whether fsspec is installed, with the packages for the URL's protocols. It asks no server."""
    protocols = re.findall(r"([a-zA-Z][\w+.-]*)(?=::|://)", _uncached(url).partition("?")[0])
    try:
        fsspec = importlib.import_module("fsspec")
        for protocol in set(protocols) - {"http", "https"}:
            fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError):
        return False
    return True


def _client_for(url: str) -> Client | None:
    """None for the web."""
    name = name_of(url)
    retried(name, lambda: importlib.import_module("fsspec"))
    from tfra.storage.remote.clients import Client

    url = _uncached(url)
    member, archive = _in_archive(url)
    if is_web(member):
        return None
    if "://" in member and "://" in archive:
        (archives,) = files_at([archive.removeprefix("::")])
        container = archives[0]
        return retried(name, lambda: Client(member, container))
    if member.startswith(("s3://", "s3a://")):
        return retried(
            name, lambda: importlib.import_module("tfra.storage.remote.s3").S3Client(member)
        )
    return retried(name, lambda: Client(url))


def _uncached(url: str) -> str:
    """fsspec's caches would serve old bytes as the new version, and tfra has a cache of its own."""
    return re.sub(r"(^|(?<=::))(simplecache|filecache|blockcache)::", "", url)


def _in_archive(url: str) -> tuple[str, str]:
    """zip://*.h5::s3://bucket/all.zip, cut before its "::". An IPv6 host has those too."""
    found = re.search(r"::(?![\w:.%]*\])", url)
    if not found:
        return url, ""
    return url[: found.start()], url[found.start() :]


def _files_at(url: str, client: Client | None) -> list[RemoteFile]:
    is_pattern = not isinstance(url, MatchedName)
    url = _uncached(url)
    if client:
        files = _of_client(url, client, is_pattern)
    else:
        files = _on_web(url, is_pattern)
    if not files:
        raise FileNotFoundError(
            f"{name_of(url)}: no file matches. For a folder's files, end with /*."
        )
    return files


def _on_web(url: str, is_pattern: bool) -> list[RemoteFile]:
    from tfra.storage.remote.web import WebFile, links_in

    address, mark, query = url.partition("?")
    scheme, _, host, *steps = address.split("/")
    plain = _plain_steps(steps) if is_pattern else len(steps)
    root = "/".join([scheme, "", host, *steps[:plain]])

    def entries(folder: str) -> dict[str, _Entry]:
        found: dict[str, _Entry] = {}
        for link in links_in(root + folder, mark + query):
            path, *own_query = link.partition("?")
            entry = _Entry(path.rstrip("/"), path.endswith("/"), mark + query or "".join(own_query))
            found.setdefault(unquote(path), entry)
        return found

    parts = [_as_pattern(step) for step in steps[plain:]]
    matches = dict(_matches(entries, "", parts)) if parts else {"": mark + query}
    return side_by_side(WebFile, [root + path + matches[path] for path in sorted(matches)])


def _as_pattern(step: str) -> str:
    """A quoted character stands for itself."""
    return re.sub(r"(%\w\w)+", lambda quoted: glob.escape(unquote(quoted[0])), step)


def _of_client(url: str, client: Client, is_pattern: bool) -> list[RemoteFile]:
    from tfra.storage.remote.clients import marker_in

    name = name_of(url)
    member, archive = _in_archive(url)
    steps = client.path.split("/")
    is_pattern &= not re.search(r"\?(versionid|generation)=", client.path, re.IGNORECASE)
    plain = _plain_steps(steps) if is_pattern else len(steps)
    root = "/".join(steps[:plain])
    parts = steps[plain:]
    if member.endswith(f"://{client.path}"):  # So s3a:// and s3:// share their cache entries.
        member = client.filesystem.unstrip_protocol(client.path)
    # A client's paths may leave out a host, or add a container, so the URL keeps its own start.
    start = member.rsplit("/", len(parts))[0]

    def entries(folder: str) -> dict[str, _Entry]:
        path = root + folder
        found = {}
        for info in client.call(name, lambda filesystem: filesystem.ls(path, detail=True)):
            parent, _, last = info["name"].rstrip("/").rpartition("/")
            if parent.strip("/") == path.strip("/"):
                # In an object store, a file and a folder can have one name.
                is_folder = info["type"] == "directory"
                found[last + "/" * is_folder] = _Entry(last, is_folder, info)
        return found

    def opened(match: tuple[str, Any]) -> RemoteFile | None:
        spelling, info = match
        path = info.get("name", root)
        if not marker_in(info):
            info = client.call(name, lambda filesystem: filesystem.info(path))
        if info["type"] == "directory":
            return None
        return client.file(path, start + spelling + archive, info)

    matches = dict(_matches(entries, "", parts)) if parts else {"": {}}
    return list(filter(None, _asking([client], opened, sorted(matches.items()))))


def _plain_steps(steps: list[str]) -> int:
    """How many steps of a path come before the first that is a pattern."""
    for number, step in enumerate(steps):
        if glob.has_magic(step):
            return number
    return len(steps)


def _matches(
    entries: Callable[[str], dict[str, _Entry]], folder: str, parts: list[str]
) -> Iterator[tuple[str, Any]]:
    """As in a local glob, a name that exists as written is no pattern, and `*` skips dot files."""
    listed = [(name.rstrip("/"), entry) for name, entry in entries(folder).items()]
    while parts[:2] == ["**", "**"]:
        parts = parts[1:]
    is_deep = parts[0] == "**"
    part, *rest = (parts[1:] or ["*"]) if is_deep else parts
    is_literal = any(name == part for name, _ in listed)
    for name, entry in listed:
        path = f"{folder}/{entry.spelling}"
        is_hidden = name.startswith(".")
        if is_deep and entry.is_folder and not is_hidden:
            yield from _matches(entries, path, parts)
        fits = name == part if is_literal else fnmatch.fnmatchcase(name, part)
        if not fits or (is_hidden and not part.startswith(".")):
            continue
        if rest and entry.is_folder:
            yield from _matches(entries, path, rest)
        elif not rest and not entry.is_folder:
            yield path, entry.about
