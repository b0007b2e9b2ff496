"""For `explain()`: where the order is less than a new, complete shuffle, why, and the cure."""

from __future__ import annotations

from collections.abc import Iterator

from tfra.plan.buffer_shuffle import BufferShuffle, stock_orders
from tfra.plan.cache import Cache, is_filled
from tfra.plan.counting import last_batches
from tfra.plan.epochs import reorders_by_epoch
from tfra.plan.hints import Noted
from tfra.plan.interleave import Interleave
from tfra.plan.node import Node, split_off_last_steps, walk_down_to
from tfra.plan.select import Select
from tfra.plan.shuffle import Shuffle
from tfra.plan.stream import FOREIGN, Stream, is_step
from tfra.translate.cures import why_only_a_buffer
from tfra.translate.steps import commutes_with_a_shuffle


def weak_orders(plan: Node) -> Iterator[str]:
    # A complete shuffle of records makes up for any order before it.
    unmixed = set(walk_down_to(lambda node: _mixes_records(node, plan), plan))
    for node in walk_down_to(is_filled, plan):
        if node in unmixed:
            yield from _of_order(node, plan)
        if is_step(node, FOREIGN):
            yield f"tf.data runs `{node.label()}` and all before it, so no backup can replay it."
        elif node.is_stream and not any(child.is_stream for child in node.children):
            yield f"From {node.label()} on it is a stream, of which every worker reads everything."


def _mixes_records(node: Node, plan: Node) -> bool:
    """A batch that is batched again is a record, such as a piece of a text."""
    moves_batches = set(last_batches(node)) & set(last_batches(plan))
    return isinstance(node, Shuffle) and node.randomness.by_epoch and not moves_batches


def _of_order(node: Node, plan: Node) -> Iterator[str]:
    is_of_files = isinstance(node, Interleave) and node.random
    is_of_one_name = isinstance(node, Noted) and node.note == "one name"
    if is_of_one_name or (is_of_files and _has_one_file(node)):
        yield "The shuffle of one file's name does nothing. Add `.shuffle()` once it is open."
    elif is_of_files:
        yield "Only the files are shuffled. Add `.shuffle()` once they are open."
    elif isinstance(node, BufferShuffle) or is_step(node, "shuffle"):
        yield _why_a_buffer(node)
    elif isinstance(node, Shuffle) and node.randomness.by_epoch and not _mixes_records(node, plan):
        yield "`shuffle` comes after `batch`, so it moves whole batches. Call it before `batch`."
    elif isinstance(node, Select) and node.arrangement:
        yield "`reshuffle_each_iteration=False` keeps tf.data's one order. Call `shuffle` after it."
    elif isinstance(node, Cache) and reorders_by_epoch(node.child):
        yield "`cache` keeps the first epoch's order for all epochs. Call `shuffle` after it."


def _has_one_file(node: Node) -> bool:
    return isinstance(node, Interleave) and len(node.starts) == 2


def _why_a_buffer(shuffle: Node) -> str:
    if orders := stock_orders(shuffle):
        return (
            f"{shuffle.label()} stays tf.data's buffer, because `{orders[0].reason}` depends on "
            f"its order. If any order will do, call `{orders[0].reason}` on what "
            "`tfra.from_dataset` returns."
        )
    reason, _ = split_off_last_steps(shuffle.children[0], commutes_with_a_shuffle)
    if isinstance(reason, Stream) and reason.in_order:
        return (
            f"{shuffle.label()} stays a buffer, because `{reason.method}` has state, and so runs "
            "in order. For its draws, leave out the seed, or use `tf.random.stateless_*`."
        )
    return f"{shuffle.label()} mixes only a buffer, because {why_only_a_buffer(reason)}."
