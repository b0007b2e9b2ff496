"""Has a map name a file that is no image. TensorFlow's own error says only "Input is empty"."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfra.compat.functions import Function

_DECODERS = {"DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng"}
_SIGNATURES = [b"\xff\xd8", b"\x89P", b"GI", b"BM", b"RI", b"\xff\x0a", b"\0\0"]
"""How JPEG, PNG, GIF, BMP, WebP and both kinds of JPEG XL start."""


def naming_bad_images(function: Function) -> Function:
    if not any(map(_reads_an_image, function.graph.get_operations())):
        return function
    return Function.own(
        lambda element: function.inline(element, _checked), function.input_spec, function
    )


def _reads_an_image(op: tf.Operation) -> bool:
    if op.type != "ReadFile":
        return False
    users = {user.type for user in op.outputs[0].consumers()}
    return bool(users) and users <= _DECODERS


def _checked(op: tf.Operation, inputs: list[Any]) -> list[tf.Tensor] | None:
    if not _reads_an_image(op):
        return None
    content = tf.io.read_file(inputs[0])
    is_image = tf.reduce_any(tf.strings.substr(content, 0, 2) == _SIGNATURES)
    text = "This file is empty, or is no image. Delete it, or add ignore_errors():"
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_image, data=[text, inputs[0]])]):
        return [tf.identity(content)]
