"""Which saved states of tf.data's iterator are trusted, and what happens to all the others."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pipelines
import pytest
import tensorflow as tf
from jobs.loaders import Recorder
from pipelines import number
from support import listed, plain

import tfra
from tfra.compat.functions import operations_of
from tfra.execute import replaying
from tfra.plan.node import walk
from tfra.plan.stream import Stream

pytestmark = [
    pytest.mark.usefixtures("in_an_empty_folder"),
    pytest.mark.filterwarnings("ignore:This `shuffle` mixes only a buffer"),
]

Dataset = tf.data.Dataset


def stream():
    return tfra.Dataset.range(1, 30).shuffle(seed=0).filter(lambda x: x % 7 > 0)


def inner(step):
    return lambda d: d.interleave(lambda x: step(Dataset.range(x, x + 5)), 2)


def opening(make):
    """The filter keeps tfra from opening the files itself."""
    return lambda d: d.flat_map(lambda _: make().filter(lambda x: x != 3))


def offsets_reader():
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=["2.tfrecord"], compression_type="", buffer_size=64, byte_offsets=[0]
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


STEPS = [
    lambda d: d.batch(3).rebatch(2).unbatch().padded_batch(2).unbatch().ragged_batch(2).unbatch(),
    lambda d: d.skip(2).take(19).shard(2, 1).map(lambda x: x // 3).unique().repeat(),
    lambda d: d.take_while(lambda x: x < 99).scan(np.int64(0), lambda s, x: (s + x, s)),
    lambda d: d.window(3, 2).flat_map(lambda w: w).shuffle(5, seed=1),
    lambda d: d.group_by_window(lambda x: x % 3, lambda _, w: w.batch(3), 3).unbatch(),
    lambda d: d.concatenate(d).map(lambda x: x + 0 // (x % 5)).ignore_errors(),
    lambda d: d.sample_from_datasets([d, d.map(lambda x: -x)], seed=1),
    lambda d: d.zip(d, d.skip(1)).map(pipelines.pair),
    lambda d: d.apply(tf.data.experimental.assert_cardinality(25)),
    inner(lambda d: d.batch(2).unbatch().padded_batch(3).unbatch().prefetch(2)),
    inner(lambda d: d.skip(1).take(3).repeat(2).shuffle(4, seed=1).map(abs, 2)),
    inner(lambda d: Dataset.zip(d, d.concatenate(d).skip(1)).map(pipelines.pair)),
    inner(lambda d: d.interleave(lambda x: Dataset.from_tensor_slices([x, -x]), 2)),
    inner(lambda d: d.flat_map(Dataset.from_tensors).with_options(tf.data.Options())),
    opening(lambda: tf.data.TextLineDataset("2.txt").map(number)),
    opening(lambda: tf.data.TFRecordDataset("2.tfrecord").map(number)),
    opening(lambda: offsets_reader().map(number)),
    opening(lambda: tf.data.FixedLengthRecordDataset("2.txt", 4, 0, 3).map(number)),
]


def test_the_steps_below_cover_all_that_is_trusted():
    pipelines.write_files(Path())
    nodes = [node for step in STEPS for node in walk(step(stream())._plan)]
    streams = [node for node in nodes if isinstance(node, Stream)]
    ops = {op.type for x in streams for f in x.functions for op in operations_of(f.graph)}
    assert {node.method for node in streams} == set(replaying.RESTORED_METHODS.split())
    assert ops >= set(replaying.RESTORED_OPS.split())


@pytest.mark.parametrize("step", STEPS)
def test_a_trusted_state_is_restored_exactly(step):
    pipelines.write_files(Path())
    data = step(stream()).take(24).at_epoch(0)
    expected, iterator, other = listed(data), iter(data), iter(data)
    for done in range(len(expected)):
        if done % 3 == 1:
            tf.train.Checkpoint(iterator=other).read(
                tf.train.Checkpoint(iterator=iterator).write("a")
            )
            assert list(map(plain, other)) == expected[done:]
        next(iterator)


def test_symbolic_checkpoints_are_exact_too():
    options = tf.data.Options()
    options.experimental_symbolic_checkpoint = True
    data = tfra.Dataset.range(99).shuffle(seed=0).batch(4).with_options(options).at_epoch(0)
    iterator, other = iter(data), iter(data)
    first = [plain(next(iterator)) for _ in range(5)]
    tf.train.Checkpoint(iterator=other).read(tf.train.Checkpoint(iterator=iterator).write("a"))
    assert first + list(map(plain, other)) == listed(data)


class CrashError(Exception):
    pass


def trained_on(data, folder="backup", crash_after=None):
    model, batches = Recorder(), data.map(lambda x: (x, x)).batch(4)

    def crash(*_, **__):
        if len(model.trained) == crash_after:
            raise CrashError

    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_begin=crash)]
    callbacks += [tfra.BackupAndRestore(folder, 1, dataset=batches)]
    try:
        model.fit(batches, epochs=2, steps_per_epoch=9, callbacks=callbacks, verbose=0)
    except CrashError:
        assert crash_after is not None
    return model.trained


def inner_csv():
    def rows(name):
        kept = tf.data.experimental.CsvDataset(name, [0], header=True).filter(lambda x: x % 5 > 0)
        return kept.map(lambda x: x)

    stock = Dataset.list_files("*.txt", seed=0).filter(lambda name: name != "./1.txt")
    return tfra.from_dataset(stock.interleave(rows, 2).repeat().shuffle(9, seed=0))


def test_a_csv_reader_in_a_function_is_replayed():
    pipelines.write_files(Path())
    assert trained_on(inner_csv(), crash_after=7) + trained_on(inner_csv()) == trained_on(
        inner_csv()
    )
    with pytest.raises(TypeError, match=r"CSVDatasetV2 in interleave.*at_epoch\(epoch\).skip"):
        tf.train.Checkpoint(iterator=iter(inner_csv())).write("a")
    assert listed(inner_csv().at_epoch(0).skip(9).take(5)) == listed(inner_csv().take(14))[9:]


def test_a_cache_whose_folder_is_gone():
    def cached():
        return stream().take_while(lambda x: x > 0).cache("kept").repeat().shuffle(5, seed=0)

    with pytest.warns(UserWarning, match="`cache` after a shuffle"):
        before = trained_on(cached(), crash_after=11)
        shutil.rmtree("kept.tfra")
        assert before + trained_on(cached()) == trained_on(cached())


def draw(seed):
    return tf.random.uniform([], 0, 99, tf.int64, seed=seed)


WITH_STATE = {
    "scan": lambda d, seed: d.scan(0, lambda state, x: (state, x + draw(seed))),
    "group_by_window": lambda d, seed: d.group_by_window(
        lambda x: x % 2, lambda _, window: window.shuffle(5, seed), 5
    ),
}


@pytest.mark.parametrize("name", WITH_STATE)
def test_a_draw_that_no_backup_holds_needs_a_seed(name):
    def made(seed):
        return WITH_STATE[name](stream().repeat(), seed)

    with pytest.raises(TypeError, match=f"`{name}.*Give it a seed"):
        tfra.BackupAndRestore("backup", dataset=made(None))
    assert trained_on(made(1), crash_after=11) + trained_on(made(1)) == trained_on(made(1))


def test_a_counter_in_a_variable_is_refused_only_if_the_records_depend_on_it():
    count = tf.Variable(0, dtype=tf.int64)
    with pytest.raises(TypeError, match="use `enumerate`"):
        counted = Dataset.range(9).map(lambda x: x + count.assign_add(1))
        tfra.BackupAndRestore("backup", dataset=tfra.from_dataset(counted))

    def watched():
        return tfra.from_dataset(
            Dataset.range(9).repeat().map(lambda x: [count.assign_add(1), x][1])
        )

    assert trained_on(watched(), crash_after=11) + trained_on(watched()) == trained_on(watched())


def test_another_seed_of_an_inner_shuffle_starts_the_epoch_again():
    def made(seed):
        return stream().repeat().flat_map(lambda x: Dataset.range(x, x + 3).shuffle(3, seed))

    trained_on(made(1), crash_after=11)
    with pytest.warns(UserWarning, match="epoch 2 starts again.*another seed"):
        assert len(trained_on(made(2))) == 9
