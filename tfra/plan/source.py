"""The leaves of a plan: any reader."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import tensorflow as tf

from tfra.common.types import Spec
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.arrangements import Listing
from tfra.plan.cache import Cache, CacheState
from tfra.plan.epochs import counted_nodes
from tfra.plan.hints import Hint
from tfra.plan.map import Map
from tfra.plan.node import Identity, Node, Ragged, derived, rebuilt, walk
from tfra.plan.randomness import Randomness
from tfra.plan.zip import Zip
from tfra.sources.access import Blocks
from tfra.sources.reader import Reader
from tfra.sources.sequence import ANY_EPOCH, SequenceReader


@dataclass(frozen=True, eq=False, repr=False)
class Source(Node):
    reader: Reader
    natural_order: tuple[int, ...] = field(default=(), kw_only=True)
    """Its files by the numbers in their names, if a glob has sorted them in another way."""
    arrangement: Listing | None = field(default=None, kw_only=True)
    sorted_by: Listing | None = field(default=None, kw_only=True)  # It gives its records by name.

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    @cached_property
    def length(self) -> int:
        return self.reader.length

    @cached_property
    def spec(self) -> Spec:
        return self.reader.spec

    def identity(self) -> Identity:
        return Identity(self.reader.kind, self.reader.identity())

    def label(self) -> str:
        return self.reader.title

    def arguments(self, asked: Request, arithmetic: Arithmetic) -> tuple[Vector, ...]:
        """What the reader is called with."""
        return (self.rows_at(asked.position, arithmetic),)

    def rows_at(self, positions: Vector, arithmetic: Arithmetic) -> Vector:
        if self.sorted_by:
            return arithmetic.take(self.sorted_by.rows_by_name, positions)
        if self.arrangement and self.arrangement.rows:
            return arithmetic.take(self.arrangement.rows, positions)
        return positions

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        return self.reader.blocks()

    def ragged_from(self, below: list[Ragged]) -> Ragged:
        return self.reader.ragged

    def bytes_from(self, below: list[int]) -> int:
        return self.reader.record_bytes


@dataclass(frozen=True, eq=False, repr=False)
class TableIndices(Source):
    """A `range` that is zipped with a constant of its length, as Keras lists a series' windows."""

    table: tf.Tensor


@dataclass(frozen=True, eq=False, repr=False)
class SequenceSource(Source):
    """A Keras sequence: a source of batches, whose hooks move it from epoch to epoch."""

    reader: SequenceReader
    randomness: Randomness | None  # counts the epochs, if it has hooks

    def arguments(self, asked: Request, arithmetic: Arithmetic) -> tuple[Vector, ...]:
        if self.randomness is None or arithmetic.peeking:
            return asked.position, asked.position * 0 + ANY_EPOCH
        return asked.position, arithmetic.epochs(self.randomness, asked)


def sequence(items: Any, length: int, spec: Spec, workers: int) -> Node:
    # The key is a constant, so that processes agree without talking, as under Horovod.
    randomness = Randomness("from_sequence", seed=0, upstream=0)
    reader = SequenceReader(items, length, spec, workers, randomness.key)
    return SequenceSource(reader, randomness if reader.has_hooks else None)


def sources_in(*plans: Node) -> list[Source]:
    return [node for node in walk(*plans) if isinstance(node, Source)]


@derived
def listing_of(node: Node) -> Listing | None:
    """The one that all its sources have, if no step since has picked among their records."""
    if isinstance(node, Source):
        return node.arrangement
    listings = set(map(listing_of, node.children))
    is_by_row = isinstance(node, (Cache, Hint, Map, Zip))
    if is_by_row and len(listings) == 1:
        return listings.pop()
    return None


def by_name(plan: Node) -> Node:
    """With the records of each loader in an order that is the same in every run."""

    def changed(node: Node) -> Node:
        if isinstance(node, Source) and node.arrangement:
            return dataclasses.replace(node, arrangement=None, sorted_by=node.arrangement)
        if isinstance(node, Cache):
            return dataclasses.replace(node, state=CacheState())
        return node

    return rebuilt(plan, changed)


def sequences_in(plan: Node) -> list[SequenceReader]:
    return [node.reader for node in walk(plan) if isinstance(node, SequenceSource)]


def seed_random_starts(plan: Node) -> None:
    for reader in sequences_in(plan):
        if reader.starts_at_random:
            reader.seed_start()


def hooked_sequence(plan: Node) -> Node | None:
    """One whose hooks run, so that it can be in only one epoch at a time."""
    return next((node for node in counted_nodes(plan) if isinstance(node, SequenceSource)), None)
