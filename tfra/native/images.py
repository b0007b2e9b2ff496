"""The compiled ops that give the bits of TensorFlow's own, with the arguments of those."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfra.native import library
from tfra.native.ops import loaded

FILL_MODES = ("CONSTANT", "NEAREST", "REFLECT", "WRAP")  # as ops/core/images.h numbers them


def are_available() -> bool:
    found = library.load()
    return bool(found and found.functions.tfra_has_image_kernels())


def warp(
    images: tf.Tensor,
    transforms: tf.Tensor,
    output_shape: tf.Tensor,
    fill_value: tf.Tensor,
    interpolation: str,
    fill_mode: str,
) -> tf.Tensor:
    """`ImageProjectiveTransformV3` of float32."""
    shape = tf.shape(images, tf.int64)
    size = tf.cast(output_shape, tf.int64)
    modes = np.int64(interpolation == "BILINEAR"), np.int64(FILL_MODES.index(fill_mode))
    return loaded().ops.tfra_warp(images, shape, transforms, size, fill_value, *modes)


def resize(
    images: tf.Tensor, size: tf.Tensor, align_corners: bool, half_pixel_centers: bool
) -> tf.Tensor:
    """`ResizeBilinear` of uint8 or float32."""
    shape = tf.shape(images, tf.int64)
    flags = map(np.int64, (align_corners, half_pixel_centers))
    return loaded().ops.tfra_resize(images, shape, tf.cast(size, tf.int64), *flags)


def flip(images: tf.Tensor, axis: int, flags: tf.Tensor) -> tf.Tensor:
    """Reverses an axis, other than the first, of each image whose flag is true."""
    shape = tf.shape(images, tf.int64)
    value_bytes = np.int64(images.dtype.size)
    return loaded().ops.tfra_flip(images, shape, np.int64(axis), flags, value_bytes)


def read_files(names: tf.Tensor) -> tf.Tensor:
    """`ReadFile` for a vector of local paths."""
    return loaded().ops.tfra_read_files(names)
