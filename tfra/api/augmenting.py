"""A Keras layer as a function for `random_map`."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfra.compat.building import no_autograph
from tfra.compat.keras import seeds_from

_STEP = 0x9E3779B1


def seeded_function(given: Any) -> Callable[[Any, tf.Tensor], Any]:
    legacy = sys.modules.get("tf_keras")
    if legacy and isinstance(given, legacy.layers.Layer):
        raise TypeError(
            f"`random_map` cannot seed {type(given).__name__}, a layer of Keras 2. Use Keras 3's, "
            "or a function that uses `tf.random.stateless_*`."
        )
    keras = sys.modules.get("keras")
    if not (keras and isinstance(given, keras.Layer)):
        return given

    def augment(element: Any, seed: tf.Tensor) -> Any:
        draws = itertools.count()
        with seeds_from(lambda: tf.cast(seed + next(draws) * _STEP, tf.int32)):
            if not isinstance(element, tuple):
                return given(element, training=True)
            parts = given(element[0], training=True), *element[1:]
            return getattr(element, "_make", tuple)(parts)

    augment.__name__ = type(given).__name__
    return no_autograph(augment)
