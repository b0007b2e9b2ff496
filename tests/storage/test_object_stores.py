"""Object stores through their real clients: S3 by moto, and stand-ins for GCS and the Hub."""

import hashlib
import io
import json
import os
import threading
import types
import urllib.parse
from pathlib import Path

import fsspec
import fsspec.implementations.memory
import h5py
import numpy as np
import pytest
import tensorflow as tf
from range_server import Handler
from servers import answer, contents, npy_bytes
from support import listed, run_python, write_h5

import tfra
from tfra.storage.files import resolve
from tfra.storage.remote.s3 import S3File

pytestmark = pytest.mark.usefixtures("root")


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


def test_objects_are_opened_side_by_side_with_one_request_each(bucket, served, monkeypatch):
    for number in range(4):
        write_h5("a.h5", x=[number])
        bucket.put(f"{number}.h5", Path("a.h5").read_bytes())
    together, request = threading.Barrier(4, timeout=20), S3File.fill
    monkeypatch.setattr(S3File, "fill", lambda *each: (together.wait(), request(*each))[1])
    monkeypatch.setattr(S3File, "require_unchanged", None)
    assert len(tfra.HDF5Dataset(f"{bucket.url}/*.h5", "x")) == 4


def test_a_version_id_is_no_pattern(bucket):
    enabled = {"Status": "Enabled"}
    bucket.client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration=enabled)
    first = bucket.client.put_object(Bucket=bucket.name, Key="a.npy", Body=npy_bytes([1]))
    bucket.put("a.npy", npy_bytes([2]))
    url = f"{bucket.url}/a.npy"
    assert listed(tfra.NpyDataset([f"{url}?versionId={first['VersionId']}", url])) == [1, 2]


def test_an_object_that_shrinks_has_changed(bucket):
    bucket.put("a", bytes(99_000))
    (file,) = resolve(f"{bucket.url}/a", by_range=True)
    bucket.put("a", b"a")
    with pytest.raises(OSError, match="changed on its server"):
        file.remote.read(50_000, 9)


@pytest.mark.parametrize(("failure", "tries"), [(503, 9), (500, 9), ("cut", 9), (403, 1)])
def test_s3_is_asked_nine_times_at_most(bucket, served, monkeypatch, failure, tries):
    asked, about = [], {"ETag": '"1"', "Content-Length": 9}

    def reply(self):
        asked.append(None)
        if failure == "cut":
            return answer(self, 206, b"abc", about, has_length=False)
        code = {503: b"SlowDown", 500: b"InternalError", 403: b"AccessDenied"}[failure]
        answer(self, failure, b"<Error><Code>%s</Code><Message>No</Message></Error>" % code)

    served.handler.do_GET, served.handler.do_HEAD = (
        reply,
        lambda self: answer(self, 200, b"", about),
    )
    monkeypatch.setitem(fsspec.config.conf["s3"], "endpoint_url", served.url)
    with pytest.raises(OSError, match="s3://box/a: "):
        resolve("s3://box/a")
    assert len(asked) == tries


def test_the_profile_and_the_endpoint_come_from_the_environment(bucket, endpoint, tmp_path):
    bucket.put("a", b"a")
    (tmp_path / "aws").write_text("[own]\naws_access_key_id=a\naws_secret_access_key=b\n")
    kept = ("AWS_EC2_METADATA_DISABLED", "AWS_CONFIG_FILE", "AWS_DEFAULT_REGION")
    settings = {k: v for k, v in os.environ.items() if k in kept or not k.startswith("AWS_")} | {
        "AWS_PROFILE": "own",
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "aws"),
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9",  # which fsspec's setting overrides
        "FSSPEC_S3_ENDPOINT_URL": endpoint,
    }
    code = "from tfra.storage.remote.listing import files_at\n"
    code += f"print(files_at(['{bucket.url}/a'])[0][0].head)"
    assert run_python(code, env=settings) == "b'a'\n"


@pytest.fixture
def gcs(served, monkeypatch):
    """One object, in the JSON API. Its `about` and `status` may be changed."""
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # It would ask Google.
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", served.url)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "1")  # Or gcsfs may look for a metadata server.
    for protocol in ("gs", "gcs"):
        options = {"token": "anon", "project": "none", "endpoint_url": served.url}
        monkeypatch.setitem(fsspec.config.conf, protocol, options)
    np.save("a.npy", np.arange(9000))
    about = {"name": "a.npy", "size": os.path.getsize("a.npy"), "generation": "1", "etag": "A"}
    store = types.SimpleNamespace(about=about, asked=[], status=None)

    def reply(self):
        store.asked.append(self.path)
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        if store.status or query.get("generation") not in (None, about["generation"]):
            return answer(self, store.status or 404, b"{}")
        if query.get("alt") == "media":
            return Handler.do_GET(self)
        listing = {"items": [] if query.get("prefix") else [about]}
        answer(self, 200, json.dumps(listing if url.path.endswith("/o") else about).encode())

    served.handler.do_GET, served.handler.translate_path = reply, lambda *_: "a.npy"
    return store


@pytest.mark.parametrize("name", ["a.npy", "*.npy"])
def test_gcs_is_read_by_generation_in_one_request(gcs, name):
    data = tfra.NpyDataset(f"gs://box/{name}")
    gcs.about["etag"] = "B"  # as after a change to its metadata
    assert data[8000] == 8000
    gcs.asked.clear()
    assert data[8001] == 8001
    assert len(gcs.asked) == 1
    gcs.about["generation"] = "2"
    with pytest.raises(tf.errors.OpError, match="changed on its server"):
        data[8002]


def test_gcs_is_not_asked_again_once_it_has_refused(gcs):
    (file,) = resolve("gs://box/*.npy", by_range=True)
    gcs.status, gcs.asked = 403, []
    with pytest.raises(PermissionError, match="Check the credentials"):
        file.remote.read(0, 9)
    assert len(gcs.asked) == 1


def test_the_hub_lists_a_folder_once_and_its_hashes_are_checked(served, monkeypatch):
    for name in ("DISABLE_XET", "DISABLE_TELEMETRY", "DISABLE_PROGRESS_BARS"):
        monkeypatch.setenv(f"HF_HUB_{name}", "1")
    monkeypatch.setenv("HF_ENDPOINT", served.url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_HOME", os.path.abspath("home"))
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": served.url, "token": False})
    tree, listings = [], []
    for name in "abcdef":
        Path(name).write_text(name)
        blob = hashlib.sha1(b"blob 1\0" + name.encode()).hexdigest()
        tree.append({"type": "file", "path": name, "size": 1, "oid": blob})
    large = {"oid": hashlib.sha256(b"a").hexdigest(), "size": 1, "pointerSize": 99}
    tree[0] |= {"oid": "that of the pointer", "lfs": large}

    def reply(self):
        if "/resolve/" in self.path:
            return answer(self, 200, Path(self.path[-1]).read_bytes())
        if "/tree/" in self.path:
            listings.append(self.path)
        answer(self, 200, json.dumps(tree if "/tree/" in self.path else {"id": "u/d"}).encode())

    served.handler.do_GET = served.handler.do_HEAD = reply
    Path("f").write_text("F")
    with pytest.raises(OSError, match="u/d/f: the file changed"):
        resolve("hf://datasets/u/d/*")
    assert len(listings) == 1
    urls = [f"hf://datasets/u/d/{name}" for name in "abcde"]
    assert b"".join(contents(resolve(urls))) == b"abcde"
    assert len(listings) == 2
