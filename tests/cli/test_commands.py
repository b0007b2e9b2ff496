"""The `tfra` command."""

import gzip
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import tfra
from tfra.cli import main
from tfra.storage.diskcache.copies import unpacked

CORPUS = os.environ.get("TFRA_CORPUS")
needs_corpus = pytest.mark.skipif(not CORPUS, reason="TFRA_CORPUS is not set")

VALUES = np.arange(200 * 8 * 8, dtype="f4").reshape(200, 8, 8)
AWKWARD = "it's a $file.h5"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | {"TFRA_CACHE_DIR": str(tmp_path / "cache")})
    with h5py.File(AWKWARD, "w") as file:
        file.create_dataset("x", data=VALUES, chunks=(100, 4, 4), compression="gzip")
        file.create_dataset("y", data=np.arange(200), scaleoffset=0)
        file["classes"], file["note"] = ["cat", "dog"], "scalar"
    np.save("a.npy", VALUES)
    for name, compression in (("a.tfrecord", ""), ("a.gz", "GZIP")):
        with tf.io.TFRecordWriter(name, compression) as writer:
            for number in range(300):
                writer.write(b"%04d" % number)


@pytest.fixture
def run(capsys):
    def run(*arguments, exit_code=0):
        code = main(arguments)
        output = capsys.readouterr()
        assert code == exit_code, output
        return output.out + output.err

    return run


def opened(output):
    """Run the line of Python that a command printed."""
    return eval(output.rpartition("data = ")[2].splitlines()[0], {"tfra": tfra})


def flip_byte(path, offset):
    content = bytearray(Path(path).read_bytes())
    content[offset] ^= 0xFF
    Path(path).write_bytes(content)


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["info", AWKWARD, "a.npy", "a.tfrecord", "a.gz"], ["convert", "a.npy", "b.h5"]],
)
def test_it_starts_without_tensorflow(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "tfra", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, env=os.environ)
    assert result.returncode == 0, result.stderr
    assert "tfra.cli" in result.stderr
    assert "tensorflow" not in result.stderr


def test_info_as_json(run):
    hdf5, npy, tfrecord = json.loads(run("info", "--json", AWKWARD, "*.npy", "a.tfrecord"))
    columns = {column["name"]: column for column in hdf5["columns"]}
    expected = {"shape": [200, 8, 8], "type": "float32", "chunks": [100, 4, 4], "read_cost": 100}
    assert {key: columns["x"][key] for key in expected} == expected
    assert [columns[name]["backend"] for name in ("x", "y", "note")] == [
        "native",
        "python",
        "refused",
    ]
    assert "scale" in columns["y"]["reason"]
    assert [info["records"] for info in (hdf5, npy, tfrecord)] == [200, 200, 300]


@pytest.mark.filterwarnings("ignore:Reading through the Python backend")
def test_the_printed_python_opens_the_file(run):
    np.testing.assert_array_equal(opened(run("info", AWKWARD))[7][0], VALUES[7])
    np.testing.assert_array_equal(opened(run("info", "a.npy"))[7], VALUES[7])
    assert opened(run("info", "a.tfrecord"))[7] == opened(run("info", "a.gz"))[7] == b"0007"
    assert opened(run("convert", "a.gz", "out.h5"))[7] == b"0007"


@pytest.mark.parametrize("axis", [0, 2])
def test_the_advised_command_repacks_the_file(run, axis):
    values = np.arange(40**3).reshape(40, 40, 40)
    with h5py.File(AWKWARD, "w") as file:
        file.create_dataset("x", data=values, chunks=(20, 20, 20), compression="lzf")
    advice = run("info", AWKWARD, f"--axis={axis}").partition("Repack it: tfra")[2].splitlines()[0]
    data = opened(run(*shlex.split(advice)))
    np.testing.assert_array_equal(data[:], np.moveaxis(values, axis, 0))
    (info,) = json.loads(run("info", "--json", "repacked.h5", f"--axis={axis}"))
    assert (info["columns"][0]["read_cost"], info["advice"]) == (1, None)


def test_errors_take_one_line_and_do_not_stop_other_files(run):
    Path("notes.txt").write_text("hello")
    output = run("info", "missing.h5", "notes.txt", "a.npy", exit_code=1)
    assert "tfra.NpyDataset" in output
    missing, unknown = output.splitlines()[-2:]
    assert missing.startswith("tfra: error: missing.h5: no such file")
    assert unknown.startswith("tfra: error: notes.txt: not an HDF5")


def test_convert_overwrites_only_when_forced(run):
    run("convert", "a.npy", "out.h5")
    before = Path("out.h5").read_bytes()
    assert "--force" in run("convert", AWKWARD, "out.h5", exit_code=1)
    assert "both a source" in run("convert", "out.h5", "out.h5", "--force", exit_code=1)
    assert "one format" in run("convert", "a.npy", AWKWARD, "out.h5", "--force", exit_code=1)
    assert "not HDF5" in run("convert", "a.gz", "a.tfrecord", "--force", exit_code=1)
    assert Path("out.h5").read_bytes() == before
    np.testing.assert_array_equal(
        opened(run("convert", "a.npy", "a.npy", "out.h5", "--force"))[-1], VALUES[-1]
    )


def test_verify_good_files(run):
    with tfra.Writer("varying.h5") as writer:
        writer.extend({"tokens": [[1], [2, 3]], "blob": [b"\0", b""]})
    output = run("verify", AWKWARD, "a.npy", "a.tfrecord", "a.gz", "varying.h5")
    assert output.count(": OK, ") == output.count("records/s") == 5


def bad_records(output):
    lines = [line.partition(" is bad: ")[0] for line in output.splitlines() if " is bad: " in line]
    return [int(line.split()[-1]) for line in lines]


def test_verify_lists_each_bad_record(run):
    for record in (5, 6, 299):
        flip_byte("a.tfrecord", 20 * record + 13)
    assert bad_records(run("verify", "a.tfrecord", exit_code=1)) == [5, 6, 299]

    with h5py.File("b.h5", "w") as file:
        dataset = file.create_dataset("x", data=VALUES, chunks=(2, 8, 8), compression="gzip")
        offset = dataset.id.get_chunk_info_by_coord((10, 0, 0)).byte_offset
    flip_byte("b.h5", offset + 20)
    assert bad_records(run("verify", "b.h5", exit_code=1)) == [10, 11]


def test_verify_a_cut_off_file(run):
    os.truncate("a.tfrecord", 20 * 100 + 15)
    assert "a.tfrecord: record 100: the record is cut off" in run(
        "verify", "a.tfrecord", exit_code=1
    )


def test_cache_clears_only_its_own_unused_entries(run):
    assert "0 B of 100 GB" in run("cache")
    Path("b.gz").write_bytes(gzip.compress(bytes(5000)))
    held, idle = unpacked("a.gz", "GZIP"), unpacked("b.gz", "GZIP").path
    Path("cache/index/mine").mkdir(parents=True)
    assert "11.0 kB of" in run("cache")
    output = run("cache", "--clear")
    assert "Removed 5.00 kB" in output
    assert "in use" in output.splitlines()[-1]
    assert list(map(os.path.exists, [held.path, idle, "cache/index/mine"])) == [True, False, True]


@needs_corpus
def test_info_reads_the_whole_corpus(run):
    paths = sorted(map(str, Path(CORPUS).glob("files/*/*")))
    paths = [path for path in paths if h5py.is_hdf5(path) or "tfrecord" in path]
    assert [info["file"] for info in json.loads(run("info", "--json", *paths))] == paths


@needs_corpus
def test_keras_trains_on_the_converted_mnist(run):
    source = f"{CORPUS}/files/tensorflow__tfx/mnist.tfrecord"
    run("convert", source, "mnist.h5")
    data = tfra.HDF5Dataset("mnist.h5", ("image_floats", "image_class"))
    features = {
        "image_floats": tf.io.FixedLenFeature([784], tf.float32),
        "image_class": tf.io.FixedLenFeature([], tf.int64),
    }
    expected = tf.io.parse_example(
        next(iter(tf.data.TFRecordDataset(source).batch(1000))), features
    )
    for column, name in zip(data[:], features, strict=True):
        np.testing.assert_array_equal(column, expected[name])

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([784]), keras.layers.Dense(10, activation="softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    history = model.fit(data.shuffle(seed=0).batch(50), epochs=4, verbose=0)
    assert history.history["acc"][-1] > 0.8
