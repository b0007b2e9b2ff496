"""The compiled ops, as Python calls them."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.native import library
from tfra.native.layout import Layout

_ERROR, _ENDS = -1, 1 << 32  # slots of `Allocate` in ops/exports.cc
_ERRORS = {
    tf.errors.DATA_LOSS: tf.errors.DataLossError,
    tf.errors.FAILED_PRECONDITION: tf.errors.FailedPreconditionError,
    tf.errors.INVALID_ARGUMENT: tf.errors.InvalidArgumentError,
    tf.errors.RESOURCE_EXHAUSTED: tf.errors.ResourceExhaustedError,
}


def _library() -> library.Library:
    loaded = library.load()
    assert loaded, "callers check that the library is there"
    return loaded


def permute(
    positions: tf.Tensor, lengths: tf.Tensor, key: tf.Tensor, epochs: tf.Tensor
) -> tf.Tensor:
    return _library().ops.tfra_permute(positions, lengths, key, epochs)


def permute_now(positions: np.ndarray, lengths: Any, key: int, epochs: Any) -> np.ndarray:
    """The same with no graph."""
    parts = [np.asarray(each, np.int64) for each in (positions, lengths, epochs)]
    places = (ctypes.c_int64 * len(positions))()
    numbers, sizes = b"".join([each.tobytes() for each in parts]), [each.size for each in parts]
    if not _library().functions.tfra_permute(numbers, *sizes, key, places):
        raise IndexError("A position lies outside the shuffle.")
    return np.frombuffer(memoryview(places), np.int64)


def decoded(filter_id: int, values: Sequence[int], stored: bytes, size: int) -> bytes | None:
    """A chunk that one filter stored; None if the op cannot decode it."""
    out, words = ctypes.create_string_buffer(size), np.array(values, np.uint32).tobytes()
    arguments = (words, len(values), stored, len(stored), out, size)
    return out.raw if _library().functions.tfra_decode(filter_id, *arguments) else None


class CompiledReader:
    """Reads a layout's columns. Its files stay mapped, and its chunks cached, while it lives."""

    def __init__(self, layout: Layout, types: Sequence[tf.DType]) -> None:
        functions = _library().functions
        functions.tfra_set_cache_budget(library.cache_budget())
        self._types = list(types)
        self._numpy_types = [np.dtype(each.as_numpy_dtype) for each in types]
        self._words = layout.words()
        digest = hashlib.blake2b(self._words.data, digest_size=8).digest()
        self._id = int.from_bytes(digest, "little", signed=True)
        self._read = functools.partial(
            functions.tfra_read, self._id, self._words.ctypes.data, len(self._words)
        )
        functions.tfra_pin(self._id)
        weakref.finalize(self, functions.tfra_unpin, self._id)

    @functools.cached_property
    def _layout(self) -> tf.Tensor:
        with tf.init_scope(), tf.device("CPU:0"):
            return tf.constant(self._words)

    def read(self, indices: np.ndarray) -> list[np.ndarray]:
        """With no graph. Each array is flat."""
        slots: dict[int, np.ndarray] = {}
        if code := self._read(indices.tobytes(), len(indices), _allocate, slots):
            raise _ERRORS[code](None, None, slots[_ERROR].tobytes().decode(errors="replace"))
        return [
            _strings(slots[n].tobytes(), slots[_ENDS + n])
            if dtype.hasobject
            else slots[n].view(dtype)
            for n, dtype in enumerate(self._numpy_types)
        ]

    def read_tensors(self, indices: tf.Tensor) -> list[tf.Tensor]:
        return _library().ops.tfra_read(indices, np.int64(self._id), self._layout, self._types)

    def read_ahead(self, indices: tf.Tensor) -> tf.Tensor:
        """Start the disk on these records, if it is needed at all. Returns the indices."""
        same = _library().ops.tfra_read_ahead(indices, np.int64(self._id), self._layout)
        same.set_shape(indices.shape)
        return same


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
