"""Tries a request again, a bounded number of times, and words its failure."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from typing import TypeVar

from tfra.remote.urls import without_secrets

TIMEOUT_SECONDS = 60
PAUSES_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 0)

Result = TypeVar("Result")

_JITTER = random.Random()  # Drawing from the global one would move the user's.


class ChangedError(OSError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name}: the file changed on its server. Make the dataset again.")


def retried(name: str, request: Callable[[], Result]) -> Result:
    """Its errors have no cause attached, since clients quote the whole URL in theirs."""
    for pause in PAUSES_SECONDS:
        try:
            return request()
        except ChangedError:
            raise
        except FileNotFoundError:
            failure: OSError = FileNotFoundError(f"{name}: no such file.")
            break
        except Exception as error:  # Each file system raises its own client's errors.
            cause = without_secrets(str(error)) or type(error).__name__
            if isinstance(error, PermissionError) or getattr(error, "status", 0) in (401, 403):
                failure = PermissionError(
                    f"{name}: access denied ({cause}). Check the credentials."
                )
                break
            failure = OSError(
                f"{name}: {len(PAUSES_SECONDS)} requests failed, the last with: {cause}"
            )
        time.sleep(pause * _JITTER.uniform(0.5, 1))
    raise failure
