"""The labels and masks that methods are given: an array, or a dataset of one column."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfra.api.records import Records, records_of
from tfra.common.messages import progress
from tfra.execute.caches import first_pass
from tfra.execute.costs import largest_read
from tfra.execute.narrowing import narrowed
from tfra.execute.sources import require_whole_files
from tfra.plan.batch import Batch, stacking
from tfra.plan.classes import PIECE, Classes, find_classes
from tfra.plan.node import Node
from tfra.plan.select import addressable_length
from tfra.translate.datasets import plan_of
from tfra.translate.guards import require_numeric_order
from tfra.translate.planned import Planned
from tfra.translate.steps import take

_BYTES_AT_ONCE = 4 << 20


def classes_of(labels: Any, length: int) -> Classes:
    values = labels_of(labels, length)
    return find_classes(lambda: (values[at : at + PIECE] for at in range(0, length, PIECE)), length)


def labels_for(records: Records, labels: Any) -> Any:
    """For the positions of `records.plan`. None and the names of groups stay as they are."""
    if labels is None or isinstance(labels, str):
        return labels
    length = records.plan.length or 0
    if not isinstance(labels, tf.data.Dataset):
        require_numeric_order(records.plan, "An array of labels")
    own = records_of(labels._plan) if isinstance(labels, Planned) else None
    if own is None or not own.steps:
        return records.in_order(labels_of(labels, length))
    _require_one_column(labels)
    _require_count(addressable_length(own.plan, "labels"), length)
    if own.listing and not records.listing:
        raise ValueError(
            "The labels come from a loader that shuffles, and the data does not. Map the data "
            "itself to its labels, as in `data.map(lambda x, y: y)`."
        )
    values = _read(own.mapped(), "Reading labels")
    if own.is_batched and length:
        values = values.reshape(-1, *values.shape[2:])[:length]
    return values if own.listing else records.in_order(values)


def labels_of(labels: Any, length: int) -> np.ndarray:
    if isinstance(labels, tf.data.Dataset):
        _require_one_column(labels)
        _require_count(addressable_length(labels._plan, "labels"), length)
        return _read(labels._plan, "Reading labels")
    if isinstance(labels, str):
        raise TypeError(
            f"Labels must be an array or a dataset, but are {labels!r}. For a column, pass "
            f"`data.map(lambda row: row[{labels!r}])`."
        )
    values = np.asarray(labels)
    _require_count(len(values), length)
    return values


def _require_one_column(labels: tf.data.Dataset) -> None:
    if not isinstance(labels, Planned) or len(labels._plan.leaves) != 1:
        raise TypeError("Labels must be an array, or a tfra dataset of one column.")


def _require_count(count: int, length: int) -> None:
    if count != length:
        raise ValueError(
            f"There are {count} labels for {length} elements. Labels address the positions of the "
            "dataset that they are given to, so `select` or `split` both alike."
        )


def mask_of(booleans: tf.data.Dataset, length: int) -> np.ndarray:
    spec = booleans.element_spec
    scalar = tf.TensorSpec([], tf.bool)
    if not (isinstance(spec, tf.TensorSpec) and spec.is_compatible_with(scalar)):
        raise TypeError(f"`select` needs a dataset of scalar booleans, but it has {spec}.")
    plan = plan_of(booleans)
    if not plan.is_stream:
        addressable_length(plan, "select")
    return _read(take(plan, length + 1), "Selecting").astype(bool, copy=False)


def _read(plan: Node, title: str) -> np.ndarray:
    """Its one column. No other is read, and only a few records are in memory at a time."""
    require_whole_files(plan)
    plan = narrowed(plan, [0])
    size = int(np.clip(_BYTES_AT_ONCE // max(1, largest_read(plan)), 1, 1 << 16))
    if plan.is_stream:
        batches = first_pass(plan).batch(size)
    else:
        batches = first_pass(Batch(plan, size, 1, stacking(plan), False))
    pieces = []
    with progress(title, plan.length) as bar:
        for batch in batches:
            (piece,) = tf.nest.flatten(batch)
            pieces.append(piece.numpy())
            bar.update(len(piece))
    return np.concatenate(pieces) if pieces else np.empty(0)
