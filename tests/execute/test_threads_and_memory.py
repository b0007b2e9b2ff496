"""Threads, memory, locks and the end of the process."""

import errno
import gc
import gzip
import os
import threading
import weakref
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import tensorflow as tf
from forking import printed_by
from support import listed, numbers, plain, run_python, write_h5

import tfra
from tfra.common import machine
from tfra.common.stamps import FileStamp
from tfra.execute import costs
from tfra.sources.hdf5 import filters
from tfra.storage.diskcache.copies import unpacked
from tfra.storage.locks import locked

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def test_calls_that_wait_get_a_thread_each_before_a_batch():
    meeting = threading.Barrier(8, timeout=60)

    def meet(n):
        return tf.ensure_shape(
            tf.numpy_function(lambda n: n + 0 * meeting.wait(), [n], n.dtype), []
        )

    waiting = numbers(16).map(meet, tf.data.AUTOTUNE, use_unbounded_threadpool=True)
    assert listed(waiting.batch(16)) == [list(range(16))]


def test_strings_count_for_their_size():
    blobs = [bytes(3 << 20)] * 4
    stored = tfra.write("a.h5", blobs)
    for data in (tfra.from_tensor_slices(blobs), stored, tfra.from_indexable(blobs)):
        assert costs.request_size(data._plan) == 1
        assert not costs.stackable(data.map(tf.identity, tf.data.AUTOTUNE)._plan)


def test_a_map_that_crops_does_not_hold_a_batch_uncropped():
    np.lib.format.open_memmap("a.npy", "w+", "u1", (24, 40 << 20)).flush()
    growth = printed_by("""
        import psutil, threading, time, tfra
        def anonymous():
            memory = psutil.Process().memory_info()
            return memory.rss - memory.shared
        data = tfra.NpyDataset("a.npy").map(lambda x: x[:10] + 1)
        list(data.take(1))
        seen = [anonymous()]
        def watch():
            while True:
                seen.append(anonymous())
                time.sleep(0.002)
        threading.Thread(target=watch, daemon=True).start()
        list(data.batch(24))
        print(max(seen) - seen[0])
    """)
    assert int(growth) < 12 * (40 << 20)


def test_write_lets_go_of_each_record():
    alive = []

    def records():
        for _ in range(6):
            assert sum(each() is not None for each in alive) <= 2
            alive.append(weakref.ref(record := np.zeros(1000)))
            yield {"x": (record,)}

    gc.disable()
    try:
        assert len(tfra.write("a.h5", records())) == 6
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/a/b",
            {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "4096"},
        ),
        (
            "3:cpu,cpuacct:/hidden\n2:memory:/hidden",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
        ),
    ],
)
def test_a_containers_limits_count(groups, files, monkeypatch):
    for name, text in (files | {"own": groups}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(machine, "GROUPS", Path())
    monkeypatch.setattr(machine, "OWN_GROUPS", Path("own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (machine.cores.__wrapped__(), machine.memory.__wrapped__()) == (1, 4096)
    Path("own").write_text("")
    assert machine.cores.__wrapped__() == 64


def test_another_inode_or_mode_is_no_change_but_another_file_is(backend, monkeypatch):
    np.save("a.npy", np.arange(4))
    changed_mode = tfra.NpyDataset("a.npy")
    os.chmod("a.npy", 0o600)
    with monkeypatch.context() as mount:
        of = FileStamp.of
        mount.setattr(FileStamp, "of", lambda path: of(path)._replace(inode=1))
        remounted = tfra.NpyDataset("a.npy")
    assert listed(changed_mode) == listed(remounted) == [0, 1, 2, 3]
    np.save("b.npy", -np.arange(4))
    os.utime("b.npy", ns=(0, os.stat("a.npy").st_mtime_ns))
    os.replace("b.npy", "a.npy")
    with pytest.raises(tf.errors.OpError, match="the file was changed"):
        remounted[0]


def test_chmod_unpacks_nothing_but_a_rewrite_that_keeps_the_time_does():
    Path("a.gz").write_bytes(gzip.compress(b"old"))
    first, time = unpacked("a.gz", "GZIP"), os.stat("a.gz").st_mtime_ns
    os.chmod("a.gz", 0o600)
    assert unpacked("a.gz", "GZIP").path == first.path
    Path("a.gz").write_bytes(gzip.compress(b"new"))
    os.utime("a.gz", ns=(0, time))
    assert Path(unpacked("a.gz", "GZIP").path).read_bytes() == b"new"


def test_trouble_with_a_copy_names_the_copy(backend):
    with tf.io.TFRecordWriter("a.gz", "GZIP") as writer:
        writer.write(backend.encode())
    data = tfra.TFRecordDataset("a.gz", "GZIP")
    os.remove(unpacked("a.gz", "GZIP").path)
    with pytest.raises(tf.errors.OpError, match=r"a\.gz \(or its copy .*unpacked.*tfra cache"):
        data[0]


def test_a_lock_whose_file_comes_and_goes_has_one_holder():
    inside, overlaps = threading.Lock(), []

    def work():
        for _ in range(15):
            with locked(Path("lock"), wait=True):
                overlaps.append(not inside.acquire(blocking=False))
                threading.Event().wait(0.004)
                inside.release()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert overlaps == [False] * 60 and not os.listdir()


@pytest.mark.parametrize("locking", [None, False, True])
@pytest.mark.parametrize("held", ["source.h5", "links.h5"])
@pytest.mark.filterwarnings("ignore:Reading through")
def test_a_file_that_the_user_holds_open(held, locking):
    write_h5("source.h5", x=np.arange(4))
    layout = h5py.VirtualLayout((4,), "i8")
    layout[:] = h5py.VirtualSource("source.h5", "x", (4,))
    with h5py.File("links.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file["linked"] = h5py.ExternalLink("source.h5", "x")
    with h5py.File(held, "r", locking=locking):
        for backend in ("auto", "python"):
            data = tfra.HDF5Dataset("links.h5", ("virtual", "linked"), backend=backend)
            assert plain(data[:]) == ([0, 1, 2, 3],) * 2


def test_a_blosc2_chunk_larger_than_its_array():
    blosc2 = pytest.importorskip("blosc2")
    values = np.arange(4 * 5 * 7, dtype="i4").reshape(4, 5, 7)
    with h5py.File("a.h5", "w") as file:
        x = file.create_dataset("x", values.shape, "i4", chunks=values.shape, **hdf5plugin.Blosc2())
        x.id.write_direct_chunk((0, 0, 0), blosc2.asarray(values, chunks=(8, 8, 8)).to_cframe())
    with h5py.File("a.h5") as file:
        assert listed(tfra.HDF5Dataset("a.h5", "x", backend="native")) == file["x"][:].tolist()


def test_a_decoder_that_fails_its_trial_leaves_the_column_to_h5py(monkeypatch):
    assert all(map(filters.filter_works.__wrapped__, filters._OPTIONS))
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(4), **hdf5plugin.Zstd())
    monkeypatch.setattr("tfra.sources.hdf5.reader.filter_works", filters.filter_works.__wrapped__)
    monkeypatch.setattr("tfra.native.ops.decoded", lambda *_: None)
    with pytest.warns(UserWarning, match="the installed zstd filter fails"):
        assert listed(tfra.HDF5Dataset("a.h5", "x")) == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["pipe", "pip*"])
@pytest.mark.parametrize(
    "source", [tfra.TFRecordDataset, tfra.NpyDataset, lambda name: tfra.HDF5Dataset(name, "x")]
)
def test_a_pipe_is_refused(source, name):
    os.mkfifo("pipe")
    with pytest.raises(OSError, match="pipe is a pipe or a device"):
        source(name)


def test_no_room_for_strings_or_copies_is_an_error_that_names_the_file():
    tfra.write("whole.h5", ["n" * 10_000] * 3000)
    Path("a.gz").write_bytes(gzip.compress(bytes(30_000_000)))
    output = run_python("""
        from pathlib import Path
        import resource, numpy as np, tfra
        from tfra.storage.diskcache.copies import unpacked
        from tfra.storing.convert.run import convert
        from tfra.storing.formats import identify
        def write(value):
            with tfra.Writer("a.h5") as writer:
                for n in range(3000):
                    writer.append({"v": value[n % 2 :]})
        jobs = [lambda v=v: write(v) for v in ("n" * 10_000, b"n" * 10_000, np.arange(1500))]
        jobs.append(lambda: convert([identify("whole.h5", "whole.h5")], Path("a.h5")))
        for limit in (100_000, 20_000_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
            for job in (*jobs, lambda: unpacked("a.gz", "GZIP")):
                try:
                    job()
                except OSError as error:
                    print(error)
    """)
    lines = output.splitlines()
    assert [f"[Errno {errno.EFBIG}]" in each and "cannot write" in each for each in lines] == [
        True
    ] * 10
    assert ["a.h5: " in each for each in lines] == ([True] * 4 + [False]) * 2
    assert sorted(os.listdir()) == ["a.gz", "whole.h5"]


def test_a_forked_child_leaves_the_file_to_its_parent():
    run_python("""
        import os, sys, tfra
        with tfra.Writer("a.h5") as writer:
            writer.extend({"x": range(1000), "name": ["n" * 9000] * 1000})
            if not (child := os.fork()):
                sys.exit()
            os.waitpid(child, 0)
            writer.append({"x": 1000, "name": "last"})
    """)
    with h5py.File("a.h5") as file:
        assert (file["x"][:].tolist(), file["name"][-1]) == (list(range(1001)), b"last")


@pytest.mark.slow
def test_a_process_with_live_iterators_ends():
    write_h5("a.h5", x=np.arange(10**5))
    code = """
        import time, tensorflow as tf, tfra
        class Slow(list):
            def __getitem__(self, index):
                time.sleep(0.01)
                return index
        slow = tfra.from_indexable(Slow(range(10**5)), workers=3)
        python = tfra.HDF5Dataset("a.h5", "x", backend="python")
        pipelines = [tfra.HDF5Dataset("a.h5", "x"), python, slow, tf.data.Dataset.zip(slow, python)]
        iterators = [iter(each.batch(8).prefetch(8)) for each in pipelines]
        print(len([next(each) for each in iterators]))
    """
    assert run_python(code, timeout=90) == "4\n"
