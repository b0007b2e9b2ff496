"""`select`, `split`, `balance`, `mix`, `sliding_windows` and `random_map`."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from support import listed, numbers, plain, write_h5

import tfra

LABELS = np.repeat([0, 1, 2], [70, 23, 7])


def test_select_keeps_order_and_repeats():
    assert listed(numbers(9).select([5, 1, 5, -1])) == [5, 1, 5, 8]
    assert listed(numbers(9).select(np.arange(9) % 4 == 0).batch(2)) == [[0, 4], [8]]
    assert listed(numbers(9).select([])) == []
    with pytest.raises(IndexError, match="9 is out of range"):
        numbers(9).select([9])


def test_select_copies_its_indices():
    indices = np.array([1, 2])
    selected = numbers(9).select(indices)
    indices[:] = 0
    assert listed(selected) == [1, 2]


@pytest.mark.parametrize("stratify", [None, LABELS])
def test_parts_are_disjoint_complete_and_lasting(stratify):
    def parts(seed):
        return numbers(100).split([0.7, 0.2, 0.1], seed=seed, stratify=stratify)

    first = parts(0)
    contents = [listed(part) for part in first]
    assert [len(part) for part in first] == [len(part) for part in contents] == [70, 20, 10]
    assert sorted(np.concatenate(contents)) == list(range(100))
    assert [listed(part) for part in first] == [listed(part) for part in parts(0)] == contents
    assert sorted(listed(first[1].shuffle(seed=0).at_epoch(5))) == sorted(contents[1])
    assert set(listed(parts(1)[2])) != set(contents[2])


def test_a_stratified_part_has_each_class_in_proportion():
    for fraction, part in zip(
        [0.7, 0.3], numbers(100).split([0.7, 0.3], stratify=LABELS), strict=True
    ):
        assert np.abs(np.bincount(LABELS[listed(part)]) - fraction * np.bincount(LABELS)).max() <= 1


def test_balance_draws_classes_equally_and_cycles_through_each():
    balanced = numbers(100).balance(LABELS, seed=0)
    epochs = [listed(balanced) for _ in range(3)]
    assert all(sorted(np.bincount(LABELS[epoch])) == [33, 33, 34] for epoch in epochs)
    assert len(set(LABELS[epochs[0][:12]])) == 3
    uses = np.bincount(np.concatenate(epochs), minlength=100)
    assert all(np.ptp(uses[label == LABELS]) <= 1 for label in range(3))


def test_balance_takes_weights_and_labels_from_a_file(tmp_path):
    names = np.array([b"cat", b"dog", b"eel"])[LABELS]
    labels = tfra.HDF5Dataset(write_h5(tmp_path / "a.h5", y=names), "y")
    drawn = listed(numbers(100).balance(labels, {"cat": 0, "dog": 3, "eel": 1}, seed=0))
    assert Counter(names[drawn]) == {b"dog": 75, b"eel": 25}


def test_mix_blends_by_weight_and_each_input_cycles():
    small, large = numbers(10).shuffle(seed=1), numbers(100).skip(10)
    mixed = tfra.mix([small, large], [1, 3], seed=0)
    epochs = [listed(mixed) for _ in range(2)]
    assert [sum(x < 10 for x in epoch) for epoch in epochs] == [25, 25]
    uses = np.bincount(np.concatenate(epochs))
    assert set(uses[:10]) == {5}
    assert set(uses[10:]) == {1, 2}


def test_mix_joins_inputs_of_different_kinds():
    mixed = tfra.mix([numbers(5).map(lambda x: -x - 1), numbers(5)], [1, 1], seed=0)
    assert sorted(np.concatenate(listed(mixed.batch(4)))) == list(range(-5, 5))


@pytest.mark.parametrize(("size", "shift", "stride"), [(3, 1, 1), (4, 3, 2), (1, 5, 1), (30, 1, 1)])
@pytest.mark.parametrize("mapped", [False, True])
def test_windows_are_tf_datas(size, shift, stride, mapped):
    windows = tf.data.Dataset.range(20).window(size, shift, stride, drop_remainder=True)
    stock = windows.flat_map(lambda window: window.batch(size, drop_remainder=True))
    ours = (numbers(20).map(tf.identity) if mapped else numbers(20)).sliding_windows(
        size, shift, stride
    )
    assert ours.element_spec == stock.element_spec
    assert listed(ours.batch(4)) == listed(stock.batch(4))
    assert sorted(listed(ours.shuffle())) == listed(stock)


def with_seed(element, seed):
    return element, tf.random.stateless_uniform([], seed, maxval=2**60, dtype=tf.int64)


def test_random_map_differs_by_record_and_epoch_and_by_nothing_else():
    noisy = numbers(20).random_map(with_seed, seed=0)
    first, second = listed(noisy), listed(noisy)
    assert len({noise for _, noise in first + second}) == 40
    assert listed(noisy.at_epoch(1).shard(3, 1)) == second[1::3]
    assert sorted(listed(noisy.shuffle(seed=4).at_epoch(1))) == second
    assert listed(numbers(20).random_map(with_seed, seed=1)) != first


def test_random_map_gets_the_element_whole():
    pairs = tfra.zip(np.arange(3), np.arange(3)).random_map(lambda pair, _: pair[0] + pair[1])
    assert listed(pairs) == [0, 2, 4]


@pytest.mark.parametrize(
    "make",
    [
        lambda d: d.balance(LABELS, seed=0),
        lambda d: tfra.mix([d.take(9).shuffle(seed=0), d], [1, 1], seed=0),
        lambda d: d.split([0.6, 0.4], stratify=LABELS)[0].shuffle(seed=0),
        lambda d: d.sliding_windows(3).shuffle(seed=0),
        lambda d: d.shuffle(seed=0).random_map(with_seed, seed=0),
    ],
)
def test_they_shard_resume_and_index_like_the_rest(make):
    data = make(numbers(100))
    first, second = listed(data), listed(data)
    assert first != second
    assert listed(data.at_epoch(1).skip(37)) == second[37:]
    assert listed(data.at_epoch(1).shard(3, 2)) == second[2::3]
    assert plain(data[11]) == first[11]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda d: d.split([0.9, 0.2]), "must sum to 1"),
        (lambda d: d.split([1.5, -0.5]), "none negative"),
        (lambda d: d.balance(LABELS[:99]), "99 labels for 100"),
        (lambda d: d.balance(np.eye(3)[LABELS]), "argmax"),
        (lambda d: d.balance(LABELS + 0.5), "bins"),
        (lambda d: d.balance(LABELS, {0: 1, 1: 1}), "Give each label"),
        (lambda d: d.balance(tfra.zip(d, d)), "one column"),
        (
            lambda d: d.balance(tfra.from_tensor_slices(LABELS).shuffle()),
            "changes with every epoch",
        ),
        (lambda d: tfra.mix([d, d], [1]), "2 datasets and 1 weights"),
        (lambda d: tfra.mix([d.repeat(), d], [1, 1]), "inputs cycle anyway"),
        (lambda d: tfra.mix([d.take(0), d], [1, 1]), "is empty"),
        (lambda d: d.sliding_windows(0), "`size` must be at least 1"),
    ],
)
def test_bad_arguments_are_named(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use(numbers(100))


@pytest.mark.parametrize("stratify", [None, np.arange(100) % 3])
def test_parts_depend_on_nothing_before_the_split(stratify):
    data = numbers(100)
    expected = list(map(listed, data.split([0.9, 0.1], stratify=stratify)))
    augmented = data.random_map(lambda x, seed: x)
    for same in (augmented, tfra.zip(augmented, data).map(lambda x, _: x)):
        assert list(map(listed, same.split([0.9, 0.1], stratify=stratify))) == expected
    shuffled = data.shuffle(seed=0, reshuffle_each_iteration=False)
    part = shuffled.split([0.9, 0.1], stratify=stratify)[1]
    assert listed(part) == listed(shuffled.select(expected[1]))
