"""Who calls a user's `__getitem__`: this thread, several threads, or forked processes."""

from __future__ import annotations

import functools
import multiprocessing
import os
import random
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from tfra.common.rounding import divided_up

Convert = Callable[[Any], Any]
"""Applied to each item at once, since the user's code may fill the same array for the next."""

_NETCDF = threading.Lock()  # Its library takes one thread at a time, whatever the file.
_inherited: Any = None  # in a forked process, the user's object


class Callers:
    def __init__(self, items: Any, workers: int, in_processes: bool) -> None:
        self._items = items
        self._workers = workers
        self._in_processes = in_processes
        self._pool: Executor | None = None

    def items_at(self, indices: list[int], convert: Convert) -> list[Any]:
        if has_getitems(self._items):
            step = divided_up(len(indices), self._workers)
        else:
            step = 1
        shares = [indices[at : at + step] for at in range(0, len(indices), max(1, step))]
        fetch = functools.partial(_fetch, None if self._in_processes else self._items, convert)
        apply = self._started().map if self._workers > 1 or self._in_processes else map
        return [item for share in apply(fetch, shares) for item in share]

    def note_change(self) -> None:
        """Processes hold a copy of the object, so they are forked anew."""
        if self._in_processes and self._pool:
            self._pool.shutdown()
            self._pool = None

    def _started(self) -> Executor:
        if self._pool:
            return self._pool
        if self._in_processes:
            fork = multiprocessing.get_context("fork")
            self._pool = ProcessPoolExecutor(self._workers, fork, _adopt, (self._items,))
        else:
            self._pool = ThreadPoolExecutor(self._workers, "tfra")
        return self._pool


def has_getitems(items: Any) -> bool:
    """Not if a subclass has changed `__getitem__` alone."""
    names = (vars(base).keys() & {"__getitem__", "__getitems__"} for base in type(items).__mro__)
    return "__getitems__" in next(filter(None, names), ()) and callable(items.__getitems__)


def get_item(items: Any, index: object, convert: Convert) -> Any:
    is_netcdf = type(items).__module__.startswith("netCDF4")
    with _NETCDF if is_netcdf else nullcontext(), _blaming(items, index):
        return convert(items[index])


def as_array(item: Any) -> np.ndarray:
    """Masked floats become NaN, as in xarray."""
    is_masked = np.ma.isMaskedArray(item) and item.dtype.kind == "f"
    return item.filled(np.nan) if is_masked else np.asarray(item)


def _fetch(items: Any, convert: Convert, indices: list[int]) -> list[Any]:
    if items is None:
        items = _inherited
    if len(indices) == 1:
        return [get_item(items, indices[0], convert)]
    with _blaming(items, f"{indices[0]}, …"):
        return [convert(item) for _, item in zip(indices, items.__getitems__(indices), strict=True)]


@contextmanager
def _blaming(items: Any, index: object) -> Iterator[None]:
    """TensorFlow passes on only the text, and would take a StopIteration for the end."""
    try:
        yield
    except Exception as error:
        name = f"{type(items).__name__}[{index}]"
        cause = None if isinstance(error, StopIteration) else error  # or contextlib raises that
        raise RuntimeError(f"{name} raised {error!r}\n\n{traceback.format_exc()}") from cause


def _adopt(items: Any) -> None:
    global _inherited
    _inherited = items
    random.seed()  # or all processes would draw the same augmentations
    np.random.seed()
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
