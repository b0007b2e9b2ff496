"""A plan's random transforms, how far a pass moves their epochs, and the nodes that set epochs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.arrangements import Arrangement, FrozenOrder
from tfra.plan.hints import has_note
from tfra.plan.node import Aligned, Identity, Node, walk
from tfra.plan.randomness import DRAWS, Randomness
from tfra.sources.access import Access, Blocks


@dataclass(frozen=True, eq=False, repr=False)
class AtEpoch(Aligned):
    """Always gives what pass number `epoch` over a new `child` gives."""

    epoch: int

    @property
    def epochs_a_pass(self) -> None:
        return None

    def identity(self) -> Identity:
        return Identity("at_epoch", {"k": self.epoch})

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return Request(asked.position, asked.position * 0 + self.epoch, asked.part)


@dataclass(frozen=True, eq=False, repr=False)
class FromEpoch(Aligned):
    """Its passes count on from `first`."""

    first: int
    randomness: Randomness  # only counts its passes

    @property
    def epochs_a_pass(self) -> None:
        return None

    @cached_property
    def reorders(self) -> bool:
        return reorders_by_epoch(self.child)

    def identity(self) -> Identity:
        return Identity("from_epoch", {"k": self.first})

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return Request(
            asked.position, arithmetic.epochs(self.randomness, asked) + self.first, asked.part
        )


@dataclass(frozen=True, eq=False, repr=False)
class Cache(Aligned):
    """The child's epoch 0, of which each element is kept once it has been computed."""

    filename: str
    by_position: bool  # If not, it is tf.data's cache, which is read in order.
    opened: dict[Any, Any]  # what execution keeps for it
    is_automatic: bool = False  # tfra has placed it, and `filename` is its folder.
    count: int | None = None  # of the elements of a stream that has filled it

    @property
    def is_filled(self) -> bool:
        return self.count is not None

    @cached_property
    def is_stream(self) -> bool:
        return not self.by_position

    @cached_property
    def length(self) -> int | None:
        if self.is_filled:
            return self.count
        return self.child.length if self.by_position else None

    @property
    def epochs_a_pass(self) -> None:
        return None

    def identity(self) -> Identity:
        return Identity("cache", {"count": self.count} if self.is_filled else {})

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return Request(asked.position, asked.position * 0, asked.part)

    def access_of_children(self, access: Access) -> Access:
        return Access() if self.is_filled else access

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        return self._even_blocks(below[0].rows) if self.is_filled else below[0]


def is_filled(node: Node) -> bool:
    """Whether it is a cache whose positions are its own, since its child is a stream."""
    return isinstance(node, Cache) and node.is_filled


def randomness_in(plan: Node) -> list[Randomness]:
    """Each random transform once. Backups store their states in this order."""
    return list(dict.fromkeys(randomness for node in walk(plan) for randomness in node.random))


def arrangements_in(plan: Node) -> list[Arrangement]:
    """Each once. Backups store their states in this order."""
    found = (getattr(node, "arrangement", None) for node in walk(plan))
    return list(dict.fromkeys(filter(None, found)))


def choices_in(plan: Node) -> list[int | str]:
    """All that its elements depend on, and that it may take on from another process."""
    adopted = [order.adopted for order in arrangements_in(plan) if order.adopted]
    return [*(order.key for order in randomness_in(plan)), *adopted]


def has_unseeded_arrangement(plan: Node) -> bool:
    orders = (order for order in arrangements_in(plan) if isinstance(order, FrozenOrder))
    return has_note(plan, "unseeded") or not all(any(order.seeds) for order in orders)


def new_randomness(kind: str, seed: int | None, *inputs: Node, by_epoch: bool = True) -> Randomness:
    steps = (node for node in walk(*inputs) if node.children)
    upstream = {
        randomness for node in steps for randomness in node.random if randomness.kind != DRAWS
    }
    return Randomness(kind, seed, len(upstream), by_epoch)


def counted_nodes(plan: Node) -> dict[Node, int]:
    """The nodes whose epoch goes on from pass to pass, and how far in one pass.

    Backups store their epochs in this order: parents first, and then from left to right.
    """
    met: list[Node] = []

    def counted_children(parent: Node) -> tuple[Node, ...]:
        met.append(parent)
        return () if parent.epochs_a_pass is None else parent.children

    epochs = {plan: 1}
    for parent in reversed(walk(plan, below=counted_children)):
        if parent.epochs_a_pass is not None:
            for child in parent.children:
                epochs[child] = max(epochs.get(child, 0), epochs[parent] * parent.epochs_a_pass)
    return {
        node: epochs[node] for node in met if any(randomness.by_epoch for randomness in node.random)
    }


def epochs_a_pass(plan: Node) -> dict[Randomness, int]:
    epochs: dict[Randomness, int] = {}
    for node, count in counted_nodes(plan).items():
        for randomness in node.random:
            epochs[randomness] = max(count, epochs.get(randomness, 0))
    return epochs


def reorders_by_epoch(plan: Node) -> bool:
    return any(node.reorders for node in counted_nodes(plan))


def unseeded_order(plan: Node, counts: Callable[[Randomness], bool]) -> Randomness | None:
    """The first transform that picks or orders records with no seed, of those that `counts`."""
    orders = (randomness for node in walk(plan) if node.reorders for randomness in node.random)
    return next(
        (randomness for randomness in orders if randomness.seed is None and counts(randomness)),
        None,
    )


def epoch_leaders(plan: Node) -> dict[Randomness, Randomness]:
    """For each counted transform, the first with its key and length, whose epoch it takes.

    So equal seeds still pair in a `zip` after one of its inputs has been read alone.
    """
    first: dict[object, Randomness] = {}
    return {
        randomness: first.setdefault((randomness.key, node.length, count), randomness)
        for node, count in counted_nodes(plan).items()
        for randomness in node.random
    }


def seeds_at(asked: Request, keys: tuple[Randomness, ...], arithmetic: Arithmetic) -> list[Vector]:
    """For each key, the two halves of each element's seed."""
    size, halves = 2**62, []
    for key in keys:
        epochs = arithmetic.epochs(key, asked)
        first = arithmetic.permute(key, asked.position % size, size, epochs)
        halves += [first, arithmetic.permute(key, (first + asked.part) % size, size, epochs)]
    return halves
