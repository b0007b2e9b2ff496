"""`keras.distribution` over several processes: each reads only its own part of each batch."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.types import Element
from tfra.distribution.cluster import Cluster
from tfra.distribution.handshake import agree_on, follow_chief
from tfra.execute.collating import part_of, row_count
from tfra.plan.counting import last_batches
from tfra.plan.node import Node
from tfra.plan.replicas import NeedsWholeBatchesError, ProcessPart, split_for
from tfra.translate import steps

_UNEVEN = "as `keras.distribution` needs. Pass `drop_remainder=True` to `batch`."


class _JaxCluster(Cluster):
    def __init__(self) -> None:
        import jax

        super().__init__(tf.distribute.get_strategy())
        self.size = jax.process_count()
        self.index = jax.process_index()
        self.replicas = self.size

    def _sum(self, numbers: np.ndarray) -> np.ndarray:
        from jax.experimental.multihost_utils import process_allgather

        gathered = np.array(process_allgather(numbers.view(np.int32)))  # JAX may have no int64.
        return gathered.view(np.int64).sum(axis=0)


def cluster_of(model: Any = None) -> Cluster:
    keras = sys.modules["keras"]
    is_spread = keras.backend.backend() == "jax" and keras.distribution.distribution()
    if is_spread and sys.modules["jax"].process_count() > 1:
        return _JaxCluster()
    return Cluster(getattr(model, "distribute_strategy", None) or tf.distribute.get_strategy())


def own_part(plan: Node, processes: int, index: int) -> Node:
    if (cluster := cluster_of()).size > 1:
        agree_on(cluster, plan)
        follow_chief(cluster, plan)
    else:
        steps.shard(plan, processes, index)  # which refuses an order that has no seed

    def own_rows(batch: Element) -> Element:
        text = f"{processes} processes cannot share a batch evenly, {_UNEVEN}"
        tf.debugging.Assert(row_count(batch) % processes == 0, [text])
        return part_of(batch, tf.constant(index, tf.int64), processes)

    if plan.is_stream:
        return ProcessPart(steps.map_with(plan, own_rows), plan, index)
    try:
        split = split_for(plan, processes, in_runs=True)
    except NeedsWholeBatchesError as reason:
        raise ValueError(f"Cannot divide the batches among processes: {reason}.") from None
    uneven = [batch.last_size for batch in last_batches(split) if batch.last_size % processes]
    if uneven:
        raise ValueError(
            f"The last batch has {uneven[0]} records, which {processes} processes cannot share "
            f"evenly, {_UNEVEN}"
        )
    return ProcessPart(split, plan, index)
