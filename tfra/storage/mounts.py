"""Tells network file systems from local disks."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Iterable

import psutil

_NETWORK = {"afs", "beegfs", "ceph", "cifs", "dvs", "fuse", "gpfs", "lustre", "nfs", "nfs4"}
_NETWORK |= {"panfs", "pvfs2", "smb3", "smbfs", "wekafs"}
_LOCAL_FUSE = ("fuse.fuse-overlayfs", "fuse.mergerfs", "fuse.gocryptfs")
_TABLE_LIFE_NS = 10**8  # so that a plan of a thousand sources reads it only a few times


def network_kind(paths: Iterable[str | os.PathLike[str]]) -> str | None:
    """The type of the first network file system that holds one of them."""
    kinds = _kinds_by_mount_point(time.monotonic_ns() // _TABLE_LIFE_NS)
    for folder in {os.path.realpath(path) for path in paths}:
        while folder not in kinds and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        kind = kinds.get(folder, "")
        if kind.partition(".")[0] in _NETWORK and kind not in _LOCAL_FUSE:
            return kind
    return None


@functools.lru_cache(1)
def _kinds_by_mount_point(_period: int) -> dict[str, str]:
    return {
        partition.mountpoint: partition.fstype for partition in psutil.disk_partitions(all=True)
    }
