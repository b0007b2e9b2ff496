"""Ends a pass once another begins that draws from the same shuffle.

Behind tf.data's `repeat`, a pass draws each new order on a background thread, sooner on one worker
than on another. If a second pass drew in between, the workers' orders would part.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection
from typing import Any

from tfra.compat.iterating import WatchedIterator

_DRAWING: weakref.WeakKeyDictionary[WatchedIterator, Collection[Any]] = weakref.WeakKeyDictionary()


def note_pass(iterator: WatchedIterator, shuffles: Collection[Any]) -> None:
    """`iterator` may draw from `shuffles` for as long as it lives."""
    _DRAWING[iterator] = shuffles


def end_passes_over(shuffles: Collection[Any]) -> None:
    for iterator, theirs in list(_DRAWING.items()):
        if any(each in theirs for each in shuffles):
            del _DRAWING[iterator]
            iterator.end(
                "This iterator was ended when another pass, such as validation, began on the same "
                "`shuffle`. Behind tf.data's own `repeat`, the two would give each worker another "
                "order. Give each dataset a `shuffle` of its own, or call tfra's `shuffle` and "
                "`repeat` before `filter`."
            )
