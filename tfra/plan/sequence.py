"""A Keras sequence: a source of batches, whose hooks move it from epoch to epoch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.epochs import counted_nodes
from tfra.plan.node import Node
from tfra.plan.randomness import Randomness
from tfra.plan.replicas import Splitter
from tfra.plan.source import Source, sources_in
from tfra.sources.sequence import ANY_EPOCH, SequenceReader


@dataclass(frozen=True, eq=False, repr=False)
class Sequence(Source):
    reader: SequenceReader
    randomness: Randomness | None  # counts the epochs, if it has hooks

    gives_ready_batches = True

    @cached_property
    def request_size(self) -> int:
        return self.reader.threads or 1

    def arguments(self, asked: Request, xp: Arithmetic) -> tuple[Vector, ...]:
        if self.randomness is None or xp.peeking:
            return asked.position, asked.position * 0 + ANY_EPOCH
        return asked.position, xp.epochs(self.randomness, asked)

    def split(self, splitter: Splitter) -> Node:
        return splitter.one_batch_each(self)


def sequence(items: Any, length: int, spec: Any, workers: int) -> Node:
    # The key is a constant, so that processes agree without talking, as under Horovod.
    randomness = Randomness("from_sequence", seed=0, upstream=0)
    reader = SequenceReader(items, length, spec, workers, randomness.key)
    return Sequence(reader, randomness if reader.has_hooks else None)


def sequences_in(*plans: Node) -> list[SequenceReader]:
    return [each.reader for each in sources_in(*plans) if isinstance(each, Sequence)]


def seed_random_starts(plan: Node) -> None:
    for reader in sequences_in(plan):
        if reader.starts_at_random:
            reader.seed_start()


def hooked_sequence(plan: Node) -> Node | None:
    """One whose hooks run, so that it can be in only one epoch at a time."""
    return next((each for each in counted_nodes(plan) if isinstance(each, Sequence)), None)
