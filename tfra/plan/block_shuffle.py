"""A permutation that draws from only a few blocks of neighbours at a time.

The order is a stored format, version 1, which docs/formats.md defines. In short:

1. The whole blocks of all files are numbered, and what each file has left over comes after them.
2. The blocks are cut into `window` even parts. Each part gives its blocks in a random order, and a
   window takes the next block of every part.
3. A window is cut into lanes, each of which is shuffled, and positions go to the lanes in turn.
   So every second, fourth or eighth position, which is one worker's share, has blocks of its own.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfra.common.lookup import Lookup
from tfra.common.scramble import STEP, wrapped
from tfra.plan.arithmetic import Arithmetic, Request, Vector
from tfra.plan.node import Identity, Node, Transform
from tfra.plan.randomness import Randomness
from tfra.sources.access import Access, Blocks, Pattern

MAX_WINDOW = 1 << 20

_GOLDEN_SECTION = 0.618


@dataclass(frozen=True, eq=False, repr=False)
class BlockShuffle(Transform):
    randomness: Randomness
    size: int
    window: int
    starts: np.ndarray  # of each of the child's files, and of the end

    def identity(self) -> Identity:
        fields = {"seed": self.randomness.seed, "block_size": self.size, "window": self.window}
        runs = np.stack([table.values for table in self._runs])
        return Identity("block_shuffle", fields | {"files": runs})

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        epochs, length = arithmetic.epochs(self.randomness, asked), self.length or 0
        if length <= self.size * self.window:
            return asked.moved(arithmetic.permute(self.randomness, asked.position, length, epochs))
        epochs = epochs * wrapped(STEP)  # which leaves room for an order for each lane and part
        place = self._within_windows(asked.position, epochs, arithmetic)
        slot, whole = place // self.size, length // self.size
        is_whole = arithmetic.where(slot < whole, 1, 0)
        block = self._block_in(slot * is_whole, epochs, arithmetic) * is_whole + whole * (
            1 - is_whole
        )
        numbered = block * self.size + place % self.size
        run = arithmetic.group_of(self._runs[0], numbered)
        return asked.moved(
            numbered - arithmetic.take(self._runs[0], run) + arithmetic.take(self._runs[1], run)
        )

    def _within_windows(self, position: Vector, epochs: Vector, arithmetic: Arithmetic) -> Vector:
        """The last two windows share what is left evenly, so that neither is very small."""
        span, length = self.size * self.window, self.length or 0
        last_but_one = (-(-length // span) - 2) * span
        last = last_but_one + -(-(length - last_but_one) // (2 * self.size)) * self.size
        stage = arithmetic.where(position >= last_but_one, 1, 0) + arithmetic.where(
            position >= last, 1, 0
        )
        start = (position // span * span) * arithmetic.where(stage < 1, 1, 0)
        start += arithmetic.take(Lookup([0, last_but_one, last]), stage)
        records = arithmetic.take(Lookup([span, last - last_but_one, length - last]), stage)

        lanes = 16 if self.window % 16 == 0 and self.window >= 64 else 8
        lane, shortest, longer = (position - start) % lanes, records // lanes, records % lanes
        is_longer = arithmetic.where(lane < longer, 1, 0)
        lane_start = start + lane * shortest + lane * is_longer + longer * (1 - is_longer)
        turn = (position - start) // lanes
        return lane_start + arithmetic.permute(
            self.randomness, turn, shortest + is_longer, epochs + lane_start
        )

    def _block_in(self, slot: Vector, epochs: Vector, arithmetic: Arithmetic) -> Vector:
        turn = slot // self.window
        rounds = (self.length or 0) // self.size // self.window
        entry = slot % self.window + arithmetic.where(turn >= rounds, self.window, 0)
        first, count = (arithmetic.take(table, entry) for table in self._parts)
        return first + arithmetic.permute(self.randomness, turn, count, epochs - 1 - first)

    @cached_property
    def _parts(self) -> list[Lookup]:
        """The first block and the count of each part, and again of those with one block more.

        Their order steps by the golden section, so that any few in a row are spread over the data.
        """
        blocks, parts = (self.length or 0) // self.size, self.window
        steps = itertools.count(round(parts * _GOLDEN_SECTION))
        step = next(candidate for candidate in steps if math.gcd(candidate, parts) == 1)
        cuts = np.array([blocks * n // parts for n in range(parts + 1)])
        order = np.arange(parts) * step % parts
        order = np.concatenate([order, order[np.diff(cuts)[order] > blocks // parts]])
        return [Lookup(cuts[order]), Lookup(np.diff(cuts)[order])]

    @cached_property
    def _runs(self) -> list[Lookup]:
        """Where each run of neighbours starts in the numbering of blocks, and in the child."""
        starts = self.starts
        left_over = np.diff(starts) % self.size
        firsts = np.concatenate([starts[:-1], starts[1:] - left_over])
        sizes = np.concatenate([np.diff(starts) - left_over, left_over])
        return [Lookup((sizes.cumsum() - sizes)[sizes > 0]), Lookup(firsts[sizes > 0])]

    def access_of_children(self, access: Access) -> Access:
        window = self.size * self.window
        own = Pattern.BY_BLOCK if window < (self.length or 0) else Pattern.AT_RANDOM
        return Access(max(access.pattern, own), access.records, math.inf, window, self.size)


def block_shuffle(
    plan: Node, randomness: Randomness, natural: Blocks, size: int | None, window: int | None
) -> Node:
    size = size or natural.rows
    blocks = max(1, -(-(plan.length or 0) // size))
    window = min(window or min(128, max(16, blocks // 20 // 8 * 8)), blocks)
    if window == blocks:  # One window, which needs no tables.
        size, window = max(1, plan.length or 0), 1
    if window > MAX_WINDOW:
        raise ValueError(f"`window` is {window:,}, and the limit is {MAX_WINDOW:,}. Use `shuffle`.")
    return BlockShuffle(plan, randomness, size, window, natural.starts)
