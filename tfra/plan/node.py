"""What every step of a plan has in common, and how to go through a plan."""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfra.common import limits
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.randomness import Randomness
from tfra.sources.access import Access, Blocks, Pattern

Value = TypeVar("Value")

_SHALLOW, _FRAMES_A_NODE = 100, 5


class Identity(NamedTuple):
    """All that decides a node's elements. Backups store it, so a released one never changes."""

    kind: str
    fields: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A sequence of elements, any of which can be asked for by position, unless it is a stream."""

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
        """For people."""
        kind, fields = self.identity() or (type(self).__name__.lower(), {})
        shown = (f"{k}={v}" for k, v in fields.items() if type(v) in (int, bool) and v is not False)
        return f"{kind}({', '.join(shown)})"

    @cached_property
    def length(self) -> int | None:
        """None if it never ends, or is a stream."""
        return self.children[0].length

    @cached_property
    def is_stream(self) -> bool:
        return any(child.is_stream for child in self.children)

    @cached_property
    def spec(self) -> Any:
        return self.children[0].spec

    @cached_property
    def leaves(self) -> list[Any]:
        return tf.nest.flatten(self.spec)

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    @property
    def random(self) -> tuple[Randomness, ...]:
        """Its own keys: that of its order, and those that its function draws from."""
        own = getattr(self, "randomness", None), *getattr(self, "draws", ())
        return tuple(filter(None, own))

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

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        """Which of the child's positions stand at those `asked` for, and in which epochs."""
        return asked


@dataclass(frozen=True, eq=False, repr=False)
class Aligned(Transform):
    """Each position stands for the child's same one, so the child may be a stream."""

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

    def end_of(self, child: int) -> int | None:
        """The position from which on a child is never asked again."""
        return None

    @cached_property
    def spec(self) -> Any:
        return functools.reduce(covering_spec, (child.spec for child in self.children))


def covering_spec(first: Any, second: Any) -> Any:
    if first == second:
        return first
    try:
        spec = tf.nest.map_structure(
            lambda a, b: a.most_specific_common_supertype([b]), first, second
        )
    except (TypeError, ValueError):
        spec = None
    if any(leaf is None for leaf in tf.nest.flatten(spec)):
        raise TypeError(f"Incompatible dataset elements: {first} and {second}. `map` one to fit.")
    return spec


def walk(*plans: Node, below: Callable[[Node], Iterable[Node]] | None = None) -> list[Node]:
    """Every node once, children first, in an order that is the same in every process."""
    done: dict[Any, None] = {}
    path: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(plans))]
    while path:
        if child := next((candidate for candidate in path[-1][1] if candidate not in done), None):
            path.append((child, iter(below(child) if below else child.children)))
        else:
            done[path.pop()[0]] = None
    return list(done)[:-1]


def derived(rule: Callable[[Any], Value]) -> Callable[[Node], Value]:
    """A pass: `rule` runs once for each node, children first, so it may ask about them freely."""
    name = f"{rule.__module__}.{rule.__name__}"

    def unanswered(node: Node) -> list[Node]:
        return [child for child in node.children if name not in vars(child)]

    @functools.wraps(rule)
    def answer(plan: Node) -> Value:
        if name not in vars(plan):
            for node in walk(plan, below=unanswered):
                vars(node)[name] = rule(node)
        return vars(plan)[name]

    return answer


@derived
def blocks_of(node: Node) -> Blocks:
    """`block_shuffle` takes its default from them, so they are part of a stored format."""
    return node.blocks_from([blocks_of(child) for child in node.children])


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
    for node in walk(plan, below=lambda current: () if stop(current) else current.children):
        children = tuple(done.get(child, child) for child in node.children)
        done[node] = change(node if children == node.children else node.with_children(*children))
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
