"""A permutation of everything before it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Identity, Node, Transform
from tfra.plan.permutation import MAX_SHUFFLE_LENGTH
from tfra.plan.randomness import Randomness


@dataclass(frozen=True, eq=False, repr=False)
class Shuffle(Transform):
    randomness: Randomness
    of_names: bool = False  # it stands for a shuffle of the files' names

    uses_every_position = True

    def identity(self) -> Identity:
        order = self.randomness
        return Identity(order.kind, {"seed": order.seed, "one_order": not order.by_epoch})

    def locate(self, asked: Request, xp: Arithmetic) -> Request:
        epochs = xp.epochs(self.randomness, asked)
        return asked.moved(xp.permute(self.randomness, asked.position, self.length, epochs))


def shuffle(
    plan: Node, randomness: Randomness, make: Callable[[Node, Randomness], Node] = Shuffle
) -> Node:
    """Of an endless repeat, it permutes each repetition."""
    plan, later = _peeled(plan, lambda each: each.length is None and each.commutes_with_shuffle)
    if plan.length is None:
        raise ValueError(
            f"Cannot shuffle the endless result of `{plan.label()}`. Call `shuffle` before "
            "`repeat()`, or straight after it."
        )
    if plan.length > MAX_SHUFFLE_LENGTH:
        raise ValueError(f"Cannot shuffle {plan.length:,} elements: the limit is 2**62.")
    return later(make(plan, randomness))


def without_shuffle_of_names(plan: Node) -> tuple[Node, Callable[[Node], Node]]:
    """The plan less the shuffle that `list_files` gave it, and what puts that on top instead."""
    found, maps = _peeled(
        plan,
        lambda each: (
            each.commutes_with_shuffle and each.keeps_positions_ascending and not each.random
        ),
    )
    if isinstance(found, Shuffle) and found.of_names:
        return maps(found.child), found.with_children
    return plan, lambda same: same


def _peeled(plan: Node, goes: Callable[[Node], bool]) -> tuple[Node, Callable[[Node], Node]]:
    """What lies below the last steps, and what applies those again."""
    steps = []
    while goes(plan):
        steps.append(plan)
        (plan,) = plan.children

    def again(below: Node) -> Node:
        for step in reversed(steps):
            below = step.with_children(below)
        return below

    return plan, again
