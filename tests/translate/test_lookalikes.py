"""Pipelines that differ in one point from a form which tfra reads at random.

Each must give tf.data's elements in tf.data's order, whether or not it keeps random access.
"""

import gzip
from pathlib import Path

import numpy as np
import pipelines
import pytest
import tensorflow as tf
from pipelines import number
from support import listed

import tfra

pytestmark = [
    pytest.mark.usefixtures("in_an_empty_folder"),
    pytest.mark.filterwarnings("ignore:tfra cannot see into"),
]

Dataset = tf.data.Dataset
Lines = tf.data.TextLineDataset
NAMES = [f"{file}.txt" for file in range(len(pipelines.LENGTHS))]


@pytest.fixture(autouse=True)
def files(in_an_empty_folder):
    pipelines.write_files(Path())


def cases(table):
    return pytest.mark.parametrize("make", table.values(), ids=table)


def check(make):
    """`make` is called for each side, since some pipelines have state."""
    ours = tfra.from_dataset(make())
    stock = make()
    expected = listed(stock)
    assert listed(ours) == expected != []
    assert ours.cardinality() in (len(expected), stock.cardinality())


def beside(other):
    return lambda name, n: Dataset.zip(Lines(name), other(n))


def running(step, state=0):
    return lambda name, n: Lines(name).scan(np.int64(state), step)


SCALE = tf.constant(3, tf.int64)

OPENING_A_FILE = {
    "a range with a step": beside(lambda n: Dataset.range(0, 99, 2)),
    "a range with its own step": beside(lambda n: Dataset.range(0, 99, n + 1)),
    "a range of int32": beside(lambda n: Dataset.range(99, output_type=tf.int32)),
    "a range from below zero": beside(lambda n: Dataset.range(n - 3, 99)),
    "a counter with a step": beside(lambda n: Dataset.counter(n, 2)),
    "a counter of int32": beside(lambda n: Dataset.counter(dtype=tf.int32)),
    "a repeated pair": beside(lambda n: Dataset.range(n, n + 2).repeat()),
    "a scan that doubles": running(lambda state, line: (state * 2 + 1, state)),
    "a scan that gives the line too": running(lambda state, line: (state + 1, (state, line))),
    "a scan of vectors": running(lambda state, line: (state + 1, state), np.arange(2)),
    "two files for each name": lambda name, n: Lines([name, NAMES[0]]),
    "a flat_map of two tensors": lambda name, n: Dataset.from_tensor_slices(([name], [n])).flat_map(
        lambda name, n: Lines(name).skip(n)
    ),
    "a flat_map that captures a value of each name": lambda name, n: Dataset.from_tensor_slices(
        [name]
    ).flat_map(lambda name: Lines(name).skip(n)),
    "a buffer size for each name": lambda name, n: Lines(name, buffer_size=100 + n),
    "a map that captures both kinds": lambda name, n: Lines(name).map(
        lambda line: (number(line) * SCALE + n, name)
    ),
}


@cases(OPENING_A_FILE)
def test_a_function_that_opens_files(make):
    check(lambda: Dataset.from_tensor_slices((NAMES, np.arange(len(NAMES)))).interleave(make, 2))


def test_files_that_are_compressed_in_different_ways():
    Path("a.gz").write_bytes(gzip.compress(b"1\n2\n"))
    files = (["a.gz", NAMES[0]], ["GZIP", ""])
    check(lambda: Dataset.from_tensor_slices(files).flat_map(Lines))


def test_a_bad_record_does_not_use_up_the_turn_of_its_file():
    def opened(name):
        return Lines(name).map(lambda line: number(line) + 0 // (number(line) % 3)).ignore_errors()

    check(lambda: Dataset.from_tensor_slices(NAMES).interleave(opened, 3))


def test_a_file_beside_an_endless_counter_alone():
    def opened(name):
        return Dataset.zip(Lines(name).repeat(), Dataset.counter())

    check(lambda: Dataset.from_tensor_slices(NAMES[:1]).flat_map(opened).take(12))


def counted(names):
    count = tf.Variable(-1)
    return names.map(lambda _: tf.gather(NAMES, count.assign_add(1) % 3))


LISTING_NAMES = {
    "a counting map": counted,
    "a filter and a repeat": lambda names: names.filter(lambda name: name != NAMES[2]).repeat(2),
    "a filter after the shuffle": lambda names: names.shuffle(4, 1).filter(lambda n: n != NAMES[2]),
    "a shard after the shuffle": lambda names: names.shuffle(4, 1).shard(2, 1),
    "two shuffles": lambda names: names.shuffle(4, 1).shuffle(3, 2),
}


@cases(LISTING_NAMES)
@pytest.mark.parametrize("cycle", [1, 2])
def test_names_of_files(make, cycle):
    check(lambda: make(Dataset.from_tensor_slices(NAMES)).interleave(Lines, cycle).enumerate())


def rows():
    return Dataset.range(23).map(lambda x: tf.stack([x, -x]))


def ragged_rows():
    return Dataset.range(23).map(lambda x: tf.range(x % 4))


COLUMN = np.arange(4)[:, None]

UNBATCHING = {
    "every second batch": lambda: rows().batch(4).shard(2, 1),
    "a cut of repeated batches": lambda: rows().batch(4).repeat(2).skip(7),
    "batches of two sizes": lambda: Dataset.zip(
        rows().batch(4).concatenate(rows().batch(4)), rows().repeat(2).take(23).batch(4).repeat(2)
    ),
    "stored batches": lambda: Dataset.from_tensor_slices(np.arange(12).reshape(4, 3)),
    "stored and new batches": lambda: Dataset.from_tensor_slices(
        np.arange(12).reshape(2, 3, 2)
    ).concatenate(rows().batch(3, True)),
    "filtered batches": lambda: rows().batch(4).filter(lambda x: x[0, 0] != 4),
    "padded batches": lambda: ragged_rows().padded_batch(4),
    "a value for each place in the batch": lambda: rows().batch(4, True).map(lambda x: x + COLUMN),
    "one row for all places": lambda: rows().batch(4).map(lambda x: x + np.array([[1, 2]])),
    "a vector across the rows": lambda: (
        Dataset.range(20).batch(2, True).map(lambda x: x + np.array([[10], [20], [30]]))
    ),
    "a ragged result": lambda: rows().batch(4).map(lambda x: tf.ragged.range(x[:, 0] % 3)),
    "a constant result": lambda: rows().batch(2, True).map(lambda x: (x, tf.constant([5, 6]))),
    "a check": lambda: rows().batch(4).map(lambda x: (tf.Assert(tf.size(x) > 2, [x]), x)[1]),
    "an unknown rank": lambda: (
        rows().batch(4).map(lambda x: tf.numpy_function(np.cumsum, [x], tf.int64, False))
    ),
}


@cases(UNBATCHING)
def test_unbatch(make):
    check(lambda: make().unbatch())


def pairs():
    return Dataset.range(11).map(lambda x: (x, -x))


WINDOWS = {
    "a zip before the batch": lambda: (
        pairs().window(3, 1, 1, True).flat_map(lambda a, b: Dataset.zip(b, a).batch(3))
    ),
    "one side that is mapped": lambda: (
        pairs()
        .window(3, 2, 1, True)
        .flat_map(lambda a, b: Dataset.zip(a.batch(3), b.map(abs).batch(3)))
    ),
    "a size that is computed": lambda: (
        Dataset.range(11).window(4, 2, 1, True).flat_map(lambda w: w.batch(w.cardinality() // 2))
    ),
    "ragged records": lambda: (
        Dataset.from_tensor_slices(tf.ragged.constant([[[1]], [[2, 3]], [[], [4]], [[5]]]))
        .window(2, 1, 1, True)
        .flat_map(lambda w: w.batch(2))
    ),
}


@cases(WINDOWS)
def test_windows(make):
    check(make)


def as_keras_gathers(positions):
    """The form of `timeseries_dataset_from_array`, with other arithmetic in its map."""
    starts = Dataset.from_tensors(np.arange(6) * 2).repeat()
    return lambda: Dataset.zip(Dataset.range(6), starts).map(positions)


RANGES = {
    "an end that is a product": as_keras_gathers(lambda i, at: tf.range(at[i], at[i] * 2)),
    "an end from another start": as_keras_gathers(lambda i, at: tf.range(i, at[i] + 3)),
    "a length that varies": as_keras_gathers(lambda i, at: tf.range(at[i], at[i] + i)),
    "a range that falls": as_keras_gathers(lambda i, at: tf.range(at[i], at[i] + -3, -1)),
    "floats": as_keras_gathers(
        lambda i, at: tf.range(start := tf.cast(at[i], tf.float32), start + 2.5, 0.5)
    ),
}


@cases(RANGES)
def test_time_series(make):
    check(make)


def three():
    return [Dataset.range(4), Dataset.range(10, 16), Dataset.range(20, 23)]


def sampled(inputs, weights, **options):
    return lambda: Dataset.sample_from_datasets(inputs(), weights, 1, **options).take(30)


MERGES = {
    "shuffled choices": lambda: Dataset.choose_from_datasets(
        three(), Dataset.range(3).repeat(3).shuffle(9, 1)
    ),
    "choices in a frozen order": lambda: Dataset.choose_from_datasets(
        three(), Dataset.range(3).repeat(3).shuffle(9, 1, False)
    ),
    "filtered choices": lambda: Dataset.choose_from_datasets(
        three(), Dataset.range(3).repeat(3).filter(lambda choice: choice != 1)
    ),
    "choices that outlast an input": lambda: Dataset.choose_from_datasets(
        three(), Dataset.range(3).repeat(9), stop_on_empty_dataset=False
    ),
    "endless choices of an endless and a short input": lambda: Dataset.choose_from_datasets(
        [Dataset.range(3).repeat(), Dataset.range(9, 13)], Dataset.range(2).repeat()
    ),
    "choices that repeat an input": lambda: Dataset.choose_from_datasets(
        three()[:2], Dataset.from_tensor_slices(np.array([0, 0, 0, 1])).repeat()
    ),
    "an input that is never chosen": lambda: Dataset.choose_from_datasets(
        three(), Dataset.range(2).repeat(), stop_on_empty_dataset=False
    ).take(10),
    "one endless input": sampled(lambda: [Dataset.range(4), Dataset.counter(9)], [0.5, 0.5]),
    "only endless inputs": sampled(
        lambda: [Dataset.range(4).repeat(), Dataset.range(5, 9).repeat()],
        [0.3, 0.7],
        stop_on_empty_dataset=True,
    ),
    "a weight of zero": lambda: sampled(three, tf.constant([0.5, 0.0, 0.5]))().take(7),
    "a stream at the end": lambda: three()[0].concatenate(three()[1].filter(lambda x: x > 12)),
    "an endless first input": lambda: three()[0].repeat().concatenate(three()[1]).take(30),
    "an endless last input": lambda: three()[0].concatenate(three()[1].repeat()).take(30),
}


@cases(MERGES)
def test_merges(make):
    check(make)


@pytest.mark.parametrize("choice", [-1, 3])
def test_a_choice_that_names_no_input_fails_as_in_tf_data(choice):
    stock = Dataset.choose_from_datasets(three(), Dataset.from_tensor_slices(np.array([0, choice])))
    for data in (stock, tfra.from_dataset(stock)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Selector index out of range"):
            listed(data)


def odd():
    return Dataset.range(20).filter(lambda x: x % 2 > 0)


def failing():
    return Dataset.range(20).map(lambda x: x + 0 // (x % 7))


def with_a_count():
    count = tf.Variable(0, dtype=tf.int64)

    def counting(x):
        return x * 100 + count.assign_add(1)

    # With more calls at once, tf.data's own result would differ from run to run.
    step = tf.data.experimental.map_and_batch(counting, 3, num_parallel_calls=1)
    return Dataset.range(10).apply(step)


OTHER_STEPS = {
    "take all": lambda: Dataset.zip(Dataset.range(9).take(-1), odd().take(-1)),
    "skip all": lambda: Dataset.range(9).skip(-1).concatenate(odd().skip(-1)).concatenate(odd()),
    "no repetition": lambda: odd().shard(2, 0).repeat(0).concatenate(odd()),
    "an empty stream without end": lambda: odd().take(0).repeat().concatenate(odd()),
    "a claim of no end": lambda: (
        Dataset.range(3).repeat().apply(tf.data.experimental.assert_cardinality(-1)).take(7)
    ),
    "one ragged element": lambda: Dataset.from_tensors(tf.ragged.constant([[1], [2, 3]])).repeat(2),
    "batches of datasets": lambda: (
        Dataset.range(12)
        .window(2)
        .batch(2)
        .flat_map(lambda windows: Dataset.from_tensor_slices(windows).flat_map(lambda w: w))
    ),
    "cached datasets": lambda: Dataset.range(12).window(5).cache().flat_map(lambda w: w.batch(2)),
    "padded batches that fail": lambda: failing().padded_batch(3).ignore_errors(),
    "a parallel map that fails": lambda: (
        Dataset.range(20).map(lambda x: x + 0 // (x % 7), 2).batch(3).ignore_errors()
    ),
    "map_and_batch that counts": with_a_count,
}


@cases(OTHER_STEPS)
def test_other_steps(make):
    check(make)


AFTER_A_CACHED_STREAM = {
    "repeat": lambda d: d.repeat(2),
    "take": lambda d: d.take(7),
    "skip": lambda d: d.skip(7),
    "a map of fixed batches": lambda d: d.batch(3, True).map(tf.reduce_sum),
    "padded_batch": lambda d: d.map(tf.range).padded_batch(3),
}


@cases(AFTER_A_CACHED_STREAM)
def test_a_cached_stream_has_a_length_through_later_steps(make):
    expected = listed(make(odd().cache()))
    ours = make(tfra.from_dataset(odd()).cache())
    assert len(ours) == len(expected)
    assert listed(ours) == expected


def coins(shape, sides=2):
    return tf.random.uniform(shape, 0, sides, tf.int64, seed=1)


def asserting(x):
    tf.raw_ops.Assert(condition=coins([]) > 0, data=[x])
    return x


DRAWS_THAT_PICK = {
    "the number of rows": lambda: (
        Dataset.range(20).map(lambda x: tf.fill(coins([1], 4), x)).unbatch()
    ),
    "the choices": lambda: Dataset.choose_from_datasets(
        three(), Dataset.range(9).map(lambda _: coins([], 3))
    ),
    "a check that fails": lambda: Dataset.range(20).map(asserting).ignore_errors(),
}


@cases(DRAWS_THAT_PICK)
def test_a_seeded_draw_that_decides_which_records_come(make):
    check(make)
