"""What columns' names mean: structure, variable length, `*` records and varying shapes."""

import collections

import h5py
import numpy as np
import pytest
import tensorflow as tf
from hdf5_truth import both_backends, plain, ragged, write

import tfra

ROWS = [[1, 2, 3], [], [4], [5, 6], [120] * 3000]
NATURAL = [1, 2, 10, 11, 100]


def listed(dataset):
    return [plain(element) for element in dataset]


@both_backends
def test_elements_mirror_the_columns(tmp_path, backend):
    table = np.array([(1, (2.5, 3)), (4, (5.5, 6))], [("id", "i8"), ("at", "f4, u1")])
    path = write(tmp_path / "a.h5", **{"g/x": np.eye(2, dtype="f2"), "t": table})
    pair = collections.namedtuple("pair", "first second")
    columns = ({"b": "/g/x", "a": "g/x"}, pair("t/at/f1", "./t"), [b"t/id"])
    data = tfra.HDF5Dataset(path, columns, backend=backend)
    x, byte, integer = map(tf.TensorSpec, ([2], [], []), ("float16", "uint8", "int64"))
    whole = {"id": integer, "at": {"f0": tf.TensorSpec([], "float32"), "f1": byte}}
    assert data.element_spec == ({"a": x, "b": x}, pair(byte, whole), (integer,))
    row = np.array([0, 1], "f2")
    expected = ({"a": row, "b": row}, (np.uint8(6), table[1]), (np.int64(4),))
    assert listed(data)[1] == plain(expected)


@both_backends
def test_files_go_end_to_end_whatever_their_storage(tmp_path, backend):
    x = np.arange(36, dtype="f4").reshape(12, 3)
    write(tmp_path / "0.h5")
    write(tmp_path / "1.h5", x=x[:5])
    write(tmp_path / "2.h5", x=np.array([]))
    write(tmp_path / "3.h5", x={"data": x[5:9].astype(">f4"), "chunks": (3, 3)})
    write(tmp_path / "4.h5", x={"data": x[9:], "chunks": (2, 2), "compression": "lzf"})
    data = tfra.HDF5Dataset(tmp_path / "*.h5", "x", backend=backend)
    order = [11, 0, 5, 4, 8, 9]
    assert plain(data[order]) == plain(x[order])
    assert data.keys()[4:6] == [(str(tmp_path / "1.h5"), 4), (str(tmp_path / "3.h5"), 0)]
    in_given_order = tfra.HDF5Dataset([tmp_path / "4.h5", tmp_path / "1.h5"] * 2, "x")
    assert plain(in_given_order[:]) == plain(np.concatenate([x[9:], x[:5]] * 2))
    nothing = tfra.HDF5Dataset(tmp_path / "[02].h5", "x", backend=backend)
    assert (len(nothing), list(nothing.shuffle().batch(2))) == (0, [])


@both_backends
@pytest.mark.parametrize("dtype", ["u1", "<i4", ">i4", ">f8"])
def test_variable_length_arrays(tmp_path, backend, dtype):
    """The truth is what was written: h5py reads the big-endian ones with their bytes swapped."""
    path = write(tmp_path / "a.h5", x=ragged(ROWS, dtype))
    data = tfra.HDF5Dataset(path, "x", backend=backend)
    assert data.element_spec == tf.TensorSpec([None], np.dtype(dtype).name)
    assert listed(data) == [plain(np.array(row, dtype)) for row in ROWS]
    assert [batch.to_list() for batch in data.batch(3)] == [ROWS[:3], ROWS[3:]]
    padded = next(iter(data.padded_batch(4)))
    assert padded.numpy().tolist() == [[1, 2, 3], [0, 0, 0], [4, 0, 0], [5, 6, 0]]


@both_backends
def test_big_endian_arrays_in_a_compound(tmp_path, backend):
    table = np.zeros(2, [("id", "u1"), ("x", h5py.vlen_dtype(np.dtype(">i2")))])
    table["x"] = ragged([[1, 2], [3]], ">i2")
    data = tfra.HDF5Dataset(write(tmp_path / "a.h5", t=table), "t/x", backend=backend)
    assert data[[1, 0]].to_list() == [[3], [1, 2]]


@both_backends
def test_strings_and_images_as_bytes(tmp_path, backend):
    images = np.random.default_rng(0).integers(0, 256, (3, 40, 40, 3), "u1")
    blobs = ragged([list(tf.io.encode_png(image).numpy()) for image in images], "u1")
    texts = [b"", "naïve 猫".encode(), b"\xff not UTF-8"]
    path = write(tmp_path / "a.h5", png=blobs, text=np.array(texts, h5py.string_dtype("ascii")))
    data = tfra.HDF5Dataset(path, ("png", "text"), as_bytes=["/png"], backend=backend)
    assert data.element_spec == (tf.TensorSpec([], tf.string),) * 2
    decoded = data.map(lambda png, text: (tf.io.decode_png(png), text)).batch(3)
    assert listed(decoded) == [(plain(images), texts)]


def test_as_bytes_must_name_a_column_of_bytes(tmp_path):
    path = write(tmp_path / "a.h5", x=ragged(ROWS, "i4"))
    with pytest.raises(ValueError, match=r'column "x": .* but it holds variable-length int32'):
        tfra.HDF5Dataset(path, "x", as_bytes=["x"])
    with pytest.raises(ValueError, match=r"`as_bytes` names \['y'\]"):
        tfra.HDF5Dataset(path, "x", as_bytes=["y"])


@pytest.fixture
def samples(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for n in reversed(NATURAL):
            group = file.create_group(f"sample_{n}")
            options = {"compression": "gzip", "chunks": (1, 2)} if n % 2 else {}
            group.create_dataset("image", data=np.full((2, 3), n, "u1"), **options)
            group["label"], group["name"], group["trace"] = n, f"n{n}", np.arange(n).reshape(n, 1)
            group["row"] = np.array((n, n / 2), [("a", "i2"), ("b", "f4")])
            group.create_dataset("tokens", (), h5py.vlen_dtype(np.dtype("i8")))[()] = np.arange(n)
            group.attrs.update(size=n / 2 if n % 2 else n // 2, site=f"é{n}", xy=[n, -n])
            group.attrs.update(blob=np.void(bytes([n, 0])), tags=["a"] * n, two=["a", str(n)])
        file["classes"], file["settings/rate"] = ["cat", "dog"], 0.5
    return tmp_path / "a.h5"


@both_backends
def test_each_match_is_a_record_in_natural_order(samples, backend):
    columns = ("*/image", "/sample_*/label", "*/name", "*/row/b", "*/tokens")
    with pytest.raises(ValueError, match="has no match for"):  # The stars stand for other texts.
        tfra.HDF5Dataset(samples, columns)
    columns = tuple(name.replace("/sample_", "/") for name in columns)
    data = tfra.HDF5Dataset(samples, columns, backend=backend)
    assert listed(data) == [
        plain((np.full((2, 3), n, "u1"), n, f"n{n}", np.float32(n / 2), np.arange(n)))
        for n in NATURAL
    ]
    assert data.keys() == [(str(samples), f"sample_{n}") for n in NATURAL]
    picked = data.select([name.startswith("sample_10") for _, name in data.keys()])  # noqa: SIM118
    assert picked[:][1].numpy().tolist() == [10, 100]


@pytest.mark.filterwarnings("ignore:Reading through the Python backend")
@pytest.mark.parametrize("backend", ["auto", "python"])
def test_attributes(samples, backend):
    columns = ("*/label", "*@size", "*@site", "*@xy", "*@blob", "*@two", "*@tags")
    data = tfra.HDF5Dataset(samples, columns, variable_shape=True, backend=backend)
    assert listed(data) == [
        plain((n, n / 2, f"é{n}", [n, -n], bytes([n, 0]), ["a", str(n)], ["a"] * n))
        for n in NATURAL
    ]


def test_attributes_are_never_rounded_to_share_a_type(samples):
    with h5py.File(samples, "a") as file:
        file["sample_10"].attrs["size"] = 2**60 + 1
    with pytest.raises(ValueError, match=f"float64 cannot hold {2**60 + 1}"):
        tfra.HDF5Dataset(samples, "*@size")


@both_backends
def test_matches_over_many_files_come_back_from_the_index_cache(tmp_path, backend):
    for part in range(3):
        with h5py.File(tmp_path / f"{part}.h5", "w") as file:
            traces = file.create_group("traces")
            for n in range(20 * part):
                traces[f"{n}.x"] = [part, n]
                traces[f"{n}.x"].attrs.update(magnitude=n, station=f"s{part}")
    columns = ("traces/*", "traces/*@magnitude", "traces/*@station")
    expected = [plain(([part, n], n, f"s{part}")) for part in range(3) for n in range(20 * part)]
    for _ in range(2):
        data = tfra.HDF5Dataset(tmp_path / "*.h5", columns, backend=backend)
        assert data._reader.index.stored
        assert listed(data) == expected
        assert data.keys()[-1] == (str(tmp_path / "2.h5"), "39.x")


@both_backends
def test_several_stars_and_names_that_are_not_utf8(tmp_path, backend):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for n, name in enumerate([b"a/1", b"a/caf\xe9", b"b\xe9/1"]):
            file[name] = n
    data = tfra.HDF5Dataset(tmp_path / "a.h5", "*/*", backend=backend)
    assert data[:].numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        (("*/image", "*/rate"), 'has no match for 1 of 6 records, such as "settings"'),
        (("*/image", "classes"), "cannot be paired with one without"),
        ("*/picture", r'nothing matches "\*/picture". The file has: classes'),
        ("*@sise", r'nothing matches "\*@sise"'),
        ("*/trace", r"sample_2/trace.*\(2, 1\).*sample_1/trace.*Pass variable_shape=True"),
        ("sample_1", r'is a group.*"sample_1/\*"'),
    ],
)
def test_patterns_that_do_not_fit(samples, columns, problem):
    with pytest.raises(ValueError, match=f"a.h5: .*{problem}"):
        tfra.HDF5Dataset(samples, columns)


@both_backends
def test_shapes_that_vary_between_matches(samples, backend):
    data = tfra.HDF5Dataset(samples, ("*/trace", "*/label"), variable_shape=True, backend=backend)
    assert data.element_spec[0] == tf.TensorSpec([None, 1], tf.int64)
    assert listed(data) == [plain((np.arange(n).reshape(n, 1), n)) for n in NATURAL]
    traces, labels = next(iter(data.select([1, 0]).padded_batch(2)))
    assert (traces[..., 0].numpy().tolist(), labels.numpy().tolist()) == ([[0, 1], [0, 0]], [2, 1])


@both_backends
def test_shapes_that_vary_between_files(tmp_path, backend):
    parts = [np.arange(2 * n * 3, dtype="i2").reshape(2, n, 3) for n in (4, 0, 1)]
    for number, part in enumerate(parts):
        write(tmp_path / f"{number}.h5", x=part, text=part.astype("S2"))
    data = tfra.HDF5Dataset(tmp_path / "*.h5", ("x", "text"), variable_shape=True, backend=backend)
    assert [spec.shape.as_list() for spec in data.element_spec] == [[None, 3]] * 2
    records = [plain((row, row.astype("S2"))) for part in parts for row in part]
    assert listed(data.select([5, 0, 2, 1])) == [records[i] for i in (5, 0, 2, 1)]


def test_a_star_may_be_part_of_a_real_name(tmp_path):
    path = write(tmp_path / "a.h5", **{"a*": [1, 2], "ab": [3, 4]})
    assert tfra.HDF5Dataset(path, "a*")[:].numpy().tolist() == [1, 2]
