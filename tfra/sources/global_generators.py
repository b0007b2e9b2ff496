"""Seeds Python's and NumPy's global generators for one thread, while the others draw on as before.

A sequence's hooks run on a pipeline's thread, at a moment that the user's threads cannot foresee.
Nothing stays patched once they have run.
"""

from __future__ import annotations

import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from tfra.common.scramble import scramble
from tfra.compat.numpy_private import set_global_lock

_LONGEST_WAIT_SECONDS = 1
_ONE_AT_A_TIME = threading.Lock()
# Every other function of `random` goes through these.
_PYTHON_STATE_USERS = ("random", "getrandbits", "seed", "getstate", "setstate")
_NUMPY_STATE_USERS = ("seed", "get_state", "set_state")
_PYTHON = random.getstate.__self__  # type: ignore[attr-defined]
_NUMPY = np.random.get_state.__self__  # type: ignore[attr-defined]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with _ONE_AT_A_TIME, ExitStack() as undo:
        for owner, name, function in _functions_past_the_lock():
            setattr(owner, name, _GENERATOR_LOCK.taken_by(function))
            undo.callback(setattr, owner, name, function)
        undo.enter_context(_DRAW_LOCK.installed())
        with _GENERATOR_LOCK:
            _GENERATOR_LOCK.set_aside = _states()
            _GENERATOR_LOCK.owner = threading.get_ident()
            random.Random.seed(_PYTHON, scramble(seed))
            _NUMPY.seed(divmod(scramble(seed), 2**32))
        try:
            yield
        finally:
            with _GENERATOR_LOCK:
                _GENERATOR_LOCK.swap()
                _GENERATOR_LOCK.set_aside = None


class _GeneratorLock:
    """A lock on both generators. While a thread but `owner` has it, the user's states are in."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):  # A child would wait for a thread that it lacks.
            os.register_at_fork(
                before=lambda: self._lock.acquire(),
                after_in_parent=lambda: self._lock.release(),
                after_in_child=self._reset,
            )

    def _reset(self) -> None:
        self.set_aside: Any = None
        self.owner = 0
        self._lock = threading.RLock()
        self._depth = 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        self._swap_for_others()

    def __exit__(self, *_: object) -> None:
        self._swap_for_others()
        self._depth -= 1
        self._lock.release()

    def swap(self) -> None:
        python, numpy = self.set_aside
        self.set_aside = _states()
        random.Random.setstate(_PYTHON, python)
        _NUMPY.set_state(numpy)

    def taken_by(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def in_turn(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return in_turn

    def _swap_for_others(self) -> None:
        if self._depth == 1 and self.set_aside and threading.get_ident() != self.owner:
            self.swap()


class _DrawLock:
    """Stands in for NumPy's lock, so that each draw takes a turn."""

    _own: Any  # NumPy's, which draws that begin before or after that still go by

    def __enter__(self) -> None:
        _GENERATOR_LOCK.__enter__()
        self._own.acquire()

    def __exit__(self, *_: object) -> None:
        self._own.release()
        _GENERATOR_LOCK.__exit__()

    @contextmanager
    def installed(self) -> Iterator[None]:
        with _GENERATOR_LOCK:
            self._own = np.random.mtrand.get_bit_generator().lock
            with self._own:
                set_global_lock(self)
            self._wait_for_earlier_draws()
        try:
            yield
        finally:
            with self:
                set_global_lock(np.random.mtrand.get_bit_generator().lock)

    def _wait_for_earlier_draws(self) -> None:
        """One that has picked up NumPy's lock, and is yet to take it, would not wait its turn."""
        control = np.random.MT19937(0)
        at_rest = sys.getrefcount(control.lock) + 1  # with our own reference
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS  # Someone may keep one for good.
        while sys.getrefcount(self._own) > at_rest and time.monotonic() < deadline:
            time.sleep(0.001)


_GENERATOR_LOCK = _GeneratorLock()
_DRAW_LOCK = _DrawLock()


def _states() -> tuple[Any, Any]:
    return random.Random.getstate(_PYTHON), _NUMPY.get_state(legacy=False)


def _functions_past_the_lock() -> list[tuple[Any, str, Any]]:
    """Those that do not take NumPy's lock, with the script's own `from random import random`."""
    names = {
        _PYTHON: _PYTHON_STATE_USERS,
        random: _PYTHON_STATE_USERS,
        np.random: _NUMPY_STATE_USERS,
    }
    found = [(owner, name, getattr(owner, name)) for owner in names for name in names[owner]]
    functions = {id(function) for *_, function in found}
    script = sys.modules["__main__"]
    for name, value in list(vars(script).items()):
        if id(value) in functions:
            found.append((script, name, value))
    return found
