"""The one rule: tfra uses its own randomness only if every later step is known to ignore order.

Everywhere else it gives what tf.data gives.
"""

from __future__ import annotations

import tensorflow as tf

from tfra.compat.functions import Function, operations_of
from tfra.compat.steps import Step

EACH_ALONE = {"map", "filter", "flat_map", "interleave", "unbatch", "ignore_errors"}
ALL_ELEMENTS = {"shuffle", "shuffle_and_repeat", "repeat", "concatenate", "cache", "prefetch"}
ALL_ELEMENTS |= {"with_options", "assert_cardinality"}
BATCHES = {"batch", "padded_batch", "ragged_batch", "sparse_batch", "rebatch", "map_and_batch"}

_IGNORE_ORDER = EACH_ALONE | ALL_ELEMENTS | BATCHES | {"shard"}
_ONLY_BATCH = {"BatchDatasetV2", "PaddedBatchDatasetV2", "ParallelBatchDataset", "MapDataset"}
_ONLY_BATCH |= {"DenseToSparseBatchDataset", "ParallelMapDatasetV2", "OptionsDataset"}


def ignores_order(step: Step) -> bool:
    """Whether it gives the same records for any order of its inputs, if it keeps no state."""
    if step.method == "group_by_window":
        ops = operations_of(step.arguments["reduce_func"].graph)
        return all(op.type in _ONLY_BATCH for op in ops if "Dataset" in op.type)
    if step.method == "choose_from_datasets":
        return step.arguments["samples"] and _uses_up_its_inputs(step)
    return step.method in _IGNORE_ORDER


def _uses_up_its_inputs(sample: Step) -> bool:
    are_endless = (dataset.cardinality() == -1 for dataset in sample.inputs[1:])
    return not sample.arguments["stop_on_empty_dataset"] or all(are_endless)


def functions_in(step: Step) -> list[Function]:
    return [value for value in step.arguments.values() if isinstance(value, Function)]


def captured_by(step: Step) -> list[tf.Tensor]:
    return [tensor for function in functions_in(step) for tensor in function.captured]
