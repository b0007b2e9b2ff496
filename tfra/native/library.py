"""Loads the compiled library into TensorFlow, and tells it where the codecs are."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from tfra.common import machine
from tfra.common.messages import warn

PATH = Path(__file__).with_name("libtfra.so")

_INT = ctypes.c_int64
_TEXT = ctypes.c_char_p
_ADDRESS = ctypes.c_void_p
ALLOCATE = ctypes.CFUNCTYPE(_ADDRESS, ctypes.py_object, _INT, _INT)
FILL = ctypes.CFUNCTYPE(ctypes.c_int, _INT, _ADDRESS, _INT, ctypes.c_int, _ADDRESS)
FETCH = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.py_object, _ADDRESS, _INT)
_NUMBERS_IN_ARRAYS_OUT = [_TEXT, _INT, ALLOCATE, ctypes.py_object]
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "tfra_registration_error": (_TEXT, []),
    "tfra_set_library_path": (None, [_TEXT, _TEXT]),
    "tfra_set_cores": (None, [_INT]),
    "tfra_set_cache_budget": (None, [_INT]),
    "tfra_cached_bytes": (_INT, []),
    "tfra_chunks_decoded": (_INT, []),
    "tfra_records_read": (_INT, []),
    "tfra_pin": (None, [_INT]),
    "tfra_unpin": (None, [_INT]),
    "tfra_read": (ctypes.c_uint, [_INT, _ADDRESS, _INT, *_NUMBERS_IN_ARRAYS_OUT]),
    "tfra_read_in_bulk": (
        ctypes.c_uint,
        [_INT, _ADDRESS, _INT, FETCH, ctypes.py_object, *_NUMBERS_IN_ARRAYS_OUT],
    ),
    "tfra_open_store": (ctypes.c_int, [_INT, _TEXT, FILL, _TEXT, _INT]),
    "tfra_close_store": (None, [_INT]),
    "tfra_read_store": (ctypes.c_uint, [_INT, *_NUMBERS_IN_ARRAYS_OUT]),
    "tfra_missing": (ctypes.c_uint, [_INT, *_NUMBERS_IN_ARRAYS_OUT]),
    "tfra_store_capacity": (_INT, [_INT]),
    "tfra_store_write_error": (ctypes.c_int, [_INT]),
    "tfra_limit_store": (None, [_INT, _INT]),
    "tfra_store_bytes": (_INT, [_INT]),
    "tfra_open_shelf": (None, [_INT, _TEXT, _INT, _INT]),
    "tfra_close_shelf": (None, [_INT]),
    "tfra_shelf_bytes": (_INT, [_INT]),
    "tfra_shelf_count": (_INT, [_INT]),
    "tfra_has_image_kernels": (ctypes.c_bool, []),
    "tfra_lock_blocks": (ctypes.c_int, [_INT, _ADDRESS, _INT, ctypes.c_bool, _ADDRESS]),
    "tfra_unlock_blocks": (None, [_ADDRESS]),
    "tfra_seal": (ctypes.c_uint, [_INT, _TEXT, *_NUMBERS_IN_ARRAYS_OUT]),
    "tfra_put": (ctypes.c_int, [_INT, _TEXT, _TEXT, _INT]),
    "tfra_reply": (None, [_ADDRESS, _TEXT, _INT]),
    "tfra_permute": (ctypes.c_bool, [_TEXT, *[_INT] * 4, _ADDRESS]),
    "tfra_decode": (ctypes.c_bool, [_INT, *[_TEXT, _INT] * 3]),
    "tfra_scan_records": (_INT, [_TEXT, *[_INT] * 6, _ADDRESS, _INT, _TEXT, _INT]),
    "tfra_find_rows": (_INT, [_TEXT, _INT, _INT, ctypes.c_bool, _ADDRESS, _ADDRESS]),
    "tfra_is_row": (ctypes.c_bool, [_TEXT, _INT, _INT, ctypes.c_bool]),
}


class Library(NamedTuple):
    ops: ModuleType
    functions: ctypes.CDLL


def load() -> Library | None:
    """The library, or None if there is none that works here."""
    loaded = _load()
    return loaded if isinstance(loaded, Library) else None


def required() -> Library:
    loaded = _load()
    if not isinstance(loaded, Library):
        raise RuntimeError(f"{loaded}.")
    return loaded


def why_missing() -> str | None:
    loaded = _load()
    return None if isinstance(loaded, Library) else loaded


def why_not_built() -> str | None:
    """What can be known about the library without starting TensorFlow."""
    if PATH.exists():
        return None
    if sys.platform != "linux":
        return "tfra's compiled op runs on Linux only"
    return (
        "tfra was installed without its compiled op. To get it, install a C++17 compiler (such as "
        "g++), then install tfra again with pip's --force-reinstall --no-deps --no-cache-dir"
    )


@functools.cache
def load_or_warn() -> Library | None:
    if reason := why_missing():
        warn(f"Reading through the Python backend, which is slower: {reason}.")
    return load()


@functools.cache
def _load() -> Library | str:
    if reason := why_not_built():
        return reason
    import tensorflow as tf

    try:
        library = Library(tf.load_op_library(str(PATH)), ctypes.CDLL(str(PATH)))
    except tf.errors.OpError as error:
        return f"tfra's compiled op does not load ({error.message}). Install tfra from source"
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library.functions, name)
        function.restype = result
        function.argtypes = arguments
    if problem := library.functions.tfra_registration_error():
        return f"tfra's compiled op does not load ({problem.decode()})"
    library.functions.tfra_set_cores(machine.cores())
    for name, path in codec_paths().items():
        library.functions.tfra_set_library_path(name.encode(), os.fsencode(path))
    return library


def codec_paths() -> dict[str, str]:
    """The shared library that exports each codec."""
    import hdf5plugin

    modules = {"deflate": "deflate._deflate", "lzf": "h5py.h5z", "crc32c": "google_crc32c._crc32c"}
    paths = {name: str(importlib.import_module(at).__file__) for name, at in modules.items()}
    plugins = ("zstd", "lz4", "bshuf", "blosc", "blosc2")
    return paths | {name: f"{hdf5plugin.PLUGIN_PATH}/libh5{name}.so" for name in plugins}


def cache_budget() -> int:
    """How many bytes of decoded chunks the process may keep."""
    setting = os.environ.get("TFRA_CACHE_MB", "").strip()
    if not setting:
        return min(2**30, machine.memory() // 4)
    try:
        if 0 <= float(setting) < 2**40:
            return int(float(setting) * 2**20)
    except ValueError:
        pass
    raise ValueError(f"TFRA_CACHE_MB is {setting!r}. Set it to a number of MiB, such as 512.")
