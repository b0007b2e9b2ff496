"""What a function does besides giving its result: which state it changes, and what it draws."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfra.compat import functions
from tfra.compat.functions import Function, called_graphs, named_inputs
from tfra.compat.steps import definitions_in

_READS = """ReadVariableOp ResourceGather ResourceGatherNd VariableShape VarIsInitializedOp
    DisableCopyOnRead HashTableV2 LookupTableExportV2 LookupTableFindV2 LookupTableSizeV2"""
_CHECKS = "Assert CheckNumerics CheckNumericsV2 Print PrintV2"
_PYTHON = "EagerPyFunc PyFunc GeneratorDataset"  # which is taken to keep no state
_CALLS = "_Arg _Retval Case If While StatefulPartitionedCall ReduceDataset DatasetToSingleElement"
_OWN_VALUES = "DeepCopy Empty StatelessRandomGetAlg DummyMemoryCache DummySeedGenerator"
_DATASETS = """CacheDatasetV2 CSVDataset CSVDatasetV2 FixedLengthRecordDataset
    FixedLengthRecordDatasetV2 GroupByReducerDataset ListDataset RandomDataset RandomDatasetV2
    RangeDataset ShuffleAndRepeatDatasetV2 ShuffleDatasetV2 ShuffleDatasetV3
    SparseTensorSliceDataset TensorDataset TensorSliceDataset TextLineDataset TFRecordDataset
    TFRecordDatasetV2"""
_HARMLESS = set(" ".join([_READS, _CHECKS, _PYTHON, _CALLS, _OWN_VALUES, _DATASETS]).split())
"""Of the ops that TensorFlow calls stateful, those that are known to change nothing."""

_MOVES_A_KERAS_SEED = {"AssignVariableOp", "AssignAddVariableOp"}


class Operation(NamedTuple):
    op: tf.Operation
    resources: list[tf.Tensor | None]  # the captured handles that it gets; None if not known


def changes_state(function: Function) -> bool:
    """At any depth. To draw a random number does not count."""
    return any(map(_changes_state, operations(function)))


def changed_resources(function: Function) -> list[tf.Tensor]:
    """Of those that it has captured, all that it may change."""
    changing = filter(_changes_state, operations(function))
    changed = [handle for operation in changing for handle in operation.resources]
    if any(handle is None for handle in changed):
        return [tensor for tensor in function.captured if tensor.dtype == tf.resource]
    return changed


def result_depends_on(function: Function, handles: set[int]) -> bool:
    """On the value of a resource whose handle has one of these ids."""
    reached: set[tf.Operation] = set()
    for op, resources in own_operations(function):
        is_read = any(id(handle) in handles for handle in resources)
        if is_read or any(tensor.op in reached for tensor in op.inputs):
            reached.add(op)
    return any(tensor.op in reached for tensor in function.graph.outputs)


def is_repeatable(variant: tf.Tensor) -> bool:
    """Whether it is a dataset that is known to give the same elements in every pass."""
    definitions = definitions_in(variant)
    return definitions is not None and all(
        (not op.is_stateful or op.name in _HARMLESS)
        and "seed2" not in [argument.name for argument in op.input_arg]
        for op in definitions
    )


def is_a_function_of_its_inputs(op: tf.Operation) -> bool:
    """Apart from the files that it reads, and the functions that it calls."""
    if "PyFunc" in op.type or op.type in _PYTHON.split() or is_random_dataset(op):
        return False
    has_resources = any(tensor.dtype == tf.resource for tensor in (*op.inputs, *op.outputs))
    return not has_resources and (not op.op_def.is_stateful or op.type in _HARMLESS)


def _changes_state(operation: Operation) -> bool:
    op = operation.op
    return op.op_def.is_stateful and op.type not in _HARMLESS and not draws(operation)


def operations(function: Function) -> Iterator[Operation]:
    """With those of the functions that it calls, at any depth."""
    for op, resources in own_operations(function):
        yield from with_those_it_calls(Operation(op, resources))


def own_operations(function: Function) -> Iterator[Operation]:
    handles = [tensor for tensor in function.captured if tensor.dtype == tf.resource]
    return _operations_in(function.graph, handles)


def with_those_it_calls(operation: Operation) -> Iterator[Operation]:
    yield operation
    for graph in called_graphs(operation.op):
        for inner in _operations_in(graph, operation.resources):
            yield from with_those_it_calls(inner)


def _operations_in(graph: tf.Graph, handles: Sequence[tf.Tensor | None]) -> Iterator[Operation]:
    arguments = [tensor.name for tensor in graph.inputs if tensor.dtype == tf.resource]
    if len(arguments) == len(handles):
        known = dict(zip(arguments, handles, strict=True))
    else:
        known = {}
    for op in graph.get_operations():
        resources = [known.get(tensor.name) for tensor in op.inputs if tensor.dtype == tf.resource]
        if op.type == "Identity" and resources:
            known[op.outputs[0].name] = resources[0]
        yield Operation(op, resources)


# Draws


def draws(operation: Operation) -> bool:
    """Whether it takes numbers from a generator whose state outlives the call."""
    op, resources = operation
    if op.op_def.is_stateful and "seed2" in op.node_def.attr:
        return True
    if len(resources) != 1 or resources[0] is None:
        return False
    if functions.is_keras_seed(resources[0]):
        return op.type in _MOVES_A_KERAS_SEED or op.type == "ReadVariableOp"
    return functions.is_generator_state(resources[0]) and op.type == "RngReadAndSkip"


def draws_in(function: Function) -> list[Operation]:
    return [operation for operation in operations(function) if draws(operation)]


def is_random_dataset(op: tf.Operation) -> bool:
    """A `shuffle` or a `random` that a function makes."""
    return "Dataset" in op.type and any(given.name == "seed2" for given in op.op_def.input_arg)


def seed_of_draw(operation: Operation) -> Hashable | None:
    """Of a draw that was given a seed of its own. Draws with equal ones agree."""
    op, resources = operation
    if resources:
        return generator_seed(resources[0])
    if has_automatic_seeds(op) or not any(seeds_of(op)):
        return None
    return "op", *seeds_of(op)


def automatic_seed_of(op: tf.Operation) -> Hashable | None:
    """Under a global seed, tf.data gives each function the same numbers, which keeps two flips
    together. The op's name is a part of this seed, so that a flip and a crop stay unrelated."""
    if "seed2" in op.node_def.attr and has_automatic_seeds(op):
        return "global", *seeds_of(op), op.name
    return None


def generator_seed(handle: tf.Tensor) -> tuple[int, ...]:
    state = functions.variable_value(handle).numpy().tolist()  # type: ignore[union-attr]
    return tuple(state[:1] if functions.is_keras_seed(handle) else state)


def seeds_of(op: tf.Operation) -> tuple[int | None, int | None]:
    """Of a random op, or of a `shuffle`. Zeros are no seed, and None is one that is computed."""
    if "seed2" in op.node_def.attr:
        return op.get_attr("seed"), op.get_attr("seed2")
    seed = named_inputs(op)["seed"]
    seed2 = named_inputs(op)["seed2"]
    if seed2.op.type == "SelectV2":  # by which tf.data replaces two zeros
        seed2 = seed2.op.inputs[2]
        if tf.get_static_value(seed) == tf.get_static_value(seed2) == 0:
            return 0, tf.int32.max
    return _constant(seed), _constant(seed2)


def _constant(tensor: tf.Tensor) -> int | None:
    value = tf.get_static_value(tensor)
    return None if value is None else int(value)


def has_automatic_seeds(op: tf.Operation) -> bool:
    """Whether it has only those that TensorFlow counts out once a global seed is set."""
    seeds = seeds_of(op)
    if seeds[1] is None or seeds == (0, 0):
        return False
    number = 0 if seeds == (0, tf.int32.max) else seeds[1]  # as TensorFlow writes (0, 0)
    if number >= functions.automatic_seeds(op.graph):
        return False
    # TensorFlow gives no number twice, so one that two ops have is the user's.
    others = (other for other in op.graph.get_operations() if other is not op)
    return not any("seed2" in other.node_def.attr and seeds_of(other) == seeds for other in others)
