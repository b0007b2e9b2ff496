"""Remote files that are downloaded whole."""

import errno
import gzip
import io
import os
import zipfile
from pathlib import Path

import fsspec
import fsspec.implementations.memory
import numpy as np
import pytest
from range_server import Handler
from servers import answer, contents
from support import listed

import tfra
from tfra.common.stamps import FileStamp
from tfra.storage.files import resolve

pytestmark = pytest.mark.usefixtures("root")


def test_a_glob_is_downloaded_once_and_again_after_a_change(bucket):
    for key in ("part-2", "part-10", "part-1", "other"):
        bucket.put(key, key.encode())
    copies = resolve(f"{bucket.url}/part-*")
    stamps = [FileStamp.of(copy.path) for copy in copies]
    assert contents(copies) == [b"part-1", b"part-10", b"part-2"]
    assert copies[0].name == f"{bucket.url}/part-1"
    assert FileStamp.of(resolve(f"{bucket.url}/part-2")[0].path) == stamps[2]

    bucket.put("part-1", b"PART-1")
    bucket.put("part-3", b"")
    assert contents(resolve(f"{bucket.url}/part-*")) == [b"PART-1", b"part-10", b"part-2", b""]
    assert all(stamp.is_current() for stamp in stamps)


@pytest.mark.parametrize("key", ["missing", "missing-*", "folder"])
def test_nothing_to_download(bucket, key):
    bucket.put("folder/a", b"a")
    with pytest.raises(FileNotFoundError, match=f"{bucket.name}/{key[:6]}"):
        resolve(f"{bucket.url}/{key}")


def test_http_with_a_signed_query(site, tmp_path, root):
    path = tmp_path / "site/a.bin"
    path.write_bytes(b"old")
    os.utime(path, (1e9, 1e9))
    (copy,) = resolve(f"{site}/a.bin?token=hidden")
    assert (copy.name, contents([copy])) == (f"{site}/a.bin", [b"old"])
    assert "hidden" not in next(root.rglob("about.json")).read_text()
    path.write_bytes(b"new")
    assert contents(resolve(f"{site}/a.bin?token=hidden")) == [b"new"]
    assert contents(resolve(f"{site}/*.bin")) == [b"new"]


def test_the_host_and_the_archive_are_part_of_the_key(served):
    for content in (b"one", b"two"):
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr(zipfile.ZipInfo("member"), content)
        assert contents(resolve(f"zip://mem*::{served.url}/a.zip")) == [content]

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
    assert contents(resolve(["hosts://a/x", "hosts://b/x"])) == [b"a", b"b"]


@pytest.mark.parametrize("cut", ["plain", "within a member", "between members"])
def test_a_cut_answer_with_no_length_is_not_kept(served, cut):
    halves = [os.urandom(50_000), os.urandom(50_000)]
    sent = halves if cut == "plain" else list(map(gzip.compress, halves))
    headers = {"ETag": "1"} | ({} if cut == "plain" else {"Content-Encoding": "gzip"})
    cuts = [len(sent[0]) + 999 * (cut == "within a member")]

    def reply(self):
        end = cuts.pop() if cuts and "Range" not in self.headers else None
        answer(self, 200, b"".join(sent)[:end], headers, has_length=False)

    served.handler.do_GET = reply
    assert contents(resolve(f"{served.url}/a")) == [b"".join(halves)]
    assert not cuts


@pytest.mark.parametrize(("encoding", "says"), [("gzip", "end-of-stream"), ("br", "as br")])
def test_what_cannot_be_decoded_is_not_kept(served, root, encoding, says):
    body, headers = gzip.compress(os.urandom(9000))[:-99], {"Content-Encoding": encoding}
    served.handler.do_GET = lambda self: answer(self, 200, body, headers)
    with pytest.raises(OSError, match=says):
        resolve(f"{served.url}/a")
    assert not list(root.rglob("data"))


@pytest.mark.parametrize("time", ["", "the time of the answer"])
def test_bytes_of_no_known_version_are_not_used_again(served, time):
    served.handler.date_time_string = lambda *_: time
    served.handler.send_header = lambda *each: each[1] == "ETag" or Handler.send_header(*each)
    made = []
    for value in (1, 2):
        np.save("a.npy", np.full((100, 1000), value))
        made.append(tfra.NpyDataset(f"{served.url}/a.npy").cache(f"cache{value // 3}"))
        assert np.unique(listed(made[-1])).tolist() == [value]


def test_an_empty_file_is_known_by_its_size(served):
    Path("a").touch()
    first, second = (resolve(f"{served.url}/a") for _ in range(2))
    assert (contents(first), first[0].path) == ([b""], second[0].path)


def test_a_full_disk_is_named_and_not_tried_again(site, tmp_path, monkeypatch):
    (tmp_path / "site/a").write_bytes(bytes(100_000))
    tries, open_path = [], Path.open

    class Full(io.BytesIO):
        def write(self, _):
            tries.append(None)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def opened(path, mode="r", *more, **options):
        return Full() if mode == "wb" else open_path(path, mode, *more, **options)

    monkeypatch.setattr(Path, "open", opened)
    with pytest.raises(OSError, match=r"its copy in .*Free some space"):
        resolve(f"{site}/a")
    assert len(tries) == 1


def test_a_file_url_is_read_in_place(tmp_path, root):
    np.save(path := tmp_path / "a b.npy", [4, 5])
    for url in (path.as_uri(), f"file://{tmp_path}/*.npy", f"file://localhost{path}"):
        data = tfra.NpyDataset(url)
        assert (listed(data), data.keys()[0]) == ([4, 5], (f"file://{path}", 0))
    assert not list(root.glob("download/*"))


def test_an_archive_is_read_from_any_server_and_past_fsspecs_caches(site, served, bucket):
    for content in (b"one", b"two"):
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr("d/member", content)
        bucket.put("a.zip", Path("a.zip").read_bytes())
        places = [site, bucket.url, f"file://{os.getcwd()}", f"simplecache::{served.url}", "."]
        urls = [f"zip://d/*::{at}/a.zip" for at in places]
        assert contents(resolve(urls)) == [content] * 5
