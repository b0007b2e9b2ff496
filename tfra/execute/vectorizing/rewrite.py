"""Walks a traced function of one record, and traces the same for a stack of them."""

from __future__ import annotations

import weakref
from typing import Any

import tensorflow as tf

from tfra.common.specs import fixed_bytes, is_fixed
from tfra.compat.building import TracedMap, batched_spec, no_autograph
from tfra.compat.inspecting import called_graph
from tfra.execute.vectorizing.rules import RULES
from tfra.execute.vectorizing.values import Call, ObstacleError, Value

LARGEST_BYTES = 64 << 10
"""Of a tensor of one record. For larger ones a call costs little, and a stack much memory."""

_MOST_AXES = 4  # TensorFlow's kernels broadcast five at most
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_ARITHMETIC = {"Add": "sum", "AddV2": "sum", "Mul": "product", "Neg": "negation"}
_ARITHMETIC |= dict.fromkeys(["Div", "RealDiv"], "quotient")
_MAY_VANISH = {"Cast", "EnsureShape", "Identity", "Reshape", "ReverseV2", "StopGradient", "Pad"}
_MAY_VANISH |= {"Slice", "Squeeze", "StridedSlice", "Tile", "Transpose"}

_DONE: weakref.WeakKeyDictionary[TracedMap, TracedMap | str] = weakref.WeakKeyDictionary()


def vectorized(function: TracedMap) -> TracedMap | str:
    """The function over stacks, or why there is none."""
    if function not in _DONE:
        try:
            _DONE[function] = _traced_for_stacks(function)
        except ObstacleError as obstacle:
            _DONE[function] = str(obstacle)
    return _DONE[function]


def _traced_for_stacks(function: TracedMap) -> TracedMap:
    graph, spec = function.graph, function.output_spec
    if not is_fixed(function.input_spec):
        raise ObstacleError("its records have no fixed shape")
    if function.captures_symbols:
        raise ObstacleError("it uses tensors of another graph")

    def of_stacks(*element: Any) -> Any:
        given = [Value(each, stacked=True) for each in tf.nest.flatten(element)]
        rows = tf.shape(given[0].tensor)[0]
        captured = [Value(tf.identity(each), False) for each in function.captured]
        results = _run(graph, given + captured, rows)
        if not is_fixed(spec):
            raise ObstacleError("its results have no fixed shape")
        stacks = map(Call(None, results, rows).stack, range(len(results)))
        shapes = ([None, *leaf.shape] for leaf in tf.nest.flatten(spec))
        return tf.nest.pack_sequence_as(spec, list(map(tf.ensure_shape, stacks, shapes)))

    return TracedMap(no_autograph(of_stacks), batched_spec(function.input_spec, None))


def _run(graph: Any, arguments: list[Value], rows: tf.Tensor) -> list[Value]:
    values = {each.name: value for each, value in zip(graph.inputs, arguments, strict=True)}
    for op in _needed(graph):
        call = Call(op, [values[each.name] for each in op.inputs], rows)
        values.update(zip((each.name for each in op.outputs), _outputs(call), strict=True))
    return [values[each.name] for each in graph.outputs]


def _needed(graph: Any) -> list[tf.Operation]:
    """What the results are made from, and all that has an effect, in the graph's order."""
    ops = graph.get_operations()
    needed = {each.op for each in graph.outputs} | {op for op in ops if op.op_def.is_stateful}
    for op in reversed(ops):
        if op in needed:
            needed.update(op.control_inputs, (each.op for each in op.inputs))
    return [op for op in ops if op in needed and op.type not in ("NoOp", "Placeholder")]


def _outputs(call: Call) -> list[Value]:
    op = call.op
    if op.type in _CALLS:
        return _run(called_graph(op), call.inputs, call.rows)
    takes_function = any(each.type in ("func", "list(func)") for each in op.op_def.attr)
    if "PyFunc" in op.type or takes_function or (op.op_def.is_stateful and op.type != "Assert"):
        raise ObstacleError(f"{op.type} is stateful or calls other code")
    arithmetic = _arithmetic(call)
    if not any(each.stacked for each in call.inputs):
        return [Value(x, False, arithmetic) for x in call.again(*(x.tensor for x in call.inputs))]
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
    op, operands = call.op, [each.arithmetic for each in call.inputs]
    if not (op.outputs and op.outputs[0].dtype.is_floating):
        return ""
    if op.type in _MAY_VANISH:
        return operands[0]
    kind = "sum" if op.type == "Sub" and "negation" in operands else _ARITHMETIC.get(op.type, "")
    has_common_factor = kind == "sum" and set(operands) in ({"product"}, {"quotient"})
    regroups = has_common_factor or (kind in ("sum", "product") and kind in operands)
    if regroups and any(each.stacked for each in call.inputs):
        raise ObstacleError(f"TensorFlow may regroup {op.type} with the arithmetic before it")
    return kind
