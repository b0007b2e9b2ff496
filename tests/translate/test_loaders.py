"""Keras's loaders and `make_csv_dataset`, called as their tutorials call them: with no seed."""

import collections
import random
import shutil
from pathlib import Path

import clusters
import keras
import numpy as np
import pytest
import tensorflow as tf
from jobs import loaders
from support import listed, plain

import tfra
from tfra.execute.fingerprint import fingerprint

pytestmark = pytest.mark.filterwarnings("error::UserWarning:tfra")

Dataset = tf.data.Dataset


@pytest.fixture(autouse=True)
def files(in_an_empty_folder):
    np.random.seed(None)
    random.seed()
    loaders.write_files(Path())


def ids(dataset):
    """Of the records of one pass, whose first value tells them apart."""
    return [int(id_) for x, _ in dataset for id_ in loaders.ids_in(x)]


def labels(dataset):
    return collections.Counter(int(label) for _, y in dataset for label in np.ravel(y))


# No seed is needed


class CrashError(Exception):
    pass


def trained_on(name, crash_after=None, folder="backup"):
    """The ids of each step, and of each step of validation."""
    train, val = (tfra.from_dataset(part) for part in loaders.train_and_validation(name, Path()))
    model = loaders.Recorder()

    def crash(*_, **__):
        if len(model.trained) == crash_after:
            raise CrashError

    callbacks = [
        tfra.BackupAndRestore(folder, 1, delete_checkpoint=False, dataset=train),
        keras.callbacks.LambdaCallback(on_train_batch_begin=crash),
    ]
    options = {"epochs": 2, "steps_per_epoch": 4 if name == "csv" else None, "shuffle": False}
    try:
        model.fit(train, validation_data=val, callbacks=callbacks, verbose=0, **options)
    except CrashError:
        assert crash_after is not None
    return model.trained, model.validated


@pytest.mark.parametrize("name", loaders.LOADERS)
def test_restarts_with_other_seeds_all_go_on_alike(name):
    before, _ = trained_on(name, crash_after=2)
    shutil.copytree("backup", "copy")
    first, second = trained_on(name), trained_on(name, folder="copy")
    assert first == second
    epoch = [id_ for step in before + first[0][: len(first[0]) // 2 - 1] for id_ in step]
    assert len(set(epoch)) == len(epoch) > 24


@pytest.mark.parametrize("name", ["cut images", "frozen split", "unseeded frozen split"])
def test_a_restart_has_the_parts_of_the_backup(name):
    before, _ = trained_on(name, crash_after=2)
    trained, validated = trained_on(name)
    assert set(np.concatenate(before + trained)).isdisjoint(np.concatenate(validated))


@pytest.mark.slow
def test_two_workers_share_the_records_out():
    first, second = clusters.run("loaders:read_by_workers", 2, folder=str(Path().resolve()))
    for name in loaders.LOADERS:
        train, val = (first[name][part] + second[name][part] for part in range(2))
        is_cut = name.startswith("cut") or name.endswith("split")
        assert sorted(train + val if is_cut else train) == list(range(48)), name


def test_other_files_are_still_refused():
    trained_on("images", crash_after=2)
    Path("photos/0/0.png").rename("photos/1/0.png")
    with pytest.raises(ValueError, match="cannot resume, because the backup has `arrays"):
        trained_on("images")


def test_a_seed_that_picks_records_in_a_function_is_part_of_the_identity():
    def lines(seed):
        kept = Dataset.range(9).filter(lambda _: tf.random.uniform([], seed=seed) < 0.5)
        return fingerprint(tfra.from_dataset(kept)._plan)

    assert lines(1) == lines(1) != lines(2)


# The records of a loader

SPLITTABLE = {
    "images": lambda: loaders.images(Path()),
    "sorted images": lambda: loaders.images(Path(), shuffle=False),
    "cached images": lambda: loaders.images(Path()).cache().shuffle(9).prefetch(2),
    "texts": lambda: loaders.texts(Path()),
    "sounds": lambda: loaders.sounds(Path()),
    "csv": lambda: loaders.table(Path(), num_epochs=1),
    "sorted csv": lambda: loaders.table(Path(), num_epochs=1, shuffle=False),
    "forgiving csv": lambda: loaders.table(Path(), num_epochs=1, ignore_errors=True),
}


@pytest.mark.parametrize("name", SPLITTABLE)
def test_split_moves_records_and_has_the_same_parts_in_every_run(name):
    def parts(**options):
        data = tfra.from_dataset(SPLITTABLE[name]())
        options = {key: data.map(lambda x, y: y) if on else None for key, on in options.items()}
        return data.split([0.75, 0.25], **options)

    for stratify in (False, True):
        (train, val), (_, again) = parts(stratify=stratify), parts(stratify=stratify)
        assert sorted(ids(train) + ids(val)) == list(range(48))
        assert sorted(ids(val)) == sorted(ids(again))
        assert sorted(len(y) for _, y in val) == [4, 8]
        # Five cached batches often come in the same order twice, so two epochs would not tell.
        orders = {tuple(ids(train)) for _ in range(5)}
        assert (len(orders) == 1) == name.startswith("sorted")
    assert labels(val) == {0: 9, 1: 3}


def test_parts_keep_their_attributes_and_groups_follow_the_file_paths():
    data = tfra.from_dataset(loaders.images(Path()))
    patients = [int(Path(path).stem) // 4 for path in data.file_paths]
    for train, val in data.kfold(3, groups=patients):
        assert train.class_names == val.class_names == ["0", "1"]
        assert sorted(int(Path(path).stem) for path in val.file_paths) == sorted(ids(val))
        assert {id_ // 4 for id_ in ids(train)}.isdisjoint(id_ // 4 for id_ in ids(val))


def test_labels_decode_no_image():
    data = tfra.from_dataset(loaders.images(Path(), label_mode="categorical"))
    Path("photos/0/0.png").write_bytes(b"")
    _, val = data.split([0.75, 0.25], stratify=data.map(lambda x, y: tf.argmax(y, 1)))
    assert sum(path.startswith("photos/1") for path in val.file_paths) == 3


def test_a_stable_part_outlasts_new_files():
    def validation():
        data = tfra.from_dataset(loaders.images(Path()))
        return set(data.split([0.5, 0.5], stable=True)[1].file_paths)

    before = validation()
    shutil.copy("photos/0/0.png", "photos/0/00.png")
    assert validation() - {"photos/0/00.png"} == before


def test_balance():
    data = tfra.from_dataset(loaders.images(Path()))
    even = data.balance(data.map(lambda x, y: y))
    assert labels(even) == {0: 24, 1: 24}
    assert (len(even), even.class_names) == (6, ["0", "1"])


def test_each_part_of_a_loader_that_repeats_repeats():
    data = tfra.from_dataset(loaders.table(Path()))
    train, val = data.split([0.75, 0.25], stratify=data.map(lambda x, y: y))
    assert sorted(ids(val.take(3))) == sorted(2 * list(set(range(48)) - set(ids(train.take(9)))))


def test_keras_windows_that_overlap_are_split_with_a_gap():
    series = np.arange(100)

    def windows(**options):
        made = keras.utils.timeseries_dataset_from_array(series, series, 5, batch_size=8, **options)
        return tfra.from_dataset(made)

    def rows(part):
        return {int(row) for x, _ in part for row in np.ravel(x)}

    for shuffle in (False, True):
        with pytest.raises(ValueError, match=r"windows overlap.*shuffle=False, gap=4"):
            windows(shuffle=shuffle).split([0.8, 0.2])
        train, val = windows(shuffle=shuffle).split([0.8, 0.2], shuffle=False, gap=4)
        assert max(rows(train)) + 1 == min(rows(val))
    train, val = windows(sequence_stride=5, shuffle=True).split([0.8, 0.2])
    assert rows(train).isdisjoint(rows(val))


def test_a_batch_that_cuts_a_text_into_sequences_stays_whole():
    sequences = Dataset.range(100).batch(5, drop_remainder=True).map(lambda x: (x[:-1], x[1:]))
    for stock in (sequences.shuffle(9), sequences.shuffle(9).batch(2)):
        _, val = tfra.from_dataset(stock).split([0.8, 0.2])
        assert all((np.diff(x) == 1).all() for x, _ in val)


def test_a_zip_of_batches_is_split_after_unbatch():
    both = tfra.from_dataset(Dataset.zip(*[Dataset.range(20).batch(8) for _ in "xy"]))
    with pytest.raises(ValueError, match=r"Call `unbatch\(\)` first"):
        both.split([0.75, 0.25])
    _, val = both.unbatch().split([0.75, 0.25])
    assert [x - y for x, y in listed(val)] == [0] * 5


def test_batches_of_tfras_own_are_still_split_whole():
    _, val = tfra.Dataset.range(20).batch(5).split([0.75, 0.25])
    assert np.diff(listed(val)).tolist() == [[1] * 4]


@pytest.mark.parametrize(
    "batched",
    [
        lambda d: d.batch(4),
        lambda d: d.batch(4, drop_remainder=True).map(lambda x: {"x": x * [1, 2], "y": x > 3}),
        lambda d: d.batch(4).skip(1).take(2).prefetch(1).repeat(2),
        lambda d: d.batch(4).cache().concatenate(d.batch(3)),
    ],
)
def test_unbatch_keeps_random_access(batched):
    rows = np.arange(22).reshape(11, 2)
    expected = listed(batched(Dataset.from_tensor_slices(rows)).unbatch())
    ours = batched(tfra.from_tensor_slices(rows)).unbatch()
    assert listed(ours) == [plain(ours[n]) for n in range(len(ours))] == expected
    assert len(ours.keys()) == len(expected)


@pytest.mark.parametrize(
    "function", [lambda x: x[::-1], lambda x: x - tf.reduce_min(x), lambda x: x * [1, 2, 3]]
)
def test_it_is_a_stream_after_a_map_that_mixes_rows(function):
    def made(numbers):
        return numbers.batch(3, drop_remainder=True).map(function).unbatch()

    assert listed(made(tfra.Dataset.range(9))) == listed(made(Dataset.range(9)))


def test_the_rows_of_a_table_have_keys():
    _, val = tfra.from_dataset(loaders.table(Path(), num_epochs=1)).split([0.75, 0.25])
    with pytest.raises(ValueError, match=r"at_epoch\(0\)"):
        val.unbatch().keys()
    val = val.at_epoch(0)
    assert [24 * int(Path(file).stem) + row for file, row in val.unbatch().keys()] == ids(val)  # noqa: SIM118
