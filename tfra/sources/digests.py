"""Short digests of data, by which workers and backups tell that they hold the same."""

from __future__ import annotations

import hashlib

import numpy as np
import tensorflow as tf

from tfra.common.types import Leaf, Nest


def digest_tensors(nest: Nest, rows: np.ndarray | None = None) -> str:
    """`rows` gives the order in which to take them."""
    digest = hashlib.sha256()
    for leaf in tf.nest.flatten(nest):
        if leaf is not None:
            _update(digest, leaf if rows is None else tf.gather(leaf, rows))
    return digest.hexdigest()[:12]


def _update(digest: hashlib._Hash, value: Leaf) -> None:
    for leaf in tf.nest.flatten(value, expand_composites=True):
        array = np.asarray(leaf.numpy() if tf.is_tensor(leaf) else leaf)
        digest.update(repr(array.shape).encode())
        if array.dtype == object:
            for item in array.flat:
                digest.update(repr(item).encode())
        else:
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
