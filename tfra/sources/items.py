"""Python objects with `__len__` and `__getitem__`."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.sources.access import Access
from tfra.sources.columnar import ColumnarReader
from tfra.sources.columns import ColumnType, UnsupportedError, as_strings, number_type
from tfra.sources.digests import digest_tensors

_GUESSED_ITEM_BYTES = 256 << 10


class ItemReader(ColumnarReader):
    kind, gives_batches = "items", False

    def __init__(self, items: Any, length: int, spec: Any, workers: int) -> None:
        self.items, self.threads = items, workers
        examples = self._examples(length) if spec is None else []
        columns = _infer(examples, self.gives_batches) if examples else _declared(spec)
        nest = examples[0] if examples else _as_nest(spec, tf.TypeSpec)
        structure = tf.nest.pack_sequence_as(nest, range(len(columns)))
        super().__init__(structure, columns, length)
        guess = _GUESSED_ITEM_BYTES
        self.record_bytes = sum(column.fixed_bytes or guess for column in columns)
        self.record_bytes = max([self.record_bytes, *map(_bytes, examples)])
        self.use_python(
            range(len(columns)), self._calling(_Fetcher(items, structure, columns, workers))
        )

    def _calling(self, fetch: Callable[..., Any]) -> Callable[..., Any]:
        return fetch

    def _examples(self, length: int) -> list[Any]:
        if not length:
            raise ValueError(f"{self.title} is empty, so pass `element_spec` to say what it holds.")
        return [read_item(self.items, index) for index in sorted({0, length - 1})]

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
            f"{self.threads} thread(s). Raise `workers`, or store the items once with `tfra.cache`."
        ]


def _bytes(item: Any) -> int:
    leaves = tf.nest.flatten(item)
    return sum(sum(map(len, x.flat)) if x.dtype == object else x.nbytes for x in leaves)


class _Fetcher:
    """Calls `__getitem__`, and sorts what comes into columns."""

    def __init__(self, items: Any, structure: Any, columns: list[ColumnType], workers: int) -> None:
        self._items, self._structure, self._columns = items, structure, columns
        self._map: Any = ThreadPoolExecutor(workers, "tfra").map if workers > 1 else map
        self._lock = threading.Lock()  # Each branch of a pipeline reads on a thread of its own.

    def __call__(self, indices: np.ndarray) -> list[np.ndarray]:
        stacks = [column.empty(len(indices)) for column in self._columns]
        with self._lock:
            items = list(self._map(self._leaves, indices.tolist()))
        for row, leaves in enumerate(items):
            for stack, column, leaf in zip(stacks, self._columns, leaves, strict=True):
                stack[row] = leaf if column.varies else leaf[()]
        return stacks

    def _leaves(self, index: int) -> list[np.ndarray]:
        item = read_item(self._items, index)
        try:
            if _outline(item) != _outline(self._structure):
                raise ValueError(f"it holds {_outline(item)} for {_outline(self._structure)}.")
            return list(map(self._fitted, self._columns, tf.nest.flatten(item)))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{type(self._items).__name__}[{index}] does not fit the element spec: {error} "
                "Pass an `element_spec` that covers every item, with None for sizes that differ."
            ) from None

    def _fitted(self, column: ColumnType, leaf: np.ndarray) -> np.ndarray:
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
    try:
        return _as_nest(items[index], ())
    except Exception as error:
        # TensorFlow passes on only the text, and would take a StopIteration for the end.
        name = f"{type(items).__name__}[{index}]"
        raise RuntimeError(f"{name} raised {error!r}\n\n{traceback.format_exc()}") from error


def _as_nest(item: Any, leaf_types: Any) -> Any:
    """Tuples and dicts of arrays. A list of scalars is an array, and any other list a tuple."""
    if isinstance(item, leaf_types):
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
    return np.array(item, object) if _is_text(item) == {True} else np.asarray(item).copy()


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


def _infer(examples: list[Any], batches: bool) -> list[ColumnType]:
    def column(leaf: np.ndarray | None) -> ColumnType:
        if leaf is None or (batches and not leaf.ndim):
            what = "None" if leaf is None else "a scalar, which is no batch"
            raise UnsupportedError(f"An item holds {what}. Give arrays, in tuples and dicts.")
        shape = (None, *leaf.shape[1:]) if batches else leaf.shape
        if leaf.dtype.kind in "OSU" and all(isinstance(x, (str, bytes)) for x in leaf.flat):
            return ColumnType("strings", "string", shape)
        return ColumnType("numbers", number_type(leaf.dtype), shape)

    def covering(*leaves: np.ndarray) -> ColumnType:
        first, last = column(leaves[0]), column(leaves[-1])
        if first.kind == last.kind == "numbers":
            dtype = np.result_type(first.dtype, last.dtype).name
            first, last = first._replace(dtype=dtype), last._replace(dtype=dtype)
        if merged := first.merged(last):
            return merged
        raise ValueError(f"The first item holds {first} where the last holds {last}.")

    tf.nest.assert_same_structure(examples[0], examples[-1])
    return list(map(covering, *map(tf.nest.flatten, examples)))


def _declared(spec: Any) -> list[ColumnType]:
    def column(leaf: Any) -> ColumnType:
        if not isinstance(leaf, tf.TensorSpec) or leaf.shape.rank is None:
            raise TypeError(
                f"`element_spec` must hold `tf.TensorSpec`s of known rank, not {leaf!r}."
            )
        kind: Any = "strings" if leaf.dtype == tf.string else "numbers"
        return ColumnType(kind, leaf.dtype.name, tuple(leaf.shape))

    return list(map(column, tf.nest.flatten(spec)))
