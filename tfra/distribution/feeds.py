"""A dataset as the steps that a training loop takes, alone or under a strategy."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfra.common.python_calls import closed_at_exit
from tfra.common.specs import is_fixed, zeros_of
from tfra.compat.building import unbatched_spec
from tfra.compat.keras import is_predicting
from tfra.distribution.cluster import Cluster
from tfra.distribution.handshake import compare_first_items, follow_chief, require_same
from tfra.distribution.whole_batches import cut_up, fixed_size
from tfra.execute.fingerprint import fingerprint
from tfra.execute.passes import StartPass, fixed_at, lower_for_iterator
from tfra.offindex.concurrent_passes import end_passes_over
from tfra.plan.epochs import epochs_a_pass, randomness_in
from tfra.plan.node import Node
from tfra.plan.randomness import Randomness
from tfra.plan.replicas import NeedsWholeBatchesError
from tfra.plan.sequence import sequences_in
from tfra.plan.steps import split_for


class Feed:
    """A plan in one process, with no strategy."""

    cuts_whole_batches = False
    """Whether replicas' parts are cut from batches that every worker has read whole."""

    def __init__(self, plan: Node) -> None:
        self.plan = plan
        self.steps = plan  # has a position for each step

    def next_epochs(self) -> dict[Randomness, int]:
        """Those of the pass that was opened last, as long as it has not started."""
        return {each: each.epoch for each in epochs_a_pass(self.plan)}

    def resumed(self, step: int, epochs: Mapping[Randomness, int]) -> Any:
        """The rest of a pass, as a dataset. It uses up no epoch."""
        return self._parts([0], step, fixed_at(epochs))

    def sample(self, step: int = 0) -> Any:
        """A batch to learn shapes from. It is read only if the spec leaves them open."""
        sizes = [batch.size // (batch.replicas or 1) for batch in self.steps.last_batches]
        if sizes and is_fixed(unbatched_spec(self.steps.spec)):
            return zeros_of(self.steps.spec, unknown=sizes[0])
        step = step if self.steps.length is None or step < self.steps.length else 0
        return next(iter(self._parts([0], step, fixed_at({}), peeking=True)))

    def _parts(
        self, parts: Sequence[int], step: int, start_pass: StartPass, peeking: bool = False
    ) -> tf.data.Dataset:
        return lower_for_iterator(
            self.steps, start=step, parts=parts, start_pass=start_pass, peeking=peeking
        )


class ReplicaFeed(Feed):
    """A plan of which each replica reads its own part."""

    def __init__(self, plan: Node, cluster: Cluster, options: Any) -> None:
        super().__init__(plan)
        self._cluster, self._options = cluster, options
        if cluster.size > 1:
            require_same(cluster, fingerprint(plan))
        compare_first_items(cluster, sequences_in(plan))
        self.length = self._split()
        # Counters of its own, or a worker that looks at the dataset alone would get ahead.
        self._counters = {each: each.follower() for each in epochs_a_pass(plan)}
        self._by_keys: dict[tuple[int, ...], tf.distribute.DistributedDataset] = {}

    def synchronized(self) -> tf.distribute.DistributedDataset:
        """The dataset, with all workers at the chief's epochs."""
        transforms = randomness_in(self.plan)
        end_passes_over(self._counters)
        follow_chief(self._cluster, transforms)
        for each, counter in self._counters.items():
            counter.adopt(each.key, each.epoch)
        keys = tuple(each.key for each in transforms)
        if keys not in self._by_keys:
            self._by_keys[keys] = self._spread(
                0, lambda each, n: self._counters[each].start_pass(n)
            )
        return self._by_keys[keys]

    def new_pass(self) -> Iterator[Any]:
        return closed_at_exit(iter(self.synchronized()))

    def next_epochs(self) -> dict[Randomness, int]:
        return {each: counter.epoch for each, counter in self._counters.items()}

    def resumed(self, step: int, epochs: Mapping[Randomness, int]) -> Any:
        return self._spread(step, fixed_at(epochs))

    def sample(self, step: int = 0) -> Any:
        if self.cuts_whole_batches:
            return next(iter(self._parts([0], 0, fixed_at({}), peeking=True)))
        return super().sample(step)

    def _split(self) -> int:
        """Sets `steps`, and returns its cardinality."""
        replicas = self._cluster.replicas
        try:
            self.steps = split_for(self.plan, replicas, in_runs=is_predicting())
        except NeedsWholeBatchesError as reason:
            self.cuts_whole_batches = True
            self._cluster.warn_of_waste(f"{reason}.")
            if fixed_size(self.plan.spec) is None:
                return tf.data.UNKNOWN_CARDINALITY
        for batch in () if self.plan.gives_ready_batches else self.plan.last_batches:
            if batch.size % replicas:
                self._cluster.warn_once(
                    f"The batch size {batch.size} does not divide by the {replicas} replicas, so "
                    "records in the smaller parts weigh more in the gradient. Use a multiple of "
                    f"{replicas}.",
                )
        return tf.data.INFINITE_CARDINALITY if self.steps.length is None else self.steps.length

    def _spread(self, step: int, start_pass: StartPass) -> tf.distribute.DistributedDataset:
        parts = functools.partial(self._parts, step=step, start_pass=start_pass)
        return self._cluster.spread(parts, self._options)

    def _parts(
        self, parts: Sequence[int], step: int, start_pass: StartPass, peeking: bool = False
    ) -> tf.data.Dataset:
        if not self.cuts_whole_batches:
            return super()._parts(parts, step, start_pass, peeking)
        # Where batches may be joined, only reading them tells which step they fall in.
        unread = 0 if self.length == tf.data.UNKNOWN_CARDINALITY else step
        batches = super()._parts([0], unread, start_pass, peeking)
        return cut_up(batches, self._cluster.replicas, parts).skip((step - unread) * len(parts))
