"""tf.data's methods that tfra has no version of. It calls them, and translates what they make."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

import tfra
from tfra.compat import steps
from tfra.compat.building import no_autograph
from tfra.plan.node import Node
from tfra.plan.stream import foreign_nodes
from tfra.translate import files
from tfra.translate.datasets import plan_of
from tfra.translate.planned import Placeholder, Planned


@no_autograph
def translated(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls one of tf.data's own, and reads the steps that it has made."""
    if not tf.executing_eagerly():
        return method(*args, **kwargs)
    given: list[Node] = []

    def placeholder(value: Any) -> Any:
        if type(value) in (tuple, list, dict) or hasattr(value, "_fields"):
            has_datasets = any(isinstance(leaf, StockMethods) for leaf in tf.nest.flatten(value))
            if not has_datasets:
                return value
            return tf.nest.map_structure(placeholder, value)
        if not isinstance(value, StockMethods):
            return value
        given.append(value._plan)
        return Placeholder(value._plan)

    placeholders, named = placeholder((args, kwargs))
    token = files.NAMES.set(next(iter(given), None))
    try:
        result = method(*placeholders, **named)
        plan = plan_of(result)
        if given and foreign_nodes(plan) - frozenset().union(*map(foreign_nodes, given)):
            result = method(*args, **kwargs)  # which tf.data will really run
            plan = plan_of(result)
    finally:
        files.NAMES.reset(token)
    return tfra.Dataset(plan, result.element_spec)


def _translating(method: Callable[..., Any]) -> Any:
    @no_autograph
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return translated(method, *args, **kwargs)

    return call


class StockMethods(Planned):
    bucket_by_sequence_length = _translating(tf.data.Dataset.bucket_by_sequence_length)
    flat_map = _translating(tf.data.Dataset.flat_map)
    group_by_window = _translating(tf.data.Dataset.group_by_window)
    interleave = _translating(tf.data.Dataset.interleave)
    rejection_resample = _translating(tf.data.Dataset.rejection_resample)
    scan = _translating(tf.data.Dataset.scan)
    snapshot = _translating(tf.data.Dataset.snapshot)
    sparse_batch = _translating(tf.data.Dataset.sparse_batch)
    take_while = _translating(tf.data.Dataset.take_while)
    unbatch = _translating(tf.data.Dataset.unbatch)
    unique = _translating(tf.data.Dataset.unique)
    window = _translating(tf.data.Dataset.window)

    counter = staticmethod(_translating(tf.data.Dataset.counter))
    from_generator = staticmethod(_translating(tf.data.Dataset.from_generator))
    from_tensors = staticmethod(_translating(tf.data.Dataset.from_tensors))
    load = staticmethod(_translating(tf.data.Dataset.load))
    random = staticmethod(_translating(tf.data.Dataset.random))
    sample_from_datasets = staticmethod(_translating(tf.data.Dataset.sample_from_datasets))
    choose_from_datasets = staticmethod(_translating(steps.choose_from_datasets))
