"""Splits and windows that cannot leak, and keys. scikit-learn's splitters set the bar."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, TimeSeriesSplit
from support import listed, numbers, plain, write_h5

import tfra

pytestmark = [
    pytest.mark.usefixtures("in_an_empty_folder"),
    pytest.mark.filterwarnings("error::UserWarning"),
]


def members(parts):
    return [part[:].numpy() for part in parts]


def files(*lengths):
    starts = np.cumsum([0, *lengths])
    names = [
        write_h5(f"{n}.h5", x=np.arange(a, a + size))
        for n, (a, size) in enumerate(zip(starts, lengths, strict=False))
    ]
    return tfra.HDF5Dataset(names, "x")


@pytest.mark.parametrize("count", [7, 40, 3000])
def test_groups_stay_whole_and_the_folds_are_as_even_as_scikit_learns(count):
    rng = np.random.default_rng(count)
    groups = rng.permutation(np.arange(count).repeat(rng.integers(1, 60, count)))
    labels = (groups % 3 == 0) ^ (rng.random(len(groups)) < 0.1)
    data = numbers(len(groups))

    def unevenness(folds, classes):
        return np.array([np.bincount(classes[each], minlength=2) for each in folds]).var(0).sum()

    for stratify, theirs in ((None, GroupKFold(5)), (labels, StratifiedGroupKFold(5))):
        pairs = list(map(members, data.kfold(5, groups=groups, stratify=stratify)))
        for train, val in pairs:
            assert sorted([*train, *val]) == list(range(len(groups)))
            assert len(val) and not set(groups[train]) & set(groups[val])
        assert sorted(np.concatenate([val for _, val in pairs])) == list(range(len(groups)))
        classes = labels * (0 if stratify is None else 1)
        bar = unevenness([val for _, val in theirs.split(groups, labels, groups)], classes)
        assert unevenness([val for _, val in pairs], classes) <= bar * 1.1 + 2
    other_seeds = [
        members(data.split([0.8, 0.2], groups=groups.astype(str), seed=n))[1] for n in range(4)
    ]
    assert count < 40 or len({tuple(each) for each in other_seeds}) == 4


@pytest.mark.parametrize("stratify", [None, np.arange(103) % 10 == 0])
def test_plain_folds(stratify):
    pairs = list(map(members, numbers(103).kfold(4, stratify=stratify)))
    assert all(sorted([*train, *val]) == list(range(103)) for train, val in pairs)
    assert sorted(np.concatenate([val for _, val in pairs])) == list(range(103))
    assert stratify is None or {stratify[val].sum() for _, val in pairs} == {2, 3}


def test_time_order_with_a_gap():
    *_, expected = TimeSeriesSplit(2, test_size=19, gap=5).split(np.arange(100))
    parts = members(numbers(100).split([0.8, 0.2], shuffle=False, gap=5))
    assert [each.tolist() for each in parts] == [each.tolist() for each in expected]
    by_file = files(3, 4, 2, 1).split([0.65, 0.35], shuffle=False, groups="file")
    assert plain(by_file[1][:]) == [7, 8, 9]
    for clash in (
        {"gap": 1},
        {"stable": True, "shuffle": False},
        {"groups": "files"},
        {"groups": "file"},
    ):
        with pytest.raises(ValueError, match=r"Leave one|Expected|1 group"):
            numbers(9).split([0.5, 0.5], **clash)


def test_stable_parts_keep_their_records_as_data_is_added():
    for groups in (lambda n: None, lambda n: np.arange(n) // 3):
        small, large = (
            members(numbers(n).split([0.8, 0.2], stable=True, groups=groups(n)))
            for n in (3000, 3300)
        )
        assert [each.tolist() for each in small] == [each[each < 3000].tolist() for each in large]
        assert 500 < len(small[1]) < 700
    files(*[20] * 30)
    for groups in (None, "file"):
        few, all_ = (
            set(
                tfra.HDF5Dataset(names, "x")
                .split([0.5, 0.5], stable=True, groups=groups)[1][:]
                .numpy()
            )
            for names in ("2?.h5", "./*.h5")
        )
        assert few == {x for x in all_ if x >= 400} != set()


def test_the_parts_are_pinned():
    data, groups = numbers(12), np.array([0, 0, 1, 2, 2, 2, 3, 4, 5, 5, 6, 7])
    ways = [{"stable": True}, {"stable": True, "groups": groups}, {"groups": groups}]
    assert [plain(data.split([0.5, 0.5], **how)[1][:]) for how in ways] == [
        [0, 1, 2, 4, 7, 11],
        [2, 7, 8, 9, 10],
        [0, 1, 7, 8, 9, 10],
    ]


def test_windows_stay_within_a_file_or_a_run():
    data = files(5, 2, 0, 4)
    expected = [[0, 2], [1, 3], [2, 4], [7, 9], [8, 10]]
    for each in (data, data.map(lambda x: x + 0).take(99)):
        windows = each.sliding_windows(2, stride=2, within="file")
        assert listed(windows) == plain(windows[:]) == expected
    labels = np.array(list("aaaaabbaaaa"))
    assert listed(data.sliding_windows(3, 2, within=labels)) == [[0, 1, 2], [2, 3, 4], [7, 8, 9]]
    parts = data.sliding_windows(3, within="file").split([0.6, 0.4], groups="file")
    assert sorted(map(len, parts)) == [2, 3]


def test_windows_that_would_leak_are_refused():
    data = numbers(100)
    for scattered in (
        data.shuffle(),
        *data.split([0.8, 0.2]),
        *data.split([0.8, 0.2], stable=True),
    ):
        with pytest.raises(ValueError, match=r"unrelated records.*shuffle=False"):
            scattered.sliding_windows(5)
    for how in ({}, {"shuffle": False, "gap": 8}):
        with pytest.raises(ValueError, match=r"shuffle=False, gap=9\)"):
            data.sliding_windows(10).split([0.8, 0.2], **how)
    train, val = members(data.sliding_windows(10).split([0.8, 0.2], shuffle=False, gap=9))
    assert train.max() + 1 == val.min()
    data.sliding_windows(10, 10).split([0.8, 0.2])
    data.split([0.8, 0.2], shuffle=False)[0].sliding_windows(5).shuffle()


def test_keys_follow_every_transform_and_select_takes_them():
    data = files(30, 20)
    np.save("2.npy", np.arange(50, 60))
    both = data.concatenate(tfra.NpyDataset("2.npy"))
    firsts = {"0.h5": 0, "1.h5": 30, "2.npy": 50}
    for each in (
        both.split([0.7, 0.3])[0].map(lambda x: x + 0).cache().shuffle(seed=1).at_epoch(2),
        tfra.mix([data, both.shuffle()], [1, 2]).repeat(2).skip(5).at_epoch(0),
        both.enumerate().map(lambda _, x: x).block_shuffle(4, 2).at_epoch(1),
    ):
        assert [firsts[file] + row for file, row in each.keys()] == plain(each[:])  # noqa: SIM118
    val = both.split([0.7, 0.3])[1]
    assert plain(both.select(val.keys())[:]) == plain(val[:])
    assert plain(val.select([val.keys()[-1], list(val.keys()[0])])[:]) == plain(val[[-1, 0]])
    assert plain(both.select(["2.npy"])[:]) == list(range(50, 60))
    assert numbers(3).keys() == [("arrays", 0), ("arrays", 1), ("arrays", 2)]
    with pytest.raises(KeyError, match=r"no record \('0.h5', 30\)"):
        both.select([("0.h5", 30)])
    with pytest.raises(TypeError, match="before that step"):
        data.batch(2).keys()


def test_splits_that_leak_or_are_empty_are_refused():
    data = files(10, 10, 10, 10)
    data.sliding_windows(5, within="file").split([0.5, 0.5], groups="file")
    with pytest.raises(ValueError, match=r"windows overlap.*`within`"):
        data.sliding_windows(5).split([0.5, 0.5], groups="file")
    with pytest.raises(ValueError, match=r"is empty.*\[40, 0, 0\]"):
        data.split([0.9, 0.05, 0.05], groups="file", shuffle=False)
    with pytest.raises(ValueError, match="Cannot share 1 group"):
        data.split([0.5, 0.5], groups="group", stable=True)


def test_files_of_the_same_names_in_a_new_folder_move_no_stable_part():
    for site in "ab":
        os.mkdir(site)
        for n in range(12):
            np.save(f"{site}/{n}.npy", [n + 100 * (site == "b")])
    before, after = (
        plain(tfra.NpyDataset(each).split([0.5, 0.5], groups="file", stable=True)[0][:])
        for each in ("a/*", "?/*")
    )
    assert before == [n for n in after if n < 100]


def test_keys_come_in_any_container_and_must_tell_records_apart():
    data = files(2, 3)
    for keys in (np.array(data.keys()[2:]), pd.Series(["1.h5"], [7]), [Path("1.h5")]):
        assert listed(data.select(keys)) == [2, 3, 4]
    joined = numbers(3).concatenate(numbers(3).map(lambda x: x + 50))
    with pytest.raises(ValueError, match="Several of this dataset's sources"):
        joined.select(joined.keys()[3:])


def with_labels(count):
    return tfra.from_tensor_slices((np.arange(count), np.arange(count) % 4 == 0))


LABELS = {
    "of many joined parts": lambda data: functools.reduce(
        tfra.Dataset.concatenate,
        (data.skip(n).take(2).map(lambda x, y: y) for n in range(0, 80, 2)),
    ),
    "behind a cache": lambda data: data.cache().map(lambda x, y: y),
    "of a random map": lambda data: data.random_map(lambda pair, seed: pair).map(lambda x, y: y),
    "beside a ragged tensor": lambda data: data.map(lambda x, y: (tf.ragged.range([x]), y)).map(
        lambda x, y: y
    ),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_may_come_from_any_dataset(labels):
    data = with_labels(80)
    by_array = data.split([0.5, 0.5], stratify=np.arange(80) % 4 == 0)
    by_dataset = data.split([0.5, 0.5], stratify=labels(data))
    assert list(map(listed, by_dataset)) == list(map(listed, by_array))


def test_keys_are_equal_only_if_all_are():
    keys = files(3).keys()
    assert keys == [("0.h5", 0), ("0.h5", 1), ("0.h5", 2)]
    assert keys != [("0.h5", 0), ("0.h5", 2), ("0.h5", 1)]


@pytest.mark.parametrize(("groups", "size"), [("file", 4), ("group", 2)])
def test_a_file_and_a_match_are_different_groups(groups, size):
    names = [
        write_h5(f"{n}.h5", **{"a/x": 4 * n + np.arange(2), "b/x": 4 * n + 2 + np.arange(2)})
        for n in range(3)
    ]
    data = tfra.HDF5Dataset(names, "*/x", records="rows")
    expected = [[n, n + 1] for n in range(11) if (n + 1) % size]
    for records in (data, data.select(np.arange(12))):
        assert listed(records.sliding_windows(2, within=groups)) == expected


def test_shuffles_with_no_seed_are_not_zipped_even_beside_a_seeded_one():
    with pytest.raises(ValueError, match="different random orders"):
        tfra.zip(numbers(9).shuffle(seed=1), numbers(9).shuffle())
