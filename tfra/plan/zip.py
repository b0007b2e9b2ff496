"""Inputs of one length, side by side."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tensorflow as tf

from tfra.common.specs import require_shallow
from tfra.plan.node import Identity, Node
from tfra.sources.access import Blocks


@dataclass(frozen=True, eq=False, repr=False)
class Zip(Node):
    """Each input is asked for the same positions."""

    inputs: tuple[Node, ...]
    structure: Any  # a nest with a leaf for each input

    @property
    def children(self) -> tuple[Node, ...]:
        return self.inputs

    def with_children(self, *children: Node) -> Node:
        return dataclasses.replace(self, inputs=children)

    @cached_property
    def spec(self) -> Any:
        spec = self.packed([child.spec for child in self.inputs])
        require_shallow(spec, "The result of `zip`")
        return spec

    def identity(self) -> Identity:
        return Identity("zip", {"datasets": len(self.inputs)})

    def packed(self, sides: list[Any]) -> Any:
        return tf.nest.pack_sequence_as(self.structure, sides)

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        return min(below, key=lambda blocks: blocks.rows)


def zip_plans(plans: Any) -> Zip:
    inputs = tuple(tf.nest.flatten(plans))
    lengths = [plan.length for plan in inputs]
    if len(set(lengths)) != 1:
        raise ValueError(
            f"`zip` needs inputs of one length, but got {lengths}. Cut the longer ones with `take`."
        )
    return Zip(inputs, tf.nest.map_structure(lambda _: 0, plans))
