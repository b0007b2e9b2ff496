"""The records of several files, in the order in which tf.data's `interleave` gives them."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfra.common.lookup import Lookup
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.buffer_shuffle import BufferShuffle
from tfra.plan.node import Identity, Node, Transform
from tfra.plan.permutation import permute
from tfra.plan.randomness import Randomness

Locate = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Runs(Transform):
    """A run of the child's positions from each file, as `skip` and `take` within it leave."""

    firsts: Lookup  # in the child
    starts: Lookup  # of each run here, and of the end
    step: int = 1

    @cached_property
    def length(self) -> int:
        return int(self.starts.values[-1])

    def identity(self) -> Identity:
        fields = {"firsts": self.firsts.values, "starts": self.starts.values, "step": self.step}
        return Identity("runs", fields)

    def locate(self, asked: Request, xp: Arithmetic) -> Request:
        run = xp.group_of(self.starts, asked.position)
        within = asked.position - xp.take(self.starts, run)
        return asked.moved(xp.take(self.firsts, run) + within * self.step)


@dataclass(frozen=True, eq=False, repr=False)
class Interleave(Transform):
    """The child has the files end to end. `cycle` of them take turns to give `block` records."""

    starts: np.ndarray  # of each file, and of the end
    cycle: int
    block: int
    randomness: Randomness | None  # orders the files
    buffers: tuple[BufferShuffle, ...] = ()  # or tf.data's shuffles do, of which the last is first

    @property
    def random(self) -> tuple[Randomness, ...]:
        return (*super().random, *(shuffle.randomness for shuffle in self.buffers))

    def identity(self) -> Identity:
        fields: dict[str, Any] = {
            "cycle_length": self.cycle,
            "block_length": self.block,
            "files": self.starts,
        }
        if self.randomness:
            fields["seed"] = self.randomness.seed
        if self.buffers:
            fields["buffers"] = [shuffle.identity().fields for shuffle in self.buffers]
            fields["seeds"] = [buffer.pop("seed") for buffer in fields["buffers"]]
        return Identity("interleave", fields)

    def locate(self, asked: Request, xp: Arithmetic) -> Request:
        return asked.moved(xp.by_epoch(self._order, self.random, asked))

    def _order(self, *states: tuple[int, int]) -> Locate:
        is_split = tuple(bool(shuffle.randomness.split) for shuffle in self.buffers)
        return self._schedules(states, is_split)

    @cached_property
    def _schedules(self) -> Callable[..., Locate]:
        starts, cycle, block, buffers = self.starts, self.cycle, self.block, self.buffers

        @functools.lru_cache(maxsize=4)
        def schedule(states: tuple[tuple[int, int], ...], _is_split: tuple[bool, ...]) -> Locate:
            files = np.arange(len(starts) - 1)
            if buffers:
                for shuffle, state in zip(buffers, states, strict=True):
                    files = shuffle.places(*state, files)
            elif states:
                files = permute(files, len(files), *states[0])
            return _schedule(starts[files], np.diff(starts)[files], cycle, block)

        return schedule


def interleave(
    plan: Node,
    starts: np.ndarray,
    cycle: int,
    block: int,
    randomness: Randomness | None = None,
    buffers: tuple[BufferShuffle, ...] = (),
) -> Node:
    if len(starts) <= 2 or not plan.length:
        cycle = 1
    if cycle == 1 and not (randomness or buffers):
        return plan
    return Interleave(plan, starts, min(cycle, len(starts) - 1), block, randomness, buffers)


def _schedule(firsts: np.ndarray, lengths: np.ndarray, cycle: int, block: int) -> Locate:
    """In each round every open file has a turn. A file ends with its first turn that is not full,
    even an empty one, and the next file takes its slot from the following round on.

    Rounds in which no file opens or ends are alike, so the tables have a row for each stretch of
    such rounds, and a column for each slot.
    """
    free = [(0, slot) for slot in range(cycle)]
    opens, slots = np.empty_like(lengths), np.empty_like(lengths)
    for file, turns in enumerate((lengths // block + 1).tolist()):
        opens[file], slots[file] = free[0]
        heapq.heapreplace(free, (free[0][0] + turns, free[0][1]))
    last_rounds = opens + lengths // block
    rounds = np.unique(np.concatenate([opens, last_rounds, last_rounds + 1]))
    files = np.zeros((len(rounds), cycle), np.int64)
    files[rounds.searchsorted(opens), slots] = np.arange(len(lengths))
    files = np.maximum.accumulate(files)[:-1]
    given = (rounds[:-1, None] - opens[files]) * block  # before the stretch
    sizes = np.clip(lengths[files] - given, 0, block)
    widths = sizes.sum(axis=1)  # of a round
    stretch_starts = np.concatenate([[0], (widths * np.diff(rounds)).cumsum()])
    turn_starts = sizes.cumsum() - sizes.ravel()
    first_records = (firsts[files] + given).ravel()

    def locate(positions: np.ndarray) -> np.ndarray:
        stretch = stretch_starts.searchsorted(positions, "right") - 1
        round_, within = np.divmod(positions - stretch_starts[stretch], widths[stretch])
        within += turn_starts[stretch * cycle]
        turn = turn_starts.searchsorted(within, "right") - 1
        return first_records[turn] + round_ * block + within - turn_starts[turn]

    return locate
