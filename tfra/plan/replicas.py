"""What the nodes share when they divide their batches among replicas. Each has its own `split`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any


class UnbatchedError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "Cannot distribute a dataset that is not batched. Call `batch(size)` on it, with the "
            "batch size of all replicas together."
        )


class NeedsWholeBatchesError(Exception):
    """The plan's batches can be split only after they have been made. The text says why."""

    @classmethod
    def for_short_batch(cls, step: str) -> NeedsWholeBatchesError:
        return cls(
            f"`{step}` picks among batches, one of which has fewer records than there are "
            "replicas (`drop_remainder=True` avoids that)"
        )


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Calls a node's `split`, once however many nodes share it."""

    replicas: int
    joined: Callable[[Any, int], Any]  # makes a `Batch` of so many ready batches
    strided: bool = False  # a replica's part is every n-th record, and not a run
    may_merge: bool = True
    done: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def __call__(self, plan: Any) -> Any:
        if (plan, self.may_merge) not in self.done:
            self.done[plan, self.may_merge] = plan.split(self)
        return self.done[plan, self.may_merge]

    def merging(self, allowed: bool) -> Splitter:
        return dataclasses.replace(self, may_merge=allowed)

    def one_batch_each(self, plan: Any) -> Any:
        """A step takes one of a sequence's batches for each replica."""
        return self.merging(True)(self.joined(plan, self.replicas))


def require_one_each(what: str, count: int | None, replicas: int) -> None:
    if count is not None and count < replicas:
        raise ValueError(
            f"The {what} is {count}, too small to give each of {replicas} replicas something. "
            "Raise it, or use fewer replicas."
        )
