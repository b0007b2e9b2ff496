"""Large tensors that graphs can use without copying them."""

from __future__ import annotations

import tensorflow as tf

_LARGE_VALUES = 100_000


class LargeTensor:
    """When tf.data rewrites a pipeline, it copies every tensor that a function has captured, some
    times over. It does not look into an `Optional`, so a large tensor is kept in one."""

    def __init__(self, tensor: tf.Tensor | tf.RaggedTensor) -> None:
        self._tensor = tensor
        self._optional = None
        values = tensor.flat_values if isinstance(tensor, tf.RaggedTensor) else tensor
        if values.shape.num_elements() > _LARGE_VALUES:
            with tf.init_scope(), tf.device("CPU:0"):
                self._optional = tf.experimental.Optional.from_value(tensor)

    def opened(self) -> tf.Tensor | tf.RaggedTensor:
        if self._optional is None or tf.executing_eagerly():
            return self._tensor
        return self._optional.get_value()
