"""What h5py has no public way to ask. tests/compat/test_c_api.py pins each."""

from __future__ import annotations

import ctypes
import functools

import h5py
from h5py._objects import phil as library_lock

_EXTENSIBLE_ARRAY = 4
_DONT_FILTER_PARTIAL_CHUNKS = 2


def leaves_edges_unfiltered(creation: h5py.h5p.PropDCID) -> bool:
    return bool(_ask("H5Pget_chunk_opts", creation.id) & _DONT_FILTER_PARTIAL_CHUNKS)


def has_extensible_index(dataset: h5py.h5d.DatasetID) -> bool:
    return _ask("H5Dget_chunk_index_type", dataset.id) == _EXTENSIBLE_ARRAY


def _ask(function: str, identifier: int) -> int:
    answer = ctypes.c_uint()
    with library_lock:
        if getattr(_libhdf5(), function)(ctypes.c_int64(identifier), ctypes.byref(answer)) < 0:
            raise OSError(f"{function} failed")
    return answer.value


@functools.cache
def _libhdf5() -> ctypes.PyDLL:
    # A look-up in one of h5py's modules goes on into the libhdf5 that it was linked with.
    return ctypes.PyDLL(h5py.h5p.__file__)
