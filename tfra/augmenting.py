"""A Keras layer as a function for `random_map`."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfra.tf_private.building import no_autograph
from tfra.tf_private.keras import seeds_from

_STEP = 0x9E3779B1


def seeded_function(given: Any) -> Callable[[Any, tf.Tensor], Any]:
    keras = sys.modules.get("keras")
    if not (keras and isinstance(given, keras.Layer)):
        return given

    def augment(element: Any, seed: tf.Tensor) -> Any:
        draws = itertools.count()
        with seeds_from(lambda: tf.cast(seed + next(draws) * _STEP, tf.int32)):
            if type(element) is tuple:
                return given(element[0], training=True), *element[1:]
            return given(element, training=True)

    augment.__name__ = type(given).__name__
    return no_autograph(augment)
