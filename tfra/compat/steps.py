"""What a dataset of tf.data's is made of. tests/compat/test_private_names.py pins every row."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.python.framework import op_def_registry

from tfra.compat.building import bare_options, batched_spec, dataset_of
from tfra.compat.functions import Function, element_of
from tfra.compat.iterating import restore_state, saved_state


class _Origin(NamedTuple):
    method: str
    attributes: dict[str, str]  # which hold the method's arguments, by their names


def _made_by(method: str, *arguments: str, **renamed: str) -> _Origin:
    """An argument is held under its own name with an underscore, unless it is `renamed`."""
    return _Origin(method, {name: f"_{name}" for name in arguments} | renamed)


_STEPS = {
    "_AssertCardinalityDataset": _made_by("assert_cardinality", count="_expected_cardinality"),
    "_BatchDataset": _made_by("batch", "batch_size", "drop_remainder"),
    "_ConcatenateDataset": _made_by("concatenate"),
    "_DenseToSparseBatchDataset": _made_by("sparse_batch", "batch_size", "row_shape"),
    "_DirectedInterleaveDataset": _made_by("choose_from_datasets", "stop_on_empty_dataset"),
    "_FilterDataset": _made_by("filter", "predicate"),
    "_FlatMapDataset": _made_by("flat_map", "map_func"),
    "_GroupByWindowDataset": _made_by(
        "group_by_window", "key_func", "reduce_func", "window_size_func"
    ),
    "_IgnoreErrorsDataset": _made_by("ignore_errors"),
    "_InterleaveDataset": _made_by("interleave", "map_func", "cycle_length", "block_length"),
    "_MapAndBatchDataset": _made_by(
        "map_and_batch",
        "map_func",
        batch_size="_batch_size_t",
        drop_remainder="_drop_remainder_t",
        num_parallel_calls="_num_parallel_calls_t",
    ),
    "_MapDataset": _made_by("map", "map_func"),
    "_OptionsDataset": _made_by("with_options"),
    "_PaddedBatchDataset": _made_by("padded_batch", "batch_size", "drop_remainder"),
    "_ParallelBatchDataset": _made_by("batch", "batch_size", "drop_remainder"),
    "_ParallelInterleaveDataset": _made_by(
        "interleave", "map_func", "cycle_length", "block_length", "num_parallel_calls"
    ),
    "_ParallelMapDataset": _made_by("map", "map_func", "num_parallel_calls"),
    "_PrefetchDataset": _made_by("prefetch", "buffer_size"),
    "_RandomDataset": _made_by("random", "seed", "seed2", reshuffles="_rerandomize"),
    "_RangeDataset": _made_by("range", "start", "stop", "step"),
    "_RebatchDataset": _made_by("rebatch", "drop_remainder", batch_size="_batch_sizes"),
    "_RepeatDataset": _made_by("repeat", "count"),
    "_ScanDataset": _made_by("scan", "scan_func"),
    "_ShardDataset": _made_by("shard", "num_shards", "index"),
    "_ShuffleAndRepeatDataset": _made_by(
        "shuffle_and_repeat", "buffer_size", "seed", "seed2", "count"
    ),
    "_ShuffleDataset": _made_by(
        "shuffle", "buffer_size", "seed", "seed2", reshuffles="_reshuffle_each_iteration"
    ),
    "_SkipDataset": _made_by("skip", "count"),
    "_TakeDataset": _made_by("take", "count"),
    "_TakeWhileDataset": _made_by("take_while", "predicate"),
    "_TensorDataset": _made_by("from_tensors"),
    "_TensorSliceDataset": _made_by("from_tensor_slices"),
    "_UnbatchDataset": _made_by("unbatch"),
    "_UniqueDataset": _made_by("unique"),
    "_WindowDataset": _made_by("window", "size", "shift", "stride", "drop_remainder"),
    "_ZipDataset": _made_by("zip"),
    "CacheDataset": _made_by("cache", "filename"),
    "CsvDatasetV2": _made_by(
        "csv",
        "filenames",
        "compression_type",
        "header",
        "record_defaults",
        "field_delim",
        "na_value",
        "use_quote_delim",
        "select_cols",
        "exclude_cols",
    ),
    # With blocks of several elements, its order depends on its threads' timing.
    "ParallelInterleaveDataset": _made_by(
        "interleave", "map_func", "cycle_length", "block_length", num_parallel_calls="_cycle_length"
    ),
}

# Classes that only stand for the dataset in one of their attributes.
_WRAPPERS = {
    "DatasetV1Adapter": "_dataset",
    "FixedLengthRecordDatasetV2": "_impl",
    "TextLineDatasetV2": "_impl",
    "TFRecordDatasetV2": "_impl",
}


_REPEATABLE = {"Const", "_Retval", "Range", "Tensor", "TensorSlice"}
_REPEATABLE |= {"Repeat", "Map", "FlatMap", "Take", "Concatenate"}
_MOST_NUMBERS = 2**20
_CONSTANT_WEIGHTS = "select_dataset_constant_logits"  # the selector of `sample_from_datasets`


class Step(NamedTuple):
    """A call of one of tf.data's methods."""

    method: str
    inputs: list[tf.data.Dataset]
    arguments: dict[str, Any]
    result: tf.data.Dataset


def step_of(dataset: tf.data.Dataset) -> Step | None:
    """The call that made it; None if it is of a class that tfra does not know."""
    # A user's subclass may do anything in its constructor, but ends with its base's tensor.
    names = [base.__name__ for base in type(dataset).__mro__ if _is_tensorflows(base)]
    if wrapped := next(filter(None, map(_WRAPPERS.get, names)), None):
        return step_of(getattr(dataset, wrapped))
    if names[0] == "_VariantDataset" and (numbers := _numbers_in(dataset)) is not None:
        return step_of(numbers)
    origin = next(filter(None, map(_STEPS.get, names)), None)
    if origin is None:
        return None
    arguments = {name: _plain(getattr(dataset, held)) for name, held in origin.attributes.items()}
    step = Step(origin.method, inputs_of(dataset), arguments, dataset)
    if step.method in _COMPLETIONS:
        return _COMPLETIONS[step.method](step)
    return step


# What some steps hold in other ways than in an attribute for each argument


def _with(step: Step, **arguments: Any) -> Step:
    return step._replace(arguments=step.arguments | arguments)


def _shuffle(step: Step) -> Step:
    return _with(step, reshuffles=step.arguments.get("reshuffles") is not False)


def _random(step: Step) -> Step:
    return _with(step, reshuffles=bool(step.arguments["reshuffles"]))


def _choice(step: Step) -> Step:
    selector = getattr(step.inputs[0], "_map_func", None)
    is_constant = selector and Function.of_step(selector).name == _CONSTANT_WEIGHTS
    return _with(step, samples=bool(is_constant))


def _unbatch(step: Step) -> Step:
    """It first maps its input to flat tensors, and relabels them."""
    return step._replace(inputs=step.inputs[0]._inputs()[0]._inputs())


def _batch(step: Step) -> Step:
    """`ragged_batch` is a `batch` of elements that it has first made ragged."""
    if type(step.inputs[0]).__name__ != "_DenseToRaggedDataset":
        return step
    (records,) = step.inputs[0]._inputs()
    before = tf.nest.flatten(records.element_spec)
    after = tf.nest.flatten(step.result.element_spec)
    made_ragged = [
        new for old, new in zip(before, after, strict=True) if type(old) is not type(new)
    ]
    splits = made_ragged[0].row_splits_dtype if made_ragged else tf.int64
    return _with(step, row_splits_dtype=splits)._replace(method="ragged_batch", inputs=[records])


def _padded_batch(step: Step) -> Step:
    """It holds a tensor for each leaf, with -1 for a size that is left open."""
    shapes = [
        tf.TensorShape([None if size < 0 else size for size in sizes.numpy().tolist()])
        for sizes in tf.nest.flatten(step.result._padded_shapes)
    ]
    nested = tf.nest.pack_sequence_as(step.result.element_spec, shapes)
    return _with(step, padded_shapes=nested, padding_values=step.result._padding_values)


def _map(step: Step) -> Step:
    if getattr(step.result, "_use_unbounded_threadpool", False):
        return _with(step, attributes={"use_unbounded_threadpool": True})
    return step


def _zip(step: Step) -> Step:
    return _with(step, structure=tf.nest.map_structure(lambda _: 0, step.result._datasets))


def _scan(step: Step) -> Step:
    return _with(step, initial_state=step.result._initial_state)


def _from_tensors(step: Step) -> Step:
    return _with(step, tensors=element_of(step.result.element_spec, step.result._tensors))


def _from_tensor_slices(step: Step) -> Step | None:
    spec = step.result.element_spec
    has_rows = (tf.TensorSpec, tf.RaggedTensorSpec)
    if not all(isinstance(leaf, has_rows) for leaf in tf.nest.flatten(spec)):
        return None
    return _with(step, tensors=element_of(batched_spec(spec, None), step.result._tensors))


_COMPLETIONS: dict[str, Callable[[Step], Step | None]] = {
    "batch": _batch,
    "choose_from_datasets": _choice,
    "from_tensor_slices": _from_tensor_slices,
    "from_tensors": _from_tensors,
    "map": _map,
    "padded_batch": _padded_batch,
    "random": _random,
    "rebatch": _unbatch,
    "scan": _scan,
    "shuffle": _shuffle,
    "shuffle_and_repeat": _shuffle,
    "unbatch": _unbatch,
    "zip": _zip,
}


def _numbers_in(hidden: tf.data.Dataset) -> tf.data.Dataset | None:
    """`enumerate` and `choose_from_datasets` keep only the graph of their counter or choices."""
    if hidden.element_spec != tf.TensorSpec([], tf.int64):
        return None
    graph = _repeatable_graph(hidden)
    if graph is None:
        return None
    nodes = {node.name: node for node in graph.node}
    (result,) = (node for node in graph.node if node.op == "_Retval")
    last = nodes[result.input[0]]
    constants = [nodes[name] for name in last.input if nodes[name].op == "Const"]
    values = [tf.make_ndarray(constant.attr["value"].tensor) for constant in constants]
    if last.op == "RangeDataset":
        return tf.data.Dataset.range(*values)
    if last.op != "RepeatDataset":
        return _listed(graph)
    result.input[0] = last.input[0]  # The graph now ends before its `repeat`.
    once = _listed(graph)
    if once is None:
        return None
    return once.repeat(*values)


def _repeatable_graph(dataset: tf.data.Dataset) -> tf.compat.v1.GraphDef | None:
    """Its graph, if every run of that is known to give the same elements."""
    if not tf.executing_eagerly():
        return None
    try:
        graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    except tf.errors.OpError:  # It has a step that cannot be written down.
        return None
    if any(function.signature.is_stateful for function in graph.library.function):
        return None
    if not all(node.op.removesuffix("Dataset") in _REPEATABLE for node in graph.node):
        return None
    return graph


def _listed(graph: tf.compat.v1.GraphDef) -> tf.data.Dataset | None:
    """The numbers that a dataset's graph gives, as slices of a tensor, unless they are too many."""
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    numbers = dataset_of(variant, tf.TensorSpec([], tf.int64))
    if not 0 < numbers.cardinality() <= _MOST_NUMBERS:
        return None
    return tf.data.Dataset.from_tensor_slices(numbers.batch(_MOST_NUMBERS).get_single_element())


def choose_from_datasets(
    datasets: Sequence[tf.data.Dataset],
    choice_dataset: tf.data.Dataset,
    stop_on_empty_dataset: bool = True,
) -> tf.data.Dataset:
    """tf.data's, but `step_of` can see the choices."""
    made = tf.data.Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)
    made._selector_input = choice_dataset  # in place of its bare graph
    return made


def inputs_of(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    if hasattr(dataset, "_dataset_to_concatenate"):  # whose list of inputs `apply` overwrites
        return [dataset._input_dataset, dataset._dataset_to_concatenate]
    return [given for given in dataset._inputs() if given is not dataset]


def notes_on(dataset: tf.data.Dataset) -> dict[str, Any]:
    """What all translations of it share. It lives as long as the dataset."""
    return vars(dataset).setdefault("_tfra_notes", {})


def definitions_in(variant: tf.Tensor) -> list[OpDef] | None:
    """The definition of each op of a dataset and its functions, if it can be written down."""
    if (graph := _graph_of(variant)) is None:
        return None
    names = {node.op for node in graph.node}
    for function in graph.library.function:
        names.update(node.op for node in function.node_def)
    definitions = [op_def_registry.get(name) for name in names]
    return [definition for definition in definitions if definition]


def logs_errors(ignore_errors: tf.data.Dataset) -> bool:
    """Only the op keeps its `log_warning`. The last node of its kind is the dataset's own."""
    graph = _graph_of(tf.data.experimental.to_variant(ignore_errors))
    if graph is None:
        return False
    nodes = [node for node in graph.node if node.op == "IgnoreErrorsDataset"]
    return bool(nodes) and nodes[-1].attr["log_warning"].b


def _graph_of(variant: tf.Tensor) -> tf.compat.v1.GraphDef | None:
    try:
        text = tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=1)
    except tf.errors.OpError:
        return None
    return tf.compat.v1.GraphDef.FromString(text.numpy())


def _is_tensorflows(kind: type) -> bool:
    return kind.__module__.startswith("tensorflow.")


def _plain(value: Any) -> Any:
    """An argument as tf.data holds it, as a `Function` or as Python's values."""
    if hasattr(value, "output_structure"):
        return Function.of_step(value)
    if not tf.is_tensor(value):
        return value
    return np.asarray(value).tolist()


def frozen_order(shuffle: tf.data.Dataset, length: int, buffer_size: int) -> np.ndarray:
    """The positions in the order of a `shuffle` that never reshuffles.

    With no seed, only the op knows its own. A new iterator's state holds that and nothing else, so
    it fits a shuffle of the positions too.
    """
    positions = tf.data.Dataset.range(length).shuffle(buffer_size, reshuffle_each_iteration=False)
    theirs, ours = (
        iter(dataset.batch(1 << 16).with_options(bare_options()))
        for dataset in (shuffle, positions)
    )
    restore_state(ours, saved_state(theirs))
    return np.concatenate([np.empty(0, np.int64), *ours])


@functools.cache
def automatic_cycle_length(parallel_calls: int | None) -> int:
    """What `interleave` takes for AUTOTUNE on this machine, as its order shows."""
    pairs = tf.data.Dataset.counter().interleave(
        lambda n: tf.data.Dataset.from_tensors(n).repeat(2), num_parallel_calls=parallel_calls
    )
    numbers = pairs.with_options(bare_options()).as_numpy_iterator()
    return next(at for at, number in enumerate(numbers) if number < at)
