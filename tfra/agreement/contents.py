"""Tells a plan's elements from all others', as strictly as it can: for `cache` on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfra.agreement.fingerprint import fingerprint
from tfra.plan.group import Group
from tfra.plan.map import Map
from tfra.plan.node import Node, walk
from tfra.plan.source import Source
from tfra.sources.digests import digest_tensors
from tfra.tf_private.building import TracedMap
from tfra.tf_private.inspecting import operations_of

_NAMES_OF_THIS_RUN = ("token", "shared_name")


def content_key(plan: Node) -> list[Any]:
    """JSON. Unlike the fingerprint, it changes with the files' times and the functions' code."""
    key: list[Any] = [*fingerprint(plan)]
    for node in walk(plan):
        if isinstance(node, Source):
            key.append(node.reader.state())
        elif isinstance(node, Map):
            key.append(hashlib.sha256(b"\0".join(_content_of(node.function))).hexdigest())
        elif isinstance(node, Group):
            key.append(repr(node.collate.arguments))
    return key


def _content_of(function: TracedMap) -> Iterator[bytes]:
    for op in operations_of(function.graph):
        yield repr([op.type, op.name, [each.name for each in op.inputs]]).encode()
        for name, value in sorted(op.node_def.attr.items()):
            is_function = value.HasField("func") or len(value.list.func)
            if not (is_function or name.startswith("_") or name in _NAMES_OF_THIS_RUN):
                yield value.SerializeToString(deterministic=True)
    values = [each for each in function.captured if each.dtype not in (tf.resource, tf.variant)]
    yield digest_tensors([values, list(function.graph.variables)]).encode()
    for table, find in _tables(function):
        types = {"Tkeys": find.inputs[1].dtype, "Tvalues": find.outputs[0].dtype}
        keys, found = tf.raw_ops.LookupTableExportV2(table_handle=table, **types)
        yield repr(sorted(zip(keys.numpy().tolist(), found.numpy().tolist(), strict=True))).encode()


def _tables(function: TracedMap) -> Iterator[tuple[tf.Tensor, tf.Operation]]:
    for outside, inside in function.graph.captures:
        users = inside.consumers() if inside.dtype == tf.resource else ()
        yield from ((outside, op) for op in users if op.type == "LookupTableFindV2")
