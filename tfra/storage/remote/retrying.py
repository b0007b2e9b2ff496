"""Tries a request again, a bounded number of times, and words its failure."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable
from typing import TypeVar

from tfra.storage.durable import NO_ROOM
from tfra.storage.remote.urls import without_secrets

TIMEOUT_SECONDS = 60
PAUSES_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8)
_LONGEST_PAUSE_SECONDS = 600

Result = TypeVar("Result")

_JITTER = random.Random()  # Drawing from the global one would move the user's.


class ChangedError(OSError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name}: the file changed on its server. Make the dataset again.")


class BusyError(ConnectionError):
    def __init__(self, cause: str, retry_after: float) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def error_for(status: int, retry_after: str | None) -> OSError:
    """What an HTTP status means, where a file was expected."""
    from urllib3 import Retry

    cause = f"the server answered with status {status}"
    if status in (408, 429) or status >= 500:
        seconds = Retry().parse_retry_after(retry_after) if retry_after else 0
        if seconds > _LONGEST_PAUSE_SECONDS:
            return OSError(f"{cause}, and asks for a pause of {seconds:,.0f} s. Try again then")
        return BusyError(cause, seconds)
    if status in (401, 403):
        return PermissionError(cause)
    if status in (404, 410):
        return FileNotFoundError()
    return OSError(f"{cause}, and not with the file. Check the URL")


def retried(name: str, request: Callable[[], Result]) -> Result:
    """Only a broken connection or a busy server is worth another try.

    Its errors have no cause attached, since clients quote the whole URL in theirs.
    """
    for tries, pause in enumerate([*PAUSES_SECONDS, None], 1):
        try:
            return request()
        except Exception as error:  # Each client raises errors of its own.
            if isinstance(error, ChangedError) or getattr(error, "errno", None) in NO_ROOM:
                raise
            cause = without_secrets(str(error)).rstrip(".") or type(error).__name__
            if not isinstance(error, (ConnectionError, TimeoutError, asyncio.TimeoutError)):
                failure = _final(name, error, cause)
                break
            failure = OSError(f"{name}: {tries} requests failed, the last with: {cause}.")
            asked = error.retry_after if isinstance(error, BusyError) else 0
        if pause is not None:
            time.sleep(asked + pause * _JITTER.uniform(0.5, 1))
    raise failure


def _final(name: str, error: Exception, cause: str) -> Exception:
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(f"{name}: no such file.")
    if isinstance(error, PermissionError) or cause.startswith("Forbidden"):  # as gcsfs puts it
        return PermissionError(f"{name}: access denied ({cause}). Check the credentials.")
    if isinstance(error, ImportError):
        return ImportError(
            f"{name}: reading a URL needs `pip install 'tfra[remote]'` and fsspec's package for "
            f"its protocol, such as s3fs or gcsfs ({cause})."
        )
    if isinstance(error, ValueError):
        return ValueError(f"{name}: {cause}.")
    return OSError(f"{name}: {cause}.")
