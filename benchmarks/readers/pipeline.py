"""The stage that every tf.data reader shares, so that only the reading differs."""

from __future__ import annotations

import tensorflow as tf

AUTOTUNE = tf.data.AUTOTUNE


def endless(batches: tf.data.Dataset) -> tf.data.Dataset:
    return batches.repeat().prefetch(AUTOTUNE)
