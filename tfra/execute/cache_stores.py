"""Where a `cache` keeps its elements: each in the slot of its position."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfra.common.types import Element
from tfra.compat.building import flat_arguments, parsed, serialized
from tfra.compat.functions import element_of, flat_tensors
from tfra.execute.costs import dense_leaves
from tfra.native.shelves import Shelf
from tfra.native.stores import Field, Store
from tfra.plan.arithmetic import Request, Vector
from tfra.plan.counting import last_batches
from tfra.plan.node import Node
from tfra.storage.diskcache.entries import Entry
from tfra.storage.diskcache.store import StoreEntry


class Slots:
    """Each replica's part of a batch has a slot of its own."""

    def __init__(self, child: Node) -> None:
        self.child = child
        self.held: object = None  # what must last as long, such as a lease or a share of memory
        self.parts = max((batch.replicas or 1 for batch in last_batches(child)), default=1)

    def slots(self, asked: Request) -> Vector:
        if self.parts == 1:
            return asked.position
        return asked.position * self.parts + asked.part % self.parts

    def request(self, slots: Vector) -> Request:
        return Request(slots // self.parts, slots * 0, slots % self.parts)


class Shelved(Slots):
    """For elements that are large, or that cannot be stacked. They are handed out as they are."""

    def __init__(self, child: Node, most_bytes: int | None) -> None:
        super().__init__(child)
        self.shelf = Shelf(flat_arguments(child.spec)["output_types"], most_bytes)

    @property
    def bytes_held(self) -> int:
        return self.shelf.bytes_held

    @property
    def is_full(self) -> bool:
        return self.shelf.count == (self.child.length or 0) * self.parts

    def keep(self, slot: tf.Tensor, element: Element) -> Element:
        return self._element(self.shelf.keep(slot, flat_tensors(self.child.spec, element)))

    def give(self, slot: tf.Tensor) -> Element:
        return self._element(self.shelf.give(slot))

    def _element(self, tensors: Sequence[tf.Tensor]) -> Element:
        shapes = flat_arguments(self.child.spec)["output_shapes"]
        for tensor, shape in zip(tensors, shapes, strict=True):
            tensor.set_shape(shape)
        return element_of(self.child.spec, tensors)


class Stored(Slots):
    """In a store, which gives many at a time. Leaves that vary in shape are kept serialized."""

    def __init__(self, child: Node, place: Entry | str, length: int) -> None:
        """`place` is an entry of a cache folder, the path of a file, or "" for memory."""
        super().__init__(child)
        self.place = place.root if isinstance(place, Entry) else place or "memory"
        self._kinds = list(zip(child.leaves, dense_leaves(child), strict=True))
        self.fields = [
            Field(leaf.dtype, tuple(leaf.shape)) if dense else Field(tf.string, ())
            for leaf, dense in self._kinds
        ]
        self.stored_spec = tuple(tf.TensorSpec(shape, dtype) for dtype, shape in self.fields)
        if isinstance(place, Entry):
            self.store: Store = StoreEntry(place, "cache()", length * self.parts, self.fields)
        else:
            self.store = Store(place, 0, length * self.parts, self.fields)

    @property
    def bytes_held(self) -> int:
        return self.store.bytes_held

    def shaped(self, stacks: list[tf.Tensor]) -> tuple[tf.Tensor, ...]:
        for stack, field in zip(stacks, self.fields, strict=True):
            stack.set_shape([None, *(field.shape or ())])
        return tuple(stacks)

    def stored(self, element: Element) -> tuple[tf.Tensor, ...]:
        leaves = zip(tf.nest.flatten(element), self._kinds, strict=True)
        return tuple(leaf if dense else serialized(leaf, spec) for leaf, (spec, dense) in leaves)

    def element(self, stored: tuple[tf.Tensor, ...]) -> Element:
        pairs = zip(stored, self._kinds, strict=True)
        leaves = [tensor if dense else parsed(tensor, spec) for tensor, (spec, dense) in pairs]
        return tf.nest.pack_sequence_as(self.child.spec, leaves)
