"""Every private name of TensorFlow that tfra uses. tests/test_private_names.py pins each."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.data.util import structure
from tensorflow.python.eager import context
from tensorflow.python.ops.gen_dataset_ops import iterator_get_next
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

Function = TypeVar("Function", bound=Callable[..., Any])


def unconverted(function: Function) -> Function:
    """Keep AutoGraph off `function`. Unlike `do_not_convert`, it stays on for users' callbacks."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def local_variable(value: int) -> tf.Variable:
    """An int64 variable that no strategy mirrors, whatever scope is open."""
    with tf.init_scope(), tf.device("CPU:0"):
        return ResourceVariable(np.int64(value), trainable=False)


def has_global_seed() -> bool:
    return context.global_seed() is not None


def batched_spec(spec: Any, size: int | None) -> Any:
    return tf.nest.map_structure(lambda leaf: leaf._batch(size), spec)


def unbatched_spec(spec: Any) -> Any:
    return tf.nest.map_structure(lambda leaf: leaf._unbatch(), spec)


def as_element(value: Any) -> tuple[Any, Any]:
    """`value` with tensors for leaves, by tf.data's rules, and its spec."""
    element = structure.normalize_element(value)
    return element, structure.type_spec_from_value(element)


class TracedMap:
    """A user's map function, traced by tf.data's rules, to apply later without tracing again."""

    def __init__(self, function: Callable[..., Any], input_spec: Any) -> None:
        wrapper = StructuredFunctionWrapper(function, "Dataset.map()", input_structure=input_spec)
        self.input_spec = input_spec
        self.output_spec = wrapper.output_structure
        self._concrete = wrapper.function

    @property
    def captures_symbols(self) -> bool:
        return any(map(tf.is_symbolic_tensor, self._concrete.captured_inputs))

    @property
    def is_stateless(self) -> bool:
        ops = self._concrete.graph.get_operations()
        return not any(op.op_def.is_stateful and op.type != "Assert" for op in ops)

    @property
    def can_run_inline(self) -> bool:
        """Whether one thread can run all its ops in a row, which costs far less than scheduling."""
        ops = self._concrete.graph.get_operations()
        calls = any(attr.type in ("func", "list(func)") for op in ops for attr in op.op_def.attr)
        resources = any(each.dtype == tf.resource for each in self._concrete.captured_inputs)
        return not (calls or resources or any(op.device for op in ops))

    def apply(
        self,
        dataset: tf.data.Dataset,
        parallel_calls: Any,
        inline: bool = False,
        **attributes: bool,
    ) -> tf.data.Dataset:
        arguments = {
            "input_dataset": tf.data.experimental.to_variant(dataset),
            "other_arguments": self._concrete.captured_inputs,
            "f": self._concrete,
            "output_types": structure.get_flat_tensor_types(self.output_spec),
            "output_shapes": structure.get_flat_tensor_shapes(self.output_spec),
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
        return tf.data.experimental.from_variant(variant, self.output_spec)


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

    @property
    def _variant_tensor(self) -> tf.Tensor:
        return tf.data.experimental.to_variant(self._lowered())


def iterate(dataset: tf.data.Dataset) -> Iterator[Any]:
    """`iter(dataset)`, with half the Python for each element if all its leaves are dense."""
    leaves = tf.nest.flatten(dataset.element_spec)
    if not (tf.executing_eagerly() and all(type(leaf) is tf.TensorSpec for leaf in leaves)):
        return iter(dataset)
    with tf.device(dataset._variant_tensor.device):
        return _DenseIterator(dataset)


class _DenseIterator(OwnedIterator):
    """Works out once what TensorFlow's iterator works out for every element."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset)
        spec = self.element_spec
        leaves = tf.nest.flatten(spec)
        self._pack = _packer(tf.nest.pack_sequence_as(spec, list(range(len(leaves)))))
        self._next_tensors = functools.partial(
            iterator_get_next,
            self._iterator_resource,
            tuple(leaf.dtype.as_datatype_enum for leaf in leaves),
            tuple(None if leaf.shape.rank is None else tuple(leaf.shape) for leaf in leaves),
        )

    def _next_internal(self) -> Any:
        if not context.executing_eagerly() or context.is_async():
            return super()._next_internal()
        return self._pack(self._next_tensors())


def _packer(places: Any) -> Callable[[list[Any]], Any]:
    """A function that gives `places` with each number replaced by that item of a list."""
    if type(places) is int:
        return operator.itemgetter(places)
    if type(places) is tuple:
        parts = [_packer(part) for part in places]
        return lambda items: tuple([part(items) for part in parts])
    if type(places) is dict:
        fields = [(name, _packer(part)) for name, part in places.items()]
        return lambda items: {name: part(items) for name, part in fields}
    return lambda items: tf.nest.map_structure(items.__getitem__, places)


def upstream(dataset: tf.data.Dataset) -> Iterator[tf.data.Dataset]:
    """`dataset` and every dataset that it is made from."""
    yield dataset
    for source in dataset._inputs():
        yield from upstream(source)


def stock_seeds(dataset: tf.data.Dataset) -> tuple[int, int] | None:
    """Those of tf.data's own `shuffle` or `random`, (0, 0) if it has none; None for others."""
    return (int(dataset._seed), int(dataset._seed2)) if hasattr(dataset, "_seed2") else None


def is_cache(dataset: tf.data.Dataset) -> bool:
    return type(dataset).__name__ == "CacheDataset"


def gives_up_order(dataset: tf.data.Dataset) -> bool:
    return getattr(dataset, "_deterministic", None) == "false"


def pads_with_other_than_zero(dataset: tf.data.Dataset) -> bool:
    values = tf.nest.flatten(getattr(dataset, "_padding_values", ()))
    return any(bool(value.numpy()) for value in values)


def reorders_or_shards(dataset: tf.data.Dataset) -> bool:
    kinds = ("_ShuffleDataset", "_ShuffleAndRepeatDataset", "_ShardDataset", "_RandomDataset")
    return type(dataset).__name__ in kinds
