"""`window(…).flat_map(batch)`, which is `sliding_windows`, and Keras's time series."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.specs import is_plain, numbered_leaves
from tfra.common.types import Element
from tfra.compat.functions import Function, element_of, named_inputs, needed_ops
from tfra.plan.batch import stacking
from tfra.plan.node import Node
from tfra.plan.stream import Stream, is_step
from tfra.plan.windows import Windows
from tfra.translate import steps


def batched_windows(plan: Node, function: Function) -> Node | None:
    """None unless the function makes one batch of each whole window, and nothing of the others."""
    if not (isinstance(plan, Stream) and is_step(plan, "window")):
        return None
    (records,) = plan.inputs
    window = plan.arguments
    if records.is_stream or not is_plain(records.spec):
        return None
    places = _batched_inputs(function.graph.outputs[0], function, window)
    if places is None or any(op.op_def.is_stateful for op in needed_ops(function.graph)):
        return None
    made = Windows(records, window["size"], window["stride"], stacking(records), window["shift"])
    spec = function.output_spec.element_spec
    if tf.nest.pack_sequence_as(spec, places) == numbered_leaves(made.spec):
        return made

    def rearranged(stacks: Element) -> Element:
        return element_of(spec, [tf.nest.flatten(stacks)[place] for place in places])

    return steps.map_with(made, rearranged)


def _batched_inputs(
    dataset: tf.Tensor, function: Function, window: Mapping[str, Any]
) -> list[int] | None:
    """Which of the windows each tensor of its one element is a batch of."""
    op = dataset.op
    inputs = named_inputs(dataset.op)
    if op.type == "Identity":
        return _batched_inputs(op.inputs[0], function, window)
    if op.type == "ZipDataset":
        return _side_by_side([_batched_inputs(tensor, function, window) for tensor in op.inputs])
    if op.type != "BatchDatasetV2":
        return None
    size, drops = (tf.get_static_value(inputs[name]) for name in ("batch_size", "drop_remainder"))
    if size is None or drops is None:
        return None
    if drops:
        is_whole = size == window["size"]
    else:
        is_whole = size >= window["size"] and window["drop_remainder"]
    if not is_whole:
        return None
    return _windows_in(inputs["input_dataset"], function)


def _windows_in(dataset: tf.Tensor, function: Function) -> list[int] | None:
    if dataset.op.type == "ZipDataset":
        return _side_by_side([_windows_in(tensor, function) for tensor in dataset.op.inputs])
    arguments = function.graph.inputs[: len(function.graph.inputs) - len(function.captured)]
    return next(([n] for n, argument in enumerate(arguments) if argument is dataset), None)


def _side_by_side(sides: list[list[int] | None]) -> list[int] | None:
    places = []
    for side in sides:
        if side is None:
            return None
        places += side
    return places


def with_fixed_length(op: tf.Operation, inputs: list[Any]) -> list[Any] | None:
    """A rule for `replay`. TensorFlow cannot tell the length of `range(x[i], x[i] + a * b, c)`.

    Keras makes its time series so. With a fixed length, they are gathered a batch at a time.
    """
    if op.type != "Range" or op.inputs[1].op.type != "AddV2" or op.outputs[0].dtype.is_floating:
        return None
    start = op.inputs[0]
    base, span = op.inputs[1].op.inputs
    factors = span.op.inputs if span.op.type == "Mul" else [span]
    numbers = [tf.get_static_value(tensor) for tensor in (op.inputs[2], *factors)]
    if any(number is None or number <= 0 for number in numbers) or not _are_equal(start, base):
        return None
    step, *sizes = map(int, numbers)
    return [inputs[0] + tf.constant(np.arange(0, math.prod(sizes), step), start.dtype)]


def _are_equal(first: tf.Tensor, second: tf.Tensor) -> bool:
    one = first.op
    other = second.op
    return first is second or (
        (one.type, first.value_index) == (other.type, second.value_index)
        and one.type != "Placeholder"
        and not one.op_def.is_stateful
        and one.node_def.attr == other.node_def.attr
        and all(map(_are_equal, one.inputs, other.inputs))
    )
