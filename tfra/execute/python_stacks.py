"""Brings the elements of a node that is too wide or too deep for a graph into a pipeline."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfra.common.python_calls import call_python
from tfra.common.types import Element
from tfra.compat.building import parsed
from tfra.execute.costs import dense_leaves
from tfra.execute.direct import serialized_rows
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
        in_graph = requests.arithmetic
        states = tf.convert_to_tensor(in_graph.states, tf.int64)
        # Of one element's share of each tensor.
        specs = [
            tf.TensorSpec([len(numbers), *spec.shape], spec.dtype)
            for spec, numbers in self._groups.items()
        ]

        def compute(states: np.ndarray, *asked: np.ndarray) -> list[np.ndarray]:
            if not len(asked[0]):
                return [np.empty((0, *spec.shape), spec.dtype.as_numpy_dtype) for spec in specs]
            arithmetic = Arithmetic(in_graph.rows, states, in_graph.peeking, in_graph.opened)
            rows = serialized_rows(self._node, Request(*asked), arithmetic)
            return [
                np.stack([rows[n] for n in numbers], axis=1) for numbers in self._groups.values()
            ]

        def call(asked: Request) -> tuple[tf.Tensor, ...]:
            types = [spec.dtype for spec in specs]
            tensors = call_python(compute, (states, *asked), types, stateful=True)
            pairs = zip(tensors, specs, strict=True)
            return tuple(tf.ensure_shape(tensor, [None, *spec.shape]) for tensor, spec in pairs)

        return requests.map(call).prefetch(2)

    def unpacked_stack(self, packed: tuple[tf.Tensor, ...], axis: int = 1) -> Element:
        node = self._node
        leaves = {}
        for tensor, numbers in zip(packed, self._groups.values(), strict=True):
            for number, leaf in zip(numbers, tf.unstack(tensor, axis=axis), strict=True):
                is_dense = dense_leaves(node)[number]
                leaves[number] = leaf if is_dense else parsed(leaf, node.leaves[number])
        return tf.nest.pack_sequence_as(node.spec, [leaves[n] for n in range(len(leaves))])

    def unpacked_element(self, packed: tuple[tf.Tensor, ...]) -> Element:
        return self.unpacked_stack(packed, axis=0)
