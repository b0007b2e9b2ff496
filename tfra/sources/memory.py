"""Arrays in memory."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.plan.graph import describe_spec, map_tensors
from tfra.plan.source import Source
from tfra.sources.digests import digest_tensors
from tfra.tf_private.building import as_element, unbatched_spec


class MemorySource(Source):
    def __init__(self, tensors: Any) -> None:
        with tf.init_scope(), tf.device("CPU:0"):
            self._tensors, spec = as_element(tensors)
        leaves = [leaf for leaf in tf.nest.flatten(self._tensors) if tf.is_tensor(leaf)]
        if any(isinstance(leaf, tf.SparseTensor) for leaf in leaves):
            raise TypeError("Sparse tensors have no random access. Make them ragged or dense.")
        shapes = [tuple(leaf.shape) for leaf in leaves]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(
                f"The arrays must share a first dimension, but their shapes are {shapes}."
            )
        self._length = shapes[0][0]
        self._spec = unbatched_spec(spec)
        self.record_bytes = sum(
            leaf.dtype.size * int(np.prod([size or 1 for size in leaf.shape[1:]]))
            for leaf in leaves
        )

    @property
    def length(self) -> int:
        return self._length

    @property
    def spec(self) -> Any:
        return self._spec

    @functools.cached_property
    def _digest(self) -> str:
        return digest_tensors(self._tensors)

    def describe(self) -> str:
        return (
            f"arrays: {self.length} records of {describe_spec(self.spec)}, content {self._digest}"
        )

    def read(self, indices: tf.Tensor) -> Any:
        return map_tensors(
            lambda leaf: tf.gather(leaf, indices) if tf.is_tensor(leaf) else None, self._tensors
        )
