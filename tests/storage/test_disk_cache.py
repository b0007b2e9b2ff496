"""The shared cache: indexes, unpacked files, leases and eviction."""

import gc
import gzip
import os
import re
import shutil
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

import numpy as np
import pytest

from tfra.common.stamps import FileStamp
from tfra.storage.diskcache import space
from tfra.storage.diskcache.copies import unpacked
from tfra.storage.diskcache.entries import all_entries
from tfra.storage.diskcache.indexes import Index, cached_index


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Indexed:
    """A file whose index is its own bytes, and a second file that the index depends on."""

    def __init__(self, folder):
        self.path, self.linked, self.builds = folder / "data", folder / "linked", 0
        self.path.write_bytes(b"abc")
        self.linked.write_bytes(b"xyz")

    def index(self, request="bytes", worth=True):
        return cached_index(request, [str(self.path)], self.build, lambda _: worth)

    def build(self):
        self.builds += 1
        stamps = [FileStamp.of(str(self.path)), FileStamp.of(str(self.linked))]
        arrays = {"bytes": np.fromfile(self.path, "u1"), "none": np.zeros((0, 3), "i8")}
        return Index(stamps, {"name": "é"}, arrays | {"table": np.arange(6).reshape(2, 3).T})


@pytest.fixture
def source(tmp_path):
    return Indexed(tmp_path)


def start_python(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def output_of(process):
    try:
        output = process.communicate(timeout=60)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output.strip()


def packed_file(path, content):
    path.write_bytes(gzip.compress(content))
    return str(path)


def test_an_index_is_built_once(source):
    first, second = source.index(), source.index()
    assert source.builds == 1
    assert (second.meta, second.stamps) == ({"name": "é"}, source.build().stamps)
    assert second.stored.stamp == first.stored.stamp
    assert second.stored.stamp.is_current()
    for name, array in source.build().arrays.items():
        np.testing.assert_array_equal(second.arrays[name], array, strict=True)
        offset = second.stored.offsets[name]
        on_disk = np.fromfile(second.stored.stamp.path, array.dtype, array.size, offset=offset)
        np.testing.assert_array_equal(on_disk, array.ravel())
    assert source.index("another request").stored.stamp != first.stored.stamp


def test_no_array_is_a_map_of_a_file_that_could_shrink(source, root):
    index = source.index()
    assert str(root) not in Path("/proc/self/maps").read_text()
    os.truncate(index.stored.stamp.path, 0)
    assert index.arrays["bytes"].tobytes() == b"abc"


def test_a_small_index_leaves_nothing(source, root):
    assert source.index(worth=False).stored is None
    assert os.listdir(root) == []


@pytest.mark.parametrize("which", ["path", "linked"])
def test_a_change_that_keeps_size_and_mtime_is_noticed(source, root, which):
    source.index()
    path = getattr(source, which)
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"new")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert source.index().arrays["bytes"].tobytes() == source.path.read_bytes()
    assert source.builds == 2
    assert len(list(all_entries(root))) == 1


def test_rebuilding_leaves_an_index_in_use_alone(source):
    old = source.index()
    source.path.write_bytes(b"longer")
    assert source.index().arrays["bytes"].tobytes() == b"longer"
    assert old.stored.stamp.is_current()


@pytest.mark.parametrize("place", [0, 8, 12, 17, 40, -1, "cut", "empty"])
def test_a_damaged_index_is_rebuilt(source, place):
    path = Path(source.index().stored.stamp.path)
    content, before = bytearray(path.read_bytes()), path.stat()
    if isinstance(place, int):
        content[place] ^= 1
    path.write_bytes({"cut": content[:-8], "empty": b""}.get(place, content))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert source.index().arrays["table"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert source.builds == 2


def test_an_unwritable_cache_warns_once_and_works(source, root, tmp_path, recwarn):
    root.touch()  # A file in the folder's place stops the superuser too.
    source.index(worth=False)
    assert not recwarn
    for _ in range(2):
        assert source.index().arrays["bytes"].tobytes() == b"abc"
    assert "TFRA_CACHE_DIR" in str(recwarn.pop().message)
    assert not recwarn
    with pytest.warns(UserWarning, match="for this run only"):
        copy = unpacked(packed_file(tmp_path / "a.gz", b"text"), "GZIP")
    assert Path(copy.path).read_bytes() == b"text"


def test_workers_that_start_together_build_once(source, tmp_path):
    code = """
        import sys, time, numpy as np
        from tfra.storage.diskcache.copies import unpacked
        from tfra.storage.diskcache.indexes import Index, cached_index
        from tfra.common.stamps import FileStamp

        def build():
            print("built", file=open(sys.argv[1] + ".log", "a"), flush=True)
            time.sleep(1)
            return Index([FileStamp.of(copy.path)], {}, {"x": np.arange(9)})

        copy = unpacked(sys.argv[1], "GZIP")
        print(FileStamp.of(copy.path), cached_index("x", [copy.path], build, bool).stored.stamp)
    """
    path = packed_file(tmp_path / "a.gz", bytes(20_000_000))
    workers = [start_python(code, path) for _ in range(4)]
    assert len({output_of(worker) for worker in workers}) == 1
    assert Path(f"{path}.log").read_text() == "built\n"


CONTENT = np.random.default_rng(0).bytes(1_500_000) + bytes(9_000_000)


@pytest.mark.parametrize(
    ("compression", "pack"),
    [
        ("GZIP", gzip.compress),
        ("GZIP", lambda data: gzip.compress(data[:7]) + gzip.compress(data[7:]) + bytes(5)),
        ("ZLIB", zlib.compress),
    ],
)
def test_unpacking(tmp_path, caplog, compression, pack):
    path = tmp_path / "a"
    path.write_bytes(pack(CONTENT))
    copy = unpacked(str(path), compression)
    stamp = FileStamp.of(copy.path)
    assert (copy.name, Path(copy.path).read_bytes()) == (str(path), CONTENT)
    assert FileStamp.of(unpacked(str(path), compression).path) == stamp
    assert caplog.text.count("Unpacking") == 1
    os.truncate(copy.path, 5)
    assert Path(unpacked(str(path), compression).path).read_bytes() == CONTENT
    path.write_bytes(pack(b"a new version"))
    assert Path(unpacked(str(path), compression).path).read_bytes() == b"a new version"


@pytest.mark.parametrize("cut", [None, -3])
def test_a_copy_with_no_note_of_its_end_is_checked(tmp_path, cut):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"text")[:cut])
    Path(unpacked(str(path), "GZIP").path).with_name("problem").unlink()
    assert ("no end" in unpacked(str(path), "GZIP").problem) == bool(cut)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda packed: packed[:-6] + b"\xff" + packed[-5:], "damaged"),
        (lambda packed: packed + b"rubbish", "damaged"),
        (lambda packed: b"plain text", "not GZIP"),
    ],
)
def test_a_bad_compressed_file(tmp_path, root, spoil, message):
    (tmp_path / "a.gz").write_bytes(spoil(gzip.compress(b"text" * 1000)))
    assert re.search(f"a.gz: .*{message}", unpacked(str(tmp_path / "a.gz"), "GZIP").problem)


def test_too_little_free_space(tmp_path, monkeypatch):
    monkeypatch.setattr(space, "SPARE_BYTES", shutil.disk_usage(tmp_path).total)
    with pytest.raises(OSError, match=r"a\.gz: .*more free space.*TFRA_CACHE_DIR"):
        unpacked(packed_file(tmp_path / "a.gz", b"text"), "GZIP")


def test_the_least_recently_used_that_are_not_in_use_go_first(tmp_path, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_DISK_GB", "0.0000035")
    files = {name: packed_file(tmp_path / name, bytes(1000)) for name in "abcd"}
    held = unpacked(files["a"], "GZIP")
    paths = {name: unpacked(files[name], "GZIP").path for name in "abc"}
    for age, name in enumerate("abc"):
        os.utime(Path(paths[name]).parent, (age, age))
    unpacked(files["b"], "GZIP")
    gc.collect()
    paths["d"] = unpacked(files["d"], "GZIP").path
    assert [name for name, path in paths.items() if os.path.exists(path)] == ["a", "b", "d"]
    assert held.path == paths["a"]


def test_a_bad_cap(tmp_path, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_DISK_GB", "10GB")
    with pytest.raises(ValueError, match="TFRA_CACHE_DISK_GB is '10GB'"):
        unpacked(packed_file(tmp_path / "a.gz", b"text"), "GZIP")


def test_a_system_with_no_fcntl(tmp_path, root):
    code = """
        import sys
        sys.modules["fcntl"] = None
        from pathlib import Path
        from tfra.storage.diskcache.copies import unpacked
        from tfra.storage.diskcache.entries import all_entries, cache_root

        copy = unpacked(sys.argv[1], "GZIP")
        (entry,) = all_entries(cache_root())
        print(entry.remove(), Path(copy.path).read_text())
        del copy
        print(entry.remove())
    """
    process = start_python(code, packed_file(tmp_path / "a.gz", b"text"))
    assert output_of(process).split() == ["False", "text", "True"]


def test_many_leases_take_one_descriptor_and_die_with_their_process(tmp_path, root):
    code = """
        import resource, signal, sys
        from tfra.storage.diskcache.copies import unpacked

        signal.alarm(60)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        copies = [unpacked(path, "GZIP") for path in sys.argv[1:]]
        print(len(copies), flush=True)
        input()
    """
    paths = [packed_file(tmp_path / f"{number}.gz", b"text") for number in range(300)]
    with start_python(code, *paths) as holder:
        try:
            assert holder.stdout.readline() == "300\n"
            assert not any(entry.remove() for entry in all_entries(root))
        finally:
            holder.kill()
    assert [entry.remove() for entry in list(all_entries(root))] == [True] * 300
