"""Opens an HDF5 file to read, or says in plain words why not."""

from __future__ import annotations

import errno
import os

import h5py
import hdf5plugin  # noqa: F401  (It registers its filters with h5py.)

from tfra.storage.files import DataFile
from tfra.storage.locks import REFUSALS
from tfra.storage.remote.stream import RemoteStream

HDF5_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError, MemoryError)
"""What h5py raises on meeting damage, depending on where it lies."""

_BEING_WRITTEN = "a writer still holds the file, so its rows may be incomplete. Close it first."


def open_data(data: DataFile) -> h5py.File:
    if not data.remote:
        return open_file(data.path, data.name)
    try:
        return h5py.File(RemoteStream(data.remote), "r")
    except HDF5_ERRORS as error:
        if str(error).startswith(data.name):  # A request failed.
            raise
        raise _explained(OSError(str(error)), data) from None


def open_file(path: str, name: str) -> h5py.File:
    try:
        file = _open(path)
    except OSError as error:
        raise _explained(error, DataFile(path, name)) from None
    except HDF5_ERRORS as error:
        raise OSError(f"{name}: the file is damaged ({error}).") from None
    if file.mode != "r":  # This process has it open to write.
        file.close()
        raise OSError(f"{name}: {_BEING_WRITTEN}")
    if h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) == 1:
        return file
    # HDF5 cannot follow a link into a file that is open with other locks, unless by another driver.
    file.close()
    return h5py.File(path, "r", driver="stdio", locking=False)


def _open(path: str) -> h5py.File:
    for locking in (None, False):
        try:
            return h5py.File(path, "r", locking=locking)
        except OSError as error:
            # A handle that the user has open dictates the setting.
            if error.errno not in REFUSALS and "flag values don't match" not in str(error):
                raise
    return h5py.File(path, "r", locking=True)


def _explained(error: OSError, data: DataFile) -> OSError:
    text = str(error)
    name = data.name
    if error.errno == errno.EAGAIN:
        return OSError(f"{name}: {_BEING_WRITTEN}")
    if "already open for write" in text or "SWMR" in text:
        return OSError(f"{name}: {_BEING_WRITTEN} If the writer crashed, `h5clear -s` frees it.")
    if error.errno:
        return type(error)(f"{name}: {os.strerror(error.errno)}.")
    if "signature not found" in text:
        with data.open() as file:
            return OSError(f"{name}: not an HDF5 file.{what_else(file.read(32))}")
    return OSError(f"{name}: the file is cut off or damaged ({text}).")


def what_else(start: bytes) -> str:
    """A sentence on a file that starts so, if its format is known."""
    guesses = {
        b"\x93NUMPY": "It is a .npy file: use tfra.NpyDataset.",
        b"MATLAB 5.0": "It is an older MATLAB file: save it with -v7.3.",
        b"CDF": "It is netCDF-3. Write it again as netCDF-4, with "
        '`xarray.open_dataset(old, decode_cf=False).to_netcdf(new, format="NETCDF4")`.',
        b"version https://git-lfs": "It is a Git LFS pointer: run `git lfs pull`.",
        b"\x1f\x8b": "It is compressed with gzip: unpack it.",
    }
    if not start:
        return " It is empty (0 bytes)."
    return next((f" {guess}" for magic, guess in guesses.items() if start.startswith(magic)), "")
