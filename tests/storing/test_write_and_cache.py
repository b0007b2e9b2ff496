"""`write` and `cache` give back the records that they were given."""

import collections
import os
import signal

import h5py
import numpy as np
import pytest
import tensorflow as tf
from forking import run_forked

import tfra

Pair = collections.namedtuple("Pair", ["x", "label"])

RECORDS = {
    "array": lambda i: np.full((2, 3), i, "f4"),
    "tuple": lambda i: (np.full(3, i, "u1"), i),
    "namedtuple": lambda i: Pair(float(i), i % 2 == 0),
    "nested": lambda i: ({"a": i, "deep": {"b": (i, -i)}}, f"näme {i}", b"\0%d\0" % i),
    "variable": lambda i: {"tokens": np.arange(i)},
}


def assert_same_records(dataset, expected):
    for actual, record in zip(dataset.as_numpy_iterator(), expected, strict=True):
        tf.nest.assert_same_structure(actual, record)
        for got, value in zip(tf.nest.flatten(actual), tf.nest.flatten(record), strict=True):
            if isinstance(value, str | bytes):
                assert got == tf.compat.as_bytes(value)
            else:
                np.testing.assert_array_equal(got, value, strict=True)


@pytest.mark.parametrize("kind", RECORDS)
def test_write_returns_the_structure_it_was_given(tmp_path, kind):
    records = list(map(RECORDS[kind], range(5)))
    data = tfra.write(tmp_path / "a.h5", iter(records))
    assert isinstance(data, tfra.Dataset)
    assert_same_records(data, records)


@pytest.mark.parametrize("compression", [None, "gzip", "zstd", "lz4"])
@pytest.mark.parametrize("batched", [False, True])
def test_write_a_tf_dataset(tmp_path, batched, compression):
    images = np.random.default_rng(0).integers(9, size=(11, 9, 9)).astype("f4")
    source = tf.data.Dataset.from_tensor_slices(({"x": images}, [b"\0\xff\0"] * 11))
    given = source.batch(4) if batched else source
    data = tfra.write(tmp_path / "a.h5", given, batched=batched, compression=compression)
    assert data.element_spec == source.element_spec
    assert_same_records(data, source.as_numpy_iterator())


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("lengths", [[2, 2, 0, 3, 1], [2, 2]])
def test_the_element_spec_makes_a_column_variable(tmp_path, lengths, batched):
    source = tf.data.Dataset.from_tensor_slices(lengths).map(lambda n: (tf.range(n), b"a\0"))
    given = source.ragged_batch(2) if batched else source
    data = tfra.write(tmp_path / "a.h5", given, batched=batched)
    assert data.element_spec == source.element_spec
    assert_same_records(data, source.as_numpy_iterator())


def test_parts_are_read_with_a_glob(tmp_path):
    for part in range(2):
        tfra.write(tmp_path / f"part-{part}.h5", [{"x": np.arange(3) + 3 * part}], batched=True)
    with tfra.Writer(tmp_path / "part-2.h5") as unfinished:
        unfinished.append({"x": 6})
        assert_same_records(tfra.HDF5Dataset(tmp_path / "part-*", "x"), range(6))


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([(1, 2), {"0": 1, "1": 2}], "record 1 has the structure"),
        ([{1: 2}], "the key 1"),
        ([{"a/b": 1, "a": {"b": 2}}], "both be the column 'a/b'"),
        ({"x": np.arange(3)}, "batched=True"),
        ([], "no records"),
        (lambda: tf.data.Dataset.range(2).repeat(), "endless"),
    ],
)
def test_bad_records_write_nothing(tmp_path, records, message):
    with pytest.raises((TypeError, ValueError), match=f"a.h5: .*{message}"):
        tfra.write(tmp_path / "a.h5", records() if callable(records) else records)
    assert os.listdir(tmp_path) == []


def test_cache_writes_again_only_for_another_version(tmp_path):
    path, records = tmp_path / "a.h5", list(map(RECORDS["nested"], range(3)))
    assert_same_records(tfra.cache(path, lambda: records), records)
    assert_same_records(tfra.cache(path, lambda: pytest.fail("made twice")), records)
    assert_same_records(tfra.cache(path, lambda: range(2), version=2), range(2))
    assert os.listdir(tmp_path) == ["a.h5"]


def test_cache_never_replaces_a_file_of_the_user(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["precious"] = [1]
    with pytest.raises(FileExistsError, match="did not write it"):
        tfra.cache(tmp_path / "a.h5", lambda: range(2))


def test_four_processes_share_a_cache_and_survive_its_writer(tmp_path):
    code = """
        import os, pathlib, signal, sys, time
        from tfra import cache

        folder = pathlib.Path(sys.argv[1])

        def make_records():
            with open(folder / "calls", "a") as calls:
                calls.write(".")
            yield from range(50)
            while len(list(folder.glob("ready-*"))) < 4:
                time.sleep(0.05)
            if (folder / "calls").read_text() == ".":
                os.kill(os.getpid(), signal.SIGKILL)
            yield from range(50, 100)

        (folder / f"ready-{os.getpid()}").touch()
        print(sum(cache(folder / "a.h5", make_records).as_numpy_iterator()))
    """
    assert sorted(run_forked(code, tmp_path, copies=4)) == [
        (-signal.SIGKILL, ""),
        *[(0, "4950\n")] * 3,
    ]
    assert (tmp_path / "calls").read_text() == ".."
    assert not list(tmp_path.glob(".*"))
