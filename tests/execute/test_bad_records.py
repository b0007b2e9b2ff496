"""A bad record costs itself and no other, whichever later step ignores the error."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from support import listed, numbers, write_damaged

import tfra

BAD = 500
GOOD = [n for n in range(1000) if n != BAD]


def number(record):
    return tf.strings.to_number(record, tf.int64)


@pytest.fixture
def damaged(tmp_path, backend):
    return tfra.TFRecordDataset(write_damaged(tmp_path / "a.tfrecord"))


@pytest.mark.parametrize(
    "leave",
    [
        lambda d: d,
        lambda d: d.filter(lambda _: True),
        lambda d: d.flat_map(tf.data.Dataset.from_tensors),
        lambda d: tf.data.Dataset.zip(d, tf.data.Dataset.counter()).map(lambda x, _: x),
        lambda d: tfra.zip(d, tfra.Dataset.range(1000)).map(lambda x, _: x),
        lambda d: d.take(0).concatenate(d.map(tf.identity, synchronous=True)),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_one_damaged_record_in_a_thousand(damaged, leave):
    got = leave(damaged.shuffle(seed=0)).ignore_errors().map(number)
    assert sorted(listed(got)) == GOOD


def test_a_loop_that_catches_the_error_goes_on_with_the_next_record(damaged):
    iterator, got = iter(damaged), []
    for _ in range(1000):
        try:
            got.append(int(next(iterator).numpy()))
        except tf.errors.OpError as error:
            assert f"a.tfrecord: record {BAD}" in error.message
    assert got == GOOD


def failing_at_four(n):
    with tf.control_dependencies([tf.debugging.assert_none_equal(n, np.int64(4))]):
        return tf.identity(n)


@pytest.mark.parametrize("synchronous", [None, True])
def test_an_error_shifts_no_window_and_no_pair(synchronous):
    failing = numbers(12).map(failing_at_four, synchronous=synchronous)
    windows = [[n, n + 1, n + 2] for n in range(10) if n not in (2, 3, 4)]
    assert listed(failing.sliding_windows(3).ignore_errors()) == windows
    pairs = listed(tfra.zip(failing.batch(3), numbers(12).batch(3)).ignore_errors())
    assert pairs == [([n, n + 1, n + 2],) * 2 for n in (0, 6, 9)]


def test_a_source_that_always_fails_says_so_and_does_not_spin(tmp_path):
    path = write_damaged(tmp_path / "a.tfrecord")
    endless = tfra.TFRecordDataset(path).repeat()
    path.write_bytes(b"")
    with pytest.raises(tf.errors.OpError, match="the file was changed"):
        list(itertools.islice(endless, 3))
