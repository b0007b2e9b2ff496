"""Seeds Python's and NumPy's global generators for one thread, while the others draw on as before.

A sequence's hooks run on a pipeline's thread, at a moment that the user's threads cannot foresee.
"""

from __future__ import annotations

import functools
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from tfra.common.scramble import scramble

_ONE_AT_A_TIME = threading.Lock()
# Every other function of `random` goes through these.
_PYTHON_STATE_USERS = ("random", "getrandbits", "seed", "getstate", "setstate")
_NUMPY_STATE_USERS = ("seed", "get_state", "set_state")
_PYTHON, _NUMPY = random.getstate.__self__, np.random.get_state.__self__  # type: ignore[attr-defined]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with _ONE_AT_A_TIME, ExitStack() as undo:
        turns = install_lock()
        for owner, name, function in _ways_past_the_lock():
            setattr(owner, name, turns.taken_by(function))
            undo.callback(setattr, owner, name, function)
        with turns:
            turns.set_aside, turns.owner = _states(), threading.get_ident()
            random.Random.seed(_PYTHON, scramble(seed))
            _NUMPY.seed(divmod(scramble(seed), 2**32))
        try:
            yield
        finally:
            with turns:
                turns.swap()
                turns.set_aside = None


def install_lock() -> _Turns:
    return _turns_at(np.random.mtrand.get_bit_generator())


@functools.lru_cache(maxsize=1)
def _turns_at(generator: np.random.BitGenerator) -> _Turns:
    """Gives NumPy's global generator our lock, which every draw takes, under whatever name."""
    turns, state = _Turns(), _NUMPY.get_state(legacy=False)
    np.random.mtrand.set_bit_generator(SimpleNamespace(capsule=generator.capsule, lock=turns))  # type: ignore[arg-type]
    _NUMPY._bit_generator = generator
    _NUMPY.set_state(state)
    return turns


class _Turns:
    """A lock on both generators. While a thread but `owner` has it, the user's states are in."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # The thread that held it is gone there.

    def _reset(self) -> None:
        self.set_aside: Any = None
        self.owner, self._lock, self._depth = 0, threading.RLock(), 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        self._swap_for_others()

    def __exit__(self, *_: object) -> None:
        self._swap_for_others()
        self._depth -= 1
        self._lock.release()

    def swap(self) -> None:
        (python, numpy), self.set_aside = self.set_aside, _states()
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


def _states() -> tuple[Any, Any]:
    return random.Random.getstate(_PYTHON), _NUMPY.get_state(legacy=False)


def _ways_past_the_lock() -> list[tuple[Any, str, Any]]:
    """Those that do not take NumPy's lock, with the script's own `from random import random`."""
    names = {
        _PYTHON: _PYTHON_STATE_USERS,
        random: _PYTHON_STATE_USERS,
        np.random: _NUMPY_STATE_USERS,
    }
    ways = [(owner, name, getattr(owner, name)) for owner in names for name in names[owner]]
    script, functions = sys.modules["__main__"], {id(function) for *_, function in ways}
    return ways + [
        (script, *item) for item in list(vars(script).items()) if id(item[1]) in functions
    ]
