"""`Dataset.cache`."""

import collections
import gc
import signal
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from forking import run_forked
from hdf5_truth import flip_byte
from support import listed, numbers, plain, write_damaged

import tfra
from tfra.execute.passes import as_pipeline
from tfra.plan.replicas import split_for

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def counting(data):
    calls = collections.Counter()

    def note(x):
        calls.update([int(x)])
        return x * 2

    return data.map(lambda x: tf.ensure_shape(tf.numpy_function(note, [x], tf.int64), [])), calls


@pytest.mark.parametrize("filename", ["", "kept"])
def test_each_element_is_computed_once_and_only_when_asked_for(filename):
    mapped, calls = counting(numbers(300))
    data = mapped.cache(filename)
    assert (len(data), calls) == (300, {})
    iter(data)  # On disk, a sample is computed when it is opened.
    assert len(calls) == (8 if filename else 0)
    calls.clear()
    assert (listed(data.take(1)), calls) == ([0], {0: 1})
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
        assert listed(as_pipeline(split_for(plan, 2), parts=[1]))[1] == [24, 26, 28, 30]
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


@pytest.mark.slow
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
    assert {n for n in computed if n < 510} == {0, 3, 285}  # Two are of the sample.
    assert 1999 in computed


def test_what_tf_data_has_left_under_the_name_is_not_served():
    assert listed(tf.data.Dataset.range(5, 8).cache("old")) == [5, 6, 7]
    assert listed(numbers(3).cache("old")) == [0, 1, 2]


def rarely(x, amount):
    """No sample of the elements shows it."""
    return x + tf.cast(x == 5, tf.int64) * amount


def by_a_choice_of_function(n):
    both = [tf.function(lambda x, k=k: rarely(x, k)) for k in (1, 2)]
    return lambda x: both[n - 1](x) + 0 * both[2 - n](x)


def by_a_branch(n):
    return lambda x: (
        tf.cond((x == 5) == (n == 1), lambda: x + 1, lambda: x + 2)
        - tf.cast(x != 5, tf.int64) * (3 - n)
    )


def by_python(n):
    return lambda x: tf.numpy_function(lambda x: x + n * (x == 5), [x], tf.int64)


def by_an_array_in_python(n):
    amounts = n * (np.arange(100) == 5)
    return lambda x: tf.numpy_function(lambda x: x + amounts[x], [x], tf.int64)


def by_a_dict_in_a_function_that_calls_itself(n):
    amounts = {5: n}

    def changed(x, depth=1):
        return changed(x, depth - 1) if depth else x + amounts.get(int(x), 0)

    return lambda x: tf.numpy_function(changed, [x], tf.int64)


def by_a_local_variable(n):
    amount = tf.Variable(n, dtype=tf.int64)
    return lambda x: rarely(x, amount)


def by_a_file(n):
    for number in range(100):
        Path(f"{number}.txt").write_text(str(number + n * (number == 5)))
    return lambda x: tf.strings.to_number(tf.io.read_file(tf.as_string(x) + ".txt"), tf.int64)


def by_a_file_that_python_opens(n):
    by_a_file(n)

    def read(name):
        return np.int64(Path(name.decode()).read_text())

    return lambda x: tf.numpy_function(read, [tf.as_string(x) + ".txt"], tf.int64)


def by_a_file_that_a_branch_opens(n):
    by_a_file(n)

    def read(x):
        name = tf.as_string(x) + ".txt"
        text = tf.cond(x >= 0, lambda: tf.io.read_file(name), lambda: "0")
        return tf.strings.to_number(text, tf.int64)

    return read


CHANGES = [
    by_a_choice_of_function,
    by_a_branch,
    by_python,
    by_an_array_in_python,
    by_a_dict_in_a_function_that_calls_itself,
    by_a_local_variable,
    by_a_file,
    by_a_file_that_python_opens,
    by_a_file_that_a_branch_opens,
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("before", [lambda d: d, lambda d: d.filter(lambda x: x >= 0)])
def test_a_change_to_one_element_is_seen(change, before):
    for n in (1, 2):
        data = before(numbers(100)).map(change(n))
        gc.collect()
        assert listed(data.cache("c"))[4:7] == [4, 5 + n, 6]
    assert data.fingerprint() == data.fingerprint()


def test_a_new_padding_value_is_seen():
    rows = numbers(200).map(lambda x: tf.fill([1 + tf.cast(x != 11, tf.int32)], x))
    for value in (-1, -2):
        batches = rows.padded_batch(2, padding_values=np.int64(value)).cache("c")
        assert listed(batches)[5] == [[10, 10], [11, value]]


def test_the_sample_sees_what_no_hash_does():
    settings = types.SimpleNamespace()
    data = numbers(50).map(lambda x: tf.numpy_function(lambda x: x + settings.n, [x], tf.int64))
    for settings.n in (1, 2):
        assert listed(data.cache("c"))[7] == 7 + settings.n


def test_new_values_are_never_stored_under_an_old_key():
    def opened(factor):
        return numbers(600).map(lambda x: x * factor).cache("c")

    data = opened(factor := tf.Variable(1, dtype=tf.int64))
    assert data[1] == 1
    under_way = iter(data)
    next(under_way)
    factor.assign(2)
    assert listed(under_way) == list(range(1, 600))
    assert listed(data) == list(range(0, 1200, 2))
    assert listed(opened(tf.Variable(1, dtype=tf.int64))) == list(range(600))


def test_a_filtered_cache_follows_its_source_and_outlives_a_pass_that_stopped():
    for start in (0, 10):
        np.save("x.npy", np.arange(start, start + 6))
        mapped, calls = counting(tfra.NpyDataset("x.npy").filter(lambda x: x % 2 == 0))
        stopped = iter(data := mapped.cache("c"))
        next(stopped)
        assert listed(data) == [2 * start, 2 * start + 4, 2 * start + 8]
        calls.clear()
        assert len(listed(data)) == 3 and not calls
    assert listed(tfra.NpyDataset("x.npy").cache("c")) == list(range(10, 16))


def test_two_datasets_may_share_a_name():
    script = """
import numpy as np, tensorflow as tf, tfra
def note(x):
    print(x)
    return x
for start in (0, 1000):
    data = tfra.Dataset.range(start, start + 99)
    list(data.map(lambda x: tf.numpy_function(note, [x], tf.int64)).cache("c"))
"""
    first, second = (set(run_forked(script)[0][1].split()) for _ in range(2))
    assert (len(first), len(second)) == (198, 16)


def test_every_element_has_its_own_draw_under_a_global_seed():
    tf.random.set_seed(0)
    try:
        data = numbers(1024).map(lambda _: tf.random.uniform([], dtype=tf.float64))
    finally:
        tf.random.set_seed(None)
    assert len(set(np.concatenate(listed(data.cache().batch(64))))) == 1024


@pytest.mark.parametrize("synchronous", [None, True])
def test_a_map_gives_the_same_bits_however_it_is_reached(synchronous):
    def scale(x):
        return (
            tf.cond(x > 0, lambda: tf.cast(x, tf.float32) / 255, lambda: 0.0)
            if synchronous
            else tf.cast(x, tf.float32) / 255
        )

    pixels = np.arange(256, dtype="u1")
    expected = listed(tf.data.Dataset.from_tensor_slices(pixels).map(scale))
    data = tfra.from_tensor_slices(pixels).map(scale, synchronous=synchronous)
    assert listed(data) == plain(data[:]) == listed(data.cache().batch(8).unbatch()) == expected
    assert [plain(data[n]) for n in range(0, 256, 9)] == expected[::9]


def test_it_needs_nothing_of_python_that_some_builds_lack(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    monkeypatch.delattr("fcntl.F_OFD_SETLKW", raising=False)
    assert listed(numbers(3).cache()) == listed(numbers(3).cache("c")) == [0, 1, 2]


def test_a_full_disk_is_named_or_survived():
    ((status, output),) = run_forked("""
        import resource, signal, warnings, tfra, tensorflow as tf
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        warnings.showwarning = lambda message, *_: print(message)
        data = tfra.Dataset.range(5000).map(lambda x: tf.fill([9], x))
        for limit in (20_000, 100_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            try:
                batches = data.cache("c").batch(100)
                print([sum(int(b[:, 0].numpy().sum()) for b in batches) for _ in range(2)])
            except OSError as error:
                print(error)
    """)
    assert status == 0 and "c.tfra: there is no room to start the cache" in output
    assert "cannot keep more in" in output and str([sum(range(5000))] * 2) in output


def test_a_table_that_a_branch_looks_up_is_seen():
    def numbered(words):
        start = tf.lookup.KeyValueTensorInitializer(words, tf.range(2, dtype=tf.int64))
        table = tf.lookup.StaticHashTable(start, -1)
        data = tfra.from_tensor_slices(["a", "b"])
        found = data.map(lambda s: tf.cond(s != "", lambda: table.lookup(s), lambda: np.int64(-1)))
        return listed(found.cache("c"))

    assert [numbered(["a", "b"]), numbered(["b", "a"])] == [[0, 1], [1, 0]]
