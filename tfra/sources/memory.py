"""Records that need no file: arrays in memory, and evenly spaced numbers."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.large_tensors import LargeTensor
from tfra.common.specs import describe_spec, map_tensors
from tfra.common.types import Array, Element, Leaf, Nest
from tfra.compat.building import as_element, unbatched_spec
from tfra.sources.access import Access
from tfra.sources.reader import Reader, ReadPlan, Rows, objects

_SAMPLED_STRINGS = 1024


class MemoryReader(Reader):
    kind = "arrays"
    may_have_bad_records = False

    def __init__(self, tensors: Nest) -> None:
        with tf.init_scope(), tf.device("CPU:0"):
            self.tensors, spec = as_element(tensors)
            leaves = [leaf for leaf in tf.nest.flatten(self.tensors) if tf.is_tensor(leaf)]
            if any(isinstance(leaf, tf.SparseTensor) for leaf in leaves):
                raise TypeError("Sparse tensors have no random access. Make them ragged or dense.")
            shapes = [tuple(leaf.shape) for leaf in leaves]
            if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
                raise ValueError(
                    f"The arrays must share a first dimension, but their shapes are {shapes}."
                )
            self.length = shapes[0][0]
            self.spec = unbatched_spec(spec)
            self.record_bytes = sum(map(_bytes, leaves)) // max(1, self.length)

    @functools.cached_property
    def _leaves(self) -> list[Leaf]:
        """With numbers as NumPy's views of the tensors."""
        return [
            np.asarray(leaf) if isinstance(leaf, tf.Tensor) and leaf.dtype != tf.string else leaf
            for leaf in tf.nest.flatten(self.tensors)
        ]

    def read(self, indices: np.ndarray) -> Rows:
        def rows(leaf: Leaf) -> np.ndarray:
            if isinstance(leaf, np.ndarray):
                return leaf[indices]
            if isinstance(leaf, tf.Tensor):
                return tf.raw_ops.GatherV2(params=leaf, indices=indices, axis=0).numpy()
            return objects([leaf[at] if tf.is_tensor(leaf) else None for at in indices.tolist()])

        return list(map(rows, self._leaves))

    def read_tensors(self, indices: tf.Tensor) -> Element:
        return map_tensors(lambda large: tf.gather(large.opened(), indices), self._large_tensors)

    @functools.cached_property
    def _large_tensors(self) -> Nest:
        return map_tensors(
            lambda leaf: LargeTensor(leaf) if tf.is_tensor(leaf) else None, self.tensors
        )

    def read_plan(self, access: Access) -> ReadPlan:
        paths = [f"{describe_spec(self.spec)}: gathered from memory"]
        return ReadPlan(self.read, self.read_tensors, lambda: paths)


class RangeReader(Reader):
    kind = "range"
    may_have_bad_records = False

    def __init__(self, numbers: range, dtype: tf.DType = tf.int64) -> None:
        self._numbers = numbers
        self.spec = tf.TensorSpec([], dtype)
        self.length = max(0, -((numbers.start - numbers.stop) // numbers.step))
        self.record_bytes = self.spec.dtype.size

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"start": self._numbers.start, "step": self._numbers.step}

    def read(self, indices: np.ndarray) -> Rows:
        return [self._at(indices).astype(self.spec.dtype.as_numpy_dtype)]

    def read_tensors(self, indices: tf.Tensor) -> Element:
        return tf.cast(self._at(indices), self.spec.dtype)

    def read_plan(self, access: Access) -> ReadPlan:
        return ReadPlan(self.read, self.read_tensors, lambda: ["computed"])

    def _at(self, indices: Array) -> Array:
        return indices * self._numbers.step + self._numbers.start


def _bytes(leaf: Leaf) -> int:
    values = leaf.flat_values if isinstance(leaf, tf.RaggedTensor) else leaf
    count = values.shape.num_elements()
    if values.dtype != tf.string or not count:
        return count * values.dtype.size
    sample = tf.reshape(values, [-1])[:: 1 + count // _SAMPLED_STRINGS]
    return int(count * tf.strings.length(sample).numpy().mean())
