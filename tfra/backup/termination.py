"""Puts off SIGTERM until training can save."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import FrameType

EXIT_CODE = 128 + signal.SIGTERM


class Termination:
    """Only the main thread gets signals, so on any other nothing is ever `asked`."""

    def __init__(self, is_training: Callable[[FrameType | None], bool]) -> None:
        self.asked = False
        self._is_training = is_training
        if threading.current_thread() is threading.main_thread():
            self._earlier = signal.signal(signal.SIGTERM, self._handle) or signal.SIG_DFL

    def release(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, self._earlier)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._is_training(frame):
            self.asked = True
        else:  # `fit` ended in an exception, of which callbacks are not told.
            signal.signal(signal.SIGTERM, self._earlier)
            signal.raise_signal(number)
