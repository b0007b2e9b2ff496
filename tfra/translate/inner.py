"""The datasets that a function of `flat_map` or `interleave` makes, for all its names at once.

The function's graph is read from its result back to the ops that open a file.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.common.limits import MAX_LENGTH
from tfra.common.lookup import Lookup
from tfra.common.specs import is_plain
from tfra.common.types import Leaf
from tfra.compat.functions import (
    Function,
    called_graphs,
    flat_tensors,
    is_handle,
    named_inputs,
    needed_ops,
    operations_of,
    replay,
)
from tfra.plan.interleave import Runs
from tfra.plan.node import Node
from tfra.plan.source import Source
from tfra.sources.memory import MemoryReader, RangeReader
from tfra.translate.readers import UnreadableError, opener, stock_source

OPENED = "tfra_sources"  # a graph's collection
READERS = ("CSVDataset", "FixedLengthRecordDataset", "TextLineDataset", "TFRecordDataset")
_PASSES_ON = ("Identity", "OptionsDataset", "PrefetchDataset", "RewriteDataset")
NO_END = MAX_LENGTH // 2


class OpenedSource(NamedTuple):
    """A source of tfra's that a function has made. Its graph lists them under `OPENED`."""

    op: tf.Operation  # which gives the dataset
    source: Source
    held: object  # what the dataset needs to stay alive


class _Inner(NamedTuple):
    """The datasets that the function makes, one for each name."""

    lengths: np.ndarray
    sources: Callable[[np.ndarray, np.ndarray], list[Node]]
    """To be zipped, with so many elements of each dataset, from so many in."""
    tensors: Callable[[list[tf.Tensor]], list[tf.Tensor]] | None = None
    """An element, from the tensors of those. None if it is just those."""
    width: int = 1  # how many tensors those have

    def element(self, stored: list[tf.Tensor]) -> list[tf.Tensor]:
        return self.tensors(stored) if self.tensors else stored


def constant_in(function: Function, op_number: int) -> np.ndarray:
    """The first input of one of its ops."""
    graph = function.graph
    scope = Scope(graph, [None] * (len(graph.inputs) - len(function.captured)), function.captured)
    return scope.shared(graph.get_operations()[op_number].inputs[0])


def opens_files(function: Function) -> bool:
    if function.graph.get_collection(OPENED):
        return True
    return any(op.type.startswith(READERS) for op in operations_of(function.graph))


def starts_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], lengths.cumsum()])


def through_identities(tensor: tf.Tensor) -> tf.Tensor:
    opened = [source.op for source in tensor.graph.get_collection(OPENED)]
    while tensor.op.type in _PASSES_ON and tensor.op not in opened:
        tensor = tensor.op.inputs[0]
    return tensor


class Scope:
    """A function's graph, with the value of each argument for every name, and what it captures."""

    def __init__(self, graph: tf.Graph, arguments: Sequence[Any], captured: Sequence[Any]) -> None:
        """A captured value that is NumPy's has a row for every name too."""
        self._graph = graph
        self._inputs = [*arguments, *captured]
        self._count = len(arguments[0]) if arguments and arguments[0] is not None else 1

    # Values

    def _varying(self, tensor: tf.Tensor) -> list[int]:
        """The inputs that it depends on, of those that differ from name to name."""
        ops = set(needed_ops(self._graph, [tensor]))
        if any(op.op_def.is_stateful and "LookupTable" not in op.type for op in ops):
            raise UnreadableError
        used = (n for n, tensor in enumerate(self._graph.inputs) if tensor.op in ops)
        return [n for n in used if not tf.is_tensor(self._inputs[n])]

    def _computed(self, tensor: tf.Tensor, given: Mapping[int, tf.Tensor]) -> tf.Tensor:
        inputs = [given.get(n, fed) for n, fed in enumerate(self._inputs)]
        return replay(self._graph, inputs, [tensor])[0]

    def _given_for(self, placeholder: tf.Tensor) -> tf.Tensor | np.ndarray:
        names = [tensor.name for tensor in self._graph.inputs]
        return self._inputs[names.index(placeholder.name)]

    def by_name(self, tensor: tf.Tensor) -> np.ndarray:
        used = self._varying(tensor)
        if not used:
            return np.stack([self.shared(tensor)] * self._count)
        with tf.init_scope():
            rows = tf.data.Dataset.from_tensor_slices(tuple(self._inputs[n] for n in used))
            function = Function.own(
                lambda row: self._computed(tensor, dict(zip(used, row, strict=True))),
                rows.element_spec,
            )
            try:
                values = function.apply(rows, None, inline=True)
                return values.batch(self._count).get_single_element().numpy()
            except tf.errors.OpError:  # as when the shapes differ
                raise UnreadableError from None

    def shared(self, tensor: tf.Tensor) -> np.ndarray:
        """The one value that it has for all names."""
        if self._varying(tensor):
            values = self.by_name(tensor)
            if (values != values[:1]).any():
                raise UnreadableError
            return np.asarray(values[0], values.dtype)
        with tf.init_scope():
            value = tf.get_static_value(tensor)
            if tensor.op.type == "Placeholder":
                value = self._given_for(tensor)
            if value is None:
                value = tf.function(lambda: self._computed(tensor, {}), autograph=False)()
            return np.asarray(value, tensor.dtype.as_numpy_dtype)

    def names(self, tensor: tf.Tensor) -> np.ndarray:
        values = self.by_name(tensor)
        if values.size != self._count:
            raise UnreadableError
        return values.reshape(-1)

    def _captured(self, tensor: tf.Tensor) -> tf.Tensor | np.ndarray:
        """As an inner function's `Scope` takes it."""
        if self._varying(tensor):
            return self.by_name(tensor)
        if (source := through_identities(tensor)).op.type == "Placeholder":
            return self._given_for(source)
        if is_handle(tensor):
            raise UnreadableError
        return tf.constant(self.shared(tensor), tensor.dtype)

    # Datasets

    def dataset(self, tensor: tf.Tensor) -> _Inner:
        op = through_identities(tensor).op
        for opened in self._graph.get_collection(OPENED):
            if opened.op is op:
                return _whole(opened.source)
        rules = {
            **dict.fromkeys(READERS, self._file),
            "FlatMapDataset": self._one_file,
            "MapDataset": self._mapped,
            "RangeDataset": self._range,
            "RepeatDataset": self._constant,
            "ScanDataset": self._counter,
            "SkipDataset": self._cut,
            "TakeDataset": self._cut,
            "ZipDataset": self._zip,
        }
        if _kind_of(op) not in rules:
            raise UnreadableError
        return rules[_kind_of(op)](op, named_inputs(op))

    def _file(self, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        settings = {
            name: self._setting(given) for name, given in inputs.items() if name != "filenames"
        }
        open_files = opener(_kind_of(op), settings)
        return _whole(stock_source(open_files, self.names(inputs["filenames"])))

    def _range(self, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        if self.shared(inputs["step"]) != 1 or op.get_attr("output_types") != [tf.int64]:
            raise UnreadableError
        first = self.by_name(inputs["start"])
        return _counting(first, np.clip(self.by_name(inputs["stop"]) - first, 0, NO_END))

    def _counter(self, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        if not _is_a_counter(op) or inputs["initial_state"][0].dtype != tf.int64:
            raise UnreadableError
        first = self.by_name(inputs["initial_state"][0])
        return _counting(first, self.dataset(inputs["input_dataset"]).lengths)

    def _constant(self, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        """`from_tensors(x).repeat()`"""
        repeated = inputs["input_dataset"].op
        if repeated.type != "TensorDataset":
            raise UnreadableError
        return self._repeated(repeated.inputs, self._counts(inputs["count"]))

    def _cut(self, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        inner = self.dataset(inputs["input_dataset"])
        counts = np.minimum(self._counts(inputs["count"]), inner.lengths)
        if op.type == "TakeDataset":
            return inner._replace(lengths=counts)
        return inner._replace(
            lengths=inner.lengths - counts,
            sources=lambda skipped, kept: inner.sources(skipped + counts, kept),
        )

    def _zip(self, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        return _zipped([self.dataset(side) for side in op.inputs])

    def _counts(self, count: tf.Tensor) -> np.ndarray:
        counts = self.by_name(count)
        return np.where(counts < 0, NO_END, counts)

    def _setting(self, given: Any) -> Any:
        if isinstance(given, list):
            return [tf.constant(self.shared(argument), argument.dtype) for argument in given]
        return self.shared(given).tolist()

    def _one_file(self, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        """tf.data's readers go through a list of names, even if it has only one."""
        listed = inputs["input_dataset"].op
        if listed.type != "TensorSliceDataset" or len(listed.inputs) != 1:
            raise UnreadableError
        (graph,) = called_graphs(op)
        names = self.names(listed.inputs[0])
        scope = Scope(graph, [names], list(map(self._captured, inputs["other_arguments"])))
        return scope.dataset(graph.outputs[0])

    def _repeated(self, tensors: Sequence[tf.Tensor], lengths: np.ndarray) -> _Inner:
        """Each name's own values, for each of its records."""
        if any(map(is_handle, tensors)):
            raise UnreadableError
        values = Source(MemoryReader(tuple(map(self.by_name, tensors))))
        return _Inner(lengths, _runs(values, np.arange(self._count), 0), None, len(tensors))

    def _mapped(self, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        """What its function captures, and differs from name to name, is zipped to its input."""
        inner = self.dataset(inputs["input_dataset"])
        (graph,) = called_graphs(op)
        captured = inputs["other_arguments"]
        varying = [tensor for tensor in captured if self._varying(tensor)]
        shared = {
            tensor.name: self._captured(tensor) for tensor in captured if not self._varying(tensor)
        }
        if varying:
            both = _zipped([inner, self._repeated(varying, inner.lengths)])
        else:
            both = inner

        def tensors(stored: list[tf.Tensor]) -> list[tf.Tensor]:
            given = both.element(stored)
            width = len(given) - len(varying)
            rest = iter(given[width:])
            values = [
                shared[tensor.name] if tensor.name in shared else next(rest) for tensor in captured
            ]
            return replay(graph, [*given[:width], *values])

        return both._replace(tensors=tensors)


def _kind_of(op: tf.Operation) -> str:
    return re.sub(r"V\d$", "", op.type).removeprefix("Parallel")


def _is_a_counter(scan: tf.Operation) -> bool:
    """`Dataset.counter` scans with `lambda state, _: (state + 1, state)`."""
    (graph,) = called_graphs(scan)
    captured = named_inputs(scan)["other_arguments"]
    following, *given = map(through_identities, graph.outputs)
    if following.op.type != "AddV2" or len(given) != 1 or given[0].shape.rank != 0:
        return False
    state, step = following.op.inputs
    if captured and step is graph.inputs[-1]:
        step = captured[-1]
    return state is given[0] is graph.inputs[0] and tf.get_static_value(step) == 1


def _counting(firsts: np.ndarray, lengths: np.ndarray) -> _Inner:
    if (firsts < 0).any():
        raise UnreadableError
    return _Inner(lengths, _runs(Source(RangeReader(range(MAX_LENGTH))), firsts, 1))


def _whole(source: Source) -> _Inner:
    starts = source.reader.names().starts

    def flat(leaves: list[Leaf]) -> list[tf.Tensor]:
        return flat_tensors(source.spec, tf.nest.pack_sequence_as(source.spec, leaves))

    runs = _runs(source, starts[:-1], 1)
    tensors = None if is_plain(source.spec) else flat
    return _Inner(np.diff(starts), runs, tensors, width=len(source.leaves))


def _runs(source: Node, firsts: np.ndarray, step: int) -> Callable[..., list[Node]]:
    def sources(skipped: np.ndarray, kept: np.ndarray) -> list[Node]:
        if step == 1 and kept.sum() == source.length:
            return [source]
        return [Runs(source, Lookup(firsts + skipped * step), Lookup(starts_of(kept)), step)]

    return sources


def _zipped(sides: list[_Inner]) -> _Inner:
    def sources(skipped: np.ndarray, kept: np.ndarray) -> list[Node]:
        return [source for side in sides for source in side.sources(skipped, kept)]

    def tensors(stored: list[tf.Tensor]) -> list[tf.Tensor]:
        rest = iter(stored)
        element = []
        for side in sides:
            element += side.element(list(itertools.islice(rest, side.width)))
        return element

    lengths = np.min([side.lengths for side in sides], axis=0)
    is_mapped = any(side.tensors for side in sides)
    width = sum(side.width for side in sides)
    return _Inner(lengths, sources, tensors if is_mapped else None, width)
