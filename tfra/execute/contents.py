"""Tells a plan's elements from all others', as strictly as it can: for `cache` on disk."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import inspect
import os
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.common.specs import is_fixed
from tfra.common.types import Json, Nest
from tfra.compat import functions
from tfra.compat.building import local_variable
from tfra.compat.functions import Function, operations_called_by, operations_of
from tfra.execute.costs import never_fails
from tfra.execute.direct import rows_at
from tfra.execute.effects import changed_resources, changes_state
from tfra.execute.fingerprint import exact_fingerprint
from tfra.execute.narrowing import tensors_of
from tfra.execute.opened_files import can_list_its_files, file_names
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import Group
from tfra.plan.epochs import AtEpoch
from tfra.plan.map import Map
from tfra.plan.node import Node, derived, rebuilt, walk
from tfra.plan.select import select
from tfra.plan.source import Source
from tfra.plan.stream import Stream, functions_in_plan
from tfra.sources.digests import digest_tensors

Run = Callable[[Node], tf.data.Dataset]

_SAMPLED = 8


def content_key(plan: Node) -> list[Json]:
    """Unlike the fingerprint, it changes with the files' times and the functions' code."""
    key: list[Json] = [*exact_fingerprint(plan), captured_state(plan)]
    for node in walk(plan):
        key += map(_code_digest, node.functions)
        if isinstance(node, Source):
            key.append(node.reader.state())
        elif isinstance(node, Group):
            key.append(repr(node.collate.arguments))
        elif isinstance(node, Stream):
            key.append(digest_tensors(list(filter(tf.is_tensor, tf.nest.flatten(node.arguments)))))
    return key


def captured_state(plan: Node) -> list[str]:
    """Of the tensors, variables and tables that its functions use, and do not change."""
    changed = _changed_resources(plan)
    digests = []
    for function in functions_in_plan(plan):
        unchanged = [tensor for tensor in function.captured if id(tensor) not in changed]
        digests.append(digest_tensors([_value_of(tensor, function) for tensor in unchanged]))
    return digests


@derived
def _changed_resources(node: Node) -> frozenset[int]:
    own = (id(handle) for function in node.functions for handle in changed_resources(function))
    return frozenset(own).union(*map(_changed_resources, node.children))


def with_variables_copied(plan: Node) -> Node:
    """So that what it computes later still belongs to the state that it has now."""

    def copy_of(tensor: tf.Tensor) -> tf.Tensor:
        if tensor.dtype != tf.resource or id(tensor) in _changed_resources(plan):
            return tensor
        value = functions.variable_value(tensor)
        if value is None:
            return tensor
        return local_variable(value).handle

    def copied(argument: Any) -> Any:
        if isinstance(argument, Function) and argument.captures_resources:
            return argument.with_captured(list(map(copy_of, argument.captured)))
        return argument

    def with_copies(node: Node) -> Node:
        if isinstance(node, Map):
            return dataclasses.replace(node, function=copied(node.function))
        if isinstance(node, Stream):
            arguments = {name: copied(argument) for name, argument in node.arguments.items()}
            return dataclasses.replace(node, arguments=arguments)
        return node

    return rebuilt(plan, with_copies)


def observed(plan: Node, run: Run) -> list[Json]:
    """What no hash of the steps can see: the files that they open, and a sample of the elements."""
    if any(map(changes_state, functions_in_plan(plan))):
        return ["A look would move its state"]
    stamps = [stamp_of(names) for names in files_opened(plan, run)]
    sample = plan
    if plan.length:
        positions = np.unique(np.linspace(0, plan.length - 1, _SAMPLED).astype(int))
        sample = select(AtEpoch(plan, 0), positions)
    elements = run(sample).take(_SAMPLED).ignore_errors()
    first = [digest_tensors(tf.nest.flatten(element)) for element in elements]
    second = [digest_tensors(tf.nest.flatten(element)) for element in elements]
    return [stamps, first if first == second else "Python draws random numbers"]


def files_opened(plan: Node, run: Run) -> list[np.ndarray]:
    """For each op of its functions that opens files, their names."""
    return [
        _all_names(names, run)
        for node in walk(plan)
        if can_list_its_files(node)
        for function in node.functions
        for names in _names_opened(node, function, run)
    ]


def _names_opened(node: Node, function: Function, run: Run) -> Iterator[Node]:
    """A plan for each string that names files which an op opens, or may open."""
    for op in function.graph.get_operations():
        if known := file_names(op):
            yield from (tensors_of(node, function, [name]) for name in known)
        elif _may_open_files(op):
            strings = [tensor for tensor in op.inputs if tensor.dtype == tf.string]
            for string in strings:
                names = tensors_of(node, function, [string])
                if _names_a_file(names, run):
                    yield names


def _may_open_files(op: tf.Operation) -> bool:
    kinds = {inner.type for inner in (op, *operations_called_by(op))}
    return any(kind == "ReadFile" or "PyFunc" in kind for kind in kinds)


def _names_a_file(names: Node, run: Run) -> bool:
    """By its first element."""
    first = next(run(names).ignore_errors().as_numpy_iterator(), ())
    return any(map(os.path.isfile, np.ravel(np.array(tf.nest.flatten(first), object))))


def _all_names(names: Node, run: Run) -> np.ndarray:
    if names.length and never_fails(names) and is_fixed(names.spec):  # Then no graph is needed.
        (rows,) = rows_at(names, Request.at(np.arange(names.length)), Arithmetic(peeking=True))
        return rows.ravel()
    elements = run(names).ignore_errors()
    flat = elements.map(lambda *name: tf.reshape(tf.nest.flatten(name)[0], [-1])).unbatch()
    return np.concatenate([np.empty(0, object), *flat.batch(4096).as_numpy_iterator()])


def stamp_of(names: np.ndarray) -> str:
    """It changes with any of the files."""
    digest = hashlib.sha256()
    for name in names:
        with contextlib.suppress(OSError, ValueError, tf.errors.OpError):
            digest.update(repr(_size_and_times(name)).encode())
    return digest.hexdigest()


def _size_and_times(name: bytes) -> list[int]:
    if b"://" in name:  # TensorFlow's ops read it, so TensorFlow can reach it.
        remote = tf.io.gfile.stat(name)
        return [remote.length, remote.mtime_nsec]
    status = os.stat(name)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _code_digest(function: Function) -> str:
    digest = hashlib.sha256()
    graphs = {function.graph: 0}
    for op in operations_of(function.graph):
        called = [graphs.setdefault(graph, len(graphs)) for graph in functions.called_graphs(op)]
        outputs = [n for n, output in enumerate(op.graph.outputs) if output.op is op]
        inputs = [tensor.name for tensor in op.inputs]
        digest.update(repr([op.type, op.name, inputs, called, outputs]).encode())
        for _, value in sorted(functions.unnamed_attributes(op).items()):
            digest.update(value.SerializeToString(deterministic=True))
        if "PyFunc" in op.type:
            digest.update(repr(_python_content(functions.python_function(op), set())).encode())
    return digest.hexdigest()


def _python_content(value: Any, seen: set[int]) -> object:
    """Its code and constants, and those of the functions of its own module that it calls."""
    if isinstance(value, (np.ndarray, np.generic)):
        return digest_tensors(value)
    if value is None or isinstance(value, (str, bytes, int, float)):
        return value
    if id(value) in seen:
        return None
    seen.add(id(value))
    parts: Sequence[object] = ()
    if type(value) in (tuple, list):
        parts = value
    elif type(value) is dict:
        parts = [part for item in value.items() for part in item]
    elif isinstance(value, types.CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif inspect.isfunction(function := getattr(value, "__func__", inspect.unwrap(value))):
        parts = _parts_of_function(function)
    return [_python_content(part, seen) for part in parts]


def _parts_of_function(function: types.FunctionType) -> list[object]:
    used = inspect.getclosurevars(function)
    module = function.__module__
    own = [item for item in used.globals.values() if getattr(item, "__module__", module) == module]
    return [function.__code__, function.__defaults__, *used.nonlocals.values(), *own]


def _value_of(tensor: tf.Tensor, function: Function) -> Nest:
    if tensor.dtype == tf.variant:
        return None
    if tensor.dtype != tf.resource:
        return tensor
    value = functions.variable_value(tensor)
    if value is not None:
        return value
    return list(_table_contents(tensor, function))


def _table_contents(handle: tf.Tensor, function: Function) -> Iterator[np.ndarray]:
    """A look-up may lie in a branch or a loop, so the resource is tried as each kind of table."""
    finds = (op for op in operations_of(function.graph) if op.type == "LookupTableFindV2")
    kinds = dict.fromkeys((find.inputs[1].dtype, find.outputs[0].dtype) for find in finds)
    for key_type, value_type in kinds:
        with contextlib.suppress(tf.errors.OpError):
            keys, values = tf.raw_ops.LookupTableExportV2(
                table_handle=handle, Tkeys=key_type, Tvalues=value_type
            )
            order = keys.numpy().argsort(axis=0)
            yield from (keys.numpy()[order], values.numpy()[order])
