"""`tfra.from_dataset`, against the pipeline that it is given."""

import collections
import gzip
import tracemalloc
import zlib
from pathlib import Path

import keras
import numpy as np
import pipelines
import pytest
import tensorflow as tf
from support import listed, plain

import tfra
from tfra.plan.interleave import interleave

pytestmark = [
    pytest.mark.usefixtures("in_an_empty_folder"),
    pytest.mark.filterwarnings("error::UserWarning"),
]

Dataset = tf.data.Dataset


def in_any_order(elements):
    return sorted(map(repr, elements))


def same(stock, indexed=True):
    ours, expected = tfra.from_dataset(stock), listed(stock)
    assert ours.element_spec == stock.element_spec
    assert listed(ours) == expected != []
    assert ours._plan.is_stream != indexed
    if indexed:
        assert (len(ours), plain(ours[-1])) == (len(expected), expected[-1])
    return ours


def mixes_fully(numbers):
    return abs(np.corrcoef(numbers, range(len(numbers)))[0, 1]) < 0.2


@pytest.fixture
def names():
    return pipelines.write_files(Path())


# Files


@pytest.mark.parametrize("cycle", [1, 2, 3, 9])
@pytest.mark.parametrize("block", [1, 2, 5])
def test_interleave_has_tf_datas_order(names, cycle, block):
    parallel = 2 if cycle == 3 else None
    listing = Dataset.from_tensor_slices(names["records"]).repeat(1 + (block == 2))
    same(listing.interleave(tf.data.TFRecordDataset, cycle, block, parallel))


def numbered(name, label):
    lines = tf.data.TextLineDataset(name).enumerate(3)
    return Dataset.zip(lines, Dataset.from_tensors(label).repeat()).skip(1)


FUNCTIONS = {
    "header": lambda name, _: tf.data.TextLineDataset(name).skip(1),
    "part": lambda name, n: tf.data.TextLineDataset(name).skip(n % 3).take(n + 2).prefetch(1),
    "name": lambda name, n: tf.data.TextLineDataset(name).map(
        lambda line: {"line": line, "of": tf.strings.split(name, ".")[0], "n": n * 2}, 2
    ),
    "ragged": lambda name, _: (
        tf.data.TextLineDataset(name)
        .map(lambda x: tf.strings.bytes_split([x]))
        .map(lambda x: (x, 1))
    ),
    "numbered": numbered,
    "derived name": lambda name, _: tf.data.TextLineDataset(tf.strings.join(["./", name])),
    "fixed": lambda name, _: tf.data.FixedLengthRecordDataset(name, 1, 1),
    "csv": lambda name, _: tf.data.experimental.CsvDataset(name, [tf.int32], header=True),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_what_a_function_may_do_with_its_file(names, function):
    listing = Dataset.from_tensor_slices((names["lines"][2:], np.arange(4)))
    same(listing.interleave(function, num_parallel_calls=tf.data.AUTOTUNE))
    same(listing.flat_map(function))


def test_what_else_it_does_stays_with_tf_data_and_still_resumes(names):
    listing = Dataset.from_tensor_slices(names["lines"])
    for stock in (
        listing.interleave(lambda name: tf.data.TextLineDataset(name).batch(2), 3),
        listing.interleave(lambda name: tf.data.TextLineDataset([name, name]), 3),
        listing.repeat().interleave(tf.data.TextLineDataset, 4).take(200),
    ):
        assert listed(same(stock, indexed=False).at_epoch(2).skip(5)) == listed(stock)[5:]


def test_compressed_files(names):
    for kind, pack in (("GZIP", gzip.compress), ("ZLIB", zlib.compress)):
        for reader, name in (
            (tf.data.TFRecordDataset, "records"),
            (tf.data.TextLineDataset, "lines"),
        ):
            Path("packed[1]").write_bytes(pack(Path(names[name][3]).read_bytes()))
            same(reader(["packed[1]"] * 2, kind, num_parallel_reads=2))


def test_a_shuffle_of_names_alone_moves_whole_files(names):
    stock = Dataset.list_files("*.tfrecord", seed=0).flat_map(tf.data.TFRecordDataset)
    ours = tfra.from_dataset(stock.map(pipelines.number))
    orders = [listed(ours) for _ in range(3)]
    assert len(set(map(tuple, orders))) == 3
    for order in orders:
        assert sorted(order) == sorted(listed(stock.map(pipelines.number)))
        assert np.count_nonzero(np.diff(order) != 1) < len(names["records"])
    assert "Add `.shuffle()`" in ours.explain()


def test_the_model_gardens_steps_give_disjoint_complete_shuffles(names):
    def own(index):
        listing = Dataset.from_tensor_slices(names["records"]).shuffle(6, seed=1).shard(2, index)
        records = listing.repeat().interleave(tf.data.TFRecordDataset, 2).shuffle(3)
        return tfra.from_dataset(records.map(pipelines.number))

    everything = sorted(listed(tf.data.TFRecordDataset(names["records"]).map(pipelines.number)))
    first, second = (plain(own(n)[: len(everything) // 2]) for n in range(2))
    assert sorted(first + second) == everything


@pytest.mark.parametrize("ignore_errors", [False, True])
def test_make_csv_dataset(ignore_errors):
    for part in range(3):
        rows = [f'{part * 300 + n},{n / 7},"a,{n}",{n % 2}' for n in range(300)]
        rows += ["1,2"] * ignore_errors
        Path(f"{part}.csv").write_text("\n".join(["id,x,text,y", *rows]))
    options = {"label_name": "y", "num_epochs": 1, "ignore_errors": ignore_errors}
    make = tf.data.experimental.make_csv_dataset
    same(make("*.csv", 64, shuffle=False, **options), indexed=not ignore_errors)
    shuffled = tfra.from_dataset(
        make("*.csv", 64, shuffle_buffer_size=5, num_parallel_reads=2, **options)
    )
    ids = np.concatenate([x["id"] for x, _ in shuffled])
    assert sorted(ids) == list(range(900)) and mixes_fully(ids)


def test_a_bad_row_is_named():
    Path("a.csv").write_text("x\n1\n2\nthree\n")
    data = tfra.from_dataset(tf.data.experimental.CsvDataset("a.csv", [0], header=True))
    with pytest.raises(tf.errors.OpError, match=r"a\.csv.*line 4"):
        listed(data)


# Keras's and TFDS's


def write_folder(suffix, content):
    for n in range(90):
        Path("root", f"class{n // 45}").mkdir(parents=True, exist_ok=True)
        Path("root", f"class{n // 45}", f"{n:02}.{suffix}").write_bytes(content(n))


LOADERS = {
    "png": (
        lambda n: tf.io.encode_png(np.full((3, 3, 3), n, "u1")).numpy(),
        lambda **k: keras.utils.image_dataset_from_directory("root", image_size=(2, 2), **k),
    ),
    "txt": (lambda n: b"%d" % n, lambda **k: keras.utils.text_dataset_from_directory("root", **k)),
    "wav": (
        lambda n: tf.audio.encode_wav(tf.fill([4 + n % 3, 1], n / 100), 8000).numpy(),
        lambda **k: keras.utils.audio_dataset_from_directory("root", **k),
    ),
}


@pytest.mark.parametrize("suffix", LOADERS)
def test_keras_folders(suffix):
    content, load = LOADERS[suffix]
    write_folder(suffix, content)
    ours = same(load(batch_size=4, shuffle=False))
    assert ours.class_names == ["class0", "class1"]
    stock = load(batch_size=1)
    shuffled = tfra.from_dataset(stock)
    first, second = listed(shuffled), listed(shuffled)
    assert in_any_order(first) == in_any_order(second) == in_any_order(listed(stock))
    assert abs(np.corrcoef(*(np.argsort(list(map(repr, x))) for x in (first, second)))[0, 1]) < 0.5


@pytest.mark.parametrize(
    "options", [{}, {"sequence_stride": 3, "sampling_rate": 2, "start_index": 4}]
)
def test_keras_time_series(options):
    series = np.arange(200.0).reshape(100, 2)
    make = keras.utils.timeseries_dataset_from_array
    stock = make(series, series[:, 0], 5, batch_size=8, **options)
    ours = tfra.from_dataset(stock)
    assert listed(ours) == listed(stock) and len(ours) == len(stock)
    assert ours.element_spec == stock.element_spec
    assert "once a record" not in ours.explain()
    shuffled = tfra.from_dataset(
        make(series, series[:, 0], 5, batch_size=None, shuffle=True, **options)
    )
    assert in_any_order(listed(shuffled)) == in_any_order(listed(ours.unbatch()))


@pytest.fixture
def tfds(monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    return tfds


@pytest.mark.filterwarnings("ignore::UserWarning:tensorflow_datasets")
def test_tfds(tfds):
    features = tfds.features.FeaturesDict(
        {"image": tfds.features.Image(shape=(2, 2, 1)), "label": np.int64}
    )
    Path("digits/1.0.0").mkdir(parents=True)
    for shard, labels in enumerate(np.split(np.arange(400), [90, 200, 330])):
        with tf.io.TFRecordWriter(
            f"digits/1.0.0/digits-train.tfrecord-{shard:05}-of-00004"
        ) as file:
            for label in labels:
                image = np.full((2, 2, 1), label % 256, "u1")
                file.write(features.serialize_example({"image": image, "label": label}))
    split = tfds.core.SplitInfo("train", [90, 110, 130, 70], num_bytes=10**5)
    tfds.folder_dataset.write_metadata(
        data_dir="digits/1.0.0",
        features=features,
        split_infos=[split],
        supervised_keys=("image", "label"),
        check_data=False,
    )
    load = tfds.builder_from_directory("digits/1.0.0").as_dataset
    same(load(split="train[10%:-75]+train[:3]", as_supervised=True))
    same(load(split="train", batch_size=7, read_config=tfds.ReadConfig(add_tfds_id=True)))
    shuffled = tfra.from_dataset(load(split="train", shuffle_files=True).shuffle(5).batch(50))
    labels = np.concatenate([batch["label"] for batch in shuffled])
    assert len(shuffled) == 8 and sorted(labels) == list(range(400)) and mixes_fully(labels)


def test_tfds_episodes_of_the_corpus(tfds, corpus):
    stock = tfds.builder_from_directory(corpus.parent / "tfds/bridge_dataset/1.0.0").as_dataset(
        "train[1:4]"
    )
    ours = tfra.from_dataset(stock)

    def actions(episodes):
        return [listed(each["steps"].map(lambda step: step["action"])) for each in episodes]

    assert len(ours) == 3 and actions(ours) == actions(stock)
    assert actions([ours[2]]) == actions(stock)[2:]
    steps = stock.flat_map(lambda episode: episode["steps"]).map(lambda step: step["action"])
    same(steps, indexed=False)


# Shuffles


def test_a_shuffle_is_complete_new_in_each_epoch_and_keeps_its_seed():
    stock = Dataset.range(500).shuffle(5, seed=3)
    first, second = (listed(tfra.from_dataset(stock).repeat(2)) for _ in range(2))
    assert first == second and first[:500] != first[500:] and mixes_fully(first[:500])
    assert first[:500] == listed(tfra.Dataset.range(500).shuffle(seed=3))


def test_a_cache_on_disk_after_a_shuffle():
    data = tfra.from_dataset(Dataset.range(100).shuffle(100).cache("kept"))
    assert listed(data) == listed(data) != sorted(listed(data)) == list(range(100))


@pytest.mark.parametrize("seed", [None, 0, 7])
@pytest.mark.parametrize("size", [10, 1000])
def test_a_frozen_shuffle_has_tf_datas_order(seed, size):
    stock = Dataset.range(200).map(lambda x: -x).shuffle(size, seed, reshuffle_each_iteration=False)
    same(stock.skip(50))
    if seed is not None:
        same(Dataset.range(99).filter(lambda x: x > 5).shuffle(size, seed, False), indexed=False)


# The other steps


Pair = collections.namedtuple("Pair", "x y")


@pytest.mark.parametrize(
    "make",
    [
        lambda d: d.window(4, 2, 3, True).flat_map(lambda w: w.batch(4)),
        lambda d: d.window(3, 1).flat_map(lambda w: w.batch(3, drop_remainder=True)),
        lambda d: (
            Dataset.zip(d, d.skip(1))
            .window(3, 1, 1, True)
            .flat_map(lambda x, y: Dataset.zip({"b": x.batch(3), "a": y.batch(3)}))
        ),
        lambda d: Dataset.zip(Pair(d, Dataset.from_tensors([1, 2]).repeat())).map(
            lambda pair: pair[0] + tf.cast(pair[1], tf.int64)
        ),
        lambda d: d.concatenate(d.enumerate(5).map(lambda i, x: i * x)).repeat(2).cache(),
        lambda d: d.map(tf.range).padded_batch(3, [20], np.int64(-1)),
        lambda d: d.map(tf.range).ragged_batch(3),
        lambda d: d.apply(tf.data.experimental.map_and_batch(tf.square, 3)),
        lambda d: Dataset.choose_from_datasets([d, d.take(3)], Dataset.range(2).repeat(), False),
        lambda d: Dataset.choose_from_datasets(
            [d.repeat(), d.skip(9).repeat()], d.map(lambda x: x % 3 // 2).repeat()
        ).take(99),
        lambda d: Dataset.from_tensor_slices(
            {"r": tf.ragged.range([1, 0, 3]), "t": ["a", "b", "c"]}
        ),
    ],
)
def test_these_stay_at_the_index_level(make):
    same(make(Dataset.range(20)))


def test_maps_keep_what_they_have_captured():
    start = tf.lookup.KeyValueTensorInitializer(np.arange(9), np.arange(9) * 2)
    table, factor, array = (
        tf.lookup.StaticHashTable(start, -1),
        tf.Variable(2.0),
        np.random.rand(999),
    )
    ours = same(Dataset.range(9).map(lambda x: (table.lookup(x), factor * 1, tf.gather(array, x))))
    factor.assign(3.0)
    assert listed(ours)[0][1] == 3


def test_sampling_has_tf_datas_distribution():
    inputs = [Dataset.range(3000), Dataset.range(3000, 4000)]
    merged = tfra.from_dataset(Dataset.sample_from_datasets(inputs, [0.2, 0.8], seed=0))
    order = plain(merged[:])
    assert [x for x in order if x < 3000] + [x for x in order if x >= 3000] == list(range(4000))
    assert np.mean(np.array(order[:1000]) >= 3000) == pytest.approx(0.8, abs=0.04)
    endless = Dataset.sample_from_datasets([each.repeat() for each in inputs], [0.3, 0.7])
    start = 2**18 - 5000
    picks = tfra.from_dataset(endless)[start : start + 10_000].numpy()
    is_second = picks >= 3000
    assert is_second.mean() == pytest.approx(0.7, abs=0.02)
    assert abs(np.corrcoef(is_second[1:], is_second[:-1])[0, 1]) < 0.04
    assert set(np.diff(picks[is_second]) % 1000) == set(np.diff(picks[~is_second]) % 3000) == {1}


def test_what_it_does_not_know_is_left_to_tf_data():
    stock = Dataset.from_generator(lambda: range(9), tf.int64, []).map(lambda x: x * 2).batch(2)
    with pytest.warns(UserWarning, match="cannot see into `from_generator`") as said:
        ours = same(stock, indexed=False)
    assert len(said) == 1
    with pytest.raises(TypeError, match=r"tfra\.cache"):
        tfra.BackupAndRestore("backup", dataset=ours)
    assert len(tfra.cache("records.h5", lambda: stock.unbatch())) == 9


def test_it_takes_only_datasets_and_returns_its_own_as_they_are():
    data = tfra.Dataset.range(3)
    assert tfra.from_dataset(data) is data
    assert len(tfra.from_dataset(Dataset.zip(data, data.shuffle(seed=0)).batch(2))) == 2
    with pytest.raises(TypeError, match="each dataset of a tuple"):
        tfra.from_dataset((data, data))
    long = Dataset.range(9)
    for _ in range(800):
        long = long.skip(0)
    assert plain(tfra.from_dataset(long)[8]) == 8


@pytest.mark.parametrize(("cycle", "block"), [(33, 1), (100, 3), (1100, 2), (1500, 1)])
def test_a_wide_interleave_has_tf_datas_order(cycle, block):
    lengths = np.random.default_rng(cycle).integers(0, 9, 1500)
    starts = np.cumsum([0, *lengths])
    files = tf.data.Dataset.from_tensor_slices((starts[:-1], starts[1:]))
    stock = files.interleave(tf.data.Dataset.range, cycle, block).batch(99_999)
    ours = tfra.Dataset(interleave(tfra.Dataset.range(starts[-1])._plan, starts, cycle, block))
    np.testing.assert_array_equal(ours[:], stock.get_single_element())


def test_its_memory_grows_with_the_files_and_not_with_their_square():
    def peak(count):
        starts = np.cumsum([0, *np.random.default_rng(0).integers(1, 10**6, count)])
        tracemalloc.start()
        try:
            tfra.Dataset(interleave(tfra.Dataset.range(starts[-1])._plan, starts, count, 1))[5]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) < 20 * peak(2000)
