"""Rewrites a batched plan so that each position is a step, and each replica reads its part."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfra.plan import collate
from tfra.plan.at_epoch import AtEpoch
from tfra.plan.batch import Batch
from tfra.plan.concatenate import Concatenate
from tfra.plan.map import SEED_SPEC, Hint, Map
from tfra.plan.node import Node
from tfra.plan.randomness import Randomness
from tfra.plan.repeat import Repeat
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import Slice
from tfra.plan.source import Source
from tfra.plan.windows import Windows
from tfra.plan.zip import Zip
from tfra.tf_private.building import TracedMap

_KEEP_POSITIONS = (Map, Hint, AtEpoch)


class UnbatchedError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "Cannot distribute a dataset that is not batched. Call `batch(size)` on it, with the "
            "batch size of all replicas together."
        )


class NeedsWholeBatchesError(Exception):
    """The plan's batches can be split only after they have been made. The text says why."""


def split_for(plan: Node, replicas: int, may_merge: bool = True) -> Node:
    if isinstance(plan, Batch):
        return _split_batch(plan, replicas, may_merge)
    if gives_ready_batches(plan) and not isinstance(plan, (*_KEEP_POSITIONS, Repeat)):
        # A step takes one of the source's batches for each replica.
        return _split_batch(Batch(plan, replicas, False, collate.join(plan)), replicas, True)
    if isinstance(plan, (Source, Windows)):
        raise UnbatchedError
    if isinstance(plan, Slice) and _has_only_full_batches(plan):
        may_merge = False

    children = [split_for(child, replicas, may_merge) for child in plan.children]
    if isinstance(plan, Map):
        if plan.function_of_parts is None:
            raise NeedsWholeBatchesError("a `map` after `batch` works only at the full batch size")
        return dataclasses.replace(plan, child=children[0], function=plan.function_of_parts)
    split = plan.with_children(*children)
    if not merges(split) or isinstance(plan, (Hint, AtEpoch, Repeat, Concatenate, Shuffle)):
        return split
    if isinstance(plan, Zip) and len({_last_sizes(child) for child in children}) == 1:
        return split
    if isinstance(plan, Slice) and _is_exact(plan):
        return _same_records(plan, children[0])
    raise _short_batch_error(plan)


def gives_ready_batches(plan: Node) -> bool:
    if isinstance(plan, Source):
        return plan.gives_batches
    return not isinstance(plan, (Batch, Windows)) and all(map(gives_ready_batches, plan.children))


def last_batches(plan: Node) -> list[Batch]:
    """The batch transforms whose batches the plan gives."""
    if isinstance(plan, Batch):
        return [plan]
    return [batch for child in plan.children for batch in last_batches(child)]


def merges(plan: Node) -> bool:
    return any(batch.merges for batch in last_batches(plan))


def records_before(plan: Node, position: int) -> int:
    """How many records the first `position` batches hold.

    Where batches come in another order than they were made, short ones count as full.
    """
    if isinstance(plan, Batch):
        return position * plan.size + (plan.last_size - plan.size) * (0 < position == plan.length)
    if isinstance(plan, (*_KEEP_POSITIONS, Zip)):
        return records_before(plan.children[0], position)
    if isinstance(plan, Repeat) and plan.period:
        whole, rest = divmod(position, plan.period)
        return whole * records_before(plan.child, plan.period) + records_before(plan.child, rest)
    if isinstance(plan, Concatenate):
        return sum(
            records_before(child, max(0, _clipped(position - start, child.length)))
            for child, start in zip(plan.inputs, plan.starts, strict=False)
        )
    if isinstance(plan, Slice) and plan.step == 1:
        start = _clipped(plan.start, plan.child.length)
        return records_before(plan.child, start + position) - records_before(plan.child, start)
    return position * max((batch.size for batch in last_batches(plan)), default=1)


def position_after(plan: Node, records: int) -> int:
    """The first position that has at least `records` records before it."""
    positions = range(_clipped(records, plan.length))
    return bisect.bisect_left(positions, records, key=lambda at: records_before(plan, at))


def counts_records_exactly(plan: Node) -> bool:
    return isinstance(plan, Batch) or _is_exact(plan)


def traced_map(
    plan: Node, function: Callable[..., Any], randomness: Randomness | None = None, **options: Any
) -> Map:
    """Traces `function` now, while the names that it closes over still hold what the user meant.

    Batches of a fixed size have parts of another size, so for them it is traced a second time.
    """

    def trace(spec: Any) -> TracedMap:
        return TracedMap(function, (spec, SEED_SPEC) if randomness else spec)

    whole = trace(plan.spec)
    of_parts: TracedMap | None = whole
    batches = last_batches(plan)
    if any(batch.drop_remainder for batch in batches):
        try:
            of_parts = trace(split_for(plan, 1).spec)
        except Exception:  # Whatever the function does with a size of None.
            of_parts = None
    # A fixed number of rows out of any number was written for the whole batch.
    if batches and of_parts and _first_dimensions(of_parts.output_spec) - {None}:
        of_parts = None
    return Map(plan, whole, of_parts, randomness=randomness, **options)


def require_one_each(what: str, count: int | None, replicas: int) -> None:
    if count is not None and count < replicas:
        raise ValueError(
            f"The {what} is {count}, too small to give each of {replicas} replicas something. "
            "Raise it, or use fewer replicas."
        )


def _split_batch(batch: Batch, replicas: int, may_merge: bool) -> Batch:
    require_one_each("batch size", batch.size, replicas)
    require_one_each("dataset's length", batch.child.length, replicas)
    return dataclasses.replace(batch, replicas=replicas, may_merge=may_merge)


def _same_records(plan: Slice, child: Node) -> Node:
    """The slice of `child`, which has fewer batches than `plan.child`, with the same records."""

    def translate(position: int) -> int:
        records = records_before(plan.child, _clipped(position, plan.child.length))
        translated = position_after(child, records)
        if records_before(child, translated) != records:
            raise _short_batch_error(plan)
        return translated

    start = translate(plan.start)
    count = None if plan.count is None else translate(plan.start + plan.count) - start
    return dataclasses.replace(plan, child=child, start=start, count=count)


def _is_exact(plan: Node) -> bool:
    in_order = isinstance(plan, (*_KEEP_POSITIONS, Zip, Repeat, Concatenate)) or (
        isinstance(plan, Slice) and plan.step == 1
    )
    return in_order and all(map(counts_records_exactly, plan.children))


def _has_only_full_batches(plan: Slice) -> bool:
    if plan.count is None or not _is_exact(plan):
        return False
    return records_before(plan, plan.count) == plan.count * max(b.size for b in last_batches(plan))


def _last_sizes(plan: Node) -> tuple[int | None, ...]:
    return (plan.length, *(batch.last_size for batch in last_batches(plan)))


def _short_batch_error(plan: Node) -> NeedsWholeBatchesError:
    return NeedsWholeBatchesError(
        f"`{plan.describe()}` picks among batches, one of which has fewer records than there are "
        "replicas (`drop_remainder=True` avoids that)"
    )


def _clipped(position: int, length: int | None) -> int:
    return position if length is None else min(position, length)


def _first_dimensions(spec: Any) -> set[int | None]:
    shapes = (getattr(leaf, "shape", None) for leaf in tf.nest.flatten(spec))
    return {shape[0] for shape in shapes if shape is not None and shape.rank}
