"""A FUSE file system that shows a folder, and takes 2 ms for each request to it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_DELAY_SECONDS = 0.002


@contextlib.contextmanager
def mounted(folder: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as point:
        server = subprocess.Popen([sys.executable, "-m", "benchmarks.slow_mount", folder, point])
        try:
            while not os.path.ismount(point):
                if server.poll() is not None:
                    raise OSError("FUSE does not mount here")
                time.sleep(0.05)
            yield Path(point)
        finally:
            subprocess.run(["fusermount", "-uz", point], timeout=30)
            server.kill()
            server.wait(30)


def _serve(folder: str, point: str) -> None:
    import mfusepy

    class Slow(mfusepy.Operations):
        use_ns = True

        def getattr(self, path: str, fh: Any = None) -> dict[str, int]:
            time.sleep(_DELAY_SECONDS)
            status = os.stat(folder + path)
            times = {f"st_{x}time": getattr(status, f"st_{x}time_ns") for x in "amc"}
            return times | {x: getattr(status, x) for x in ("st_mode", "st_nlink", "st_size")}

        def open(self, path: str, flags: int) -> int:
            time.sleep(_DELAY_SECONDS)
            return os.open(folder + path, os.O_RDONLY)

        def read(self, path: str, size: int, offset: int, fh: int) -> bytes:
            time.sleep(_DELAY_SECONDS)
            return os.pread(fh, size, offset)

        def release(self, path: str, fh: int) -> int:
            os.close(fh)
            return 0

    mfusepy.FUSE(Slow(), point, foreground=True, ro=True, kernel_cache=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
