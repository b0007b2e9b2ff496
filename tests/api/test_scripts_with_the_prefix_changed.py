"""Scripts as people write them for tf.data, with the prefix changed."""

import inspect
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import listed, numbers, plain, write_h5
from tensorflow.python.data.experimental.ops.distribute import compute_batch_size

import tfra

pytestmark = [
    pytest.mark.usefixtures("in_an_empty_folder"),
    pytest.mark.filterwarnings("error::UserWarning"),
]


def is_fully_shuffled(values):
    return abs(np.corrcoef(values, range(len(values)))[0, 1]) < 0.2 and values != sorted(values)


def parse(record):
    return tf.strings.to_number(record, tf.int64)


@pytest.fixture
def files():
    for file in range(4):
        with tf.io.TFRecordWriter(f"part-{file}") as writer:
            for n in range(file * 250, (file + 1) * 250):
                writer.write(b"%d" % n)
    return "part-*"


def test_the_usual_script(files):
    records = tfra.list_files(files).interleave(tfra.TFRecordDataset, cycle_length=2)
    kept = records.map(parse).cache().filter(lambda x: x % 2 == 0).map(lambda x: x // 2)
    batches = kept.shuffle(10).batch(50)
    first, second = (np.concatenate(listed(batches)).tolist() for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(500))
    assert is_fully_shuffled(first)


def test_a_shuffle_gets_in_front_of_filters_and_traces_nothing_again():
    data = numbers(1000).filter(lambda x: x >= 0)
    for divisor in (2, 3):
        data = data.filter(predicate=lambda x: x % divisor > 0).map(tf.identity)  # noqa: B023
    expected = [x for x in range(1000) if x % 2 and x % 3]
    for shuffled in (
        data.ignore_errors().shuffle(5),
        data.prefetch(1).repeat().shuffle(5).take(333),
    ):
        assert sorted(values := listed(shuffled)) == expected
        assert is_fully_shuffled(values)
    assert sorted(listed(data.repeat(2).shuffle(5))) == sorted(expected * 2)
    assert listed(numbers(3).filter(lambda x: False).repeat().shuffle(5)) == []


def test_select_takes_a_dataset_of_booleans():
    data = numbers(1000)
    assert plain(data.select(data.map(lambda x: x % 300 == 1))[:]) == [1, 301, 601, 901]
    with pytest.raises(IndexError, match="999 entries for 1000"):
        data.select(data.skip(1).map(lambda x: x > 0))
    with pytest.raises(TypeError, match="scalar booleans"):
        data.select(data)
    with pytest.raises(ValueError, match="order changes"):
        data.select(data.shuffle().map(lambda x: x > 0))


OPENERS = {
    "given": lambda names: tfra.TFRecordDataset(names).map(parse),
    "interleave": lambda names: names.interleave(lambda f: tfra.TFRecordDataset([f]).map(parse), 4),
    "flat_map": lambda names: names.flat_map(tfra.TFRecordDataset).map(parse),
}


@pytest.mark.parametrize("opened", OPENERS.values(), ids=OPENERS)
def test_shuffles_shards_and_repeats_of_the_names_move_whole_files(files, opened):
    assert sorted(plain(opened(tfra.list_files(files, shuffle=False).repeat(2))[:1000])) == list(
        range(1000)
    )
    for names in (tfra.list_files(files), tfra.list_files(files, False).shuffle(2)):
        records = np.array(listed(opened(names)))
        for file in range(4):
            assert records[records // 250 == file].tolist() == list(
                range(250 * file, 250 * file + 250)
            )
        both = listed(opened(names).shuffle().repeat(2))
        assert sorted(both[:1000]) == sorted(both[1000:]) == list(range(1000))
        assert both[:1000] != both[1000:]
        assert is_fully_shuffled(both[:1000])
    shards = [listed(opened(tfra.list_files(files).shard(3, n))) for n in range(3)]
    assert sorted(np.concatenate(shards)) == list(range(1000))
    assert list(map(len, shards)) == [500, 250, 250]
    assert "Add `.shuffle()`" in opened(tfra.list_files(files)).explain()
    assert "Add `.shuffle()`" not in opened(tfra.list_files(files)).shuffle().explain()


def test_the_names_are_tf_datas(files):
    for pattern in (files, ["part-3", "part-[01]"], tf.constant(files)):
        stock = listed(tf.data.Dataset.list_files(pattern, shuffle=False))
        assert listed(tfra.list_files(pattern, False)) == stock
    with pytest.raises(FileNotFoundError, match="no file matches"):
        tfra.Dataset.list_files("absent-*")


def test_other_functions_give_what_they_give_in_tf_data(files):
    for n in range(3):
        write_h5(f"{n}.h5", x=np.arange(3) + 10 * n)
    first = {of: listed(of.Dataset.list_files(files, False))[0] for of in (tfra, tf.data)}
    functions = [
        lambda of: lambda f: of.TFRecordDataset(f).take(2),
        lambda of: lambda f: of.TFRecordDataset(f).map(lambda r: tf.strings.substr(f, -1, 1) + r),
        lambda of: tf.data.TFRecordDataset,
        lambda of: lambda f: of.TFRecordDataset(f).map(lambda r: (r, f == first[of])),
    ]
    for function in functions:
        ours = tfra.list_files(files, False).interleave(function(tfra), 2)
        stock = tf.data.Dataset.list_files(files, False).interleave(function(tf.data), 2)
        assert listed(ours) == listed(stock) and len(ours) == len(listed(stock))
    names = tfra.list_files("*.h5", False)
    ours = names.interleave(lambda f: tfra.HDF5Dataset(f, "x").skip(1), 2)
    assert listed(ours) == plain(ours[:]) == [1, 11, 2, 12, 21, 22]
    ours = names.flat_map(lambda f: tfra.HDF5Dataset(f, "x").batch(2))
    assert listed(ours) == [[0, 1], [2], [10, 11], [12], [20, 21], [22]]
    with pytest.raises(ValueError, match='no dataset "y"'):
        tfra.list_files("*.h5").flat_map(lambda f: tfra.HDF5Dataset(f, "y"))

    def with_a_draw(name):
        draw = tf.random.uniform([])
        return tfra.TFRecordDataset(name).map(lambda _: draw)

    assert len(set(listed(tfra.list_files(files).flat_map(with_a_draw)))) == 4


def test_files_are_chosen_by_take_skip_and_filter(files):
    for choose in (
        lambda names: names.take(2).prefetch(1),
        lambda names: names.cache().skip(1),
        lambda names: names.filter(lambda name: tf.strings.regex_full_match(name, ".*[02].*")),
    ):
        ours = choose(tfra.list_files(files, False)).flat_map(tfra.TFRecordDataset)
        stock = choose(tf.data.Dataset.list_files(files, False)).flat_map(tf.data.TFRecordDataset)
        assert plain(ours[:]) == listed(stock)
    names = tfra.list_files(files)
    parts = [tfra.TFRecordDataset(each).map(parse) for each in (names.take(1), names.skip(1))]
    assert list(map(len, parts)) == [250, 750]
    assert all(sorted(listed(parts[0]) + listed(parts[1])) == list(range(1000)) for _ in range(3))
    for cut in (lambda d: d.take(2), lambda d: d.skip(1).take(2)):
        ours, stock = (cut(of.Dataset.list_files(files, seed=5)) for of in (tfra, tf.data))
        assert sorted(listed(ours)) == sorted(listed(stock))


def test_a_cache_after_a_shuffle_warns_off_the_index_level_too():
    with pytest.warns(UserWarning, match="keeps the first epoch's order"):
        frozen = numbers(9).filter(lambda x: x > 0).shuffle(3).cache()
    assert listed(frozen) == listed(frozen)
    assert len(frozen.shuffle(2)) == 8 and sorted(listed(frozen.shuffle(2))) == list(range(1, 9))


def test_the_prefix_changes_no_meaning(files):
    def clips(of):
        names = of.Dataset.list_files(files)
        return names.flat_map(of.TFRecordDataset).map(parse).batch(5).shuffle(100).batch(2)

    assert (np.diff(np.concatenate(listed(clips(tfra)))) == 1).all()
    names = [f"part-{n}" for n in range(4)]
    for make in (
        lambda of: of.Dataset.list_files(files, False).interleave(of.TFRecordDataset, 4).take(80),
        lambda of: of.TFRecordDataset(names, num_parallel_reads=3),
        lambda of: of.TFRecordDataset(names, num_parallel_reads=tf.data.AUTOTUNE),
        lambda of: of.TFRecordDataset(of.Dataset.from_tensor_slices(names), None, None, 2),
    ):
        assert plain(make(tfra)[:]) == listed(make(tf.data))
    opened = tfra.from_tensor_slices(names).shuffle(4).interleave(tfra.TFRecordDataset, 2)
    assert is_fully_shuffled(listed(opened.map(parse).shuffle(10)))
    windows = numbers(999).window(3, 1, drop_remainder=True).flat_map(lambda w: w.batch(3))
    rows = np.array(listed(windows.shuffle(10)))
    assert (np.diff(rows) == 1).all() and is_fully_shuffled(rows[:, 0].tolist())
    with pytest.warns(UserWarning, match="mixes only a buffer"):
        tfra.Dataset.from_generator(lambda: range(9), tf.int64).shuffle(3)


@pytest.mark.parametrize(
    "make",
    [
        lambda of: of.range(3, 40, 7, output_type=tf.float32),
        lambda of: of.range(9, 0, -2).enumerate(5),
        lambda of: of.zip({"a": of.range(5), "b": (of.range(3).repeat(), of.range(9))}),
        lambda of: of.zip(of.range(2), of.range(0)),
        lambda of: of.zip(of.range(5), tf.data.Dataset.range(9)),
        lambda of: of.range(5).concatenate(tf.data.Dataset.range(2)),
        lambda of: of.range(5).repeat().enumerate().take(7),
        lambda of: of.choose_from_datasets([of.range(3), of.range(9)], of.range(2).repeat()),
    ],
)
def test_these_stay_at_the_index_level(make):
    ours, stock = make(tfra.Dataset), make(tf.data.Dataset)
    assert isinstance(ours, tfra.Dataset)
    assert (ours.element_spec, listed(ours)) == (stock.element_spec, listed(stock))
    assert [plain(ours[n]) for n in range(len(ours))] == listed(stock)


@pytest.mark.parametrize(
    "leave",
    [
        lambda d: d.batch(2).rebatch(2).unbatch(),
        lambda d: d.filter(lambda x: x > 0).take(5),
        lambda d: d.repeat().batch(2),
        lambda d: d.window(2).flat_map(lambda each: each),
        lambda d: tfra.Dataset.sample_from_datasets([d, d], stop_on_empty_dataset=True),
    ],
)
def test_a_buffer_that_is_the_only_shuffle_warns(leave):
    left = leave(numbers(9))
    with pytest.warns(UserWarning, match="mixes only a buffer"):
        left.shuffle(3)
    leave(numbers(9).shuffle()).shuffle(3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: numbers(100).shuffle().batch(5),
        lambda: numbers(100).split([0.9, 0.1], seed=None)[0].shuffle().map(noisy).cache().batch(5),
        lambda: (
            numbers(100)
            .map(noisy)
            .shuffle()
            .filter(lambda x: x > 9)
            .batch(2)
            .rebatch(2)
            .unbatch()
            .shuffle(9)
        ),
        lambda: numbers(100).shuffle(seed=0).at_epoch(1),
    ],
)
def test_a_checkpoint_of_an_iterator_restores_its_place_and_the_later_epochs(make):
    warnings.filterwarnings("ignore", "`cache` after")
    data, restarted = make(), make()
    listed(data)
    first, second = iter(data), iter(restarted)
    for _ in range(3):
        next(first)
    tf.train.Checkpoint(steps=second).restore(tf.train.Checkpoint(steps=first).save("a"))
    assert listed(second) == listed(first) != []
    assert listed(restarted) == listed(data)


def noisy(x):
    return tf.cast(x, tf.float32) + tf.random.uniform([])


def saved(data, save, load):
    save(data, f"saved-{id(data)}")
    return load(f"saved-{id(data)}")


def summed(total, x):
    return total + x, total


experimental = tf.data.experimental
REDUCER = experimental.Reducer(lambda _: np.int64(0), lambda a, b: a + b, lambda a: a)
USES = {
    "apply": lambda d: d.apply(lambda each: each.skip(2)),
    "as_numpy_iterator": lambda d: tf.constant(list(d.as_numpy_iterator())),
    "batch": lambda d: compute_batch_size(d.batch(4).prefetch(1)),
    "bucket_by_sequence_length": lambda d: d.map(tf.range).bucket_by_sequence_length(
        tf.size, [4], [2, 3]
    ),
    "cache": lambda d: d.cache().repeat(2),
    "cardinality": lambda d: [d.cardinality(), experimental.cardinality(d.repeat())],
    "choose_from_datasets": lambda d: d.choose_from_datasets(
        [d, d.skip(3)], d.map(lambda x: x % 2)
    ),
    "concatenate": lambda d: tf.data.Dataset.range(2).concatenate(d).concatenate(d),
    "counter": lambda d: d.counter(3).take(2),
    "element_spec": lambda d: tf.constant(repr(experimental.get_structure(d))),
    "enumerate": lambda d: d.apply(experimental.enumerate_dataset(2)),
    "filter": lambda d: d.filter(lambda x: x > 3),
    "fingerprint": lambda d: [d.fingerprint() == each.fingerprint() for each in (d, d.skip(1))],
    "flat_map": lambda d: d.flat_map(d.take),
    "from_generator": lambda d: d.from_generator(lambda: [1, 2], tf.int32),
    "from_tensor_slices": lambda d: d.from_tensor_slices([d, d.skip(7)]).flat_map(lambda x: x),
    "from_tensors": lambda d: d.from_tensors([1, 2]),
    "get_single_element": lambda d: experimental.get_single_element(d.batch(9)),
    "group_by_window": lambda d: d.group_by_window(lambda x: x % 2, lambda _, w: w.batch(2), 2),
    "ignore_errors": lambda d: d.map(lambda x: 9 // x).apply(experimental.ignore_errors()),
    "interleave": lambda d: d.interleave(tf.data.Dataset.range, 2),
    "list_files": lambda d: d.list_files(__file__),
    "load": lambda d: saved(d, experimental.save, experimental.load),
    "map": lambda d: d.apply(experimental.map_and_batch(tf.square, 2)),
    "options": lambda d: tf.constant(d.options().deterministic is None),
    "padded_batch": lambda d: d.map(tf.range).padded_batch(4),
    "prefetch": lambda d: d.prefetch(2).apply(experimental.prefetch_to_device("/cpu:0")),
    "ragged_batch": lambda d: d.map(tf.range).apply(experimental.dense_to_ragged_batch(4)),
    "random": lambda d: d.random(seed=1).take(2),
    "range": lambda d: d.range(2, 5),
    "rebatch": lambda d: d.batch(4).rebatch(3),
    "reduce": lambda d: d.reduce(np.int64(0), tf.add),
    "rejection_resample": lambda d: d.rejection_resample(
        lambda x: x % 2, [0.5, 0.5], [0.5, 0.5], 1
    ),
    "repeat": lambda d: d.repeat(2),
    "sample_from_datasets": lambda d: d.sample_from_datasets([d, d], seed=1).batch(18).map(tf.sort),
    "save": lambda d: saved(d, type(d).save, tf.data.Dataset.load),
    "scan": lambda d: d.scan(np.int64(0), summed),
    "shard": lambda d: d.shard(2, 1),
    "shuffle": lambda d: d.shuffle(3).batch(9).map(tf.sort),
    "skip": lambda d: d.skip(3),
    "snapshot": lambda d: d.snapshot(f"snapshot-{id(d)}"),
    "sparse_batch": lambda d: d.map(tf.range).sparse_batch(4, [9]).map(tf.sparse.to_dense),
    "take": lambda d: d.take(3),
    "take_while": lambda d: d.take_while(lambda x: x < 3),
    "unbatch": lambda d: d.batch(2).rebatch(2).unbatch(),
    "unique": lambda d: d.map(lambda x: x // 2).unique(),
    "window": lambda d: d.window(3).flat_map(lambda each: each.batch(3)),
    "with_options": lambda d: d.with_options(tf.data.Options()),
    "zip": lambda d: d.zip(d, d.skip(1)),
    "assert_cardinality": lambda d: d.apply(experimental.assert_cardinality(9)),
    "copy_to_device": lambda d: d.apply(experimental.copy_to_device("/cpu:0")),
    "from_variant": lambda d: experimental.from_variant(experimental.to_variant(d), d.element_spec),
    "get_next_as_optional": lambda d: experimental.get_next_as_optional(iter(d)).get_value(),
    "group_by_reducer": lambda d: d.apply(experimental.group_by_reducer(lambda x: x % 2, REDUCER)),
    "pad_to_cardinality": lambda d: d.map(lambda x: {"x": x}).apply(
        experimental.pad_to_cardinality(11)
    ),
    "parallel_interleave": lambda d: d.apply(experimental.parallel_interleave(d.take, 2)),
    "table_from_dataset": lambda d: experimental.table_from_dataset(
        d.enumerate(1), default_value=-1
    ).lookup(tf.constant([3], tf.int64)),
    "split_dataset": lambda d: keras.utils.split_dataset(d, 0.75)[1],
    "split_batches": lambda d: keras.utils.split_dataset(d.batch(2), 0.75)[0],
    "adapt": lambda d: (layer := keras.layers.IntegerLookup(), layer.adapt(d.batch(2)), layer([3]))[
        2
    ],
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_tf_datas_whole_surface(use):
    def result(data):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            made = use(data)
            return listed(made) if isinstance(made, tf.data.Dataset) else plain(made)

    assert result(numbers(9)) == result(tf.data.Dataset.from_tensor_slices(np.arange(9)))


def test_no_method_is_left_out_of_that():
    assert {name for name, _ in inspect.getmembers(tf.data.Dataset) if name[0] != "_"} <= set(USES)
