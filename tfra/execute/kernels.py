"""Runs some ops of a map with tfra's own kernels, which are faster and give the same bits.

Each process compares the two once, and keeps TensorFlow's op if they differ.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfra.compat.functions import CALLS, Function, called_graphs, replay
from tfra.native import images

Kernel = Callable[..., tf.Tensor]
"""Takes the inputs of the op that it stands for."""

_FLIPPED_TYPES = (tf.uint8, tf.int32, tf.int64, tf.float16, tf.bfloat16, tf.float32, tf.float64)
_REWRITTEN: weakref.WeakKeyDictionary[Function, Function] = weakref.WeakKeyDictionary()


def with_faster_kernels(function: Function) -> Function:
    if not (images.are_available() and _gains(function.graph)):
        return function
    if function not in _REWRITTEN:
        spec = function.input_spec
        rewritten = Function.own(lambda element: function.inline(element, _rewritten), spec)
        _REWRITTEN[function] = rewritten
    return _REWRITTEN[function]


def _gains(graph: tf.Graph) -> bool:
    return any(_kernel_for(op) or _is_a_call_that_gains(op) for op in graph.get_operations())


def _is_a_call_that_gains(op: tf.Operation) -> bool:
    return op.type in CALLS and _gains(called_graphs(op)[0])


def _rewritten(op: tf.Operation, inputs: list[Any]) -> Sequence[tf.Tensor] | None:
    if _is_a_call_that_gains(op):
        return replay(called_graphs(op)[0], inputs, rule=_rewritten)
    kernel = _kernel_for(op)
    return [kernel(*inputs)] if kernel else None


def _kernel_for(op: tf.Operation) -> Kernel | None:
    if op.type == "ImageProjectiveTransformV3" and op.inputs[0].dtype == tf.float32:
        return _warp(op.get_attr("interpolation").decode(), op.get_attr("fill_mode").decode())
    if op.type == "ResizeBilinear" and op.inputs[0].dtype in (tf.uint8, tf.float32):
        return _resize(op.get_attr("align_corners"), op.get_attr("half_pixel_centers"))
    if op.type == "SelectV2" and (axis := _axis_of_flip(op)):
        return _flip(axis)
    return None


@functools.cache
def _warp(interpolation: str, fill_mode: str) -> Kernel | None:
    if interpolation not in ("BILINEAR", "NEAREST") or fill_mode not in images.FILL_MODES:
        return None
    modes = {"interpolation": interpolation, "fill_mode": fill_mode}
    transforms = np.array([[0.9, -0.4, 2, 0.5, 1.3, -3, 0, 0], [7, 1, -60, 2, 5, -9, 0.01, -0.02]])
    sample: dict[str, ArrayLike] = {
        "images": _sample(),
        "transforms": transforms.astype(np.float32),
    }
    sample |= {"output_shape": np.array([19, 21], np.int32), "fill_value": np.float32(0.7)}
    kernel = functools.partial(images.warp, **modes)
    op = functools.partial(tf.raw_ops.ImageProjectiveTransformV3, **modes)
    return _if_same(kernel, op, sample)


@functools.cache
def _resize(align_corners: bool, half_pixel_centers: bool) -> Kernel | None:
    if align_corners and half_pixel_centers:  # TensorFlow's op has the error for that.
        return None
    modes = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    sample: dict[str, ArrayLike] = {"images": _sample(), "size": np.array([9, 40], np.int32)}
    kernel = functools.partial(images.resize, **modes)
    return _if_same(kernel, functools.partial(tf.raw_ops.ResizeBilinear, **modes), sample)


@functools.cache
def _flip(axis: int) -> Kernel | None:
    def kernel(condition: tf.Tensor, t: tf.Tensor, e: tf.Tensor) -> tf.Tensor:
        """With SelectV2's names: `t` has the flipped images, and `e` the original ones."""
        return images.flip(e, axis, tf.broadcast_to(tf.reshape(condition, [-1]), tf.shape(e)[:1]))

    sample: dict[str, ArrayLike] = {
        "condition": np.array([True, False]).reshape(2, 1, 1, 1),
        "t": np.flip(_sample(), axis),
    }
    return _if_same(kernel, tf.raw_ops.SelectV2, sample | {"e": _sample()})


def _axis_of_flip(select: tf.Operation) -> int | None:
    """Keras flips every image of a batch, and then picks the flipped or the original one."""
    condition, flipped, original = select.inputs
    if flipped.op.type != "ReverseV2" or flipped.op.inputs[0] is not original:
        return None
    if original.shape.rank != 4 or original.dtype not in _FLIPPED_TYPES:
        return None
    axes = tf.get_static_value(flipped.op.inputs[1])
    if np.shape(axes) != (1,) or condition.shape.rank is None:
        return None
    flags = condition.shape.as_list()
    is_by_image = flags in ([1, 1, 1], [1, 1, 1, 1], [None, 1, 1, 1], [original.shape[0], 1, 1, 1])
    return int(axes[0]) % 4 if is_by_image else None


def _sample() -> np.ndarray:
    return np.random.default_rng(0).uniform(0, 255, (2, 17, 23, 3)).astype(np.float32)


def _if_same(kernel: Kernel, op: Kernel, sample: dict[str, ArrayLike]) -> Kernel | None:
    with tf.init_scope(), tf.device("CPU:0"):
        tensors = {name: tf.constant(value) for name, value in sample.items()}
        is_same = kernel(**tensors).numpy().tobytes() == op(**tensors).numpy().tobytes()
    return kernel if is_same else None
