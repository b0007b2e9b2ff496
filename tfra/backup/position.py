"""Where `fit` is in its data, in terms that hold for any number of workers."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tfra.api.dataset import Dataset
from tfra.common.messages import warn
from tfra.compat.keras import Fit
from tfra.distribution.distributed import Distributed
from tfra.distribution.feeds import Feed
from tfra.distribution.handshake import differences
from tfra.execute.fingerprint import VERSION, fingerprint
from tfra.execute.fingerprint_1 import fingerprint_1
from tfra.plan.epochs import epochs_a_pass, randomness_in
from tfra.plan.hint import Hint
from tfra.plan.map import Map
from tfra.plan.node import Node, walk
from tfra.plan.part import Part
from tfra.plan.randomness import Randomness
from tfra.plan.sequence import seed_random_starts
from tfra.plan.source import sources_in
from tfra.plan.steps import position_after, records_before
from tfra.sources.sequence import SequenceReader


class Position:
    """Follows the `fit` that is under way, and can move it to where an earlier one was."""

    def __init__(self, dataset: Dataset, replicas: int, steps_per_execution: int) -> None:
        self.fit = Fit(self._note_pass)
        feed = _feed_of(self.fit.dataset)
        if feed is None or not _only_maps(feed.plan, dataset._plan):
            raise ValueError(
                "`fit` is not reading the `dataset` that tfra.BackupAndRestore was given. Pass "
                "both the same object, after its last `shuffle`, `batch` and `repeat`."
            )
        self.feed, self._validation = feed, _feed_of(self.fit.validation)
        self._fingerprint = fingerprint(feed.plan)
        _warn_of_unsaved_draws(feed.plan)
        self._stepping = {
            "steps_per_epoch": self.fit.steps_per_epoch and int(self.fit.steps_per_epoch),
            "steps_per_execution": steps_per_execution,
        }
        self._replicas = replicas
        self._data_epochs: dict[Randomness, int] = {}
        self._first_items: list[Any] = []
        self.epoch = self.step = self.steps_done = self._into_pass = 0

    @property
    def is_distributed(self) -> bool:
        return isinstance(self.fit.dataset, Distributed)

    def start(self) -> None:
        seed_random_starts(self.feed.plan)
        self._first_items = self._look_at_sequences()

    def note_step(self, step: int) -> None:
        self.steps_done += step - self.step
        self.step, self._into_pass = step, self.fit.steps_into_pass(between_epochs=False)

    def note_epoch_end(self) -> None:
        self.epoch, self.step = self.epoch + 1, 0
        self._into_pass = self.fit.steps_into_pass(between_epochs=True)

    def to_json(self) -> dict[str, Any]:
        steps = self.feed.steps
        into_pass = self._into_pass if steps.length is None else min(self._into_pass, steps.length)
        return {
            "epoch": self.epoch,
            "step": self.step,
            "steps_done": self.steps_done,
            "records": records_before(steps, into_pass),
            "data_epochs": list(self._data_epochs.values()),
            "dataset": self._fingerprint,
            "fingerprint": VERSION,
            "random": _random_states(self.feed.plan),
            "validation_random": _random_states(self._validation.plan) if self._validation else [],
            "probes": self._first_items,
            "replicas": self._replicas,
            "joined": self._joined(),
            **self._stepping,
        }

    def resume(self, saved: dict[str, Any], folder: str, on_start: Callable[[], None]) -> None:
        """`on_start` runs just before the first step, if that is in the middle of a pass."""
        if problem := self._misfit(saved):
            raise ValueError(
                f"{folder}: cannot resume, because {problem}. Go back to what the backup has, or "
                "delete the folder to start from the beginning."
            )
        self._resume_sequences(saved["probes"])
        _adopt(self.feed.plan, saved["random"])
        if self._validation:
            _adopt(self._validation.plan, saved["validation_random"])
        self.epoch, self.step, self.steps_done = saved["epoch"], saved["step"], saved["steps_done"]
        self.fit.start_at_epoch(self.epoch)
        if saved["records"]:
            counted = epochs_a_pass(self.feed.plan)
            self._data_epochs = dict(zip(counted, saved["data_epochs"], strict=True))
            self._into_pass = self._step_at(saved["records"])
            rest = self.feed.resumed(self._into_pass, self._data_epochs)
            self.fit.resume(self.step, self._into_pass, rest, on_start)

    def sample(self) -> Any:
        return self.feed.sample(self._into_pass)

    def _note_pass(self) -> None:
        self._data_epochs = self.feed.next_epochs()

    def _joined(self) -> Any:
        """For each `batch`, whether its short last batch joins the one before.

        Where only reading would tell, it is the number of replicas, on which that depends.
        """
        if self._replicas > 1 and self.feed.cuts_whole_batches:
            whole = all(batch.remainder == 0 for batch in self.feed.plan.last_batches)
            return [False] * len(self.feed.plan.last_batches) if whole else self._replicas
        return [batch.merges for batch in self.feed.steps.last_batches]

    def _misfit(self, saved: dict[str, Any]) -> str | None:
        version, lines = saved.get("fingerprint", 1), saved["dataset"]
        if version > VERSION:
            return f"its fingerprint has version {version}, for which you must upgrade tfra"
        own = fingerprint_1(self.feed.plan, len(lines) + 100) if version == 1 else self._fingerprint
        countable = not saved["records"] or self.feed.steps.counts_records_exactly
        if lines != own and not saved["step"] and countable and _resized(lines, own) == own:
            return None  # Only the batch size is new, and no epoch is under way.
        if lines != own:
            return differences(lines, own, "the backup", "the dataset")
        for name, value in self._stepping.items():
            if saved["records"] and saved[name] != value:
                return f"the backup has `{name}={saved[name]}`, and this run has {value}"
        counts = f"the backup has {saved['replicas']} replicas and this run {self._replicas}"
        if self.feed.plan.gives_ready_batches:
            same = saved["replicas"] == self._replicas
            return None if same else f"a step takes a batch of the sequence a replica, and {counts}"
        then, now = saved["joined"], self._joined()
        countable = isinstance(then, list) and isinstance(now, list)
        if countable and len(then) != len(now):  # Version 1 lists a `batch` once for each use.
            then, now = set(then), set(now)
        exact = countable and self.feed.steps.counts_records_exactly
        if saved["records"] and then != now and not exact:
            return f"{counts}, so the short last batch moves all others (use `drop_remainder=True`)"
        return None

    def _step_at(self, records: int) -> int:
        step = position_after(self.feed.steps, records)
        if records_before(self.feed.steps, step) == records:
            return step
        again = records - records_before(self.feed.steps, step - 1)
        warn(
            f"The backup stopped inside a batch of this run, so {again} records are used once "
            "more. Either the batch size is new, or a last batch is too short for "
            f"{self._replicas} replicas and joins the one before it."
        )
        return step - 1

    def _look_at_sequences(self) -> list[Any]:
        return [
            [each.start_is_seeded, each.first_item_digest()]
            if isinstance(each, SequenceReader)
            else [False, None]
            for each in (source.reader for source in sources_in(self.feed.plan))
        ]

    def _resume_sequences(self, saved: list[Any]) -> None:
        readers = [source.reader for source in sources_in(self.feed.plan)]
        for reader, (was_seeded, _) in zip(readers, saved, strict=True):
            if was_seeded and isinstance(reader, SequenceReader):
                reader.seed_start()
        self._first_items = self._look_at_sequences()
        for reader, now, then in zip(readers, self._first_items, saved, strict=True):
            if now[1] != then[1]:
                warn(
                    f"The first item of `{reader.title}` is not what it was when the backup was "
                    "made, so this epoch may repeat and miss records. List the records in the same "
                    "order in every run: sort file names, and seed any shuffle in `__init__`."
                )


def _feed_of(dataset: Any) -> Feed | None:
    if isinstance(dataset, Distributed):
        return dataset._feed if isinstance(dataset._feed, Feed) else None
    return Feed(dataset._plan) if isinstance(dataset, Dataset) else None


def _only_maps(plan: Node, origin: Node) -> bool:
    """Keras applies `class_weight` with `map` and `prefetch`."""
    plan = plan.whole if isinstance(plan, Part) else plan
    return plan is origin or (isinstance(plan, (Map, Hint)) and _only_maps(plan.child, origin))


def _resized(lines: list[str], like: list[str]) -> list[str]:
    """With the other fingerprint's batch sizes, also in the shapes of later maps."""
    resized, sizes = [], {}
    for line, other in zip(lines, like, strict=False):
        if all(found := [re.match(r"\w*batch\((?:size=)?(\d+)", each) for each in (line, other)]):
            old, new = (each[1] for each in found if each)
            line, sizes[old] = line.replace(old, new, 1), new
        resized.append(re.sub(r"(?<=\[)\d+", lambda size: sizes.get(size[0], size[0]), line))
    return resized + lines[len(like) :]


def _warn_of_unsaved_draws(plan: Node) -> None:
    for node in walk(plan):
        if isinstance(node, Map) and node.function.draws_with_state:
            warn(
                f"`{node.label()}` draws random numbers whose state no backup holds, so a resumed "
                "run gets other values than an unbroken one. Give `random_map` the Keras layer, or "
                "a function that uses `tf.random.stateless_*`."
            )


def _random_states(plan: Node) -> list[dict[str, Any]]:
    return [
        {"kind": each.kind, "seed": each.seed, "key": each.key, "next_epoch": each.epoch}
        for each in randomness_in(plan)
    ]


def _adopt(plan: Node, states: list[dict[str, Any]]) -> None:
    """The validation data may have been changed on purpose, and then keeps its own state."""
    transforms = randomness_in(plan)
    if [(each.kind, each.seed) for each in transforms] == [(s["kind"], s["seed"]) for s in states]:
        for each, state in zip(transforms, states, strict=True):
            if each.seed is not None and each.key != state["key"]:
                warn(
                    f"The backup's `{each.kind}` has the parts of an earlier release, and this run "
                    "keeps them. A run with no backup gets other parts: see docs/resuming.md."
                )
            each.adopt(state["key"], state["next_epoch"])
