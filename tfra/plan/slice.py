"""Evenly spaced positions: `take`, `skip` and `shard`."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from tfra.plan.node import Node, Transform
from tfra.plan.requests import Requests
from tfra.plan.source import sources_in
from tfra.tf_private.inspecting import is_being_autosharded


@dataclass(frozen=True, eq=False)
class Slice(Transform):
    start: int
    step: int
    count: int | None
    label: str

    @property
    def length(self) -> int | None:
        return self.count

    def describe(self) -> str:
        return self.label

    def lower(self, requests: Requests, stacked: bool) -> tf.data.Dataset:
        moved = requests.then(lambda asked: asked.moved(asked.position * self.step + self.start))
        return self.child.lower(moved, stacked)


def take(plan: Node, count: int) -> Node:
    if count < 0:
        return plan
    return Slice(
        plan, 0, 1, count if plan.length is None else min(count, plan.length), f"take({count})"
    )


def skip(plan: Node, count: int) -> Node:
    if count < 0:
        return Slice(plan, 0, 1, 0, "skip(-1)")
    left = None if plan.length is None else max(0, plan.length - count)
    return Slice(plan, count, 1, left, f"skip({count})")


def shard(plan: Node, shards: int, index: int, drop_remainder: bool) -> Node:
    """Every `shards`-th element, from `index` on."""
    if not 0 <= index < shards:
        raise ValueError(
            f"Cannot take shard {index} of {shards}. `num_shards` must be at least 1, and `index` "
            "from 0 to `num_shards - 1`."
        )
    for node in plan.walk() if shards > 1 else ():
        if node.randomness and node.randomness.seed is None and node.reorders:
            kind = node.randomness.kind
            raise ValueError(
                f"`shard` comes after a `{kind}` with no seed, so each worker would cut up another "
                f"order and the shards would overlap. Give `{kind}` a seed, the same on all."
            )
    for source in sources_in(plan) if shards > 1 else ():
        if source.starts_at_random:
            source.settle()
    count = plan.length
    if count is not None:
        count = count // shards if drop_remainder else max(0, -((index - count) // shards))
    return Slice(plan, index, shards, count, f"shard({shards}, {index}, {drop_remainder=})")


def refuse_stock_sharding(plan: Node, lowered: tf.data.Dataset) -> None:
    """TensorFlow's strategies shard by position too, and adopt no keys."""
    own = [each.randomness for each in plan.walk() if each.randomness and each.reorders]
    kinds = [each.kind for each in own if each.is_own]
    if not (kinds and is_being_autosharded()):
        return
    policy = lowered.options().experimental_distribute.auto_shard_policy
    if policy != tf.data.experimental.AutoShardPolicy.OFF:
        raise ValueError(
            f"TensorFlow's strategy would shard after a `{kinds[0]}` with no seed, so each worker "
            "would cut up another order and the shards would overlap. Use "
            "`tfra.MultiWorkerMirroredStrategy` or `tfra.distribute`, or give it a seed."
        )
