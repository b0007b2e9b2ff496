"""Refuses a pipeline that would pair unrelated records, or take the wrong ones for neighbours."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tfra.execute.fingerprint import in_words
from tfra.plan.block_shuffle import BlockShuffle
from tfra.plan.buffer_shuffle import BufferShuffle
from tfra.plan.epochs import FromEpoch, counted_nodes
from tfra.plan.node import Node, derived, walk
from tfra.plan.randomness import Seed
from tfra.plan.shuffle import Shuffle
from tfra.plan.source import sources_in
from tfra.plan.stream import Stream

_DIFFERENT_ORDERS = (
    "The inputs of `zip` come in different random orders, so it would pair unrelated records. "
    "Call `zip` first, and `shuffle` or `split` after it. If they are meant to be unrelated, give "
    "each a `shuffle` with a seed of its own."
)


class _Order(NamedTuple):
    """A random step, as far as pairing goes."""

    seed: Seed
    length: int | None
    reshuffles: bool
    description: str  # all that decides it


def require_pairing(inputs: Sequence[Node]) -> None:
    """The inputs of a `zip` must have one order, unless seeds say that they are unrelated."""
    with_data = [plan for plan in inputs if _has_data(plan)]
    kinds = dict.fromkeys((_orders(plan), _source_lengths(plan)) for plan in with_data)
    for (first, sizes), (second, other_sizes) in itertools.combinations(kinds, 2):
        if first != second and not _are_unrelated(first, second, sizes == other_sizes):
            raise ValueError(_DIFFERENT_ORDERS)
    if len(set(map(_natural_orders, with_data))) > 1:
        for plan in with_data:
            require_numeric_order(plan, "`zip`")


def require_one_kind_of_order(inputs: Sequence[Node]) -> None:
    """A seed gives one order in a shuffle of tfra's, and another in one of tf.data's."""
    for first, second in itertools.permutations(inputs, 2):
        if _seeds_of_shuffles(first).own & _seeds_of_shuffles(second).stock:
            raise ValueError(_DIFFERENT_ORDERS)


def require_separate_shuffles(inputs: Sequence[Node]) -> None:
    """For `tf.data.Dataset.zip`, in which it is not clear what one shuffle on two sides means."""
    sides = [
        {order for node in counted_nodes(plan) if node.reorders for order in node.random}
        for plan in inputs
    ]
    if any(first & second for first, second in itertools.combinations(sides, 2)):
        raise ValueError(
            "Two inputs of `tf.data.Dataset.zip` come from one shuffle, so it would pair unrelated "
            "records. To pair each record with itself, use `tfra.zip`. If they are meant to be "
            "unrelated, give each a `shuffle` with a seed of its own."
        )


class _ShuffleSeeds(NamedTuple):
    own: frozenset[int]  # of tfra's shuffles
    stock: frozenset[int]  # of tf.data's


@derived
def _seeds_of_shuffles(node: Node) -> _ShuffleSeeds:
    own = {order.seed for order in node.random if order.kind == "shuffle"}
    stock = {order.seed for order in node.random if order.kind == "buffer"}
    for child in node.children:
        own |= _seeds_of_shuffles(child).own
        stock |= _seeds_of_shuffles(child).stock
    return _ShuffleSeeds(frozenset(own - {None}), frozenset(stock - {None}))


def _orders(plan: Node) -> frozenset[_Order]:
    found = set()
    for node in walk(plan):
        if node.reorders and node.children and not isinstance(node, FromEpoch):
            kind, fields = node.identity() or ("", {})
            words = [kind, *(in_words(*field) for field in fields.items() if field[0] != "to")]
            is_shuffle = isinstance(node, (BlockShuffle, BufferShuffle, Shuffle, Stream))
            for order in node.random:
                reshuffles = is_shuffle and order.by_epoch
                found.add(_Order(order.seed, node.length, reshuffles, f"{order.key} {words}"))
    return frozenset(found)


def _are_unrelated(
    first: frozenset[_Order], second: frozenset[_Order], of_equal_sources: bool
) -> bool:
    if not (first and second):
        return not (of_equal_sources or any(order.reshuffles for order in first | second))

    def seeds_and_lengths(orders: frozenset[_Order]) -> set[tuple[Seed, int | None]]:
        return {(order.seed, None if of_equal_sources else order.length) for order in orders}

    own = seeds_and_lengths(first - second)
    other = seeds_and_lengths(second - first)
    return own.isdisjoint(other) and all(seed is not None for seed, _ in own | other)


def _has_data(plan: Node) -> bool:
    """Not so a counter or a constant, which goes with any order."""
    sources = sources_in(plan)
    is_data = (source.reader.kind != "range" and source.length > 1 for source in sources)
    return any(is_data) or not sources or bool(_orders(plan))


def _source_lengths(plan: Node) -> frozenset[int]:
    return frozenset(source.length for source in sources_in(plan))


def _natural_orders(plan: Node) -> frozenset[tuple[int, ...]]:
    return frozenset(source.natural_order for source in sources_in(plan))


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
