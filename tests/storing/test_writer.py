"""What `Writer` writes, as plain h5py reads it."""

import os
import signal
import subprocess
import sys
import textwrap
import tracemalloc

import h5py
import hdf5plugin  # noqa: F401 (registers the zstd and lz4 filters)
import numpy as np
import pytest

import tfra

COMPRESSIONS = [None, "gzip", "zstd", "lz4"]


def read(path, column):
    with h5py.File(path, "r") as file:
        return file[column][()]


def run_python(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("dtype", ["?", "u1", ">i4", "f2", "f8", "c8"])
@pytest.mark.parametrize("shape", [(), (0,), (70,), (25, 25)])
def test_numbers_round_trip(tmp_path, compression, dtype, shape):
    values = np.random.default_rng(0).integers(3, size=(43, *shape)).astype(dtype)
    with tfra.Writer(tmp_path / "a.h5", compression=compression) as writer:
        writer.extend({"x": values[:0]})
        writer.append({"x": values[0]})
        writer.extend({"x": values[1:30]})
        writer.extend({"x": []})
        writer.extend({"x": list(values[30:])})
    stored = read(tmp_path / "a.h5", "x")
    np.testing.assert_array_equal(stored, values)
    assert stored.dtype == np.dtype(dtype).newbyteorder("=")


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_many_blocks_from_a_reused_array(tmp_path, compression):
    values = np.random.default_rng(0).integers(256, size=(9001, 1100), dtype=np.uint8)
    values[::3] = 7  # Some chunks compress, and some cannot.
    with tfra.Writer(tmp_path / "a.h5", compression=compression) as writer:
        reused = np.empty_like(values)
        for part in np.split(values, [1, 700, 8500]):
            reused[: len(part)] = part
            writer.extend({"x": reused[: len(part)], "strided": reused[: len(part), ::-2]})
            reused[:] = 0
    np.testing.assert_array_equal(read(tmp_path / "a.h5", "x"), values)
    np.testing.assert_array_equal(read(tmp_path / "a.h5", "strided"), values[:, ::-2])


def test_layout_suits_a_shuffled_read(tmp_path):
    batch = {"x": np.zeros((4000, 25, 25), "f4"), "m": np.zeros((4000, 200), "u1")}
    batch["y"] = np.arange(4000)
    for compression in (None, "gzip"):
        with tfra.Writer(tmp_path / f"{compression}.h5", compression=compression) as writer:
            writer.extend(batch)
    with h5py.File(tmp_path / "None.h5") as plain, h5py.File(tmp_path / "gzip.h5") as packed:
        assert plain["x"].chunks == ((4 << 20) // 2500, 25, 25)
        assert plain["y"].chunks is None
        assert plain.attrs["tfra_format_version"] == 1
        assert (packed["x"].chunks, packed["x"].compression) == ((1, 25, 25), "gzip")
        assert packed["m"].chunks == (8, 200)
        assert packed["y"].compression is None


def test_a_small_file_stays_small(tmp_path):
    with tfra.Writer(tmp_path / "a.h5") as writer:
        writer.append({"x": np.zeros((25, 25), "f4"), "name": "a", "blob": b"b"})
    assert (tmp_path / "a.h5").stat().st_size < 20_000


@pytest.mark.parametrize("count", [3, 40_000])
def test_strings_and_bytes(tmp_path, count):
    texts = ["", "naïve ☃", "x" * 50] * (count // 3)
    blobs = [b"\0a\0\0", b"", b"\xff\xfe\0\0"] * (count // 3)
    with tfra.Writer(tmp_path / "a.h5") as writer:
        writer.append({"text": texts[0], "blob": blobs[0], "pair": ["a", "b"]})
        pairs = np.array([["c", "d"]] * (len(texts) - 1))
        writer.extend({"text": texts[1:], "blob": blobs[1:], "pair": pairs})
    assert [text.decode() for text in read(tmp_path / "a.h5", "text")] == texts
    assert [blob.tobytes() for blob in read(tmp_path / "a.h5", "blob")] == blobs
    assert read(tmp_path / "a.h5", "pair")[:2].tolist() == [[b"a", b"b"], [b"c", b"d"]]


@pytest.mark.parametrize("dtype", ["?", "i2", "f2", "f4", "c16"])
def test_arrays_may_vary_in_length(tmp_path, dtype):
    rows = [np.arange(length).astype(dtype) for length in (3, 3, 0, 5, 1, 2, 2)]
    with tfra.Writer(tmp_path / "a.h5") as writer:
        for row in rows[:3]:
            writer.append({"x": row})
        writer.extend({"x": rows[3:5]})
        writer.extend({"x": np.stack(rows[5:])})
    for stored, row in zip(read(tmp_path / "a.h5", "x"), rows, strict=True):
        np.testing.assert_array_equal(stored, row, strict=True)


def test_an_empty_first_list_does_not_set_the_type(tmp_path):
    with tfra.Writer(tmp_path / "a.h5") as writer:
        writer.append({"x": []})
        writer.append({"x": [2**62 + 1]})
    assert [row.tolist() for row in read(tmp_path / "a.h5", "x")] == [[], [2**62 + 1]]


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_late_change_of_length_keeps_all_records_and_warns(tmp_path, compression):
    early = np.arange(3000 * 200).reshape(3000, 200)
    with tfra.Writer(tmp_path / "a.h5", compression=compression) as writer:
        writer.extend({"x": early})
        with pytest.warns(UserWarning, match=r"'x' had the shape \(200,\) until record 3000"):
            writer.append({"x": [7]})
    stored = read(tmp_path / "a.h5", "x")
    np.testing.assert_array_equal(np.stack(stored[:-1]), early)
    assert stored[-1].tolist() == [7]


@pytest.mark.parametrize(
    ("first", "bad", "message"),
    [
        (np.zeros((2, 2)), np.zeros((2, 3)), r"shape is \(2, 3\), but earlier .* \(2, 2\)"),
        (np.zeros(2), np.zeros((2, 1)), r"shape is \(2, 1\)"),
        (1, 1.5, "1.5 does not fit int64"),
        (1, float("nan"), "nan does not fit"),
        (np.uint8(1), 256, "256 does not fit uint8"),
        (np.uint64(1), -1, "-1 does not fit uint64"),
        (1.0, 2**53 + 1, "does not fit float64"),
        (np.float32(1), 0.1, "0.1 does not fit float32"),
        (1.0, 1j, "does not fit float64"),
        (True, 2, "2 does not fit bool"),
        (np.zeros(2, "i1"), [1, 2, 300], "300 does not fit int8"),
        (1, "one", "got strings, but earlier records have numbers"),
        ("a", b"a", "got bytes"),
        ("a", "a\0b", "NUL"),
        (["a", "b"], ["a", 1], "1 stands among str"),
        (1, None, "cannot store None"),
        (1, np.datetime64("2020"), "cannot store datetime64"),
        (np.zeros(1), np.ma.masked_all(1), "mask"),
    ],
)
def test_a_bad_value_is_named_and_leaves_no_trace(tmp_path, first, bad, message):
    with tfra.Writer(tmp_path / "a.h5") as writer:
        writer.append({"id": 0, "x": first})
        with pytest.raises(ValueError, match=f"a.h5: record 1, column 'x': .*{message}"):
            writer.append({"id": 1, "x": bad})
        writer.append({"id": 2, "x": first})
    assert read(tmp_path / "a.h5", "id").tolist() == [0, 2]
    assert len(read(tmp_path / "a.h5", "x")) == 2


def test_errors_in_a_batch(tmp_path):
    with tfra.Writer(tmp_path / "a.h5") as writer:
        writer.extend({"x": np.zeros((2, 1, 1), "u1"), "y": [0, 1]})
        with pytest.raises(ValueError, match="record 4, column 'y'"):
            writer.extend({"x": np.zeros((3, 1, 1)), "y": [0, 1, 2.5]})
        with pytest.raises(ValueError, match=r"record 3, column 'x': the shape is \(2, 1\)"):
            writer.extend({"x": [np.zeros((1, 1)), np.zeros((2, 1))], "y": [0, 1]})
        with pytest.raises(ValueError, match="differ in length"):
            writer.extend({"x": np.zeros((3, 1, 1)), "y": [0]})
        with pytest.raises(ValueError, match=r"record 2 has the columns \['x'\]"):
            writer.extend({"x": np.zeros((3, 1, 1))})
        with pytest.raises(TypeError, match="Give a dict"):
            writer.append((1, 2))
    assert read(tmp_path / "a.h5", "y").tolist() == [0, 1]


def test_misuse(tmp_path):
    path = tmp_path / "a.h5"
    with pytest.raises(ValueError, match="compression is 'zip'"):
        tfra.Writer(path, compression="zip")
    with pytest.raises(ValueError, match="not open"):
        tfra.Writer(path).append({"x": 1})
    with pytest.raises(ValueError, match="no records"), tfra.Writer(path):
        pass
    with pytest.raises(ValueError, match="'a/b' needs 'a' as a group"), tfra.Writer(path) as writer:
        writer.append({"a": 1, "a/b": 2})
    with tfra.Writer(path) as writer:
        writer.append({"x": 1})
        with pytest.raises(OSError, match="another writer"), tfra.Writer(path):
            pass
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tfra.Writer(path)
    assert os.listdir(tmp_path) == ["a.h5"]


FAILURES = {
    "exception": ("raise KeyError", 1),
    "kill": ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
    "full disk": ("resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))", 1),
}


@pytest.mark.parametrize("compression", ["", "gzip"])
@pytest.mark.parametrize("failure", FAILURES)
def test_the_older_file_survives_a_failure(tmp_path, failure, compression):
    path = tmp_path / "a.h5"
    with tfra.Writer(path) as writer:
        writer.append({"x": 1})
    before = path.read_bytes()
    statement, exit_code = FAILURES[failure]
    result = run_python(
        f"""
        import os, resource, signal, sys, numpy as np, tfra
        batch = {{"x": np.random.rand(1000, 1000), "name": ["n"] * 1000}}
        with tfra.Writer(sys.argv[1], compression=sys.argv[2] or None, overwrite=True) as writer:
            writer.extend(batch)
            assert "tensorflow" not in sys.modules
            {statement}
            writer.extend(batch)
        """,
        path,
        compression,
    )
    assert result.returncode == exit_code, result.stderr
    assert "AssertionError" not in result.stderr
    assert path.read_bytes() == before
    if failure == "full disk":
        assert "a.h5: cannot write" in result.stderr.splitlines()[-1], result.stderr
    if failure == "kill":
        with tfra.Writer(path, overwrite=True) as writer:
            writer.append({"x": 2})
    assert os.listdir(tmp_path) == ["a.h5"]


@pytest.mark.parametrize("limit", [10_000, 60_000])
def test_a_disk_that_fills_while_closing(tmp_path, limit):
    result = run_python(
        f"""
        import resource, sys, numpy as np, tfra
        with tfra.Writer(sys.argv[1]) as writer:
            writer.extend({{"x": np.zeros((1000, 3)), "name": ["n" * 100] * 1000}})
            resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
        """,
        tmp_path / "a.h5",
    )
    assert result.returncode == 1, result.stderr
    assert "a.h5: cannot write" in result.stderr.splitlines()[-1]
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_memory_stays_constant(tmp_path, compression):
    batch = {
        "x": np.zeros((50, 20_000), "u1"),
        "v": [np.zeros(20_000 + i, "u1") for i in range(50)],
    }
    tracemalloc.start()
    try:
        with tfra.Writer(tmp_path / "a.h5", compression=compression) as writer:
            for _ in range(100):
                writer.extend(batch)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (20 + 4 * os.cpu_count()) << 20
