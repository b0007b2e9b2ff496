"""The datasets that have a plan, and how tf.data's own code gets to see them."""

from __future__ import annotations

import functools
from collections.abc import Callable

import tensorflow as tf

from tfra.common.specs import TensorNotes
from tfra.common.types import Integers, Spec
from tfra.compat.building import LazyDataset, dataset_of, traced_even_in_debug_mode
from tfra.compat.functions import Function
from tfra.execute.caches import graph_key
from tfra.execute.passes import as_pipeline
from tfra.plan.epochs import epoch_leaders
from tfra.plan.node import Node
from tfra.plan.randomness import Randomness
from tfra.plan.stream import ENDLESS, UNKNOWN, cardinality
from tfra.plan.zip import Zip
from tfra.translate.guards import require_pairing, require_separate_shuffles

Build = Callable[[Node], tf.data.Dataset]

DATASET_OF_VARIANT: TensorNotes[tf.data.Dataset] = TensorNotes()
"""By its tensor, which is all that a function keeps of a dataset that it uses."""


class Planned(LazyDataset):
    def __init__(self, plan: Node, spec: Spec | None = None) -> None:
        """`spec` may leave sizes open that the plan knows."""
        self._plan = plan
        self._spec = plan.spec if spec is None else spec
        self._graphs: dict[Build, tuple[object, tf.data.Dataset]] = {}
        self._in_use: list[object] = []  # other graphs, whose Python callbacks would be freed
        super().__init__()

    @property
    def element_spec(self) -> Spec:
        return self._spec

    def _take_on(self, plan: Node) -> None:
        """One that has the same elements. Iterators that exist keep their graphs."""
        if plan is not self._plan:
            self._in_use += self._graphs.values()
            self._plan = plan
            self._graphs = {}

    def _built(self, build: Build) -> tf.data.Dataset:
        """`build(plan)`, made again only if what it has built in changes."""
        key = graph_key(self._plan)
        if build not in self._graphs or self._graphs[build][0] != key:
            self._graphs[build] = key, build(self._plan)
        return self._graphs[build][1]

    def _pipeline(self) -> tf.data.Dataset:
        return self._built(_for_tf_data)

    def _pipeline_beside(self, sides: list[tf.data.Dataset]) -> tf.data.Dataset:
        """Equal seeds stay paired, since each side counts the passes of this `zip` by itself."""
        plans = tuple(side._plan for side in sides if isinstance(side, Planned))
        if len(plans) < 2:
            return self._pipeline()
        require_pairing(plans)
        require_separate_shuffles(plans)
        counters = {}
        for order, leader in epoch_leaders(Zip(plans, (0,) * len(plans))).items():
            counters[order] = order.follower(leader.epoch)

        def start_pass(order: Randomness, epochs: int) -> Integers:
            return counters[order].start_pass(epochs)

        with tf.init_scope():
            self._in_use.append(as_pipeline(self._plan, start_pass=start_pass))
        return self._in_use[-1]


class Placeholder(Planned):
    """The input of one of tf.data's methods whose result is only translated, and never runs."""

    def _pipeline_beside(self, sides: list[tf.data.Dataset]) -> tf.data.Dataset:
        return self._pipeline()

    def _pipeline(self) -> tf.data.Dataset:
        count = cardinality(self._plan)
        # With a `prefetch` in it, `compat.steps` never takes these numbers for the real ones.
        numbers = tf.data.Dataset.range(count if count >= 0 else 1).prefetch(1)
        if count == ENDLESS:
            numbers = numbers.repeat()
        elif count == UNKNOWN:
            numbers = numbers.unique()
        return _any_function().as_step("MapDataset", numbers, self._spec, preserve_cardinality=True)


@functools.cache
@traced_even_in_debug_mode()
def _any_function() -> Function:
    return Function.own(lambda number: number, tf.TensorSpec([], tf.int64))


def _for_tf_data(plan: Node) -> tf.data.Dataset:
    with tf.init_scope():
        pipeline = as_pipeline(plan)
        pipeline._plan = plan
        # A tensor of its own, since the note on it must not hold it.
        variant = tf.identity(tf.data.experimental.to_variant(pipeline))
        DATASET_OF_VARIANT.setdefault(variant, pipeline)
        return dataset_of(variant, plan.spec, pipeline)
