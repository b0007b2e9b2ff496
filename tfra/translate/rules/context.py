"""What a rule knows of the rest of the pipeline, and what a step is if no rule can do better."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfra.compat.steps import Step, notes_on
from tfra.execute.seeding import Seeder
from tfra.plan.hints import WithOptions
from tfra.plan.map import Map
from tfra.plan.node import Node, derived
from tfra.plan.source import Source
from tfra.plan.stream import FOREIGN, Stream
from tfra.sources.csv import CsvReader
from tfra.translate import draws
from tfra.translate.order import functions_in
from tfra.translate.planned import DATASET_OF_VARIANT


@dataclass(frozen=True)
class Context:
    """What a rule has to know of the rest of the pipeline."""

    needs_order: str | None  # the name of the next step that depends on order, if there is one
    hides_errors: bool  # An `ignore_errors` comes later.
    way: int  # Of the ways by which the result reaches the step, this one's number.
    ways: int
    in_order: bool  # Its function has state.
    keeps_draws: bool  # Its random ops stay tf.data's.
    counts_global_seed: bool


def foreign(dataset: tf.data.Dataset, name: str | None, more: Mapping[str, Any]) -> Node:
    arguments = {"dataset": dataset, "name": name or type(dataset).__name__.strip("_"), **more}
    stream = Stream(FOREIGN, (), arguments, dataset.element_spec, int(dataset.cardinality()))
    return WithOptions(stream, dataset.options())


def as_stream(step: Step, context: Context, *inputs: Node) -> Stream:
    """tf.data's own method, over a pass of each input."""
    arguments = dict(step.arguments)
    arguments.pop("samples", None)
    if context.in_order:
        arguments.pop("num_parallel_calls", None)
        arguments.pop("attributes", None)

    seeder = Seeder(inputs[0], counts_global_seed=context.counts_global_seed)
    captures = {}
    for name in arguments.keys() & {"map_func", "predicate"}:
        if not context.keeps_draws:
            arguments[name] = seeder.seeded(arguments[name])
        for place, tensor in enumerate(arguments[name].captured):
            if (used := DATASET_OF_VARIANT.get(tensor)) is not None:
                captures[place] = len(inputs)
                inputs = (*inputs, used._plan)
    if seeder.draws and draws.move_records(step):
        seeder.draws[0].parts = notes_on(step.result).setdefault("parts", [])

    picking, ordering = draws.seeds_of_shuffles(functions_in(step._replace(arguments=arguments)))
    if context.keeps_draws:
        picking += draws.seeds_in(step)
    return Stream(
        step.method,
        inputs,
        arguments,
        step.result.element_spec,
        int(step.result.cardinality()),
        draws=seeder.draws,
        captures=captures,
        in_order=context.in_order,
        inner_seeds=picking,
        inner_orders=ordering,
    )


def has_positions(plan: Node, context: Context) -> bool:
    """In tf.data, an element that fails has no position, so all later ones move up."""
    return not plan.is_stream and not (context.hides_errors and _may_fail(plan))


@derived
def _may_fail(node: Node) -> bool:
    is_parsed = isinstance(node, Source) and isinstance(node.reader, CsvReader)
    return is_parsed or isinstance(node, Map) or any(map(_may_fail, node.children))
