"""The steps after which only reading tells what comes next."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import tensorflow as tf

from tfra.common.scramble import ENDLESS_EPOCHS
from tfra.common.types import Spec
from tfra.compat.functions import Function, operations_of
from tfra.plan.arrangements import FrozenOrder
from tfra.plan.batch import Batch
from tfra.plan.buffer_shuffle import StockRandomness
from tfra.plan.node import Identity, Node, Ragged, derived, walk
from tfra.plan.randomness import Randomness
from tfra.plan.spans import UNKNOWN_SHARE, Span
from tfra.sources.access import Access

# Cardinalities, as tf.data has them.
ENDLESS = -1
UNKNOWN = -2

BATCH_METHODS = ("batch", "padded_batch", "ragged_batch")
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
    element_spec: Spec
    count: int = UNKNOWN
    randomness: Randomness | None = None  # gives `shuffle` and `random` their seeds
    draws: tuple[Randomness, ...] = ()  # as a map's
    captures: Mapping[int, int] = field(default_factory=dict)  # an input for a captured tensor
    unordered: Node | None = None  # the same elements in another order, at the index level
    in_order: bool = False  # Its function has state, and so has to get every element in turn.
    arrangement: FrozenOrder | None = field(default=None, kw_only=True)
    """It has the seeds, if they are the same in every pass."""
    inner_seeds: tuple[Hashable, ...] = ()  # by which its function picks records as tf.data does
    inner_orders: tuple[Hashable, ...] = ()
    """The seeds of its function's shuffles, if all records come."""
    logs_errors: bool = False  # that `ignore_errors` drops

    length = None
    is_stream = True

    @property
    def children(self) -> tuple[Node, ...]:
        return self.inputs

    def with_children(self, *children: Node) -> Node:
        return dataclasses.replace(self, inputs=children, unordered=None)

    @cached_property
    def spec(self) -> Spec:
        return self.element_spec

    @property
    def reorders(self) -> bool:
        return bool(self.random) and self.method != "map"

    @property
    def functions(self) -> list[Function]:
        return [value for value in self.arguments.values() if isinstance(value, Function)]

    @property
    def treats_each_alone(self) -> bool:
        return self.method in ("map", "filter", "ignore_errors") and not self.in_order

    @property
    def is_repeat(self) -> bool:
        return self.method == "repeat"

    @property
    def batch_size(self) -> int | None:
        if self.method not in BATCH_METHODS:
            return None
        return self.arguments["batch_size"]

    @property
    def epochs_a_pass(self) -> int:
        if self.is_repeat and self.arguments["count"] >= 0:
            return self.arguments["count"]
        if self.is_repeat or self.captures:  # which are opened anew for each element
            return ENDLESS_EPOCHS
        return 1

    def identity(self) -> Identity:
        fields = {
            name: argument for name, argument in self.arguments.items() if _is_numeric(argument)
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

    def ragged_from(self, below: list[Ragged]) -> Ragged:
        return (False,) * len(self.leaves)

    def span_of_children(self, span: Span) -> Span:
        if self.is_repeat:
            return span.within_a_repetition(cardinality(self.inputs[0]), self.epochs_a_pass)
        if self.method == "take" and self.arguments["count"] >= 0:
            return span.within(0, self.arguments["count"])
        if self.method == "skip":
            return span.within(self.arguments["count"], None)
        if self.method in (*BATCH_METHODS, "sparse_batch"):
            return span.scaled(self.arguments["batch_size"])
        if self.method == "unbatch" and isinstance(self.inputs[0], Batch):
            return span.scaled(Fraction(1, self.inputs[0].size))
        if self.method in ("unbatch", "rebatch", "flat_map", "interleave"):
            return span.scaled(UNKNOWN_SHARE)
        return span


def _is_numeric(value: object) -> bool:
    if type(value) is list:
        return all(map(_is_numeric, value))
    return type(value) in (int, bool)


def functions_in_plan(plan: Node) -> list[Function]:
    return [function for node in walk(plan) for function in node.functions]


def operations_in(node: Node) -> Iterator[tf.Operation]:
    """Those of its own functions, at any depth."""
    for function in node.functions:
        yield from operations_of(function.graph)


def is_step(node: Node, *methods: str) -> bool:
    return isinstance(node, Stream) and node.method in methods


@derived
def has_steps_in_order(node: Node) -> bool:
    if isinstance(node, Stream) and node.in_order:
        return True
    return any(map(has_steps_in_order, node.children))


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
    below = frozenset[Node]().union(*map(foreign_nodes, node.children))
    if is_step(node, FOREIGN) or any(op.type == "GeneratorDataset" for op in operations_in(node)):
        return below | {node}
    return below


def foreign_steps(plan: Node) -> list[str]:
    """Their names."""
    nodes = foreign_nodes(plan)
    return sorted({node.label() if is_step(node, FOREIGN) else "from_generator" for node in nodes})
