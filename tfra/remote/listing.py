"""The files that a URL or a URL glob names. Unlike fsspec's `glob`, it hides no failed listing."""

from __future__ import annotations

import fnmatch
import glob
import urllib.parse
from collections.abc import Iterator
from typing import Any

from tfra.messages import warn
from tfra.remote.files import RemoteFile, change_marker, side_by_side
from tfra.remote.retrying import retried
from tfra.remote.urls import is_s3, is_web, without_secrets


def files_at(url: str) -> list[RemoteFile]:
    """In the order of their names."""
    name = without_secrets(url)
    filesystem, pattern = _filesystem_for(url, name)
    filesystem.invalidate_cache()
    # On the web, what follows "?" is a query and not part of a pattern.
    parts = (pattern.partition("?")[0] if is_web(url) else pattern).split("/")
    plain = next(
        (n for n, part in enumerate(parts) if n > 2 * is_web(url) - 1 and glob.has_magic(part)),
        None,
    )
    found: dict[str, Any] = {pattern: {}}
    if plain is not None:
        found = dict(_matches(filesystem, "/".join(parts[:plain]), parts[plain:], name))
    member, _, archive = url.partition("::")  # As in zip://*.h5::s3://bucket/all.zip
    container = files_at(archive)[0] if "://" in archive and "://" in member else None

    def opened(path: str) -> RemoteFile | None:
        if is_web(url):
            from tfra.remote.web import WebFile

            return WebFile(filesystem, path)
        info = (
            found[path]
            if change_marker(found[path])
            else retried(name, lambda: filesystem.info(path))
        )
        if info["type"] == "directory":
            return None
        own_url = _url_of(filesystem, path, url)
        if is_s3(url) and info.get("ETag"):
            from tfra.remote.s3 import S3File

            return S3File(filesystem, path, own_url, info)
        return RemoteFile(filesystem, path, own_url, info, container)

    each = side_by_side if filesystem.async_impl else map
    if not (files := list(filter(None, each(opened, sorted(found))))):
        raise FileNotFoundError(f"{name}: no file matches. For a folder's files, end with /*.")
    if unmarked := [file.name for file in files if file.marker is None]:
        warn(
            f"{unmarked[0]}: the server gives no ETag or modification time, so a change that keeps "
            "the file's size goes unnoticed. After such a change, run `tfra cache --clear`."
        )
    return files


def _filesystem_for(url: str, name: str) -> tuple[Any, str]:
    try:
        import fsspec

        if is_web(url):
            from tfra.remote import web

            return web.filesystem_for(url), url
        if is_s3(url):
            from tfra.remote import s3

            return s3.filesystem_for(url)
        return fsspec.core.url_to_fs(url)
    except ImportError as error:
        raise ImportError(
            f"{name}: reading a URL needs `pip install 'tfra[remote]'` and fsspec's package for "
            f"its protocol, such as s3fs or gcsfs ({error})."
        ) from None
    except Exception as error:
        kind = next(
            (each for each in (ValueError, FileNotFoundError) if isinstance(error, each)), OSError
        )
        failure = kind(f"{name}: {without_secrets(str(error))}")
    raise failure


def _matches(
    filesystem: Any, folder: str, parts: list[str], name: str
) -> Iterator[tuple[str, Any]]:
    on_web = is_web(folder)
    listed = retried(name, lambda: filesystem.ls(folder + "/" * on_web, detail=True))
    for info in listed:
        path = info["name"].rstrip("/")
        parent, _, last = path.rpartition("/")
        if parent.strip("/") != folder.strip("/") or (on_web and ("?" in last or last == "..")):
            continue
        last = urllib.parse.unquote(last) if on_web else last
        rests = [parts[1:]] if fnmatch.fnmatchcase(last, parts[0]) else []
        if parts[0] == "**":
            is_next = parts[1:] and fnmatch.fnmatchcase(last, parts[1])
            rests = [parts, *([parts[2:]] if is_next or not parts[1:] else [])]
        for rest in rests:
            if info["type"] == "directory" and rest:
                yield from _matches(filesystem, path, rest, name)
            elif info["type"] != "directory" and not rest:
                yield path, info


def _url_of(filesystem: Any, path: str, given: str) -> str:
    """Some file systems, as FTP's, keep the host out of their paths."""
    member, separator, archive = given.partition("::")
    scheme, _, rest = member.partition("://")
    host, url = rest.partition("/")[0], filesystem.unstrip_protocol(path)
    lacks_host = (
        not separator and not glob.has_magic(host) and not path.lstrip("/").startswith(host)
    )
    return f"{scheme}://{host}/{path.lstrip('/')}" if lacks_host else url + separator + archive
