"""Python objects with `__len__` and `__getitem__`."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.compat.building import batched_spec, parsed, serialized, unbatched_spec
from tfra.sources.access import Access
from tfra.sources.backends import Backend
from tfra.sources.callers import Callers, as_array, get_item, has_getitems
from tfra.sources.columnar import ColumnarReader
from tfra.sources.columns import ColumnType, Shape, UnsupportedError, as_strings, number_type
from tfra.sources.digests import digest_tensors
from tfra.sources.reader import ReadPlan, Rows, objects

_GUESSED_ITEM_BYTES = 256 << 10
_ITEMS_SEARCHED = 1000  # for one that shows the type of an empty list
_TEXT = ColumnType("strings", "string", ())
_COMPOSITES = (tf.RaggedTensor, tf.SparseTensor)


class ItemReader(ColumnarReader):
    kind, gives_batches = "items", False

    def __init__(
        self, items: Any, length: int, spec: Any, workers: int, in_processes: bool = False
    ) -> None:
        self.items, self._workers = items, workers
        examples = self._examples(length) if spec is None else []
        examples += self._typed_examples(examples, length)
        kinds = _infer(examples, self.gives_batches) if examples else _declared(spec)
        # Ragged and sparse tensors travel serialized.
        self._composites = {
            n: kind for n, kind in enumerate(kinds) if isinstance(kind, tf.TypeSpec)
        }
        columns = [_TEXT if n in self._composites else kind for n, kind in enumerate(kinds)]
        nest = examples[0] if examples else _as_nest(spec, tf.TypeSpec)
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
        how: Any = {"threads": self._workers, "in_bulk": has_getitems(self.items)}
        return dataclasses.replace(super().read_plan(access), **how)

    def record_from(self, row: Any) -> Any:
        return self._with_composites(super().record_from(row), parsed)

    def _with_composites(self, nest: Any, make: Callable[[Any, Any], Any]) -> Any:
        leaves = tf.nest.flatten(nest)
        for n, spec in self._composites.items():
            leaves[n] = make(leaves[n], spec)
        return tf.nest.pack_sequence_as(nest, leaves)

    def _calling(self, fetch: Callable[..., Any]) -> Callable[..., Any]:
        return fetch

    def _examples(self, length: int) -> list[Any]:
        if not length:
            raise ValueError(f"{self.title} is empty, so pass `element_spec` to say what it holds.")
        # Keras looks at the first two batches.
        looked_at = {0, min(int(self.gives_batches), length - 1), length - 1}
        return [read_item(self.items, index) for index in sorted(looked_at)]

    def _typed_examples(self, examples: list[Any], length: int) -> list[Any]:
        """More items, if a part is an empty list in all of these."""
        parts = zip(*map(tf.nest.flatten, examples), strict=False)
        untyped = {n for n, leaves in enumerate(parts) if all(map(_is_untyped, leaves))}
        found = []
        for index in range(1, length - 1, -(-length // _ITEMS_SEARCHED) or 1):
            if not untyped:
                break
            item = read_item(self.items, index)
            typed = {n for n, leaf in enumerate(tf.nest.flatten(item)) if not _is_untyped(leaf)}
            if typed & untyped:
                found.append(item)
                untyped -= typed
        return found

    @property
    def title(self) -> str:
        return type(self.items).__name__

    def identity(self) -> dict[str, Any]:
        return {"type": self.title} | super().identity()

    def state(self) -> Any:
        return digest_tensors(self._examples(self.length) if self.length else [])

    def layout_of(self, number: int) -> str:
        return f"part {number} of each item"

    def advice(self, access: Access) -> list[str]:
        return [
            f"Python calls `{self.title}.__getitem__` for every item of every epoch, on "
            f"{self._workers} thread(s). Raise `workers`, or store the items with `tfra.cache`."
        ]


def _bytes(item: Any) -> int:
    leaves = map(np.asarray, tf.nest.flatten(item, expand_composites=True))
    return sum(sum(map(len, x.flat)) if x.dtype == object else x.nbytes for x in leaves)


class _Fetcher:
    """Calls `__getitem__`, and sorts what comes into columns."""

    def __init__(
        self,
        callers: Callers,
        title: str,
        structure: Any,
        columns: list[ColumnType],
        composites: Mapping[int, Any],
    ) -> None:
        self._callers, self._title = callers, title
        self._structure, self._columns, self._composites = structure, columns, composites
        self._lock = threading.Lock()  # Each branch of a pipeline reads on a thread of its own.

    def __call__(self, indices: np.ndarray) -> list[np.ndarray]:
        stacks = [column.empty(len(indices)) for column in self._columns]
        with self._lock:
            items = self._callers.items_at(indices.tolist(), _plain_item)
        items = list(map(self._leaves, indices.tolist(), items))
        for row, leaves in enumerate(items):
            for stack, column, leaf in zip(stacks, self._columns, leaves, strict=True):
                stack[row] = leaf if column.varies else leaf[()]
        return stacks

    def _leaves(self, index: int, item: Any) -> list[np.ndarray]:
        try:
            if _outline(item) != _outline(self._structure):
                raise ValueError(f"it holds {_outline(item)} for {_outline(self._structure)}.")
            leaves = tf.nest.flatten(item)
            for n, spec in self._composites.items():
                if not spec.is_compatible_with(leaf := _as_composite(leaves[n])):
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
        if _is_untyped(leaf):
            leaf = _with_rank(leaf, column.shape)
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


def read_item(items: Any, index: int) -> Any:
    return tf.nest.map_structure(_as_composite, get_item(items, index, _plain_item))


def _plain_item(item: Any) -> Any:
    """It runs no op of TensorFlow, so a forked process may call it."""
    return _as_nest(item, _COMPOSITES)


def _as_composite(leaf: Any) -> Any:
    if not hasattr(leaf, "tocoo"):
        return leaf
    matrix = leaf.tocoo()  # SciPy's
    places = np.stack([matrix.row, matrix.col], 1).astype(np.int64)
    return tf.sparse.reorder(tf.SparseTensor(places, matrix.data, matrix.shape))


def _as_nest(item: Any, leaf_types: Any) -> Any:
    """Tuples and dicts of arrays. A list of scalars is an array, and any other list a tuple."""
    if isinstance(item, leaf_types) or hasattr(item, "tocoo"):
        return item
    if isinstance(item, Mapping):
        return {key: _as_nest(value, leaf_types) for key, value in item.items()}
    if isinstance(item, tuple) or (isinstance(item, list) and not _is_array(item)):
        parts = [_as_nest(part, leaf_types) for part in item]
        while parts and parts[-1] is None:  # Keras's (x, y, None)
            parts.pop()
        return type(item)(*parts) if hasattr(item, "_fields") else tuple(parts)
    if item is None:
        return None
    # A copy, since users' code may fill the same array again for the next item.
    return np.array(item, object) if _is_text(item) == {True} else as_array(item).copy()


def _is_untyped(leaf: Any) -> bool:
    """NumPy makes floats of an empty list."""
    return isinstance(leaf, np.ndarray) and not leaf.size and leaf.dtype == np.float64


def _with_rank(empty: np.ndarray, shape: Shape) -> np.ndarray:
    """`[]` also stands for no rows of a matrix."""
    return empty.reshape(*empty.shape, *(size or 0 for size in shape[empty.ndim :]))


def _outline(nest: Any) -> Any:
    """Its keys and lengths."""
    if isinstance(nest, Mapping):
        return {key: _outline(value) for key, value in nest.items()}
    return tuple(map(_outline, nest)) if isinstance(nest, tuple) else "array"


def _is_text(item: Any) -> set[bool]:
    return {isinstance(leaf, (bytes, str)) for leaf in tf.nest.flatten(item)}


def _is_array(item: list[Any]) -> bool:
    scalars = all(np.isscalar(x) or (isinstance(x, list) and _is_array(x)) for x in item)
    return scalars and len(_is_text(item)) <= 1


def _infer(examples: list[Any], batches: bool) -> list[Any]:
    def column(leaf: np.ndarray | None) -> ColumnType:
        if leaf is None or (batches and not leaf.ndim):
            what = "None" if leaf is None else "a scalar, which is no batch"
            raise UnsupportedError(f"An item holds {what}. Give arrays, in tuples and dicts.")
        shape = (None, *leaf.shape[1:]) if batches else leaf.shape
        if leaf.dtype.kind in "OSU" and all(isinstance(x, (str, bytes)) for x in leaf.flat):
            return ColumnType("strings", "string", shape)
        return ColumnType("numbers", number_type(leaf.dtype), shape)

    def composite(leaf: Any) -> tf.TypeSpec:
        spec = tf.type_spec_from_value(leaf)
        return batched_spec(unbatched_spec(spec), None) if batches else spec

    def covering(first: ColumnType, later: ColumnType) -> ColumnType:
        if first.kind == later.kind == "numbers":
            dtype = np.result_type(first.dtype, later.dtype).name
            first, later = first._replace(dtype=dtype), later._replace(dtype=dtype)
        if merged := first.merged(later):
            return merged
        raise ValueError(f"The first item holds {first} where a later one holds {later}.")

    def dense(leaves: Sequence[Any]) -> ColumnType:
        typed = [leaf for leaf in leaves if not _is_untyped(leaf)] or leaves
        found = functools.reduce(covering, map(column, typed))
        for empty in filter(_is_untyped, leaves):
            found = covering(found, found._replace(shape=_with_rank(empty, found.shape).shape))
        return found

    def kind(*leaves: Any) -> Any:
        if not isinstance(leaves[0], _COMPOSITES):
            return dense(leaves)
        first, *others = map(composite, leaves)
        if (spec := first.most_specific_common_supertype(others)) is None:
            raise ValueError(f"The first item holds {first} where a later one holds {others[-1]}.")
        return spec

    for example in examples:
        tf.nest.assert_same_structure(examples[0], example)
    return list(map(kind, *map(tf.nest.flatten, examples)))


def _declared(spec: Any) -> list[Any]:
    def column(leaf: Any) -> Any:
        if isinstance(leaf, (tf.RaggedTensorSpec, tf.SparseTensorSpec)):
            return leaf
        if not isinstance(leaf, tf.TensorSpec) or leaf.shape.rank is None:
            raise TypeError(
                f"`element_spec` must hold `tf.TensorSpec`s of known rank, not {leaf!r}."
            )
        kind: Any = "strings" if leaf.dtype == tf.string else "numbers"
        return ColumnType(kind, leaf.dtype.name, tuple(leaf.shape))

    return list(map(column, tf.nest.flatten(spec)))
