"""The tensors of a function that is being rewritten."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tfra.common.types import Integers
from tfra.compat.functions import copy_of


class ObstacleError(Exception):
    """The function has to run once a record. The text says why."""


class Value(NamedTuple):
    tensor: tf.Tensor
    stacked: bool  # it has a row for each record; if not, all records share it
    arithmetic: str = ""  # such as "sum", if floats came straight out of one

    @property
    def shape(self) -> tf.TensorShape:
        """For one record."""
        if self.stacked:
            return self.tensor.shape[1:]
        return self.tensor.shape

    def stack(self, rows: tf.Tensor) -> tf.Tensor:
        """With a row for each record, even if they share it."""
        if self.stacked:
            return self.tensor
        return tf.broadcast_to(self.tensor, tf.concat([[rows], tf.shape(self.tensor)], 0))


class Call(NamedTuple):
    """An op of the user's function, with its inputs in the new one."""

    op: tf.Operation
    inputs: list[Value]
    rows: tf.Tensor

    def same_op(self, *inputs: tf.Tensor, **attributes: int) -> list[tf.Tensor]:
        """The same op on other inputs."""
        numbers = {name: tf.compat.v1.AttrValue(i=value) for name, value in attributes.items()}
        return list(copy_of(self.op, inputs, **numbers).outputs)

    def stack(self, number: int) -> tf.Tensor:
        return self.inputs[number].stack(self.rows)

    def shared(self, number: int) -> tf.Tensor:
        if self.inputs[number].stacked:
            raise ObstacleError(f"an argument of {self.op.type} differs from record to record")
        return self.inputs[number].tensor

    def constant(self, number: int) -> Integers:
        if (value := tf.get_static_value(self.shared(number))) is None:
            raise ObstacleError(f"an argument of {self.op.type} is not a constant")
        return value

    def led_by(self, first: int | list[int], number: int) -> tf.Tensor:
        """An input that has an entry for each axis, with `first` for the records' own."""
        rest = self.shared(number)
        return tf.concat([[tf.cast(first, rest.dtype)], rest], 0)

    def axes(self, number: int) -> tf.Tensor:
        """An input that names axes of a record, for a stack."""
        axes = self.constant(number)
        return tf.constant(axes + (axes >= 0), self.inputs[number].tensor.dtype)
