"""A plan as the steps that a training loop takes, alone or under a strategy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfra.common.python_calls import closed_at_exit
from tfra.common.specs import is_fixed, zeros_of
from tfra.common.types import Element, Integers
from tfra.compat.building import unbatched_spec
from tfra.compat.keras import is_predicting
from tfra.distribution.cluster import Cluster
from tfra.distribution.handshake import agree_on, follow_chief
from tfra.distribution.padding import can_be_joined, is_padded_with_zeros
from tfra.distribution.running_digests import RunningDigests
from tfra.distribution.whole_batches import cut_up, fixed_size, long_enough
from tfra.execute.caches import graph_key
from tfra.execute.costs import in_order
from tfra.execute.passes import StartPass, fixed_at, pipeline_for_iterator
from tfra.execute.seeding import draws_with_state
from tfra.plan import slice as slices
from tfra.plan.batch import Batch, joining
from tfra.plan.concatenate import Concatenate
from tfra.plan.counting import gives_ready_batches, last_batches
from tfra.plan.epochs import epochs_a_pass
from tfra.plan.node import Node, walk
from tfra.plan.randomness import Randomness
from tfra.plan.replicas import NeedsWholeBatchesError, split_for
from tfra.plan.stream import ENDLESS, UNKNOWN, cardinality, foreign_steps, functions_in_plan

Skip = Callable[[tf.data.Dataset, int], tf.data.Dataset]
"""The batches of a stream from a step on."""


class _Spread(NamedTuple):
    distributed: tf.distribute.DistributedDataset
    whole_batches: tf.data.Dataset | None  # if the parts are cut from those


class Feed:
    """A plan in one process, with no strategy."""

    cuts_whole_batches = False
    """Whether replicas' parts are cut from batches that every worker has read whole."""

    def __init__(self, plan: Node) -> None:
        self.plan = plan
        self.steps = plan  # has a position for each step
        self._counters = {randomness: randomness for randomness in epochs_a_pass(plan)}

    def next_epochs(self) -> dict[Randomness, int]:
        """Those of the pass that was opened last, as long as it has not started."""
        return {randomness: counter.epoch for randomness, counter in self._counters.items()}

    def take_epochs(self) -> dict[Randomness, int]:
        """For a pass that is going to be `resumed` from its start."""
        counted = epochs_a_pass(self.plan).items()
        return {
            randomness: self._counters[randomness].start_pass(count)[1]
            for randomness, count in counted
        }

    def resumed(
        self, step: int, epochs: Mapping[Randomness, int], skip: Skip | None
    ) -> Iterable[Element]:
        """The rest of a pass, to iterate over. It uses up no epoch."""
        if skip:
            return skip(pipeline_for_iterator(self.steps, start_pass=fixed_at(epochs)), step)
        return pipeline_for_iterator(self.steps, start=step, start_pass=fixed_at(epochs))

    def sample(self, step: int = 0) -> Element:
        """A batch to learn shapes from. It is read only if the spec leaves them open."""
        sizes = [batch.size // (batch.replicas or 1) for batch in last_batches(self.steps)]
        if sizes and is_fixed(unbatched_spec(self.steps.spec)):
            return zeros_of(self.steps.spec, unknown=sizes[0])
        is_within = not self.steps.is_stream and step < (self.steps.length or np.inf)
        return next(iter(self._peek(step if is_within else 0)))

    def _peek(self, step: int) -> tf.data.Dataset:
        return pipeline_for_iterator(self.steps, start=step, start_pass=fixed_at({}), peeking=True)


class ReplicaFeed(Feed):
    """A plan of which each replica gets its own part, and at the index level reads no other."""

    def __init__(
        self, plan: Node, cluster: Cluster, options: tf.distribute.InputOptions | None
    ) -> None:
        super().__init__(plan)
        self._cluster = cluster
        self._options = options
        agree_on(cluster, plan)
        self.length = self._split()
        # Counters of its own, or a worker that looks at the dataset alone would get ahead.
        self._counters = {
            randomness: randomness.follower(randomness.epoch) for randomness in self._counters
        }
        self._built: _Spread
        self._built_for: object = None  # a `graph_key`
        self._digests = None
        if plan.is_stream and cluster.size > 1:
            self._digests = RunningDigests(plan.spec, cluster, _may_augment(plan))

    def synchronized(self) -> tf.distribute.DistributedDataset:
        """The dataset, with all workers at the chief's epochs."""
        follow_chief(self._cluster, self.plan)
        for randomness, counter in self._counters.items():
            counter.adopt(randomness.key, randomness.epoch)
        if (key := graph_key(self.plan)) != self._built_for:
            self._built = self._spread(0, self._start_pass)
            self._built_for = key
        return self._built.distributed

    def _start_pass(self, randomness: Randomness, epochs: int) -> Integers:
        return self._counters[randomness].start_pass(epochs)

    def new_pass(self) -> Iterator[Element]:
        distributed = self.synchronized()
        if self._digests:
            return self._digests.watched(self._built.whole_batches, self._in_parts)
        return closed_at_exit(iter(distributed))

    def resumed(
        self, step: int, epochs: Mapping[Randomness, int], skip: Skip | None
    ) -> Iterable[Element]:
        distributed, batches = self._spread(step, fixed_at(epochs), skip)
        if not self._digests:
            return distributed
        return self._digests.watched(batches, self._in_parts)

    def sample(self, step: int = 0) -> Element:
        if not self.cuts_whole_batches:
            return super().sample(step)
        batches = self._long_enough(self._peek(0))
        return next(iter(cut_up(batches, self._cluster.replicas, [0])), None)

    def _split(self) -> int:
        """Sets `steps`, and returns its cardinality."""
        replicas = self._cluster.replicas
        try:
            self.steps = split_for(self.plan, replicas, in_runs=is_predicting())
        except NeedsWholeBatchesError as reason:
            self.cuts_whole_batches = True
            self._cluster.warn_of_waste(f"{reason}.")
            may_join = fixed_size(self.plan.spec) is None and replicas > 1
            if may_join and cardinality(self.plan) != ENDLESS:
                return UNKNOWN
        if not gives_ready_batches(self.plan):
            for batch in last_batches(self.plan):
                if batch.size % replicas:
                    self._cluster.warn_once(
                        f"The batch size {batch.size} does not divide by the {replicas} replicas, "
                        "so records in the smaller parts weigh more in the gradient. Use a "
                        f"multiple of {replicas}.",
                    )
        return cardinality(self.steps)

    def _spread(self, step: int, start_pass: StartPass, skip: Skip | None = None) -> _Spread:
        pipeline = functools.partial(pipeline_for_iterator, self.steps, start_pass=start_pass)
        if not self.cuts_whole_batches:
            parts = self._cluster.spread(lambda own: pipeline(start=step, parts=own), self._options)
            return _Spread(parts, None)
        # Where batches may be joined, only reading them tells which step they fall in.
        unread = step if fixed_size(self.plan.spec) and not skip else 0
        batches = self._long_enough(pipeline(start=unread))
        batches = (skip or tf.data.Dataset.skip)(batches, step - unread)
        return _Spread(self._in_parts(batches), batches)

    def _long_enough(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        return long_enough(batches, self._cluster.replicas, is_padded_with_zeros(self.plan))

    def _in_parts(self, batches: tf.data.Dataset) -> tf.distribute.DistributedDataset:
        def parts(own: Sequence[int]) -> tf.data.Dataset:
            return cut_up(batches, self._cluster.replicas, own)

        return self._cluster.spread(parts, self._options)


class WorkerFeed(Feed):
    """A plan that one worker has made for itself, in `distribute_datasets_from_function`."""

    def __init__(
        self, plan: Node, cluster: Cluster, options: tf.distribute.InputOptions | None
    ) -> None:
        super().__init__(plan)
        self.cluster = cluster
        self._options = options
        self._batches_a_step = cluster.replicas // cluster.size
        counts = cluster.exchange(cardinality(plan))
        self.length = min(counts) // self._batches_a_step if min(counts) >= 0 else UNKNOWN
        surplus = max(counts) - self.length * self._batches_a_step

        if set(counts) == {ENDLESS}:
            self.length = ENDLESS
        elif self.length > 0 and 0 < surplus <= self._batches_a_step and _may_join(plan):
            self.steps = _with_the_rest_joined(plan, self.length * self._batches_a_step)
        elif surplus:
            self.length = UNKNOWN
        self._built: tf.distribute.DistributedDataset
        self._built_for: object = None  # a `graph_key`

    def synchronized(self) -> tf.distribute.DistributedDataset:
        if (key := graph_key(self.plan)) != self._built_for:
            self._built = self._spread(pipeline_for_iterator(self.steps))
            self._built_for = key
        return self._built

    def new_pass(self) -> Iterator[Element]:
        return closed_at_exit(iter(self.synchronized()))

    def resumed(
        self, step: int, epochs: Mapping[Randomness, int], skip: Skip | None
    ) -> Iterable[Element]:
        return self._spread(super().resumed(step * self._batches_a_step, epochs, None))

    def _spread(self, batches: tf.data.Dataset) -> tf.distribute.DistributedDataset:
        return self.cluster.spread(lambda _: batches, self._options)


def _may_join(batches: Node) -> bool:
    if batches.is_stream:
        return False
    have_any_size = all(
        isinstance(leaf, tf.TensorSpec) and leaf.shape.rank and leaf.shape[0] is None
        for leaf in batches.leaves
    )
    return have_any_size and can_be_joined(batches)


def _with_the_rest_joined(plan: Node, count: int) -> Node:
    """All workers must take the same number of steps."""
    if plan.length == count:
        return plan
    rest = slices.skip(plan, count - 1)
    return Concatenate(
        slices.take(plan, count - 1), Batch(rest, rest.length or 0, 1, joining(rest), False)
    )


def _may_augment(plan: Node) -> bool:
    functions = functions_in_plan(plan)
    readers = filter(None, map(in_order, walk(plan)))
    is_python = any(function.calls_python or draws_with_state(function) for function in functions)
    return is_python or any(reader.threads for reader in readers) or bool(foreign_steps(plan))
