"""A permutation of everything before it."""

from __future__ import annotations

from dataclasses import dataclass

from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Identity, Node, Transform
from tfra.plan.permutation import MAX_SHUFFLE_LENGTH
from tfra.plan.randomness import Randomness


@dataclass(frozen=True, eq=False, repr=False)
class Shuffle(Transform):
    randomness: Randomness

    uses_every_position = True

    def identity(self) -> Identity:
        order = self.randomness
        return Identity(order.kind, {"seed": order.seed, "one_order": not order.by_epoch})

    def locate(self, asked: Request, xp: Arithmetic) -> Request:
        epochs = xp.epochs(self.randomness, asked)
        return asked.moved(xp.permute(self.randomness, asked.position, self.length, epochs))


def shuffle(plan: Node, randomness: Randomness) -> Node:
    """Of an endless repeat, it permutes each repetition."""
    later = []
    while plan.length is None and plan.commutes_with_shuffle:
        later.append(plan)
        (plan,) = plan.children
    if plan.length is None:
        raise ValueError(
            f"Cannot shuffle the endless result of `{plan.label()}`. Call `shuffle` before "
            "`repeat()`, or straight after it."
        )
    if plan.length > MAX_SHUFFLE_LENGTH:
        raise ValueError(f"Cannot shuffle {plan.length:,} elements: the limit is 2**62.")
    plan = Shuffle(plan, randomness)
    for step in reversed(later):
        plan = step.with_children(plan)
    return plan
