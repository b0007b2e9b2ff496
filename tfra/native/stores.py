"""The compiled side of a store, and the records that it reads. ops/core/store.h is the other."""

from __future__ import annotations

import ctypes
import enum
import functools
import itertools
import math
import os
import secrets
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.common.python_calls import counted
from tfra.native import library, ops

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


class Records(NamedTuple):
    """`StoreFile::Records` of ops/core/store_file.h."""

    indices: np.ndarray
    strips: Sequence[np.ndarray]

    @property
    def nbytes(self) -> int:
        return CHECKSUM_BYTES * len(self.indices) + sum(each.nbytes for each in self.strips)

    @property
    def views(self) -> tuple[bytes, int]:
        rows = [(each.ctypes.data, each.nbytes) for each in self.strips]
        return np.array(rows, np.uint64).tobytes(), len(rows)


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
        return ops.shaped_like(indices, ops.loaded().ops.tfra_read_store_ahead(*arguments))

    def fill_ahead(self, indices: tf.Tensor) -> tf.Tensor:
        same = ops.loaded().ops.tfra_fill_store_ahead(indices, np.int64(self._id))
        return ops.shaped_like(indices, same)

    def missing(self, indices: np.ndarray) -> np.ndarray:
        """Those that are absent or damaged."""
        return self._call("missing", indices, [np.int64])[0]

    def records(self, indices: np.ndarray, packed: Packed) -> Records:
        if any(shape is None or dtype == tf.string for dtype, shape in self._parts):
            return Records(indices, [_varying(len(indices), self._parts, packed)])
        return Records(indices, _fixed(len(indices), self._parts, packed))

    def sealed(self, records: Records) -> np.ndarray:
        """As they would stand in the store, end to end."""
        return self._call("seal", records.indices, [np.uint8], *records.views)[0]

    def put(self, records: Records) -> None:
        arguments = (*records.views, records.indices.tobytes(), len(records.indices))
        if code := ops.loaded().functions.tfra_put(self._id, *arguments):
            raise OSError(code, os.strerror(code))

    def _call(self, name: str, numbers: np.ndarray, types: list[Any], *first: Any) -> list[Any]:
        function = getattr(ops.loaded().functions, f"tfra_{name}")
        call = functools.partial(function, self._id, *first)
        return ops.arrays_from(call, numbers, list(map(np.dtype, types)))


def _fixed(count: int, parts: Sequence[Part], records: Packed) -> list[np.ndarray]:
    return [
        _bytes(array, part).reshape(count, part.dtype.size * math.prod(part.shape or ()))
        for array, part in zip(records.arrays, parts, strict=True)
    ]


def _varying(count: int, parts: Sequence[Part], records: Packed) -> np.ndarray:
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

    pieces = []
    for record in zip(*map(by_record, records.arrays, parts), strict=True):
        body = list(itertools.chain(*record))
        pieces += [_count(CHECKSUM_BYTES + COUNT_BYTES + sum(map(len, body))), *body]
    return np.frombuffer(b"".join(pieces), np.uint8)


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
