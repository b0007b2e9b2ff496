"""`from_dataset(cache=…)`, and the caches of streams that are filled."""

import os
import shutil
import signal
import warnings
from pathlib import Path

import clusters
import keras
import numpy as np
import pipelines
import pytest
import tensorflow as tf
from jobs import episodes, loaders
from pipelines import Recipe
from support import listed, numbers, plain, run_python

import tfra
from tfra.execute import filling, shares
from tfra.execute.fingerprint import fingerprint

pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_automatic_cache")

Dataset = tf.data.Dataset
PLACES = pytest.mark.parametrize("cache", [True, "kept"])


@pytest.fixture(autouse=True)
def files(in_an_empty_folder):
    loaders.write_files(Path())


def photos(size=(80, 80), **options):
    load = keras.utils.image_dataset_from_directory
    return load("photos", image_size=size, batch_size=8, verbose=False, **options)


def augmented(size=(80, 80)):
    turn = keras.layers.RandomRotation(0.2, "constant", seed=1)
    return photos(size, seed=1).map(lambda x, y: (turn(x), y))


def cropped():
    def load(name):
        image = tf.image.resize(tf.io.decode_png(tf.io.read_file(name), 3), [9, 9])
        ramp = image + tf.range(9.0)[:, None]
        return tf.image.random_crop(ramp, [5, 5, 3], seed=1), tf.strings.length(name)

    return Dataset.list_files("photos/*/*", seed=1).map(load).batch(8)


@PLACES
@pytest.mark.parametrize("make", [augmented, lambda: augmented((3, 3)), cropped])
def test_it_changes_no_bit_and_no_fingerprint(make, cache):
    with_it, without = tfra.from_dataset(make(), cache=cache), tfra.from_dataset(make())
    assert fingerprint(with_it._plan) == fingerprint(without._plan)
    for _ in range(3):
        assert listed(with_it) == listed(without)
    assert plain(with_it[2]) == plain(without[2])
    assert "48 records" in with_it.explain() and "holds 0 B" not in with_it.explain()


@PLACES
@pytest.mark.parametrize("make", [augmented, lambda: augmented((3, 3)), cropped])
def test_later_epochs_read_no_file(make, cache, monkeypatch):
    monkeypatch.setattr("tfra.execute.contents.stamp_of", lambda names: "unchanged")
    data = tfra.from_dataset(make(), cache=cache)
    expected = listed(tfra.from_dataset(make()).at_epoch(1))
    listed(data)
    shutil.rmtree("photos")
    assert listed(data) == expected


@PLACES
def test_a_changed_file_is_never_served(cache):
    data = tfra.from_dataset(photos(), cache=cache)
    listed(data)
    shutil.copy("photos/0/1.png", "photos/0/0.png")
    assert sorted(int(n) for x, _ in data for n in loaders.ids_in(x))[:3] == [1, 1, 2]


def test_a_folder_serves_the_next_run_whatever_its_seed():
    listed(tfra.from_dataset(photos(), cache="kept"))
    (stored,) = Path("kept").rglob("data")
    size = stored.stat().st_size
    again = tfra.from_dataset(photos(seed=5), cache="kept")
    assert listed(again) == listed(tfra.from_dataset(photos(seed=5)))
    assert [path.stat().st_size for path in Path("kept").rglob("data")] == [size]


def test_the_parts_of_a_split_share_it():
    data = tfra.from_dataset(photos(), cache=True)
    train, val = data.split([0.75, 0.25])
    expected = listed(tfra.from_dataset(photos(seed=0)).split([0.75, 0.25])[1].unbatch())
    assert sorted(listed(val.unbatch())) == sorted(expected)
    assert "48 records of 3.69 MB in all, of which it holds 922 kB" in train.explain()


@PLACES
@pytest.mark.parametrize("size", [(80, 80), (30, 30)])
def test_it_keeps_what_fits_and_computes_the_rest(cache, size, monkeypatch):
    third = 16 * size[0] * size[1] * 12
    monkeypatch.setattr(shares.machine, "memory", lambda: 2 * third)
    monkeypatch.setattr(shares, "_SHARES", set())
    monkeypatch.setattr("tfra.execute.caches.disk_share", lambda *_: third)
    data = tfra.from_dataset(augmented(size).repeat(2), cache=cache)
    without = tfra.from_dataset(augmented(size).repeat(2))
    for _ in range(2):
        assert listed(data) == listed(without)
    held = data.explain().split("holds ")[1].split()[:2]
    assert third / 2 < float(held[0]) * {"kB.": 1e3, "MB.": 1e6}[held[1]] < 2.1 * third


def test_it_passes_no_python_call_and_no_variable():
    calls, offset = [], tf.Variable(0.0)

    def load(name):
        return tf.image.resize(tf.io.decode_png(tf.io.read_file(name), 3), [2, 2]) + offset

    def counted(image):
        return tf.numpy_function(lambda x: calls.append(1) or x, [image], image.dtype)

    data = tfra.from_dataset(Dataset.list_files("photos/*/*").map(load).map(counted), cache=True)
    before = np.sum(listed(data))
    offset.assign(1)
    assert (np.sum(listed(data)) - before, len(calls)) == (48 * 12, 96)
    assert "after map(load), in memory" in data.explain()


def test_a_bad_file_is_named_or_skipped():
    Path("photos/0/0.png").write_bytes(b"")
    stock = cropped().unbatch()
    with pytest.raises(tf.errors.OpError, match=r"0/0\.png"):
        listed(tfra.from_dataset(stock, cache=True))
    data = tfra.from_dataset(photos().unbatch(), cache=True).ignore_errors()
    assert len(listed(data)) == len(listed(data)) == 47


def test_explain_suggests_it_where_it_pays():
    assert "`from_dataset(…, cache=True)` would" in tfra.from_dataset(photos()).explain()
    assert "cache=True" not in tfra.from_dataset(photos().cache()).explain()
    assert "cache=True" not in numbers(9).map(abs).explain()
    assert "nothing is cached" in tfra.from_dataset(numbers(9), cache=True).explain()
    with pytest.raises(ValueError, match="a folder on this machine, not 3"):
        tfra.from_dataset(photos(), cache=3)


@pytest.mark.parametrize("seed", range(3000, 3030))
def test_random_pipelines_keep_their_records(seed):
    warnings.simplefilter("ignore")
    names, recipe = pipelines.write_files(Path().resolve()), Recipe.drawn(seed)
    with_it, without = (
        listed(tfra.from_dataset(recipe.built(names), cache=x)) for x in (True, False)
    )
    assert (
        len(with_it) == len(without)
        if recipe.pick_by_chance
        else sorted(with_it) == sorted(without)
    )


# A cache in memory hands out what it holds


@pytest.mark.parametrize(
    "make",
    [
        lambda n: tf.fill([5000], n),
        lambda n: {"text": tf.strings.as_string(tf.range(n)), "none": None},
        lambda n: tf.ragged.range([n, 2]),
        lambda n: tf.sparse.from_dense(tf.range(n)),
    ],
)
def test_any_element_comes_back_as_it_was(make):
    stock = Dataset.range(9).map(make).cache().repeat(2)
    ours = tfra.from_dataset(stock)
    for data in (ours, ours, [ours[n] for n in range(18)]):
        for a, b in zip(data, stock, strict=True):
            for x, y in zip(*(tf.nest.flatten(z, True) for z in (a, b)), strict=True):
                np.testing.assert_array_equal(x, y)


def test_it_makes_no_copy():
    data = tfra.Dataset.range(2).map(lambda n: tf.fill([99_999], n)).cache()
    first, second = (np.asarray(memoryview(next(iter(data)))) for _ in range(2))
    assert np.shares_memory(first, second)


def test_a_failure_takes_just_its_own_batch():
    batches = tfra.Dataset.range(14).map(lambda n: tf.fill([n + 1], n + 0 // (n - 5)))
    data = batches.padded_batch(4).cache().shuffle(seed=0).ignore_errors()
    for _ in range(2):
        assert sorted([row[0] for row in batch] for batch in listed(data)) == [
            [0, 1, 2, 3],
            [8, 9, 10, 11],
            [12, 13],
        ]


# A filled cache has random access


def doubled():
    return numbers(300).flat_map(lambda n: Dataset.range(2 * n, 2 * n + 2))


def is_mixed(values):
    return sorted(values) == list(range(600)) and np.mean(abs(np.diff(values)) < 20) < 0.15


@pytest.mark.parametrize("name", ["", "kept"])
def test_a_shuffle_after_a_cached_stream_is_complete(name):
    data = doubled().cache(name).map(abs).shuffle(5).batch(50)
    first, second = (np.ravel(listed(data)).tolist() for _ in range(2))
    assert len(data) == 12 and is_mixed(first) and first != second
    assert plain(data[3]) == first[150:200]


def test_len_fills_it_and_changes_no_element():
    def made():
        kept = numbers(50).shuffle(seed=0).filter(lambda n: n % 3 > 0).cache()
        return kept.map(lambda n: n + tf.random.uniform([], 0, 9, tf.int64, seed=1)).padded_batch(4)

    with pytest.warns(UserWarning, match="`cache` after a shuffle"):
        data, stream = made(), made()
    assert len(data) == 9
    assert [plain(data[n]) for n in range(9)] == [plain(batch) for batch in stream]


def test_the_stream_runs_once_and_its_store_grows(monkeypatch):
    monkeypatch.setattr(filling, "_FIRST_SLOTS", 16)
    monkeypatch.setattr(filling, "_MOST_IN_A_STACK", 7)
    seen = []

    def counted():
        return doubled().map(
            lambda n: tf.numpy_function(lambda n: seen.append(n) or n, [n], n.dtype)
        )

    data = counted().cache().shuffle()
    assert is_mixed(listed(data)) and is_mixed(listed(data)) and len(seen) == 600
    assert is_mixed(listed(doubled().cache("kept").shuffle()))
    assert len(list(Path("kept.tfra").rglob("data"))) == 1


def test_a_damaged_record_is_made_again(monkeypatch):
    monkeypatch.setattr(filling, "_MOST_IN_A_STACK", 64)  # So it lies within a later stack.
    expected = listed(doubled().cache("kept").shuffle(seed=0))
    (stored,) = Path("kept.tfra").rglob("data")
    with stored.open("r+b") as file:
        file.truncate(file.seek(-100, os.SEEK_END))
    assert listed(doubled().cache("kept").shuffle(seed=0)) == expected


def test_it_keeps_no_stream_whose_records_depend_on_an_earlier_order():
    def epochs(cache):
        some = Dataset.range(30).filter(lambda x: x >= 0).shuffle(30, seed=1).take(5)
        data = tfra.from_dataset(some.shuffle(5, seed=2), cache=cache)
        return [sorted(listed(data)) for _ in range(2)]

    first, second = epochs(True)
    assert [first, second] == epochs(False) and first != second


def test_a_stream_that_may_not_end_or_whose_length_is_random_is_not_filled():
    endless = Dataset.range(9).flat_map(lambda n: Dataset.from_tensors(n).repeat())
    assert listed(tfra.from_dataset(endless.batch(2), cache=True).take(1)) == [[0, 0]]
    some = Dataset.range(9).filter(lambda _: tf.random.uniform([]) < 0.5)
    with pytest.raises(TypeError, match="needs random access"):
        len(tfra.from_dataset(some, cache=True))


@PLACES
def test_episodes_get_a_length_and_a_complete_shuffle(cache):
    episodes.write(Path(), 12, 50)
    frames = tfra.from_dataset(episodes.frames(Path()), cache=cache)
    assert len(frames) == 600 // 8
    steps = list(frames.unbatch())
    assert is_mixed([int(step["number"]) for step in steps])
    assert all(
        (step["observation"]["image"] == int(step["number"]) % 256).numpy().all() for step in steps
    )


@pytest.mark.slow
def test_memory_does_not_grow_with_the_frames():
    def peak(count):
        (folder := Path(str(count))).mkdir()
        episodes.write(folder, count, 200, side=64)
        (found,) = clusters.run("episodes:peak_memory", 0, {"A": "1"}, folder=str(folder.resolve()))
        return found

    assert peak(200) - peak(20) < 100e6  # They take 440 MB more.


@pytest.mark.slow
def test_two_workers_fill_one_folder_and_a_kill_loses_nothing():
    episodes.write(Path(), 12, 50)
    options = {"folder": str(Path().resolve())}
    with clusters.Workers("episodes:numbers_read", 0, dies_filling=True, **options) as started:
        assert started.wait() == [-signal.SIGKILL]
    first, second = clusters.run("episodes:numbers_read", 2, **options)
    assert len(first) == len(second) and sorted(first + second) == list(range(600))


@pytest.mark.slow
def test_a_full_disk_loses_nothing():
    code = """
        import resource, signal, keras, tfra
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
        load = lambda: keras.utils.image_dataset_from_directory("photos", seed=0, verbose=False)
        ours, without = tfra.from_dataset(load(), cache="kept"), tfra.from_dataset(load())
        for _ in range(2):
            print(all((a[0] == b[0]).numpy().all() for a, b in zip(ours, without, strict=True)))
    """
    assert run_python(code).split() == ["True", "True"]


@PLACES
@pytest.mark.parametrize("cut", [lambda d: d.skip(4), lambda d: d.take(4), lambda d: d.shard(2, 1)])
def test_a_cut_of_a_frozen_order_keeps_its_records(cache, cut):
    frozen = Dataset.from_tensor_slices(list("hdjafbicge")).shuffle(10, 1, False)
    stock = cut(frozen).filter(lambda x: x != "z").shuffle(10)
    assert sorted(listed(tfra.from_dataset(stock, cache=cache))) == sorted(listed(stock))


def read_each(names):
    return tf.map_fn(tf.io.read_file, names)[0]


OPENERS = {
    "a reader": lambda d: d.flat_map(
        lambda x: tf.data.TextLineDataset(x).filter(lambda s: s != "")
    ),
    "in flat_map": lambda d: d.flat_map(lambda x: Dataset.from_tensors(tf.io.read_file(x))),
    "an inner map": lambda d: d.flat_map(lambda x: Dataset.from_tensors(x).map(tf.io.read_file)),
    "a loop": lambda d: d.batch(1).map(read_each),
    "a call": lambda d: d.map(lambda x: tf.function(tf.io.read_file)(x)),
    "a name made in a call": lambda d: d.map(lambda x: tf.strings.substr(x, 0, 2)).map(
        tf.function(lambda x: tf.io.read_file(x + ".txt"))
    ),
    "a glob": lambda d: d.map(lambda x: tf.io.read_file(tf.io.matching_files(x)[0])),
    "a branch in a loop": lambda d: d.batch(1).map(
        lambda x: tf.map_fn(lambda name: tf.cond(name != "", lambda: read_each(name[None]), str), x)
    ),
    "scan": lambda d: d.scan(0, lambda state, x: (state, tf.io.read_file(x))),
    "a missing file": lambda d: (
        Dataset.from_tensor_slices(["gone", *listed(d)]).map(tf.io.read_file).ignore_errors()
    ),
}


@PLACES
@pytest.mark.parametrize("opener", OPENERS)
def test_a_changed_file_is_noticed_wherever_it_is_opened(cache, opener):
    names = [f"{n}.txt" for n in range(10, 30)]
    for name in names:
        Path(name).write_text(name)
    stock = OPENERS[opener](Dataset.from_tensor_slices(names))
    data = tfra.from_dataset(stock, cache=cache)
    assert listed(data) == listed(stock)
    Path(names[12]).write_text("changed")
    assert listed(data) == listed(stock) == listed(tfra.from_dataset(stock, cache=cache))


def test_draws_between_a_filter_and_a_repeat_stay():
    def epochs(cache):
        stock = Dataset.range(3).filter(lambda x: x > 0)
        stock = stock.map(lambda _: tf.random.uniform([], seed=3)).repeat(2)
        data = tfra.from_dataset(stock, cache=cache)
        return listed(data), listed(data)

    assert epochs(True) == epochs(False)


def test_a_cached_stream_with_a_bad_record_goes_on_under_ignore_errors():
    texts = Dataset.from_tensor_slices(["1", "x", "3"]).filter(lambda x: x != "")
    parsed = texts.map(tf.strings.to_number)
    cached = parsed.cache()
    with pytest.warns(UserWarning, match=r"Call `ignore_errors\(\)` before `cache`"):
        for stock in (cached.ignore_errors().shuffle(3), cached.shuffle(3).ignore_errors()):
            assert sorted(listed(tfra.from_dataset(stock))) == [1, 3]
        failing = tfra.from_dataset(cached.shuffle(3))
    with pytest.raises(tf.errors.InvalidArgumentError, match="could not correctly convert"):
        listed(failing)
    assert len(tfra.from_dataset(parsed.ignore_errors().cache().shuffle(3))) == 2


def test_bfloat16_scalars_in_a_folder():
    stock = Dataset.range(3).map(lambda x: tf.cast(x, tf.bfloat16)).cache("kept")
    assert [float(x) for x in tfra.from_dataset(stock)] == [0, 1, 2]


def test_a_changed_file_that_only_tensorflow_can_read_is_noticed():
    name = "ram://changing/a.txt"
    tf.io.write_file(name, "old")
    data = tfra.from_dataset(Dataset.from_tensor_slices([name]).map(tf.io.read_file), cache=True)
    assert listed(data) == [b"old"]
    tf.io.gfile.remove(name)
    tf.io.write_file(name, "longer")
    assert listed(data) == [b"longer"]
