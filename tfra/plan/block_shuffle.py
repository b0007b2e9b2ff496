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
from tfra.common.rounding import divided_up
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
        epochs = arithmetic.epochs(self.randomness, asked)
        length = self.length or 0
        if length <= self.size * self.window:
            return asked.moved(arithmetic.permute(self.randomness, asked.position, length, epochs))

        epochs = epochs * wrapped(STEP)  # which leaves room for an order for each lane and part
        place = self._within_windows(asked.position, epochs, arithmetic)

        # What is left after the whole blocks stays at the end.
        slot = place // self.size
        whole_blocks = length // self.size
        is_whole = arithmetic.where(slot < whole_blocks, 1, 0)
        drawn = self._block_in(slot * is_whole, epochs, arithmetic)
        block = drawn * is_whole + whole_blocks * (1 - is_whole)
        return asked.moved(self._in_the_child(block * self.size + place % self.size, arithmetic))

    def _in_the_child(self, numbered: Vector, arithmetic: Arithmetic) -> Vector:
        """From the numbering in which the whole blocks of all files come first."""
        numbered_starts, starts_in_child = self._runs
        run = arithmetic.group_of(numbered_starts, numbered)
        within = numbered - arithmetic.take(numbered_starts, run)
        return within + arithmetic.take(starts_in_child, run)

    def _within_windows(self, position: Vector, epochs: Vector, arithmetic: Arithmetic) -> Vector:
        start, records = self._window_at(position, arithmetic)
        lanes = 16 if self.window % 16 == 0 and self.window >= 64 else 8
        lane = (position - start) % lanes
        turn = (position - start) // lanes

        # The first lanes have one record more than the others.
        shortest = records // lanes
        longer_lanes = records % lanes
        is_longer = arithmetic.where(lane < longer_lanes, 1, 0)
        lane_start = start + lane * shortest + lane * is_longer + longer_lanes * (1 - is_longer)
        within = arithmetic.permute(
            self.randomness, turn, shortest + is_longer, epochs + lane_start
        )
        return lane_start + within

    def _window_at(self, position: Vector, arithmetic: Arithmetic) -> tuple[Vector, Vector]:
        """Its start and its length. The last two share what is left, so that neither is tiny."""
        span = self.size * self.window
        length = self.length or 0
        last_but_one = (divided_up(length, span) - 2) * span
        last = last_but_one + divided_up(length - last_but_one, 2 * self.size) * self.size

        stage = arithmetic.where(position >= last_but_one, 1, 0)
        stage += arithmetic.where(position >= last, 1, 0)
        start = (position // span * span) * arithmetic.where(stage < 1, 1, 0)
        start += arithmetic.take(Lookup([0, last_but_one, last]), stage)
        return start, arithmetic.take(Lookup([span, last - last_but_one, length - last]), stage)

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
        blocks = (self.length or 0) // self.size
        parts = self.window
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
    blocks = max(1, divided_up(plan.length or 0, size))
    if window is None:  # A twentieth of the blocks, as a multiple of the lanes.
        window = min(128, max(16, blocks // 20 // 8 * 8))
    window = min(window, blocks)
    if window == blocks:  # One window, which needs no tables.
        size = max(1, plan.length or 0)
        window = 1
    if window > MAX_WINDOW:
        raise ValueError(f"`window` is {window:,}, and the limit is {MAX_WINDOW:,}. Use `shuffle`.")
    return BlockShuffle(plan, randomness, size, window, natural.starts)
