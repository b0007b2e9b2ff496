"""Version 1 of the fingerprint, which backups of release 0.1 hold. It is frozen."""

from __future__ import annotations

import math
import re

import numpy as np
import tensorflow as tf

from tfra.execute.fingerprint import Line, in_words, sample_of
from tfra.plan.node import Identity, Node
from tfra.plan.source import Source
from tfra.sources.access import Access
from tfra.sources.columns import ColumnType
from tfra.sources.digests import digest_tensors
from tfra.sources.file_reader import FileReader
from tfra.sources.memory import MemoryReader
from tfra.sources.reader import Reader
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
        node = waiting.pop()
        waiting += node.children
        if identity := node.identity():
            lines.append(_line_of(node, identity))
    return lines[::-1]


def _line_of(node: Node, identity: Identity) -> str:
    fields = {name: in_words(name, value) for name, value in identity.fields.items()}
    fields["kind"] = identity.kind
    fields["one_order"] = ", one order" if fields.get("one_order") else ""
    fields["content"] = _content(node.reader) if isinstance(node, Source) else ""
    if "shares" in fields:
        return _DRAW.format(**fields)
    return _LINES.get(identity.kind, identity.kind).format(**fields)


def parsed_line_1(text: str) -> Line:
    """By the template that it was made from. Any other line has no fields."""
    for kind, template in _LINES.items():
        literal = re.escape(template.replace("{kind}", kind))
        if fields := re.fullmatch(re.sub(r"\\{(\w+)\\}", r"(?P<\1>.*?)", literal), text):
            return Line(kind, fields.groupdict())
    return Line(text, {})


def _content(reader: Reader) -> str:
    if isinstance(reader, MemoryReader):
        return digest_tensors(reader.tensors)
    if not isinstance(reader, FileReader):
        return ""
    if isinstance(reader, TFRecordReader):
        size = reader.stored_bytes // max(1, reader.length)
    else:
        size = sum(map(_guessed_bytes, reader.columns))
    sample = tf.constant(sample_of(reader.length, max(1, size), reader.starts), tf.int64)
    return digest_tensors((reader.starts, reader.read_plan(Access(records=0)).read_tensors(sample)))


def _guessed_bytes(column: ColumnType) -> int:
    value = np.dtype(column.dtype).itemsize if column.kind == "numbers" else 4096
    return value * math.prod(64 if size is None else size for size in column.shape)
