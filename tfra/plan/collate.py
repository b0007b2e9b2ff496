"""The ways in which elements become a batch. tfra/execute/collating.py carries them out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from tfra.compat.building import unbatched_spec
from tfra.plan.node import Node


class Collate(NamedTuple):
    kind: Literal["batch", "padded_batch", "ragged_batch", "join"]
    row_spec: Any  # of one row of a batch
    arguments: tuple[Any, ...] = ()  # of tf.data's method, after the size
    only_stacks: bool = False  # so a source's own stacks will do
    needs_whole_batch: bool = False  # a row depends on the others


def stacking(plan: Node) -> Collate:
    as_rows = on_leaves(plan.ragged, lambda leaf: tf.RaggedTensorSpec([None], leaf.dtype, 0))
    return Collate("batch", as_rows(plan.spec), only_stacks=True)


def joining(plan: Node) -> Collate:
    """Puts batches end to end. Where their other dimensions differ, it pads them with zeros."""
    return Collate("join", unbatched_spec(plan.spec))


def rows_of_part(size: Any, part: Any, replicas: int) -> tuple[Any, Any]:
    """Where a replica's part of a batch starts and ends. Parts differ by one row at most."""
    return size * part // replicas, size * (part + 1) // replicas


def on_leaves(mask: Sequence[bool], function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Applies `function` to the leaves of an element that `mask` picks."""

    def apply(element: Any) -> Any:
        leaves = zip(mask, tf.nest.flatten(element), strict=True)
        return tf.nest.pack_sequence_as(element, [function(x) if on else x for on, x in leaves])

    return apply
