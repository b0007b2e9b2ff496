"""How much the caches that tfra places may take. What does not fit is computed in each epoch."""

from __future__ import annotations

import shutil
import weakref
from pathlib import Path

from tfra.common import machine
from tfra.common.specs import fixed_bytes
from tfra.plan.node import Node

OF_MEMORY = 0.5
OF_DISK = 0.8
_OVERHEAD_BYTES = 256  # of a tensor, at most


class MemoryShare:
    """What one cache may take of what is left for all. It is free again once this is gone."""

    def __init__(self, plan: Node) -> None:
        left = max(0, int(machine.memory() * OF_MEMORY) - sum(share.bytes for share in _SHARES))
        size = fixed_bytes(plan.spec)
        if size is None:
            self.bytes: int = left * 3 // 4  # Validation data may come next.
        else:
            self.bytes = min(left, (plan.length or 0) * (size + _OVERHEAD_BYTES * len(plan.leaves)))
        _SHARES.add(self)


_SHARES: weakref.WeakSet[MemoryShare] = weakref.WeakSet()


def disk_share(folder: Path, bytes_held: int) -> int:
    return int((shutil.disk_usage(folder).free + bytes_held) * OF_DISK)
