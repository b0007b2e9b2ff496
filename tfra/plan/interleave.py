"""The records of several files, in the order in which tf.data's `interleave` gives them."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tfra.common.lookup import Lookup
from tfra.common.rounding import divided_up
from tfra.plan.arithmetic import Arithmetic, Locate, Request
from tfra.plan.buffer_shuffle import BufferShuffle
from tfra.plan.node import Identity, Node, Transform
from tfra.plan.permutation import permute
from tfra.plan.randomness import Randomness
from tfra.sources.access import Access, Blocks

_MOST_COLUMNS = 32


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

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        run = arithmetic.group_of(self.starts, asked.position)
        within = asked.position - arithmetic.take(self.starts, run)
        return asked.moved(arithmetic.take(self.firsts, run) + within * self.step)

    def blocks_from(self, below: list[Blocks]) -> Blocks:
        return Blocks(self.starts.values, max(1, below[0].rows // self.step))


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

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return asked.moved(arithmetic.by_epoch(self._order, self.random, asked))

    def _order(self, *states: tuple[int, int]) -> Locate:
        is_split = tuple(bool(shuffle.randomness.split) for shuffle in self.buffers)
        return self._schedules(states, is_split)

    @cached_property
    def _schedules(self) -> Callable[..., Locate]:
        starts = self.starts
        cycle = self.cycle
        block = self.block
        buffers = self.buffers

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

    def access_of_children(self, access: Access) -> Access:
        return access  # Each file is read in order.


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

    A table of rounds by slots would grow with the square of the files. So a position is followed
    to a team of slots, which has a table of its own, and only then to a slot.
    """
    free = [(0, slot) for slot in range(cycle)]
    opens = np.empty_like(lengths)
    slots = np.empty_like(lengths)
    for file, turns in enumerate((lengths // block + 1).tolist()):
        opens[file], slots[file] = free[0]
        heapq.heapreplace(free, (free[0][0] + turns, free[0][1]))
    files = _Files(firsts, lengths, opens, slots)
    return _Team(files.at(slots.argsort(kind="stable")), block).locate


class _Files(NamedTuple):
    firsts: np.ndarray  # in the child
    lengths: np.ndarray
    opens: np.ndarray  # the round of each one's first turn
    slots: np.ndarray

    def at(self, which: np.ndarray | slice) -> _Files:
        return _Files(*(field[which] for field in self))


class _Team:
    """The files of some neighbouring slots, sorted by slot.

    Rounds in which no file opens or ends are alike, so its tables have a row for each stretch of
    such rounds. They have a column for each slot or, if those are many, for each smaller team.
    """

    def __init__(self, files: _Files, block: int) -> None:
        firsts, lengths, opens, slots = files
        self._firsts = firsts
        last_rounds = opens + lengths // block
        self._rounds = np.unique(np.concatenate([[0], opens, last_rounds, last_rounds + 1]))
        slots_a_column = divided_up(slots[-1] - slots[0] + 1, _MOST_COLUMNS)
        columns = (slots - slots[0]) // slots_a_column
        self._columns = int(columns[-1]) + 1
        sizes = np.zeros((len(self._rounds), self._columns), np.int64)
        rests = lengths % block
        for at, change in ((opens, block), (last_rounds, rests - block), (last_rounds + 1, -rests)):
            np.add.at(sizes, (self._rounds.searchsorted(at), columns), change)
        self._sizes = sizes = sizes.cumsum(axis=0)[:-1]  # of a column's turns in one round
        in_stretch = sizes * np.diff(self._rounds)[:, None]
        self._given = in_stretch.cumsum(axis=0) - in_stretch  # by a column, before the stretch
        self._stretch_starts = self._given.sum(axis=1)
        self._widths = sizes.sum(axis=1)  # of a round
        self._turn_starts = sizes.cumsum() - sizes.ravel()
        self._file_starts = lengths.cumsum() - lengths  # with the slots end to end
        bounds = columns.searchsorted(np.arange(self._columns + 1))
        self._column_starts = self._file_starts[bounds[:-1]]
        self._teams = []
        if slots_a_column > 1:
            spans = itertools.starmap(slice, itertools.pairwise(bounds))
            self._teams = [_Team(files.at(span), block) for span in spans]

    def locate(self, positions: np.ndarray) -> np.ndarray:
        stretch = self._stretch_starts.searchsorted(positions, "right") - 1
        round_, within = np.divmod(positions - self._stretch_starts[stretch], self._widths[stretch])
        within += self._turn_starts[stretch * self._columns]
        turn = self._turn_starts.searchsorted(within, "right") - 1
        within -= self._turn_starts[turn]
        own = self._given.ravel()[turn] + round_ * self._sizes.ravel()[turn] + within
        columns = turn % self._columns
        if not self._teams:
            own += self._column_starts[columns]
            files = self._file_starts.searchsorted(own, "right") - 1
            return self._firsts[files] + own - self._file_starts[files]
        for column in np.unique(columns):
            which = columns == column
            own[which] = self._teams[column].locate(own[which])
        return own
