"""A weighted blend of inputs, each of which cycles."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfra.common.lookup import Lookup
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.draw import apportion, checked_weights
from tfra.plan.epochs import new_randomness
from tfra.plan.node import Choice, Identity, Node
from tfra.plan.randomness import Randomness
from tfra.plan.source import hooked_sequence


@dataclass(frozen=True, eq=False, repr=False)
class Mix(Choice):
    """Each epoch takes the next `quotas[i]` elements of input i, all in a random order."""

    inputs: tuple[Node, ...]
    quotas: tuple[int, ...]
    randomness: Randomness

    @property
    def children(self) -> tuple[Node, ...]:
        return self.inputs

    def with_children(self, *children: Node) -> Node:
        return dataclasses.replace(self, inputs=children)

    @cached_property
    def length(self) -> int:
        return sum(self.quotas)

    @property
    def epochs_a_pass(self) -> None:
        return None  # An input's epoch is its own count of cycles.

    @cached_property
    def _tables(self) -> list[Lookup]:
        lengths = [child.length or 0 for child in self.inputs]
        return [Lookup(np.cumsum([0, *self.quotas])), Lookup(self.quotas), Lookup(lengths)]

    def identity(self) -> Identity:
        return Identity("mix", {"quotas": list(self.quotas), "seed": self.randomness.seed})

    def locate(self, asked: Request, arithmetic: Arithmetic) -> tuple[Vector, Request]:
        epochs = arithmetic.epochs(self.randomness, asked)
        slots = arithmetic.permute(self.randomness, asked.position, self.length, epochs)
        inputs = arithmetic.group_of(self._tables[0], slots)
        start, quota, length = (arithmetic.take(table, inputs) for table in self._tables)
        drawn_before = epochs * quota + slots - start
        return inputs, Request(drawn_before % length, drawn_before // length, asked.part)


def mix(inputs: Sequence[Node], weights: Sequence[float], seed: int | None) -> Node:
    shares = checked_weights(weights, "weights")
    if len(shares) != len(inputs):
        raise ValueError(f"`mix` got {len(inputs)} datasets and {len(shares)} weights.")
    for number, (plan, share) in enumerate(zip(inputs, shares, strict=True)):
        if plan.length is None:
            raise ValueError(
                f"Dataset {number} of `mix` is endless. Drop its `repeat()`: inputs cycle anyway."
            )
        if share and not plan.length:
            raise ValueError(
                f"Dataset {number} of `mix` is empty. Leave it out or give it weight 0."
            )
    quotas = apportion(sum(plan.length or 0 for plan in inputs), shares)
    unused = [number for number, share in enumerate(shares) if share and not quotas[number]]
    if unused:
        raise ValueError(
            f"`mix` would never draw from datasets {unused}, since their share of an epoch rounds "
            "to 0. Raise their weights, or make them 0."
        )
    for number, (plan, quota) in enumerate(zip(inputs, quotas, strict=True)):
        if quota and (plan.length or 0) % quota and (hooked := hooked_sequence(plan)):
            raise ValueError(
                f"`mix` would read two epochs of dataset {number} at once, but the hooks of "
                f"`{hooked.label()}` allow one at a time. Keep it in its first epoch with "
                "`at_epoch(0)`, or weigh the datasets by their lengths."
            )
    return Mix(tuple(inputs), tuple(quotas), new_randomness("mix", seed, *inputs))
