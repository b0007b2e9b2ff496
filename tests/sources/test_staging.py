"""Staging: the same records, from a local copy."""

import errno
import mmap
import os
import signal
import subprocess
import textwrap
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import tensorflow as tf
from forking import run_forked
from hdf5_truth import flip_byte
from support import listed, run_python, write_damaged, write_h5

import tfra
from tfra.cli import main
from tfra.common import machine
from tfra.native import library
from tfra.native.stores import Store

ROWS = 4000
X = np.arange(ROWS * 500, dtype="f4").reshape(ROWS, 500)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFRA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TFRA_CACHE_MB", "1")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=(100, 500), compression="lzf")
        file.create_dataset("unused", data=X, chunks=(100, 500), compression="lzf")
        file["y"] = np.arange(ROWS)
    return tmp_path / "cache"


def opened(**options):
    return tfra.HDF5Dataset("a.h5", ("x", "y"), **options)


def chunks_decoded_by(data):
    """Also checks the records."""
    count = library.load().functions.tfra_chunks_decoded
    before, labels = count(), []
    for x, y in data.batch(500).as_numpy_iterator():
        np.testing.assert_array_equal(x, X[y])
        labels += y.tolist()
    assert len(set(labels)) == len(data)
    return count() - before


def stores(root):
    return list(root.glob("staged/*/*/data"))


def test_each_chunk_is_decoded_once_in_all(root, caplog):
    data = opened().shuffle()
    assert '"x", chunks (100, 500) lzf, (500,) float32: staged' in data.explain()
    assert not stores(root)
    assert [chunks_decoded_by(each) for each in (data, data, opened().shuffle())] == [40, 0, 0]
    (store,) = stores(root)
    assert store.stat().st_size < X.nbytes * 1.01
    (line,) = caplog.messages
    assert all(part in line for part in ("a.h5", "8.05 MB", str(root), "TFRA_STAGE=0"))


def test_what_needs_no_copy_makes_none(root, monkeypatch):
    for data in (opened(), opened().shuffle().take(1), opened().block_shuffle(100, 2)):
        chunks_decoded_by(data)
    assert opened().shuffle()[7]
    monkeypatch.setenv("TFRA_STAGE", "False")
    with pytest.warns(UserWarning, match="will decode 100×"):
        assert chunks_decoded_by(opened().shuffle()) > 100
    assert not stores(root)
    chunks_decoded_by(opened(stage=True).take(1))
    assert 1e6 < sum(each.stat().st_size for each in stores(root)) < 2e6
    monkeypatch.setenv("TFRA_STAGE", "perhaps")
    with pytest.raises(ValueError, match="TFRA_STAGE is 'perhaps'"):
        opened()


@pytest.mark.filterwarnings("ignore:Reading through the Python")
def test_every_source_and_layout(root):
    with h5py.File("kinds.h5", "w") as file:
        file["text"] = [["a" * n, ""] for n in range(30)]
        file["table"] = np.array([(n, b"ab") for n in range(30)], [("a", ">i4"), ("b", "S3")])
        grid = file.create_dataset("grid", (30, 2), h5py.vlen_dtype("i2"))
        for n in range(30):
            grid[n, 1] = np.arange(n)
            file[f"each/{n}/numbers"], file[f"each/{n}/text"] = np.ones((n, 2)), ["b"] * (n + 1)
            file.create_dataset(f"each/{n}/arrays", (n + 1,), h5py.vlen_dtype("i2"))[n] = [n, 1]
        file.create_dataset("scaled", data=np.arange(30), scaleoffset=0)
    np.save("f.npy", np.asfortranarray(X[:30].reshape(30, 5, 100)))
    np.save("u.npy", np.array([(n, "é" * n) for n in range(30)], [("n", "i1"), ("u", "U30")]))
    each = ("each/*/numbers", "each/*/text", "each/*/arrays")
    for make in (
        lambda **how: tfra.HDF5Dataset("kinds.h5", ("text", "table", "grid", "scaled"), **how),
        lambda **how: tfra.HDF5Dataset("kinds.h5", each, variable_shape=True, **how),
        lambda **how: tfra.NpyDataset(["f.npy", "f.npy"], **how),
        lambda **how: tfra.NpyDataset("u.npy", **how),
        lambda **how: tfra.TFRecordDataset(write_damaged(Path("b"), 30, 7), **how),
    ):
        before = len(stores(root))
        ours, original = (
            listed(make(stage=s).shuffle(seed=0).ignore_errors()) for s in (True, False)
        )
        assert ours == original
        assert len(ours) >= 29
        assert len(stores(root)) > before
    assert (
        "staged, as it is read by Python"
        in tfra.HDF5Dataset("kinds.h5", "scaled").shuffle().explain()
    )


def test_a_damaged_copy_is_mended_and_a_changed_source_noticed(root):
    data = opened().shuffle()
    chunks_decoded_by(data)
    (store,) = stores(root)
    flip_byte(store, 5_000_000)
    flip_byte(store, 4096 + 8 * 17 + 1)
    assert 0 < chunks_decoded_by(data) <= 10
    os.truncate(store, 3_000_000)
    assert 0 < chunks_decoded_by(data) <= 40
    write_h5("a.h5", x=X[:9] * 0, y=np.arange(9))
    with pytest.raises(tf.errors.OpError, match=r"a\.h5: the file was changed"):
        listed(data)
    assert not any(x.numpy().any() for x, _ in opened(stage=True))


@pytest.mark.parametrize("trouble", ["cap", "network", "full"])
def test_training_goes_on_from_the_original(monkeypatch, trouble):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if trouble == "cap":
        monkeypatch.setenv("TFRA_CACHE_DISK_GB", "0.005")
    elif trouble == "network":
        monkeypatch.setattr("tfra.sources.staging.network_kind", lambda _: "nfs4")
    else:
        monkeypatch.setattr(Store, "put", no_room)
    with pytest.warns(
        UserWarning, match="cannot be staged.*block_shuffle.*TFRA_CACHE_DIR"
    ) as given:
        assert chunks_decoded_by(opened().shuffle()) > 100
    assert len(given) == 1


def test_processes_share_the_work_and_survive_a_kill():
    script = textwrap.dedent("""
        import resource, signal, sys, tfra
        from tfra.native import library
        if sys.argv[1] == "kill":  # The kernel ends it in the middle of the first block.
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (300_001, 300_001))
        for x, y in tfra.HDF5Dataset("a.h5", ("x", "y")).shuffle().batch(9).as_numpy_iterator():
            assert (x[:, 0] == y * 500).all()
        print(library.load().functions.tfra_chunks_decoded())
    """)
    assert run_forked(script, "kill")[0][0] == -signal.SIGXFSZ
    assert sum(int(output) for _, output in run_forked(script, "read", copies=2)) == 40


def test_records_both_larger_and_smaller_than_one_write_are_stored_whole():
    rng = np.random.default_rng(0)
    texts = [rng.bytes(size).hex().encode() for size in (0, 200_000, 5, 131_066, 70_000, 1) * 2]
    wide = rng.random((12, 40_000))
    write_h5("b.h5", text=texts, wide=wide)
    for _ in range(2):
        before = library.load().functions.tfra_records_read()
        data = tfra.HDF5Dataset("b.h5", ("text", "wide"), stage=True)
        assert listed(data) == list(zip(texts, wide.tolist(), strict=True))
    assert library.load().functions.tfra_records_read() == before


def test_the_command_stages_ahead_of_a_job(capsys):
    assert main(["stage", "a.h5"]) == 0
    assert "Staged 4,000 records" in capsys.readouterr().out
    assert chunks_decoded_by(opened().shuffle()) == 0
    assert main(["stage", str(write_damaged(Path("b")))]) == 1


def bytes_from_the_disk(read):
    before = psutil.Process().io_counters().read_bytes
    read()
    return psutil.Process().io_counters().read_bytes - before


def has_direct_reads(path):
    try:
        with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
            return bytes_from_the_disk(lambda: file.readinto(mmap.mmap(-1, 4096))) > 0
    except OSError:
        return False


@pytest.mark.parametrize("kind", ["staged", "contiguous", "a chunk each", "TFRecord"])
def test_data_larger_than_memory_is_read_past_the_page_cache(monkeypatch, kind):
    """All of it is in the page cache, so only a direct read reaches the disk."""
    if not has_direct_reads("a.h5"):
        pytest.skip("the temporary folder is on no disk that has direct reads")
    if kind in ("contiguous", "a chunk each"):
        options = {"chunks": (1, 500), "compression": "gzip"} if kind == "a chunk each" else {}
        with h5py.File("a.h5", "w") as file:
            file.create_dataset("x", data=X, **options)
            file["y"] = np.arange(ROWS)
    elif kind == "TFRecord":
        with tf.io.TFRecordWriter("b") as writer:
            for row in X:
                writer.write(row.tobytes())

    def read():
        if kind != "TFRecord":
            return chunks_decoded_by(opened().shuffle())
        records = listed(tfra.TFRecordDataset("b").shuffle().batch(ROWS))[0]
        assert sorted(records) == sorted(row.tobytes() for row in X)

    read()
    assert bytes_from_the_disk(read) < X.nbytes / 8
    monkeypatch.setattr(machine, "memory", lambda: 1_000_000)
    assert bytes_from_the_disk(read) > X.nbytes / 8


SHIM = """
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
extern "C" int flock(int, int) { errno = atoi(getenv("REFUSAL")); return -1; }
extern "C" int fsync(int descriptor) {
  struct stat status;
  errno = EINVAL;
  return fstat(descriptor, &status) || S_ISDIR(status.st_mode) ? -1 : 0;
}
"""


@pytest.mark.slow
def test_a_file_system_that_refuses_locks_and_flushing_folders():
    command = ["g++", "-x", "c++", "-shared", "-fPIC", "-o", "shim.so", "-"]
    subprocess.run(command, input=SHIM, text=True, check=True, timeout=100)
    layout = h5py.VirtualLayout((ROWS,), "i8")
    layout[:] = h5py.VirtualSource("a.h5", "y", (ROWS,))
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("y", layout)
    with tf.io.TFRecordWriter("a.gz", "GZIP") as writer:
        writer.write(b"")
    code = """
        import glob, os, pytest, tensorflow as tf, tfra
        from tfra.distribution.cluster import Cluster
        from tfra.backup.saves import Save, Saves
        for refusal in ("37", "38", "524"):
            os.environ["REFUSAL"] = refusal
            assert tfra.write("out.h5", [1, 2], overwrite=True)[1] == 2
            assert sorted(tfra.HDF5Dataset("virtual.h5", "y").shuffle()[:].numpy())[-1] == 3999
            saves = Saves("backup" + refusal, 1, Cluster(tf.distribute.get_strategy()))
            saves.add(Save({"a": 1}, {}))
            assert saves.newest().state["a"] == 1
            with pytest.raises(OSError, match="cache.*refuses locks.*TFRA_CACHE_DIR"):
                tfra.TFRecordDataset("a.gz", "GZIP")
            with pytest.raises(OSError, match="refuses locks.*local disk"):
                tfra.cache("cached.h5", lambda: [1])
            with pytest.warns(UserWarning, match="cannot be staged.*refuses locks"):
                next(iter(tfra.HDF5Dataset("a.h5", "x").shuffle()))
        assert not glob.glob(".*")
    """
    run_python(code, env=os.environ | {"LD_PRELOAD": os.path.abspath("shim.so"), "REFUSAL": "37"})
