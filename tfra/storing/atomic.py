"""Make a file appear whole or not at all."""

from __future__ import annotations

import glob
import math
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np

from tfra.storage.durable import reporting_no_room, sync
from tfra.storage.locks import NoLocksError, locked
from tfra.storage.remote.urls import is_url

FORMAT_VERSION = 1
_HEAP_SLACK_BYTES = 128 << 10
_OPEN_DESCRIPTORS: set[int] = set()

PathName = str | bytes | os.PathLike


def output_path(path: PathName) -> Path:
    """The file to write. Links are followed, so that a link to a larger disk keeps its purpose."""
    name = os.fsdecode(path)
    if is_url(name):
        raise ValueError(f"{name}: tfra writes only local files. Write one, then upload it.")
    if os.path.isdir(name):
        raise IsADirectoryError(f"{name} is a folder. Give the name of a file, such as data.h5.")
    return Path(name).resolve()


def beside(path: Path, suffix: str) -> Path:
    """A hidden neighbour of `path`, which a glob of data files does not match."""
    return path.with_name(f".{path.name}.{suffix}")


def scratch_beside(path: Path) -> Path:
    """A fresh name. If a killed process leaves the file behind, the next writer removes it."""
    return beside(path, f"{uuid.uuid4().hex}.partial")


@contextmanager
def new_hdf5_file(path: Path, overwrite: bool) -> Iterator[h5py.File]:
    """Yield an empty file, which takes the name `path` if the block ends without an error."""
    with _only_writer(path) as is_alone:
        refuse_to_overwrite(path, overwrite)
        partials = path.parent.glob(f".{glob.escape(path.name)}.{'?' * 32}.partial")
        if is_alone:
            for abandoned in partials:
                abandoned.unlink()
        partial = scratch_beside(path)
        writer = os.getpid()
        try:
            with reporting_no_room(path), created_hdf5_file(partial) as file:
                yield file
                file.attrs["tfra_format_version"] = FORMAT_VERSION
            sync(partial)
            refuse_to_overwrite(path, overwrite)
            partial.replace(path)
            sync(path.parent)
        finally:
            if os.getpid() == writer:
                partial.unlink(missing_ok=True)


@contextmanager
def created_hdf5_file(path: Path) -> Iterator[h5py.File]:
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_V110, h5py.h5f.LIBVER_V110)  # Fast to append to.
    access.set_file_locking(False, True)  # Nobody else knows the name.
    # What libhdf5 buffers, it writes when a dataset is collected. If the disk is full by then,
    # the error is lost and the process crashes at exit.
    access.set_cache(0, 0, 0, 0)
    access.set_sieve_buf_size(0)
    file = h5py.File(h5py.h5f.create(os.fsencode(path), h5py.h5f.ACC_EXCL, fapl=access))
    descriptor = file.id.get_vfd_handle()
    _OPEN_DESCRIPTORS.add(descriptor)
    try:
        yield file
    except BaseException:
        with suppress(Exception):  # On a full disk, closing fails too and would hide the cause.
            file.close()
        raise
    finally:
        _OPEN_DESCRIPTORS.remove(descriptor)
    file.close()


@contextmanager
def room_for(values: np.ndarray, dataset: h5py.Dataset) -> Iterator[None]:
    """libhdf5 crashes if room runs out as it writes variable-length values, so claim it first."""
    if not values.dtype.hasobject:
        yield
        return
    file = dataset.file.id
    descriptor = file.get_vfd_handle()
    chunk_bytes = 16 * math.prod(dataset.chunks or ())
    start = min(file.get_filesize(), os.fstat(descriptor).st_size)
    stop = file.get_filesize() + 2 * (_heap_bytes(values) + chunk_bytes) + _HEAP_SLACK_BYTES
    os.ftruncate(descriptor, stop)
    if sys.platform == "linux":
        os.posix_fallocate(descriptor, start, stop - start)
    yield
    os.ftruncate(descriptor, file.get_filesize())


def _heap_bytes(value: object) -> int:
    """At most, with each value's reference and header."""
    if not isinstance(value, np.ndarray):
        return 48 + sys.getsizeof(value)
    if value.dtype.names:
        return sum(_heap_bytes(value[name]) for name in value.dtype.names)
    return 48 + (sum(map(_heap_bytes, value.flat)) if value.dtype.hasobject else value.nbytes)


def _disown_files() -> None:
    """Or a forked child's libhdf5 would write its stale buffers into the parent's file."""
    for descriptor in _OPEN_DESCRIPTORS:
        with tempfile.TemporaryFile() as nowhere:
            os.dup2(nowhere.fileno(), descriptor)


os.register_at_fork(after_in_child=_disown_files)


def refuse_to_overwrite(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Pass overwrite=True to replace it.")


@contextmanager
def _only_writer(path: Path) -> Iterator[bool]:
    """Yields whether that is certain. If not, each still writes a whole file of its own."""
    with ExitStack() as stack:
        is_certain = True
        try:
            stack.enter_context(locked(beside(path, "lock"), wait=False))
        except NoLocksError:
            is_certain = False
        except BlockingIOError:
            raise OSError(
                f"{path}: another writer is writing this file. Give each producer a part of its "
                "own, and read the parts with a glob."
            ) from None
        yield is_certain
