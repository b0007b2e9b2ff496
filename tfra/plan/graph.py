"""Small helpers for building tf.data graphs."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.tf_private.building import TracedMap, unconverted

MAX_LENGTH = 2**63 - 1
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def int64(value: Any) -> tf.Tensor:
    return value if tf.is_tensor(value) else tf.constant(value, tf.int64)


def wrapped(number: int) -> int:
    """`number` modulo 2**64, as an int64."""
    return (number + 2**63) % 2**64 - 2**63


def count_to(count: Any) -> tf.Tensor:
    return tf.range(int64(count), dtype=tf.int64)


def mapped(
    dataset: tf.data.Dataset, function: Callable[[Any], Any], parallel_calls: int | None = None
) -> tf.data.Dataset:
    """`dataset.map`, but `function` gets each element whole, even a tuple."""
    traced = TracedMap(taking_whole_elements(dataset, function), dataset.element_spec)
    return traced.apply(dataset, parallel_calls, inline=True)


def taking_whole_elements(
    dataset: tf.data.Dataset, function: Callable[[Any], Any]
) -> Callable[..., Any]:
    spread = type(dataset.element_spec) is tuple
    return unconverted(lambda *parts: function(parts if spread else parts[0]))


def with_spec(dataset: tf.data.Dataset, spec: Any) -> tf.data.Dataset:
    """The same elements under a spec that is known to fit them."""
    return tf.data.experimental.from_variant(tf.data.experimental.to_variant(dataset), spec)


def spec_after(transform: Callable[..., tf.data.Dataset], *specs: Any) -> Any:
    """The spec that a tf.data transform makes of datasets of `specs`, or tf.data's own error."""
    result = []
    tf.function(
        lambda *datasets: result.append(transform(*datasets).element_spec), autograph=False
    ).get_concrete_function(*map(tf.data.DatasetSpec, specs))
    return result[0]


def is_fixed(spec: Any) -> bool:
    """Whether every element is dense and of one shape."""
    return all(
        isinstance(leaf, tf.TensorSpec) and leaf.shape.is_fully_defined()
        for leaf in tf.nest.flatten(spec)
    )


def describe_spec(spec: Any) -> str:
    """Types and shapes, in words that do not change with TensorFlow's version."""

    def describe(leaf: Any) -> str:
        if not hasattr(leaf, "dtype"):
            return "None"
        return f"{leaf.dtype.name}{leaf.shape.as_list() if leaf.shape.rank is not None else ''}"

    return ", ".join(map(describe, tf.nest.flatten(spec)))


def map_tensors(function: Callable[..., Any], *elements: Any) -> Any:
    """`tf.nest.map_structure` that leaves `None` as it is."""
    return tf.nest.map_structure(
        lambda *leaves: None if leaves[0] is None else function(*leaves), *elements
    )


def zeros_of(spec: Any, unknown: int) -> Any:
    """An element of `spec`, with `unknown` for each size that the spec leaves open."""

    def zeros(leaf: Any) -> Any:
        if not hasattr(leaf, "dtype"):
            return None
        shape = [None] if leaf.shape.rank is None else leaf.shape
        dense = tf.zeros([unknown if size is None else size for size in shape], leaf.dtype)
        if isinstance(leaf, tf.RaggedTensorSpec) and leaf.ragged_rank:
            return tf.RaggedTensor.from_tensor(
                dense, ragged_rank=leaf.ragged_rank, row_splits_dtype=leaf.row_splits_dtype
            )
        return tf.sparse.from_dense(dense) if isinstance(leaf, tf.SparseTensorSpec) else dense

    return tf.nest.map_structure(zeros, spec)


class Table:
    """An array that graphs look things up in, and share without copying it."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    @functools.cached_property
    def tensor(self) -> tf.Tensor:
        with tf.init_scope(), tf.device("CPU:0"):
            return tf.constant(self.values)

    def __getitem__(self, positions: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self.tensor, positions), tf.int64)
