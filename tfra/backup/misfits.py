"""Whether this run takes its steps as the backup's did, so that it can go on at the same record."""

from __future__ import annotations

from dataclasses import dataclass

from tfra.backup.matching import Match, what_differs
from tfra.backup.saved_position import SavedPosition
from tfra.distribution.feeds import Feed, WorkerFeed
from tfra.distribution.whole_batches import fixed_size
from tfra.plan.counting import counts_records_exactly, gives_ready_batches, last_batches


@dataclass(frozen=True)
class Stepping:
    """How `fit` makes steps of the batches."""

    replicas: int
    steps_per_epoch: int | None
    steps_per_execution: int


def joined_batches(feed: Feed, replicas: int) -> list[bool] | int:
    """For each `batch`, whether its short last batch joins the one before.

    Where only reading would tell, it is the number of replicas, on which that depends.
    """
    if feed.plan.is_stream:
        return [] if fixed_size(feed.plan.spec) else replicas
    if replicas > 1 and feed.cuts_whole_batches:
        batches = last_batches(feed.plan)
        are_all_full = all(batch.remainder == 0 for batch in batches)
        return [False] * len(batches) if are_all_full else replicas
    return [batch.merges for batch in last_batches(feed.steps)]


def misfit(feed: Feed, now: Stepping, saved: SavedPosition, match: Match | str) -> str | None:
    """Why this run cannot resume, if so. It goes on from "because"."""
    counts = f"the backup has {saved.replicas} replicas and this run {now.replicas}"
    if isinstance(feed, WorkerFeed) and saved.replicas != now.replicas:
        return f"each worker makes a dataset of its own, and {counts}"
    if isinstance(match, str):
        return match
    if match in (Match.CORRECTED, Match.RESEEDED):  # The epoch starts again.
        return None
    if match is Match.RESIZED:
        is_countable = not saved.records or counts_records_exactly(feed.steps)
        if is_countable and not saved.step:
            return None
        return what_differs(feed.plan, saved)
    for name in ("steps_per_epoch", "steps_per_execution"):
        theirs = getattr(saved, name)
        ours = getattr(now, name)
        if saved.records and theirs != ours:
            return f"the backup has `{name}={theirs}`, and this run has {ours}"
    if gives_ready_batches(feed.plan):
        if saved.replicas == now.replicas:
            return None
        return f"a step takes a batch of the sequence a replica, and {counts}"
    if saved.records and _moves_the_batches(feed, saved.joined, joined_batches(feed, now.replicas)):
        return f"{counts}, so the short last batch moves all others (use `drop_remainder=True`)"
    return None


def _moves_the_batches(feed: Feed, then: list[bool] | int, now: list[bool] | int) -> bool:
    if not (isinstance(then, list) and isinstance(now, list)):
        return then != now
    if counts_records_exactly(feed.steps):
        return False
    if len(then) != len(now):  # Version 1 lists a `batch` once for each use.
        return set(then) != set(now)
    return then != now
