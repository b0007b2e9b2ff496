"""The methods of `tfra.Dataset`, one by one."""

import collections
import inspect

import numpy as np
import pytest
import tensorflow as tf
from forking import printed_by
from support import listed, numbers, plain, write_h5

import tfra

Pair = collections.namedtuple("Pair", "a b")
OVERRIDDEN = {name for name in vars(tfra.Dataset).keys() & dir(tf.data.Dataset) if name[0] != "_"}


class Logged:
    """The numbers below `length`, with a log of which were read."""

    def __init__(self, length):
        self.length, self.read = length, []

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.read.append(index)
        return index


def logged(length):
    items = Logged(length)
    return tfra.from_indexable(items, element_spec=tf.TensorSpec([], tf.int64)), items.read


@pytest.mark.parametrize("name", sorted(OVERRIDDEN - {"element_spec"}))
def test_methods_take_tf_datas_arguments_in_its_order(name):
    stock = list(inspect.signature(getattr(tf.data.Dataset, name)).parameters)
    stock = ["args", "output_type", "name"] if name == "range" else stock  # its `**kwargs`
    assert list(inspect.signature(getattr(tfra.Dataset, name)).parameters)[: len(stock)] == stock


def test_structures_and_specs_are_tf_datas():
    arrays = {
        "pair": Pair(np.arange(6), np.ones((6, 2), "f4")),
        "text": [f"t{i}" for i in range(6)],
        "ragged": tf.ragged.constant([[1] * i for i in range(6)]),
    }
    ours, stock = tfra.from_tensor_slices(arrays), tf.data.Dataset.from_tensor_slices(arrays)
    for change in (lambda d: d, lambda d: d.batch(4), lambda d: d.batch(4, drop_remainder=True)):
        assert change(ours).element_spec == change(stock).element_spec
        assert listed(change(ours)) == listed(change(stock))


def test_padding_arguments_are_tf_datas():
    def padded(dataset):
        rows = dataset.map(lambda n: (tf.range(n), n))
        return rows.padded_batch(3, padded_shapes=([9], []), padding_values=(np.int64(-1), None))

    assert listed(padded(numbers(7))) == listed(padded(tf.data.Dataset.range(7)))


def test_indexing():
    data = tfra.zip(np.arange(10), np.arange(10) * 10)
    assert plain(data[3]) == plain(data[np.int32(-7)]) == plain(data[tf.constant(3)]) == (3, 30)
    assert plain(data[[5, 1, -5]]) == ([5, 1, 5], [50, 10, 50])
    assert plain(data[8:2:-3]) == ([8, 5], [80, 50])
    assert plain(data[np.arange(10) > 7]) == ([8, 9], [80, 90])
    assert plain(data[4:4]) == plain(data[[]]) == ([], [])
    assert plain(data.map(lambda a, b: a + b)[1:3]) == [11, 22]
    assert plain(numbers(3).repeat()[10**15]) == 1
    assert plain(numbers(9).padded_batch(2).padded_batch(2)[1]) == [[4, 5], [6, 7]]
    for outside in (10, -11, [0, 10], [True]):
        with pytest.raises(IndexError):
            data[outside]
    for wrong in (1.5, "x", (0, 1), [[0]]):
        with pytest.raises(TypeError):
            data[wrong]


def test_only_the_kept_records_are_read_and_mapped():
    data, read = logged(1000)
    calls = []
    mapped = data.map(lambda x: tf.numpy_function(lambda n: calls.append(n) or n, [x], tf.int64))
    got = listed(mapped.shuffle(seed=0).prefetch(2).shard(8, 3).skip(100).take(20).batch(6))
    assert sorted(read) == sorted(calls) == sorted(np.concatenate(got))
    assert len(read) == 20


def test_counts_cost_nothing():
    data = numbers(1000).repeat(10**15).shuffle(seed=0).skip(10**18 - 3)
    assert len(listed(data)) == len(data) == 3
    with pytest.raises(ValueError, match=r"limit is 2\*\*62"):
        numbers(2).repeat(2**61 + 1).shuffle()
    with pytest.raises(ValueError, match=r"limit is 2\*\*63"):
        numbers(4).repeat(2**62)


def test_a_map_is_traced_once_when_it_is_called():
    traces, datasets = [], []
    for offset in range(3):
        datasets.append(numbers(2).map(lambda x: traces.append(1) or x + offset))  # noqa: B023
    assert [listed(each.shard(1, 0).batch(2)) for each in datasets] == [
        [[n, n + 1]] for n in range(3)
    ]
    assert len(traces) == 3


def test_a_map_keeps_autograph_and_captured_variables():
    factor = tf.Variable(2, dtype=tf.int64)

    def scale_odd(x):
        if x % 2 == 1:
            x *= factor
        return x

    data = numbers(4).map(scale_odd, num_parallel_calls=4, deterministic=False)
    assert listed(data) == [0, 2, 2, 6]
    factor.assign(3)
    assert listed(data) == [0, 3, 2, 9]


def test_shards_can_be_made_equally_long():
    shards = [listed(numbers(11).shard(3, i, drop_remainder=True)) for i in range(3)]
    assert shards == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]


def test_options_reach_the_pipeline():
    options = tf.data.Options()
    options.threading.private_threadpool_size = 3
    data = numbers(4).with_options(options).shuffle(seed=0).batch(2)
    assert isinstance(data, tfra.Dataset)
    assert data.options().threading.private_threadpool_size == 3
    assert data.unbatch().options().threading.private_threadpool_size == 3


@pytest.mark.parametrize(
    "use",
    [
        lambda d: tf.data.Dataset.range(3).interleave(lambda i: d.shard(3, i), cycle_length=2),
        lambda d: tf.data.Dataset.range(3).flat_map(lambda i: d.skip(i).take(i + 1).batch(i + 1)),
        lambda d: tf.data.Dataset.range(2).flat_map(lambda i: d.map(lambda x: x + i)),
        lambda d: tf.data.Dataset.range(2).flat_map(lambda i: d.take(3).map(lambda x: x + 1)),
        lambda d: tf.data.Dataset.sample_from_datasets([d, d.skip(5)], seed=1),
        lambda d: tf.data.Dataset.zip((d, d.skip(1))).enumerate(),
        lambda d: d.concatenate(tf.data.Dataset.range(2)),
        lambda d: d.window(3).flat_map(lambda window: window.batch(3)),
        lambda d: d.batch(4).rebatch(3),
        lambda d: d.apply(lambda each: each.take_while(lambda x: x < 4)),
        lambda d: tf.data.Dataset.from_tensors(d.reduce(np.int64(0), lambda a, b: a + b)),
    ],
)
def test_the_rest_of_tf_data_works(use):
    assert listed(use(numbers(10))) == listed(use(tf.data.Dataset.range(10)))


def test_symbolic_shards_can_be_made_equally_long():
    data = numbers(11)
    joined = tf.data.Dataset.range(3).flat_map(lambda i: data.shard(3, i, drop_remainder=True))
    assert listed(joined) == [0, 3, 6, 1, 4, 7, 2, 5, 8]


def test_ignoring_errors_drops_only_the_bad_records():
    checked = numbers(9).map(
        lambda x: tf.debugging.check_numerics(1 / tf.cast(x % 4, "float32"), "")
    )
    assert len(listed(tfra.zip(checked, np.arange(9)).ignore_errors())) == 6
    assert [n for _, n in listed(tfra.zip(checked, np.arange(9)).ignore_errors())] == [
        1,
        2,
        3,
        5,
        6,
        7,
    ]


def test_zip_keeps_structure_and_refuses_other_lengths():
    zipped = tfra.zip({"x": numbers(4).map(lambda x: -x), "y": (np.arange(4), numbers(4))})
    assert sorted(listed(zipped.shuffle().batch(1)), key=lambda row: row["y"]) == [
        {"x": [-n], "y": ([n], [n])} for n in range(4)
    ]
    with pytest.raises(ValueError, match=r"\[4, 5\]"):
        tfra.zip(numbers(4), numbers(5))
    with pytest.raises(TypeError, match="random access"):
        tfra.zip(numbers(4), tf.data.Dataset.range(4))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda d: d.batch(0), "`batch_size` must be at least 1"),
        (lambda d: d.batch(2.5), "must be an integer"),
        (lambda d: d.shard(2, 2), "shard 2 of 2"),
        (lambda d: d.at_epoch(-1), "at least 0"),
        (lambda d: len(d.repeat()), "infinite"),
        (lambda d: d.repeat().batch(2).shuffle(), "Call `shuffle` before"),
        (lambda d: tfra.from_tensor_slices((np.ones(2), np.ones(3))), r"\(2,\), \(3,\)"),
    ],
)
def test_bad_arguments_are_named(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use(numbers(5))


@pytest.mark.usefixtures("in_an_empty_folder")
def test_a_fixed_pipeline_runs_in_another_process(tmp_path):
    path = write_h5(tmp_path / "a.h5", x=np.arange(50))
    data = tfra.HDF5Dataset(path, "x").shuffle().at_epoch(3).batch(7)
    graph = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(data))
    (tmp_path / "graph").write_bytes(graph.numpy())
    code = """
        import tensorflow as tf, tfra.native.library
        tfra.native.library.load()
        variant = tf.raw_ops.DatasetFromGraph(graph_def=open("graph", "rb").read())
        data = tf.data.experimental.from_variant(variant, tf.TensorSpec([None], tf.int64))
        print([batch.numpy().tolist() for batch in data])
    """
    assert printed_by(code).strip() == str(listed(data))


def test_every_method_of_tf_datas_that_makes_a_dataset_gives_a_tfra_dataset():
    """A method that TensorFlow adds gives an ordinary one, until `StockMethods` lists it."""
    runs_it = {"as_numpy_iterator", "get_single_element", "options", "reduce", "save"}
    public = {name for name in vars(tf.data.Dataset) if not name.startswith("_")}
    inherited = {
        name
        for name in public
        if inspect.getattr_static(tfra.Dataset, name) is vars(tf.data.Dataset)[name]
    }
    assert inherited == runs_it


def test_a_slice_of_an_endless_dataset():
    assert plain(numbers(3).repeat()[2:9:2]) == [2, 1, 0, 2]


def test_indexing_inside_a_function():
    data = numbers(9)

    @tf.function
    def read():
        assert (data[2].shape, data[2:5].shape) == ([], [3])
        return data[2], data[2:5]

    assert plain(read()) == (2, [2, 3, 4])


def test_constructors_inside_a_function_are_tf_datas():
    def rows(n):
        counted = tfra.Dataset.range(n)
        return tfra.Dataset.zip(counted, tfra.Dataset.from_tensor_slices(tf.fill([n], n)))

    assert listed(numbers(3).flat_map(rows)) == [(0, 1), (0, 2), (1, 2)]


def test_a_stream_may_follow_in_concatenate():
    odd = numbers(5).filter(lambda x: x % 2 > 0)
    assert listed(numbers(2).concatenate(odd)) == [0, 1, 1, 3]
