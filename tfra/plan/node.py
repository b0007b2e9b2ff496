"""What every step of a plan has in common, and the few shapes that a step can have."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.common import limits
from tfra.common.specs import is_dense
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.randomness import Randomness
from tfra.plan.replicas import NeedsWholeBatchesError, Splitter
from tfra.sources.access import Access, Blocks, Pattern

_DEEPEST_GRAPH, _WIDEST_GRAPH = 100, 32


class Identity(NamedTuple):
    """All that decides a node's elements. Backups store it, so a released one never changes."""

    kind: str
    fields: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A sequence of elements, any of which can be asked for by position.

    What a node derives from its children is cached when it is made, so no question recurses.
    """

    def __post_init__(self) -> None:
        _ = (
            self.spec,
            self.stackable,
            self.largest_read,
            self.request_size,
            self.width,
            self.maps_by_record,
        )
        _ = self.last_batches, self.gives_ready_batches, self.counts_records_exactly
        if (self.length or 0) > limits.MAX_LENGTH:
            raise ValueError(
                f"The dataset would have {self.length:,} elements, and the limit is 2**63 - 1. "
                "For one that never ends, call `repeat()` with no count."
            )
        for amount, limit, what in (
            (self.depth, limits.MAX_DEPTH, "transforms in a row"),
            (len(self.ragged), limits.MAX_TENSORS, "tensors in an element"),
            (self.records_an_element, limits.MAX_RECORDS_AN_ELEMENT, "records in an element"),
        ):
            if amount > limit:
                raise ValueError(
                    f"The dataset would have {amount:,} {what}. The limit is {limit:,}."
                )

    @property
    def children(self) -> tuple[Node, ...]:
        raise NotImplementedError

    @property
    def _operands(self) -> tuple[Node, ...]:
        """What the facts below are derived from."""
        return self.children

    def with_children(self, *children: Node) -> Node:
        raise NotImplementedError

    def identity(self) -> Identity | None:
        """None if it changes no element."""
        raise NotImplementedError

    def label(self) -> str:
        """For people."""
        kind, fields = self.identity() or (type(self).__name__.lower(), {})
        shown = (f"{k}={v}" for k, v in fields.items() if type(v) in (int, bool) and v is not False)
        return f"{kind}({', '.join(shown)})"

    # Elements

    is_read = False
    """Whether they come from its `reader`, which is called with its `arguments`."""

    @cached_property
    def length(self) -> int | None:
        """None if it never ends."""
        return self._operands[0].length

    @cached_property
    def spec(self) -> Any:
        return self._operands[0].spec

    @cached_property
    def leaves(self) -> list[Any]:
        return tf.nest.flatten(self.spec)

    @cached_property
    def dense(self) -> list[bool]:
        return list(map(is_dense, self.leaves))

    @cached_property
    def ragged(self) -> tuple[bool, ...]:
        """For each tensor of an element, whether `batch` makes it ragged."""
        return self._operands[0].ragged

    # Order

    @property
    def random(self) -> Randomness | None:
        return getattr(self, "randomness", None)

    reorders = True
    """Whether its randomness decides which records come, rather than what is done to them."""

    keeps_positions_ascending = False

    commutes_with_shuffle = False
    """Whether a shuffle of its endless result may as well act on its child."""

    @property
    def epochs_a_pass(self) -> int | None:
        """How many of its children's epochs one pass uses; None if it sets their epochs itself."""
        return 1

    def passed_down(self, access: Access) -> Access:
        """How its children are read, if it is read so."""
        if not (self.random and self.reorders):
            return access
        reach = math.inf if self.random.by_epoch else access.reach
        return access._replace(pattern=Pattern.AT_RANDOM, reach=reach)

    @cached_property
    def blocks(self) -> Blocks:
        """The runs of its elements that lie together in storage. They are a stored format."""
        return Blocks(
            np.array([0, self.length or 0]), min(each.blocks.rows for each in self._operands)
        )

    # Cost

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self._operands), default=0)

    @cached_property
    def width(self) -> int:
        """By how many ways it leads to sources."""
        return sum(child.width for child in self._operands) or 1

    @property
    def fits_a_graph(self) -> bool:
        """A graph grows with every way to a source, and takes milliseconds to build for each."""
        is_narrow = len(self._operands) < 2 or self.width <= _WIDEST_GRAPH
        return is_narrow and self.depth <= _DEEPEST_GRAPH

    @cached_property
    def records_an_element(self) -> int:
        return max((child.records_an_element for child in self._operands), default=1)

    @cached_property
    def largest_read(self) -> int:
        """Roughly, the most bytes that one element takes, here or at any step before."""
        return max(child.largest_read for child in self._operands)

    @cached_property
    def request_size(self) -> int:
        """How many positions are best asked for at once."""
        return min(child.request_size for child in self._operands)

    @cached_property
    def stackable(self) -> bool:
        """Whether many elements can come as one stack, which takes no work for each record."""
        if self.fits_a_graph:
            return self._stacks_in_a_graph()
        return all(self.dense)

    def _stacks_in_a_graph(self) -> bool:
        return all(child.stackable for child in self._operands)

    @cached_property
    def maps_by_record(self) -> bool:
        """Whether a function of the user's is called for each record."""
        return any(child.maps_by_record for child in self._operands)

    # Replicas

    keeps_order = False
    """Whether its children's batches come in order, so that their records can be counted."""

    has_lanes = False
    """Whether replicas read fewer blocks if they take every n-th record of a batch."""

    uses_every_position = False
    """Whether it works as well on children that have joined their last two batches."""

    @cached_property
    def last_batches(self) -> tuple[Any, ...]:
        """The `Batch` nodes whose batches it gives."""
        return tuple(dict.fromkeys(each for c in self._operands for each in c.last_batches))

    @cached_property
    def gives_ready_batches(self) -> bool:
        """Whether its elements were batches already when they were read."""
        return all(child.gives_ready_batches for child in self._operands)

    @cached_property
    def counts_records_exactly(self) -> bool:
        return self.keeps_order and all(child.counts_records_exactly for child in self._operands)

    @property
    def merges(self) -> bool:
        """Whether a batch that is too short to split has joined the one before it."""
        return any(batch.merges for batch in self.last_batches)

    def records_before(self, position: int) -> int:
        """How many records the first `position` batches hold.

        Where batches come in another order than they were made, short ones count as full.
        """
        if self.keeps_order:
            return self.children[0].records_before(position)
        return position * max((batch.size for batch in self.last_batches), default=1)

    @cached_property
    def records(self) -> int:
        """In all its batches, if they end."""
        return self.records_before(self.length or 0)

    def split(self, splitter: Splitter) -> Node:
        """The same batches, but that each position is a step, and a request names a part."""
        if self.gives_ready_batches:
            return splitter.one_batch_each(self)
        split = self.with_children(*map(splitter, self.children))
        if split.merges and not split.uses_every_position:
            raise NeedsWholeBatchesError.for_short_batch(self.label())
        return split


@dataclass(frozen=True, eq=False, repr=False)
class Transform(Node):
    """One child. Unless a subclass touches values, it passes on the child's elements."""

    child: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.child,)

    def with_children(self, *children: Node) -> Node:
        return dataclasses.replace(self, child=children[0])

    def locate(self, asked: Request, xp: Arithmetic) -> Request:
        """Which of the child's positions stand at those `asked` for, and in which epochs."""
        return asked


@dataclass(frozen=True, eq=False, repr=False)
class Aligned(Transform):
    """Each position stands for the child's same one."""

    keeps_order = uses_every_position = keeps_positions_ascending = True

    @cached_property
    def blocks(self) -> Blocks:
        return self.child.blocks

    def split(self, splitter: Splitter) -> Node:
        return self.with_children(splitter(self.child))


def walk(*plans: Node, below: Callable[[Node], Iterable[Node]] | None = None) -> list[Node]:
    """Every node once, children first, in an order that is the same in every process."""
    done: dict[Any, None] = {}
    path: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(plans))]
    while path:
        if child := next((each for each in path[-1][1] if each not in done), None):
            path.append((child, iter(below(child) if below else child.children)))
        else:
            done[path.pop()[0]] = None
    return list(done)[:-1]


def finite_length(plan: Node, action: str) -> int:
    if plan.length is None:
        raise ValueError(f"Cannot {action} an endless dataset. Call it before `repeat()`.")
    return plan.length
