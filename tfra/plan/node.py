"""What every step of a plan has in common, and how to go through a plan."""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfra.common import limits
from tfra.common.types import Spec
from tfra.compat.functions import Function
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.arrangements import Arrangement
from tfra.plan.randomness import Randomness
from tfra.plan.spans import Span
from tfra.sources.access import Access, Blocks, Pattern

Answer = TypeVar("Answer")
Ragged = tuple[bool, ...]  # one for each leaf

_SHALLOW = 100
_FRAMES_A_NODE = 5


class Identity(NamedTuple):
    """All that decides a node's elements. Backups store it, so a released one never changes."""

    kind: str
    fields: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A sequence of elements, any of which can be asked for by position, unless it is a stream.

    Passes ask it the questions below. Where a subclass says nothing, it gets the safe answer.
    """

    arrangement: Arrangement | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        # Asking now, while the children's answers are at hand, keeps later questions shallow.
        _ = self.is_stream
        if (self.length or 0) > limits.MAX_LENGTH:
            raise ValueError(
                f"The dataset would have {self.length:,} elements, and the limit is 2**63 - 1. "
                "For one that never ends, call `repeat()` with no count."
            )
        limits.require_within(self.depth, limits.MAX_DEPTH, "transforms in a row")
        limits.require_within(len(self.leaves), limits.MAX_TENSORS, "tensors in an element")

    @property
    def children(self) -> tuple[Node, ...]:
        raise NotImplementedError

    def with_children(self, *children: Node) -> Node:
        raise NotImplementedError

    def identity(self) -> Identity | None:
        """None if it changes no element."""
        raise NotImplementedError

    def label(self) -> str:
        """For people. It is empty if the node changes no element."""
        identity = self.identity()
        if identity is None:
            return ""
        shown = [
            f"{name}={value}"
            for name, value in identity.fields.items()
            if type(value) is int or value is True
        ]
        return f"{identity.kind}({', '.join(shown)})"

    @cached_property
    def length(self) -> int | None:
        """None if it never ends, or is a stream."""
        return self.children[0].length

    @cached_property
    def is_stream(self) -> bool:
        return any(child.is_stream for child in self.children)

    @cached_property
    def spec(self) -> Spec:
        return self.children[0].spec

    @cached_property
    def leaves(self) -> list[tf.TypeSpec]:
        return tf.nest.flatten(self.spec)

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    @property
    def random(self) -> tuple[Randomness, ...]:
        """Its own keys. A field `randomness` holds that of its order, and a field `draws` those
        that its function draws from."""
        own = getattr(self, "randomness", None), *getattr(self, "draws", ())
        return tuple(filter(None, own))

    @property
    def functions(self) -> list[Function]:
        """The traced functions that it calls."""
        return []

    @property
    def only_picks(self) -> bool:
        """Whether it hands its children's elements on as they are, and computes and keeps none."""
        return False

    @property
    def treats_each_alone(self) -> bool:
        """Whether a shuffle gives the same distribution before it as after it."""
        return False

    @property
    def keeps_order(self) -> bool:
        """Whether its children's elements come one after another, with none left out between."""
        return False

    @property
    def is_repeat(self) -> bool:
        return False

    @property
    def batch_size(self) -> int | None:
        """If it is a `batch`, a `padded_batch` or a `ragged_batch`."""
        return None

    @property
    def reorders(self) -> bool:
        """Whether chance decides which records come, and not only what is done to them."""
        return bool(self.random)

    @property
    def epochs_a_pass(self) -> int | None:
        """How many of its children's epochs one pass uses; None if it sets their epochs itself."""
        return 1

    def access_of_children(self, access: Access) -> Access:
        """How its children are read, if it is read so. That decides what is staged."""
        if not self.reorders:
            return access
        reach = math.inf if self.random[0].by_epoch else access.reach
        return access._replace(pattern=Pattern.AT_RANDOM, reach=reach)

    def span_of_children(self, span: Span) -> Span:
        """Which of its children's positions are read, if `span` of its own are."""
        return span

    def ragged_from(self, below: list[Ragged]) -> Ragged:
        """Given its children's, which of its own tensors `batch` makes ragged."""
        return tuple(any(same_leaf) for same_leaf in zip(*below, strict=True))

    def records_from(self, below: list[int]) -> int:
        """Given its children's, the most records that one of its elements is made of."""
        return max(below, default=1)

    def bytes_from(self, below: list[int]) -> int:
        """Given its children's, the most bytes that an element takes, here or at a step before."""
        return max(below, default=0)

    def request_size_from(self, below: list[int]) -> int:
        """Given its children's, how many positions are best asked for at once."""
        return min(below, default=1)

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        """Given its children's, the runs of its own elements that lie together in storage."""
        return self._even_blocks(min((blocks.rows for blocks in below), default=1))

    def _even_blocks(self, rows: int) -> Blocks:
        return Blocks(np.array([0, self.length or 0]), max(1, rows))


@dataclass(frozen=True, eq=False, repr=False)
class Transform(Node):
    """One child. Unless a subclass touches values, it passes on the child's elements."""

    child: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.child,)

    def with_children(self, *children: Node) -> Node:
        return dataclasses.replace(self, child=children[0])

    @property
    def only_picks(self) -> bool:
        return True

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        """Which of the child's positions stand at those `asked` for, and in which epochs."""
        return asked


@dataclass(frozen=True, eq=False, repr=False)
class Aligned(Transform):
    """Each position stands for the child's same one, so the child may be a stream."""

    @property
    def keeps_order(self) -> bool:
        return True

    def access_of_children(self, access: Access) -> Access:
        return access

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        return below[0]


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Node):
    """Each element comes from one of several children, as in `concatenate` and `mix`."""

    def locate(self, asked: Request, arithmetic: Arithmetic) -> tuple[Vector, Request]:
        """For each position, which child it comes from and what that child is asked for."""
        raise NotImplementedError

    @property
    def only_picks(self) -> bool:
        return True

    def end_of(self, child: int) -> int | None:
        """The position from which on a child is never asked again."""
        return None

    @cached_property
    def spec(self) -> Spec:
        return functools.reduce(covering_spec, (child.spec for child in self.children))


def covering_spec(first: Spec, second: Spec) -> Spec:
    """The most exact spec that elements of both fit."""
    if first == second:
        return first
    try:
        spec = tf.nest.map_structure(
            lambda one, other: one.most_specific_common_supertype([other]), first, second
        )
    except (TypeError, ValueError):
        spec = None
    if any(leaf is None for leaf in tf.nest.flatten(spec)):
        raise TypeError(f"Incompatible dataset elements: {first} and {second}. `map` one to fit.")
    return spec


def walk(*plans: Node, below: Callable[[Node], Iterable[Node]] | None = None) -> list[Node]:
    """Every node once, children first, in an order that is the same in every process.

    `below` says which of a node's children to go on to. By default, that is all of them.
    """
    done: dict[Node, None] = {}  # as a set that keeps its order
    path: list[Node] = []
    unvisited = [iter(plans)]  # the plans, and then the children of each node on the path
    while unvisited:
        node = next((child for child in unvisited[-1] if child not in done), None)
        if node is not None:
            path.append(node)
            unvisited.append(iter(below(node) if below else node.children))
            continue
        unvisited.pop()
        if path:
            done[path.pop()] = None
    return list(done)


def walk_down_to(stop: Callable[[Node], bool], *plans: Node) -> list[Node]:
    """As `walk`, with the nodes at which it stops, but with none below those."""
    return walk(*plans, below=lambda node: () if stop(node) else node.children)


def derived(rule: Callable[[Node], Answer]) -> Callable[[Node], Answer]:
    """A pass: `rule` runs once for each node, children first, so it may ask about them freely."""
    name = f"{rule.__module__}.{rule.__name__}"

    def unanswered(node: Node) -> list[Node]:
        return [child for child in node.children if name not in vars(child)]

    @functools.wraps(rule)
    def answer(plan: Node) -> Answer:
        if name not in vars(plan):
            for node in walk(plan, below=unanswered):
                vars(node)[name] = rule(node)
        return vars(plan)[name]

    return answer


@derived
def blocks_of(node: Node) -> Blocks:
    """`block_shuffle` takes its default from them, so they are part of a stored format."""
    return node.blocks_from([blocks_of(child) for child in node.children])


@derived
def ragged(node: Node) -> Ragged:
    return node.ragged_from([ragged(child) for child in node.children])


@derived
def records_an_element(node: Node) -> int:
    return node.records_from([records_an_element(child) for child in node.children])


def split_off_last_steps(
    plan: Node, goes: Callable[[Node], bool]
) -> tuple[Node, Callable[[Node], Node]]:
    """What lies below the last steps, and what applies those to another plan."""
    steps = []
    while len(plan.children) == 1 and goes(plan):
        steps.append(plan)
        (plan,) = plan.children

    def reapply(below: Node) -> Node:
        for step in reversed(steps):
            below = step.with_children(below)
        return below

    return plan, reapply


def rebuilt(
    plan: Node, change: Callable[[Node], Node], stop: Callable[[Node], bool] = lambda _: False
) -> Node:
    """With `change` applied to every node, children first, but to none below a `stop`."""
    done: dict[Node, Node] = {}
    for node in walk_down_to(stop, plan):
        children = tuple(done.get(child, child) for child in node.children)
        if children == node.children:
            done[node] = change(node)
        else:
            done[node] = change(node.with_children(*children))
    return done[plan]


def allow_recursion(plan: Node) -> None:
    """For a pass that calls itself for each child."""
    if plan.depth > _SHALLOW:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_A_NODE * plan.depth))


def unknown_node(node: Node) -> NotImplementedError:
    """For the end of a pass that treats each shape of node in its own way."""
    return NotImplementedError(f"This pass does not know the node {type(node).__name__}.")


def require_index_level(plan: Node, what: str) -> None:
    if plan.is_stream:
        first = next(node for node in walk(plan) if node.is_stream)
        raise TypeError(
            f"{what} needs random access, which ends at `{first.label()}`. Use it before that "
            "step. In place of `filter`, `select` keeps random access."
        )


def finite_length(plan: Node, what: str) -> int:
    require_index_level(plan, what)
    if plan.length is None:
        raise ValueError(f"Cannot {what} an endless dataset. Call it before `repeat()`.")
    return plan.length
