"""Python objects with `__len__` and `__getitem__`."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.rounding import divided_up
from tfra.common.types import Element, Json, Leaf, Nest, Spec
from tfra.compat.building import parsed, serialized
from tfra.sources.access import Access
from tfra.sources.backends import Backend, Read
from tfra.sources.callers import Callers, has_getitems
from tfra.sources.columnar import ColumnarReader
from tfra.sources.columns import ColumnType, as_strings
from tfra.sources.digests import digest_tensors
from tfra.sources.item_types import (
    as_composite,
    as_nest,
    declared_types,
    inferred_types,
    is_untyped,
    plain_item,
    read_item,
    with_rank,
)
from tfra.sources.reader import ReadPlan, Rows, objects

_GUESSED_ITEM_BYTES = 256 << 10
_ITEMS_SEARCHED = 1000  # for one that shows the type of an empty list
_TEXT = ColumnType("strings", "string", ())


class ItemReader(ColumnarReader):
    kind = "items"
    gives_batches = False

    def __init__(
        self, items: Any, length: int, spec: Spec, workers: int, in_processes: bool = False
    ) -> None:
        self.items = items
        self._workers = workers
        examples = self._examples(length) if spec is None else []
        examples += self._typed_examples(examples, length)
        if examples:
            kinds = inferred_types(examples, self.gives_batches)
        else:
            kinds = declared_types(spec)
        # Ragged and sparse tensors travel serialized.
        self._composites = {
            n: kind for n, kind in enumerate(kinds) if isinstance(kind, tf.TypeSpec)
        }
        columns = [kind if isinstance(kind, ColumnType) else _TEXT for kind in kinds]
        nest = examples[0] if examples else as_nest(spec, tf.TypeSpec)
        structure = tf.nest.pack_sequence_as(nest, range(len(columns)))
        super().__init__(structure, columns, length)
        self.spec = self._with_composites(self.spec, lambda _, spec: spec)
        self.stackable &= not self._composites
        self.callers = Callers(items, workers, in_processes)
        guess = _GUESSED_ITEM_BYTES
        self.record_bytes = sum(column.fixed_bytes or guess for column in columns)
        self.record_bytes = max([self.record_bytes, *map(_bytes, examples)])
        fetch = _Fetcher(self.callers, self.title, structure, columns, self._composites)
        self.use_python(range(len(columns)), self._calling(fetch))

    def _read_through(self, backends: Sequence[Backend], *indices: np.ndarray) -> Rows:
        rows = super()._read_through(backends, *indices)
        for n, spec in self._composites.items():
            rows[n] = objects([parsed(text, spec) for text in rows[n]])
        return rows

    def read_plan(self, access: Access) -> ReadPlan:
        reading = super().read_plan(access)
        return dataclasses.replace(reading, threads=self._workers, in_bulk=has_getitems(self.items))

    def record_from(self, row: Element) -> Element:
        return self._with_composites(super().record_from(row), parsed)

    def _with_composites(self, nest: Nest, make: Callable[[Leaf, tf.TypeSpec], Leaf]) -> Nest:
        leaves = tf.nest.flatten(nest)
        for n, spec in self._composites.items():
            leaves[n] = make(leaves[n], spec)
        return tf.nest.pack_sequence_as(nest, leaves)

    def _calling(self, fetch: Read) -> Read:
        return fetch

    def _examples(self, length: int) -> list[Element]:
        if not length:
            raise ValueError(f"{self.title} is empty, so pass `element_spec` to say what it holds.")
        # Keras looks at the first two batches.
        first_and_last = {0, min(int(self.gives_batches), length - 1), length - 1}
        return [read_item(self.items, index) for index in sorted(first_and_last)]

    def _typed_examples(self, examples: list[Element], length: int) -> list[Element]:
        """More items, if a part is an empty list in all of these."""
        parts = zip(*map(tf.nest.flatten, examples), strict=False)
        untyped = {n for n, leaves in enumerate(parts) if all(map(is_untyped, leaves))}
        found = []
        for index in range(1, length - 1, divided_up(length, _ITEMS_SEARCHED) or 1):
            if not untyped:
                break
            item = read_item(self.items, index)
            typed = {n for n, leaf in enumerate(tf.nest.flatten(item)) if not is_untyped(leaf)}
            if typed & untyped:
                found.append(item)
                untyped -= typed
        return found

    @property
    def title(self) -> str:
        return type(self.items).__name__

    def identity(self) -> dict[str, Any]:
        return {"type": self.title} | super().identity()

    def state(self) -> Json:
        return digest_tensors(self._examples(self.length) if self.length else [])

    def layout_of(self, number: int) -> str:
        return f"part {number} of each item"

    def advice(self, access: Access) -> list[str]:
        return [
            f"Python calls `{self.title}.__getitem__` for every item of every epoch, on "
            f"{self._workers} thread(s). Raise `workers`, or store the items with `tfra.cache`."
        ]


def _bytes(item: Element) -> int:
    total = 0
    for array in map(np.asarray, tf.nest.flatten(item, expand_composites=True)):
        total += sum(map(len, array.flat)) if array.dtype == object else array.nbytes
    return total


class _Fetcher:
    """Calls `__getitem__`, and sorts what comes into columns."""

    def __init__(
        self,
        callers: Callers,
        title: str,
        structure: Nest,
        columns: list[ColumnType],
        composites: Mapping[int, tf.TypeSpec],
    ) -> None:
        self._callers = callers
        self._title = title
        self._structure = structure
        self._columns = columns
        self._composites = composites
        self._lock = threading.Lock()  # Each branch of a pipeline reads on a thread of its own.

    def __call__(self, indices: np.ndarray) -> list[np.ndarray]:
        stacks = [column.empty(len(indices)) for column in self._columns]
        with self._lock:
            items = self._callers.items_at(indices.tolist(), plain_item)
        for row, index in enumerate(indices.tolist()):
            leaves = self._leaves(index, items[row])
            for stack, column, leaf in zip(stacks, self._columns, leaves, strict=True):
                stack[row] = leaf if column.varies else leaf[()]
        return stacks

    def _leaves(self, index: int, item: Element) -> list[np.ndarray]:
        try:
            if _outline(item) != _outline(self._structure):
                raise ValueError(f"it holds {_outline(item)} for {_outline(self._structure)}.")
            leaves = tf.nest.flatten(item)
            for n, spec in self._composites.items():
                leaf = as_composite(leaves[n])
                if not spec.is_compatible_with(leaf):
                    raise ValueError(f"it has {tf.type_spec_from_value(leaf)} in place of {spec}.")
                leaves[n] = np.array(serialized(leaf, spec).numpy(), object)
            return list(map(self._fitted, self._columns, leaves))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{self._title}[{index}] does not fit the element spec: {error} "
                "Pass an `element_spec` that covers every item, with None for sizes that differ."
            ) from None

    def _fitted(self, column: ColumnType, leaf: np.ndarray | None) -> np.ndarray:
        if leaf is None:
            raise ValueError("it holds None.")
        if is_untyped(leaf):
            leaf = with_rank(leaf, column.shape)
        if not tf.TensorShape(column.shape).is_compatible_with(leaf.shape):
            raise ValueError(f"it has shape {leaf.shape} in place of {tuple(column.shape)}.")
        if leaf.size and (leaf.dtype.kind in "OSU") != (column.kind == "strings"):
            raise ValueError(f"it has {leaf.dtype} in place of {column.dtype}.")
        if column.kind == "strings":
            return as_strings(leaf)
        cast = leaf.astype(column.dtype, copy=False)
        rounds = cast.dtype.kind in "fc" and np.can_cast(leaf.dtype, cast.dtype, "same_kind")
        if leaf.dtype != cast.dtype and not rounds and not np.array_equal(cast, leaf):
            raise ValueError(f"it has {leaf.dtype} values that {column.dtype} cannot hold.")
        return cast


def _outline(nest: Nest) -> Nest:
    """Its keys and lengths."""
    if isinstance(nest, Mapping):
        return {key: _outline(value) for key, value in nest.items()}
    if not isinstance(nest, tuple):
        return "array"
    return tuple(map(_outline, nest))
