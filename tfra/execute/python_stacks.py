"""Brings the elements of a node that is too wide or too deep for a graph into a pipeline."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.python_calls import call_python
from tfra.compat.building import parsed, serialized
from tfra.execute.costs import dense_leaves
from tfra.execute.direct import as_tensor, rows_at
from tfra.execute.requests import Requests
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Node

_TEXT = tf.TensorSpec([], tf.string)


class PythonStacks:
    """Each tensor adds to the cost of every function that it passes, so leaves of one spec travel
    as one tensor, side by side on its second axis. Those that are not dense are serialized."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._groups: dict[tf.TensorSpec, list[int]] = {}
        for number, (leaf, dense) in enumerate(zip(node.leaves, dense_leaves(node), strict=True)):
            self._groups.setdefault(leaf if dense else _TEXT, []).append(number)

    def stacks(self, requests: Requests) -> tf.data.Dataset:
        arithmetic = Arithmetic(
            requests.arithmetic.rows, None, requests.arithmetic.peeking, requests.arithmetic.opened
        )
        shapes = [[len(numbers), *spec.shape] for spec, numbers in self._groups.items()]
        types = [spec.dtype for spec in self._groups]
        states = tf.convert_to_tensor(requests.arithmetic.states, tf.int64)

        def compute(states: np.ndarray, *asked: np.ndarray) -> list[np.ndarray]:
            if len(asked[0]):
                return self._packed(Request(*asked), dataclasses.replace(arithmetic, states=states))
            return [np.empty((0, *s), t.as_numpy_dtype) for s, t in zip(shapes, types, strict=True)]

        def call(asked: Request) -> tuple[tf.Tensor, ...]:
            tensors = call_python(compute, (states, *asked), types, stateful=True)
            return tuple(
                tf.ensure_shape(x, [None, *s]) for x, s in zip(tensors, shapes, strict=True)
            )

        return requests.map(call).prefetch(2)

    def unpacked_stack(self, packed: tuple[tf.Tensor, ...], axis: int = 1) -> Any:
        node, leaves = self._node, {}
        for tensor, numbers in zip(packed, self._groups.values(), strict=True):
            for number, leaf in zip(numbers, tf.unstack(tensor, axis=axis), strict=True):
                leaves[number] = (
                    leaf if dense_leaves(node)[number] else parsed(leaf, node.leaves[number])
                )
        return tf.nest.pack_sequence_as(node.spec, [leaves[n] for n in range(len(leaves))])

    def unpacked_element(self, packed: tuple[tf.Tensor, ...]) -> Any:
        return self.unpacked_stack(packed, axis=0)

    def _packed(self, asked: Request, arithmetic: Arithmetic) -> list[np.ndarray]:
        rows = rows_at(self._node, asked, arithmetic)
        for number, spec in enumerate(self._node.leaves):
            if not dense_leaves(self._node)[number]:
                texts = [serialized(as_tensor(value, spec), spec).numpy() for value in rows[number]]
                rows[number] = np.array(texts, object)
        return [np.stack([rows[n] for n in numbers], axis=1) for numbers in self._groups.values()]
