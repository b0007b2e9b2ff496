"""A plan as the lines that backups store and workers compare. docs/formats.md defines them.

Nothing that decides these lines may change without a new VERSION, and every older one must stay.
"""

from __future__ import annotations

import dataclasses
import hashlib
import re
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.common.specs import describe_spec
from tfra.common.types import Leaf
from tfra.execute.routes import route
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Node, walk, walk_down_to
from tfra.plan.patches import Patches
from tfra.plan.randomness import Randomness
from tfra.plan.select import Select
from tfra.plan.source import Source
from tfra.plan.stream import Stream
from tfra.sources.digests import digest_tensors
from tfra.sources.file_reader import FileReader
from tfra.sources.memory import MemoryReader

VERSION = 4
"""It rises with each release that corrects a result."""

_FIRST_WITHOUT_MADE_UP_ORDERS = 4

_WHOLE_BYTES = 4 << 20
_SAMPLE_BYTES = 64 << 20
_CONTENT: weakref.WeakKeyDictionary[Node, dict[bool, str]] = weakref.WeakKeyDictionary()


class Line(NamedTuple):
    """A line of a fingerprint, taken apart again."""

    kind: str
    fields: dict[str, str]

    def with_fields(self, changed: dict[str, str]) -> Line:
        return Line(self.kind, self.fields | changed)


def parsed_line(text: str) -> Line:
    kind, _, rest = text.removesuffix(")").partition("(")
    # A value may have commas, but never an equals sign.
    pairs = (field.partition("=") for field in re.split(r", (?=\w+=)", rest) if field)
    return Line(kind, {name: value for name, _, value in pairs})


def fingerprint(plan: Node, version: int = VERSION) -> list[str]:
    """A line for each node, after those of its children."""
    return _lines(plan, as_given=version < _FIRST_WITHOUT_MADE_UP_ORDERS)


def exact_fingerprint(plan: Node) -> list[str]:
    """With the seeds and the orders that the plan was made with."""
    return _lines(plan, as_given=True)


def _lines(plan: Node, as_given: bool) -> list[str]:
    def is_sampled_through(node: Node) -> bool:
        """What lies below such a node is sampled through it, so that no more is read."""
        if isinstance(node, Select):
            return as_given or node.arrangement is None
        return isinstance(node, Patches)

    sampled = set(walk_down_to(is_sampled_through, plan))

    def has_content(node: Node) -> bool:
        if isinstance(node, Source):
            return node in sampled or isinstance(node.reader, MemoryReader)
        return node in sampled and is_sampled_through(node)

    lines: list[str] = []
    line_numbers: dict[Node, int] = {}
    for node in walk(plan):
        identity = node.identity()
        if identity is None:
            line_numbers[node] = line_numbers[node.children[0]]
            continue
        if as_given:
            given = identity.fields
        else:
            given = _without_made_up_orders(node, identity.fields)
        fields = {name: in_words(name, value) for name, value in given.items()}
        if has_content(node):
            fields["content"] = _content(node, as_given)
        lines_back = [len(lines) - line_numbers[child] for child in node.children]
        if lines_back not in ([], [1]):
            fields["lines_back"] = lines_back
        shown = (f"{name}={value}" for name, value in fields.items() if value is not False)
        line_numbers[node] = len(lines)
        lines.append(f"{identity.kind}({', '.join(shown)})")
    return lines


def _without_made_up_orders(node: Node, fields: dict[str, Any]) -> dict[str, Any]:
    """And with the seeds that decide which records come, and that no process can take on."""
    if isinstance(node, Stream) and node.inner_seeds:
        fields = fields | {"inner_seeds": node.inner_seeds}
    if isinstance(node, Stream) and node.inner_orders:
        fields = fields | {"inner_orders": list(node.inner_orders)}
    if node.arrangement or any(order.is_translated for order in node.random):
        made_up = "seed", "seeds", "positions"
        return {name: value for name, value in fields.items() if name not in made_up}
    return fields


def in_words(name: str, value: object) -> object:
    if isinstance(value, np.ndarray):
        return hashlib.blake2b(np.ascontiguousarray(value).data, digest_size=6).hexdigest()
    if name not in ("spec", "to"):
        return value
    return describe_spec(value)


def sample_of(length: int, record_bytes: int, starts: np.ndarray) -> np.ndarray:
    """All of a little data, or else records from all over, and those at `starts`."""
    if length * record_bytes <= _WHOLE_BYTES:
        return np.arange(length)
    sample = np.union1d(_spread(length, 64), starts[starts < length][:1024])
    return sample[:: 1 + len(sample) * record_bytes // _SAMPLE_BYTES]


def _spread(length: int, count: int) -> np.ndarray:
    return np.unique([(length - 1) * i // (count - 1) for i in range(count)])


def _content(node: Node, as_given: bool) -> str:
    """Of records, not of paths or times, so that it survives a move or a copy."""
    known = _CONTENT.setdefault(node, {})
    if as_given not in known:
        known[as_given] = _digest_of_records(node, as_given)
    return known[as_given]


def _digest_of_records(node: Node, as_given: bool) -> str:
    arithmetic = _SameEverywhere(as_given=as_given)
    if not isinstance(node, Source):
        return _digest_of_files(node, None, arithmetic)
    if not isinstance(node.reader, MemoryReader):
        return _digest_of_files(node, getattr(node.reader, "starts", None), arithmetic)
    listing = node.sorted_by
    if listing is None and not as_given:
        listing = node.arrangement
    return digest_tensors(node.reader.tensors, listing.rows_by_name.values if listing else None)


def _digest_of_files(node: Node, starts: np.ndarray | None, arithmetic: Arithmetic) -> str:
    digest = hashlib.sha256(b"" if starts is None else starts.tobytes())
    if length := node.length:
        few = _spread(length, 4)
        record_bytes = sum(map(len, _stored_bytes(node, few, arithmetic))) // len(few)
        if starts is None:
            starts = _spread(length, 1024)
        sample = sample_of(length, max(1, record_bytes), starts)
        for piece in _stored_bytes(node, sample, arithmetic):
            digest.update(piece)
    return digest.hexdigest()[:12]


@dataclasses.dataclass(frozen=True)
class _SameEverywhere(Arithmetic):
    peeking: bool = True
    as_given: bool = False

    def key(self, randomness: Randomness) -> int:
        if randomness.seed is None or (randomness.is_translated and not self.as_given):
            return 0
        return randomness.first_key


def _stored_bytes(node: Node, positions: np.ndarray, arithmetic: Arithmetic) -> Iterator[bytes]:
    for routed in route(node, Request.at(positions), arithmetic, past_caches=True):
        if isinstance(routed.node, Source) and isinstance(routed.node.reader, FileReader):
            (indices,) = routed.node.arguments(routed.asked, routed.arithmetic)
            yield from _readable_bytes(routed.node.reader, indices)


def _readable_bytes(reader: FileReader, indices: np.ndarray) -> Iterator[bytes]:
    """A damaged record is for training to report, which may skip it or never come to it."""
    try:
        rows = reader.read(indices)
    except (tf.errors.DataLossError, OSError, RuntimeError):
        if len(indices) > 1:
            for half in np.array_split(indices, 2):
                yield from _readable_bytes(reader, half)
    else:
        for leaf in rows:
            yield from _bytes_of(leaf)


def _bytes_of(value: Leaf) -> Iterator[bytes]:
    if isinstance(value, tf.RaggedTensor):
        value = np.asarray(value.numpy())
    if not isinstance(value, np.ndarray):
        yield value
    elif value.dtype != object:
        yield value.tobytes()
    else:
        for item in value.flat:
            yield from (*_bytes_of(item), b",")
