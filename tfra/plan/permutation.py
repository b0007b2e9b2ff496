"""The shuffle: any position's place in a random order, in constant time and memory.

The order for a (length, key, epoch) is a stored format, version 1, because a backup holds only a
position. It must never change. ops/core/permutation.cc computes the same.

A position is a cell of the smallest square with an even side, at least 4, that holds the length.
A Feistel network permutes the cells, and is applied again while the result lies beyond the length.
An even side lets odd permutations arise, and small squares need more rounds to mix.
"""

from __future__ import annotations

import math

import numpy as np

from tfra.common.scramble import FIRST, SECOND, STEP, scramble
from tfra.common.types import Integers
from tfra.native import library, ops

ORDER_VERSION = 1
MAX_SHUFFLE_LENGTH = 2**62

_32 = np.uint64(32)


def permute(positions: np.ndarray, lengths: Integers, key: int, epochs: Integers) -> np.ndarray:
    function = ops.permute_now if library.load_or_warn() else permute_arrays
    return function(positions, lengths, key, epochs)


def permute_arrays(
    positions: Integers, lengths: Integers, key: Integers, epochs: Integers
) -> np.ndarray:
    positions, lengths, epochs = np.broadcast_arrays(positions, lengths, epochs)
    places = np.empty(len(positions), np.int64)
    order = np.lexsort((epochs, lengths))
    changes = np.flatnonzero(np.diff(epochs[order]) | np.diff(lengths[order])) + 1
    for group in filter(len, np.split(order, changes)):
        length = int(lengths[group[0]])
        epoch = int(epochs[group[0]])
        places[group] = _permute(positions[group].astype(np.uint64), length, int(key), epoch)
    return places


def _permute(values: np.ndarray, length: int, key: int, epoch: int) -> np.ndarray:
    root = max(4, math.isqrt(length - 1) + 1)
    side = np.uint64(root + root % 2)
    seed = scramble(scramble(key) + epoch * STEP)
    rounds = 6 if length > 4096 else 24
    round_keys = [np.uint64(scramble(seed + (i + 1) * STEP)) for i in range(rounds)]

    pending = np.arange(len(values))
    while len(pending):
        left, right = np.divmod(values[pending], side)
        for round_key in round_keys:
            mixed = (right + round_key) * np.uint64(FIRST)
            mixed = (mixed ^ mixed >> _32) * np.uint64(SECOND)
            total = left + ((mixed >> _32) * side >> _32)
            left, right = right, np.minimum(total, total - side)  # total % side
        values[pending] = left * side + right
        pending = pending[values[pending] >= np.uint64(length)]
    return values
