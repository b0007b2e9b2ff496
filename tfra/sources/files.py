"""From what users pass as `files` to the files on this machine."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np

from tfra.diskcache.copies import LocalCopy
from tfra.diskcache.remote import downloaded, is_url, urls_matching

Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Files = Name | Iterable[Name]


class DataFile(NamedTuple):
    path: str  # absolute
    name: str  # for messages
    copy: LocalCopy | None = None  # keeps a cached copy from being evicted

    @classmethod
    def of_copy(cls, copy: LocalCopy) -> DataFile:
        return cls(copy.path, copy.name, copy)

    @property
    def blamed(self) -> str:
        """For errors in reading, which may lie with a copy and not with the user's file."""
        cure = "which `tfra cache --clear` renews"
        return f"{self.name} (or its copy {self.path}, {cure})" if self.copy else self.name


def resolve(files: Files) -> list[DataFile]:
    """Each path, glob or URL in turn, with the matches of a glob sorted."""
    if isinstance(files, (set, frozenset)):
        raise TypeError("A set of files has no order that workers agree on. Pass `sorted(files)`.")
    single = isinstance(files, (str, bytes, os.PathLike)) or not isinstance(files, Iterable)
    names: Any = [files] if single else files
    found = [file for name in names for file in _expand(name)]
    if not found:
        raise ValueError("The list of files is empty.")
    return found


def absolute(path: str) -> str:
    """Unlike `os.path.abspath`, it knows that `link/..` is not the folder that holds the link."""
    folder, name = os.path.split(path)
    has_dots = os.pardir in folder.split(os.sep)
    return os.path.join(os.path.realpath(folder), name) if has_dots else os.path.abspath(path)


def _expand(given: object) -> list[DataFile]:
    if not isinstance(given, (str, bytes, os.PathLike)):
        raise TypeError(f"Expected a path, a glob or a list of them, but got {given!r}.")
    if is_url(name := os.fsdecode(given)):
        return [DataFile.of_copy(copy) for copy in downloaded(name)]
    return [
        DataFile(absolute(os.path.expanduser(each) if not os.path.lexists(each) else each), each)
        for each in names_matching(name)
    ]


def names_matching(given: Name) -> list[str]:
    if is_url(name := os.fsdecode(given)):
        return urls_matching(name)
    path = name if os.path.lexists(name) else os.path.expanduser(name)
    if os.path.isdir(path):
        example = os.path.join(name, "*")
        raise IsADirectoryError(
            f"{name} is a folder. For the files in it, use a glob: {example!r}."
        )
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(
            f"{name} is a pipe or a device, which has no random access. Save it to a file."
        )
    if os.path.exists(path):
        return [name]
    matches = sorted(filterfalse(os.path.isdir, glob.glob(_as_glob(path), recursive=True)))
    matches = list(filter(os.path.exists, matches))  # A link may lead nowhere.
    if not matches:
        problem = "no file matches this pattern" if glob.has_magic(name) else "no such file"
        place = "" if os.path.isabs(path) else f" (the working folder is {os.getcwd()})"
        raise FileNotFoundError(f"{name}: {problem}{place}.")
    return [each for match in matches for each in names_matching(match)]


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
        first, span = int(offsets.min()), int(np.ptp(offsets)) + size
        if size and span <= min(4 * size * len(offsets), 2**30):
            data = os.pread(descriptor, span, first)
            if len(data) == span:
                windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(data, "u1"), size)
                return windows[offsets - first]
        data = b"".join([os.pread(descriptor, size, offset) for offset in offsets.tolist()])
    if len(data) != size * len(offsets):
        raise OSError(f"{path}: the file is cut off.")
    return np.frombuffer(data, np.uint8).reshape(len(offsets), size)
