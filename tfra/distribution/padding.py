"""Whether two batches of different widths can be joined without inventing a value."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfra.common.specs import is_fixed
from tfra.compat.building import unbatched_spec
from tfra.compat.functions import Function, named_inputs
from tfra.plan.batch import Batch, Group
from tfra.plan.map import Map
from tfra.plan.node import Node, derived
from tfra.plan.stream import Stream, is_step
from tfra.translate.inner import through_identities

_KEEP_BATCHES = {"concatenate", "filter", "ignore_errors", "repeat", "shard", "shuffle"}
_KEEP_BATCHES |= {"assert_cardinality", "skip", "take", "take_while"}


def can_be_joined(batches: Node) -> bool:
    return is_fixed(unbatched_spec(batches.spec)) or is_padded_with_zeros(batches)


@derived
def is_padded_with_zeros(node: Node) -> bool:
    """Whether its user has padded its batches with zeros, and has not changed them since."""
    if isinstance(node, Batch):
        return node.collate.kind == "padded_batch" and _are_zeros(node.collate.arguments[1])
    if isinstance(node, Map) or is_step(node, "map"):
        (function,) = node.functions
        return _passes_on_what_varies(function) and is_padded_with_zeros(node.children[0])
    if isinstance(node, Stream) and node.method == "padded_batch":
        return _are_zeros(node.arguments["padding_values"])
    if isinstance(node, Stream) and node.method == "group_by_window":
        return _pads_with_zeros(node.arguments["reduce_func"])
    if isinstance(node, Group) or (isinstance(node, Stream) and node.method not in _KEEP_BATCHES):
        return False
    return bool(node.children) and all(map(is_padded_with_zeros, node.children))


def _are_zeros(values: object) -> bool:
    return not any(
        value is not None and np.asarray(value).any() for value in tf.nest.flatten(values)
    )


def _passes_on_what_varies(function: Function) -> bool:
    varying = (
        result for result in function.graph.outputs if not result.shape[1:].is_fully_defined()
    )
    return all(through_identities(tensor).op.type == "Placeholder" for tensor in varying)


def _pads_with_zeros(reduce_func: Function) -> bool:
    op = through_identities(reduce_func.graph.outputs[0]).op
    if op.type != "PaddedBatchDatasetV2":
        return False
    values = list(map(tf.get_static_value, named_inputs(op)["padding_values"]))
    return all(value is not None for value in values) and _are_zeros(values)
