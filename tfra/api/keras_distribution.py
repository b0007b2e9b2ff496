"""What `keras.distribution` gets from `rebatch`, which it calls just before it shards."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfra.api.dataset import Dataset
from tfra.distribution.processes import own_part
from tfra.plan.node import Node


class ToBeSharded(Dataset):
    """Its `shard` gives this process's part of each batch, and nothing else may read it."""

    def shard(self, num_shards: int, index: int, *_: Any, **__: Any) -> Dataset:
        return Dataset(own_part(self._plan, num_shards, index))

    def _built(self, build: Callable[[Node], Any]) -> Any:
        raise RuntimeError(
            "This Keras's `DataParallel` shards a dataset behind tfra's back, so processes could "
            "repeat and miss records. Install Keras 3.15 or later."
        )
