"""Walks a traced function of one record, and traces the same for a stack of them."""

from __future__ import annotations

import weakref

import tensorflow as tf

from tfra.common.specs import fixed_bytes, is_fixed
from tfra.common.types import Element
from tfra.compat.building import batched_spec
from tfra.compat.functions import CALLS, Function, called_graphs, needed_ops
from tfra.execute.vectorizing.rules import RULES
from tfra.execute.vectorizing.values import Call, ObstacleError, Value

LARGEST_BYTES = 64 << 10
"""Of a tensor of one record. For larger ones a call costs little, and a stack much memory."""

_MOST_AXES = 4  # TensorFlow's kernels broadcast five at most
_ARITHMETIC = {"Add": "sum", "AddV2": "sum", "Mul": "product"}
_ARITHMETIC |= dict.fromkeys(["Div", "RealDiv"], "quotient")
_MAY_VANISH = {"Cast", "EnsureShape", "Identity", "Reshape", "ReverseV2", "StopGradient", "Pad"}
_MAY_VANISH |= {"Slice", "Squeeze", "StridedSlice", "Tile", "Transpose"}

_DONE: weakref.WeakKeyDictionary[Function, Function | str] = weakref.WeakKeyDictionary()


def vectorized(function: Function) -> Function | str:
    """The function over stacks, or why there is none."""
    if function not in _DONE:
        try:
            _DONE[function] = _traced_for_stacks(function)
        except ObstacleError as obstacle:
            _DONE[function] = str(obstacle)
    return _DONE[function]


def _traced_for_stacks(function: Function) -> Function:
    graph = function.graph
    spec = function.output_spec
    if not is_fixed(function.input_spec):
        raise ObstacleError("its records have no fixed shape")
    if function.captures_symbols:
        raise ObstacleError("it uses tensors of another graph")

    def of_stacks(element: Element) -> Element:
        given = [Value(tensor, stacked=True) for tensor in tf.nest.flatten(element)]
        rows = tf.shape(given[0].tensor)[0]
        captured = [Value(tf.identity(tensor), False) for tensor in function.captured]
        results = _run(graph, given + captured, rows)
        if not is_fixed(spec):
            raise ObstacleError("its results have no fixed shape")
        stacks = [
            tf.ensure_shape(result.stack(rows), [None, *leaf.shape])
            for result, leaf in zip(results, tf.nest.flatten(spec), strict=True)
        ]
        return tf.nest.pack_sequence_as(spec, stacks)

    return Function.own(of_stacks, batched_spec(function.input_spec, None))


def _run(graph: tf.Graph, arguments: list[Value], rows: tf.Tensor) -> list[Value]:
    values = {tensor.name: value for tensor, value in zip(graph.inputs, arguments, strict=True)}
    for op in needed_ops(graph):
        if op.type in ("NoOp", "Placeholder"):
            continue
        call = Call(op, [values[tensor.name] for tensor in op.inputs], rows)
        values.update(zip((tensor.name for tensor in op.outputs), _outputs(call), strict=True))
    return [values[tensor.name] for tensor in graph.outputs]


def _outputs(call: Call) -> list[Value]:
    op = call.op
    if op.type in CALLS:
        return _run(called_graphs(op)[0], call.inputs, call.rows)
    if "PyFunc" in op.type or called_graphs(op) or (op.op_def.is_stateful and op.type != "Assert"):
        raise ObstacleError(f"{op.type} is stateful or calls other code")
    arithmetic = _arithmetic(call)
    if not any(value.stacked for value in call.inputs):
        results = call.same_op(*(value.tensor for value in call.inputs))
        return [Value(result, False, arithmetic) for result in results]
    if op.type in ("Shape", "Size", "Rank"):
        shape = call.inputs[0].shape
        answer = {"Shape": shape.as_list(), "Size": shape.num_elements(), "Rank": shape.rank}
        return [Value(tf.constant(answer[op.type], op.outputs[0].dtype), False)]
    if op.type not in RULES:
        raise ObstacleError(f"{op.type} is not known to give the same bits by batch")
    try:
        stacks = tf.nest.flatten(RULES[op.type](call))
        for stack, original in zip(stacks, op.outputs, strict=True):
            stack.set_shape(tf.TensorShape([None]).concatenate(original.shape))
    except ValueError:  # Each record would fail too, with a message about its own shapes.
        raise ObstacleError(f"the shapes do not fit {op.type}") from None
    return [_checked(op, Value(stack, True, arithmetic)) for stack in stacks]


def _checked(op: tf.Operation, value: Value) -> Value:
    if not value.shape.is_fully_defined():
        raise ObstacleError(f"the shape that {op.type} gives is not fixed")
    size = fixed_bytes(tf.TensorSpec(value.shape, value.tensor.dtype)) or 0
    if size > LARGEST_BYTES or value.shape.rank > _MOST_AXES:
        raise ObstacleError(f"{op.type} gives large tensors, for which a call costs little")
    if value.tensor.dtype.is_complex and op.type != "Identity":
        raise ObstacleError(f"{op.type} of complex numbers may give other last bits by batch")
    return value


def _arithmetic(call: Call) -> str:
    """TensorFlow regroups chains such as `x * a * b` by their shapes, which changes last bits."""
    op = call.op
    operands = [value.arithmetic for value in call.inputs]
    if not (op.outputs and op.outputs[0].dtype.is_floating):
        return ""
    if op.type in _MAY_VANISH:
        return operands[0]
    if op.type == "Neg" and operands[0].startswith("negation"):  # which TensorFlow takes out
        return operands[0].removeprefix("negation").strip()
    if op.type == "Neg":
        return f"negation {operands[0]}".strip()
    operands = [operand.split(" ")[0] for operand in operands]
    if op.type == "Sub" and "negation" in operands:
        kind = "sum"
    else:
        kind = _ARITHMETIC.get(op.type, "")
    has_common_factor = kind == "sum" and set(operands) in ({"product"}, {"quotient"})
    regroups = has_common_factor or (kind in ("sum", "product") and kind in operands)
    if regroups and any(value.stacked for value in call.inputs):
        raise ObstacleError(f"TensorFlow may regroup {op.type} with the arithmetic before it")
    return kind
