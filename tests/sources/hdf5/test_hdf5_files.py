"""Paths, bad input, and files that are damaged, held, changed or very many."""

import os
import shutil
import signal
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import tensorflow as tf
from forking import printed_by, run_forked
from hdf5_truth import both_backends, flip_byte, opened_quietly, overwrite, plain, ragged, write

import tfra
from tfra.sources.access import Access

VALUES = np.arange(40 * 500, dtype="i4").reshape(40, 500)
CHANGED = "a.h5: the file was changed, moved or deleted"


@pytest.fixture(autouse=True)
def in_a_folder_with_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.h5", x=VALUES, labels=np.arange(40), classes=["cat", "dog"], note=1)


@pytest.mark.parametrize(
    ("files", "columns", "error", "message"),
    [
        ("b.h5", "x", FileNotFoundError, "b.h5: no such file"),
        ("b*.h5", "x", FileNotFoundError, r"b\*.h5: no file matches"),
        (".", "x", IsADirectoryError, "is a folder"),
        ([], "x", ValueError, "list of files is empty"),
        ({"a.h5"}, "x", TypeError, "has no order"),
        (__file__, "x", OSError, "test_hdf5_files.py: not an HDF5 file"),
        ("a.h5", "lables", ValueError, r'a.h5: no dataset "lables". Did you mean "labels"\?'),
        ("a.h5", "z", ValueError, r"has: classes \(2,\) string, labels \(40,\) int64, note"),
        ("a.h5", "x/field", ValueError, 'a.h5: "x" has no field "field"'),
        ("a.h5", ("x", "classes"), ValueError, 'a.h5: .*length.*"x" has 40.*"classes" has 2'),
        ("a.h5", "note", ValueError, 'a.h5: column "note": it is a scalar'),
        ("a.h5", (), TypeError, "`columns` must be"),
    ],
)
def test_bad_input(files, columns, error, message):
    with pytest.raises(error, match=message):
        tfra.HDF5Dataset(files, columns)


def test_bad_options():
    with pytest.raises(ValueError, match=r'column "labels": its shape \(40,\) has no axis 1'):
        tfra.HDF5Dataset("a.h5", ("x", "labels"), axis=1)
    with pytest.raises(ValueError, match="`backend` must be"):
        tfra.HDF5Dataset("a.h5", "x", backend="fast")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"x": VALUES[:, :9]}, r'column "x": .*\(9,\) int32.*a.h5.*\(500,\).*variable_shape=True'),
        ({"x": VALUES.astype("f4")}, r'column "x": .*float32.*a.h5.*int32. Store them alike'),
        ({"x": np.zeros((3, 500), "i4, i4")}, r'column "x": its fields differ .*a.h5'),
        ({"y": VALUES}, 'no dataset "x"'),
    ],
)
def test_files_that_disagree(other, message):
    write("b.h5", **other)
    with pytest.raises(ValueError, match=f"b.h5: {message}"):
        tfra.HDF5Dataset("*.h5", "x")


@both_backends
def test_odd_paths(tmp_path, monkeypatch, backend):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = Path("my [données] 猫")
    (folder / "inner").mkdir(parents=True)
    for name in ("run [1].h5", os.fsdecode(b"caf\xe9.hdf")):
        write(folder / name, x=[7])
    write(folder / "a.h5", x=[7])
    Path("link").symlink_to(folder / "inner")
    folder.chmod(0o555)
    names = [folder / "run [1].h5", f"{folder}/run*", f"~/{folder}/run*", bytes(folder / "*.hdf")]
    data = tfra.HDF5Dataset([*names, "link/../a.h5"], "x", backend=backend)
    monkeypatch.chdir("/")
    assert data[:].numpy().tolist() == [7] * 5


@both_backends
@pytest.mark.parametrize("options", [{}, {"locking": False}, {"swmr": True}])
def test_reading_beside_h5py(backend, options):
    write("b.h5", x={"data": VALUES, "compression": "gzip"})
    with h5py.File("b.h5", **options) as own:
        data = tfra.HDF5Dataset("b.h5", "x", backend=backend)
        assert plain(data[:]) == plain(own["x"][...])
    h5py.File("b.h5", "a").close()  # No lock is left behind.


def test_a_file_that_this_process_is_writing():
    with h5py.File("a.h5", "a"), pytest.raises(OSError, match=r"a.h5: a writer still holds"):
        tfra.HDF5Dataset("a.h5", "x")


@pytest.mark.parametrize("swmr", [False, True])
def test_a_file_that_another_process_is_writing(swmr):
    script = f"""
        import h5py
        file = h5py.File("b.h5", "w", libver="latest")
        file["x"] = [1, 2]
        if {swmr}:
            file.swmr_mode = True
        file.flush()
        print(flush=True)
        import signal, sys
        signal.alarm(60)
        sys.stdin.read()
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(OSError, match=r"b.h5: a writer still holds"):
            tfra.HDF5Dataset("b.h5", "x")


@both_backends
@pytest.mark.parametrize(
    ("options", "offset"),
    [
        ({"compression": "gzip"}, 100),
        ({"fletcher32": True}, 100),
        ({"fletcher32": True}, -1),
        ({"fletcher32": True, "compression": "lzf", "shuffle": True}, 100),
        (hdf5plugin.Zstd(), 0),
    ],
)
def test_a_damaged_chunk_names_its_record_and_spares_the_others(backend, options, offset):
    write("b.h5", x={"data": VALUES, "chunks": (1, 500), **options})
    with h5py.File("b.h5") as file:
        chunk = file["x"].id.get_chunk_info_by_coord((17, 0))
    flip_byte("b.h5", chunk.byte_offset + offset % chunk.size)
    data = tfra.HDF5Dataset(["a.h5", "b.h5"], "x", backend=backend)
    with pytest.raises(tf.errors.OpError, match=r'b.h5: column "x", record 17: '):
        list(data.batch(16))
    assert plain(data[[56, 58]]) == plain(VALUES[[16, 18]])


@both_backends
@pytest.mark.parametrize(
    ("offset", "content"),
    [(9, b"\1"), (4, struct.pack("<Q", 8)), (12, b"\x63"), (0, b"\x09"), (0, b"\0")],
    ids=["far address", "near address", "object", "longer", "no length"],
)
def test_a_bad_heap_reference(backend, offset, content):
    write("b.h5", x=ragged([[1], [2, 3], [4]], "i4"))
    with h5py.File("b.h5") as file:
        second = file["x"].id.get_offset() + 16
    overwrite("b.h5", second + offset, content)
    data = tfra.HDF5Dataset("b.h5", "x", backend=backend)
    with pytest.raises(tf.errors.OpError, match=r'b.h5: column "x", record 1: '):
        data[:]
    assert data[[2, 0]].to_list() == [[4], [1]]


@pytest.mark.parametrize(("size", "cause"), [(0, "empty"), (50, "cut off"), (9000, "cut off")])
def test_a_cut_off_file(size, cause):
    os.truncate("a.h5", size)
    with pytest.raises(OSError, match=f"a.h5: .*{cause}"):
        tfra.HDF5Dataset("a.h5", "x")


@pytest.mark.parametrize("libver", [None, "latest"])
def test_damaged_metadata_is_refused_by_name_or_read_as_h5py_does(libver):
    with h5py.File("good.h5", "w", libver=libver) as file:
        file.create_dataset("g/x", data=VALUES[:6, :4], chunks=(2, 3), compression="gzip")
    content = Path("good.h5").read_bytes()
    used, refused = np.flatnonzero(np.frombuffer(content, "u1")), 0
    for offset in np.random.default_rng(0).choice(used, 60, replace=False):
        path = shutil.copy("good.h5", f"{offset}.h5")
        flip_byte(path, offset)
        try:
            data = opened_quietly(path, "g/x")
            if len(data) > 300 or data.element_spec.shape.num_elements() > 300:
                continue
            got = data._reader.read_plan(Access()).read_tensors(tf.range(len(data), dtype=tf.int64))
        except (OSError, ValueError, tf.errors.OpError) as error:
            assert path in str(error)
            refused += 1
        else:
            with h5py.File(path) as file:
                assert plain(got) == plain(file["g/x"][...]), offset
    assert refused


def replace():
    os.replace(write("new.h5", x=-VALUES, labels=np.arange(40)), "a.h5")


CHANGES = {
    "truncated": lambda: os.truncate("a.h5", 100),
    "rewritten": lambda: write("a.h5", x=-VALUES),
    "edited": lambda: overwrite("a.h5", 5000, bytes(70_000)),
    "replaced": replace,
    "deleted": lambda: os.remove("a.h5"),
}


@both_backends
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_afterwards(backend, change):
    os.utime("a.h5", (0, 0))
    read, unread = (tfra.HDF5Dataset("a.h5", name, backend=backend) for name in ("x", "labels"))
    assert plain(read[:]) == plain(VALUES)
    CHANGES[change]()
    for data in (read, unread):
        with pytest.raises(tf.errors.OpError, match=CHANGED):
            data[:]


@both_backends
def test_making_the_dataset_again_gives_the_new_data(backend):
    alive = []
    for sign in (1, -1):  # Enough chunks that their table goes to the index cache.
        x = {"data": sign * VALUES, "chunks": (1, 4), "shuffle": True}
        os.replace(write("new.h5", x=x), "a.h5")
        alive.append(tfra.HDF5Dataset("a.h5", "x", backend=backend))
        assert alive[-1]._reader.index.stored
        assert plain(alive[-1][:3]) == plain(sign * VALUES[:3])


@pytest.mark.slow
def test_the_guard_catches_our_bus_errors_and_passes_on_the_others():
    ((status, output),) = run_forked("""
        import mmap, os, shutil, signal, tensorflow as tf, tfra

        def survive(before_the_fault):
            data = tfra.HDF5Dataset(shutil.copy("a.h5", "b.h5"), "x")
            data[:]
            before_the_fault()
            os.truncate("b.h5", 0)
            try:
                data[:]
            except tf.errors.OpError as error:
                print("survived" if "b.h5" in error.message else error, flush=True)

        signal.signal(signal.SIGBUS, lambda *_: print("passed on"))
        survive(lambda: signal.raise_signal(signal.SIGBUS))
        survive(lambda: signal.signal(signal.SIGBUS, signal.SIG_DFL))
        with open("a.h5", "r+b") as file:
            foreign = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        print(foreign[-1])
    """)
    assert (output, status) == ("passed on\nsurvived\nsurvived\n", -signal.SIGBUS)


@pytest.mark.slow
def test_20000_files_under_256_descriptors():
    os.mkdir("many")
    for kind, rows in enumerate([[], [1], [2, 3], [4]]):
        write(f"{kind}.h5", x=np.array(rows, "i4"))
    for number in range(20_000):
        os.link(f"{number % 4}.h5", f"many/{number:05}.h5")
    output = printed_by("""
        import gc, os, resource, sys, numpy as np, tfra

        def held():
            links = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
            return sum("/many/" in name for name in [*links, *open("/proc/self/maps")])

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        sys.stderr, sys.stdout.isatty = sys.stdout, lambda: True
        for backend in ("native", "python"):
            data = tfra.HDF5Dataset("many/*.h5", "x", backend=backend)
            values = np.concatenate(list(data.shuffle(seed=0).batch(1000)))
            assert np.bincount(values).tolist() == [0, 5000, 5000, 5000, 5000]
            del data
            gc.collect()
            assert held() == 0, held()
    """)
    assert "Indexing HDF5 files" in output
