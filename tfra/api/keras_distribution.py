"""What `keras.distribution` gets from `rebatch`, which it calls just before it shards."""

from __future__ import annotations

import tensorflow as tf

from tfra.api.dataset import Dataset
from tfra.distribution.processes import own_part
from tfra.translate.planned import Build


class ToBeSharded(Dataset):
    """Its `shard` gives this process's part of each batch, and nothing else may read it."""

    def shard(self, num_shards: int, index: int, *_: object, **__: object) -> Dataset:
        return Dataset(own_part(self._plan, num_shards, index))

    def _built(self, build: Build) -> tf.data.Dataset:
        raise RuntimeError(
            "This Keras's `DataParallel` shards a dataset behind tfra's back, so processes could "
            "repeat and miss records. Install Keras 3.15 or later."
        )
