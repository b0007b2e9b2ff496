"""What a dataset of tf.data's is made of. tests/compat/test_private_names.py pins every row."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tfra.compat.building import bare_options, batched_spec, dataset_of
from tfra.compat.functions import Function, element_of
from tfra.compat.iterating import restore_state, saved_state

_BATCH = "batch_size=_batch_size drop_remainder=_drop_remainder"
_INTERLEAVE = "interleave map_func=_map_func cycle_length=_cycle_length block_length=_block_length"
_SHUFFLE = "buffer_size=_buffer_size seed=_seed seed2=_seed2"
_PARALLEL = "num_parallel_calls=_num_parallel_calls"

# By class: the method that makes it, and for each argument the attribute that holds it.
_STEPS = {
    "_AssertCardinalityDataset": "assert_cardinality count=_expected_cardinality",
    "_BatchDataset": f"batch {_BATCH}",
    "_ConcatenateDataset": "concatenate",
    "_DenseToSparseBatchDataset": "sparse_batch batch_size=_batch_size row_shape=_row_shape",
    "_DirectedInterleaveDataset": (
        "choose_from_datasets stop_on_empty_dataset=_stop_on_empty_dataset"
    ),
    "_FilterDataset": "filter predicate=_predicate",
    "_FlatMapDataset": "flat_map map_func=_map_func",
    "_GroupByWindowDataset": (
        "group_by_window key_func=_key_func reduce_func=_reduce_func "
        "window_size_func=_window_size_func"
    ),
    "_IgnoreErrorsDataset": "ignore_errors",
    "_InterleaveDataset": _INTERLEAVE,
    "_MapAndBatchDataset": (
        "map_and_batch map_func=_map_func batch_size=_batch_size_t "
        "drop_remainder=_drop_remainder_t num_parallel_calls=_num_parallel_calls_t"
    ),
    "_MapDataset": "map map_func=_map_func",
    "_OptionsDataset": "with_options",
    "_PaddedBatchDataset": f"padded_batch {_BATCH}",
    "_ParallelBatchDataset": f"batch {_BATCH}",
    "_ParallelInterleaveDataset": f"{_INTERLEAVE} {_PARALLEL}",
    "_ParallelMapDataset": f"map map_func=_map_func {_PARALLEL}",
    "_PrefetchDataset": "prefetch buffer_size=_buffer_size",
    "_RandomDataset": "random seed=_seed seed2=_seed2 reshuffles=_rerandomize",
    "_RangeDataset": "range start=_start stop=_stop step=_step",
    "_RebatchDataset": "rebatch batch_size=_batch_sizes drop_remainder=_drop_remainder",
    "_RepeatDataset": "repeat count=_count",
    "_ScanDataset": "scan scan_func=_scan_func",
    "_ShardDataset": "shard num_shards=_num_shards index=_index",
    "_ShuffleAndRepeatDataset": f"shuffle_and_repeat {_SHUFFLE} count=_count",
    "_ShuffleDataset": f"shuffle {_SHUFFLE} reshuffles=_reshuffle_each_iteration",
    "_SkipDataset": "skip count=_count",
    "_TakeDataset": "take count=_count",
    "_TakeWhileDataset": "take_while predicate=_predicate",
    "_TensorDataset": "from_tensors",
    "_TensorSliceDataset": "from_tensor_slices",
    "_UnbatchDataset": "unbatch",
    "_UniqueDataset": "unique",
    "_WindowDataset": (
        "window size=_size shift=_shift stride=_stride drop_remainder=_drop_remainder"
    ),
    "_ZipDataset": "zip",
    "CacheDataset": "cache filename=_filename",
    "CsvDatasetV2": (
        "csv filenames=_filenames compression_type=_compression_type header=_header "
        "record_defaults=_record_defaults field_delim=_field_delim na_value=_na_value "
        "use_quote_delim=_use_quote_delim select_cols=_select_cols exclude_cols=_exclude_cols"
    ),
    # With blocks of several elements, its order depends on its threads' timing.
    "ParallelInterleaveDataset": f"{_INTERLEAVE} num_parallel_calls=_cycle_length",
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
    names = [each.__name__ for each in type(dataset).__mro__ if _is_tensorflows(each)]
    if wrapped := next(filter(None, map(_WRAPPERS.get, names)), None):
        return step_of(getattr(dataset, wrapped))
    if names[0] == "_VariantDataset" and (numbers := _numbers_in(dataset)) is not None:
        return step_of(numbers)
    if not (row := next(filter(None, map(_STEPS.get, names)), None)):
        return None
    method, *named = row.split()
    fields = (pair.split("=") for pair in named)
    arguments = {name: _plain(getattr(dataset, attribute)) for name, attribute in fields}
    inputs, spec = inputs_of(dataset), dataset.element_spec
    if method in ("shuffle", "shuffle_and_repeat"):
        arguments["reshuffles"] = arguments.get("reshuffles") is not False
    elif method == "random":
        arguments["reshuffles"] = bool(arguments["reshuffles"])
    elif method == "choose_from_datasets":
        selector = getattr(inputs[0], "_map_func", None)
        is_constant = selector and Function.of_step(selector).name == _CONSTANT_WEIGHTS
        arguments["samples"] = bool(is_constant)
    elif method in (
        "unbatch",
        "rebatch",
    ):  # which map their input to flat tensors, and relabel them
        inputs = inputs[0]._inputs()[0]._inputs()
    elif method == "batch" and type(inputs[0]).__name__ == "_DenseToRaggedDataset":
        method, inputs = "ragged_batch", inputs[0]._inputs()
        pairs = zip(*map(tf.nest.flatten, (inputs[0].element_spec, spec)), strict=True)
        made = (new for old, new in pairs if type(old) is not type(new))
        arguments["row_splits_dtype"] = next((x.row_splits_dtype for x in made), tf.int64)
    elif method == "map" and getattr(dataset, "_use_unbounded_threadpool", False):
        arguments["attributes"] = {"use_unbounded_threadpool": True}
    elif method == "zip":
        arguments["structure"] = tf.nest.map_structure(lambda _: 0, dataset._datasets)
    elif method == "scan":
        arguments["initial_state"] = dataset._initial_state
    elif method == "from_tensors":
        arguments["tensors"] = element_of(spec, dataset._tensors)
    elif method == "from_tensor_slices":
        if not all(
            isinstance(x, (tf.TensorSpec, tf.RaggedTensorSpec)) for x in tf.nest.flatten(spec)
        ):
            return None
        arguments["tensors"] = element_of(batched_spec(spec, None), dataset._tensors)
    elif method == "padded_batch":
        # It holds -1 for a size that is left open, and a tensor for each leaf.
        sizes = [each.numpy().tolist() for each in tf.nest.flatten(dataset._padded_shapes)]
        shapes = [tf.TensorShape([None if n < 0 else n for n in each]) for each in sizes]
        arguments["padded_shapes"] = tf.nest.pack_sequence_as(spec, shapes)
        arguments["padding_values"] = dataset._padding_values
    return Step(method, inputs, arguments, dataset)


def _numbers_in(hidden: tf.data.Dataset) -> tf.data.Dataset | None:
    """`enumerate` and `choose_from_datasets` keep only the graph of their counter or choices."""
    if hidden.element_spec != tf.TensorSpec([], tf.int64) or not tf.executing_eagerly():
        return None
    try:
        graph = tf.compat.v1.GraphDef.FromString(hidden._as_serialized_graph().numpy())
    except tf.errors.OpError:  # It has a step that cannot be written down.
        return None
    if any(each.signature.is_stateful for each in graph.library.function) or not all(
        node.op.removesuffix("Dataset") in _REPEATABLE for node in graph.node
    ):
        return None
    nodes = {node.name: node for node in graph.node}
    (result,) = (node for node in graph.node if node.op == "_Retval")
    last = nodes[result.input[0]]
    constants = [nodes[name] for name in last.input if nodes[name].op == "Const"]
    values = [tf.make_ndarray(each.attr["value"].tensor) for each in constants]
    if last.op == "RangeDataset":
        return tf.data.Dataset.range(*values)
    if last.op == "RepeatDataset":
        result.input[0] = last.input[0]
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    once = dataset_of(variant, hidden.element_spec)
    if not 0 < once.cardinality() <= _MOST_NUMBERS:
        return None
    listed = tf.data.Dataset.from_tensor_slices(once.batch(_MOST_NUMBERS).get_single_element())
    return listed.repeat(*values) if last.op == "RepeatDataset" else listed


def choose_from_datasets(
    datasets: Any, choice_dataset: tf.data.Dataset, stop_on_empty_dataset: bool = True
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


def definitions_in(variant: tf.Tensor) -> list[Any] | None:
    """The definition of each op of a dataset and its functions, if it can be written down."""
    if (graph := _graph_of(variant)) is None:
        return None
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    return [op for name in {node.op for node in nodes} if (op := op_def_registry.get(name))]


def logs_errors(ignore_errors: tf.data.Dataset) -> bool:
    """Only the op keeps its `log_warning`. The last node of its kind is the dataset's own."""
    graph = _graph_of(tf.data.experimental.to_variant(ignore_errors))
    nodes = [node for node in graph.node if node.op == "IgnoreErrorsDataset"] if graph else []
    return bool(nodes) and nodes[-1].attr["log_warning"].b


def _graph_of(variant: tf.Tensor) -> Any:
    try:
        text = tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=1)
    except tf.errors.OpError:
        return None
    return tf.compat.v1.GraphDef.FromString(text.numpy())


def _is_tensorflows(kind: type) -> bool:
    return kind.__module__.startswith("tensorflow.")


def _plain(value: Any) -> Any:
    if hasattr(value, "output_structure"):
        return Function.of_step(value)
    return np.asarray(value).tolist() if tf.is_tensor(value) else value


def frozen_order(shuffle: tf.data.Dataset, length: int, buffer_size: int) -> np.ndarray:
    """The positions in the order of a `shuffle` that never reshuffles.

    With no seed, only the op knows its own. A new iterator's state holds that and nothing else, so
    it fits a shuffle of the positions too.
    """
    positions = tf.data.Dataset.range(length).shuffle(buffer_size, reshuffle_each_iteration=False)
    theirs, ours = (
        iter(each.batch(1 << 16).with_options(bare_options())) for each in (shuffle, positions)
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
