"""Tries each of the op's filters on a known chunk before it is trusted with a user's.

They are functions inside other packages' libraries, which a new version may drop or change.
"""

from __future__ import annotations

import functools
import io

import h5py
import hdf5plugin
import numpy as np

from tfra.native import ops

_OPTIONS = {1: {"compression": "gzip"}, 32000: {"compression": "lzf"}} | {
    plugin.filter_id: plugin
    for plugin in (
        hdf5plugin.Bitshuffle(),
        hdf5plugin.Blosc(),
        hdf5plugin.Blosc2(),
        hdf5plugin.LZ4(),
        hdf5plugin.Zstd(),
    )
}


@functools.cache
def filter_works(filter_id: int) -> bool:
    if filter_id not in _OPTIONS:
        return True  # It needs no library.
    known = np.arange(1024, dtype="<i4").reshape(32, 32) // 7
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset(
            "known", data=known, chunks=known.shape, **_OPTIONS[filter_id]
        )
        _, stored = dataset.id.read_direct_chunk((0, 0))
        values = dataset.id.get_create_plist().get_filter(0)[2]
    return ops.decoded(filter_id, values, stored, known.nbytes) == known.tobytes()
