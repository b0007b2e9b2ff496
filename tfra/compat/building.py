"""Making datasets, specs and variables."""

from __future__ import annotations

import itertools
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.python.data.experimental.ops.distribute import compute_batch_size
from tensorflow.python.data.ops import debug_mode
from tensorflow.python.data.ops.zip_op import _ZipDataset
from tensorflow.python.data.util import structure
from tensorflow.python.eager import context
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from tfra.common.types import Element, Leaf, Nest, Spec

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

_COUNTERS: weakref.WeakKeyDictionary[Any, Iterator[int]] = weakref.WeakKeyDictionary()


def no_autograph(function: Decorated) -> Decorated:
    """Keep AutoGraph off `function`. Unlike `do_not_convert`, it stays on for users' callbacks."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


@contextmanager
def traced_even_in_debug_mode() -> Iterator[None]:
    """For tfra's own functions, which make datasets and read symbolic state, so cannot be eager."""
    before = debug_mode.DEBUG_MODE
    debug_mode.DEBUG_MODE = False
    try:
        yield
    finally:
        debug_mode.DEBUG_MODE = before


def local_variable(value: np.ndarray | tf.Tensor) -> tf.Variable:
    """One that no strategy mirrors, whatever scope is open."""
    with tf.init_scope(), tf.device("CPU:0"):
        return ResourceVariable(value, trainable=False)


def has_global_seed() -> bool:
    return context.global_seed() is not None


def next_since_global_seed() -> tuple[int, int]:
    """The global seed, and how often this was called since it was set. It draws nothing."""
    counter = _COUNTERS.setdefault(context.context()._rng, itertools.count())
    return context.global_seed(), next(counter)


def bare_options() -> tf.data.Options:
    """Under which tf.data runs just the steps that it is given."""
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_warm_start = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    return options


def finalized(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """With the rewrites and the tuning that tf.data gives only to the last step of a pipeline.

    They decide its speed, and how many seeds a repeated shuffle uses up.
    """
    with tf.init_scope(), tf.device("CPU:0"):
        spec = dataset.element_spec
        variant = tf.raw_ops.FinalizeDataset(
            input_dataset=tf.data.experimental.to_variant(dataset), **flat_arguments(spec)
        )
        return dataset_of(variant, spec, dataset)


def dataset_of(variant: tf.Tensor, spec: Spec, *made_from: object) -> tf.data.Dataset:
    """It holds what it is `made_from`, whose Python callbacks would otherwise be freed."""
    dataset = tf.data.experimental.from_variant(variant, spec)
    dataset._made_from = made_from
    return dataset


def dataset_from(elements: Sequence[Element], spec: Spec) -> tf.data.Dataset:
    tensors = [tensor for element in elements for tensor in structure.to_tensor_list(spec, element)]
    return dataset_of(tf.raw_ops.ListDataset(tensors=tensors, **flat_arguments(spec)), spec)


def flat_arguments(spec: Spec) -> dict[str, Any]:
    """How a dataset's raw op is told its spec."""
    return {
        "output_types": structure.get_flat_tensor_types(spec),
        "output_shapes": structure.get_flat_tensor_shapes(spec),
    }


def batched_spec(spec: Spec, size: int | None) -> Spec:
    return tf.nest.map_structure(lambda leaf: leaf._batch(size), spec)


def unbatched_spec(spec: Spec) -> Spec:
    return tf.nest.map_structure(lambda leaf: leaf._unbatch(), spec)


def as_element(value: Nest) -> tuple[Element, Spec]:
    """`value` with tensors for leaves, by tf.data's rules, and its spec."""
    element = structure.normalize_element(value)
    return element, structure.type_spec_from_value(element)


def stack_composites(spec: tf.TypeSpec, rows: list[Leaf]) -> Leaf:
    """The batch that tf.data makes of ragged or sparse tensors, or of None."""
    batched = spec._batch(None)
    if not isinstance(spec, tf.RaggedTensorSpec):
        parts = zip(*map(spec._to_tensor_list, rows), strict=True)
        return batched._from_compatible_tensor_list([tf.stack(part) for part in parts])
    if not spec.ragged_rank:
        values = tf.constant(np.concatenate(rows), spec.dtype)
        ends = np.cumsum([0, *map(len, rows)], dtype=spec.row_splits_dtype.as_numpy_dtype)
        return tf.RaggedTensor.from_row_splits(values, ends, validate=False)
    stacked = tf.stack([spec._to_tensor_list(_as_ragged(row, spec))[0] for row in rows])
    return batched._from_compatible_tensor_list([stacked])


def _as_ragged(row: Leaf, spec: tf.RaggedTensorSpec) -> tf.RaggedTensor:
    if isinstance(row, tf.RaggedTensor):
        return row
    return tf.RaggedTensor.from_tensor(
        row, ragged_rank=spec.ragged_rank, row_splits_dtype=spec.row_splits_dtype
    )


def serialized(value: Leaf, spec: tf.TypeSpec) -> tf.Tensor:
    """A leaf of any spec, as one string."""
    parts = [tf.io.serialize_tensor(tensor) for tensor in spec._to_tensor_list(value)]
    if len(parts) == 1:
        return parts[0]
    return tf.io.serialize_tensor(tf.convert_to_tensor(parts, tf.string))


def parsed(text: tf.Tensor, spec: tf.TypeSpec) -> Leaf:
    wanted = spec._flat_tensor_specs
    if len(wanted) == 1:
        texts = [text]
    else:
        texts = tf.unstack(tf.io.parse_tensor(text, tf.string), len(wanted))
    parts = [
        tf.io.parse_tensor(piece, part.dtype) for piece, part in zip(texts, wanted, strict=True)
    ]
    return spec._from_compatible_tensor_list(parts)


class LazyDataset(tf.data.Dataset):
    """A dataset whose graph is built when it is first needed.

    Until then TensorFlow's runtime has not started, so a multi-worker strategy can still be made.
    """

    def __init__(self) -> None:
        super().__init__(None)

    def _pipeline(self) -> tf.data.Dataset:
        raise NotImplementedError

    def _pipeline_beside(self, sides: list[tf.data.Dataset]) -> tf.data.Dataset:
        """As one of the inputs of `tf.data.Dataset.zip`."""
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
        callers = [frame for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe()), 3)]
        for frame in callers:
            if frame.f_code is _ZipDataset.__init__.__code__:
                sides = tf.nest.flatten(frame.f_locals["datasets"])
                return tf.data.experimental.to_variant(self._pipeline_beside(sides))
        # Keras's `DataParallel` refuses a dataset in whose graph this function finds no `batch`.
        is_counting = any(frame.f_code is compute_batch_size.__code__ for frame in callers[:2])
        if is_counting and (size := self._rows_a_batch()):
            return tf.data.experimental.to_variant(tf.data.Dataset.range(0).batch(size))
        return tf.data.experimental.to_variant(self._pipeline())
