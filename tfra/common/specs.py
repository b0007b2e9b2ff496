"""Element specs, and the nests of tensors that they describe."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import tensorflow as tf

from tfra.common.limits import MAX_NESTING
from tfra.common.types import Element, Leaf, Nest, Spec

Note = TypeVar("Note")


class TensorNotes(Generic[Note]):
    """A dict by tensor, which keeps none alive. Tensors have no hash for a weak one of Python's."""

    def __init__(self) -> None:
        self._notes: dict[int, Note] = {}

    def get(self, tensor: tf.Tensor) -> Note | None:
        return self._notes.get(id(tensor))

    def setdefault(self, tensor: tf.Tensor, note: Note) -> Note:
        if id(tensor) not in self._notes:
            weakref.finalize(tensor, self._notes.pop, id(tensor))
        return self._notes.setdefault(id(tensor), note)


def is_dense(leaf: tf.TypeSpec) -> bool:
    """Whether it is an ordinary tensor that always has one shape."""
    return isinstance(leaf, tf.TensorSpec) and leaf.shape.is_fully_defined()


def is_fixed(spec: Spec) -> bool:
    return all(map(is_dense, tf.nest.flatten(spec)))


def fixed_bytes(spec: Spec) -> int | None:
    """The size of an element, if its spec tells."""
    leaves = tf.nest.flatten(spec)
    if not all(is_dense(leaf) and leaf.dtype != tf.string for leaf in leaves):
        return None
    return sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in leaves)


def describe_spec(spec: Spec) -> str:
    """Types and shapes. Backups store these words, so they never change."""

    def describe(leaf: tf.TypeSpec) -> str:
        if not hasattr(leaf, "dtype"):
            return "None"
        if leaf.shape.rank is None:
            return leaf.dtype.name
        return f"{leaf.dtype.name}{leaf.shape.as_list()}"

    return ", ".join(map(describe, tf.nest.flatten(spec)))


def map_tensors(function: Callable[..., Leaf], *elements: Element) -> Element:
    """`tf.nest.map_structure` that leaves `None` as it is."""

    def unless_none(*leaves: Leaf) -> Leaf:
        return None if leaves[0] is None else function(*leaves)

    return tf.nest.map_structure(unless_none, *elements)


def zeros_of(spec: Spec, unknown: int) -> Element:
    """An element of `spec`, with `unknown` for each size that the spec leaves open."""

    def zeros(leaf: tf.TypeSpec) -> Leaf:
        if not hasattr(leaf, "dtype"):
            return None
        shape = [None] if leaf.shape.rank is None else leaf.shape
        dense = tf.zeros([unknown if size is None else size for size in shape], leaf.dtype)
        if isinstance(leaf, tf.RaggedTensorSpec) and leaf.ragged_rank:
            return tf.RaggedTensor.from_tensor(
                dense, ragged_rank=leaf.ragged_rank, row_splits_dtype=leaf.row_splits_dtype
            )
        if not isinstance(leaf, tf.SparseTensorSpec):
            return dense
        return tf.sparse.from_dense(dense)

    return tf.nest.map_structure(zeros, spec)


def packer(structure: Nest) -> Callable[[list[Leaf]], Element]:
    """`tf.nest.pack_sequence_as(structure, leaves)`, with the structure worked out only once."""

    def pack(places: Nest) -> Callable[[list[Leaf]], Element]:
        if type(places) is int:
            return operator.itemgetter(places)
        if type(places) is tuple:
            parts = [pack(part) for part in places]
            return lambda items: tuple([part(items) for part in parts])
        if type(places) is dict:
            fields = [(name, pack(part)) for name, part in places.items()]
            return lambda items: {name: part(items) for name, part in fields}
        return lambda items: tf.nest.map_structure(items.__getitem__, places)

    return pack(numbered_leaves(structure))


def numbered_leaves(structure: Nest) -> Nest:
    """The same structure, with 0, 1, 2 and so on for its leaves."""
    count = len(tf.nest.flatten(structure))
    return tf.nest.pack_sequence_as(structure, list(range(count)))


def require_shallow(nest: Nest, name: str) -> None:
    level = [nest]
    for _ in range(MAX_NESTING):
        level = [part for outer in level for part in _parts_of(outer) if _is_container(part)]
        if not level:
            return
    raise ValueError(f"{name} is nested over {MAX_NESTING} deep, which is the limit. Flatten it.")


def _is_container(value: object) -> bool:
    return isinstance(value, (Mapping, tuple, list))


def _parts_of(nest: Nest) -> Iterable[Nest]:
    if isinstance(nest, Mapping):
        return nest.values()
    return nest if _is_container(nest) else ()


def on_leaves(mask: Sequence[bool], function: Callable[[Leaf], Leaf]) -> Callable[[Nest], Nest]:
    """Applies `function` to the leaves of an element that `mask` picks."""

    def apply(element: Nest) -> Nest:
        pairs = zip(mask, tf.nest.flatten(element), strict=True)
        leaves = [function(leaf) if is_picked else leaf for is_picked, leaf in pairs]
        return tf.nest.pack_sequence_as(element, leaves)

    return apply


def is_plain(spec: Spec) -> bool:
    """Whether each leaf is an ordinary tensor, of whatever shape."""
    return all(type(leaf) is tf.TensorSpec for leaf in tf.nest.flatten(spec))
