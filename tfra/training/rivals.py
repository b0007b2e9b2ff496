"""Ends a pass once another begins that draws from the same shuffle.

Behind tf.data's `repeat`, a pass draws each new order on a background thread, sooner on one worker
than on another. If a second pass drew in between, the workers' orders would part.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Collection
from typing import Any

_DRAWING: weakref.WeakKeyDictionary[Any, Collection[Any]] = weakref.WeakKeyDictionary()


def note_pass(iterator: Any, shuffles: Collection[Any]) -> None:
    """`iterator` may draw from `shuffles` for as long as it lives."""
    if shuffles:
        _DRAWING[iterator] = shuffles


def end_passes_over(shuffles: Collection[Any]) -> None:
    for iterator, theirs in list(_DRAWING.items()):
        if any(each in theirs for each in shuffles):
            del _DRAWING[iterator]
            iterator.__class__ = _ended(iterator.__class__)
            vars(iterator).clear()  # which frees TensorFlow's iterator, and so stops its threads


class _Ended:
    def __getattr__(self, name: str) -> Any:
        raise RuntimeError(
            "This iterator was ended when another pass, such as validation, began on the same "
            "`shuffle`. Behind tf.data's own `repeat`, the two would give each worker another "
            "order. Give each dataset a `shuffle` of its own, or call tfra's `shuffle` and "
            "`repeat` before `filter`."
        )


@functools.cache
def _ended(stock: type) -> type:
    return type(stock.__name__, (stock, _Ended), {})
