"""Tell whether a file is still the one that was indexed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

REMOTE = "remote:"


class FileStamp(NamedTuple):
    """A file's absolute path, and what changes when it is truncated, rewritten or replaced."""

    path: str
    size: int
    inode: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, path: str) -> FileStamp:
        status = os.stat(path)
        times = status.st_mtime_ns, status.st_ctime_ns
        return cls(os.path.abspath(path), status.st_size, status.st_ino, *times)

    @property
    def is_remote(self) -> bool:
        """Then `path` stands for one version of a URL, which each request checks."""
        return self.path.startswith(REMOTE)

    def is_current(self, *, strictly: bool = False) -> bool:
        """`chmod` moves the ctime and a FUSE mount the inode, but only another file moves both.

        `strictly` insists on the ctime, which alone shows a rewrite that put the mtime back.
        """
        if self.is_remote:
            return True
        try:
            now = FileStamp.of(self.path)
        except OSError:
            return False
        same_file = now.ctime_ns == self.ctime_ns or (now.inode == self.inode and not strictly)
        return same_file and (now.size, now.mtime_ns) == (self.size, self.mtime_ns)

    def check(self, name: str = "") -> None:
        if not self.is_current():
            raise OSError(
                f"{name or self.path}: the file was changed, moved or deleted after the dataset "
                "was made. Make the dataset again."
            )

    @contextmanager
    def unchanged(self, name: str = "") -> Iterator[None]:
        """Check after reading, when any change shows, and in place of whatever error it caused."""
        try:
            yield
        finally:
            self.check(name)
