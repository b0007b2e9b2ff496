"""`keras.distribution` over several processes: each reads only its own part of each batch."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.distribution.cluster import Cluster
from tfra.distribution.handshake import compare_first_items, follow_chief, require_same
from tfra.execute.fingerprint import fingerprint
from tfra.plan.epochs import randomness_in
from tfra.plan.node import Node
from tfra.plan.part import Part
from tfra.plan.replicas import NeedsWholeBatchesError
from tfra.plan.sequence import sequences_in
from tfra.plan.slice import shard
from tfra.plan.steps import split_for


class _JaxCluster(Cluster):
    def __init__(self) -> None:
        import jax

        super().__init__(tf.distribute.get_strategy())
        self.size, self.index = jax.process_count(), jax.process_index()
        self.replicas = self.size

    def _sum(self, numbers: np.ndarray) -> np.ndarray:
        from jax.experimental.multihost_utils import process_allgather

        each = np.array(process_allgather(numbers.view(np.int32)))  # JAX may have no int64.
        return each.view(np.int64).sum(axis=0)


def cluster_of(model: Any = None) -> Cluster:
    keras = sys.modules["keras"]
    is_spread = keras.backend.backend() == "jax" and keras.distribution.distribution()
    if is_spread and sys.modules["jax"].process_count() > 1:
        return _JaxCluster()
    return Cluster(getattr(model, "distribute_strategy", None) or tf.distribute.get_strategy())


def own_part(plan: Node, processes: int, index: int) -> Node:
    if (cluster := cluster_of()).size > 1:
        require_same(cluster, fingerprint(plan))
        compare_first_items(cluster, sequences_in(plan))
        follow_chief(cluster, randomness_in(plan))
    else:
        shard(plan, processes, index, False)  # which refuses an order that has no seed
    try:
        steps = split_for(plan, processes, in_runs=True)
    except NeedsWholeBatchesError as reason:
        raise ValueError(f"Cannot divide the batches among processes: {reason}.") from None
    if uneven := [each.last_size for each in steps.last_batches if each.last_size % processes]:
        raise ValueError(
            f"The last batch has {uneven[0]} records, which {processes} processes cannot share "
            "evenly, as `keras.distribution` needs. Pass `drop_remainder=True` to `batch`."
        )
    return Part(steps, plan, index)
