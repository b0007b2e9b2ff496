"""An array that NumPy and graphs both look things up in."""

from __future__ import annotations

import functools

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfra.common.large_tensors import LargeTensor


class Lookup:
    """Graphs share one tensor of it, which is made when the first needs it."""

    def __init__(self, values: ArrayLike) -> None:
        self.values = values if isinstance(values, np.ndarray) else np.array(values, np.int64)

    def replace(self, values: np.ndarray) -> None:
        """Graphs that exist keep the old ones."""
        self.values = values
        vars(self).pop("_large", None)

    @property
    def tensor(self) -> tf.Tensor:
        return self._large.opened()

    @functools.cached_property
    def _large(self) -> LargeTensor:
        with tf.init_scope(), tf.device("CPU:0"):
            return LargeTensor(tf.constant(self.values))
