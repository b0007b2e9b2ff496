"""Makes a batched plan the steps of training, each of which is split among the replicas."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from tfra.common.specs import is_fixed
from tfra.compat.building import unbatched_spec
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import Batch, Group, joining
from tfra.plan.block_shuffle import BlockShuffle
from tfra.plan.cache import is_filled
from tfra.plan.concatenate import Concatenate
from tfra.plan.counting import (
    clipped,
    counts_records_exactly,
    gives_ready_batches,
    last_batches,
    position_after,
    records_before,
    records_in,
)
from tfra.plan.map import Map
from tfra.plan.node import Aligned, Node, allow_recursion, walk
from tfra.plan.patches import Patches
from tfra.plan.repeat import Repeat
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import Slice
from tfra.plan.source import Source
from tfra.plan.zip import Zip


class UnbatchedError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "Cannot distribute a dataset that is not batched. Call `batch(size)` on it, with the "
            "batch size of all replicas together."
        )


class NeedsWholeBatchesError(Exception):
    """The plan's batches can be split only after they have been made. The text says why."""


@dataclass(frozen=True, eq=False, repr=False)
class ProcessPart(Aligned):
    """One process's part of each batch of `whole`, where Keras and not a strategy distributes."""

    whole: Node
    index: int

    def identity(self) -> None:
        return None

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return Request(asked.position, asked.epoch_offset, asked.part * 0 + self.index)


def split_for(plan: Node, replicas: int, in_runs: bool = False) -> Node:
    """The same batches, but that each position is a step, and a request names a replica's part.

    With `in_runs`, the parts of a batch, end to end, are certain to be in the batch's order.
    """
    if plan.is_stream:
        raise NeedsWholeBatchesError(
            "this dataset has left tfra's index level, as after `filter` or `unbatch`. Pick "
            "records with `select`"
        )
    allow_recursion(plan)
    cuts_after_reading = any(batch.collate.needs_whole_batch for batch in last_batches(plan))
    # Replicas read fewer blocks if each takes every n-th record of a batch.
    has_blocks = any(isinstance(node, BlockShuffle) for node in walk(plan))
    strided = has_blocks and not (in_runs or cuts_after_reading or gives_ready_batches(plan))
    return _Splitter(replicas, replicas if strided else 1).split(plan, may_merge=True)


def require_one_each(what: str, count: int | None, replicas: int) -> None:
    if count is not None and count < replicas:
        raise ValueError(
            f"The {what} is {count}, too small to give each of {replicas} replicas something. "
            "Raise it, or use fewer replicas."
        )


def _require_joinable_leftovers(batches: Node, replicas: int) -> None:
    """They join the last step, and only their user knows what they may be padded with."""
    count = batches.length or 0
    if count > replicas and count % replicas and not is_fixed(unbatched_spec(batches.spec)):
        raise ValueError(
            f"The sequence's {count} batches differ in shape, and do not divide by the {replicas} "
            f"replicas. Leave the last out with `.take({count - count % replicas})`, after any "
            "`shuffle`, or pad all batches to one shape."
        )


class _Splitter:
    def __init__(self, replicas: int, stride: int) -> None:
        self._replicas = replicas
        self._stride = stride
        self._done: dict[tuple[Node, bool], Node] = {}

    def split(self, node: Node, may_merge: bool) -> Node:
        """Once, however many nodes share it."""
        if (node, may_merge) not in self._done:
            self._done[node, may_merge] = self._split(node, may_merge)
        return self._done[node, may_merge]

    def _split(self, node: Node, may_merge: bool) -> Node:
        if isinstance(node, Batch):
            require_one_each("batch size", node.size, self._replicas)
            require_one_each("dataset's length", node.child.length, self._replicas)
            return dataclasses.replace(
                node, replicas=self._replicas, stride=self._stride, may_merge=may_merge
            )
        if gives_ready_batches(node) and not isinstance(node, (Aligned, Repeat)):
            # A step takes one of a sequence's batches for each replica.
            _require_joinable_leftovers(node, self._replicas)
            return self.split(Batch(node, self._replicas, 1, joining(node), False), True)
        if is_filled(node):
            raise NeedsWholeBatchesError(
                "its batches come whole from a `cache`. Call `batch` after it"
            )
        if isinstance(node, (Source, Group, Patches)):
            raise UnbatchedError
        if isinstance(node, Slice) and counts_records_exactly(node):
            return self._slice(node, may_merge)
        split = node.with_children(*(self.split(child, may_merge) for child in node.children))
        if _merges(split) and not _uses_every_position(split):
            raise _picks_a_short_batch(node)
        if isinstance(split, Map):
            if split.function_of_parts is None:
                raise NeedsWholeBatchesError(
                    "a `map` after `batch` works only at the full batch size"
                )
            return dataclasses.replace(split, function=split.function_of_parts)
        return split

    def _slice(self, node: Slice, may_merge: bool) -> Node:
        size = max(batch.size for batch in last_batches(node))
        all_full = node.count is not None and records_in(node) == node.count * size
        child = self.split(node.child, may_merge and not all_full)
        if not _merges(child):
            return node.with_children(child)

        def moved(position: int) -> int:
            """The child now has fewer batches, with the same records."""
            records = records_before(node.child, clipped(node.child, position))
            new_position = position_after(child, records)
            if records_before(child, new_position) != records:
                raise _picks_a_short_batch(node)
            return new_position

        start = moved(node.start)
        count = None if node.count is None else moved(node.start + node.count) - start
        return dataclasses.replace(node, child=child, start=start, count=count)


def _merges(node: Node) -> bool:
    return any(batch.merges for batch in last_batches(node))


def _uses_every_position(node: Node) -> bool:
    """Whether it works as well on children that have joined their last two batches."""
    if isinstance(node, Zip):
        ends = {
            (side.length, *{batch.last_size for batch in last_batches(side)})
            for side in node.inputs
        }
        return len(ends) == 1
    return isinstance(node, (Aligned, BlockShuffle, Concatenate, Repeat, Shuffle))


def _picks_a_short_batch(node: Node) -> NeedsWholeBatchesError:
    return NeedsWholeBatchesError(
        f"`{node.label()}` picks among batches, one of which has fewer records than there are "
        "replicas (`drop_remainder=True` avoids that)"
    )
