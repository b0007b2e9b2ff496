"""The records of a loader, beneath the shuffle and the batches that its user cannot reach."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfra.common.rounding import divided_up
from tfra.plan import slice as slices
from tfra.plan.arrangements import Listing
from tfra.plan.batch import Batch, stacking
from tfra.plan.cache import Cache, CacheState, is_filled
from tfra.plan.counting import last_batches
from tfra.plan.hints import Hint
from tfra.plan.interleave import Interleave
from tfra.plan.map import Map
from tfra.plan.node import Node
from tfra.plan.repeat import Repeat
from tfra.plan.shuffle import Shuffle
from tfra.plan.source import by_name, listing_of
from tfra.plan.stream import UNKNOWN, Stream, is_step
from tfra.plan.zip import Zip


@dataclass(frozen=True)
class Records:
    """A plan, taken apart into its records and the `steps` after those, with the first first."""

    listed: Node  # in the order in which the loader lists them
    steps: tuple[Node, ...]

    @cached_property
    def listing(self) -> Listing | None:
        """If the loader's own order is a random one."""
        return listing_of(self.listed) if self.steps else None

    @cached_property
    def plan(self) -> Node:
        """In an order that is the same in every run."""
        return by_name(self.listed) if self.listing else self.listed

    def loaded(self, part: Node) -> Node:
        """Some of the records, shuffled, batched and mapped as the whole is."""
        for step in self.steps:
            part = _applied(step, part)
        return part

    @property
    def is_batched(self) -> bool:
        return any(step.batch_size for step in self.steps)

    def mapped(self) -> Node:
        """`plan` with just the maps and the batches. Its first records fill up the last batch."""
        plan = self.plan
        for step in self.steps:
            if (size := step.batch_size) and plan.length:
                full = slices.take(Repeat(plan, None), divided_up(plan.length, size) * size)
                collate = step.collate if isinstance(step, Batch) else stacking(plan)
                plan = Batch(full, size, 1, collate, False)
            elif isinstance(step, Map):
                plan = step.with_children(plan)
            elif isinstance(step, Stream) and step.method == "map":
                plan = Map(plan, step.arguments["map_func"], None, draws=step.draws)
        return plan

    def in_order(self, labels: np.ndarray) -> np.ndarray:
        """The labels of the listed records, for the positions of `plan`."""
        if not self.listing:
            return labels
        return labels[self.listing.rows_by_name.values]


def records_of(plan: Node) -> Records:
    """With no steps, unless it has a shuffle or batches of tf.data's."""
    steps: list[Node] = []
    below = plan
    while _can_be_applied_again(below, steps):
        steps.append(below)
        (below,) = below.children
    if not any(map(_is_a_loaders, steps)):
        steps = []
        below = plan
    while steps and isinstance(steps[-1], (Cache, Hint, Map)) and not steps[-1].is_stream:
        below = steps.pop()
    if isinstance(below, Zip) and any(batch.is_translated for batch in last_batches(below)):
        raise ValueError(
            "This dataset is a `zip` of batches, so whole batches would move. Call `unbatch()` "
            "first, and `batch` on the results."
        )
    return Records(below, tuple(reversed(steps)))


def _can_be_applied_again(node: Node, later: list[Node]) -> bool:
    if len(node.children) != 1 or is_filled(node):
        return False
    if size := node.batch_size:
        # A `batch` whose rows are batched again, or reshaped, cuts a sequence into the records.
        return all(not step.batch_size and _keeps_rows(step, size) for step in later)
    if isinstance(node, (Interleave, Shuffle)):
        return node.randomness is not None and node.randomness.by_epoch
    return (
        node.treats_each_alone
        or node.is_repeat
        or isinstance(node, Cache)
        or is_step(node, "shuffle")
    )


def _is_a_loaders(step: Node) -> bool:
    if isinstance(step, Batch):
        return step.is_translated
    if step.batch_size:  # Those of a stream are always tf.data's.
        return True
    return any(order.is_translated for order in step.random)


def _keeps_rows(node: Node, size: int) -> bool:
    shapes = [leaf.shape for leaf in node.leaves if getattr(leaf, "shape", None) is not None]
    return any(shape.rank != 0 and shape[:1].is_compatible_with([size]) for shape in shapes)


def _applied(step: Node, plan: Node) -> Node:
    if isinstance(step, (Interleave, Shuffle)):
        assert step.randomness is not None
        return Shuffle(plan, step.randomness.apart())
    if isinstance(step, Cache):
        return dataclasses.replace(step, child=plan, state=CacheState())
    if isinstance(step, Stream) and step.count >= 0:
        step = dataclasses.replace(step, count=UNKNOWN)
    return step.with_children(plan)
