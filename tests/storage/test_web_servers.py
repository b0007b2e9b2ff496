"""Web servers that fail, redirect or fall silent, and the settings for reaching them."""

import base64
import gzip
import itertools
import logging
import os
import signal
import ssl
import subprocess
import sys
import textwrap
import threading
import traceback
import types
from pathlib import Path

import fsspec
import fsspec.implementations.memory
import numpy as np
import pytest
import trustme
from forking import printed_by
from range_server import Handler, serving
from servers import answer, contents, labels_of, write_wide
from support import listed

import tfra
from tfra.storage.files import resolve
from tfra.storage.remote import retrying, web
from tfra.storage.remote.web import WebFile

pytestmark = pytest.mark.usefixtures("root")


def test_the_missing_extra_is_named(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match=r"tfra\[remote\]"):
        resolve(f"{site}/a.bin")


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
    assert contents(resolve([f"http://127.0.0.1:9/a.{end}" for end in ("gz", "txt")])) == [
        packed,
        b"text",
    ]


@pytest.mark.parametrize(("status", "tries"), [(202, 1), (204, 1), (304, 1), (400, 1), (503, 9)])
def test_only_a_file_is_taken_for_one(served, status, tries):
    asked = []
    served.handler.do_GET = lambda self: asked.append(None) or answer(self, status)
    with pytest.raises(OSError, match=f"/a: .*status {status}"):
        tfra.TFRecordDataset(f"{served.url}/a")
    assert len(asked) == tries


def test_a_server_gets_the_pause_that_it_asks_for(served, monkeypatch):
    asks, pauses = ["3600", "0", "25"], []
    monkeypatch.setattr(retrying, "time", types.SimpleNamespace(sleep=pauses.append))
    served.handler.do_GET = lambda self: answer(self, 429, headers={"Retry-After": asks.pop()})
    with pytest.raises(OSError, match="a pause of 3,600 s"):
        resolve(f"{served.url}/a")
    assert pauses == [25, 0]


def test_a_redirect_keeps_its_spelling_and_its_secret(served, caplog):
    caplog.set_level(logging.INFO)
    np.save("a.npy", np.arange(9000))
    signed, is_up = "/a.npy?name=x%3B+y*%3D%27%7E%27&Signature=hid%2Fden", True

    def reply(self):
        if self.path == "/start":
            return answer(self, 307, headers={"Location": signed, "Set-Cookie": "a=b"})
        if not is_up:
            raise ConnectionError
        is_same = (self.path, self.headers["Cookie"]) == (signed, "a=b")
        Handler.do_GET(self) if is_same else self.send_error(403)

    served.handler.do_GET = reply
    assert tfra.NpyDataset(f"{served.url}/start")[8999] == 8999
    is_up = False
    with pytest.raises(OSError, match="9 requests failed") as caught:
        tfra.NpyDataset(f"{served.url}/start")
    assert "Signature" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_credentials_reach_their_own_host_only(served, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", {"client_kwargs": {"headers": {"Key": "k"}}})
    Path("a").write_text("a")
    seen = set()

    def reply(self):
        seen.add((self.server is served, self.headers["Key"], self.headers["Authorization"]))
        if self.server is served:
            return answer(self, 302, headers={"Location": f"{other.url}/a"})
        Handler.do_GET(self)

    served.handler.do_GET = reply
    with serving(".", 0, served.handler) as other:
        assert contents(resolve(served.url.replace("//", "//me:p%40ss@") + "/a")) == [b"a"]
    login = "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert seen == {(True, "k", login), (False, None, None)}


def test_a_setting_that_would_be_ignored_is_refused(served, monkeypatch):
    Path("a").write_text("a")
    monkeypatch.setitem(fsspec.config.conf, "http", {"params": {"version": 2}})
    with pytest.raises(ValueError, match=r"'params'.*the URL itself"):
        resolve(f"{served.url}/a")


def test_https_checks_the_certificate_and_uses_its_proxy(served, monkeypatch):
    Path("a").write_text("a")
    authority, context, tunnels = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")

    def connect(self):
        """The proxy is the far end too."""
        tunnels.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.request = context.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False

    served.handler.do_CONNECT = connect
    monkeypatch.setenv("HTTPS_PROXY", served.url)
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        resolve("https://127.0.0.1:9/a")
    assert tunnels == ["127.0.0.1:9"]
    monkeypatch.setenv("SSL_CERT_FILE", os.path.abspath("ca.pem"))
    web._pool.cache_clear()
    assert contents(resolve("https://127.0.0.1:9/a")) == [b"a"]


def test_no_proxy_is_honoured(served, site, monkeypatch):
    Path("a").write_text("a")
    served.handler.do_GET = lambda self: self.send_error(403)
    monkeypatch.setenv("http_proxy", served.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert contents(resolve(f"{site}/a")) == [b"a"]


@pytest.mark.slow
def test_ctrl_c_ends_a_job_whose_server_is_silent(served):
    for name in ("silent.npy", "sound.npy"):
        np.save(name, np.ones((4000, 500)))
    asked, over = threading.Event(), threading.Event()

    def reply(self):
        if "silent" in self.path and not self.headers["Range"].startswith("bytes=0-"):
            asked.set()
            over.wait(300)
        Handler.do_GET(self)

    served.handler.do_GET = reply
    code = f"""
        import signal, tfra
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            list(tfra.NpyDataset("{served.url}/silent.npy").block_shuffle().batch(99))
        except KeyboardInterrupt:
            sound = tfra.NpyDataset("{served.url}/sound.npy")
            print(sum(map(len, sound.shuffle().batch(99))))
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert asked.wait(200)
            job.send_signal(signal.SIGINT)
            # Before the request would time out by itself.
            assert job.communicate(timeout=retrying.TIMEOUT_SECONDS - 5)[0] == "4000\n"
        finally:
            job.kill()
            over.set()


def test_the_wakeup_descriptor_is_given_back_and_never_taken_from_the_program(served):
    Path("a").write_text("a")
    printed = printed_by(f"""
        import gc, os, signal
        from tfra.storage.files import resolve

        resolve("{served.url}/a", by_range=True)
        gc.collect()
        os.set_blocking(own := os.pipe()[1], False)
        print(signal.set_wakeup_fd(own))
        kept = resolve("{served.url}/a", by_range=True)
        print(signal.set_wakeup_fd(-1) == own)
    """)
    assert printed.split() == ["-1", "True"]


def some_other_range(kind, first, last, size):
    """What RFC 9110 lets a server send. None is the whole file."""
    if kind == "shorter":
        return first, min(last, first + 999)
    if kind == "later part":
        return max(first, last - 999), last
    if kind == "whole blocks":
        return first // 4096 * 4096, min(size - 1, last | 4095)
    is_whole = first == 0 and last == size - 1 if kind == "200 for all" else first > 0
    return None if is_whole else (first, last)


@pytest.mark.parametrize(
    "kind", ["shorter", "later part", "whole blocks", "200 for all", "ignores later ranges"]
)
def test_every_legal_answer_to_a_range_works(root, served, kind):
    content, whole_answers = np.random.default_rng(0).bytes(40_000), []

    def do_GET(request):
        headers, span = {"ETag": '"1"'}, None
        if asked := request.headers.get("Range"):
            first, last = map(int, asked.removeprefix("bytes=").split("-"))
            span = some_other_range(kind, first, last, len(content))
        if span is None:
            whole_answers.append(asked)
            return answer(request, 200, content, headers)
        headers["Content-Range"] = f"Bytes {span[0]}-{span[1]}/{len(content)}"
        return answer(request, 206, content[span[0] : span[1] + 1], headers)

    served.handler.do_GET = do_GET
    file = WebFile(f"{served.url}/a")
    for offset, size in [(0, 40_000), (20_001, 5000), (39_999, 1), (7, 2500)]:
        assert file.read(offset, size) == content[offset : offset + size]
    assert len(whole_answers) <= 2


def test_raw_utf_8_in_a_redirect(root, served):
    np.save("größe.npy", np.arange(3))
    usual = served.handler.do_GET

    def do_GET(request):
        if request.path != "/a.npy":
            return usual(request)
        return answer(request, 302, headers={"Location": "/größe.npy".encode().decode("latin-1")})

    served.handler.do_GET = do_GET
    assert tfra.NpyDataset(f"{served.url}/a.npy")[:].numpy().tolist() == [0, 1, 2]
