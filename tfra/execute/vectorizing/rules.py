"""What each op becomes over a stack. A test compares every one with the op, bit for bit.

Sums of floats and functions such as `Exp` and `Sqrt` are absent: their last bits depend on where
in a tensor a value lies.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfra.execute.vectorizing.values import Call, ObstacleError
from tfra.native import images, library

Outputs: TypeAlias = "tf.Tensor | list[tf.Tensor]"
VectorizingRule = Callable[[Call], Outputs]
"""Gives the op's outputs, each with a row for each record."""

RULES: dict[str, VectorizingRule] = {}

ELEMENTWISE = """
    Abs Add AddV2 AsString BitwiseAnd BitwiseOr BitwiseXor Cast Ceil Div DivNoNan Equal Floor
    FloorDiv FloorMod Greater GreaterEqual Identity Invert IsFinite IsInf IsNan LeftShift Less
    LessEqual LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul Neg NotEqual OnesLike RealDiv
    RightShift Round SelectV2 Square SquaredDifference StaticRegexFullMatch StaticRegexReplace
    StopGradient StringLength StringLower StringStrip StringToHashBucketFast StringToNumber Sub
    ZerosLike
"""


def _rule(names: str) -> Callable[[VectorizingRule], VectorizingRule]:
    def register(rule: VectorizingRule) -> VectorizingRule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


@_rule(ELEMENTWISE)
def _elementwise(call: Call) -> Outputs:
    if any(value.shape.rank is None for value in call.inputs):
        raise ObstacleError(f"an argument of {call.op.type} has no known shape")
    result = call.op.outputs[0].dtype
    is_narrow = result.is_integer and result not in (tf.int32, tf.int64)
    if is_narrow and call.op.type == "Cast" and call.inputs[0].tensor.dtype.is_floating:
        raise ObstacleError(f"Cast of floats to {result.name} overflows in another way by batch")
    if call.op.type in ("Maximum", "Minimum") and result.is_floating and _zeros_may_tie(call.op):
        raise ObstacleError(f"{call.op.type} of 0.0 and -0.0 may give the other one by batch")
    rank = max(value.shape.rank for value in call.inputs)

    def aligned(tensor: tf.Tensor, stacked: bool) -> tf.Tensor:
        while stacked and tensor.shape.rank <= rank:
            tensor = tf.expand_dims(tensor, 1)
        return tensor

    return call.same_op(*(aligned(value.tensor, value.stacked) for value in call.inputs))


def _zeros_may_tie(op: tf.Operation) -> bool:
    return not (any(map(_is_never_zero, op.inputs)) or all(map(_zeros_are_positive, op.inputs)))


def _is_never_zero(tensor: tf.Tensor) -> bool:
    value = tf.get_static_value(tensor)
    return value is not None and bool(np.all(value != 0))


def _zeros_are_positive(tensor: tf.Tensor) -> bool:
    """Enough to tell for pixels that are scaled, shifted and clipped."""
    op = tensor.op
    value = tf.get_static_value(tensor)
    if value is not None:
        return not np.any(np.signbit(value) & (value == 0))
    if op.type == "Cast":
        return not op.inputs[0].dtype.is_floating
    if op.type in ("AddV2", "Sub"):
        return any(map(_is_never_zero, op.inputs))
    if op.type in ("Maximum", "Minimum"):
        return _is_never_zero(op.inputs[1]) and _zeros_are_positive(op.inputs[0])
    if op.type in ("Mul", "RealDiv"):
        factor = tf.get_static_value(op.inputs[1])
        is_moderate = factor is not None and np.all((factor > 2**-20) & (factor < 2**20))
        return bool(is_moderate) and tensor.dtype.size >= 4 and _zeros_are_positive(op.inputs[0])
    return op.type in ("Identity", "Reshape") and _zeros_are_positive(op.inputs[0])


@_rule("Bitcast DecodePaddedRaw")
def _on_the_last_axis(call: Call) -> Outputs:
    return call.same_op(call.stack(0), *map(call.shared, range(1, len(call.inputs))))


@_rule("EnsureShape")
def _ensure_shape(call: Call) -> Outputs:
    return tf.ensure_shape(call.stack(0), [None, *call.op.outputs[0].shape])


@_rule("Reshape ExpandDims Squeeze")
def _reshape(call: Call) -> Outputs:
    shape = call.op.outputs[0].shape
    if not shape.is_fully_defined():
        raise ObstacleError(f"the shape that {call.op.type} gives is not fixed")
    return tf.reshape(call.stack(0), [call.rows, *shape])


@_rule("Transpose")
def _transpose(call: Call) -> Outputs:
    return tf.transpose(call.stack(0), [0, *(call.constant(1) % call.inputs[0].shape.rank + 1)])


@_rule("ReverseV2")
def _reverse(call: Call) -> Outputs:
    return call.same_op(call.stack(0), call.axes(1))


@_rule("All Any ArgMax ArgMin Max Min Sum")
def _reduce(call: Call) -> Outputs:
    if call.inputs[0].tensor.dtype.is_floating and not call.op.type.startswith("Arg"):
        raise ObstacleError(f"{call.op.type} of floats may give other last bits by batch")
    return call.same_op(call.stack(0), call.axes(1))


@_rule("Tile")
def _tile(call: Call) -> Outputs:
    return call.same_op(call.stack(0), call.led_by(1, 1))


@_rule("Pad PadV2")
def _pad(call: Call) -> Outputs:
    filler = map(call.shared, range(2, len(call.inputs)))
    return call.same_op(call.stack(0), call.led_by([0, 0], 1), *filler)


@_rule("MirrorPad")
def _mirror_pad(call: Call) -> Outputs:
    """The op itself refuses an empty stack."""
    stack = call.stack(0)
    mode = call.op.get_attr("mode").decode().lower()
    for axis, widths in enumerate(call.constant(1), 1):
        if max(widths) > stack.shape[axis] - (mode == "reflect"):
            raise ObstacleError("MirrorPad is wider than its input")
        stack = tf.gather(stack, np.pad(np.arange(stack.shape[axis]), widths, mode), axis=axis)
    return stack


@_rule("Slice")
def _slice(call: Call) -> Outputs:
    return call.same_op(call.stack(0), call.led_by(0, 1), call.led_by(-1, 2))


@_rule("StridedSlice")
def _strided_slice(call: Call) -> Outputs:
    table, begin = call.inputs[:2]
    is_one_row = begin.shape == [1] and call.op.get_attr("shrink_axis_mask") == 1
    if is_one_row and not table.stacked:  # table[i]
        rows = call.stack(1)[:, 0]
        count = tf.shape(table.tensor, begin.tensor.dtype)[0]
        return tf.gather(table.tensor, tf.where(rows < 0, rows + count, rows))
    masks = {
        f"{name}_mask": call.op.get_attr(f"{name}_mask") << 1 | (name in ("begin", "end"))
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
    limits = call.led_by(0, 1), call.led_by(0, 2), call.led_by(1, 3)
    return call.same_op(call.stack(0), *limits, **masks)


@_rule("Pack Unpack")
def _pack(call: Call) -> Outputs:
    axis = call.op.get_attr("axis")
    return call.same_op(*map(call.stack, range(len(call.inputs))), axis=axis + (axis >= 0))


@_rule("ConcatV2")
def _concatenate(call: Call) -> Outputs:
    return call.same_op(*map(call.stack, range(len(call.inputs) - 1)), call.axes(-1))


@_rule("Split")
def _split(call: Call) -> Outputs:
    return call.same_op(call.axes(0), call.stack(1))


@_rule("SplitV")
def _split_by_sizes(call: Call) -> Outputs:
    return call.same_op(call.stack(0), call.shared(1), call.axes(2))


@_rule("GatherV2")
def _gather(call: Call) -> Outputs:
    table, indices, _ = call.inputs
    if call.op.get_attr("batch_dims") or (not table.stacked and call.constant(2)):
        raise ObstacleError("GatherV2 has an `axis` or `batch_dims`")
    if not table.stacked:
        return call.same_op(table.tensor, indices.tensor, call.shared(2))
    return call.same_op(table.tensor, indices.tensor, call.axes(2), batch_dims=int(indices.stacked))


@_rule("OneHot")
def _one_hot(call: Call) -> Outputs:
    axis = call.op.get_attr("axis")
    return call.same_op(call.stack(0), *map(call.shared, (1, 2, 3)), axis=axis + (axis >= 0))


@_rule("ResizeBilinear ResizeNearestNeighbor")
def _resize(call: Call) -> Outputs:
    count, *image = call.inputs[0].shape
    all_images = tf.reshape(call.stack(0), [call.rows * count, *image])
    (resized,) = call.same_op(all_images, call.shared(1))
    return tf.reshape(resized, [call.rows, count, *call.constant(1), image[-1]])


@_rule("ParseExampleV2")
def _parse_example(call: Call) -> Outputs:
    shapes = map(tf.TensorShape, call.op.get_attr("dense_shapes"))
    is_dense = len(call.op.outputs) == len(call.op.get_attr("Tdense"))
    is_fixed = is_dense and all(shape.is_fully_defined() for shape in shapes)
    if call.inputs[0].shape.rank or not is_fixed:
        raise ObstacleError("ParseExampleV2 has a feature whose length varies")
    names = call.shared(1)  # for messages: none, or one for each record
    if names.shape.rank == 0:
        names = tf.fill([call.rows], names)
    return call.same_op(call.stack(0), names, *map(call.shared, range(2, len(call.inputs))))


@_rule("DecodeRaw")
def _decode_raw(call: Call) -> Outputs:
    """A stack fails if its lengths differ, so a record of another length must fail alone too."""
    if call.inputs[0].shape.rank:
        size = None
    else:
        size = _size_demanded_of(call.op.outputs[0])
    if size is None:
        raise ObstacleError("no `reshape` fixes the length that DecodeRaw gives")
    return tf.reshape(call.same_op(call.stack(0))[0], [call.rows, size])


def _size_demanded_of(tensor: tf.Tensor) -> int | None:
    if tensor.shape.is_fully_defined():
        return math.prod(tensor.shape)
    users = tensor.consumers()
    if len(users) != 1 or not users[0].outputs:
        return None
    (user,) = users
    others = [operand for operand in user.inputs if operand is not tensor]
    are_scalars = all(operand.shape.rank == 0 for operand in others)
    keeps_the_size = RULES.get(user.type) is _elementwise and are_scalars
    if keeps_the_size or user.type in ("Reshape", "EnsureShape"):
        return _size_demanded_of(user.outputs[0])
    return None


@_rule("Assert")
def _assert(call: Call) -> Outputs:
    condition, *data = (value.tensor for value in call.inputs)
    return call.same_op(tf.reduce_all(condition), *data)


@_rule("Substr")
def _substring(call: Call) -> Outputs:
    if any(value.shape.rank != 0 for value in call.inputs[1:]):
        raise ObstacleError("Substr has several positions")
    return call.same_op(call.stack(0), call.shared(1), call.shared(2))


@_rule("ReadFile")
def _read_file(call: Call) -> Outputs:
    if not library.load():
        raise ObstacleError("ReadFile needs tfra's compiled op")
    names = call.stack(0)
    has_urls = tf.reduce_any(tf.strings.regex_full_match(names, r"[^/]*://\C*"))
    return tf.cond(
        has_urls, lambda: tf.map_fn(tf.io.read_file, names), lambda: images.read_files(names)
    )
