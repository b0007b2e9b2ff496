"""Runs requests side by side, and stops waiting for a silent server after Ctrl-C.

Python raises KeyboardInterrupt only once its main thread is back from TensorFlow, which waits for
the threads that read. Those hear of the signal through Python's wakeup file descriptor.
"""

from __future__ import annotations

import os
import queue
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_AT_ONCE = 32
_IDLE_WORKERS = 128
_PATIENCE_SECONDS = 1.5  # of silence, after Ctrl-C
_ENDING_SECONDS = 10  # for which Ctrl-C holds, since a pipeline that is ending still asks for more

Item = TypeVar("Item")
Result = TypeVar("Result")

_heard_at = 0.0
_ending_until = 0.0
_idle: list[_Worker] = []
_listeners: weakref.WeakSet[Listener] = weakref.WeakSet()


class _Worker(threading.Thread):
    """A daemon, unlike those of `concurrent.futures`, whose requests the exit would wait for."""

    def __init__(self) -> None:
        super().__init__(name="tfra", daemon=True)
        self.tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        self.tasks.get()()
        while len(_idle) < _IDLE_WORKERS:
            _idle.append(self)
            self.tasks.get()()


def _start(task: Callable[[], None]) -> None:
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    worker.tasks.put(task)


class Listener:
    """Holds the wakeup file descriptor while it lives, unless the program uses that itself."""

    def __init__(self) -> None:
        receiver, self._sender = os.pipe()
        os.set_blocking(self._sender, False)
        threading.Thread(target=_listen, args=[receiver], name="tfra", daemon=True).start()
        _replace_wakeup(-1, self._sender)
        self.stop = weakref.finalize(self, _stop_listening, self._sender)


def listener() -> Listener | None:
    if not _listeners and _is_main():
        new = Listener()
        _listeners.add(new)
        return new
    return next(iter(_listeners), None)


def heard() -> None:
    """Notes that a server has sent something."""
    global _heard_at
    _heard_at = time.monotonic()


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The first error is raised at once. Calls that have begun are left to end by themselves."""
    waiting = list(enumerate(items))[::-1]
    if len(waiting) == 1 and _may_block():
        return [function(waiting[0][1])]
    results: list[Any] = [None] * len(waiting)
    ends: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
    lock = threading.Lock()

    def take() -> tuple[int, Item] | None:
        with lock:
            return waiting.pop() if waiting else None

    def work() -> None:
        try:
            for number, item in iter(take, None):
                results[number] = function(item)
                heard()
            ends.put(None)
        except BaseException as error:
            ends.put(error)

    threads = min(len(waiting), _AT_ONCE)
    try:
        for _ in range(threads):
            _start(work)
        for _ in range(threads):
            if error := _next_of(ends):
                raise error
    finally:
        with lock:
            waiting.clear()
    return results


def _next_of(ends: queue.SimpleQueue[BaseException | None]) -> BaseException | None:
    global _ending_until
    start = time.monotonic()
    while True:
        try:
            return ends.get(timeout=None if _may_block() else 0.25)
        except queue.Empty:
            now = time.monotonic()
        if start < _ending_until and now - max(start, _heard_at) > _PATIENCE_SECONDS:
            _ending_until = now + _ENDING_SECONDS
            return InterruptedError("Ctrl-C ended the wait for a silent server.")


def _listen(receiver: int) -> None:
    global _ending_until
    while numbers := os.read(receiver, 64):
        # A program with a handler of its own may mean to finish its step.
        if (
            signal.SIGINT in numbers
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        ):
            _ending_until = time.monotonic() + _ENDING_SECONDS
    os.close(receiver)


def _stop_listening(sender: int) -> None:
    if _is_main():  # No other thread may give it back.
        _replace_wakeup(sender, -1)
        os.close(sender)


def _replace_wakeup(old: int, new: int) -> None:
    if (found := signal.set_wakeup_fd(new)) != old:
        signal.set_wakeup_fd(found)


def _may_block() -> bool:
    """Ctrl-C reaches the main thread by itself, and whoever waits for a worker can stop waiting."""
    return _is_main() or isinstance(threading.current_thread(), _Worker)


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def _leave_to_parent() -> None:
    _idle.clear()
    while _listeners:
        _listeners.pop().stop()


os.register_at_fork(after_in_child=_leave_to_parent)
