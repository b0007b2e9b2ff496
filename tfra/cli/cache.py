"""`tfra cache`."""

from __future__ import annotations

import argparse
import time

from tfra.cli.printing import print_table
from tfra.common.messages import byte_size
from tfra.storage.diskcache.entries import cache_root
from tfra.storage.diskcache.space import Usage, cap_bytes, usage


def run(options: argparse.Namespace) -> int:
    root = cache_root()
    if options.clear:
        removed = [item.size for item in usage(root) if item.entry.remove()]
        print(f"Removed {byte_size(sum(removed))}.")
    entries = usage(root)
    print(f"{root}: {byte_size(sum(item.size for item in entries))} of {byte_size(cap_bytes())}")
    if entries:
        print_table([("kind", "size", "last used", "made from"), *map(_row, reversed(entries))])
    return 0


def _row(item: Usage) -> tuple[str, ...]:
    last_used = time.strftime("%Y-%m-%d %H:%M", time.localtime(item.last_used))
    use = "in use" if item.entry.in_use() else last_used
    return item.entry.kind, byte_size(item.size), use, item.entry.origin()
