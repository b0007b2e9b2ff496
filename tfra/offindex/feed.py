"""A pipeline that has left the index level, as the steps of a strategy."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfra.common.specs import describe_spec
from tfra.compat import inspecting
from tfra.distribution.cluster import Cluster
from tfra.distribution.handshake import compare_first_items, follow_chief, require_same
from tfra.distribution.running_digests import RunningDigests
from tfra.distribution.whole_batches import cut_up, fixed_size
from tfra.execute.fingerprint import fingerprint
from tfra.offindex import stock_steps
from tfra.offindex.concurrent_passes import end_passes_over, note_pass
from tfra.offindex.handover import require_whole_files_in
from tfra.plan.epochs import epochs_a_pass, randomness_in
from tfra.plan.map import Map
from tfra.plan.node import Node, walk
from tfra.plan.sequence import sequences_in
from tfra.plan.source import Source


class StreamFeed:
    """An ordinary dataset, made from tfra's. Each worker runs all of it, and keeps its parts."""

    def __init__(self, dataset: tf.data.Dataset, cluster: Cluster, options: Any) -> None:
        require_whole_files_in(dataset)
        self._dataset, self._cluster, self._options = dataset, cluster, options
        self._steps = list(inspecting.upstream(dataset))
        plans: list[Node] = inspecting.plans_in(dataset)
        self._counted = list(dict.fromkeys(each for plan in plans for each in epochs_a_pass(plan)))
        self._sequences = sequences_in(*plans)
        self._first: Any = None
        if cluster.size > 1:
            stock_steps.require_one_order(dataset)
            require_same(cluster, self._describe(plans))
        compare_first_items(cluster, self._sequences)
        self._distributed = self._spread(dataset)
        if cluster.size > 1:
            self._follow_chief()
            draws = any(map(inspecting.may_draw, self._steps)) or any(map(_may_draw, walk(*plans)))
            caches = stock_steps.fill_shuffled_caches(dataset)
            self._digests = RunningDigests(dataset.element_spec, cluster, draws, caches)
        cluster.warn_of_waste(
            "this dataset has left tfra's index level, as after `filter` or `unbatch`. Pick "
            "records with `select`."
        )
        self.length = int(dataset.cardinality())
        if self.length >= 0 and cluster.replicas > 1 and not fixed_size(dataset.element_spec):
            self.length = tf.data.UNKNOWN_CARDINALITY  # short batches may be joined

    def synchronized(self) -> tf.distribute.DistributedDataset:
        if self._cluster.size > 1:
            self._follow_chief()
            stock_steps.align_reshuffling(self._dataset, self._cluster)
        return self._distributed

    def new_pass(self) -> Iterator[Any]:
        distributed = self.synchronized()
        if self._cluster.size == 1:
            return iter(distributed)
        iterator = self._digests.watched(self._dataset, self._spread)
        note_pass(iterator, stock_steps.shuffles_drawn_late(self._dataset))
        return iterator

    def sample(self) -> Any:
        """The first part of the first batch. Looking at it costs no epoch."""
        if self._first is None:
            untuned = tf.data.Options()
            untuned.autotune.enabled = False
            before = [(each, each.epoch) for each in self._counted]
            with contextlib.ExitStack() as stack:
                for sequence in self._sequences:
                    stack.enter_context(sequence.hooks_paused())
                self._first = next(
                    iter(self._parts(self._dataset, [0]).with_options(untuned)), None
                )
            for each, epoch in before:
                each.adopt(each.key, epoch)
        return self._first

    def _follow_chief(self) -> None:
        end_passes_over(stock_steps.shuffles_in(self._dataset))
        follow_chief(self._cluster, self._counted)

    def _spread(self, batches: tf.data.Dataset) -> tf.distribute.DistributedDataset:
        return self._cluster.spread(functools.partial(self._parts, batches), self._options)

    def _parts(self, batches: tf.data.Dataset, parts: Sequence[int]) -> tf.data.Dataset:
        may_pad = not any(map(inspecting.pads_with_other_than_zero, self._steps))
        cut = cut_up(batches, self._cluster.replicas, parts, may_pad)
        return stock_steps.in_order(cut, self._dataset) if self._cluster.size > 1 else cut

    def _describe(self, plans: list[Node]) -> list[str]:
        lines = [line for plan in plans for line in fingerprint(plan)]
        # These keys are constants in a graph that is built already, so they cannot be adopted.
        fixed = [each for p in plans for each in randomness_in(p) if each not in self._counted]
        lines += [f"{each.kind} with the key {each.key} (give it a seed)" for each in fixed]
        if any(map(inspecting.is_cache, self._steps)):  # It may hold the order of an earlier pass.
            used = (each for each in self._counted if each.epoch)
            lines += [
                f"a cached {each.kind} with the key {each.key}, read {each.epoch} times (give it a "
                "seed, and read it alike on all workers)"
                for each in used
            ]
        lines += [f"tf.data's seeds {x}" for x in map(inspecting.stock_seeds, self._steps) if x]
        spec = describe_spec(self._dataset.element_spec)
        return [*lines, f"{int(self._dataset.cardinality())} of {spec}"]


def _may_draw(node: Node) -> bool:
    """Whether it runs code of the user's that may use random numbers."""
    if isinstance(node, Map):
        return not node.function.is_stateless
    return isinstance(node, Source) and node.reader.threads is not None
