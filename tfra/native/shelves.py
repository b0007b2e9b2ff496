"""A cache in memory that holds TensorFlow's own tensors, and so hands them out with no copy."""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfra.native import ops


class Shelf:
    """An element for each slot. With `most_bytes`, it keeps only those that fit."""

    def __init__(self, types: Sequence[tf.DType], most_bytes: int | None = None) -> None:
        self._library = ops.loaded()
        self._types = list(types)
        self._id = secrets.randbits(63)  # so that a graph from another process finds no shelf
        functions = self._library.functions
        is_text = bytes(dtype == tf.string for dtype in types)
        limit = 0 if most_bytes is None else max(1, most_bytes)
        functions.tfra_open_shelf(self._id, is_text, len(is_text), limit)
        weakref.finalize(self, functions.tfra_close_shelf, self._id).atexit = False

    @property
    def bytes_held(self) -> int:
        return self._library.functions.tfra_shelf_bytes(self._id)

    @property
    def count(self) -> int:
        return self._library.functions.tfra_shelf_count(self._id)

    def find_absent(self, slots: tf.Tensor) -> tf.Tensor:
        """1 for each that has to be computed and kept, and 0 for each that is there in its turn."""
        return ops.shaped_like(slots, self._library.ops.tfra_find_absent(slots, np.int64(self._id)))

    def keep(self, slot: tf.Tensor, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Returns what the slot holds now or, if there is no room, the same tensors."""
        return self._library.ops.tfra_keep(slot, np.int64(self._id), tensors)

    def give(self, slot: tf.Tensor) -> list[tf.Tensor]:
        return self._library.ops.tfra_give(slot, np.int64(self._id), self._types)
