"""Finds the random draws that may decide which records come, and so keep tf.data's values.

Each tensor of an element is traced back to the steps whose draws it depends on.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import tensorflow as tf

from tfra.compat.building import flat_arguments
from tfra.compat.functions import Function, called_graphs, operations_of
from tfra.compat.steps import Step
from tfra.execute import effects
from tfra.translate.inner import opens_files
from tfra.translate.order import ALL_ELEMENTS, BATCHES, functions_in, ignores_order

Steps = Mapping[tf.data.Dataset, Step]
SeedList = tuple[Hashable, ...]
DrawnBy = frozenset[tf.data.Dataset]
"""The steps that have drawn what a tensor depends on, and the caches that have frozen that."""

_NONE: DrawnBy = frozenset()
_PASS_VALUES_ON = ALL_ELEMENTS | BATCHES | {"ignore_errors", "shard", "skip", "take", "window"}
_KEEP_NUMBERS = {"map", "prefetch", "with_options", "assert_cardinality", "zip"}
_MAY_KEEP_NUMBERS = {"filter", "ignore_errors", "repeat", "take", "take_while"}
_KEEPS_ALL = re.compile(
    r"(Batch|CSV|FixedLengthRecord|FlatMap|Map|Options|PaddedBatch|ParallelMap|Prefetch|Range"
    r"|Repeat|Shuffle|Tensor|TensorSlice|TextLine|TFRecord|Unbatch)Dataset(V\d)?"
)
_DIVISIONS = {"Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"}


def deciding_steps(steps: Steps) -> set[tf.data.Dataset]:
    """Those whose draws, or whose frozen draws, reach a `filter` or its kin. Inputs come first."""
    origins: dict[tf.data.Dataset, list[DrawnBy]] = {}
    deciding: set[tf.data.Dataset] = set()
    batched: set[tf.data.Dataset] = set()
    hides_errors = any(step.method == "ignore_errors" for step in steps.values())
    for dataset, step in steps.items():
        if step.method in BATCHES or (step.method != "unbatch" and batched & set(step.inputs)):
            batched.add(dataset)
        inputs = [origins.get(given) or [_NONE] * _width(given) for given in step.inputs]
        is_reached = any(any(tensors) for tensors in inputs)
        if is_reached or _draws_of(step):
            origins[dataset], decisive = _traced(step, inputs)
            deciding |= decisive
            if step.method == "map":
                deciding |= _dropping_in_a_map(step, inputs[0], dataset in batched, hides_errors)
    return deciding


def seeded_steps(steps: Steps, counts_global_seed: bool) -> dict[tf.data.Dataset, set[Hashable]]:
    """Those that draw from a seed, with the seeds that were given to their draws."""
    found = {}
    for dataset, step in steps.items():
        draws = _draws_of(step)
        given = set(map(effects.seed_of_draw, draws)) - {None}
        has_any = any(draw.resources or any(effects.seeds_of(draw.op)) for draw in draws)
        if given or (has_any and counts_global_seed):
            found[dataset] = given
    return found


def paired_by_count(steps: Steps, counts_global_seed: bool) -> set[tf.data.Dataset]:
    """Steps that make the same draws, with a step such as `filter` or `repeat` between them.

    In tf.data their n-th elements agree, as an image does with its mask. Draws by position do not.
    """
    groups: dict[Hashable, dict[tf.data.Dataset, _Path]] = collections.defaultdict(dict)
    for dataset, path in _paths_to_the_result(steps).items():
        for draw in _draws_of(steps[dataset]):
            seed = effects.seed_of_draw(draw)
            if seed is None and counts_global_seed:
                seed = effects.automatic_seed_of(draw.op)
            if seed is not None:
                groups[seed, path.moves][dataset] = path
    differing = (group for group in groups.values() if len(set(group.values())) > 1)
    return {dataset for group in differing for dataset in group}


class _Path(NamedTuple):
    """The steps from one to the result, each kind as a hash."""

    moves: int = 0  # Those that may give an element another number.
    ends: int = 0  # Those that drop or repeat elements, and may leave all numbers as they are.


def _paths_to_the_result(steps: Steps) -> dict[tf.data.Dataset, _Path]:
    paths: dict[tf.data.Dataset, _Path] = {}
    for dataset, step in reversed(list(steps.items())):
        moves, ends = paths.setdefault(dataset, _Path())
        if step.method in _MAY_KEEP_NUMBERS:
            ends = hash((ends, step.method))
        elif step.method not in _KEEP_NUMBERS:
            moves = hash((moves, step.method))
        for given in step.inputs:
            if given in steps:
                paths.setdefault(given, _Path(moves, ends))
    return paths


def move_records(step: Step) -> bool:
    """Whether its function's draws can change which record stands at a position."""
    kinds = {op.type for function in functions_in(step) for op in operations_of(function.graph)}
    return "predicate" in step.arguments or any(kind.startswith("Shuffle") for kind in kinds)


def seeds_of_shuffles(functions: list[Function]) -> tuple[SeedList, SeedList]:
    """Of those that the functions make: all that may pick records, and all that only order them."""
    ops = [op for function in functions for op in operations_of(function.graph)]
    seeds = (effects.seeds_of(op) for op in ops if effects.is_random_dataset(op))
    given = tuple(pair for pair in seeds if any(pair))
    kinds = {op.type for op in ops if "Dataset" in op.type}
    if all(map(_KEEPS_ALL.fullmatch, kinds)):
        return (), given
    return given, ()


def seeds_in(step: Step) -> SeedList:
    """Of all its draws, in order."""
    return tuple(
        effects.seed_of_draw(draw) if draw.resources else effects.seeds_of(draw.op)
        for draw in _draws_of(step)
    )


class _Traced(NamedTuple):
    tensors: list[DrawnBy]  # of each tensor of a step's result
    decisive: DrawnBy = _NONE  # those that decide how many elements it has


def _traced(step: Step, inputs: list[list[DrawnBy]]) -> _Traced:
    method = step.method
    tensors = [origin for given in inputs for origin in given]
    if method in ("map", "map_and_batch"):
        return _Traced(_through(step, step.arguments["map_func"], tensors))
    if method in ("filter", "take_while"):
        return _Traced(tensors, _through(step, step.arguments["predicate"], tensors)[0])
    if method == "zip":
        return _Traced(tensors)
    if method == "cache":
        return _Traced([origin | {step.result} if origin else origin for origin in tensors])
    if method == "unbatch":  # Any one tensor tells the number of rows.
        draws_its_rows = all(tensors) and not _has_fixed_rows(step)
        return _Traced(tensors, _NONE.union(*tensors) if draws_its_rows else _NONE)
    if method == "choose_from_datasets":
        (choices,), *datasets = inputs
        return _Traced(_merged(datasets), choices)
    if method in _PASS_VALUES_ON:
        return _Traced(_merged(inputs))
    return _traced_as_a_whole(step, _NONE.union(*tensors))


def _merged(inputs: list[list[DrawnBy]]) -> list[DrawnBy]:
    return [_NONE.union(*same_tensor) for same_tensor in zip(*inputs, strict=True)]


def _traced_as_a_whole(step: Step, given: DrawnBy) -> _Traced:
    """Each tensor of its result may depend on all that it is `given`, and on its own draws."""
    everything = given | {step.result} if _draws_of(step) else given
    tensors = [everything] * _width(step.result)
    if step.method == "group_by_window" and ignores_order(step):
        return _Traced(tensors)
    if "map_func" in step.arguments and _only_maps_records(step.arguments["map_func"]):
        return _Traced(tensors, given)
    return _Traced(tensors, everything)


def _dropping_in_a_map(
    step: Step, arguments: list[DrawnBy], is_batched: bool, hides_errors: bool
) -> DrawnBy:
    """The origins of a mask over a batch's rows, and of a failure that `ignore_errors` hides."""
    origins = _origins_of_ops(step, step.arguments["map_func"], arguments)
    found = _NONE
    for op in step.arguments["map_func"].graph.get_operations():
        if is_batched and op.type == "Where" and op.inputs[0].shape.rank == 1:
            found |= origins[op]
        elif hides_errors and op.type in _DIVISIONS and op.inputs[1].dtype.is_integer:
            found |= origins[op.inputs[1].op]
        elif hides_errors and _asserts(op):
            found |= origins[op.inputs[0].op]
    return found


def _asserts(op: tf.Operation) -> bool:
    """`tf.Assert` puts its op into a branch."""
    if op.type != "If":
        return op.type == "Assert"
    branches = called_graphs(op)
    return any(inner.type == "Assert" for graph in branches for inner in graph.get_operations())


def _through(step: Step, function: Function, arguments: list[DrawnBy]) -> list[DrawnBy]:
    """The origins of each of its results."""
    origins = _origins_of_ops(step, function, arguments)
    return [origins[tensor.op] for tensor in function.graph.outputs]


def _origins_of_ops(
    step: Step, function: Function, arguments: list[DrawnBy]
) -> dict[tf.Operation, DrawnBy]:
    graph = function.graph
    origins = {tensor.op: given for tensor, given in zip(graph.inputs, arguments, strict=False)}
    for operation in effects.own_operations(function):
        op = operation.op
        found = origins.get(op, _NONE).union(*(origins[tensor.op] for tensor in op.inputs))
        if any(map(effects.draws, effects.with_those_it_calls(operation))):
            found |= {step.result}
        origins[op] = found
    return origins


def _draws_of(step: Step) -> list[effects.Operation]:
    return [draw for function in functions_in(step) for draw in effects.draws_in(function)]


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
