"""Refuses the pipelines that would leak, or pair, the wrong records."""

from __future__ import annotations

import gc
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any

from tfra.execute.fingerprint import in_words
from tfra.plan.batch import Batch
from tfra.plan.block_shuffle import BlockShuffle
from tfra.plan.epochs import FromEpoch
from tfra.plan.node import Node, walk
from tfra.plan.patches import Patches
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import Slice
from tfra.plan.source import sources_in
from tfra.plan.stream import Stream, is_step
from tfra.plan.windows import Windows

_TINY = 2.0**-30  # for an unknown share, since spans that are apart stay so


def without_overlap(cut: Node) -> Node:
    """A `take` or a `skip`, unless an earlier one kept another part of an order that changes."""
    spans: dict[Node, tuple[float, float]] = {cut: (0, math.inf)}
    for node in reversed(walk(cut, below=in_the_same_pass)):
        start, stop = spans[node][0], min(spans[node][1], node.length or math.inf)
        for order in node.random if node.reorders and node.length != 0 else ():
            if order.by_epoch and start < stop:
                _note(order.cuts, cut, start, stop)
        for child in in_the_same_pass(node):
            spans[child] = _span_below(node, start, stop)
    return cut


def in_the_same_pass(node: Node) -> tuple[Node, ...]:
    """What is repeated, or fixed to one epoch, is not being split."""
    return node.children if node.epochs_a_pass == 1 and node.length != 0 else ()


def _span_below(node: Node, start: float, stop: float) -> tuple[float, float]:
    """Roughly, where a stream's steps drop or add elements."""
    scale, offset = 1.0, 0
    if isinstance(node, Slice):
        scale, offset = node.step, node.start - node.start % node.step
    elif isinstance(node, (Batch, Windows)):
        scale = node.size if isinstance(node, Batch) else node.shift
    elif isinstance(node, Patches):
        return start / node.tiling.total, stop / node.tiling.total
    elif is_step(node, "unbatch", "rebatch", "flat_map", "interleave"):
        scale = 1 / node.children[0].size if isinstance(node.children[0], Batch) else _TINY
    elif isinstance(node, Stream):
        scale = node.arguments["batch_size"] if is_step(node, "batch", "padded_batch") else 1
        offset = node.arguments["count"] if is_step(node, "skip") else 0
        stop = min(stop, node.arguments["count"]) if is_step(node, "take") else stop
    return start * scale + offset, stop * scale + offset


def _note(cuts: dict[Any, Any], cut: Node, start: float, stop: float) -> None:
    for (first, end), (other, was_a_look) in cuts.items():
        # One that is gone was only a look at the data, unless this one goes on where it ended.
        continues = (end == start or stop == first) and not was_a_look
        if (end <= start or stop <= first) and (continues or _is_in_use(other)):
            raise ValueError(
                "`take` and `skip` cut two parts from a dataset that reshuffles, so each epoch "
                "would move records between them, and validation records would be trained on. "
                "Use `train, val = data.split([0.8, 0.2])`, and `shuffle` after it. For parts of "
                "one epoch, cut `data.at_epoch(0)`."
            )
    count = cut.arguments.get("count") if isinstance(cut, Stream) else cut.length
    cuts[start, stop] = weakref.ref(cut), count == 1


def _is_in_use(cut: weakref.ref[Node]) -> bool:
    if cut():
        gc.collect()  # A dataset that was iterated over is part of a cycle.
    return cut() is not None


def require_pairing(inputs: Sequence[Node]) -> None:
    """Of a `zip`. Seeds that differ say that its inputs are meant to be unrelated."""
    kinds = {(_orders(plan), _source_lengths(plan)): plan for plan in inputs if _has_data(plan)}
    for (first, sizes), (second, other_sizes) in itertools.combinations(kinds, 2):
        if first != second and not _are_unrelated(first, second, sizes == other_sizes):
            raise ValueError(
                "The inputs of `zip` come in different random orders, so it would pair unrelated "
                "records. Call `zip` first, and `shuffle` or `split` after it. If they are meant "
                "to be unrelated, give each a `shuffle` with a seed of its own."
            )
    numberings = {_natural_orders(plan): plan for plan in inputs if _has_data(plan)}
    for plan in numberings.values() if len(numberings) > 1 else ():
        require_numeric_order(plan, "`zip`")


Orders = frozenset[tuple[Any, int | None, bool, str]]
"""For each: its seed, its length, whether it is a shuffle by epoch, and all that decides it."""


def _orders(plan: Node) -> Orders:
    found = set()
    for node in walk(plan):
        if node.reorders and node.children and not isinstance(node, FromEpoch):
            kind, fields = node.identity() or ("", {})
            words = [kind, *(in_words(*each) for each in fields.items() if each[0] != "to")]
            for order in node.random:
                shuffles = isinstance(node, (Shuffle, BlockShuffle, Stream)) and order.by_epoch
                found.add((order.seed, node.length, shuffles, f"{order.key} {words}"))
    return frozenset(found)


def _are_unrelated(first: Orders, second: Orders, of_equal_sources: bool) -> bool:
    if not (first and second):
        return not (of_equal_sources or any(shuffles for _, _, shuffles, _ in first | second))
    own, other = (
        {(seed, None if of_equal_sources else length) for seed, length, _, _ in side}
        for side in (first - second, second - first)
    )
    return own.isdisjoint(other) and all(seed is not None for seed, _ in own | other)


def _has_data(plan: Node) -> bool:
    """Not so a counter or a constant, which goes with any order."""
    sources = sources_in(plan)
    is_data = (each.reader.kind != "range" and each.length > 1 for each in sources)
    return any(is_data) or not sources or bool(_orders(plan))


def _source_lengths(plan: Node) -> frozenset[int]:
    return frozenset(each.length for each in sources_in(plan))


def _natural_orders(plan: Node) -> frozenset[tuple[int, ...]]:
    return frozenset(each.natural_order for each in sources_in(plan))


def require_numeric_order(plan: Node, what: str) -> None:
    """For a step that relies on which records are neighbours, or on their positions."""
    for source in sources_in(plan):
        if places := source.natural_order:
            files = source.reader.names().files
            at = next(at for at, place in enumerate(places) if at != place)
            raise ValueError(
                f"{what} relies on the order of the files, and a glob sorts them as text, so "
                f"{files[at]} comes before {files[places[at]]}. Pass a list in the order that you "
                "mean, such as `natsort.natsorted(glob.glob(pattern))`."
            )
