"""Version 1 of the fingerprint, which backups of release 0.1 hold. It is frozen."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from tfra.execute.fingerprint import in_words, sample_of
from tfra.plan.node import Node
from tfra.plan.source import Source
from tfra.sources.access import Access
from tfra.sources.columns import ColumnType
from tfra.sources.digests import digest_tensors
from tfra.sources.file_reader import FileReader
from tfra.sources.memory import MemoryReader
from tfra.sources.tfrecord import TFRecordReader

_DRAW = "{kind}(seed={seed}, {records} records, labels {labels}, shares {shares})"
_LINES = {
    "files": "files: {records} records of {spec} in {files} files, content {content}",
    "arrays": "arrays: {records} records of {spec}, content {content}",
    "items": "{type}: {records} items of {spec}",
    "at_epoch": "at_epoch({k})",
    "concatenate": "concatenate({datasets} datasets)",
    "map": "map to {to}",
    "mix": "mix({quotas} an epoch, seed={seed})",
    "part": "part [{start}:{stop}]",
    "random_map": "random_map(seed={seed}) to {to}",
    "select": "select({count} positions, digest {positions})",
    "shard": "shard({num_shards}, {index}, drop_remainder={drop_remainder})",
    "sliding_windows": "sliding_windows({size}, shift={shift}, stride={stride})",
    "zip": "zip({datasets} datasets)",
    **dict.fromkeys(["take", "skip", "repeat"], "{kind}({count})"),
    **dict.fromkeys(["shuffle", "split"], "{kind}(seed={seed}{one_order})"),
    **dict.fromkeys(
        ["batch", "padded_batch", "ragged_batch"], "{kind}({size}, drop_remainder={drop_remainder})"
    ),
}


def fingerprint_1(plan: Node, most: int) -> list[str]:
    """A shared node comes once for each use, so it stops soon after `most` lines."""
    lines: list[str] = []
    waiting = [plan]
    while waiting and len(lines) <= most:
        waiting += (node := waiting.pop()).children
        if identity := node.identity():
            kind, fields = identity.kind, {k: in_words(k, v) for k, v in identity.fields.items()}
            fields |= {"kind": kind, "one_order": ", one order" if fields.get("one_order") else ""}
            reader = node.reader if isinstance(node, Source) else None
            line = _DRAW if "shares" in fields else _LINES.get(kind, kind)
            lines.append(line.format(**fields, content=_content(reader)))
    return lines[::-1]


def _content(reader: object) -> str:
    if not isinstance(reader, FileReader):
        return digest_tensors(reader.tensors) if isinstance(reader, MemoryReader) else ""
    if isinstance(reader, TFRecordReader):
        size = reader.stored_bytes // max(1, reader.length)
    else:
        size = sum(map(_guessed_bytes, reader.columns))
    sample = tf.constant(sample_of(reader.length, max(1, size), reader.starts), tf.int64)
    return digest_tensors((reader.starts, reader.read_plan(Access(records=0)).read_tensors(sample)))


def _guessed_bytes(column: ColumnType) -> int:
    value = np.dtype(column.dtype).itemsize if column.kind == "numbers" else 4096
    return value * math.prod(64 if size is None else size for size in column.shape)
