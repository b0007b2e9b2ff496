"""Servers on 127.0.0.1, as fixtures: S3 by moto, and HTTP by the standard library."""

import functools
import http.server
import io
import os
import threading
import uuid
from pathlib import Path

import h5py
import numpy as np
import pytest
from range_server import Handler, serving

from tfra.storage.remote import retrying


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(retrying, "PAUSES_SECONDS", [0] * 8)
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def endpoint():
    from moto.server import ThreadedMotoServer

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
    import boto3
    import fsspec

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
    (tmp_path / "site").mkdir(exist_ok=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A server that has ranges. A test may replace any method of its `handler`."""
    (tmp_path / "site").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "site")
    handler = type("Own", (Handler,), {})
    with serving(tmp_path / "site", 0, handler) as server:
        server.handler = handler
        yield server


def contents(copies):
    return [Path(copy.path).read_bytes() for copy in copies]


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


def answer(request, status, body=b"", headers=(), has_length=True):
    request.send_response(status)
    length = {"Content-Length": len(body)} if has_length else {"Connection": "close"}
    for name, value in (length | dict(headers)).items():
        request.send_header(name, value)
    request.end_headers()
    if request.command != "HEAD":
        request.wfile.write(body)


def npy_bytes(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()
