"""Download what a URL or a URL glob names, once a machine and again when it changes."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import Any

from tfra.diskcache.copies import LocalCopy, local_copy
from tfra.messages import progress

# What fsspec's file systems call the fields that change with a file's content, the best first.
_CHANGE_MARKERS = (
    *("etag", "generation", "md5hash", "content-md5", "digest", "sha", "blob_id"),
    *("mtime", "lastmodified", "last_modified", "last-modified", "modify", "updated", "created"),
)


def is_url(name: str) -> bool:
    return re.match(r"([a-zA-Z][\w+.-]*::)*[a-zA-Z][\w+.-]+://", name) is not None


def downloaded(url_or_glob: str) -> list[LocalCopy]:
    """A current local copy of each matching file, in the order of their names."""
    try:
        import fsspec

        filesystem, pattern = fsspec.core.url_to_fs(url_or_glob)
    except ImportError as error:
        raise ImportError(
            f"{_without_secrets(url_or_glob)}: reading a URL needs `pip install 'tfra[remote]'` "
            f"and fsspec's package for its protocol, such as s3fs or gcsfs ({error})."
        ) from error
    except ValueError as error:
        raise ValueError(f"{_without_secrets(url_or_glob)}: {error}") from error
    files = _matches(filesystem, pattern, _without_secrets(url_or_glob))
    _, separator, container = url_or_glob.partition("::")  # As in zip://*.h5::s3://bucket/all.zip
    return [
        _download(filesystem, path, info, filesystem.unstrip_protocol(path) + separator + container)
        for path, info in sorted(files.items())
    ]


def _matches(filesystem: Any, pattern: str, name: str) -> dict[str, dict[str, Any]]:
    filesystem.invalidate_cache()
    # On the web, what follows "?" is a query and not part of a pattern.
    plain = pattern.partition("?")[0] if pattern.startswith(("http://", "https://")) else pattern
    try:
        if re.search(r"[*?\[]", plain):
            found = filesystem.glob(pattern, detail=True)
        else:
            found = {pattern: filesystem.info(pattern)}
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{name}: no such file, or its server did not answer.") from error
    except Exception as error:  # Each file system raises its own client's errors.
        raise OSError(f"{name}: cannot reach the file: {error}") from error
    files = {path: info for path, info in found.items() if info["type"] != "directory"}
    if not files:
        raise FileNotFoundError(f"{name}: no file matches. For a folder's files, end with /*.")
    return files


def _download(filesystem: Any, path: str, info: dict[str, Any], url: str) -> LocalCopy:
    from fsspec.callbacks import Callback

    name = _without_secrets(url)
    if _change_marker(info) is None:
        info = filesystem.info(path)  # A web page's list of links says nothing about the files.
    size, marker = info.get("size"), _change_marker(info)
    if marker is None:
        warnings.warn(
            f"{name}: the server gives no ETag or modification time, so a change that keeps the "
            "file's size goes unnoticed. After such a change, run `tfra cache --clear`.",
            stacklevel=1,
        )

    def fetch(target: Path) -> None:
        with progress(f"Downloading {name}", size, "B") as bar:
            callback = Callback(hooks={"bar": lambda _, done, **__: bar.update(done - bar.n)})
            try:
                filesystem.get_file(path, str(target), callback=callback)
                filesystem.invalidate_cache()
                marker_after = _change_marker(filesystem.info(path))
            except Exception as error:
                raise OSError(f"{name}: the download failed: {error}") from error
        if marker_after != marker or size not in (None, target.stat().st_size):
            raise OSError(f"{name}: the file changed or was cut off while downloading. Try again.")

    return local_copy("download", name, url, [size, marker], size or 0, fetch)


def _change_marker(info: dict[str, Any]) -> str | None:
    fields = {key.lower(): value for key, value in info.items()}
    return next((str(fields[key]) for key in _CHANGE_MARKERS if fields.get(key)), None)


def _without_secrets(url: str) -> str:
    """Drop a password and a signed query, which must not reach logs or the cache's listing."""
    return re.sub(r"(https?://[^?]*)\?.*", r"\1", re.sub(r"://[^/@]*:[^/@]*@", "://", url))


def urls_matching(url: str) -> list[str]:
    raise NotImplementedError
