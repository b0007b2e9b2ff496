"""Where `fit` is in its data, in terms that hold for any number of workers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tfra.backup import matching
from tfra.backup.matching import Match
from tfra.backup.misfits import Stepping, joined_batches, misfit
from tfra.backup.saved_position import FirstItem, RandomStates, SavedPosition
from tfra.backup.stream_checkpoints import Arrays, StreamCheckpoints
from tfra.common.messages import warn
from tfra.common.types import Element, Json
from tfra.compat.keras import Fit
from tfra.distribution.distributed import Distributed
from tfra.distribution.feeds import Feed, WorkerFeed
from tfra.distribution.handshake import require_seeds
from tfra.execute.fingerprint import VERSION, fingerprint
from tfra.execute.replaying import has_state_in_its_functions, not_restored, why_no_replay
from tfra.plan.arrangements import State
from tfra.plan.counting import position_after, records_before
from tfra.plan.epochs import arrangements_in, epochs_a_pass
from tfra.plan.hints import Hint
from tfra.plan.map import Map
from tfra.plan.node import Node, walk
from tfra.plan.randomness import DRAWS, Randomness
from tfra.plan.replicas import ProcessPart
from tfra.plan.source import seed_random_starts, sources_in
from tfra.plan.stream import (
    ENDLESS,
    cardinality,
    foreign_steps,
    is_step,
)
from tfra.sources.reader import Reader
from tfra.sources.sequence import SequenceReader
from tfra.translate.cures import cure_for_foreign
from tfra.translate.planned import Planned


def require_replayable(plan: Node) -> None:
    if steps := foreign_steps(plan):
        raise TypeError(
            f"No backup can replay `{steps[0]}`, which tfra cannot see into. "
            + cure_for_foreign(steps[0])
        )
    if reason := why_no_replay(plan):
        raise TypeError(f"No backup can replay this dataset, because {reason}.")
    require_seeds(plan, "a restarted job")


class Position:
    """Follows the `fit` that is under way, and can move it to where an earlier one was."""

    def __init__(self, dataset: object, replicas: int, steps_per_execution: int) -> None:
        self.fit = Fit(self._note_pass)
        feed = _feed_of(self.fit.dataset)
        given = feed_plan(dataset)
        if feed is None or not _only_maps(feed.plan, given):
            raise ValueError(
                "`fit` is not reading the `dataset` that tfra.BackupAndRestore was given. Pass "
                "both the same object, after its last `shuffle`, `batch` and `repeat`."
            )
        self.feed = feed
        self._validation = _feed_of(self.fit.validation)
        if self._validation:
            require_seeds(self._validation.plan, "a restarted job")
        self._fingerprint = fingerprint(feed.plan)
        steps_per_epoch = self.fit.steps_per_epoch and int(self.fit.steps_per_epoch)
        self._stepping = Stepping(replicas, steps_per_epoch, steps_per_execution)
        self._data_epochs: dict[Randomness, int] = {}
        self._first_items: list[FirstItem] = []
        self._checkpoints: StreamCheckpoints | None = None
        self.epoch = 0
        self.step = 0  # within the epoch
        self.steps_done = 0  # in all epochs
        self._into_pass = 0

    @property
    def is_distributed(self) -> bool:
        return isinstance(self.fit.dataset, Distributed)

    def start(self) -> None:
        seed_random_starts(self.feed.plan)
        self._first_items = self._probe_sequences()
        self._start_pass()

    def note_step(self, step: int) -> None:
        self.steps_done += step - self.step
        self.step = step
        self._into_pass = self.fit.steps_into_pass(between_epochs=False)
        if self._checkpoints:
            self._checkpoints.note_step(self._into_pass)

    def note_epoch_end(self) -> None:
        self.epoch += 1
        self.step = 0
        self._into_pass = self.fit.steps_into_pass(between_epochs=True)

    def arrays(self) -> dict[str, np.ndarray]:
        if self._checkpoints and self._into_pass:
            return self._checkpoints.arrays()
        return {}

    def to_json(self) -> dict[str, Json]:
        steps = self.feed.steps
        plan = self.feed.plan
        if steps.length is None:
            into_pass = self._into_pass
        else:
            into_pass = min(self._into_pass, steps.length)
        epochs = self._data_epochs.items()
        own = SavedPosition(
            epoch=self.epoch,
            step=self.step,
            steps_done=self.steps_done,
            steps_a_pass=self.fit.steps_a_pass,
            records=records_before(steps, into_pass),
            data_epochs=[epoch for order, epoch in epochs if order.kind != DRAWS],
            draw_epochs=[epoch for order, epoch in epochs if order.kind == DRAWS],
            dataset=self._fingerprint,
            fingerprint=VERSION,
            random=matching.states_of(matching.of_orders(plan)),
            draws=matching.states_of(matching.of_draws(plan)),
            validation_random=self._validation_states(matching.of_orders),
            validation_draws=self._validation_states(matching.of_draws),
            arrangements=_arrangements_of(self.feed),
            validation_arrangements=_arrangements_of(self._validation),
            probes=self._first_items,
            replicas=self._stepping.replicas,
            joined=joined_batches(self.feed, self._stepping.replicas),
            steps_per_epoch=self._stepping.steps_per_epoch,
            steps_per_execution=self._stepping.steps_per_execution,
        ).to_json()
        if isinstance(self.feed, WorkerFeed):
            return own | {"workers": self.feed.cluster.exchange(own)}
        return own

    def resume(
        self, stored: dict[str, Json], arrays: Arrays, folder: str, on_start: Callable[[], None]
    ) -> None:
        """`on_start` runs just before the first step, if that is in the middle of a pass."""
        plan = self.feed.plan
        has_own = "workers" in stored and stored["replicas"] == self._stepping.replicas
        if isinstance(self.feed, WorkerFeed) and has_own:
            stored = stored["workers"][self.feed.cluster.index]
        saved = SavedPosition.from_json(stored)
        match = matching.match(plan, saved)
        if problem := misfit(self.feed, self._stepping, saved, match):
            raise ValueError(
                f"{folder}: cannot resume, because {problem}. Go back to what the backup has, or "
                "delete the folder to start from the beginning."
            )
        self.epoch = saved.epoch
        self.step = saved.step
        self.steps_done = saved.steps_done
        self.fit.start_at_epoch(self.epoch)
        if match is Match.SAME and self.fit.steps_a_pass is None:
            self.fit.steps_a_pass = saved.steps_a_pass
        self._adopt(saved)
        change = self._resume_sequences(saved.probes)
        if match is Match.CORRECTED:
            change = matching.correction(plan)
        if match is Match.RESEEDED:
            change = "a `shuffle` inside a function has another seed, which only orders records"
        if match is Match.CORRECTED or (change and saved.records):
            warn(
                f"{folder}: epoch {self.epoch + 1} starts again from the saved model, as {change}."
            )
            self.steps_done -= self.step
            self.step = 0
        if change or not saved.records:
            self._start_pass()
            return
        counted = epochs_a_pass(plan)
        orders = [randomness for randomness in counted if randomness.kind != DRAWS]
        draws = [randomness for randomness in counted if randomness.kind == DRAWS]
        self._data_epochs = dict.fromkeys(counted, self.epoch)
        self._data_epochs.update(zip(orders, saved.data_epochs, strict=True))
        self._data_epochs.update(zip(draws, saved.draw_epochs, strict=False))
        self._into_pass = self._step_at(saved.records)
        self._go_on(arrays, on_start)

    def sample(self) -> Element:
        return self.feed.sample(self._into_pass)

    @property
    def _needs_checkpoints(self) -> bool:
        """Any other stream is replayed, which costs at most one pass over the data."""
        plan = self.feed.plan
        repeats = any(cardinality(node) == ENDLESS for node in walk(plan))
        is_shared = not isinstance(self.feed, WorkerFeed)
        if not plan.is_stream or not_restored(plan) or has_state_in_its_functions(plan):
            return False
        return repeats and is_shared and bool(self.fit.steps_per_epoch)

    def _start_pass(self) -> None:
        """Keras would do so by itself, but with no checkpoints."""
        if self._needs_checkpoints:
            self._data_epochs = self.feed.take_epochs()
            self._go_on({}, lambda: None)

    def _go_on(self, arrays: Arrays, on_start: Callable[[], None]) -> None:
        self._checkpoints = StreamCheckpoints(arrays) if self._needs_checkpoints else None
        skip = self._checkpoints.skip if self._checkpoints else None
        rest = self.feed.resumed(self._into_pass, self._data_epochs, skip)
        self.fit.resume(self.step, self._into_pass, rest, on_start)

    def _adopt(self, saved: SavedPosition) -> None:
        next_epoch = self.epoch + bool(saved.records)
        matching.adopt(self.feed.plan, saved.arrangements, saved.random, saved.draws, next_epoch)
        if self._validation:
            states = saved.validation_arrangements, saved.validation_random, saved.validation_draws
            matching.adopt(self._validation.plan, *states, next_epoch)

    def _validation_states(self, of: Callable[[Node], list[Randomness]]) -> RandomStates:
        if not self._validation:
            return []
        return matching.states_of(of(self._validation.plan))

    def _note_pass(self) -> None:
        self._data_epochs = self.feed.next_epochs()
        self._checkpoints = None

    def _step_at(self, records: int) -> int:
        step = position_after(self.feed.steps, records)
        if records_before(self.feed.steps, step) == records:
            return step
        repeated = records - records_before(self.feed.steps, step - 1)
        warn(
            f"The backup stopped inside a batch of this run, so {repeated} records are used once "
            "more. Either the batch size is new, or a last batch is too short for "
            f"{self._stepping.replicas} replicas and joins the one before it."
        )
        return step - 1

    def _probe_sequences(self) -> list[FirstItem]:
        return [_first_item(source.reader) for source in sources_in(self.feed.plan)]

    def _resume_sequences(self, saved: list[FirstItem]) -> str | None:
        """Says so if one of them now has another order."""
        readers = [source.reader for source in sources_in(self.feed.plan)]
        for reader, then in zip(readers, saved, strict=False):
            if then.start_is_seeded and isinstance(reader, SequenceReader):
                reader.seed_start()
        self._first_items = self._probe_sequences()
        for reader, now, then in zip(readers, self._first_items, saved, strict=False):
            if now.digest != then.digest:
                return (
                    f"the first item of `{reader.title}` is not what it was when the backup was "
                    "made. To resume at the step, sort its file names, and seed its shuffles"
                )
        return None


def _first_item(reader: Reader) -> FirstItem:
    if not isinstance(reader, SequenceReader):
        return FirstItem(start_is_seeded=False, digest=None)
    return FirstItem(reader.start_is_seeded, reader.first_item_digest())


def feed_plan(dataset: object) -> Node:
    if feed := _feed_of(dataset):
        return feed.plan
    raise TypeError(
        f"`dataset` must be tfra's, but is a {type(dataset).__name__}. Give `fit` and the backup "
        "both what `tfra.from_dataset` makes of it, which has random access."
    )


def _feed_of(dataset: object) -> Feed | None:
    if isinstance(dataset, Distributed):
        return dataset._feed
    if not isinstance(dataset, Planned):
        return None
    return Feed(dataset._plan)


def _arrangements_of(feed: Feed | None) -> list[State]:
    if not feed:
        return []
    return [order.state() for order in arrangements_in(feed.plan)]


def _only_maps(plan: Node, origin: Node) -> bool:
    """Keras applies `class_weight` with `map` and `prefetch`."""
    if isinstance(plan, ProcessPart):
        plan = plan.whole
    is_added = isinstance(plan, (Map, Hint)) or is_step(plan, "map")
    return plan is origin or (is_added and _only_maps(plan.children[0], origin))
