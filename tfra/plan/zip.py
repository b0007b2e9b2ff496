"""Inputs of one length, side by side."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import tensorflow as tf

from tfra.common.specs import require_shallow
from tfra.common.types import Nest, Spec
from tfra.plan.node import Identity, Node, Ragged
from tfra.sources.access import Blocks


@dataclass(frozen=True, eq=False, repr=False)
class Zip(Node):
    """Each input is asked for the same positions."""

    inputs: tuple[Node, ...]
    structure: Nest  # a nest with a leaf for each input

    @property
    def children(self) -> tuple[Node, ...]:
        return self.inputs

    def with_children(self, *children: Node) -> Node:
        return dataclasses.replace(self, inputs=children)

    @cached_property
    def spec(self) -> Spec:
        spec = self.packed([child.spec for child in self.inputs])
        require_shallow(spec, "The result of `zip`")
        return spec

    def identity(self) -> Identity:
        return Identity("zip", {"datasets": len(self.inputs)})

    def packed(self, sides: list[Nest]) -> Nest:
        return tf.nest.pack_sequence_as(self.structure, sides)

    @property
    def only_picks(self) -> bool:
        return True

    @property
    def keeps_order(self) -> bool:
        return True

    def ragged_from(self, below: list[Ragged]) -> Ragged:
        return tuple(leaf for side in below for leaf in side)

    def records_from(self, below: list[int]) -> int:
        return sum(below)

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        return min(below, key=lambda blocks: blocks.rows)


def zip_plans(plans: Nest) -> Zip:
    inputs = tuple(tf.nest.flatten(plans))
    lengths = [plan.length for plan in inputs]
    if len(set(lengths)) != 1:
        raise ValueError(
            f"`zip` needs inputs of one length, but got {lengths}. Cut the longer ones with `take`."
        )
    return Zip(inputs, tf.nest.map_structure(lambda _: 0, plans))
