"""Steps that change no element, and only tell later passes something."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

import tensorflow as tf

from tfra.compat.functions import Function
from tfra.plan.node import Aligned, Node, walk

Note = Literal["unseeded", "one name"]


@dataclass(frozen=True, eq=False, repr=False)
class Hint(Aligned):
    """No backup or other worker needs to know of it."""

    def identity(self) -> None:
        return None

    @property
    def treats_each_alone(self) -> bool:
        return True


@dataclass(frozen=True, eq=False, repr=False)
class Prefetch(Hint):
    buffer_size: int

    def label(self) -> str:
        return "prefetch()"


@dataclass(frozen=True, eq=False, repr=False)
class WithOptions(Hint):
    options: tf.data.Options

    def label(self) -> str:
        return "with_options()"


@dataclass(frozen=True, eq=False, repr=False)
class Noted(Hint):
    """A fact about the steps before it, which their nodes no longer show.

    "unseeded" says that an order with no seed was fixed when the plan was made, so that no other
    process can take it on. "one name" says that a shuffle has only one element to move.
    """

    note: Note


@dataclass(frozen=True, eq=False)
class Caching:
    """What `from_dataset(cache=…)` asks for, and what execution has made for it so far."""

    folder: str  # or "" for memory
    caches: dict[Hashable, Node] = field(default_factory=dict)  # by the steps before them
    halves: dict[Function, tuple[Function, Function] | None] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class WantsCaches(Hint):
    """Execution is to place caches among the steps before it."""

    caching: Caching


def has_note(plan: Node, note: Note) -> bool:
    return any(isinstance(node, Noted) and node.note == note for node in walk(plan))
