"""`tfra.NpyDataset`, against `np.load`."""

import os
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hdf5_truth import flip_byte, plain, shuffled

import tfra
from tfra.native import library

RECORDS_READ = library.load().functions.tfra_records_read  # before a test hides the op
NUMBERS = np.arange(9 * 2 * 3 * 4).reshape(9, 2, 3, 4)

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def structured(shape):
    fields = [("flag", "?"), ("xy", ">f4", (2, 3)), ("inner", [("id", "i8"), ("name", "S3")])]
    array = np.zeros(shape, np.dtype(fields, align=True))
    count = np.arange(array.size).reshape(shape)
    array["flag"], array["inner"]["id"], array["inner"]["name"] = count % 2, count, count
    array["xy"] = np.arange(array.size * 6).reshape(*shape, 2, 3)
    return array


def assert_like_numpy(*arrays):
    for number, array in enumerate(arrays):
        np.save(f"{number}.npy", array)
    data = tfra.NpyDataset("*.npy")
    rows = [array[i : i + 1] for array in arrays for i in range(len(array))]
    order = shuffled(len(rows))
    assert len(data) == len(rows)
    assert plain(data[order]) == plain(np.concatenate([rows[i] for i in order]))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "array",
    [
        NUMBERS.astype(">i2"),
        NUMBERS[:, 0, 0, 0].astype("f2"),
        (NUMBERS[:, 0, 0] * (1 + 2j)).astype(">c16"),
        NUMBERS[:, :1] % 3 == 0,
        NUMBERS[:, 0].astype("S4"),
        NUMBERS[:, :0],
        structured((9,)),
        structured((9, 2, 4)),
    ],
    ids=lambda array: f"{array.dtype.str}{array.shape}",
)
def test_types_and_orders(backend, array, order):
    before = RECORDS_READ()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert_like_numpy(array.copy(order))
    assert (RECORDS_READ() > before) == (backend == "native")


@pytest.mark.parametrize("order", "CF")
def test_many_files_with_empty_and_tiny_ones(backend, order):
    parts = [NUMBERS[:0], NUMBERS[:4].astype(">i8"), NUMBERS[:0], NUMBERS[4:5], NUMBERS[5:]]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert_like_numpy(*(part.copy(order) for part in parts))


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ([np.array(["naïve", "", "猫"])], "Unicode"),
        ([np.array([(1, "é"), (2, "b")], "i4, >U2")], "Unicode"),
        ([np.array([([(1, 2), (3, 4)],)], [("points", "i4, f4", (2,))])], "array of structures"),
        ([NUMBERS, NUMBERS.copy("F")], "Fortran order"),
    ],
)
def test_a_fallback_gives_its_reason(arrays, reason):
    with pytest.warns(UserWarning, match=f"Python backend: .*npy: .*{reason}"):
        assert_like_numpy(*arrays)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_objects_are_refused_and_never_unpickled():
    np.save("a.npy", np.array([Trap()]))
    with pytest.raises(ValueError, match=r"a.npy: it holds Python objects"):
        tfra.NpyDataset("a.npy")
    assert not os.path.exists("unpickled")


def test_bad_input():
    np.save("a.npy", NUMBERS)
    np.save("other.npy", NUMBERS[:, 0])
    np.save("scalar.npy", 3)
    np.save("times.npy", np.zeros(2, [("when", "M8[s]")]))
    np.savez("archive.npz", NUMBERS)
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    Path("empty.npy").touch()
    for name, message in {
        "other.npy": r" holds rows of \(3, 4\) int64, but a.npy holds \(2, 3, 4\)",
        "scalar.npy": ": it holds one value",
        "times.npy": ': field "when": TensorFlow has no datetime64',
        "archive.npz": ": it is an .npz.*tfra convert",
        "cut.npy": ": the file is cut off",
        "empty.npy": ": not a .npy file",
    }.items():
        with pytest.raises(ValueError, match=name + message):
            tfra.NpyDataset(["a.npy", name])


def test_every_damaged_byte_of_a_header_is_refused_by_name():
    for offset in range(128):
        np.save("a.npy", NUMBERS)
        flip_byte("a.npy", offset)
        with pytest.raises(ValueError, match=r"^a.npy: "):
            tfra.NpyDataset("a.npy")


def test_a_file_that_is_saved_again(backend):
    np.save("a.npy", np.ones((100, 1000)))
    data = tfra.NpyDataset("a.npy")
    data[:]
    np.save("a.npy", np.zeros((1, 1000)))
    with pytest.raises(tf.errors.OpError, match=r"a.npy: the file was changed"):
        data[:]
