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
from tfra.compat.functions import (
    Function,
    called_graphs,
    flat_tensors,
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


class _Inner(NamedTuple):
    """The datasets that the function makes, one for each name."""

    lengths: np.ndarray
    sources: Callable[[np.ndarray, np.ndarray], list[Node]]
    """To be zipped, with so many elements of each dataset, from so many in."""
    tensors: Callable[[list[Any]], list[Any]] | None = None
    """An element, from the tensors of those. None if it is just those."""
    width: int = 1  # how many tensors those have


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
    opened = [op for op, *_ in tensor.graph.get_collection(OPENED)]
    while tensor.op.type in _PASSES_ON and tensor.op not in opened:
        tensor = tensor.op.inputs[0]
    return tensor


class Scope:
    """A function's graph, with the value of each argument for every name, and what it captures."""

    def __init__(self, graph: Any, arguments: Sequence[Any], captured: Sequence[Any]) -> None:
        """A captured value that is NumPy's has a row for every name too."""
        self._graph, self._inputs = graph, [*arguments, *captured]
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
                return (
                    function.apply(rows, None, True).batch(self._count).get_single_element().numpy()
                )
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
                value = self._inputs[[x.name for x in self._graph.inputs].index(tensor.name)]
            if value is None:
                value = tf.function(lambda: self._computed(tensor, {}), autograph=False)()
            return np.asarray(value, tensor.dtype.as_numpy_dtype)

    def names(self, tensor: tf.Tensor) -> np.ndarray:
        values = self.by_name(tensor)
        if values.size != self._count:
            raise UnreadableError
        return values.reshape(-1)

    def _captured(self, tensor: tf.Tensor) -> Any:
        """As an inner function's `Scope` takes it."""
        if self._varying(tensor):
            return self.by_name(tensor)
        if (source := through_identities(tensor)).op.type == "Placeholder":
            return self._inputs[[tensor.name for tensor in self._graph.inputs].index(source.name)]
        if tensor.dtype in (tf.resource, tf.variant):
            raise UnreadableError
        return tf.constant(self.shared(tensor), tensor.dtype)

    # Datasets

    def dataset(self, tensor: tf.Tensor) -> _Inner:
        op = through_identities(tensor).op
        inputs, kind = named_inputs(op), re.sub(r"V\d$", "", op.type).removeprefix("Parallel")
        for opened, source, *_ in self._graph.get_collection(OPENED):
            if opened is op:
                return _whole(source)
        if kind in READERS:
            settings = {
                name: self._setting(given) for name, given in inputs.items() if name != "filenames"
            }
            return _whole(stock_source(opener(kind, settings), self.names(inputs["filenames"])))
        if kind == "FlatMapDataset":
            return self._one_file(op, inputs)
        if kind == "RangeDataset" and self.shared(inputs["step"]) == 1:
            first, stop = self.by_name(inputs["start"]), self.by_name(inputs["stop"])
            if (first >= 0).all() and op.get_attr("output_types") == [tf.int64]:
                return _counting(first, np.clip(stop - first, 0, NO_END))
        if kind == "ScanDataset" and _is_a_counter(op):
            first = self.by_name(inputs["initial_state"][0])
            if (first >= 0).all() and first.dtype == np.int64:
                return _counting(first, self.dataset(inputs["input_dataset"]).lengths)
        if kind == "RepeatDataset" and (one := inputs["input_dataset"].op).type == "TensorDataset":
            counts = self.by_name(inputs["count"])
            return self._repeated(one.inputs, np.where(counts < 0, NO_END, counts))
        if kind == "ZipDataset":
            return _zipped(list(map(self.dataset, op.inputs)))
        if kind in ("SkipDataset", "TakeDataset"):
            inner, counts = self.dataset(inputs["input_dataset"]), self.by_name(inputs["count"])
            counts = np.minimum(np.where(counts < 0, NO_END, counts), inner.lengths)
            if kind == "TakeDataset":
                return inner._replace(lengths=counts)
            return inner._replace(
                lengths=inner.lengths - counts,
                sources=lambda skipped, kept: inner.sources(skipped + counts, kept),
            )
        if kind == "MapDataset":
            return self._mapped(self.dataset(inputs["input_dataset"]), op, inputs)
        raise UnreadableError

    def _setting(self, given: Any) -> Any:
        if isinstance(given, list):
            return [tf.constant(self.shared(argument), argument.dtype) for argument in given]
        return self.shared(given).tolist()

    def _one_file(self, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        """tf.data's readers go through a list of names, even if it has only one."""
        listed = inputs["input_dataset"].op
        if listed.type != "TensorSliceDataset" or len(listed.inputs) != 1:
            raise UnreadableError
        (graph,), names = called_graphs(op), self.names(listed.inputs[0])
        scope = Scope(graph, [names], list(map(self._captured, inputs["other_arguments"])))
        return scope.dataset(graph.outputs[0])

    def _repeated(self, tensors: Sequence[tf.Tensor], lengths: np.ndarray) -> _Inner:
        """Each name's own values, for each of its records."""
        if any(tensor.dtype in (tf.resource, tf.variant) for tensor in tensors):
            raise UnreadableError
        values = Source(MemoryReader(tuple(map(self.by_name, tensors))))
        return _Inner(lengths, _runs(values, np.arange(self._count), 0), None, len(tensors))

    def _mapped(self, inner: _Inner, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        (graph,), arguments = called_graphs(op), inputs["other_arguments"]
        own = [argument for argument in arguments if self._varying(argument)]
        shared = {
            argument.name: self._captured(argument)
            for argument in arguments
            if not self._varying(argument)
        }
        both = _zipped([inner, self._repeated(own, inner.lengths)]) if own else inner

        def tensors(given: list[Any]) -> list[Any]:
            given = both.tensors(given) if both.tensors else given
            element, rest = given[: len(given) - len(own)], iter(given[len(given) - len(own) :])
            captured = [shared[x.name] if x.name in shared else next(rest) for x in arguments]
            return replay(graph, [*element, *captured])

        return both._replace(tensors=tensors)


def _is_a_counter(scan: tf.Operation) -> bool:
    """`Dataset.counter` scans with `lambda state, _: (state + 1, state)`."""
    (graph,), captured = called_graphs(scan), named_inputs(scan)["other_arguments"]
    following, *given = map(through_identities, graph.outputs)
    if following.op.type != "AddV2" or len(given) != 1 or given[0].shape.rank != 0:
        return False
    state, step = following.op.inputs
    step = captured[-1] if captured and step is graph.inputs[-1] else step
    return state is given[0] is graph.inputs[0] and tf.get_static_value(step) == 1


def _counting(firsts: np.ndarray, lengths: np.ndarray) -> _Inner:
    return _Inner(lengths, _runs(Source(RangeReader(range(MAX_LENGTH))), firsts, 1))


def _whole(source: Source) -> _Inner:
    starts = source.reader.names().starts
    is_plain = all(type(leaf) is tf.TensorSpec for leaf in source.leaves)

    def flat(leaves: list[Any]) -> list[Any]:
        return flat_tensors(source.spec, tf.nest.pack_sequence_as(source.spec, leaves))

    runs = _runs(source, starts[:-1], 1)
    return _Inner(np.diff(starts), runs, None if is_plain else flat, len(source.leaves))


def _runs(source: Node, firsts: np.ndarray, step: int) -> Callable[..., list[Node]]:
    def sources(skipped: np.ndarray, kept: np.ndarray) -> list[Node]:
        if step == 1 and kept.sum() == source.length:
            return [source]
        return [Runs(source, Lookup(firsts + skipped * step), Lookup(starts_of(kept)), step)]

    return sources


def _zipped(sides: list[_Inner]) -> _Inner:
    def sources(skipped: np.ndarray, kept: np.ndarray) -> list[Node]:
        return [source for side in sides for source in side.sources(skipped, kept)]

    def tensors(given: list[Any]) -> list[Any]:
        rest = iter(given)
        own = ((side, list(itertools.islice(rest, side.width))) for side in sides)
        return [x for side, part in own for x in (side.tensors(part) if side.tensors else part)]

    lengths = np.min([side.lengths for side in sides], axis=0)
    is_mapped = any(side.tensors for side in sides)
    return _Inner(lengths, sources, tensors if is_mapped else None, sum(x.width for x in sides))
