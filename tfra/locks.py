"""A lock between processes that leaves no file behind."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Raises `filelock.Timeout` if another process holds the lock and `wait` is false."""
    path.parent.mkdir(parents=True, exist_ok=True)
    holder = os.getpid()
    while True:
        with path.open("a") as opened, FileLock(path, timeout=-1 if wait else 0):
            # The last holder removed the file, and a lock on a file with no name excludes nobody.
            if not (path.exists() and os.path.samestat(os.fstat(opened.fileno()), path.stat())):
                continue
            try:
                yield
                return
            finally:
                if os.getpid() == holder:
                    path.unlink(missing_ok=True)
