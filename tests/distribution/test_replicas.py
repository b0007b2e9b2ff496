"""Replicas' parts, as one worker with four devices reads them."""

import numpy as np
import pytest
import tensorflow as tf
from support import listed, numbers

import tfra
from tfra.distribution.padding import is_padded_with_zeros
from tfra.distribution.whole_batches import cut_up, long_enough
from tfra.execute.passes import as_pipeline
from tfra.plan.replicas import NeedsWholeBatchesError, split_for


def test_a_short_padded_batch_is_shared_out_once():
    batches = numbers(13).map(lambda n: tf.fill([n % 3 + 1], n)).padded_batch(8)
    parts = listed(as_pipeline(split_for(batches._plan, 4), parts=[0, 1, 2, 3]))
    assert [[row[0] for row in part] for part in parts[4:]] == [[8], [9], [10], [11, 12]]


@pytest.mark.parametrize(("drop_remainder", "rows"), [(False, 4), (True, 4), (True, 8)])
def test_a_map_that_fixes_the_rows_gets_whole_batches(drop_remainder, rows):
    batches = numbers(8).map(lambda n: tf.fill([4], n)).batch(4, drop_remainder)
    with pytest.raises(NeedsWholeBatchesError):
        split_for(batches.map(lambda x: tf.reshape(x, [rows, -1]))._plan, 2)


def test_tensors_with_other_numbers_of_rows_are_not_cut_up():
    with pytest.raises(tf.errors.InvalidArgumentError, match="number of rows"):
        listed(cut_up(numbers(8).batch(4).map(lambda x: (x, x[:3])), 2, [0]))


@pytest.mark.parametrize("rows", [lambda n: tf.range(n % 3), lambda n: tf.ones([n % 3, 2])])
def test_a_short_ragged_batch_joins_its_neighbour(rows):
    records = tf.data.Dataset.range(9).map(lambda n: {"n": n, "rows": rows(n)})
    parts = listed(cut_up(long_enough(records.ragged_batch(4), 2), 2, [0, 1]))
    assert [part["n"] for part in parts] == [[0, 1], [2, 3], [4, 5], [6, 7, 8]]
    assert [row for part in parts for row in part["rows"]] == [
        rows(n).numpy().tolist() for n in range(9)
    ]


def test_a_sequences_batches_of_several_lengths_are_never_padded():
    batches = tfra.from_sequence([np.full((2, 1 + n), -100) for n in range(5)]).shuffle(seed=0)
    with pytest.raises(ValueError, match=r"differ in shape.*`.take\(4\)`"):
        split_for(batches._plan, 2)
    parts = listed(as_pipeline(split_for(batches.take(4)._plan, 2), parts=[0, 1]))
    assert len(parts) == 4 and all(np.all(np.equal(part, -100)) for part in parts)


def test_only_the_users_own_zeros_count_as_padding():
    rows = numbers(9).map(lambda n: tf.range(1 + n)).filter(lambda _: True)

    def buckets(value):
        return rows.bucket_by_sequence_length(tf.size, [4], [2, 2], padding_values=np.int64(value))

    padded = [rows.padded_batch(4).map(lambda x: (x, tf.size(x))).repeat(2), buckets(0)]
    others = [rows.padded_batch(4).map(lambda x: x - 1), buckets(-100), rows.batch(1)]
    others += [rows.padded_batch(4, padding_values=np.int64(-100))]
    assert all(is_padded_with_zeros(batches._plan) for batches in padded)
    assert not any(is_padded_with_zeros(batches._plan) for batches in others)


def test_a_cut_keeps_its_records_when_a_short_batch_joins_its_neighbour():
    batches = numbers(9).batch(4).repeat(3)  # 4, 4 and 1 records, which become 4 and 5
    parts = listed(as_pipeline(split_for(batches.skip(1).take(5)._plan, 2), parts=[0, 1]))
    assert [n for part in parts for n in part] == [*range(4, 9), *range(9)]
    with pytest.raises(NeedsWholeBatchesError, match="fewer records than there are replicas"):
        split_for(batches.skip(2)._plan, 2)
