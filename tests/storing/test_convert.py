"""Converted files hold what the sources' own libraries read from the sources."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf
from support import run_python, write_h5

from tfra.storing.convert import hdf5_slabs
from tfra.storing.convert.run import convert
from tfra.storing.formats import identify

CORPUS = os.environ.get("TFRA_CORPUS")
CORPUS_HDF5 = (
    [p for p in sorted(Path(CORPUS).glob("files/*/*")) if h5py.is_hdf5(p)] if CORPUS else []
)


@pytest.fixture
def converted(tmp_path):
    def run(*sources, **options):
        convert([identify(str(s), str(s)) for s in sources], tmp_path / "out.h5", **options)
        return h5py.File(tmp_path / "out.h5")

    return run


def plain(value, file):
    """A form that == compares, with a reference as the name of its object."""
    if isinstance(value, h5py.Reference):
        return file[value].name if value else None
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return {name: plain(value[name], file) for name in value.dtype.names}
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return value.shape, [plain(item, file) for item in value.flat]
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype, value.tobytes()
    return value


def content(file):
    found = {}

    def note(name, item):
        found[name] = [{key: plain(value, file) for key, value in item.attrs.items()}]
        if isinstance(item, h5py.Dataset):
            found[name] += [item.shape, item.dtype, plain(item[()], file)]

    note("/", file)
    file.visititems(note)
    return found


@pytest.mark.parametrize("path", CORPUS_HDF5, ids=lambda path: path.name)
def test_corpus_hdf5_keeps_its_content(converted, path):
    with h5py.File(path) as source:
        try:
            expected = content(source)
        except (OSError, TypeError, ValueError):
            with pytest.raises(OSError, match=f"{path.name}: cannot convert"):
                converted(path)
            return
    with converted(path) as result:
        actual = content(result)
    del actual["/"][0]["tfra_format_version"]
    assert {name: actual.get(name) for name in expected} == expected


@pytest.mark.parametrize("compression", ["auto", "none", "zstd"])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("slab_bytes", [64 << 20, 9000])
def test_hdf5_is_repacked_reading_each_chunk_once(
    tmp_path, converted, monkeypatch, compression, axis, slab_bytes
):
    values = np.arange(50 * 21 * 23, dtype=">f4").reshape(50, 21, 23)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(20, 4, 6), compression="gzip")
    reads, read_box = np.zeros((3, 6, 4), int), hdf5_slabs.read_box

    def counting_read(dataset, box):
        if dataset.compression:
            parts = zip(box, dataset.chunks, strict=True)
            reads[tuple(slice(p.start // size, -(-p.stop // size)) for p, size in parts)] += 1
        slab = read_box(dataset, box)
        assert slab.nbytes <= slab_bytes
        return slab

    monkeypatch.setattr(hdf5_slabs, "SLAB_BYTES", slab_bytes)
    monkeypatch.setattr(hdf5_slabs, "read_box", counting_read)
    with converted(tmp_path / "a.h5", compression=compression, axis=axis) as result:
        np.testing.assert_array_equal(result["x"][()], values, strict=True)
        if (compression, axis) == ("none", 0):
            assert result["x"].chunks is None
        else:
            assert result["x"].chunks[axis] <= 2
            assert np.array_equal(
                np.delete(result["x"].chunks, axis), np.delete(values.shape, axis)
            )
        assert (result["x"].compression == "gzip") == (compression == "auto")
    assert (reads == 1).all()
    assert sorted(os.listdir(tmp_path)) == ["a.h5", "out.h5"]


def test_hdf5_links_attributes_and_references_are_kept(tmp_path, converted):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["far"] = [4, 5]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs.update(title="naïve", nothing=h5py.Empty("f4"))
        file["g/x"], file["time"], file["scalar"] = np.eye(3), [0.0, 1.0, 2.0], "text"
        file["names"] = np.array(["a", "bc"], h5py.string_dtype())
        file["hard"], file["g/loop"], file["soft"] = file["g/x"], file["g"], h5py.SoftLink("/time")
        file["outside"] = h5py.ExternalLink("other.h5", "far")
        file["time"].make_scale("time")
        file["g/x"].dims[0].attach_scale(file["time"])
        file["g"].attrs["region"] = file["g/x"].regionref[1:, :1]
        expected = content(file)
    with converted(tmp_path / "a.h5") as result:
        (tmp_path / "other.h5").unlink()
        actual = content(result)
        del actual["/"][0]["tfra_format_version"], actual["outside"]
        assert actual == expected
        assert result["outside"][()].tolist() == [4, 5]
        assert result["hard"] == result["g/loop/x"]
        assert result.get("soft", getlink=True).path == "/time"
        assert result["g/x"][result["g"].attrs["region"]].shape == (2, 1)


def test_hdf5_files_are_joined_or_refused(tmp_path, converted):
    values = np.arange(9 * 40).reshape(9, 40)
    files = {"a": {"x": values[:4]}, "b": {"x": values[4:]}, "narrow": {"x": values[:, :3]}}
    files["more"] = {"x": values, "y": [1]}
    for name, columns in files.items():
        with h5py.File(tmp_path / name, "w") as file:
            file.update(columns)
    with pytest.raises(OSError, match=r"'/x'.*narrow.*another type or shape"):
        converted(tmp_path / "a", tmp_path / "narrow")
    with pytest.raises(ValueError, match="more has 'y'"):
        converted(tmp_path / "a", tmp_path / "more")
    with converted(tmp_path / "a", tmp_path / "b", compression="gzip") as result:
        np.testing.assert_array_equal(result["x"][()], values)


def test_npy_files_go_end_to_end(tmp_path, converted):
    values = np.arange(60, dtype="f4").reshape(5, 3, 4)
    np.save(tmp_path / "a.npy", np.asfortranarray(values[:2]))
    np.save(tmp_path / "b.npy", values[2:].astype(">f4"))
    np.save(tmp_path / "labels.npy", np.arange(5))
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(ValueError, match=r"labels\.npy: its records are \(\) int64"):
        converted(tmp_path / "a.npy", tmp_path / "labels.npy")
    with pytest.raises(ValueError, match=r"objects\.npy: not a whole"):
        converted(tmp_path / "objects.npy")
    with converted(tmp_path / "a.npy", tmp_path / "b.npy") as result:
        np.testing.assert_array_equal(result["data"][()], values, strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_arrays_become_columns(tmp_path, converted, save):
    table = np.array([(1, [2, 3]), (4, [5, 6])], [("id", "i2"), ("at", "f4", 2)])
    save(tmp_path / "a.npz", x=np.eye(7), names=["a", "bc"], table=table, rate=0.5, none=np.ones(0))
    with converted(tmp_path / "a.npz") as result:
        np.testing.assert_array_equal(result["x"][()], np.eye(7))
        np.testing.assert_array_equal(result["table/at"][()], table["at"], strict=True)
        assert result["names"].asstr()[()].tolist() == ["a", "bc"]
        assert (result["rate"][()], result["none"].shape) == (0.5, (0,))
    assert sorted(os.listdir(tmp_path)) == ["a.npz", "out.h5"]


@pytest.mark.parametrize("suffix", ["png", "npy"])
def test_class_folders(tmp_path, converted, caplog, suffix):
    names = [f"cat/1.{suffix}", f"cat/deep/2.{suffix}", f"dog/0.{suffix}"]
    images = np.arange(36, dtype="u1").reshape(3, 2, 2, 3)
    for name, image in zip(names, images, strict=True):
        path = tmp_path / "pets" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, image) if suffix == "npy" else path.write_bytes(
            tf.io.encode_png(image).numpy()
        )
    (tmp_path / "pets/dog/notes.txt").touch()
    with converted(tmp_path / "pets") as result:
        if suffix == "npy":
            stored = result["data"][()]
        else:
            stored = [tf.io.decode_png(image.tobytes()) for image in result["image"]]
        np.testing.assert_array_equal(stored, images)
        assert result["label"][()].tolist() == [0, 0, 1]
        assert result["path"].asstr()[()].tolist() == names
        assert result.attrs["class_names"].tolist() == ["cat", "dog"]
    assert "skipped 1 file" in caplog.text


def example(**features):
    message = tf.train.Example()
    for name, values in features.items():
        kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
        getattr(message.features.feature[name], kind).value.extend(values)
    return message.SerializeToString()


def write_tfrecord(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_example_features_become_columns(tmp_path, converted, compression):
    common = {"blob": [b"\0a\0"], "at": [0.5, 1.5], "id/part": [9]}
    records = [example(id=[0], ids=[1, 2], tags=[b"a", b"bc"], **common)]
    records.append(example(id=[1], ids=[3], rare=[2.0], **common))
    with converted(write_tfrecord(tmp_path / "a", records, compression)) as result:
        assert result["id"][()].tolist() == [0, 1]
        assert result["id%2Fpart"][()].tolist() == [9, 9]
        assert result["at"][()].tolist() == [[0.5, 1.5]] * 2
        assert [row.tobytes() for row in result["blob"]] == [b"\0a\0"] * 2
        assert [row.tolist() for row in result["ids"]] == [[1, 2], [3]]
        assert [row.tolist() for row in result["rare"]] == [[], [2.0]]
        assert [row.tobytes() for row in result["tags/bytes"]] == [b"abc", b""]
        assert [row.tolist() for row in result["tags/lengths"]] == [[1, 2], []]


@pytest.mark.parametrize("odd", ["sequence", "text", "other type"])
def test_other_records_stay_bytes(tmp_path, converted, odd):
    sequence = tf.train.SequenceExample.FromString(example(id=[1]))
    sequence.feature_lists.feature_list["steps"].feature.add().int64_list.value.append(1)
    last = {
        "sequence": sequence.SerializeToString(),
        "text": b"hi",
        "other type": example(id=[0.5]),
    }
    records = [example(id=[0]), last[odd]]
    with converted(write_tfrecord(tmp_path / "a", records)) as result:
        assert [row.tobytes() for row in result["record"]] == records


def test_a_cut_off_tfrecord_writes_nothing(tmp_path, converted):
    path = write_tfrecord(tmp_path / "a", [example(id=[i]) for i in range(100)])
    os.truncate(path, path.stat().st_size - 6)
    with pytest.raises(OSError, match="a: the file is damaged or cut off"):
        converted(path)
    assert os.listdir(tmp_path) == ["a"]


def test_more_hdf5_sources_than_descriptors(tmp_path):
    for number in range(300):
        write_h5(tmp_path / f"{number:03}.h5", x=[number, number])
    code = """
        import resource
        from tfra.cli import main
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        raise SystemExit(main(["convert", "???.h5", "joined.h5"]))
    """
    run_python(code, cwd=tmp_path)
    with h5py.File(tmp_path / "joined.h5") as file:
        assert np.array_equal(file["x"], np.repeat(range(300), 2))
