"""Workers that have ended their work wait for each other before they exit.

A worker pulls its share of the last all-reduce from the others' memory. If one of those has exited
by then, the worker hangs until TensorFlow misses the heartbeats, and then reports a crash.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
import time

import tensorflow as tf

from tfra.compat.coordination import raise_flag, wait_for_flag

# Bounded, since the others wait for this worker in vain if it has called `sys.exit` alone.
_LONGEST_WAIT_SECONDS = 60


@functools.cache  # once a process
def leave_together(workers: int, index: int) -> None:
    atexit.register(_wait_for_the_others, workers, index)


def _wait_for_the_others(workers: int, index: int) -> None:
    if hasattr(sys, "last_value"):  # It has failed, and the others should soon notice.
        return
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    with contextlib.suppress(tf.errors.OpError, KeyboardInterrupt):
        raise_flag(f"tfra/done/{index}")
        for other in range(workers):
            wait_for_flag(f"tfra/done/{other}", deadline - time.monotonic())
        raise_flag(f"tfra/leaving/{index}")
        if index == 0:  # The chief keeps the flags, so it leaves last.
            for other in range(workers):
                wait_for_flag(f"tfra/leaving/{other}", deadline - time.monotonic())
