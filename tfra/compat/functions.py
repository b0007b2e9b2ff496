"""tf.data's traced functions: making them, applying them, and copying them op by op."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.data.util import structure
from tensorflow.python.framework import random_seed
from tensorflow.python.ops import handle_data_util, script_ops

from tfra.common.types import Element, Spec
from tfra.compat.building import dataset_of, flat_arguments, no_autograph

CALLS = ("PartitionedCall", "StatefulPartitionedCall")

Replacement = Callable[[tf.Operation, list[Any]], Sequence[Any] | None]
"""What stands for an op's outputs, given what stands for its inputs. None copies the op."""

_LOADERS = {"datasets", "keras", "tensorflow", "tensorflow_datasets", "tf_keras", "tfra"}


class Function:
    """Traced once, by tf.data's rules, since tracing a user's function again could give another."""

    def __init__(
        self, wrapper: StructuredFunctionWrapper, name: str, origin: Function | None = None
    ) -> None:
        self.input_spec = wrapper._input_structure
        self.output_spec = wrapper.output_structure
        self.name = name
        self._concrete = wrapper.function
        self.module: str = origin.module if origin else getattr(wrapper._func, "__module__", "")
        self.graph = self._concrete.graph
        self.captured = self._concrete.captured_inputs
        # Their Python callbacks would otherwise be freed.
        self._held: tuple[object, ...] = wrapper, origin

    @classmethod
    def of_step(cls, wrapper: StructuredFunctionWrapper) -> Function:
        return cls(wrapper, getattr(wrapper._func, "__name__", type(wrapper._func).__name__))

    @classmethod
    def traced(cls, function: Callable[..., Any], input_spec: Spec) -> Function:
        """As `map` traces it: a tuple's parts are its arguments."""
        return cls.of_step(_wrapped(function, input_spec, as_is=False))

    @classmethod
    def own(
        cls,
        body: Callable[[Element], Element],
        input_spec: Spec,
        origin: Function | None = None,
        as_is: bool = False,
    ) -> Function:
        """One of tfra's, which gets each element whole, and may be a rewrite of `origin`.

        `as_is` runs it on the iterator's device with no placing or optimizing, which would take
        most of the time that a pass needs to start. It can then use no variable of another device.
        """
        wrapper = _wrapped(taking_whole_elements(input_spec, body), input_spec, as_is)
        return cls(wrapper, origin.name if origin else "tfra", origin)

    def holding(self, dataset: tf.data.Dataset) -> Function:
        """It keeps a dataset alive, at whose end its Python code may stop working."""
        other = copy.copy(self)
        other._held = *self._held, dataset
        return other

    def with_captured(self, captured: Sequence[tf.Tensor]) -> Function:
        other = copy.copy(self)
        other.captured = list(captured)
        return other

    def inline(
        self, element: Element, rule: Replacement | None = None, keep_shapes: bool = True
    ) -> Element:
        """Its result, by a copy of its ops in the graph that is being traced."""
        inputs = [*flat_tensors(self.input_spec, element), *self.captured]
        outputs = replay(self.graph, inputs, rule=rule, keep_shapes=keep_shapes)
        if keep_shapes:
            return element_of(self.output_spec, outputs)
        loose = tf.nest.map_structure(_of_any_batch_size, self.output_spec)
        return element_of(loose, outputs)

    @property
    def is_the_users(self) -> bool:
        """Not so one of a loader's, which its user cannot move or change."""
        return (self.module or "").partition(".")[0] not in _LOADERS

    @property
    def calls_python(self) -> bool:
        return any("PyFunc" in op.type for op in operations_of(self.graph))

    @property
    def captures_resources(self) -> bool:
        """Such as variables and tables."""
        return any(tensor.dtype == tf.resource for tensor in self.captured)

    @property
    def captures_symbols(self) -> bool:
        return any(map(tf.is_symbolic_tensor, self.captured))

    @property
    def is_stateless(self) -> bool:
        ops = self.graph.get_operations()
        return not any(op.op_def.is_stateful and op.type != "Assert" for op in ops)

    @property
    def can_run_inline(self) -> bool:
        """Whether one thread can run all its ops in a row, which costs far less than scheduling."""
        if self.captures_resources:
            return False
        return not any(op.device or called_graphs(op) for op in self.graph.get_operations())

    def apply(
        self,
        dataset: tf.data.Dataset,
        parallel_calls: int | None,
        inline: bool = False,
        **attributes: bool,
    ) -> tf.data.Dataset:
        """`dataset.map`."""
        attributes["preserve_cardinality"] = True
        attributes["use_inter_op_parallelism"] = not (inline and self.can_run_inline)
        if parallel_calls is None:
            return self.as_step("MapDataset", dataset, self.output_spec, **attributes)
        parallel = {
            "num_parallel_calls": tf.cast(parallel_calls, tf.int64),
            "deterministic": "true",
        }
        return self.as_step(
            "ParallelMapDatasetV2", dataset, self.output_spec, **parallel, **attributes
        )

    def as_step(
        self, op: str, dataset: tf.data.Dataset, spec: Spec, **more: Any
    ) -> tf.data.Dataset:
        """The dataset of `spec` that one of tf.data's raw ops makes with this function."""
        variant = getattr(tf.raw_ops, op)(
            input_dataset=tf.data.experimental.to_variant(dataset),
            other_arguments=self.captured,
            f=self._concrete,
            **flat_arguments(spec),
            **more,
        )
        return dataset_of(variant, spec, dataset, self)


def taking_whole_elements(spec: Spec, function: Callable[[Element], Element]) -> Callable[..., Any]:
    """tf.data passes a tuple's parts as so many arguments."""
    return no_autograph(lambda *parts: function(parts if type(spec) is tuple else parts[0]))


def is_handle(tensor: tf.Tensor) -> bool:
    """Whether it stands for something else, such as a variable, a table or a dataset."""
    return tensor.dtype in (tf.resource, tf.variant)


def flat_tensors(spec: Spec, element: Element) -> list[tf.Tensor]:
    return structure.to_tensor_list(spec, element)


def element_of(spec: Spec, tensors: Sequence[tf.Tensor]) -> Element:
    """From the flat tensors that tf.data's ops pass, in which a ragged one is a single variant."""
    return structure.from_compatible_tensor_list(spec, list(tensors))


def _wrapped(
    function: Callable[..., Any], input_spec: Spec, as_is: bool
) -> StructuredFunctionWrapper:
    attributes = {"experimental_ints_on_device": True} if as_is else {}
    wrapper = StructuredFunctionWrapper(
        function, "Dataset.map()", input_structure=input_spec, defun_kwargs=attributes
    )
    # tf.data's rewrites would take such a function for a whole pipeline.
    if as_is and tf.int32 in structure.get_flat_tensor_types(wrapper.output_structure):
        return _wrapped(function, input_spec, as_is=False)
    return wrapper


def _of_any_batch_size(leaf: tf.TypeSpec) -> tf.TypeSpec:
    has_rows = isinstance(leaf, tf.TensorSpec) and leaf.shape.rank
    if not has_rows:
        return leaf
    return tf.TensorSpec([None, *leaf.shape[1:]], leaf.dtype)


# Graphs


def replay(
    graph: tf.Graph,
    inputs: Sequence[Any],
    outputs: Sequence[tf.Tensor] | None = None,
    rule: Replacement | None = None,
    keep_shapes: bool = True,
    with_checks: bool = False,
) -> list[Any]:
    """Copies a function's graph into the current one. With `outputs`, only what they need."""
    values = {tensor.name: value for tensor, value in zip(graph.inputs, inputs, strict=True)}
    copies: dict[tf.Operation, list[tf.Operation | tf.Tensor]] = {}
    for op in needed_ops(graph, outputs, with_checks):
        if op.type == "Placeholder":
            continue
        arguments = [values[tensor.name] for tensor in op.inputs]
        earlier = [
            copied_op for before in op.control_inputs for copied_op in copies.get(before, ())
        ]
        with tf.control_dependencies(earlier), tf.device(op.device):
            results = rule(op, arguments) if rule else None
            if results is None:
                copied = copy_of(op, arguments)
                copies[op] = [copied]
                results = copied.outputs
            else:
                copies[op] = list(filter(tf.is_symbolic_tensor, results))
        for old, new in zip(op.outputs, results, strict=True):
            values[old.name] = new
            if tf.is_symbolic_tensor(new):
                handle_data_util.copy_handle_data(old, new)
                new.set_shape(old.shape if keep_shapes else None)
    wanted = graph.outputs if outputs is None else outputs
    return [values[tensor.name] for tensor in wanted]


def needed_ops(
    graph: tf.Graph, outputs: Sequence[tf.Tensor] | None = None, with_checks: bool = False
) -> list[tf.Operation]:
    """What `outputs` are made from, in the graph's order; by default, all that has an effect.

    `with_checks` adds the ops that they only wait for, such as assertions.
    """
    ops = graph.get_operations()
    if outputs is None:
        needed = {tensor.op for tensor in graph.outputs}
        needed.update(op for op in ops if op.op_def.is_stateful)
        with_checks = True
    else:
        needed = {tensor.op for tensor in outputs}
    for op in reversed(ops):
        if op in needed:
            needed.update(tensor.op for tensor in op.inputs)
            if with_checks:
                needed.update(op.control_inputs)
    return [op for op in ops if op in needed]


def copy_of(
    op: tf.Operation, inputs: Sequence[Any], **attributes: tf.compat.v1.AttrValue
) -> tf.Operation:
    """The same op on other inputs, in the current graph."""
    graph = tf.compat.v1.get_default_graph()
    for name in _called_names(op):
        graph._add_function_recursive(op.graph._get_function(name))
    kept = {name: value for name, value in op.node_def.attr.items() if name != "_class"}
    tensors = list(map(tf.convert_to_tensor, inputs))
    types = [tensor.dtype for tensor in op.outputs]
    # Under its own name, by which TensorFlow orders the terms of a sum.
    return graph._create_op_internal(op.type, tensors, types, name=op.name, attrs=kept | attributes)


def named_inputs(op: tf.Operation, inputs: Sequence[Any] | None = None) -> dict[str, Any]:
    """Its inputs, or what stands for them, by the names that `tf.raw_ops` gives them."""
    rest = iter(op.inputs if inputs is None else inputs)
    named: dict[str, Any] = {}
    for argument in op.op_def.input_arg:
        if argument.type_list_attr:
            named[argument.name] = [next(rest) for _ in op.get_attr(argument.type_list_attr)]
        elif argument.number_attr:
            named[argument.name] = [next(rest) for _ in range(op.get_attr(argument.number_attr))]
        else:
            named[argument.name] = next(rest)
    return named


def operations_of(graph: tf.Graph) -> Iterator[tf.Operation]:
    """With those of the functions that it calls, at any depth."""
    graphs = [graph]
    for current in graphs:
        for op in current.get_operations():
            yield op
            graphs += [called for called in called_graphs(op) if called not in graphs]


def operations_called_by(op: tf.Operation) -> Iterator[tf.Operation]:
    """At any depth."""
    for graph in called_graphs(op):
        yield from operations_of(graph)


def called_graphs(op: tf.Operation) -> list[tf.Graph]:
    """In the order of the op's definition: `then` before `else`, and `cond` before `body`."""
    return [op.graph._get_function(name).graph for name in _called_names(op)]


def _called_names(op: tf.Operation) -> list[str]:
    attributes = (attribute.name for attribute in op.op_def.attr if "func" in attribute.type)
    return [function.name for name in attributes for function in tf.nest.flatten(op.get_attr(name))]


# What a function draws from, and what it has captured


def automatic_seeds(graph: tf.Graph) -> int:
    """Under a global seed, its ops that were given no seed got the numbers below this."""
    return random_seed._graph_to_seed_dict.get(graph, 0)


def variable_value(handle: tf.Tensor) -> tf.Tensor | None:
    """None for any other resource. It works after Python has dropped the `tf.Variable`."""
    data = getattr(handle, "_handle_data", None)
    if not (data and data.shape_and_type):
        return None
    try:
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=data.shape_and_type[0].dtype)
    except tf.errors.OpError:
        return None


def is_keras_seed(handle: tf.Tensor) -> bool:
    return "seed_generator_state" in (getattr(handle, "_name", None) or "")


def is_generator_state(handle: tf.Tensor) -> bool:
    """Of a `tf.random.Generator`."""
    return "StateVar" in (getattr(handle, "_name", None) or "")


def python_function(op: tf.Operation) -> object:
    """The one that a `py_function` or a `numpy_function` calls."""
    called = script_ops._py_funcs._funcs.get(op.get_attr("token").decode())
    if not isinstance(called, script_ops.EagerFunc):
        return called
    return called._func


def unnamed_attributes(op: tf.Operation) -> Mapping[str, tf.compat.v1.AttrValue]:
    """Its attributes, less those that hold names which differ from run to run."""
    functions = {attribute.name for attribute in op.op_def.attr if "func" in attribute.type}
    skipped = functions | {"token", "shared_name", "metadata", "config_proto"}
    attributes = op.node_def.attr.items()
    return {name: value for name, value in attributes if name not in skipped and name[0] != "_"}
