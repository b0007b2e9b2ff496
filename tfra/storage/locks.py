"""A lock between processes that leaves no file behind."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

REFUSALS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # 524: the kernel's own ENOTSUPP
_LEAVES_ITS_FILE = filelock.FileLock is filelock.UnixFileLock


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
    with explaining_refusal(path.parent, cure):
        lock = _acquire(path, wait)
    try:
        yield
    finally:
        if os.getpid() == holder:  # and not a forked child
            if _LEAVES_ITS_FILE:
                path.unlink(missing_ok=True)
            lock.release()


def _acquire(path: Path, wait: bool) -> filelock.BaseFileLock:
    # A soft lock, the fallback where the file system has none, can outlive a killed process.
    opened: list[int] = []
    on_acquired = opened.append if _LEAVES_ITS_FILE else None
    lock = filelock.FileLock(
        path, thread_local=False, fallback_to_soft=False, on_acquired=on_acquired
    )
    try:
        lock.acquire(blocking=wait, poll_interval=0.01)
    except filelock.Timeout:
        raise BlockingIOError(errno.EAGAIN, f"{path} is locked") from None
    except OSError as error:
        if error.errno in REFUSALS:
            path.unlink(missing_ok=True)
        raise
    # filelock notices a file that the last holder removed, but NFS only renames an open one.
    with suppress(FileNotFoundError):
        if not opened or os.path.samestat(os.fstat(opened[0]), path.stat()):
            return lock
    lock.release()
    return _acquire(path, wait)
