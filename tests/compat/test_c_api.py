"""What the op assumes of TensorFlow's C API, and the indexer of h5py's private parts."""

import ctypes
import subprocess
from pathlib import Path

import h5py
import tensorflow as tf

from tfra.compat import h5py_private

CHECK = Path(__file__).parents[2] / "ops" / "checks" / "c_api_check.cc"


def test_our_declarations_match_tensorflows_headers(tmp_path):
    program = tmp_path / "check"
    command = ["g++", "-std=c++17", "-isystem", tf.sysconfig.get_include(), CHECK, "-o", program]
    built = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert built.returncode == 0, built.stderr
    subprocess.run(program, check=True, timeout=20)


def test_the_private_lock_is_the_one_that_h5py_takes():
    assert h5py_private.library_lock is h5py._hl.base.phil


def test_the_getter_of_chunk_options():
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_chunk((2,))
    assert not h5py_private.leaves_edges_unfiltered(creation)
    assert h5py_private._libhdf5().H5Pset_chunk_opts(ctypes.c_int64(creation.id), 2) == 0
    assert h5py_private.leaves_edges_unfiltered(creation)


def test_the_getter_of_the_chunk_index(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        for limits in [(4, 4), (4, None), (None, None)]:
            dataset = file.create_dataset(None, (4, 4), "i4", chunks=(2, 2), maxshape=limits)
            assert h5py_private.has_extensible_index(dataset.id) == (limits.count(None) == 1)
