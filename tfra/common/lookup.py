"""An array that NumPy and graphs both look things up in."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.boxes import Box


class Lookup:
    """Graphs share one tensor of it, which is made when the first needs it."""

    def __init__(self, values: Any) -> None:
        self.values = values if isinstance(values, np.ndarray) else np.array(values, np.int64)

    def replace(self, values: np.ndarray) -> None:
        """Graphs that exist keep the old ones."""
        self.values = values
        vars(self).pop("_box", None)

    @property
    def tensor(self) -> tf.Tensor:
        return self._box.opened()

    @functools.cached_property
    def _box(self) -> Box:
        with tf.init_scope(), tf.device("CPU:0"):
            return Box(tf.constant(self.values))
