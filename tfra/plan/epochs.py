"""A plan's random transforms, and how far a pass moves each one's epoch."""

from __future__ import annotations

from tfra.plan.node import Node, walk
from tfra.plan.randomness import Randomness


def randomness_in(plan: Node) -> list[Randomness]:
    """Each random transform once. Backups store their states in this order."""
    return list(dict.fromkeys(each.random for each in walk(plan) if each.random))


def new_randomness(kind: str, seed: int | None, *inputs: Node, by_epoch: bool = True) -> Randomness:
    upstream = {each.random for each in walk(*inputs) if each.random and each.children}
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
        for child in parent.children if parent.epochs_a_pass is not None else ():
            epochs[child] = max(epochs.get(child, 0), epochs[parent] * (parent.epochs_a_pass or 0))
    return {each: epochs[each] for each in met if each.random and each.random.by_epoch}


def epochs_a_pass(plan: Node) -> dict[Randomness, int]:
    epochs: dict[Randomness, int] = {}
    for each, count in counted_nodes(plan).items():
        assert each.random
        epochs[each.random] = max(count, epochs.get(each.random, 0))
    return epochs


def reorders_by_epoch(plan: Node) -> bool:
    return any(each.reorders for each in counted_nodes(plan))
