"""The elements of a `cache`, in a store with a slot for each position."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfra.compat.building import parsed, serialized
from tfra.execute.costs import dense_leaves
from tfra.native.stores import Field, Store
from tfra.plan.arithmetic import Request, Vector
from tfra.plan.node import Node
from tfra.plan.replicas import last_batches
from tfra.storage.diskcache.entries import Entry
from tfra.storage.diskcache.store import StoreEntry


class Kept:
    """Leaves that are not dense and of one shape are kept serialized.

    Each replica's part of a batch has a slot of its own.
    """

    def __init__(self, child: Node, entry: Entry | None) -> None:
        self.child, self.place = child, entry.root if entry else "memory"
        self._parts = max((batch.replicas or 1 for batch in last_batches(child)), default=1)
        self._kinds = list(zip(child.leaves, dense_leaves(child), strict=True))
        self.fields = [
            Field(leaf.dtype, tuple(leaf.shape)) if dense else Field(tf.string, ())
            for leaf, dense in self._kinds
        ]
        self.stored_spec = tuple(tf.TensorSpec(shape, dtype) for dtype, shape in self.fields)
        slots = (child.length or 0) * self._parts
        self.store = (
            StoreEntry(entry, "cache()", slots, self.fields)
            if entry
            else Store("", 0, slots, self.fields)
        )

    def slots(self, asked: Request) -> Vector:
        if self._parts == 1:
            return asked.position
        return asked.position * self._parts + asked.part % self._parts

    def request(self, slots: Vector) -> Request:
        return Request(slots // self._parts, slots * 0, slots % self._parts)

    def shaped(self, stacks: list[tf.Tensor]) -> tuple[tf.Tensor, ...]:
        for stack, field in zip(stacks, self.fields, strict=True):
            stack.set_shape([None, *(field.shape or ())])
        return tuple(stacks)

    def stored(self, element: Any) -> tuple[tf.Tensor, ...]:
        leaves = zip(tf.nest.flatten(element), self._kinds, strict=True)
        return tuple(x if dense else serialized(x, leaf) for x, (leaf, dense) in leaves)

    def element(self, stored: tuple[tf.Tensor, ...]) -> Any:
        each = zip(stored, self._kinds, strict=True)
        leaves = [x if dense else parsed(x, leaf) for x, (leaf, dense) in each]
        return tf.nest.pack_sequence_as(self.child.spec, leaves)
