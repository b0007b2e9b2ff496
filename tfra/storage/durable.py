"""Makes what was written survive a power cut, and says so plainly if it had no room."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def sync(path: Path) -> None:
    """Flushes a closed file, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems keep folders safe by themselves, and refuse to be asked.
        if not (error.errno in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP) and path.is_dir()):
            raise OSError(
                error.errno, f"{path}: cannot flush it to disk ({error.strerror})."
            ) from None
    finally:
        os.close(descriptor)


@contextmanager
def reporting_no_room(name: object) -> Iterator[None]:
    """The system's error names no file, and libhdf5's names a hidden one, in several lines."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        for code in NO_ROOM:
            is_bare = error.args == (code, os.strerror(code))
            if is_bare or f"errno = {code}, error message" in str(error):
                raise OSError(
                    code,
                    f"{name}: cannot write the file ({os.strerror(code)}), so nothing was stored. "
                    "Free some space, or write to another disk.",
                ) from error
        raise
