"""Checks on the arguments of dataset methods."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.specs import require_shallow
from tfra.compat.building import Decorated, no_autograph


def integer(value: Any, name: str, least: int | None = None) -> int:
    try:
        # tf.data takes what `np.ceil` gives, and variables.
        is_castable = isinstance(value, (np.floating, tf.Variable))
        number = int(value) if is_castable else operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` must be an integer, but is {value!r}.") from None
    if least is not None and number < least:
        raise ValueError(f"`{name}` must be at least {least}, but is {number}.")
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"`{name}` must fit in 64 bits, but is {number}.")
    return number


def seed_or_none(seed: Any) -> int | None:
    return None if seed is None else integer(seed, "seed")


def parallel_calls(value: Any) -> int | None:
    if value is None:
        return None
    calls = integer(value, "num_parallel_calls")
    if calls == tf.data.AUTOTUNE:
        return calls
    return integer(calls, "num_parallel_calls", least=1)


def is_symbolic(*values: Any) -> bool:
    """Whether any of them is known only when a graph runs."""
    require_shallow(values, "The argument")
    return any(map(tf.is_symbolic_tensor, tf.nest.flatten(values)))


def or_stock(method: Decorated) -> Decorated:
    """With symbolic arguments, call tf.data's method of the same name instead."""

    @functools.wraps(method)
    def choose(self: Any, *args: Any, **kwargs: Any) -> Any:
        stock: Callable[..., Any] = getattr(tf.data.Dataset, method.__name__)
        if is_symbolic(args, kwargs):
            return stock(self, *args, **kwargs)
        return method(self, *args, **kwargs)

    return no_autograph(choose)  # type: ignore[return-value]
