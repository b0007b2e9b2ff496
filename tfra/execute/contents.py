"""Tells a plan's elements from all others', as strictly as it can: for `cache` on disk."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfra.compat.building import TracedMap
from tfra.compat.inspecting import operations_of
from tfra.execute.fingerprint import fingerprint
from tfra.plan.group import Group
from tfra.plan.map import Map
from tfra.plan.node import Node, walk
from tfra.plan.source import Source
from tfra.sources.digests import digest_tensors

_NAMES_OF_THIS_RUN = ("token", "shared_name")


def content_key(plan: Node) -> list[Any]:
    """JSON. Unlike the fingerprint, it changes with the files' times and the functions' code."""
    key: list[Any] = [*fingerprint(plan)]
    for node in walk(plan):
        if isinstance(node, Source):
            key.append(node.reader.state())
        elif isinstance(node, Map):
            key.append(function_digest(node.function))
        elif isinstance(node, Group):
            key.append(repr(node.collate.arguments))
    return key


def function_digest(function: TracedMap) -> str:
    return hashlib.sha256(b"\0".join(_content_of(function))).hexdigest()


def _content_of(function: TracedMap) -> Iterator[bytes]:
    for op in operations_of(function.graph):
        yield repr([op.type, op.name, [each.name for each in op.inputs]]).encode()
        for name, value in sorted(op.node_def.attr.items()):
            is_function = value.HasField("func") or len(value.list.func)
            if not (is_function or name.startswith("_") or name in _NAMES_OF_THIS_RUN):
                yield value.SerializeToString(deterministic=True)
    values = [each for each in function.captured if each.dtype not in (tf.resource, tf.variant)]
    yield digest_tensors([values, list(function.graph.variables)]).encode()
    yield from _tables(function)


def _tables(function: TracedMap) -> Iterator[bytes]:
    """A look-up may lie in a branch or a loop, so each captured resource is tried as each kind."""
    finds = (op for op in operations_of(function.graph) if op.type == "LookupTableFindV2")
    kinds = dict.fromkeys((op.inputs[1].dtype, op.outputs[0].dtype) for op in finds)
    for handle in (each for each in function.captured if each.dtype == tf.resource):
        for key_type, value_type in kinds:
            with contextlib.suppress(tf.errors.OpError):
                pairs = tf.raw_ops.LookupTableExportV2(
                    table_handle=handle, Tkeys=key_type, Tvalues=value_type
                )
                listed = (each.numpy().tolist() for each in pairs)
                yield repr(sorted(zip(*listed, strict=True))).encode()
