"""Two parts that `take` and `skip` cut from one shuffle.

Each epoch would move records between them. So they become a split, or else they are refused.
"""

from __future__ import annotations

import dataclasses
import gc
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

from tfra.common.messages import warn
from tfra.compat.building import no_autograph
from tfra.plan.buffer_shuffle import StockRandomness
from tfra.plan.node import Node, derived
from tfra.plan.randomness import DRAWS, Randomness
from tfra.plan.spans import Span
from tfra.plan.stream import FOREIGN, Stream, cardinality, is_step

_KEY_OF_UNSEEDED_SPLITS = 1


@dataclass(frozen=True)
class SplitPart:
    span: Span
    order: Randomness
    cut: weakref.ref[Node]
    has_one_element: bool
    run_by: str | None = None  # the later step with which it is left to tf.data


def note_parts(plan: Node) -> Node:
    """Compares what the plan keeps of each shuffle with what earlier plans kept of it."""
    parts = list(_parts_in(plan))
    pairs = [
        (earlier, part)
        for part in parts
        for earlier in part.order.parts
        if _are_two_parts(earlier, part)
    ]
    for earlier, part in pairs:
        _require_a_split(earlier, part)
    for earlier, part in pairs:
        _make_split(earlier.order, part.order)  # type: ignore[arg-type]
    for part in parts:
        part.order.parts.append(part)
    return plan


def _are_two_parts(earlier: SplitPart, part: SplitPart) -> bool:
    """They are apart, and either fit together or are both in use. If not, one was a trial."""
    if not part.span.is_apart_from(earlier.span):
        return False
    if _crosses_repetitions(earlier, part) and not _have_tf_datas_order(earlier, part):
        return False  # as when a run goes on from a step
    adjoin = earlier.span.stop == part.span.start or part.span.stop == earlier.span.start
    if adjoin and not earlier.has_one_element:
        return True
    if earlier.cut() is not None:
        gc.collect()  # A dataset that was iterated over is part of a cycle.
    return earlier.cut() is not None


def _crosses_repetitions(*parts: SplitPart) -> bool:
    return any(part.span.crosses_repetitions for part in parts)


def _have_tf_datas_order(*parts: SplitPart) -> bool:
    return all(isinstance(part.order, StockRandomness) for part in parts)


def _require_a_split(earlier: SplitPart, part: SplitPart) -> None:
    """Refuses the parts that cannot be made one."""
    if step := earlier.run_by or part.run_by:
        raise ValueError(
            f"`take` and `skip` cut two parts from one shuffle, and tf.data has to run one of "
            f"them, because of `{step}`. So each epoch would move records between them. Call "
            "`tfra.from_dataset` on each part right after its `take` or `skip`, and add the later "
            "steps to the results."
        )
    if earlier.order.kind == DRAWS:
        raise ValueError(
            "`take` and `skip` cut two parts from a dataset whose `filter` or `flat_map` picks or "
            "orders records at random, so each epoch would move records between them. Cut the "
            "parts before that step, or give its draws a seed."
        )
    if not _have_tf_datas_order(earlier, part):
        raise ValueError(
            "`take` and `skip` cut two parts from a dataset that reshuffles, so each epoch "
            "would move records between them, and validation records would be trained on. "
            "Use `train, val = data.split([0.8, 0.2])`, and `shuffle` after it. For parts of "
            "one epoch, cut `data.at_epoch(0)`."
        )
    if _crosses_repetitions(earlier, part):
        raise ValueError(
            "`take` and `skip` cut two parts from a shuffled dataset that repeats, so both would "
            "get the same records. Call `repeat` after them. `make_csv_dataset` repeats unless "
            "it gets `num_epochs=1`."
        )
    assert isinstance(earlier.order, StockRandomness)
    if earlier.order.last_use_read:
        raise ValueError(
            "`take` and `skip` cut two parts from one shuffle, and the other part has been read "
            "past its first epoch, so it has had records of this one. Build the pipeline again, "
            "and make tfra's datasets of both parts before you read either."
        )


def _make_split(earlier: StockRandomness, later: StockRandomness) -> None:
    """Both keep the order of tf.data's first pass for good."""
    key = earlier.key
    if earlier.is_own and earlier.last_use_read is None:
        key = _KEY_OF_UNSEEDED_SPLITS
    elif earlier.is_own:
        warn(
            "One part of this shuffle was read before the other was cut, and the shuffle has no "
            "seed. So each run gets other parts, as in tf.data. For the same parts in every run, "
            "make tfra's datasets of both before you read either."
        )
    split = list(dict.fromkeys([earlier, later, *earlier.split, *later.split]))
    for order in split:
        order.split = split
        order.by_epoch = False
        if key == _KEY_OF_UNSEEDED_SPLITS:  # All workers have it, so `shard` needs no other.
            order.seed = key
    earlier.adopt(key, 0)


def _parts_in(plan: Node) -> Iterator[SplitPart]:
    waiting = [(plan, Span(), plan)]
    seen = set()
    while waiting:
        node, span, cut = waiting.pop()
        if (node, span) in seen or not _has_an_order(node) or cardinality(node) == 0:
            continue
        seen.add((node, span))
        if is_step(node, FOREIGN):
            yield from _parts_within(node)
        if span.is_whole:
            cut = node
        elif is_step(node, FOREIGN):
            _note_foreign_part(node, span)
        elif node.reorders:
            for order in filter(_can_leak, node.random):
                yield SplitPart(span, order, weakref.ref(cut), _count_of(cut) == 1)
        # Below a node that fixes the epoch, nothing reshuffles.
        below = Span() if node.epochs_a_pass is None else node.span_of_children(span)
        waiting += [(child, below, cut) for child in node.children]


def _parts_within(foreign: Node) -> Iterator[SplitPart]:
    assert isinstance(foreign, Stream)
    for cut in foreign.arguments["cuts"]:
        for part in _parts_in(cut):
            yield dataclasses.replace(part, run_by=foreign.label())


def _can_leak(order: Randomness) -> bool:
    return order.by_epoch or (isinstance(order, StockRandomness) and bool(order.split))


@derived
def is_reshuffled_by_tf_data(node: Node) -> bool:
    if isinstance(node, Stream) and "parts" in node.arguments:
        return True
    return any(map(is_reshuffled_by_tf_data, node.children))


@derived
def _has_an_order(node: Node) -> bool:
    return node.reorders or is_reshuffled_by_tf_data(node) or any(map(_has_an_order, node.children))


def _count_of(cut: Node) -> int | None:
    if not isinstance(cut, Stream):
        return cut.length
    return cut.arguments.get("count")


def _note_foreign_part(node: Node, span: Span) -> None:
    """tf.data reshuffles before it. Only a full cache stops that."""
    assert isinstance(node, Stream)
    spans = node.arguments["parts"]
    if any(map(span.is_apart_from, spans)):
        if node.arguments["cache"] is None:
            raise ValueError(
                f"`take` and `skip` cut two parts from `{node.label()}`, before which tf.data "
                "reshuffles, so each epoch would move records between them. Pass "
                "`reshuffle_each_iteration=False` to that `shuffle`."
            )
        for _ in node.arguments["cache"].map(no_autograph(lambda *_: 0)).batch(1024):
            pass
    spans.append(span)
