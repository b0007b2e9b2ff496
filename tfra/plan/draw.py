"""So many records of each class: `balance`, and the parts of `split`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tfra.common.lookup import Lookup
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.classes import Classes, Label
from tfra.plan.epochs import new_randomness
from tfra.plan.node import Identity, Node, Transform
from tfra.plan.randomness import Randomness
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import Slice


@dataclass(frozen=True, eq=False, repr=False)
class Draw(Transform):
    """Each class is a fixed random cycle of its records. An epoch takes the next `quotas[c]` of
    class c, starting at `firsts[c]`, and gives them all in a random order."""

    classes: Classes
    quotas: np.ndarray
    firsts: np.ndarray
    randomness: Randomness

    @cached_property
    def length(self) -> int:
        return int(self.quotas.sum())

    @cached_property
    def _by_class(self) -> list[Lookup]:
        quotas = self.quotas
        sizes = self.classes.sizes
        columns = (np.cumsum(quotas) - quotas, quotas, self.firsts, sizes, np.cumsum(sizes) - sizes)
        return list(map(Lookup, columns))

    def identity(self) -> Identity:
        fields = {"seed": self.randomness.seed, "records": self.length}
        shares = np.stack([self.classes.sizes, self.quotas, self.firsts])
        arrays = {"labels": self.classes.members.values, "shares": shares}
        return Identity(self.randomness.kind, fields | arrays)

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        epochs = arithmetic.epochs(self.randomness, asked)
        slots = arithmetic.permute(self.randomness, asked.position, self.length, epochs)
        classes = arithmetic.group_of(self._by_class[0], slots)
        first_slot, quota, first, size, start = (
            arithmetic.take(table, classes) for table in self._by_class
        )
        turns = (first + epochs * quota + slots - first_slot) % size
        # Negative epochs give each class an order that is no epoch's and no other class's.
        member = arithmetic.permute(self.randomness, turns, size, -1 - classes)
        return asked.moved(arithmetic.take(self.classes.members, start + member))


def balance(
    plan: Node, classes: Classes, weights: Mapping[Label, float] | None, seed: int | None
) -> Node:
    if weights is None:
        shares = [1.0] * len(classes.labels)
    else:
        shares = _by_class(weights, classes.labels)
    quotas = np.array(apportion(int(classes.sizes.sum()), shares), np.int64)
    return Draw(plan, classes, quotas, np.zeros_like(quotas), new_randomness("balance", seed, plan))


def part(plan: Node, start: int, stop: int) -> Node:
    return Slice(plan, start, 1, stop - start, Identity("part", {"start": start, "stop": stop}))


def split(
    plan: Node, shares: Sequence[float], randomness: Randomness, classes: Classes | None
) -> list[Node]:
    if classes is None:
        mixed = Shuffle(plan, randomness)
        cuts = itertools.accumulate(apportion(plan.length or 0, shares), initial=0)
        return [part(mixed, start, stop) for start, stop in itertools.pairwise(cuts)]
    # Rounding the running totals keeps each part's size right, however small the classes are.
    ends = np.cumsum([0, *classes.sizes])
    bounds = np.diff(np.floor(np.outer(np.cumsum([0, *shares]) / sum(shares), ends) + 0.5))
    bounds = np.minimum(np.maximum.accumulate(bounds.astype(np.int64)), classes.sizes)
    spans = itertools.pairwise(bounds)
    return [Draw(plan, classes, stops - firsts, firsts, randomness) for firsts, stops in spans]


def checked_weights(weights: ArrayLike, name: str) -> list[float]:
    values = np.asarray(weights, np.float64)
    if values.ndim != 1 or not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ValueError(
            f"`{name}` must list numbers, none negative and not all zero, but is {weights!r}."
        )
    return values.tolist()


def apportion(count: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers that sum to `count`, each within one of its share."""
    totals = list(itertools.accumulate(map(Fraction, weights), initial=Fraction(0)))
    cuts = [int(count * total / totals[-1] + Fraction(1, 2)) for total in totals]
    return [stop - start for start, stop in itertools.pairwise(cuts)]


def _by_class(weights: Mapping[Label, float], labels: list[Label]) -> list[float]:
    def plain(label: Label) -> Label:
        return label.encode() if isinstance(label, str) else label

    if not isinstance(weights, Mapping):
        raise TypeError(f"`weights` must be a dict by label, such as {{{labels[0]!r}: 2.0, ...}}.")
    given = {plain(label): weight for label, weight in weights.items()}
    if set(given) != set(map(plain, labels)):
        raise ValueError(
            f"`weights` has the labels {list(weights)[:20]}, but the data has {labels[:20]}. "
            "Give each label of the data a weight, which may be 0."
        )
    return checked_weights([given[plain(label)] for label in labels], "weights")
