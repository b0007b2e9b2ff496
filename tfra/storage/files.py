"""From what users pass as `files` to the files on this machine."""

from __future__ import annotations

import glob
import io
import os
import re
import urllib.parse
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import numpy as np

from tfra.common.stamps import FileStamp
from tfra.storage.diskcache.copies import Compression, LocalCopy, downloaded, unpacked
from tfra.storage.remote.files import RemoteFile
from tfra.storage.remote.listing import files_at
from tfra.storage.remote.stream import RemoteStream
from tfra.storage.remote.urls import MatchedName, is_url
from tfra.storage.remote.waiting import side_by_side

Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Files = Name | Iterable[Name]

_FILE_URL = re.compile(r"(file|local)://(localhost(?=/))?")


class DataFile(NamedTuple):
    path: str  # absolute
    name: str  # for messages
    copy: LocalCopy | None = None  # keeps a cached copy from being evicted
    remote: RemoteFile | None = None  # if it is read by range, and then `path` is no file's

    @classmethod
    def of_copy(cls, copy: LocalCopy) -> DataFile:
        return cls(copy.path, copy.name, copy)

    def stamp(self) -> FileStamp:
        if self.remote:
            return self.remote.stamp
        return FileStamp.of(self.path)

    def open(self) -> BinaryIO:
        if self.remote:
            return io.BufferedReader(RemoteStream(self.remote))
        return open(self.path, "rb")

    def local(self) -> DataFile:
        if not self.remote:
            return self
        return DataFile.of_copy(downloaded(self.remote))

    def unpacked(self, compression: Compression) -> DataFile:
        """Its content, on this machine."""
        file = self.local()
        if not compression:
            return file
        return DataFile.of_copy(unpacked(file.path, compression, file.name))

    @property
    def problem(self) -> str:
        """Why it holds only the start of its content, if that is known."""
        return self.copy.problem if self.copy else ""

    @property
    def blamed(self) -> str:
        """For errors in reading, which may lie with a copy and not with the user's file."""
        if not self.copy:
            return self.name
        return f"{self.name} (or its copy {self.path}, which `tfra cache --clear` renews)"


def resolve(files: Files, by_range: bool = False) -> list[DataFile]:
    """Each path, glob or URL in turn, with the matches of a glob sorted.

    Remote files are downloaded, unless they can be read `by_range`.
    """
    names = listed_names(files)
    remotes = iter(files_at(list(filter(_is_remote, names))))
    found: list[DataFile] = []
    for name in names:
        if _is_remote(name):
            found += [
                DataFile(remote.stamp.path, remote.name, remote=remote) for remote in next(remotes)
            ]
        else:
            found += [
                DataFile(absolute(_path_of(match)), str(match)) for match in names_matching(name)
            ]
    if not found:
        raise ValueError("The list of files is empty.")
    return [_readable(file, by_range) for file in found]


def _readable(file: DataFile, by_range: bool) -> DataFile:
    if by_range and file.remote and file.remote.has_ranges:
        return file
    return file.local()


def listed_names(files: Files) -> list[str]:
    if isinstance(files, (set, frozenset)):
        raise TypeError("A set of files has no order that workers agree on. Pass `sorted(files)`.")
    if isinstance(files, (str, bytes, os.PathLike)) or not isinstance(files, Iterable):
        return [_as_text(files)]
    return [_as_text(name) for name in files]


def fetch_heads(files: Iterable[DataFile]) -> None:
    """Side by side, where opening them one after another would wait for each."""
    side_by_side(lambda remote: remote.head, (file.remote for file in files if file.remote))


def absolute(path: str) -> str:
    """Unlike `os.path.abspath`, it knows that `link/..` is not the folder that holds the link."""
    folder, name = os.path.split(path)
    has_dots = os.pardir in folder.split(os.sep)
    if has_dots:
        return os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def _as_text(given: object) -> str:
    if not isinstance(given, (str, bytes, os.PathLike)):
        raise TypeError(f"Expected a path, a glob or a list of them, but got {given!r}.")
    return os.fsdecode(given)


def _is_remote(name: str) -> bool:
    return is_url(name) and not _FILE_URL.match(name)


def _path_of(name: str) -> str:
    if scheme := _FILE_URL.match(name):
        path = name[scheme.end() :]
        if os.path.lexists(path):
            return path
        return os.path.expanduser(urllib.parse.unquote(path))
    if os.path.lexists(name):
        return name
    return os.path.expanduser(name)


def names_matching(given: Name) -> list[MatchedName]:
    """`resolve` takes each of them for one file, and not for a pattern again."""
    name = _as_text(given)
    if _is_remote(name):
        (remotes,) = files_at([name])
        return [MatchedName(remote.url) for remote in remotes]
    path = _path_of(name)
    if _FILE_URL.match(name):
        return [MatchedName(f"file://{absolute(match)}") for match in names_matching(path)]
    if os.path.exists(path):
        _require_plain_file(name, path)
        return [MatchedName(name)]
    if isinstance(name, MatchedName):
        raise FileNotFoundError(f"{name}: no such file.")
    return [matched for match in _globbed(name, path) for matched in names_matching(match)]


def _require_plain_file(name: str, path: str) -> None:
    if os.path.isdir(path):
        examples = " or ".join(repr(os.path.join(name, pattern)) for pattern in _globs_in(path))
        raise IsADirectoryError(f"{name} is a folder. For the files in it, use a glob: {examples}.")
    if not os.path.isfile(path):
        raise OSError(
            f"{name} is a pipe or a device, which has no random access. Save it to a file."
        )


def _globbed(name: str, path: str) -> list[str]:
    found = glob.glob(_as_glob(path), recursive=True)
    # A link may lead nowhere.
    matches = sorted(match for match in found if os.path.exists(match) and not os.path.isdir(match))
    if matches:
        return matches
    problem = "no file matches this pattern" if glob.has_magic(name) else "no such file"
    if not os.path.isabs(path):
        problem += f" (the working folder is {os.getcwd()})"
    raise FileNotFoundError(f"{name}: {problem}.")


def _globs_in(folder: str) -> list[str]:
    """One for each set of shards: TFDS keeps its splits side by side, with JSON files."""
    for below in ("", "*/", "*/*/"):  # a configuration's folder, and a version's
        shards = glob.iglob(f"{below}*-[0-9]*-of-[0-9]*", root_dir=folder)
        if stems := {shard.rsplit("-", 3)[0] for shard in shards}:
            return [f"{glob.escape(stem)}-[0-9]*-of-*" for stem in sorted(stems)]
    return ["*"]


def _as_glob(path: str) -> str:
    """The folders that exist as written are no pattern, even with brackets in their names."""
    folder = os.path.dirname(path)
    while folder and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return glob.escape(folder) + path[len(folder) :]


def by_file(
    indices: np.ndarray, starts: np.ndarray
) -> Iterable[tuple[int, np.ndarray, np.ndarray]]:
    """For each file that `indices` touch: its number, which of them are in it, and their rows."""
    files = np.searchsorted(starts, indices, side="right") - 1
    order = np.argsort(files, kind="stable")
    for which in filter(len, np.split(order, np.flatnonzero(np.diff(files[order])) + 1)):
        file = int(files[which[0]])
        yield file, which, indices[which] - starts[file]


def read_ranges(path: str, offsets: np.ndarray, size: int) -> np.ndarray:
    """`size` bytes at each offset, one row each. Unlike a map, it cannot crash the process."""
    with open(path, "rb", buffering=0) as file:
        descriptor = file.fileno()
        first = int(offsets.min())
        span = int(np.ptp(offsets)) + size
        if size and span <= min(4 * size * len(offsets), 2**30):
            data = os.pread(descriptor, span, first)
            if len(data) == span:
                windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(data, "u1"), size)
                return windows[offsets - first]
        data = b"".join([os.pread(descriptor, size, offset) for offset in offsets.tolist()])
    if len(data) != size * len(offsets):
        raise OSError(f"{path}: the file is cut off.")
    return np.frombuffer(data, np.uint8).reshape(len(offsets), size)
