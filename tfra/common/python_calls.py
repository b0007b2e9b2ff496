"""Python that runs on a pipeline's threads, which must be at rest before the interpreter ends.

A thread that asks for the GIL during shutdown never gets it, and its iterator waits for ever.
"""

from __future__ import annotations

import atexit
import contextlib
import inspect
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

_QUIET_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 30

AnyIterator = TypeVar("AnyIterator")

_iterators: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
_running: list[None] = []
_last_call = 0.0


def counted(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same, but that the interpreter's exit waits for its calls."""

    def call(*arguments: Any) -> Any:
        global _last_call
        _running.append(None)
        try:
            return function(*arguments)
        finally:
            _last_call = time.monotonic()
            _running.pop()

    return call


def call_python(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    types: Sequence[tf.DType],
    stateful: bool = False,
) -> list[tf.Tensor]:
    """TensorFlow may keep `function` for good, or only while the graph that calls it lives."""
    # The wrapper has to live as long. A method's own attributes are shared by all instances.
    owner = function.__self__ if inspect.ismethod(function) else function
    wrappers = vars(owner).setdefault("_counted_calls", {})
    lasting = wrappers.setdefault(function, counted(function))
    return tf.nest.flatten(tf.numpy_function(lasting, arguments, types, stateful))


def closed_at_exit(iterator: AnyIterator) -> AnyIterator:
    _iterators[id(iterator)] = iterator
    return iterator


@atexit.register
def _come_to_rest() -> None:
    for iterator in list(_iterators.values()):
        vars(iterator).clear()  # which frees TensorFlow's iterator, and so stops its threads
    # Iterators that tfra did not make stop once their buffers are full.
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    with contextlib.suppress(KeyboardInterrupt):
        while time.monotonic() < deadline and not _is_quiet():
            time.sleep(_QUIET_SECONDS)


def _is_quiet() -> bool:
    return not _running and time.monotonic() >= _last_call + _QUIET_SECONDS
