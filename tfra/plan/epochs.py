"""A plan's random transforms, how far a pass moves their epochs, and the nodes that set epochs."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.arrangements import Arrangement, FrozenOrder
from tfra.plan.hints import has_note
from tfra.plan.node import Aligned, Identity, Node, walk
from tfra.plan.randomness import DRAWS, Randomness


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


def randomness_in(plan: Node) -> list[Randomness]:
    """Each random transform once. Backups store their states in this order."""
    return list(dict.fromkeys(randomness for node in walk(plan) for randomness in node.random))


def arrangements_in(plan: Node) -> list[Arrangement]:
    """Each once. Backups store their states in this order."""
    return list(dict.fromkeys(node.arrangement for node in walk(plan) if node.arrangement))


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


def unseeded_orders(plan: Node) -> list[Randomness]:
    """The transforms that pick or order records with no seed."""
    orders = [randomness for node in walk(plan) if node.reorders for randomness in node.random]
    return [randomness for randomness in orders if randomness.seed is None]


def epoch_leaders(plan: Node) -> dict[Randomness, Randomness]:
    """For each counted transform, the first with its key and length, whose epoch it takes.

    So equal seeds still pair in a `zip` after one of its inputs has been read alone.
    """
    first_of_its_kind: dict[Hashable, Randomness] = {}
    leaders = {}
    for node, count in counted_nodes(plan).items():
        for randomness in node.random:
            kind = randomness.key, node.length, count
            leaders[randomness] = first_of_its_kind.setdefault(kind, randomness)
    return leaders


def seeds_at(asked: Request, keys: tuple[Randomness, ...], arithmetic: Arithmetic) -> list[Vector]:
    """For each key, the two halves of each element's seed."""
    size = 2**62
    halves = []
    for key in keys:
        epochs = arithmetic.epochs(key, asked)
        first = arithmetic.permute(key, asked.position % size, size, epochs)
        halves += [first, arithmetic.permute(key, (first + asked.part) % size, size, epochs)]
    return halves
