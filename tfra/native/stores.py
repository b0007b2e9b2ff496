"""The compiled side of a store, and the records that it reads. ops/core/store.h is the other."""

from __future__ import annotations

import ctypes
import enum
import functools
import itertools
import math
import secrets
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.native import library, ops
from tfra.python_calls import counted

CHECKSUM_BYTES, COUNT_BYTES = 4, 8

_OPEN: weakref.WeakValueDictionary[int, CompiledStore] = weakref.WeakValueDictionary()


class Part(NamedTuple):
    """One tensor of a record."""

    dtype: tf.DType
    shape: tuple[int, ...] | None  # None if its number of items varies, and then it comes flat


class Packed(NamedTuple):
    """Some records: an array for each part and, for each that varies, every record's count."""

    arrays: Sequence[np.ndarray]
    counts: Sequence[np.ndarray] = ()


class Sealed(NamedTuple):
    """Some records as they stand in a store, end to end."""

    indices: np.ndarray
    content: np.ndarray
    starts: np.ndarray


class Need(enum.IntEnum):
    """`Store::Need` of ops/core/store.h, which says what a filler returns for each."""

    SOON = 0
    NOW = 1
    AT_LAST = 2


Filler = Callable[[np.ndarray, Need], np.ndarray | None]


class CompiledStore:
    def __init__(
        self, descriptor: int, header: Sequence[int], parts: Sequence[Part], fill: Filler
    ) -> None:
        """`header` is the key, the length, where the log starts, and its capacity or 0."""
        functions, self._parts, self.fill = ops.loaded().functions, parts, fill
        self._id = secrets.randbits(63)  # so that a graph from another process finds no store
        self._types = [part.dtype for part in parts]
        words = [*header]
        for dtype, shape in parts:
            size = 0 if dtype == tf.string else dtype.size
            words += [size, shape is None, len(shape or ()), *(shape or ())]
        self._call("open_store", np.array(words, np.int64), [], descriptor, _fill)
        weakref.finalize(self, functions.tfra_close_store, self._id).atexit = False
        _OPEN[self._id] = self

    def read(self, indices: np.ndarray) -> list[np.ndarray]:
        """With no graph. Each array is flat."""
        return self._call("read_store", indices, [each.as_numpy_dtype for each in self._types])

    def read_tensors(self, indices: tf.Tensor, cached_percent: int = 100) -> list[tf.Tensor]:
        arguments = (np.int64(self._id), np.int64(cached_percent), self._types)
        return ops.loaded().ops.tfra_read_store(indices, *arguments)

    def read_ahead(self, indices: tf.Tensor, cached_percent: int = 100) -> tf.Tensor:
        arguments = (indices, np.int64(self._id), np.int64(cached_percent))
        return tf.ensure_shape(ops.loaded().ops.tfra_read_store_ahead(*arguments), indices.shape)

    def fill_ahead(self, indices: tf.Tensor) -> tf.Tensor:
        same = ops.loaded().ops.tfra_fill_store_ahead(indices, np.int64(self._id))
        return tf.ensure_shape(same, indices.shape)

    def missing(self, indices: np.ndarray) -> np.ndarray:
        """Those that are absent or damaged."""
        return self._call("missing", indices, [np.int64])[0]

    def sealed(self, indices: np.ndarray, records: Packed) -> Sealed:
        is_fixed = all(shape is not None and dtype != tf.string for dtype, shape in self._parts)
        content, starts = (_fixed if is_fixed else _varying)(len(indices), self._parts, records)
        self._call("seal", indices, [], content.ctypes.data, content.nbytes)
        return Sealed(indices, content, starts)

    def _call(self, name: str, numbers: np.ndarray, types: list[Any], *first: Any) -> list[Any]:
        function = getattr(ops.loaded().functions, f"tfra_{name}")
        call = functools.partial(function, self._id, *first)
        return ops.arrays_from(call, numbers, list(map(np.dtype, types)))


def _fixed(count: int, parts: Sequence[Part], records: Packed) -> tuple[np.ndarray, np.ndarray]:
    rows = [
        _bytes(array, part).reshape(count, part.dtype.size * math.prod(part.shape or ()))
        for array, part in zip(records.arrays, parts, strict=True)
    ]
    table = np.concatenate([np.empty((count, CHECKSUM_BYTES), np.uint8), *rows], axis=1)
    return table.ravel(), np.arange(count) * table.shape[1]


def _varying(count: int, parts: Sequence[Part], records: Packed) -> tuple[np.ndarray, np.ndarray]:
    varying = iter(records.counts)

    def by_record(array: np.ndarray, part: Part) -> Iterator[list[Any]]:
        each = next(varying).tolist() if part.shape is None else [math.prod(part.shape)] * count
        is_text, size = part.dtype == tf.string, part.dtype.size
        items: Any = array.ravel().tolist() if is_text else _bytes(array, part).data
        for a, b in itertools.pairwise(itertools.accumulate(each, initial=0)):
            yield [_count(b - a)] * (part.shape is None) + (
                [piece for text in items[a:b] for piece in (_count(len(text)), text)]
                if is_text
                else [items[a * size : b * size]]
            )

    pieces, sizes = [], []
    for record in zip(*map(by_record, records.arrays, parts), strict=True):
        body = list(itertools.chain(*record))
        sizes.append(CHECKSUM_BYTES + COUNT_BYTES + sum(map(len, body)))
        pieces += [bytes(CHECKSUM_BYTES), _count(sizes[-1]), *body]
    return np.frombuffer(bytearray().join(pieces), np.uint8), np.cumsum([0, *sizes[:-1]])


def _bytes(array: np.ndarray, part: Part) -> np.ndarray:
    return np.ascontiguousarray(array, part.dtype.as_numpy_dtype).ravel().view(np.uint8)


def _count(number: int) -> bytes:
    return number.to_bytes(COUNT_BYTES, "little")


@library.FILL
@counted
def _fill(store: int, indices: int, count: int, need: int, reply: int) -> int:
    code = tf.errors.OK
    try:
        wanted = np.frombuffer(ctypes.string_at(indices, count * COUNT_BYTES), np.int64)
        given = _OPEN[store].fill(wanted, Need(need))
        answer = b"" if given is None else given.tobytes()
    except tf.errors.OpError as error:
        ends_the_data = error.error_code == tf.errors.OUT_OF_RANGE
        code = tf.errors.INVALID_ARGUMENT if ends_the_data else error.error_code
        answer = error.message.encode(errors="replace")
    except Exception as error:
        code, answer = (
            tf.errors.UNKNOWN,
            f"{type(error).__name__}: {error}".encode(errors="replace"),
        )
    ops.loaded().functions.tfra_reply(reply, answer, len(answer))
    return code - 1
