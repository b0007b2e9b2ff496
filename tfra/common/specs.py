"""Element specs, and the nests of tensors that they describe."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Mapping, Sequence, ValuesView
from typing import Any, Generic, TypeVar

import tensorflow as tf

from tfra.common.limits import MAX_NESTING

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


def is_dense(leaf: Any) -> bool:
    """Whether it is an ordinary tensor that always has one shape."""
    return isinstance(leaf, tf.TensorSpec) and leaf.shape.is_fully_defined()


def is_fixed(spec: Any) -> bool:
    return all(map(is_dense, tf.nest.flatten(spec)))


def fixed_bytes(spec: Any) -> int | None:
    """The size of an element, if its spec tells."""
    leaves = tf.nest.flatten(spec)
    if not all(is_dense(leaf) and leaf.dtype != tf.string for leaf in leaves):
        return None
    return sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in leaves)


def describe_spec(spec: Any) -> str:
    """Types and shapes. Backups store these words, so they never change."""

    def describe(leaf: Any) -> str:
        if not hasattr(leaf, "dtype"):
            return "None"
        return f"{leaf.dtype.name}{leaf.shape.as_list() if leaf.shape.rank is not None else ''}"

    return ", ".join(map(describe, tf.nest.flatten(spec)))


def map_tensors(function: Callable[..., Any], *elements: Any) -> Any:
    """`tf.nest.map_structure` that leaves `None` as it is."""
    return tf.nest.map_structure(
        lambda *leaves: None if leaves[0] is None else function(*leaves), *elements
    )


def zeros_of(spec: Any, unknown: int) -> Any:
    """An element of `spec`, with `unknown` for each size that the spec leaves open."""

    def zeros(leaf: Any) -> Any:
        if not hasattr(leaf, "dtype"):
            return None
        shape = [None] if leaf.shape.rank is None else leaf.shape
        dense = tf.zeros([unknown if size is None else size for size in shape], leaf.dtype)
        if isinstance(leaf, tf.RaggedTensorSpec) and leaf.ragged_rank:
            return tf.RaggedTensor.from_tensor(
                dense, ragged_rank=leaf.ragged_rank, row_splits_dtype=leaf.row_splits_dtype
            )
        return tf.sparse.from_dense(dense) if isinstance(leaf, tf.SparseTensorSpec) else dense

    return tf.nest.map_structure(zeros, spec)


def packer(structure: Any) -> Callable[[list[Any]], Any]:
    """`tf.nest.pack_sequence_as(structure, leaves)`, with the structure worked out only once."""

    def pack(places: Any) -> Callable[[list[Any]], Any]:
        if type(places) is int:
            return operator.itemgetter(places)
        if type(places) is tuple:
            parts = [pack(part) for part in places]
            return lambda items: tuple([part(items) for part in parts])
        if type(places) is dict:
            fields = [(name, pack(part)) for name, part in places.items()]
            return lambda items: {name: part(items) for name, part in fields}
        return lambda items: tf.nest.map_structure(items.__getitem__, places)

    return pack(tf.nest.pack_sequence_as(structure, list(range(len(tf.nest.flatten(structure))))))


def require_shallow(nest: Any, name: str) -> None:
    level = [nest]
    for _ in range(MAX_NESTING):
        containers = (item.values() if isinstance(item, Mapping) else item for item in level)
        parts = (part for container in containers if _is_container(container) for part in container)
        if not (level := [part for part in parts if isinstance(part, (Mapping, tuple, list))]):
            return
    raise ValueError(f"{name} is nested over {MAX_NESTING} deep, which is the limit. Flatten it.")


def _is_container(value: Any) -> bool:
    return isinstance(value, (tuple, list, ValuesView))


def on_leaves(mask: Sequence[bool], function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Applies `function` to the leaves of an element that `mask` picks."""

    def apply(element: Any) -> Any:
        leaves = zip(mask, tf.nest.flatten(element), strict=True)
        return tf.nest.pack_sequence_as(element, [function(x) if on else x for on, x in leaves])

    return apply
