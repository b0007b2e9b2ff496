"""Tracing functions and making datasets, specs and variables."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops import debug_mode
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.data.util import structure
from tensorflow.python.eager import context
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from tfra.compat.inspecting import dataset_of, operations_of

Function = TypeVar("Function", bound=Callable[..., Any])


def no_autograph(function: Function) -> Function:
    """Keep AutoGraph off `function`. Unlike `do_not_convert`, it stays on for users' callbacks."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


@contextmanager
def traced_even_in_debug_mode() -> Iterator[None]:
    """For tfra's own functions, which make datasets and read symbolic state, so cannot be eager."""
    before, debug_mode.DEBUG_MODE = debug_mode.DEBUG_MODE, False
    try:
        yield
    finally:
        debug_mode.DEBUG_MODE = before


def local_variable(value: list[int]) -> tf.Variable:
    """An int64 variable that no strategy mirrors, whatever scope is open."""
    with tf.init_scope(), tf.device("CPU:0"):
        return ResourceVariable(np.array(value, np.int64), trainable=False)


def has_global_seed() -> bool:
    return context.global_seed() is not None


def is_one_of_several_workers() -> bool:
    listed = tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec().as_dict()
    return sum(map(len, listed.values())) > 1 or bool(context.context()._collective_leader)


def batched_spec(spec: Any, size: int | None) -> Any:
    return tf.nest.map_structure(lambda leaf: leaf._batch(size), spec)


def unbatched_spec(spec: Any) -> Any:
    return tf.nest.map_structure(lambda leaf: leaf._unbatch(), spec)


def as_element(value: Any) -> tuple[Any, Any]:
    """`value` with tensors for leaves, by tf.data's rules, and its spec."""
    element = structure.normalize_element(value)
    return element, structure.type_spec_from_value(element)


def stack_composites(spec: Any, rows: list[Any]) -> Any:
    """The batch that tf.data makes of ragged or sparse tensors, or of None."""
    batched = spec._batch(None)
    if not isinstance(spec, tf.RaggedTensorSpec):
        parts = zip(*map(spec._to_tensor_list, rows), strict=True)
        return batched._from_compatible_tensor_list(list(map(tf.stack, parts)))
    splits = spec.row_splits_dtype
    if not spec.ragged_rank:
        values = tf.constant(np.concatenate(rows), spec.dtype)
        ends = np.cumsum([0, *map(len, rows)], dtype=splits.as_numpy_dtype)
        return tf.RaggedTensor.from_row_splits(values, ends, validate=False)
    ragged = (
        row
        if isinstance(row, tf.RaggedTensor)
        else tf.RaggedTensor.from_tensor(row, ragged_rank=spec.ragged_rank, row_splits_dtype=splits)
        for row in rows
    )
    stacked = tf.stack([spec._to_tensor_list(row)[0] for row in ragged])
    return batched._from_compatible_tensor_list([stacked])


def serialized(value: Any, spec: Any) -> tf.Tensor:
    """A leaf of any spec, as one string."""
    parts = [tf.io.serialize_tensor(each) for each in spec._to_tensor_list(value)]
    return (
        parts[0]
        if len(parts) == 1
        else tf.io.serialize_tensor(tf.convert_to_tensor(parts, tf.string))
    )


def parsed(text: tf.Tensor, spec: Any) -> Any:
    wanted = spec._flat_tensor_specs
    texts = (
        [text] if len(wanted) == 1 else tf.unstack(tf.io.parse_tensor(text, tf.string), len(wanted))
    )
    parts = [tf.io.parse_tensor(each, part.dtype) for each, part in zip(texts, wanted, strict=True)]
    return spec._from_compatible_tensor_list(parts)


def _wrapped(function: Callable[..., Any], input_spec: Any, as_is: bool) -> Any:
    attributes = {"experimental_ints_on_device": True} if as_is else {}
    wrapper = StructuredFunctionWrapper(
        function, "Dataset.map()", input_structure=input_spec, defun_kwargs=attributes
    )
    # tf.data's rewrites would take such a function for a whole pipeline.
    if as_is and tf.int32 in structure.get_flat_tensor_types(wrapper.output_structure):
        return _wrapped(function, input_spec, as_is=False)
    return wrapper


class TracedMap:
    """A map function, traced by tf.data's rules, to apply later without tracing again."""

    def __init__(self, function: Callable[..., Any], input_spec: Any, as_is: bool = False) -> None:
        """`function` may also be what `traced_function` gives.

        `as_is` runs it on the iterator's device with no placing or optimizing, which would take
        most of the time that a pass needs to start. It can then use no variable of another device.
        """
        wrapper: Any = function
        if not isinstance(wrapper, StructuredFunctionWrapper):
            wrapper = _wrapped(function, input_spec, as_is)
        self.input_spec = input_spec
        self.output_spec = wrapper.output_structure
        self.name = getattr(function, "__name__", type(function).__name__)
        self._concrete = wrapper.function
        self.graph, self.captured = self._concrete.graph, self._concrete.captured_inputs

    def __call__(self, leaves: list[Any]) -> list[Any]:
        """At once, from the leaves of one element to those of its result."""
        return tf.nest.flatten(self.element_for(leaves))

    def element_for(self, leaves: list[Any]) -> Any:
        element = tf.nest.pack_sequence_as(self.input_spec, leaves)
        tensors = self._concrete(*structure.to_tensor_list(self.input_spec, element))
        return structure.from_compatible_tensor_list(self.output_spec, tensors)

    @property
    def calls_python(self) -> bool:
        return any("PyFunc" in op.type for op in operations_of(self.graph))

    @property
    def draws_with_state(self) -> bool:
        """By TensorFlow's stateful ops, or by a generator that keeps its seed in a variable."""
        kinds = {op.type: op.op_def.is_stateful for op in operations_of(self.graph)}
        draws = [
            stateful
            for kind, stateful in kinds.items()
            if re.search("Random|Normal$|Multinomial|DistortedBoundingBox", kind)
        ]
        return any(draws) or (
            bool(draws) and bool({"AssignVariableOp", "RngReadAndSkip"} & set(kinds))
        )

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
        ops = self.graph.get_operations()
        calls = any(attr.type in ("func", "list(func)") for op in ops for attr in op.op_def.attr)
        resources = any(each.dtype == tf.resource for each in self.captured)
        return not (calls or resources or any(op.device for op in ops))

    def apply(
        self,
        dataset: tf.data.Dataset,
        parallel_calls: Any,
        inline: bool = False,
        **attributes: bool,
    ) -> tf.data.Dataset:
        arguments = {
            **self._arguments(dataset, self.output_spec),
            "preserve_cardinality": True,
            "use_inter_op_parallelism": not (inline and self.can_run_inline),
            **attributes,
        }
        if parallel_calls is None:
            variant = tf.raw_ops.MapDataset(**arguments)
        else:
            variant = tf.raw_ops.ParallelMapDatasetV2(
                num_parallel_calls=tf.cast(parallel_calls, tf.int64),
                deterministic="true",
                **arguments,
            )
        return dataset_of(variant, self.output_spec, dataset, self)

    def apply_flat(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        spec = self.output_spec.element_spec
        variant = tf.raw_ops.FlatMapDataset(**self._arguments(dataset, spec))
        return dataset_of(variant, spec, dataset, self)

    def apply_interleaved(
        self, dataset: tf.data.Dataset, threads: int, block: int
    ) -> tf.data.Dataset:
        """`apply_flat` on so many threads, if no inner dataset has more than `block` elements."""
        spec = self.output_spec.element_spec
        variant = tf.raw_ops.ParallelInterleaveDatasetV4(
            cycle_length=threads,
            block_length=block + 1,
            buffer_output_elements=block + 1,
            prefetch_input_elements=threads,
            num_parallel_calls=threads,
            deterministic="true",
            **self._arguments(dataset, spec),
        )
        return dataset_of(variant, spec, dataset, self)

    def apply_scan(self, dataset: tf.data.Dataset, state: tf.Tensor) -> tf.data.Dataset:
        """The function takes and gives a pair: the state, and an element."""
        spec = self.output_spec[1]
        arguments = self._arguments(dataset, spec)
        variant = tf.raw_ops.ScanDataset(
            initial_state=[state], preserve_cardinality=True, **arguments
        )
        return dataset_of(variant, spec, dataset, self)

    def _arguments(self, dataset: tf.data.Dataset, spec: Any) -> dict[str, Any]:
        return {
            "input_dataset": tf.data.experimental.to_variant(dataset),
            "other_arguments": self.captured,
            "f": self._concrete,
            "output_types": structure.get_flat_tensor_types(spec),
            "output_shapes": structure.get_flat_tensor_shapes(spec),
        }


class LazyDataset(tf.data.Dataset):
    """A dataset whose graph is built when it is first needed.

    Until then TensorFlow's runtime has not started, so a multi-worker strategy can still be made.
    """

    def __init__(self) -> None:
        super().__init__(None)

    def _lowered(self) -> tf.data.Dataset:
        raise NotImplementedError

    def _inputs(self) -> list[tf.data.Dataset]:
        return []

    def _rows_a_batch(self, only_just_batched: bool = False) -> int | None:
        return None

    @property
    def _batch_size(self) -> int:
        """By this, Keras knows what `batch` has returned."""
        if size := self._rows_a_batch(only_just_batched=True):
            return size
        raise AttributeError("_batch_size")

    @property
    def _variant_tensor(self) -> tf.Tensor:
        return tf.data.experimental.to_variant(self._lowered())
