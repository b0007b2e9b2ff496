"""Remote files that are read by range."""

import itertools
import os
from pathlib import Path

import fsspec
import fsspec.implementations.memory
import h5py
import numpy as np
import pytest
import tensorflow as tf
from forking import printed_by
from range_server import Handler
from servers import labels_of, write_wide
from support import listed, plain, write_h5

import tfra
from tfra.cli import main
from tfra.storage.files import resolve

pytestmark = pytest.mark.usefixtures("root")


def test_only_what_is_needed_is_fetched_and_then_only_once(served, capsys):
    size, url = write_wide(), f"{served.url}/wide.h5"
    assert main(["info", url]) == 0
    assert "6,000 records" in capsys.readouterr().out
    data = tfra.HDF5Dataset(url, ("x", "y"))
    assert plain(data[4321][1]) == data[4321][0][999] == 4321
    assert sum(served.sent) < size / 50
    for each in (data.shuffle(), data, tfra.HDF5Dataset(url, ("x", "y")).block_shuffle(100, 8)):
        assert sorted(labels_of(each)) == list(range(6000))
    assert sum(served.sent) < size * 1.02


def test_every_layout_equals_the_local_file(served):
    rng = np.random.default_rng(0)
    with h5py.File("kinds.h5", "w", userblock_size=512) as file:
        file.create_dataset("gzip", data=rng.random((500, 30, 9)), compression="gzip")
        file.create_dataset("chunked", data=rng.random((500, 30, 90)), chunks=(7, 20, 40))
        file["text"] = [f"{n}" * n for n in range(500)]
        file["table"] = np.array([(n, b"ab") for n in range(500)], [("a", ">i4"), ("b", "S3")])
        file.create_dataset("arrays", (500,), h5py.vlen_dtype("i2"))[1:] = [
            np.arange(n) for n in range(499)
        ]
        file.create_dataset("nbit", data=np.arange(500), scaleoffset=0)
        for n in range(3):
            file[f"each/{n}"] = np.ones((n, 2))
    np.save("a.npy", rng.random((50, 9000)))
    np.save("f.npy", np.asfortranarray(rng.random((50, 3, 2))))
    for make in (
        lambda at: tfra.HDF5Dataset(
            f"{at}/kinds.h5", ("gzip", "chunked", "text", "table", "arrays")
        ),
        lambda at: tfra.HDF5Dataset(f"{at}/kinds.h5", "each/*", variable_shape=True),
        lambda at: tfra.HDF5Dataset(f"{at}/kinds.h5", "nbit", backend="python"),
        lambda at: tfra.NpyDataset([f"{at}/a.npy", "a.npy"]),
        lambda at: tfra.NpyDataset(f"{at}/f.npy"),
    ):
        remote, local = (make(at).shuffle(seed=0).take(40) for at in (served.url, "."))
        assert plain(remote[2]) == plain(local[2])
        assert listed(remote) == listed(local)


def test_neighbours_gaps_and_repeats_in_one_read(served):
    write_wide(rows=300)
    data = tfra.HDF5Dataset(f"{served.url}/wide.h5", ("x", "y"), stage=False)
    rng = np.random.default_rng(0)
    for _ in range(10):
        runs = [np.arange(first, first + rng.integers(1, 5)) for first in rng.integers(0, 290, 20)]
        rows = np.concatenate(runs).tolist()
        x, y = data[rows]
        assert (rows == x.numpy().T).all()
        assert plain(y) == rows


def test_labels_that_fit_the_cache_take_one_request(served, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_DISK_GB", "0.02")
    write_wide(rows=12_000)
    data = tfra.HDF5Dataset(f"{served.url}/wide.h5", ("x", "y")).block_shuffle(100, 8)
    served.sent.clear()
    assert sorted(labels_of(data)) == list(range(12_000))
    assert len(served.sent) < 130  # for 120 blocks


def test_a_link_is_not_taken_for_the_file_itself(served):
    write_h5("other.h5", x=[1])
    write_h5("a.h5", x=[2], link=h5py.ExternalLink("other.h5", "x"))
    with pytest.raises(ValueError, match="link"):
        tfra.HDF5Dataset(f"{served.url}/a.h5", "link")


def test_data_over_the_cap_streams_within_it(served, root, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_DISK_GB", "0.02")
    size = write_wide(rows=12_000)
    data = tfra.HDF5Dataset(f"{served.url}/wide.h5", ("x", "y"))
    for each in (data.block_shuffle(window=4), data.block_shuffle(32, 32), data):
        served.sent.clear()
        assert sorted(labels_of(each)) == list(range(12_000))
        assert sum(served.sent) < size * 1.15
        assert sum(path.stat().st_size for path in root.rglob("data")) <= 20e6
    with pytest.warns(UserWarning, match="room for fewer than two"):
        labels_of(data.block_shuffle(window=32).take(1))
    with pytest.warns(UserWarning, match="cannot be staged.*`block_shuffle`"):
        assert len(labels_of(data.shuffle().take(50))) == 50


def test_tfrecords_over_the_cap_are_read_by_range(served, root, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_DISK_GB", "0.006")
    records = [b"%d" % n * 2000 for n in range(1500)]
    with tf.io.TFRecordWriter("a") as writer:
        for record in records:
            writer.write(record)
    assert listed(tfra.TFRecordDataset(f"{served.url}/a")) == records
    served.sent.clear()
    assert tfra.TFRecordDataset(f"{served.url}/a")[777] == records[777]
    assert sum(served.sent) < 50_000
    assert not list(root.glob("download/*/*"))


def test_a_file_that_changes_is_an_error_that_names_it(served, bucket):
    def put(value):
        np.save("a.npy", np.full((100, 1000), value))
        os.utime("a.npy", ns=(0, 10**18 + value))  # within one second
        bucket.put("a.npy", Path("a.npy").read_bytes())

    put(1)
    both = [tfra.NpyDataset(f"{at}/a.npy") for at in (served.url, bucket.url)]
    put(2)
    for data in both:
        with pytest.raises(tf.errors.OpError, match=r"a\.npy: the file changed on its server"):
            listed(data)
    assert tfra.NpyDataset(f"{served.url}/a.npy")[99][0] == 2


@pytest.mark.parametrize("has_time", [True, False])
def test_of_nodes_that_differ_only_one_is_read(served, has_time):
    turns = itertools.count()
    for node in range(3):
        np.save(f"{node}.npy", np.full((3000, 500), node))
        os.utime(f"{node}.npy", ns=(0, 10**18 + node))  # within one second
    served.handler.translate_path = lambda *_: f"{next(turns) % 3}.npy"
    served.handler.date_time_string = lambda _, time=None: "then" * bool(time and has_time)
    data = tfra.NpyDataset(f"{served.url}/a.npy").shuffle().batch(3000)
    assert np.unique(next(iter(data))).tolist() == [0]


@pytest.mark.parametrize("from_request", [0, 1])
def test_a_range_need_not_tell_the_size(served, from_request):
    turns = itertools.count()

    def send_header(self, name, value):
        if name == "Content-Range" and next(turns) >= from_request:
            value = value.partition("/")[0] + "/*"
        Handler.send_header(self, name, value)

    served.handler.send_header = send_header
    np.save("a.npy", np.arange(9000))
    assert plain(tfra.NpyDataset(f"{served.url}/a.npy")[:]) == list(range(9000))


def test_requests_share_a_connection(served):
    ports = set()
    served.handler.etag = lambda self, _: ports.add(self.client_address[1]) or "1"
    np.save("a.npy", np.arange(90_000))
    (file,) = resolve(f"{served.url}/a.npy", by_range=True)
    for offset in range(0, 500_000, 100_000):
        assert file.remote.read(offset, 99) == Path("a.npy").read_bytes()[offset:][:99]
    assert len(ports) == 1


def test_a_forked_child_reads_beside_its_parent(served, bucket):
    np.save("a.npy", np.arange(90_000))
    bucket.put("a.npy", Path("a.npy").read_bytes())
    printed = printed_by(f"""
        import os, signal, fsspec, tfra
        fsspec.config.conf["s3"] = {fsspec.config.conf["s3"]}
        both = [tfra.NpyDataset(at + "/a.npy") for at in {(served.url, bucket.url)}]

        def is_right(rows):
            return all(data[n].numpy() == n for data in both for n in rows)

        assert is_right([0])
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(not is_right(range(80_000, 80_010)))
        print(is_right(range(70_000, 70_010)), os.waitpid(child, 0)[1])
    """)
    assert printed.split() == ["True", "0"]


@pytest.mark.parametrize("backend", ["auto", "python"])
@pytest.mark.parametrize("name", ["virtual", "external"])
def test_data_in_other_files_is_refused(served, name, backend, monkeypatch, tmp_path):
    write_h5("other.h5", x=[1, 2])
    with h5py.File("a.h5", "w") as file:
        layout = h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource("other.h5", "x", (2,))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", data=[1, 2], external=[("raw", 0, 16)])
    monkeypatch.chdir(tmp_path)
    with pytest.raises((OSError, ValueError), match=r"a\.h5"):
        print(listed(tfra.HDF5Dataset(f"{served.url}/a.h5", name, backend=backend)))
