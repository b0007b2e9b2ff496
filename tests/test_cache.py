"""`Dataset.cache`."""

import collections
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from forking import run_forked
from hdf5_truth import flip_byte
from support import listed, numbers, plain, write_damaged

import tfra
from tfra.execute.passes import lower
from tfra.plan.steps import split_for

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def counting(data):
    calls = collections.Counter()

    def note(x):
        calls[int(x)] += 1
        return x * 2

    return data.map(lambda x: tf.ensure_shape(tf.numpy_function(note, [x], tf.int64), [])), calls


@pytest.mark.parametrize("filename", ["", "kept"])
def test_each_element_is_computed_once_and_only_when_asked_for(filename):
    mapped, calls = counting(numbers(300))
    data = mapped.cache(filename)
    assert (len(data), listed(data.take(1)), calls) == (300, [0], {0: 1})
    shard = listed(data.shuffle(seed=0).shard(3, 1).batch(7).unbatch())
    assert set(calls) == {0, *(x // 2 for x in shard)}
    shuffled = data.shuffle()
    first, second = listed(shuffled), listed(shuffled)
    assert first != second
    assert sorted(first) == sorted(second) == plain(data[:]) == list(range(0, 600, 2))
    assert listed(tfra.zip(data, data).skip(299)) == [(598, 598)]
    assert calls == dict.fromkeys(range(300), 1)


def test_every_kind_of_element_equals_tf_datas():
    def rich(x):
        row = tf.range(x)
        return {
            "text": tf.strings.as_string([x, x + 10]),
            "varying": row,
            "ragged": tf.RaggedTensor.from_row_lengths(row, [0, x]),
            "nothing": tf.zeros([0, 2]),
            "half": (tf.cast(x, tf.bfloat16), x > 2),
        }

    ours, stock = (each.range(20).map(rich).cache() for each in (tfra.Dataset, tf.data.Dataset))
    assert ours.element_spec == stock.element_spec
    assert listed(ours) == listed(ours) == listed(stock)
    assert plain(ours[7]) == listed(stock)[7]
    sparse = numbers(4).map(lambda x: (tf.sparse.from_dense([x, 0]), None)).cache()
    assert listed(sparse.map(lambda x, _: tf.sparse.to_dense(x)).batch(4)) == [
        [[n, 0] for n in range(4)]
    ]


def test_it_freezes_what_is_random_and_says_so():
    with pytest.warns(UserWarning, match="keeps the first epoch's order"):
        data = numbers(50).shuffle().map(lambda x: (x, tf.random.uniform([]))).cache()
    assert listed(data) == listed(data) == listed(data.repeat(2).skip(50))


def test_replicas_keep_their_own_parts():
    mapped, calls = counting(numbers(40))
    plan = mapped.batch(8).cache()._plan
    for _ in range(2):
        assert listed(lower(split_for(plan, 2), parts=[1]))[1] == [24, 26, 28, 30]
    assert list(calls.values()) == [1] * 20


def test_a_bad_record_fails_alone():
    data = tfra.TFRecordDataset(write_damaged(Path("a"))).cache()
    with pytest.raises(tf.errors.DataLossError, match="record 500"):
        listed(data)
    assert len(listed(data.shuffle().ignore_errors())) == 999


def test_a_cache_on_disk_serves_only_its_own_data():
    def cached(values, function):
        return plain(tfra.from_tensor_slices(np.array(values)).map(function).cache("c")[:])

    def table(value):
        pairs = tf.lookup.KeyValueTensorInitializer(np.array([1, 2]), np.array([value, 0]))
        return tf.lookup.StaticHashTable(pairs, -1).lookup

    assert cached([1, 2], lambda x: x + 1) == [2, 3]
    assert cached([1, 3], lambda x: x + 1) == [2, 4]
    assert cached([1, 3], lambda x: x + 2) == [3, 5]
    for n in (5, 6):
        constant, variable, look_up = tf.constant([n] * 999), tf.Variable(n), table(n)
        assert cached([1], lambda x: constant[x]) == cached([1], lambda x: variable + 0) == [n]  # noqa: B023
        assert cached([1], lambda x: look_up(x)) == [n]  # noqa: B023
    for value in (1, 2):
        np.save("x.npy", np.eye(1, 2_000_000, 777_777, "i4")[0] * value)
        assert tfra.NpyDataset("x.npy").cache("c")[777_777] == value


def test_a_cache_on_disk_survives_a_kill_and_damage():
    script = """
import numpy as np, sys, tensorflow as tf, tfra
def note(x):
    print(x, flush=True)
    return np.full(9, x)
data = tfra.Dataset.range(2000)
data = data.map(lambda x: tf.ensure_shape(tf.numpy_function(note, [x], tf.int64), [9]))
for step, batch in enumerate(data.cache("c").batch(10)):
    assert (batch.numpy().T == np.arange(10) + 10 * step).all()
    if step == 50 and sys.argv[1:]:
        import os; os.kill(os.getpid(), 9)
"""

    def run(*arguments):
        ((status, output),) = run_forked(script, *arguments)
        assert status == (-signal.SIGKILL if arguments else 0)
        return set(map(int, output.split()))

    assert set(range(510)) <= run("kill")
    (path,) = Path("c.tfra").glob("**/data")
    flip_byte(path, 4096 * 5 + 76 * 3 + 20)
    computed = run()
    assert {n for n in computed if n < 510} == {3}
    assert 1999 in computed


def test_a_file_of_tf_datas_own_cache_still_opens():
    assert listed(tf.data.Dataset.range(5, 8).cache("old")) == [5, 6, 7]
    assert listed(numbers(3).cache("old")) == [5, 6, 7]


def test_a_table_that_a_branch_looks_up_is_seen():
    def numbered(words):
        start = tf.lookup.KeyValueTensorInitializer(words, tf.range(2, dtype=tf.int64))
        table = tf.lookup.StaticHashTable(start, -1)
        data = tfra.from_tensor_slices(["a", "b"])
        found = data.map(lambda s: tf.cond(s != "", lambda: table.lookup(s), lambda: np.int64(-1)))
        return listed(found.cache("c"))

    assert [numbered(["a", "b"]), numbered(["b", "a"])] == [[0, 1], [1, 0]]
