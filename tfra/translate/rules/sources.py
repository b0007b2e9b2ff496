"""The rules for the steps that have no input."""

from __future__ import annotations

from tfra.common.limits import MAX_LENGTH
from tfra.common.specs import is_plain, map_tensors
from tfra.compat.steps import Step
from tfra.plan.node import Node
from tfra.plan.source import Source
from tfra.sources.memory import MemoryReader, RangeReader
from tfra.translate import readers
from tfra.translate.rules.context import Context


def from_tensor_slices(step: Step, context: Context) -> Node:
    return Source(MemoryReader(step.arguments["tensors"]))


def from_tensors(step: Step, context: Context) -> Node | None:
    if not is_plain(step.result.element_spec):
        return None
    return Source(MemoryReader(map_tensors(lambda leaf: leaf[None], step.arguments["tensors"])))


def numbers(step: Step, context: Context) -> Node:
    given = range(step.arguments["start"], step.arguments["stop"], step.arguments["step"])
    # `enumerate` counts up to the largest integer, even from below zero.
    return Source(RangeReader(given[:MAX_LENGTH], step.result.element_spec.dtype))


def csv(step: Step, context: Context) -> Node | None:
    try:
        return readers.csv_records(step.arguments)
    except readers.UnreadableError:
        return None
