"""A pipeline that has left the index level, as the steps of a strategy."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfra.messages import warn
from tfra.plan.graph import describe_spec
from tfra.plan.lowering import pass_laps
from tfra.plan.map import Map
from tfra.plan.node import Node, describe, randomness_in
from tfra.plan.source import sources_in
from tfra.sources.digests import digest_tensors
from tfra.sources.items import ItemSource
from tfra.tf_private import inspecting
from tfra.training import stock_steps
from tfra.training.agreement import compare_probes, follow_chief, require_same
from tfra.training.cluster import Cluster
from tfra.training.feeds import spread, warn_of_waste
from tfra.training.rivals import end_passes_over
from tfra.training.whole_batches import cut_up, fixed_size


class StreamFeed:
    """An ordinary dataset, made from tfra's. Each worker runs all of it, and keeps its parts."""

    def __init__(self, dataset: tf.data.Dataset, cluster: Cluster, options: Any) -> None:
        self._dataset, self._cluster = dataset, cluster
        plans: list[Node] = inspecting.plans_in(dataset)
        self._counted = list(dict.fromkeys(each for plan in plans for each in pass_laps(plan)))
        self._sources = list(dict.fromkeys(each for plan in plans for each in sources_in(plan)))
        self._first: Any = None
        if cluster.size > 1:
            stock_steps.require_one_order(dataset)
            require_same(cluster, self._describe(plans))
        compare_probes(cluster, self._sources)
        self._distributed = spread(cluster, self._parts, options)
        self.shuffles_drawn_late = (
            stock_steps.shuffles_drawn_late(dataset) if cluster.size > 1 else ()
        )
        if cluster.size > 1:
            self._follow_chief()
            self._compare_first_batches(plans, stock_steps.fill_shuffled_caches(dataset))
        self._warn_of_waste()
        self.length = int(dataset.cardinality())
        if self.length >= 0 and cluster.replicas > 1 and not fixed_size(dataset.element_spec):
            self.length = tf.data.UNKNOWN_CARDINALITY  # short batches may be joined

    def synchronized(self) -> tf.distribute.DistributedDataset:
        if self._cluster.size > 1:
            self._follow_chief()
            stock_steps.align_reshuffling(self._dataset, self._cluster)
        return self._distributed

    def sample(self) -> Any:
        """The first part of the first batch. Looking at it costs no epoch."""
        if self._first is None:
            untuned = tf.data.Options()
            untuned.autotune.enabled = False
            before = [(each, each.epoch) for each in self._counted]
            with contextlib.ExitStack() as stack:
                for source in self._sources:
                    stack.enter_context(source.held_still())
                self._first = next(iter(self._parts([0]).with_options(untuned)), None)
            for each, epoch in before:
                each.adopt(each.key, epoch)
        return self._first

    def _follow_chief(self) -> None:
        end_passes_over(stock_steps.shuffles_in(self._dataset))
        follow_chief(self._cluster, self._counted)

    def _parts(self, parts: Sequence[int]) -> tf.data.Dataset:
        cut = cut_up(self._dataset, self._cluster.replicas, parts)
        return stock_steps.in_order(cut, self._dataset) if self._cluster.size > 1 else cut

    def _describe(self, plans: list[Node]) -> list[str]:
        steps = list(inspecting.upstream(self._dataset))
        lines = [line for plan in plans for line in describe(plan)]
        # These keys are constants in a graph that is built already, so they cannot be adopted.
        fixed = [each for p in plans for each in randomness_in(p) if each not in self._counted]
        lines += [f"{each.kind} with the key {each.key} (give it a seed)" for each in fixed]
        if any(map(inspecting.is_cache, steps)):  # It may hold the order of an earlier pass.
            used = (each for each in self._counted if each.epoch)
            lines += [
                f"a cached {each.kind} with the key {each.key}, read {each.epoch} times (give it a "
                "seed, and read it alike on all workers)"
                for each in used
            ]
        lines += [f"tf.data's seeds {pair}" for pair in map(inspecting.stock_seeds, steps) if pair]
        spec = describe_spec(self._dataset.element_spec)
        return [*lines, f"{int(self._dataset.cardinality())} of {spec}"]

    def _compare_first_batches(self, plans: list[Node], caches_an_order: bool) -> None:
        """For what no look at the transforms can tell, such as what a cache holds."""
        steps = list(inspecting.upstream(self._dataset))
        if any(map(inspecting.runs_a_generator, steps)):
            return  # which may not give its first items twice
        self.synchronized()
        own = list(map(digest_tensors, tf.nest.flatten(self.sample())))
        alike = [len(set(each)) == 1 for each in zip(*self._cluster.exchange(own), strict=False)]
        nodes = (node for plan in plans for node in plan.walk())
        augments = any(map(inspecting.may_draw, steps)) or any(map(_may_draw, nodes))
        # Random augmentation changes some tensors, but seldom the labels too.
        if all(alike) or (any(alike) and augments):
            return
        if caches_an_order and not augments:
            raise ValueError(
                "The workers' caches hold different orders, as after one worker has looked at the "
                "dataset alone. Call `shuffle` after `cache`, or read it alike on all workers."
            )
        warn(
            "The first batch differs between workers. Unless a random `map` is the only cause, "
            "they cut up different orders, and so repeat and miss records. Seed every step that "
            "picks or orders records, the same on all workers."
        )

    def _warn_of_waste(self) -> None:
        reason = (
            "this dataset has left tfra's index level, as after `filter` or `cache`. Pick records "
            "with `select`, and leave out `cache`."
        )
        if self._cluster.size > 1:
            reason += " If it repeats, no worker may iterate it alone during a pass."
        warn_of_waste(self._cluster, reason)


def _may_draw(node: Node) -> bool:
    """Whether it runs code of the user's that may use random numbers."""
    return not node.function.is_stateless if isinstance(node, Map) else isinstance(node, ItemSource)
