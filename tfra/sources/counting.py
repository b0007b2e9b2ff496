"""Evenly spaced numbers: `range` and `enumerate`."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfra.sources.access import Access
from tfra.sources.reader import Reader, Rows


class RangeReader(Reader):
    kind = "range"

    def __init__(self, numbers: range, dtype: tf.DType = tf.int64) -> None:
        self._numbers, self.spec = numbers, tf.TensorSpec([], dtype)
        self.length = max(0, -((numbers.start - numbers.stop) // numbers.step))
        self.record_bytes = self.spec.dtype.size

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"start": self._numbers.start, "step": self._numbers.step}

    def read(self, indices: np.ndarray) -> Rows:
        return [self._at(indices).astype(self.spec.dtype.as_numpy_dtype)]

    def read_tensors(self, indices: tf.Tensor) -> Any:
        return tf.cast(self._at(indices), self.spec.dtype)

    def paths(self, access: Access) -> list[str]:
        return ["computed"]

    def _at(self, indices: Any) -> Any:
        return indices * self._numbers.step + self._numbers.start
