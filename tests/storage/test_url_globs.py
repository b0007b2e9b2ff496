"""URL globs, and what remote files are called."""

import glob
import itertools
import os
import re
from pathlib import Path

import fsspec
import fsspec.implementations.memory
import numpy as np
import pytest
from range_server import Handler
from servers import contents, npy_bytes
from support import listed

import tfra
from tfra.storage.files import names_matching, resolve
from tfra.storage.remote.urls import is_url, name_of

pytestmark = pytest.mark.usefixtures("root")


def test_is_url():
    assert all(map(is_url, ["s3://b/k", "https://h/f?x=1", "zip://*.h5::s3://b/a.zip"]))
    assert not any(map(is_url, ["a.h5", "/data/a:b.h5", "runs/s3://a", "a::b"]))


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


NAMES = ["a.npy", ".hidden.npy", "b b/c d.npy", "b b/.e/f.npy", "b b/g/h.npy", "i[1].npy", "i1.npy"]
PATTERNS = ["*.npy", ".*", "b b/*", "*/*.npy", "**", "**/*.npy", "**/.e/*", "i[1].npy", "i[12].npy"]


def test_a_glob_matches_what_it_would_on_disk(served, bucket):
    for name in NAMES:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
        bucket.put(name, name.encode())
    for pattern, at in itertools.product(PATTERNS, (served.url, bucket.url)):
        found = [pattern] if pattern in NAMES else glob.glob(pattern, recursive=True)
        expected = sorted(name.encode() for name in found if os.path.isfile(name))
        assert sorted(contents(resolve(f"{at}/{pattern}"))) == expected, (at, pattern)


def test_a_matched_name_is_no_pattern(served, bucket):
    for name, value in (("a[1].npy", 1), ("a1.npy", 2)):
        np.save(name, [value])
        bucket.put(name, npy_bytes([value]))
    for at in (".", served.url, bucket.url):
        assert sorted(listed(tfra.NpyDataset(tfra.list_files(f"{at}/*.npy")))) == [1, 2]
    matched = [names_matching(f"{at}/a[[]*") for at in (".", bucket.url)]
    os.remove("a[1].npy")
    bucket.client.delete_object(Bucket=bucket.name, Key="a[1].npy")
    for names in matched:
        with pytest.raises(FileNotFoundError):
            resolve(names)


def test_links_count_however_they_are_written(served):
    links = {
        'href="./x:1.bin"': "x:1.bin",
        'href="it\'s.bin"': "it's.bin",
        "HREF=https_log.bin": "https_log.bin",
        "class='file' href='/d/r&amp;d.bin'": "r&d.bin",
        f'href="{served.url}/d/%C3%A9.bin#top"': "é.bin",
        'href="signed.bin?key=1"': "signed.bin",
    }
    others = ['href="../up.bin"', 'href="?C=N;O=D"', 'href="sub/deep.bin"', 'href="x%3A1.bin"']
    os.mkdir("d")
    Path("d/index.html").write_text("".join(f"<a {each}>…</a>" for each in [*links, *others]))
    for name in links.values():
        Path("d", name).write_text(name)
    found = contents(resolve(f"{served.url}/d/*.bin"))
    assert sorted(found) == sorted(name.encode() for name in links.values())


def test_a_globs_query_goes_with_each_request(served):
    os.mkdir("d")
    np.save("d/a.npy", [7])
    served.handler.do_GET = lambda self: (
        Handler.do_GET(self) if self.path.endswith("?token=t") else self.send_error(403)
    )
    data = tfra.NpyDataset(f"{served.url}/*/*.npy?token=t")
    assert (listed(data), data.keys()[0]) == ([7], (f"{served.url}/d/a.npy", 0))


@pytest.mark.parametrize("parameter", ["id", "token"])
def test_urls_that_differ_in_their_query_have_other_keys(served, parameter):
    served.handler.translate_path = lambda _, path: f"{path[-1]}.npy"
    for number in range(3):
        np.save(f"{number}.npy", [number])
    data = tfra.NpyDataset([f"{served.url}/get?{parameter}=secret{n}" for n in range(3)])
    assert listed(data.select(data.keys()[::-1])) == [2, 1, 0]
    assert "secret" not in str(list(data.keys()))


def test_a_name_keeps_what_chooses_the_file_and_drops_what_signs():
    assert name_of("https://u:p@h/a?X-Amz-Date=1&X-Amz-Signature=2") == "https://h/a"
    assert name_of("https://h/a?id=1&sig=2") == name_of("https://h/a?id=1&sig=3")
    assert name_of("https://h/a?id=1") != name_of("https://h/a?id=2")


def test_an_ipv6_host_is_no_pattern(served, monkeypatch):
    served.handler.translate_path = lambda _, path: "./" + path.rpartition("/")[2]
    monkeypatch.setenv("http_proxy", served.url)  # which stands in for that host
    Path("a").write_text("a")
    assert names_matching("http://[::1]:9/a") == ["http://[::1]:9/a"]


def test_a_container_stands_once_in_a_url(monkeypatch):
    class Azure(fsspec.implementations.memory.MemoryFileSystem):
        """As adlfs's, its paths start with the container."""

        protocol = "abfss"
        _strip_protocol = classmethod(lambda _, url: re.sub(r"abfss:/(/\w+)@[^/]+", r"\1", url))

    monkeypatch.setattr(fsspec.core, "get_filesystem_class", lambda _: Azure)
    monkeypatch.setattr(fsspec.core, "filesystem", lambda *_, **__: Azure())
    Azure().pipe("/box/d/a", b"a")
    (copy,) = resolve("abfss://box@account.invalid/d/*")
    assert copy.name == "abfss://box@account.invalid/d/a"
    assert contents(resolve(names_matching("abfss://box@account.invalid/d/*"))) == [b"a"]
