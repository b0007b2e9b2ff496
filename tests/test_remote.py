"""Remote files, served from this machine: S3 by moto, and HTTP by the standard library."""

import functools
import gzip
import http.server
import io
import itertools
import os
import sys
import threading
import traceback
import uuid
import zipfile
from pathlib import Path

import boto3
import fsspec
import fsspec.implementations.memory
import h5py
import numpy as np
import pytest
import tensorflow as tf
from moto.server import ThreadedMotoServer
from range_server import Handler, serving
from support import listed, plain, write_h5

import tfra
from tfra.cli import main
from tfra.remote import retrying
from tfra.remote.s3 import S3File
from tfra.remote.urls import is_url
from tfra.sources.files import resolve as downloaded
from tfra.stamps import FileStamp


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(retrying, "PAUSES_SECONDS", [0] * 9)
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


class Bucket:
    def __init__(self, client):
        self.client, self.name = client, uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)


@pytest.fixture
def bucket(root, endpoint, monkeypatch):
    settings = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    options = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    return Bucket(boto3.Session().client("s3", endpoint_url=endpoint))


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def contents(copies):
    return [Path(copy.path).read_bytes() for copy in copies]


def test_is_url():
    assert all(map(is_url, ["s3://b/k", "https://h/f?x=1", "zip://*.h5::s3://b/a.zip"]))
    assert not any(map(is_url, ["a.h5", "/data/a:b.h5", "runs/s3://a", "a::b"]))


def test_a_glob_is_downloaded_once_and_again_after_a_change(bucket):
    for key in ("part-2", "part-10", "part-1", "other"):
        bucket.put(key, key.encode())
    copies = downloaded(f"{bucket.url}/part-*")
    stamps = [FileStamp.of(copy.path) for copy in copies]
    assert contents(copies) == [b"part-1", b"part-10", b"part-2"]
    assert copies[0].name == f"{bucket.url}/part-1"
    assert FileStamp.of(downloaded(f"{bucket.url}/part-2")[0].path) == stamps[2]

    bucket.put("part-1", b"PART-1")
    bucket.put("part-3", b"")
    assert contents(downloaded(f"{bucket.url}/part-*")) == [b"PART-1", b"part-10", b"part-2", b""]
    assert all(stamp.is_current() for stamp in stamps)


@pytest.mark.parametrize("key", ["missing", "missing-*", "folder"])
def test_nothing_to_download(bucket, key):
    bucket.put("folder/a", b"a")
    with pytest.raises(FileNotFoundError, match=f"{bucket.name}/{key[:6]}"):
        downloaded(f"{bucket.url}/{key}")


def test_http_with_a_signed_query(site, tmp_path, root):
    path = tmp_path / "site/a.bin"
    path.write_bytes(b"old")
    os.utime(path, (1e9, 1e9))
    (copy,) = downloaded(f"{site}/a.bin?token=hidden")
    assert (copy.name, contents([copy])) == (f"{site}/a.bin", [b"old"])
    assert "hidden" not in next(root.rglob("about.json")).read_text()
    path.write_bytes(b"new")
    assert contents(downloaded(f"{site}/a.bin?token=hidden")) == [b"new"]
    assert contents(downloaded(f"{site}/*.bin")) == [b"new"]


def test_the_missing_extra_is_named(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match=r"tfra\[remote\]"):
        downloaded(f"{site}/a.bin")


def test_every_source_reads_urls(bucket, tmp_path):
    values = np.arange(24).reshape(8, 3)
    for number, part in enumerate(np.split(values, 2)):
        hdf5, npy = io.BytesIO(), io.BytesIO()
        with h5py.File(hdf5, "w") as file:
            file["x"] = part
        np.save(npy, part)
        with tf.io.TFRecordWriter(str(tmp_path / "part"), "GZIP") as writer:
            for row in part:
                writer.write(row.tobytes())
        bucket.put(f"{number}.h5", hdf5.getvalue())
        bucket.put(f"{number}.npy", npy.getvalue())
        bucket.put(f"{number}.gz", (tmp_path / "part").read_bytes())
    for data in (
        tfra.HDF5Dataset(f"{bucket.url}/*.h5", "x"),
        tfra.NpyDataset(f"{bucket.url}/*.npy"),
    ):
        np.testing.assert_array_equal(list(data.as_numpy_iterator()), values)
    records = tfra.TFRecordDataset([f"{bucket.url}/1.gz", f"{bucket.url}/0.gz"], "GZIP")
    assert list(records.as_numpy_iterator()) == [row.tobytes() for row in np.roll(values, 4, 0)]


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A server that has ranges. A test may replace any method of its `handler`."""
    (tmp_path / "site").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "site")
    handler = type("Own", (Handler,), {})
    with serving(tmp_path / "site", 0, handler) as server:
        server.handler = handler
        yield server


def write_wide(path="wide.h5", rows=6000, **options):
    """24 MB, in which each row holds its own number."""
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "x", data=np.arange(rows, dtype="f4")[:, None] + np.zeros(1000, "f4"), **options
        )
        file["y"] = np.arange(rows)
    return os.path.getsize(path)


def labels_of(data):
    found = []
    for x, y in data.batch(200).as_numpy_iterator():
        assert (y == x.T).all()
        found += y.tolist()
    return found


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


def test_objects_are_opened_side_by_side_with_one_request_each(bucket, served, monkeypatch):
    for number in range(4):
        write_h5("a.h5", x=[number])
        bucket.put(f"{number}.h5", Path("a.h5").read_bytes())
    together, request = threading.Barrier(4, timeout=20), S3File.request
    monkeypatch.setattr(S3File, "request", lambda *each: (together.wait(), request(*each))[1])
    monkeypatch.setattr(S3File, "require_unchanged", None)
    assert len(tfra.HDF5Dataset(f"{bucket.url}/*.h5", "x")) == 4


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


@pytest.mark.parametrize("has_ranges", [True, False])
def test_failed_requests_cost_no_record(served, has_ranges):
    turns = itertools.cycle(["short", "", 503, "", "dropped", "", 500, ""])

    def unreliable(self):
        self.turn = next(turns)
        if not has_ranges:
            del self.headers["Range"]
        if self.turn == "dropped":
            raise ConnectionError
        self.send_error(self.turn) if isinstance(self.turn, int) else Handler.do_GET(self)

    def send_body(self, file, start, size):
        self.close_connection = self.turn == "short"
        Handler.send_body(self, file, start, size // 2 if self.close_connection else size)

    served.handler.do_GET, served.handler.send_body = unreliable, send_body
    write_wide()
    data = tfra.HDF5Dataset(f"{served.url}/wide.h5", ("x", "y"))
    assert sorted(labels_of(data.shuffle())) == list(range(6000))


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


def test_nodes_with_etags_of_their_own_serve_one_version(served):
    nodes = itertools.cycle("abc")
    served.handler.etag = lambda *_: next(nodes)
    np.save("a.npy", np.arange(9000))
    data = tfra.NpyDataset(f"{served.url}/a.npy")
    assert [int(data[n]) for n in range(5)] == list(range(5))


def test_a_listing_that_fails_drops_no_files(served):
    for name in ("a", "b b", "c/deep"):
        os.makedirs(f"d/{name}")
        np.save(f"d/{name}/x.npy", [1])
    failures = [ConnectionError] * 3

    def list_directory(self, path):
        if "b b" in path and failures:
            raise failures.pop()
        return Handler.list_directory(self, path)

    served.handler.list_directory = list_directory
    assert [len(tfra.NpyDataset(f"{served.url}/d/{stars}/x.npy")) for stars in ("*", "**")] == [
        2,
        3,
    ]
    failures += [ConnectionError] * 99
    with pytest.raises(OSError, match="requests failed"):
        tfra.NpyDataset(f"{served.url}/d/*/x.npy")


@pytest.mark.parametrize(
    ("status", "says"), [(403, "access denied"), (503, "503"), (404, "no such")]
)
def test_errors_tell_their_cause_and_no_secret(served, root, status, says):
    np.save("a.npy", [1])
    secret, asked = "hid" + "den", []
    url = served.url.replace("//", f"//{secret}:a@{secret}@") + f"/a.npy?sig={secret}%2F%7E"
    served.handler.etag = lambda self, _: asked.append(self.path) or "1"
    assert listed(tfra.NpyDataset(url)) == [1]
    assert set(asked) == {f"/a.npy?sig={secret}%2F%7E"}
    assert not any(
        secret.encode() in each.read_bytes() for each in root.rglob("*") if each.is_file()
    )
    served.handler.do_GET = lambda self: self.send_error(status)
    with pytest.raises(OSError, match=says) as caught:
        tfra.NpyDataset(url)
    assert secret not in "".join(traceback.format_exception(caught.value))


def test_a_proxy_is_used_and_an_encoding_is_told_from_a_gz_file(served, monkeypatch):
    def end_headers(self):
        self.send_header("Content-Encoding", "gzip")
        Handler.end_headers(self)

    served.handler.end_headers = end_headers
    served.handler.translate_path = lambda _, path: path.rpartition("/")[2]
    for name in ("a.gz", "a.txt"):
        Path(name).write_bytes(packed := gzip.compress(b"text", mtime=0))
    monkeypatch.setenv("http_proxy", served.url)
    assert contents(downloaded([f"http://127.0.0.1:9/a.{end}" for end in ("gz", "txt")])) == [
        packed,
        b"text",
    ]


def test_the_host_and_the_archive_are_part_of_the_key(served):
    for content in (b"one", b"two"):
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr(zipfile.ZipInfo("member"), content)
        assert contents(downloaded(f"zip://mem*::{served.url}/a.zip")) == [content]

    class Hosts(fsspec.implementations.memory.MemoryFileSystem):
        """As FTP's, its paths leave the host out."""

        protocol = "hosts"
        _strip_protocol = classmethod(lambda _, url: "/" + url.rpartition("/")[2])
        _get_kwargs_from_urls = staticmethod(lambda url: {"host": url.split("/")[2]})

        def info(self, path):
            return {"type": "file", "size": 1, "mtime": 1}

        def get_file(self, path, target):
            Path(target).write_text(self.storage_options["host"])

    fsspec.register_implementation("hosts", Hosts, clobber=True)
    assert contents(downloaded(["hosts://a/x", "hosts://b/x"])) == [b"a", b"b"]
