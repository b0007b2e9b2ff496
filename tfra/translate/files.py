"""A `flat_map` or `interleave` that opens files, as one source over all of them.

The function's graph is read from its result back to the ops that open a file. Whatever those ops
take from the name is computed for all the names at once.
"""

from __future__ import annotations

import contextvars
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import natsort
import numpy as np
import tensorflow as tf

from tfra.common.limits import MAX_LENGTH
from tfra.common.lookup import Lookup
from tfra.common.specs import is_fixed
from tfra.compat.functions import (
    Function,
    called_graphs,
    element_of,
    flat_tensors,
    named_inputs,
    needed_ops,
    operations_of,
    replay,
)
from tfra.compat.steps import automatic_cycle_length
from tfra.execute.graph import TensorArithmetic, with_spec
from tfra.execute.opening import open_plan, values_of
from tfra.execute.streams import positions_of
from tfra.plan import slice as slices
from tfra.plan.epochs import randomness_in, reorders_by_epoch
from tfra.plan.interleave import Runs, interleave
from tfra.plan.node import Hint, Node, has_note, peeled
from tfra.plan.repeat import Repeat
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import Slice
from tfra.plan.source import Source, sources_in
from tfra.plan.stream import ENDLESS, Stream, cardinality, foreign_steps, is_step, treats_each_alone
from tfra.plan.zip import zip_plans
from tfra.sources.csv import CsvReader
from tfra.sources.file_reader import FileReader
from tfra.sources.memory import MemoryReader, RangeReader
from tfra.sources.staging import setting
from tfra.sources.text import FixedLengthReader, TextLineReader
from tfra.sources.tfrecord import TFRecordReader
from tfra.storage.files import DataFile, resolve
from tfra.storage.remote.urls import MatchedName
from tfra.translate import steps

Open = Callable[[list[DataFile]], FileReader]

NAMES: contextvars.ContextVar[Node | None] = contextvars.ContextVar("names", default=None)
"""The elements that a function is being traced for, by `flat_map` or `interleave`."""

_OPENED = "tfra_sources"  # a graph's collection
_READERS = ("CSVDataset", "FixedLengthRecordDataset", "TextLineDataset", "TFRecordDataset")
_PASSES_ON = ("Identity", "OptionsDataset", "PrefetchDataset", "RewriteDataset")
_NO_END = MAX_LENGTH // 2


class Listed(Source):
    """The names of `tfra.list_files`, whose shards and repeats pass on to their records."""


class _UnreadableError(Exception):
    """The function does something that has to stay with tf.data."""


class _Inner(NamedTuple):
    """The datasets that the function makes, one for each name."""

    lengths: np.ndarray
    sources: Callable[[np.ndarray, np.ndarray], list[Node]]
    """To be zipped, with so many elements of each dataset, from so many in."""
    tensors: Callable[[list[Any]], list[Any]] | None = None
    """An element, from the tensors of those. None if it is just those."""
    width: int = 1  # how many tensors those have


def records_of(names: Node, function: Function, cycle: int, block: int) -> tuple[Any, Any]:
    """The plan in tf.data's order, if there is one; else perhaps one in another order."""
    kinds = {op.type for op in operations_of(function.graph)}
    if not (function.graph.get_collection(_OPENED) or any(x.startswith(_READERS) for x in kinds)):
        return None, None
    result = _through_identities(function.graph.outputs[0])
    forgives = result.op.type == "IgnoreErrorsDataset"
    try:
        order = _Order(names)
        scope = _Scope(function.graph, order.values, function.captured)
        inner = scope.dataset(result.op.inputs[0] if forgives else result)
    except _UnreadableError:
        return None, None
    if not (len(inner.lengths) and (inner.lengths < _NO_END // 2).all()):
        return None, None

    def finished(plan: Node | None) -> Node | None:
        if plan is None:
            return None
        spec = function.output_spec.element_spec
        if inner.tensors or plan.spec != spec:
            tensors = inner.tensors or list
            plan = steps.map_with(
                plan, lambda x: element_of(spec, tensors(tf.nest.flatten(x))), function
            )
        plan = Hint(order.repeated(plan), note="corrected")
        if order.is_unseeded:
            plan = Hint(plan, note="unseeded")
        return Stream("ignore_errors", (plan,), {}, plan.spec) if forgives else plan

    sources = inner.sources(inner.lengths * 0, inner.lengths)
    records = sources[0] if len(sources) == 1 else zip_plans(tuple(sources))
    exact, unordered = order.applied_to(records, _starts(inner.lengths), cycle, block)
    if forgives and cycle > 1:  # A bad record would have used up its file's turn.
        exact, unordered = None, exact or unordered
    return finished(exact), finished(unordered)


def source_over(names: Node, open_files: Open, cycle: int = 1) -> Node:
    """`names.interleave(open one file)`, for a source that is given a dataset of names."""
    try:
        order = _Order(names)
    except _UnreadableError:
        order = None
    if order and len(order.values) == 1 and order.values[0].dtype == object:
        source = file_source(open_files, order.values[0], from_a_glob=order.is_listed)
        exact, _ = order.applied_to(source, source.reader.names().starts, cycle, 1)
        if exact:
            plan = Hint(order.repeated(exact), note="corrected")
            return Hint(plan, note="unseeded") if order.is_unseeded else plan
    raise ValueError(
        "Only reading tells which names this dataset of names gives. Pass a list of the files, "
        "and shuffle, shard and repeat the records."
    )


def file_source(open_files: Open, names: Any, from_a_glob: bool = False) -> Source:
    """`names` are what a user passes, or an array of names that are no patterns."""
    given = names
    if isinstance(names, np.ndarray):
        given = [MatchedName(os.fsdecode(each)) for each in names.ravel()]
    elif not isinstance(names, (list, tuple, set, frozenset, str, bytes, os.PathLike)):
        given = list(names) if hasattr(names, "__iter__") else names
    found = resolve(given, by_range=True)
    count = len(given) if isinstance(given, (list, tuple)) else 1
    matched = [file.name for file in found] if from_a_glob or len(found) > count else []
    is_misordered = any(
        re.sub(r"\d+", "", a) == re.sub(r"\d+", "", b)
        and a < b
        and natsort.natsorted([a, b])[0] == b
        for a, b in itertools.pairwise(matched)
    )
    natural_order = tuple(natsort.index_natsorted(matched)) if is_misordered else ()
    return Source(open_files(found), natural_order=natural_order)


def opened_in_a_function(open_files: Open, name: tf.Tensor) -> tf.data.Dataset | None:
    """For a tfra source whose name a graph gives: all the files are opened, and it picks one."""
    graph = name.graph
    try:
        if (names := NAMES.get()) is None:
            return None
        values = _Order(names).values
        known = _Scope(graph, values, graph.external_captures).names(name)
    except (_UnreadableError, ValueError):
        return None
    with tf.init_scope():
        source = file_source(open_files, known)
        xp = TensorArithmetic(opened=open_plan(source, may_stage=False))
    starts = source.reader.names().starts
    file = tf.argmax(tf.equal(known, tf.reshape(name, [])))
    one = positions_of(source, xp, start=tf.gather(starts, file), stop=tf.gather(starts, file + 1))
    variant = tf.identity(tf.data.experimental.to_variant(one))
    graph.add_to_collection(_OPENED, (variant.op, source, xp, one))
    return with_spec(tf.data.experimental.from_variant(variant, source.spec), source.spec)


def turns_of(arguments: Mapping[str, Any]) -> tuple[int, int]:
    cycle = arguments["cycle_length"]
    if cycle == tf.data.AUTOTUNE:
        cycle = automatic_cycle_length(arguments.get("num_parallel_calls"))
    return cycle, arguments["block_length"]


def csv_records(arguments: Mapping[str, Any]) -> Node:
    names = np.array(arguments["filenames"], object)
    return file_source(_csv_opener(arguments), names)


def constant_in(function: Function, op_number: int) -> np.ndarray:
    """The first input of one of its ops."""
    graph = function.graph
    scope = _Scope(graph, [None] * (len(graph.inputs) - len(function.captured)), function.captured)
    return scope.shared(graph.get_operations()[op_number].inputs[0])


class _Order:
    """The steps of a dataset of names that differ from pass to pass, and the names below them."""

    def __init__(self, names: Node) -> None:
        self.is_listed = any(isinstance(each, Listed) for each in sources_in(names))
        self._names, self._alone = names, list[Callable[[Node], Node]]()
        self._repeats = self._peel(lambda node: isinstance(node, Repeat) or is_step(node, "repeat"))
        self._late_shards = self._peel(lambda node: _is_shard(node) and reorders_by_epoch(node))
        self._shuffles = self._peel(
            lambda node: isinstance(node, Shuffle) and (self.is_listed or node.random[0].by_epoch)
        )
        self._shards = self._peel(lambda node: self.is_listed and _is_shard(node))
        fixed = self._names
        for again in reversed(self._alone):
            fixed = again(fixed)
        is_known = cardinality(fixed) != ENDLESS and is_fixed(fixed.spec)
        orders = randomness_in(fixed)
        if not is_known or any(each.by_epoch for each in orders):
            raise _UnreadableError
        if foreign_steps(fixed):
            raise _UnreadableError
        self.is_unseeded = has_note(fixed, "unseeded") or any(each.is_own for each in orders)
        self.values = values_of(fixed)
        if not len(self.values[0]):
            raise _UnreadableError

    def _peel(self, wanted: Callable[[Node], bool]) -> list[Any]:
        """Takes such steps off the top, and the maps and filters among them."""
        found = []
        while wanted((below := peeled(self._names, treats_each_alone))[0]):
            self._alone.append(below[1])
            found.append(below[0])
            (self._names,) = below[0].children
        return found

    def applied_to(self, records: Node, starts: np.ndarray, cycle: int, block: int) -> Any:
        """One repetition, in tf.data's order or else in another."""
        for shard in reversed(self._shards):
            records = slices.shard(records, *shard.call.fields.values())
            starts = np.clip(-((shard.start - starts) // shard.step), 0, records.length)
        randomness = self._shuffles[0].randomness if self._shuffles else None
        if self._late_shards:  # A worker's files change by epoch, and so would its length.
            records = Shuffle(records, self._shuffles[0].randomness)
            for shard in reversed(self._late_shards):
                records = slices.shard(records, *shard.call.fields.values())
            return None, records
        # Files of the next repetition open while the last ones of this are still being read.
        if self._repeats and cycle > 1 and not (randomness or self.is_listed):
            if any(each.length is None for each in self._repeats):
                return None, records
            times = int(np.prod([each.count for each in self._repeats]))
            records, self._repeats = Repeat(records, times), []
            starts = _starts(np.tile(np.diff(starts), times))
        return interleave(records, starts, cycle, block, randomness), None

    def repeated(self, plan: Node) -> Node:
        for node in reversed(self._repeats):
            plan = steps.repeat(plan, node.arguments["count"] if node.is_stream else node.count)
        return plan


def _is_shard(node: Node) -> bool:
    return isinstance(node, Slice) and node.call.kind == "shard"


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], lengths.cumsum()])


def _through_identities(tensor: tf.Tensor) -> tf.Tensor:
    opened = [op for op, *_ in tensor.graph.get_collection(_OPENED)]
    while tensor.op.type in _PASSES_ON and tensor.op not in opened:
        tensor = tensor.op.inputs[0]
    return tensor


class _Scope:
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
            raise _UnreadableError
        used = (n for n, each in enumerate(self._graph.inputs) if each.op in ops)
        return [n for n in used if not tf.is_tensor(self._inputs[n])]

    def _computed(self, tensor: tf.Tensor, given: Mapping[int, tf.Tensor]) -> tf.Tensor:
        inputs = [given.get(n, each) for n, each in enumerate(self._inputs)]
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
                raise _UnreadableError from None

    def shared(self, tensor: tf.Tensor) -> np.ndarray:
        """The one value that it has for all names."""
        if self._varying(tensor):
            values = self.by_name(tensor)
            if (values != values[:1]).any():
                raise _UnreadableError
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
            raise _UnreadableError
        return values.reshape(-1)

    def _captured(self, tensor: tf.Tensor) -> Any:
        """As an inner function's `_Scope` takes it."""
        if self._varying(tensor):
            return self.by_name(tensor)
        if (source := _through_identities(tensor)).op.type == "Placeholder":
            return self._inputs[[each.name for each in self._graph.inputs].index(source.name)]
        if tensor.dtype in (tf.resource, tf.variant):
            raise _UnreadableError
        return tf.constant(self.shared(tensor), tensor.dtype)

    # Datasets

    def dataset(self, tensor: tf.Tensor) -> _Inner:
        op = _through_identities(tensor).op
        inputs, kind = named_inputs(op), re.sub(r"V\d$", "", op.type).removeprefix("Parallel")
        for opened, source, *_ in self._graph.get_collection(_OPENED):
            if opened is op:
                return _whole(source)
        if kind in _READERS:
            settings = {
                name: self._setting(each) for name, each in inputs.items() if name != "filenames"
            }
            return _whole(file_source(_opener(kind, settings), self.names(inputs["filenames"])))
        if kind == "FlatMapDataset":
            return self._one_file(op, inputs)
        if kind == "RangeDataset" and self.shared(inputs["step"]) == 1:
            first, stop = self.by_name(inputs["start"]), self.by_name(inputs["stop"])
            if (first >= 0).all() and op.get_attr("output_types") == [tf.int64]:
                return _counting(first, np.clip(stop - first, 0, _NO_END))
        if kind == "ScanDataset" and _is_a_counter(op):
            first = self.by_name(inputs["initial_state"][0])
            if (first >= 0).all() and first.dtype == np.int64:
                return _counting(first, self.dataset(inputs["input_dataset"]).lengths)
        if kind == "RepeatDataset" and (one := inputs["input_dataset"].op).type == "TensorDataset":
            counts = self.by_name(inputs["count"])
            return self._repeated(one.inputs, np.where(counts < 0, _NO_END, counts))
        if kind == "ZipDataset":
            return _zipped(list(map(self.dataset, op.inputs)))
        if kind in ("SkipDataset", "TakeDataset"):
            inner, counts = self.dataset(inputs["input_dataset"]), self.by_name(inputs["count"])
            counts = np.minimum(np.where(counts < 0, _NO_END, counts), inner.lengths)
            if kind == "TakeDataset":
                return inner._replace(lengths=counts)
            return inner._replace(
                lengths=inner.lengths - counts,
                sources=lambda skipped, kept: inner.sources(skipped + counts, kept),
            )
        if kind == "MapDataset":
            return self._mapped(self.dataset(inputs["input_dataset"]), op, inputs)
        raise _UnreadableError

    def _setting(self, given: Any) -> Any:
        if isinstance(given, list):
            return [tf.constant(self.shared(each), each.dtype) for each in given]
        return self.shared(given).tolist()

    def _one_file(self, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        """tf.data's readers go through a list of names, even if it has only one."""
        listed = inputs["input_dataset"].op
        if listed.type != "TensorSliceDataset" or len(listed.inputs) != 1:
            raise _UnreadableError
        (graph,), names = called_graphs(op), self.names(listed.inputs[0])
        scope = _Scope(graph, [names], list(map(self._captured, inputs["other_arguments"])))
        return scope.dataset(graph.outputs[0])

    def _repeated(self, tensors: Sequence[tf.Tensor], lengths: np.ndarray) -> _Inner:
        """Each name's own values, for each of its records."""
        if any(each.dtype in (tf.resource, tf.variant) for each in tensors):
            raise _UnreadableError
        values = Source(MemoryReader(tuple(map(self.by_name, tensors))))
        return _Inner(lengths, _runs(values, np.arange(self._count), 0), None, len(tensors))

    def _mapped(self, inner: _Inner, op: tf.Operation, inputs: dict[str, Any]) -> _Inner:
        (graph,), arguments = called_graphs(op), inputs["other_arguments"]
        own = [each for each in arguments if self._varying(each)]
        shared = {each.name: self._captured(each) for each in arguments if not self._varying(each)}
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
    following, *given = map(_through_identities, graph.outputs)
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
        return [Runs(source, Lookup(firsts + skipped * step), Lookup(_starts(kept)), step)]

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


def _opener(op: str, settings: Mapping[str, Any]) -> Open:
    if op == "CSVDataset":
        return _csv_opener(settings)
    how = _compression(settings), setting("auto")
    if op == "FixedLengthRecordDataset":
        sizes = {name: settings[name] for name in ("record_bytes", "header_bytes", "footer_bytes")}
        return lambda files: FixedLengthReader(files, *how, **sizes)
    reader = TFRecordReader if op == "TFRecordDataset" else TextLineReader
    return lambda files: reader(files, *how)


def _csv_opener(settings: Mapping[str, Any]) -> Open:
    names = "record_defaults header field_delim use_quote_delim na_value select_cols exclude_cols"
    options = {name: settings.get(name, []) for name in names.split()}
    return lambda files: CsvReader(files, _compression(settings), setting("auto"), **options)


def _compression(settings: Mapping[str, Any]) -> Any:
    if (compression := os.fsdecode(settings.get("compression_type", ""))) not in (
        "",
        "GZIP",
        "ZLIB",
    ):
        raise _UnreadableError
    return compression
