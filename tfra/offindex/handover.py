"""The last look at a dataset, as TensorFlow's own code takes it where tfra cannot follow."""

from __future__ import annotations

import tensorflow as tf

from tfra.messages import warn
from tfra.plan.node import walk
from tfra.tf_private import inspecting
from tfra.tf_private.building import has_global_seed, is_one_of_several_workers

_CURE = "Use `tfra.MultiWorkerMirroredStrategy` or `tfra.distribute`, or give it a seed."


def check_handover(dataset: tf.data.Dataset, graph: tf.data.Dataset) -> None:
    taker = inspecting.stock_caller()
    if taker == inspecting.AUTOSHARDING:
        _refuse_unseeded_orders(dataset, graph)
    elif taker and is_one_of_several_workers() and not has_global_seed():
        warn(
            f"tfra cannot follow its dataset through tf.data's `{taker}`. If the result has a "
            "shuffle with no seed, TensorFlow's own strategy makes workers repeat and miss "
            f"records. {_CURE}"
        )


def _refuse_unseeded_orders(dataset: tf.data.Dataset, graph: tf.data.Dataset) -> None:
    """TensorFlow's strategies shard by position too, and adopt no keys."""
    nodes = walk(*inspecting.plans_in(dataset))
    kinds = [f"`{n.random.kind}`" for n in nodes if n.random and n.reorders and n.random.is_own]
    kinds += ["random step"] * any(
        map(inspecting.picks_without_a_seed, inspecting.upstream(dataset))
    )
    policy = graph.options().experimental_distribute.auto_shard_policy
    if kinds and policy != tf.data.experimental.AutoShardPolicy.OFF:
        raise ValueError(
            f"TensorFlow's strategy would shard after a {kinds[0]} with no seed, so each worker "
            f"would cut up another order and the shards would overlap. {_CURE}"
        )
