"""Finds the random draws that may decide which records come, and so keep tf.data's values.

Each tensor of an element is traced back to the steps whose draws it depends on.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import tensorflow as tf

from tfra.compat.building import flat_arguments
from tfra.compat.functions import Function, operations_of
from tfra.compat.steps import Step
from tfra.execute import effects
from tfra.translate.inner import opens_files
from tfra.translate.order import ALL_ELEMENTS, BATCHES, functions_in, ignores_order

Steps = Mapping[tf.data.Dataset, Step]
Origins = frozenset[tf.data.Dataset]
"""The steps that have drawn what a tensor depends on, and the caches that have frozen that."""

_NONE: Origins = frozenset()
_PASS_VALUES_ON = ALL_ELEMENTS | BATCHES | {"ignore_errors", "shard", "skip", "take", "window"}


def deciding_steps(steps: Steps) -> set[tf.data.Dataset]:
    """Those whose draws, or whose frozen draws, reach a `filter` or its kin. Inputs come first."""
    origins: dict[tf.data.Dataset, list[Origins]] = {}
    deciding: set[tf.data.Dataset] = set()
    for dataset, step in steps.items():
        inputs = [origins.get(given) or [_NONE] * _width(given) for given in step.inputs]
        is_reached = any(any(tensors) for tensors in inputs)
        if is_reached or any(map(_draws, functions_in(step))):
            origins[dataset], decisive = _traced(step, inputs)
            deciding |= decisive
    return deciding


def seeded_steps(steps: Steps, counts_global_seed: bool) -> dict[tf.data.Dataset, set[Hashable]]:
    """Those that draw from a seed, with the seeds that were given to their draws."""
    found = {}
    for dataset, step in steps.items():
        ops = [one for f in functions_in(step) for one in effects.operations(f)]
        drawing = list(filter(effects.draws, ops))
        given = set(map(effects.seed_of_draw, drawing)) - {None}
        has_any = any(one.resources or any(effects.seeds_of(one.op)) for one in drawing)
        if given or (has_any and counts_global_seed):
            found[dataset] = given
    return found


def _traced(step: Step, inputs: list[list[Origins]]) -> tuple[list[Origins], Origins]:
    """The origins of each tensor of its result, and those that decide how many elements it has."""
    method, width = step.method, _width(step.result)
    tensors = [origin for given in inputs for origin in given]
    everything = _NONE.union(*tensors)
    if method in ("map", "map_and_batch"):
        return _through(step, step.arguments["map_func"], tensors), _NONE
    if method in ("filter", "take_while"):
        return tensors, _through(step, step.arguments["predicate"], tensors)[0]
    if method == "zip":
        return tensors, _NONE
    if method == "cache":
        return [origin | {step.result} if origin else origin for origin in tensors], _NONE
    if method == "unbatch":  # Any one tensor tells the number of rows.
        return tensors, everything if all(tensors) and not _has_fixed_rows(step) else _NONE
    if method == "choose_from_datasets":
        return [_NONE.union(*same) for same in zip(*inputs[1:], strict=True)], inputs[0][0]
    if method in _PASS_VALUES_ON:
        return [_NONE.union(*same) for same in zip(*inputs, strict=True)], _NONE
    own = frozenset({step.result}) if any(map(_draws, functions_in(step))) else _NONE
    if method == "group_by_window" and ignores_order(step):
        return [everything | own] * width, _NONE
    if "map_func" in step.arguments and _only_maps_records(step.arguments["map_func"]):
        return [everything | own] * width, everything
    return [everything | own] * width, everything | own


def _through(step: Step, function: Function, arguments: list[Origins]) -> list[Origins]:
    """The origins of each of its results."""
    graph = function.graph
    origins = {tensor.op: given for tensor, given in zip(graph.inputs, arguments, strict=False)}
    for operation in effects.own_operations(function):
        op = operation.op
        found = origins.get(op, _NONE).union(*(origins[tensor.op] for tensor in op.inputs))
        if any(map(effects.draws, effects.with_those_it_calls(operation))):
            found |= {step.result}
        origins[op] = found
    return [origins[tensor.op] for tensor in graph.outputs]


def _draws(function: Function) -> bool:
    return any(map(effects.draws, effects.operations(function)))


def _only_maps_records(function: Function) -> bool:
    """Whether it opens files, and draws only in maps over their records, which all come."""
    kinds = {op.type for op in operations_of(function.graph) if "Dataset" in op.type}
    allowed = {"MapDataset", "ParallelMapDatasetV2", "PrefetchDataset", "SkipDataset"}
    reading = {"FlatMapDataset", "OptionsDataset", "TensorSliceDataset"}
    others = kinds - allowed - reading
    return (
        opens_files(function)
        and all(kind.startswith(("CSV", "FixedLength", "TextLine", "TFRecord")) for kind in others)
        and not any(map(effects.draws, effects.own_operations(function)))
    )


def _has_fixed_rows(unbatch: Step) -> bool:
    shapes = (
        getattr(leaf, "shape", None) for leaf in tf.nest.flatten(unbatch.inputs[0].element_spec)
    )
    return any(shape is not None and shape.rank and shape[0] is not None for shape in shapes)


def _width(dataset: tf.data.Dataset) -> int:
    return len(flat_arguments(dataset.element_spec)["output_types"])
