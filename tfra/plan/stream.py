"""The steps after which only reading tells what comes next."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tfra.common.scramble import ENDLESS_EPOCHS
from tfra.compat.functions import Function, operations_of
from tfra.plan.arrangements import FrozenOrder
from tfra.plan.buffer_shuffle import StockRandomness
from tfra.plan.hints import Hint
from tfra.plan.map import Map
from tfra.plan.node import Identity, Node, derived
from tfra.plan.randomness import Randomness
from tfra.sources.access import Access

ENDLESS, UNKNOWN = -1, -2  # as tf.data counts
FOREIGN = "foreign"
"""The `method` of a dataset that tf.data runs by itself, with all that it is made from."""


@dataclass(frozen=True, eq=False, repr=False)
class Stream(Node):
    """One of tf.data's own methods, applied to a pass over each input.

    It is built anew for each pass, from the keys and the epoch, and so it keeps no state.
    """

    method: str
    inputs: tuple[Node, ...]  # then those that its function has captured
    arguments: Mapping[str, Any]
    element_spec: Any
    count: int = UNKNOWN
    randomness: Randomness | None = None  # gives `shuffle` and `random` their seeds
    draws: tuple[Randomness, ...] = ()  # as a map's
    captures: Mapping[int, int] = field(default_factory=dict)  # an input for a captured tensor
    unordered: Node | None = None  # the same elements in another order, at the index level
    in_order: bool = False  # Its function has state, and so has to get every element in turn.
    arrangement: FrozenOrder | None = None  # has the seeds that are the same in every pass
    inner_seeds: tuple[Any, ...] = ()  # by which its function picks records as tf.data does
    inner_orders: tuple[Any, ...] = ()  # the seeds of its function's shuffles, if all records come
    logs_errors: bool = False  # that `ignore_errors` drops

    length, is_stream = None, True

    @property
    def children(self) -> tuple[Node, ...]:
        return self.inputs

    def with_children(self, *children: Node) -> Node:
        return dataclasses.replace(self, inputs=children, unordered=None)

    @cached_property
    def spec(self) -> Any:
        return self.element_spec

    @property
    def reorders(self) -> bool:
        return bool(self.random) and self.method != "map"

    @property
    def epochs_a_pass(self) -> int:
        if self.method == "repeat" and self.arguments["count"] >= 0:
            return self.arguments["count"]
        return ENDLESS_EPOCHS if self.method == "repeat" or self.captures else 1

    def identity(self) -> Identity:
        fields = {
            name: argument for name, argument in self.arguments.items() if _is_plain(argument)
        }
        fields.pop("num_parallel_calls", None)
        fields.pop("parts", None)
        if self.arrangement:
            fields["seeds"] = list(self.arrangement.seeds)
        elif isinstance(self.randomness, StockRandomness):
            fields |= self.randomness.fields()
        elif self.randomness:
            fields["seed"] = self.randomness.seed
        return Identity(self.method, fields | {"to": self.spec})

    def label(self) -> str:
        if self.method == FOREIGN:
            return self.arguments["name"]
        if self.method == "shuffle":
            return f"shuffle(buffer_size={self.arguments['buffer_size']})"
        return super().label()

    def access_of_children(self, access: Access) -> Access:
        return access  # A stream reads its inputs in order.


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) is list else type(value) in (int, bool)


def functions_of(node: Node) -> list[Function]:
    if isinstance(node, Stream):
        return [argument for argument in node.arguments.values() if isinstance(argument, Function)]
    return [node.function] if isinstance(node, Map) else []


def is_step(node: Node, *methods: str) -> bool:
    return isinstance(node, Stream) and node.method in methods


def treats_each_alone(node: Node) -> bool:
    """Whether a shuffle gives the same distribution before it as after it."""
    if isinstance(node, Stream):
        return node.method in ("map", "filter", "ignore_errors") and not node.in_order
    return isinstance(node, (Map, Hint))


@derived
def has_steps_in_order(node: Node) -> bool:
    is_one = isinstance(node, Stream) and node.in_order
    return is_one or any(map(has_steps_in_order, node.children))


@derived
def cardinality(node: Node) -> int:
    """The length, ENDLESS or UNKNOWN."""
    if isinstance(node, Stream):
        return node.count
    if node.is_stream:
        return cardinality(node.children[0])
    return ENDLESS if node.length is None else node.length


@derived
def foreign_nodes(node: Node) -> frozenset[Node]:
    """Those that tf.data runs unseen, and that nothing can replay."""
    ops = (op for function in functions_of(node) for op in operations_of(function.graph))
    is_one = is_step(node, FOREIGN) or any(op.type == "GeneratorDataset" for op in ops)
    return frozenset([node] if is_one else []).union(*map(foreign_nodes, node.children))


def foreign_steps(plan: Node) -> list[str]:
    """Their names."""
    nodes = foreign_nodes(plan)
    return sorted({node.label() if is_step(node, FOREIGN) else "from_generator" for node in nodes})
