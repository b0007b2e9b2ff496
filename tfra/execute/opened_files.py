"""Which files a function opens, so that a cache can tell when one has changed."""

from __future__ import annotations

import tensorflow as tf

from tfra.compat.functions import Function, called_graphs
from tfra.plan.node import Node
from tfra.plan.stream import is_step

_READERS = """ReadFile CSVDataset CSVDatasetV2 FixedLengthRecordDataset FixedLengthRecordDatasetV2
    TextLineDataset TFRecordDataset TFRecordDatasetV2"""
_PLAIN_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def file_names(op: tf.Operation) -> list[tf.Tensor] | None:
    """Its inputs that name the files which it opens, or None if no inputs name them all."""
    if op.type in _READERS.split():
        return [op.inputs[0]]
    if op.type == "MatchingFiles":
        return None
    names = []
    for graph in called_graphs(op):
        if op.type in _PLAIN_CALLS:
            arguments = [tensor.name for tensor in graph.inputs]
        else:
            arguments = []
        for inner_names in map(file_names, graph.get_operations()):
            if inner_names is None or any(name.name not in arguments for name in inner_names):
                return None
            names += [op.inputs[arguments.index(name.name)] for name in inner_names]
    return names


def opens_no_files(function: Function) -> bool:
    return all(file_names(op) == [] for op in function.graph.get_operations())


def can_list_its_files(node: Node) -> bool:
    """Its function takes one element, so a map in its place can give the names."""
    return node.treats_each_alone or is_step(node, "flat_map", "interleave")
