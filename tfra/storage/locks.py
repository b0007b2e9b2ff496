"""A lock between processes that leaves no file behind."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REFUSALS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # 524: the kernel's own ENOTSUPP


class NoLocksError(OSError):
    """The file system has none."""


@contextmanager
def explaining_refusal(path: Path, cure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in REFUSALS:
            raise
        message = f"{path}: the file system refuses locks ({error.strerror}). {cure}"
        raise NoLocksError(error.errno, message) from None


@contextmanager
def locked(path: Path, *, wait: bool, cure: str = "") -> Iterator[None]:
    """Raises BlockingIOError if another holds the lock and `wait` is false."""
    path.parent.mkdir(parents=True, exist_ok=True)
    holder = os.getpid()
    while True:
        with path.open("a") as opened:
            try:
                with explaining_refusal(path.parent, cure):
                    fcntl.flock(opened, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except NoLocksError:
                path.unlink(missing_ok=True)
                raise
            # The last holder removed the file, and a lock on a file with no name excludes nobody.
            if not (path.exists() and os.path.samestat(os.fstat(opened.fileno()), path.stat())):
                continue
            try:
                yield
                return
            finally:
                if os.getpid() == holder:
                    path.unlink(missing_ok=True)
                    fcntl.flock(opened, fcntl.LOCK_UN)  # which a forked child would keep
