"""What h5py reads, in a form that tfra's tensors can be compared with."""

import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf

import tfra

both_backends = pytest.mark.parametrize("backend", ["native", "python"])


def write(path, **datasets):
    """A dict as a value gives the arguments of `create_dataset`."""
    with h5py.File(path, "w") as file:
        for name, value in datasets.items():
            file.create_dataset(name, **(value if isinstance(value, dict) else {"data": value}))
    return path


def ragged(rows, dtype):
    """A variable-length column."""
    column = np.empty(len(rows), h5py.vlen_dtype(np.dtype(dtype)))
    for at, row in enumerate(rows):
        column[at] = np.array(row, dtype)
    return column


def overwrite(path, offset, content):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(content)


def flip_byte(path, offset):
    overwrite(path, offset, bytes([Path(path).read_bytes()[offset] ^ 0xFF]))


def plain(value):
    """Plain Python that is equal only for the same types, shapes and bits."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, tf.RaggedTensor):
        return [plain(row) for row in value]
    if isinstance(value, (bytes, str)):
        return tf.compat.as_bytes(value)
    if isinstance(value, np.void) and not value.dtype.names:
        return value.tobytes()
    array = np.asarray(value)
    if array.dtype.names:
        return {name: plain(array[name]) for name in array.dtype.names}
    if array.dtype.kind in "OSUV":
        return [plain(item) for item in array] if array.ndim else plain(array[()])
    return array.dtype.name, array.shape, array.astype(array.dtype.newbyteorder("=")).tobytes()


def shuffled(length, most=300):
    """Some records in a random order, with a repeat."""
    order = np.random.default_rng(length).permutation(length)[:most]
    return np.concatenate([order, order[:1]])


def opened_quietly(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return tfra.HDF5Dataset(*arguments, **options)


def assert_like_h5py(path, names, backends=("native", "python"), axis=0, most=300, zeros=()):
    """`zeros` names the datasets whose unwritten rows are meant."""
    names = (names,) if isinstance(names, str) else tuple(names)
    with h5py.File(path) as file:
        wholes = [np.moveaxis(file[name][...], axis % file[name].ndim, 0) for name in names]
    order = shuffled(len(wholes[0]), most)
    defaults = {name: 0 for name in names if name in zeros}
    for backend in backends:
        data = opened_quietly(
            path, names, axis=axis, backend=backend, decode=False, defaults=defaults
        )
        assert len(data) == len(wholes[0])
        for name, stack, whole in zip(names, data[order], wholes, strict=True):
            same = plain(stack) == plain(whole[order])  # pytest's diff of these takes minutes
            assert same, f"{name} on {backend}: {stack}, but h5py reads {whole[order]}"
