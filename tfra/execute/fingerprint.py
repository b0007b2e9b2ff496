"""A plan as the lines that backups store and workers compare. docs/formats.md defines them.

Nothing that decides these lines may change without a new VERSION, and every older one must stay.
"""

from __future__ import annotations

import dataclasses
import hashlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.specs import describe_spec
from tfra.execute.routes import visits
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Node, walk
from tfra.plan.patches import Patches
from tfra.plan.randomness import Randomness
from tfra.plan.select import Select
from tfra.plan.source import Source
from tfra.sources.digests import digest_tensors
from tfra.sources.file_reader import FileReader
from tfra.sources.memory import MemoryReader

VERSION = 4
"""It rises with each release that corrects a result. Versions 2 to 4 write a node alike."""

_WHOLE_BYTES, _SAMPLE_BYTES = 4 << 20, 64 << 20
_CONTENT: weakref.WeakKeyDictionary[Node, str] = weakref.WeakKeyDictionary()


def fingerprint(plan: Node) -> list[str]:
    """A line for each node, after those of its children."""
    # What lies below `select` or `patches` is sampled through it, so that no more is read.
    picks = (Select, Patches)
    sampled = set(walk(plan, below=lambda each: () if isinstance(each, picks) else each.children))
    lines: list[str] = []
    numbers: dict[Node, int] = {}
    for node in walk(plan):
        if not (identity := node.identity()):
            numbers[node] = numbers[node.children[0]]
            continue
        fields = {name: in_words(name, value) for name, value in identity.fields.items()}
        in_memory = isinstance(node, Source) and isinstance(node.reader, MemoryReader)
        if in_memory or (node in sampled and isinstance(node, (Source, *picks))):
            fields["content"] = _content(node)
        if (back := [len(lines) - numbers[child] for child in node.children]) not in ([], [1]):
            fields["lines_back"] = back
        shown = (f"{name}={value}" for name, value in fields.items() if value is not False)
        numbers[node] = len(lines)
        lines.append(f"{identity.kind}({', '.join(shown)})")
    return lines


def in_words(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return hashlib.blake2b(np.ascontiguousarray(value).data, digest_size=6).hexdigest()
    return describe_spec(value) if name in ("spec", "to") else value


def sample_of(length: int, record_bytes: int, starts: np.ndarray) -> np.ndarray:
    """All of a little data, or else records from all over, and those at `starts`."""
    if length * record_bytes <= _WHOLE_BYTES:
        return np.arange(length)
    sample = np.union1d(_spread(length, 64), starts[starts < length][:1024])
    return sample[:: 1 + len(sample) * record_bytes // _SAMPLE_BYTES]


def _spread(length: int, count: int) -> np.ndarray:
    return np.unique([(length - 1) * i // (count - 1) for i in range(count)])


def _content(node: Node) -> str:
    """Of records, not of paths or times, so that it survives a move or a copy."""
    if node not in _CONTENT:
        reader = getattr(node, "reader", None)
        if isinstance(reader, MemoryReader):
            _CONTENT[node] = digest_tensors(reader.tensors)
        else:
            _CONTENT[node] = _digest_of_files(node, getattr(reader, "starts", None))
    return _CONTENT[node]


def _digest_of_files(node: Node, starts: np.ndarray | None) -> str:
    digest = hashlib.sha256(b"" if starts is None else starts.tobytes())
    if length := node.length:
        first_look = _spread(length, 4)
        size = sum(map(len, _stored_bytes(node, first_look))) // len(first_look)
        sample = sample_of(
            length, max(1, size), _spread(length, 1024) if starts is None else starts
        )
        for piece in _stored_bytes(node, sample):
            digest.update(piece)
    return digest.hexdigest()[:12]


@dataclasses.dataclass(frozen=True)
class _SameEverywhere(Arithmetic):
    def key(self, randomness: Randomness) -> int:
        return 0 if randomness.seed is None else randomness.first_key


def _stored_bytes(node: Node, positions: np.ndarray) -> Iterator[bytes]:
    for visit in visits(node, Request.at(positions), _SameEverywhere(peeking=True), True):
        if isinstance(visit.node, Source) and isinstance(visit.node.reader, FileReader):
            (indices,) = visit.node.arguments(visit.asked, visit.xp)
            yield from _readable_bytes(visit.node.reader, indices)


def _readable_bytes(reader: FileReader, indices: np.ndarray) -> Iterator[bytes]:
    """A damaged record is for training to report, which may skip it or never come to it."""
    try:
        rows = reader.read(indices)
    except (tf.errors.DataLossError, OSError, RuntimeError):
        for half in np.array_split(indices, 2) if len(indices) > 1 else ():
            yield from _readable_bytes(reader, half)
    else:
        for leaf in rows:
            yield from _bytes_of(leaf)


def _bytes_of(value: Any) -> Iterator[bytes]:
    if isinstance(value, tf.RaggedTensor):
        value = np.asarray(value.numpy())
    if not isinstance(value, np.ndarray):
        yield value
    elif value.dtype != object:
        yield value.tobytes()
    else:
        for item in value.flat:
            yield from (*_bytes_of(item), b",")
