"""Looks over a whole pipeline of tf.data's before any step of it is translated.

It finds the steps that have to run in order, and those that only tf.data can run.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfra.compat.steps import Step, inputs_of, step_of
from tfra.execute import effects
from tfra.translate import draws
from tfra.translate.order import BATCHES, captured_by, functions_in, ignores_order
from tfra.translate.planned import DATASET_OF_VARIANT, Planned

_REPEATS = {"repeat", "shuffle_and_repeat"}
_OPEN_THEIR_INPUTS_AT_ONCE = BATCHES | {"map", "filter", "prefetch", "with_options", "shard"}
_OPEN_THEIR_INPUTS_AT_ONCE |= {"zip", "choose_from_datasets", "unbatch", "scan", "flat_map"}
_OPEN_THEIR_INPUTS_AT_ONCE |= {"take", "skip"}
_KEEP_EVERY_ELEMENT = BATCHES | {"map", "prefetch", "with_options", "shuffle", "cache", "unbatch"}
_KEEP_EVERY_ELEMENT |= _REPEATS | {"concatenate", "assert_cardinality"}


@dataclass(frozen=True)
class Later:
    """What the steps between a dataset and the result do with it."""

    needs_order: bool = False
    ways: int = 1  # by which the result reaches it
    repeats: int = 0
    may_drop: bool = False  # some of its elements
    may_cut: bool = False  # It may drop them by their position, or stop before its end.
    keeps_order: bool = True  # No complete shuffle of its elements comes later.
    is_joined: bool = False  # with another input
    is_paired: bool = False  # so that both are read side by side
    is_chosen: bool = False  # by `choose_from_datasets`, which reads its inputs in any order
    late_ways: int = 0  # that open it only for their first element, and so after the others
    is_irregular: bool = False  # The ways do not open it in a known order.

    def merged(self, other: Later) -> Later:
        fields = map(max, dataclasses.astuple(self), dataclasses.astuple(other))
        ways = self.ways + other.ways
        late_ways = self.late_ways + other.late_ways
        return dataclasses.replace(Later(*fields), ways=ways, late_ways=late_ways)

    @property
    def has_known_uses(self) -> bool:
        """Whether repetition r of way w is sure to be tf.data's use number `w + ways * r`."""
        is_regular = not self.is_irregular and self.late_ways in (0, self.ways)
        return self.repeats <= 1 and (self.ways <= 1 or is_regular)


class Survey:
    def __init__(self, result: tf.data.Dataset, counts_global_seed: bool) -> None:
        """With `counts_global_seed`, a draw that has only the global seed is a seeded one."""
        self.counts_global_seed = counts_global_seed
        self._inputs: dict[tf.data.Dataset, list[tf.data.Dataset]] = {}  # Inputs come first.
        self.steps: dict[tf.data.Dataset, Step] = {}
        self._read(result)
        self._deciding = draws.deciding_steps(self.steps)
        self.keeps_draws = self._with_tf_datas_draws()
        self.runs_in_order = self.keeps_draws | self._sharing_state()
        self.later = self._later_steps(result)
        self.reshuffled = self._with_all_after(set(filter(self._reshuffles, self.steps)))
        self.left_to_tf_data = set(self._unknown(result))

    def depends_on_order(self, dataset: tf.data.Dataset) -> bool:
        step = self.steps.get(dataset)
        return step is None or dataset in self.runs_in_order or not ignores_order(step)

    def cuts_before(self, dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
        """On each way to a shuffle that reshuffles, the first `take` or `skip` that is met."""
        cuts = []
        waiting = list(self._inputs[dataset])
        for given in waiting:
            if given in self.steps and self.steps[given].method in ("take", "skip"):
                cuts.append(given)
            else:
                waiting += [earlier for earlier in self._inputs[given] if earlier not in waiting]
        return [cut for cut in dict.fromkeys(cuts) if cut in self.reshuffled]

    def _read(self, result: tf.data.Dataset) -> None:
        waiting: list[tuple[tf.data.Dataset, list[tf.data.Dataset] | None]] = [(result, None)]
        found: dict[tf.data.Dataset, Step | None] = {}
        while waiting:
            dataset, inputs = waiting.pop()
            if inputs is not None:
                self._inputs[dataset] = inputs
                if step := found[dataset]:
                    self.steps[dataset] = step._replace(result=dataset)
            elif dataset not in found:
                step = None if isinstance(dataset, Planned) else step_of(dataset)
                found[dataset] = step
                inputs = step.inputs if step else inputs_of(dataset)
                waiting += [(dataset, inputs), *((given, None) for given in reversed(inputs))]

    def _with_tf_datas_draws(self) -> set[tf.data.Dataset]:
        """The seeded draws that decide which records come, and all that share a seed with those.

        The latter keep an image with its mask.
        """
        seeded = draws.seeded_steps(self.steps, self.counts_global_seed)
        unknown = [dataset for dataset in self._inputs if dataset not in self.steps]
        kept = seeded.keys() & (self._deciding | self._with_all_before(unknown))
        kept |= draws.paired_by_count(self.steps, self.counts_global_seed)
        while True:
            seeds: set[Hashable] = set().union(*(seeded[dataset] for dataset in kept))
            sharing = {dataset for dataset, own in seeded.items() if own & seeds}
            if sharing <= kept:
                return kept
            kept |= sharing

    def _sharing_state(self) -> set[tf.data.Dataset]:
        """The steps that change state, and those that read what these change."""
        sharing = set()
        changed: set[int] = set()
        for dataset, step in self.steps.items():
            for function in filter(effects.changes_state, functions_in(step)):
                sharing.add(dataset)
                changed.update(map(id, effects.changed_resources(function)))
        for dataset, step in self.steps.items():
            if not changed.isdisjoint(map(id, captured_by(step))):
                sharing.add(dataset)
        return sharing

    def _later_steps(self, result: tf.data.Dataset) -> dict[tf.data.Dataset, Later]:
        found = {result: Later()}
        for dataset, inputs in reversed(self._inputs.items()):
            passed = self._passed_down(dataset, found[dataset])
            for given in inputs:
                found[given] = found[given].merged(passed) if given in found else passed
        return found

    def _passed_down(self, dataset: tf.data.Dataset, later: Later) -> Later:
        step = self.steps.get(dataset)
        method = step.method if step else ""
        joins = len(self._inputs[dataset]) > 1
        depends = self.depends_on_order(dataset)
        repeats = step is not None and method in _REPEATS and step.arguments["count"] != 1
        return Later(
            needs_order=later.needs_order or depends,
            ways=0 if step and opens_nothing(step) else later.ways,
            repeats=later.repeats + repeats,
            may_drop=later.may_drop or not (depends or method in _KEEP_EVERY_ELEMENT),
            may_cut=later.may_cut or (depends and _may_cut(step, later)),
            keeps_order=_keeps_order(step, later, depends),
            is_joined=later.is_joined or joins,
            is_paired=later.is_paired or (joins and method != "concatenate"),
            is_chosen=later.is_chosen or method == "choose_from_datasets",
            late_ways=later.ways if later.is_paired and method == "shuffle" else later.late_ways,
            is_irregular=later.is_irregular or not _opens_regularly(step, later),
        )

    def _reshuffles(self, dataset: tf.data.Dataset) -> bool:
        arguments = self.steps[dataset].arguments
        return "seed2" in arguments and arguments["reshuffles"]

    def _unknown(self, result: tf.data.Dataset) -> Iterator[tf.data.Dataset]:
        """The steps whose elements only tf.data knows."""
        for dataset, step in self.steps.items():
            later = self.later[dataset]
            if step.method == "shuffle_and_repeat":  # Its own `repeat` comes after its shuffle.
                later = self._passed_down(dataset, later)
            if any(map(_is_unknown_dataset, captured_by(step))):
                yield dataset
            elif step.method == "cache":
                # tf.data's own cache may hold another order, of which another part is cut.
                if dataset in self._deciding or (dataset in self.reshuffled and later.may_cut):
                    yield dataset
            elif self._reshuffles(dataset) and later.needs_order:
                is_seeded = step.arguments["seed"] or step.arguments["seed2"]
                if is_seeded and not later.has_known_uses:
                    yield self._last_to_reopen(result)

    def _last_to_reopen(self, result: tf.data.Dataset) -> tf.data.Dataset:
        """The last step that repeats or joins its inputs."""
        dataset = result
        while len(self._inputs[dataset]) == 1:
            if dataset in self.steps and self.steps[dataset].method in _REPEATS:
                break
            (dataset,) = self._inputs[dataset]
        return dataset

    def _with_all_after(self, datasets: set[tf.data.Dataset]) -> set[tf.data.Dataset]:
        for dataset, inputs in self._inputs.items():
            if not datasets.isdisjoint(inputs):
                datasets.add(dataset)
        return datasets

    def _with_all_before(self, datasets: list[tf.data.Dataset]) -> set[tf.data.Dataset]:
        found = set(datasets)
        for dataset, inputs in reversed(self._inputs.items()):
            if dataset in found:
                found.update(inputs)
        return found


def opens_nothing(step: Step) -> bool:
    """tf.data then makes no iterator of its input."""
    if step.method in ("take", "repeat"):
        return step.arguments["count"] == 0
    return step.method == "skip" and step.arguments["count"] < 0


def _keeps_order(step: Step | None, later: Later, depends_on_order: bool) -> bool:
    if step is None or depends_on_order:
        return True
    if step.method in BATCHES | {"cache", "group_by_window", "shard"}:
        return True
    is_a_shuffle = step.method.startswith("shuffle") and step.arguments["reshuffles"]
    if is_a_shuffle and step.arguments["buffer_size"] != 1 and not later.needs_order:
        return False
    return later.keeps_order


def _may_cut(step: Step | None, later: Later) -> bool:
    """Of a step that depends on order. A `filter` after `enumerate` cuts too."""
    if step is None or later.may_drop:
        return True
    if step.method == "zip" and later.repeats:  # The longer input is cut off each time.
        lengths = {int(dataset.cardinality()) for dataset in step.inputs}
        return len(lengths) > 1 or min(lengths) < 0
    return step.method not in ("zip", "window", "scan")


def _opens_regularly(step: Step | None, later: Later) -> bool:
    """Whether it opens each input once, in turn with the other ways, whenever it is opened."""
    if step is None:
        return not later.is_joined
    if step.method == "concatenate":  # It opens its last input only once the first has ended.
        return not later.is_paired and not (later.repeats and later.may_cut)
    if not later.is_joined:
        return True
    if later.is_paired and step.method == "shuffle":
        return not later.is_chosen
    if later.is_paired:
        return step.method in _OPEN_THEIR_INPUTS_AT_ONCE
    return step.method not in _REPEATS | {"cache", "zip", "choose_from_datasets"}


def _is_unknown_dataset(captured: tf.Tensor) -> bool:
    """A function keeps only the tensor of a dataset that it uses."""
    if captured.dtype != tf.variant or DATASET_OF_VARIANT.get(captured) is not None:
        return False
    return not effects.is_repeatable(captured)
