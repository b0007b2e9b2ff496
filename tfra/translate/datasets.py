"""A pipeline of tf.data's as a plan: goes through its steps, and applies the rule for each."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field

import tensorflow as tf

from tfra.compat.steps import Step, inputs_of, notes_on, step_of
from tfra.execute.constants import is_pure
from tfra.plan.cache import Cache
from tfra.plan.hints import Caching
from tfra.plan.node import Node, derived, walk
from tfra.plan.stream import has_steps_in_order
from tfra.translate import parts
from tfra.translate.filled import cached_if_constant
from tfra.translate.order import EACH_ALONE, captured_by, functions_in
from tfra.translate.planned import DATASET_OF_VARIANT, Planned
from tfra.translate.rules.context import Context, foreign
from tfra.translate.rules.table import applied, users_name_for
from tfra.translate.survey import Survey, opens_nothing


@dataclass
class _Waiting:
    """A step whose inputs are being translated."""

    step: Step
    needs_order: str | None
    hides_errors: bool
    inputs: list[Node] = field(default_factory=list)
    ways_before: collections.Counter[tf.data.Dataset] | None = None  # if its input is no use


def plan_of(
    dataset: tf.data.Dataset, counts_global_seed: bool = False, caching: Caching | None = None
) -> Node:
    """With `counts_global_seed`, a draw that has only the global seed is a seeded one."""
    if isinstance(dataset, Planned):
        return dataset._plan
    with tf.init_scope():
        survey = Survey(dataset, counts_global_seed)
        plan = _Translation(survey, dataset, caching).plan()
        if any(step.method in ("take", "skip") for step in survey.steps.values()):
            parts.note_parts(plan)
    return plan


def has_tfra_in_it(dataset: tf.data.Dataset) -> bool:
    found = [dataset]
    seen = {dataset}
    for current in found:
        if isinstance(current, Planned) or _captures_tfra(current):
            return True
        found += [given for given in inputs_of(current) if given not in seen]
        seen.update(inputs_of(current))
    return False


def _captures_tfra(dataset: tf.data.Dataset) -> bool:
    step = step_of(dataset)
    if step is None:
        return False
    return any(DATASET_OF_VARIANT.get(tensor) is not None for tensor in captured_by(step))


class _Translation:
    """What is random gets a node for each way that leads to it, since tf.data runs it so."""

    def __init__(
        self, survey: Survey, result: tf.data.Dataset, caching: Caching | None = None
    ) -> None:
        self._survey = survey
        self._result = result
        self._caching = caching
        self._shared: dict[tuple[tf.data.Dataset, bool, bool], Node] = {}
        self._ways: collections.Counter[tf.data.Dataset] = collections.Counter()
        self._path: list[_Waiting] = []

    def plan(self) -> Node:
        plan = self._enter(self._result, None, False)
        while self._path:
            waiting = self._path[-1]
            if plan is not None:
                waiting.inputs.append(plan)
            if len(waiting.inputs) < len(waiting.step.inputs):
                plan = self._enter_next_input(waiting)
            else:
                plan = self._leave(self._path.pop())
        assert plan is not None
        if self._caching:
            return cached_if_constant(plan, self._caching, is_shuffled_later=False)
        return plan

    def _enter_next_input(self, waiting: _Waiting) -> Node | None:
        step = waiting.step
        needs_order = waiting.needs_order
        if self._survey.depends_on_order(step.result):
            needs_order = users_name_for(step)
        hides_errors = waiting.hides_errors or step.method == "ignore_errors"
        return self._enter(step.inputs[len(waiting.inputs)], needs_order, hides_errors)

    def _enter(
        self, dataset: tf.data.Dataset, needs_order: str | None, hides_errors: bool
    ) -> Node | None:
        """None if its inputs have to be translated first."""
        if isinstance(dataset, Planned):
            return dataset._plan
        if plan := self._shared.get(_key(dataset, needs_order, hides_errors)):
            return plan
        if dataset not in self._survey.steps or dataset in self._survey.left_to_tf_data:
            return self._foreign(dataset)
        self._path.append(_Waiting(self._survey.steps[dataset], needs_order, hides_errors))
        if opens_nothing(self._survey.steps[dataset]):
            self._path[-1].ways_before = self._ways.copy()
        return None

    def _leave(self, waiting: _Waiting) -> Node:
        survey = self._survey
        dataset = waiting.step.result
        if waiting.ways_before is not None:
            self._ways = waiting.ways_before
        if self._pairs_with_tf_datas_order(waiting):
            return self._foreign(dataset)
        context = Context(
            needs_order=waiting.needs_order,
            hides_errors=waiting.hides_errors,
            way=self._ways[dataset],
            ways=survey.later[dataset].ways,
            in_order=dataset in survey.runs_in_order,
            keeps_draws=dataset in survey.keeps_draws,
            counts_global_seed=survey.counts_global_seed,
        )
        self._ways[dataset] += 1
        inputs = self._cached_if_asked(waiting)
        plan = applied(self._holding_the_result(waiting.step), context, *inputs)
        if plan is None:
            return self._foreign(dataset)
        if isinstance(plan, Cache) and (_is_random(plan.child) or has_steps_in_order(plan)):
            # What it freezes must be the same for all that use it, whenever they are translated.
            caches = notes_on(dataset).setdefault("caches", {})
            plan = caches.setdefault(bool(waiting.needs_order) and _is_shuffled(plan), plan)
        if not _is_random(plan):
            self._shared[_key(dataset, waiting.needs_order, waiting.hides_errors)] = plan
        return plan

    def _cached_if_asked(self, waiting: _Waiting) -> list[Node]:
        """Its inputs. A stream is cached before the first step that a cache must not pass."""
        step = waiting.step
        is_by_element = step.method in EACH_ALONE | {"prefetch", "with_options", "skip", "take"}
        may_pass = is_by_element and all(map(is_pure, functions_in(step)))
        # Before `ignore_errors`, a bad record would end the filling.
        if self._caching is None or may_pass or waiting.hides_errors or step.method == "cache":
            return waiting.inputs
        # A later `repeat` may move below this step, and a cache in its way would change the draws.
        if is_by_element and self._survey.later[step.result].repeats:
            return waiting.inputs
        return [
            cached_if_constant(plan, self._caching, not self._survey.later[given].keeps_order)
            for plan, given in zip(waiting.inputs, step.inputs, strict=True)
        ]

    def _pairs_with_tf_datas_order(self, waiting: _Waiting) -> bool:
        """tf.data counts its passes in its own way, so no order of tfra's would keep step."""
        if len(waiting.inputs) < 2 or not self._survey.depends_on_order(waiting.step.result):
            return False
        return any(map(parts.is_reshuffled_by_tf_data, waiting.inputs))

    def _holding_the_result(self, step: Step) -> Step:
        """Hugging Face closes its table once the dataset that it has made is collected."""
        held = {
            name: function.holding(self._result)
            for name, function in step.arguments.items()
            if any(function is own for own in functions_in(step)) and function.calls_python
        }
        return step._replace(arguments=step.arguments | held)

    def _foreign(self, dataset: tf.data.Dataset) -> Node:
        step = self._survey.steps.get(dataset)
        more: dict[str, object] = {"held": self._result}
        if dataset in self._survey.reshuffled:
            more["parts"] = notes_on(dataset).setdefault("foreign parts", [])
            more["cache"] = dataset if step and step.method == "cache" else None
            more["cuts"] = tuple(map(self._plan_of_cut, self._survey.cuts_before(dataset)))
        return foreign(dataset, users_name_for(step) if step else None, more)

    def _plan_of_cut(self, cut: tf.data.Dataset) -> Node:
        """It never runs, and only tells which part of its shuffle tf.data is going to read."""
        return _Translation(Survey(cut, self._survey.counts_global_seed), cut).plan()


def _key(
    dataset: tf.data.Dataset, needs_order: str | None, hides_errors: bool
) -> tuple[tf.data.Dataset, bool, bool]:
    """Of all that the plan of a dataset with no randomness depends on."""
    return dataset, hides_errors, hides_errors and bool(needs_order)


def _is_shuffled(plan: Node) -> bool:
    """Then its order depends on whether a later step needs tf.data's."""
    return any(node.reorders for node in walk(plan))


@derived
def _is_random(node: Node) -> bool:
    if isinstance(node, Cache):
        return False
    return bool(node.random) or any(map(_is_random, node.children))
