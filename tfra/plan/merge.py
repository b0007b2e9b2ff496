"""Inputs that each keep their order, merged as `sample_from_datasets` and its kin do.

The orders are a stored format, version 1. They use NumPy's `RandomState`, which never changes.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfra.common.limits import MAX_LENGTH
from tfra.common.types import Integers
from tfra.compat.functions import Function
from tfra.compat.orders import ListedOrders, Seeds, random_numbers
from tfra.plan.arithmetic import Arithmetic, Locate, Request, Vector
from tfra.plan.buffer_shuffle import StockRandomness
from tfra.plan.node import Choice, Identity, Node
from tfra.plan.randomness import Randomness
from tfra.sources.access import Access

MOST_LISTED = 1 << 26
"""A finite merge lists its order, at 8 bytes an element."""

_BLOCK = 1 << 18


@dataclass(frozen=True, eq=False, repr=False)
class Merge(Choice):
    """`order` gives for each position that in its input, times their number, plus the input's."""

    inputs: tuple[Node, ...]
    count: int | None
    order: Callable[..., Locate]  # of the key and the epoch, if it is random
    call: Identity
    randomness: Randomness | None = None

    @property
    def children(self) -> tuple[Node, ...]:
        return self.inputs

    def with_children(self, *children: Node) -> Node:
        return dataclasses.replace(self, inputs=children)

    @cached_property
    def length(self) -> int | None:
        return self.count

    def identity(self) -> Identity:
        if isinstance(self.randomness, StockRandomness):
            return Identity(self.call.kind, self.call.fields | self.randomness.fields())
        return self.call

    def locate(self, asked: Request, arithmetic: Arithmetic) -> tuple[Vector, Request]:
        picks = arithmetic.by_epoch(self.order, self.random, asked)
        return picks % len(self.inputs), asked.moved(picks // len(self.inputs))

    def access_of_children(self, access: Access) -> Access:
        return access  # Each child is read in order.


def sampled(
    inputs: Sequence[Node], weights: np.ndarray, stops: bool, randomness: Randomness
) -> Merge | None:
    """Independent picks by weight. None where the length would depend on them."""
    lengths = [child.length for child in inputs if child.length is not None]
    if not lengths:
        count = None
        order = functools.partial(_endless_picks, weights / weights.sum())
    elif len(lengths) < len(inputs) or stops or not weights.all() or sum(lengths) > MOST_LISTED:
        return None
    else:
        count = sum(lengths)
        order = functools.partial(_finite_picks, weights, lengths)
    shares = np.round(weights / weights.sum(), 6).tolist()
    call = Identity("sample_from_datasets", {"weights": shares, "seed": randomness.seed})
    return Merge(tuple(inputs), count, functools.lru_cache(2)(order), call, randomness)


def with_tf_datas_picks(merge: Merge, select: Function) -> Merge:
    """`select` is the function by which `sample_from_datasets` picks, from two random numbers."""
    randomness = merge.randomness
    width = len(merge.inputs)
    assert isinstance(randomness, StockRandomness)
    ends = [MAX_LENGTH if plan.length is None else plan.length * width for plan in merge.inputs]

    def picks(seeds: Seeds) -> tf.data.Dataset:
        numbers = [tf.data.Dataset.range(first, end, width) for first, end in enumerate(ends)]
        choices = select.apply(random_numbers(seeds).batch(2), None, inline=True)
        return tf.data.Dataset.choose_from_datasets(numbers, choices, stop_on_empty_dataset=False)

    orders = ListedOrders(picks, merge.count)

    def order(state: tuple[int, int]) -> Locate:
        return functools.partial(orders.at, randomness.seeds(*state))

    return dataclasses.replace(merge, order=order)


def chosen(inputs: Sequence[Node], choices: np.ndarray, cycles: bool, stops: bool) -> Node | None:
    """The inputs that `choices` names, over and over if it `cycles`."""
    width = len(inputs)
    per_cycle = np.bincount(choices, minlength=len(inputs))
    ends = np.array([MOST_LISTED if child.length is None else child.length for child in inputs])
    is_endless = np.array([child.length is None for child in inputs])
    call = Identity("choose_from_datasets", {"choices": choices, "cycles": cycles, "stops": stops})
    if cycles and is_endless[choices].all():
        picks = _numbered(choices, width)
        steps = per_cycle[choices] * width

        def locate(positions: np.ndarray) -> np.ndarray:
            cycle, at = np.divmod(positions, len(picks))
            return picks[at] + cycle * steps[at]

        return Merge(tuple(inputs), None, lambda: locate, call)
    if cycles:
        needed = ends[choices] // per_cycle[choices] + 1
        times = needed.min() if stops else needed.max()
        if times * len(choices) > MOST_LISTED or not (stops or per_cycle.all()):
            return None
        choices = np.tile(choices, times)
    listed = _numbered(choices, width)
    exists = is_endless[choices] | (listed // width < ends[choices])
    if stops:  # at the first that does not exist
        exists = np.logical_and.accumulate(exists)
    listed = listed[exists]
    return Merge(tuple(inputs), len(listed), lambda: listed.__getitem__, call)


def _numbered(choices: np.ndarray, width: int, before: Integers = 0) -> np.ndarray:
    """As `Merge.order` gives them, where each input has given so many `before`."""
    counts = np.bincount(choices, minlength=width)
    places = np.empty(len(choices), np.int64)
    shift = np.repeat(before - (counts.cumsum() - counts), counts)
    places[choices.argsort(kind="stable")] = np.arange(len(choices)) + shift
    return places * width + choices


def _generator(*numbers: int) -> np.random.RandomState:
    return np.random.RandomState(np.array(numbers, np.int64).view(np.uint32))


def _finite_picks(weights: np.ndarray, lengths: list[int], state: tuple[int, int]) -> Locate:
    """Each input gives its next element after an exponential wait, which is a pick by weight."""
    generator = _generator(*state)
    times = np.concatenate(
        [
            generator.standard_exponential(length).cumsum() / weight
            for weight, length in zip(weights, lengths, strict=True)
        ]
    )
    choices = np.arange(len(lengths)).repeat(lengths)[times.argsort(kind="stable")]
    return _numbered(choices, len(lengths)).__getitem__


def _endless_picks(shares: np.ndarray, state: tuple[int, int]) -> Locate:
    @functools.lru_cache(maxsize=4)
    def block(number: int) -> np.ndarray:
        """The counts of all blocks up to it are drawn, but the picks only of its own."""
        counts = _generator(*state).multinomial(_BLOCK, shares, number + 1)
        inputs = np.arange(len(shares)).repeat(counts[-1])
        choices = _generator(*state, number).permutation(inputs)
        return _numbered(choices, len(shares), counts[:-1].sum(axis=0))

    def locate(positions: np.ndarray) -> np.ndarray:
        numbers, within = np.divmod(positions, _BLOCK)
        picks = np.empty_like(positions)
        for number in np.unique(numbers).tolist():
            picks[numbers == number] = block(number)[within[numbers == number]]
        return picks

    return locate
