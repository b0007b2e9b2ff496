"""Slots for records, which fill on demand: behind `cache`, staging and remote files alike.

ops/core/store_file.cc owns the format. Each record carries a checksum, so whatever a crash, a full
disk or damage leaves behind reads as absent, and is filled again.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import os
import secrets
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, DTypeLike

from tfra.common.python_calls import counted
from tfra.common.rounding import divided_up
from tfra.common.types import Array
from tfra.native import library, ops

VERSION = 1
MAX_SLOTS = 2**40
CHECKSUM_BYTES = 4
COUNT_BYTES = 8
_PAGE = 4096

_OPEN: weakref.WeakValueDictionary[int, Store] = weakref.WeakValueDictionary()


class Field(NamedTuple):
    """One tensor of a record."""

    dtype: tf.DType
    shape: tuple[int, ...] | None  # None if its number of items varies, and then it comes flat


class Need(enum.IntEnum):
    """`Store::Need` of ops/core/store.h, which says what a filler returns for each."""

    SOON = 0
    NOW = 1
    AT_LAST = 2


Filler = Callable[[np.ndarray, Need], np.ndarray | None]
Arrays = Sequence[np.ndarray]


class Store:
    """With no `path` it is in memory. With a `capacity`, the oldest records make room."""

    def __init__(
        self, path: str, key: int, length: int, fields: Sequence[Field], capacity: int = 0
    ) -> None:
        self._functions = ops.loaded().functions
        self._fields = fields
        self._id = secrets.randbits(63)  # so that a graph from another process finds no store
        self._types = [field.dtype for field in fields]
        self.fill: Filler  # for `read` and `read_tensors`
        words = [key, length, capacity]
        for dtype, shape in fields:
            size = 0 if dtype == tf.string else dtype.size
            words += [size, shape is None, len(shape or ()), *(shape or ())]
        packed = np.array(words, np.int64).tobytes()
        opening = self._id, os.fsencode(path), _fill, packed, len(words)
        _check(self._functions.tfra_open_store(*opening))
        weakref.finalize(self, self._functions.tfra_close_store, self._id).atexit = False
        self.capacity: int = self._functions.tfra_store_capacity(self._id)
        _OPEN[self._id] = self

    # In a graph

    def read_tensors(self, indices: tf.Tensor, cached_percent: int = 100) -> list[tf.Tensor]:
        arguments = (np.int64(self._id), np.int64(cached_percent), self._types)
        return ops.loaded().ops.tfra_read_store(indices, *arguments)

    def read_ahead(self, indices: tf.Tensor, cached_percent: int = 100) -> tf.Tensor:
        arguments = (indices, np.int64(self._id), np.int64(cached_percent))
        return ops.shaped_like(indices, ops.loaded().ops.tfra_read_store_ahead(*arguments))

    def fill_ahead(self, indices: tf.Tensor) -> tf.Tensor:
        same = ops.loaded().ops.tfra_fill_store_ahead(indices, np.int64(self._id))
        return ops.shaped_like(indices, same)

    def try_reading(self, indices: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        """The records, and 1; or, if one is absent, tensors of no use, and 0."""
        types = [*self._types, tf.int64]
        *tensors, found = ops.loaded().ops.tfra_try_store(indices, np.int64(self._id), types)
        return tensors, found

    def find_missing(self, indices: tf.Tensor) -> tf.Tensor:
        return ops.loaded().ops.tfra_find_missing(indices, np.int64(self._id))

    def completed(
        self, indices: Array, missing: Array, given: Sequence[tf.Tensor]
    ) -> list[tf.Tensor]:
        """The records at `indices`. It keeps those that were `missing`, if there is room."""
        return ops.loaded().ops.tfra_fill_store(indices, np.int64(self._id), missing, given)

    @property
    def write_error(self) -> int:
        """The errno of why `completed` could not keep some, or 0."""
        return self._functions.tfra_store_write_error(self._id)

    @property
    def bytes_held(self) -> int:
        return self._functions.tfra_store_bytes(self._id)

    def limit(self, most_bytes: int) -> None:
        """Once it holds so many, `completed` keeps no more."""
        self._functions.tfra_limit_store(self._id, most_bytes)

    # With no graph

    def read(self, indices: np.ndarray) -> list[np.ndarray]:
        """Each array is flat."""
        return self._call("read_store", indices, [dtype.as_numpy_dtype for dtype in self._types])

    def missing(self, indices: np.ndarray) -> np.ndarray:
        """Those that are absent or damaged."""
        return self._call("missing", indices, [np.int64])[0]

    def put(self, indices: np.ndarray, arrays: Arrays, counts: Arrays) -> None:
        """`counts` has, for each field that varies, every record's number of items."""
        views, _held = self._views(arrays, counts)
        _check(self._functions.tfra_put(self._id, views, indices.tobytes(), len(indices)))

    def sealed(self, indices: np.ndarray, arrays: Arrays, counts: Arrays) -> np.ndarray:
        """The same records as they would stand in the store, end to end."""
        views, _held = self._views(arrays, counts)
        return self._call("seal", indices, [np.uint8], views)[0]

    @contextmanager
    def locked(self, blocks: Sequence[int], wait: bool) -> Iterator[list[int]]:
        """Excludes other threads and processes from these numbers, and gives those that it got."""
        numbers = np.array(blocks, np.int64)
        locks = ctypes.c_void_p()
        try:
            arguments = numbers.ctypes.data, len(numbers), wait, ctypes.byref(locks)
            _check(self._functions.tfra_lock_blocks(self._id, *arguments))
            yield numbers[numbers >= 0].tolist()
        finally:
            self._functions.tfra_unlock_blocks(locks)

    def _views(self, arrays: Arrays, counts: Arrays) -> tuple[bytes, Arrays]:
        """What `records_of` in ops/exports.cc takes, and the memory that it points into."""
        held = []
        varying = iter(counts)
        for array, (dtype, shape) in zip(arrays, self._fields, strict=True):
            if dtype == tf.string:
                texts = array.ravel().tolist()
                held += [np.frombuffer(b"".join(texts), np.uint8), _integers([*map(len, texts)])]
            else:
                held += [np.ascontiguousarray(array, dtype.as_numpy_dtype), _integers([])]
            held.append(_integers(next(varying) if shape is None else []))
        views = [(buffer.ctypes.data, buffer.nbytes) for buffer in held]
        return np.array(views, np.uint64).tobytes(), held

    def _call(
        self, name: str, numbers: np.ndarray, types: list[DTypeLike], *first: bytes
    ) -> list[np.ndarray]:
        call = functools.partial(getattr(self._functions, f"tfra_{name}"), self._id, *first)
        return ops.arrays_from(call, numbers, [np.dtype(dtype) for dtype in types])


def overhead_bytes(length: int) -> int:
    """Of the header and the table."""
    return _PAGE + divided_up(length * COUNT_BYTES, _PAGE) * _PAGE


def _integers(values: ArrayLike) -> np.ndarray:
    return np.ascontiguousarray(values, np.int64)


def _check(code: int) -> None:
    if code:
        raise OSError(code, os.strerror(code))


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
        code = tf.errors.UNKNOWN
        answer = f"{type(error).__name__}: {error}".encode(errors="replace")
    ops.loaded().functions.tfra_reply(reply, answer, len(answer))
    return code - 1
