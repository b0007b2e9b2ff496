"""The compiled ops, as Python calls them."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfra.common.types import Integers
from tfra.native import library
from tfra.native.layout import Layout

# Slots of `Allocate` in ops/exports.cc.
_ERROR = -1
_ENDS = 1 << 32
_MEMORY = ctypes.c_char * (1 << 48)  # A type for each size would be made anew each time.
_ERRORS = {
    getattr(tf.errors, name)(None, None, "").error_code: getattr(tf.errors, name)
    for name in ("DataLossError", "FailedPreconditionError", "InvalidArgumentError",
                 "NotFoundError", "ResourceExhaustedError")
}  # fmt: skip


def loaded() -> library.Library:
    found = library.load()
    assert found, "callers check that the library is there"
    return found


def arrays_from(
    function: Callable[..., int], numbers: np.ndarray, types: Sequence[np.dtype] = ()
) -> list[np.ndarray]:
    """Calls one of the library's functions that take int64s and give flat arrays."""
    slots: dict[int, np.ndarray] = {}
    if code := function(numbers.tobytes(), len(numbers), _allocate, slots):
        message = slots[_ERROR].tobytes().decode(errors="replace")
        raise _ERRORS.get(code, tf.errors.UnknownError)(None, None, message)
    return [
        _strings(slots[n].tobytes(), slots[_ENDS + n]) if dtype.hasobject else slots[n].view(dtype)
        for n, dtype in enumerate(types)
    ]


def shaped_like(indices: tf.Tensor, same: tf.Tensor) -> tf.Tensor:
    """For an op that passes its indices on, of which TensorFlow forgets the shape."""
    same.set_shape(indices.shape)
    return same


def permute(
    positions: tf.Tensor, lengths: tf.Tensor, key: tf.Tensor, epochs: tf.Tensor
) -> tf.Tensor:
    return loaded().ops.tfra_permute(positions, lengths, key, epochs)


def permute_now(positions: np.ndarray, lengths: Integers, key: int, epochs: Integers) -> np.ndarray:
    """The same with no graph."""
    parts = [np.asarray(vector, np.int64) for vector in (positions, lengths, epochs)]
    places = (ctypes.c_int64 * len(positions))()
    numbers = b"".join([part.tobytes() for part in parts])
    sizes = [part.size for part in parts]
    if not loaded().functions.tfra_permute(numbers, *sizes, key, places):
        raise IndexError("A position lies outside the shuffle.")
    return np.frombuffer(memoryview(places), np.int64)


def can_densify(dtype: np.dtype) -> bool:
    return bool(library.load()) and (dtype.kind in "iu" or dtype in (np.float32, np.float64))


def densify(
    values: tf.Tensor,
    lengths: tf.Tensor,
    columns: tf.Tensor,
    width: int,
    title: str,
    rows: tf.Tensor,
) -> tf.Tensor:
    numbers = map(np.int64, (width, values.dtype.size, values.dtype.is_floating))
    text = np.frombuffer(title.encode(errors="replace"), np.uint8)
    return loaded().ops.tfra_densify(values, lengths, columns, *numbers, text, rows)


def decoded(filter_id: int, values: Sequence[int], stored: bytes, size: int) -> bytes | None:
    """A chunk that one filter stored; None if the op cannot decode it."""
    out = ctypes.create_string_buffer(size)
    words = np.array(values, np.uint32).tobytes()
    arguments = (words, len(values), stored, len(stored), out, size)
    if not loaded().functions.tfra_decode(filter_id, *arguments):
        return None
    return out.raw


Fetch = Callable[[list[tuple[int, int, memoryview]]], None]
"""Fills each piece of memory from a remote file, by that file's number and an offset in it."""


class CompiledReader:
    """Reads a layout's columns. Its files stay mapped, and its chunks cached, while it lives."""

    def __init__(
        self, layout: Layout, types: Sequence[tf.DType], fetch: Fetch | None = None
    ) -> None:
        functions = loaded().functions
        functions.tfra_set_cache_budget(library.cache_budget())
        self._types = list(types)
        self._fetch = fetch
        self._numpy_types = [np.dtype(dtype.as_numpy_dtype) for dtype in types]
        self._words = layout.words()
        digest = hashlib.blake2b(self._words.data, digest_size=8).digest()
        self._id = int.from_bytes(digest, "little", signed=True)
        self._named = (self._id, self._words.ctypes.data, len(self._words))
        self._read = functools.partial(functions.tfra_read, *self._named)
        functions.tfra_pin(self._id)
        weakref.finalize(self, functions.tfra_unpin, self._id)

    @functools.cached_property
    def _in_graph(self) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.init_scope(), tf.device("CPU:0"):
            return tf.constant(self._id, tf.int64), tf.constant(self._words)

    def read(self, indices: np.ndarray) -> list[np.ndarray]:
        """With no graph. Each array is flat."""
        if self._fetch:
            return self.read_in_bulk(indices)
        return arrays_from(self._read, indices, self._numpy_types)

    def read_tensors(self, indices: tf.Tensor, cached_percent: int = 100) -> list[tf.Tensor]:
        """So much of each file may stay in the page cache. The rest is read past it."""
        arguments = (*self._in_graph, np.int64(cached_percent), self._types)
        return loaded().ops.tfra_read(indices, *arguments)

    def read_ahead(
        self, indices: tf.Tensor, cached_percent: int = 100, always: bool = False
    ) -> tf.Tensor:
        """Start the disk on these records, if it is needed at all. Returns the indices."""
        same = loaded().ops.tfra_read_ahead(
            indices, *self._in_graph, np.int64(cached_percent), np.int64(always)
        )
        return shaped_like(indices, same)

    def decode_ahead(self, indices: tf.Tensor, always: bool = False) -> tf.Tensor:
        """Brings their chunks into the chunk cache. Returns the indices."""
        same = loaded().ops.tfra_decode_ahead(
            self.read_ahead(indices, always=always), *self._in_graph
        )
        return shaped_like(indices, same)

    def read_in_bulk(self, indices: np.ndarray) -> list[np.ndarray]:
        """`read`, but that it first asks the disk or the server for all that it will need."""
        fetching = _Fetching(self._fetch)
        callback = _fetch if self._fetch else library.FETCH()
        read = functools.partial(
            loaded().functions.tfra_read_in_bulk, *self._named, callback, fetching
        )
        try:
            return arrays_from(read, indices, self._numpy_types)
        except tf.errors.FailedPreconditionError as error:
            raise (fetching.error or error) from None


@dataclass
class _Fetching:
    """An exception cannot pass through the library, so the callback leaves it here."""

    fetch: Fetch | None
    error: BaseException | None = None


@library.FETCH
def _fetch(fetching: _Fetching, ranges: int, count: int) -> bool:
    try:
        assert fetching.fetch
        rows = np.frombuffer(ctypes.string_at(ranges, 32 * count), np.int64).reshape(count, 4)
        pieces = [
            (file, offset, memoryview(_MEMORY.from_address(address)).cast("B")[:size])
            for file, offset, size, address in rows.tolist()
        ]
        fetching.fetch(pieces)
    except BaseException as error:
        fetching.error = fetching.error or error
    return fetching.error is None


@library.ALLOCATE
def _allocate(slots: dict[int, np.ndarray], slot: int, size: int) -> int | None:
    try:
        slots[slot] = np.empty(size, np.uint8)
    except MemoryError:
        return None
    return slots[slot].ctypes.data


def _strings(text: bytes, ends: np.ndarray) -> np.ndarray:
    cuts = itertools.pairwise([0, *ends.view(np.int64).tolist()])
    return np.array([text[start:stop] for start, stop in cuts], object)
