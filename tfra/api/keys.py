"""`keys()`, which names each element, and `select` by those names."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
import tensorflow as tf

from tfra.api.origins import Key, Origins, group_at
from tfra.plan.batch import Group
from tfra.plan.epochs import reorders_by_epoch
from tfra.plan.node import Node, require_index_level, walk

_KEYS_AT_ONCE = 4096
_NAME = (str, bytes, os.PathLike)


class Keys(Sequence[Key]):
    """Each record's file, and its row or name. They are made as they are asked for."""

    def __init__(self, plan: Node) -> None:
        require_index_level(plan, "`keys`")
        if any(isinstance(node, Group) for node in walk(plan)):
            raise TypeError(
                "A batch or a window has several records. Call `keys` before that step, or after "
                "`unbatch()`."
            )
        if reorders_by_epoch(plan):
            raise ValueError(
                "This dataset's order changes with every epoch, so its keys would not be those of "
                "the next pass. Fix the order with `data = data.at_epoch(0)`, and take both the "
                "keys and the elements from that. Or call `keys` before `shuffle`."
            )
        if plan.length is None:
            raise TypeError(
                "The dataset is endless. Call `keys` before `repeat()`, or after `take`."
            )
        self._records = Origins(plan)
        self._length = plan.length

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, at: int) -> Key: ...
    @overload
    def __getitem__(self, at: slice) -> list[Key]: ...
    def __getitem__(self, at: int | slice) -> Key | list[Key]:
        wanted = range(len(self))[at]
        records = self._records
        positions = np.array(wanted, np.int64, ndmin=1)
        keys = records.keys_of(records.at(positions))
        if records.has_patches:
            keys = list(map(operator.add, keys, records.corners_at(positions)))
        return keys if isinstance(wanted, range) else keys[0]

    def __iter__(self) -> Iterator[Key]:
        for start in range(0, len(self), _KEYS_AT_ONCE):
            yield from self[start : start + _KEYS_AT_ONCE]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Sequence)
            and len(self) == len(other)
            and all(map(operator.eq, self, other))
        )

    def __repr__(self) -> str:
        return f"<{len(self)} keys, from {self[:3]}>"


def are_keys(given: Any) -> bool:
    """By its first entry, which is then a name or starts with one."""
    is_listed = isinstance(given, Sequence) or (not tf.is_tensor(given) and np.ndim(given))
    if not is_listed:
        return False
    first = next(iter(given), None)
    if isinstance(first, (tuple, list, np.ndarray)) and len(first):
        first = first[0]
    return isinstance(first, _NAME)


def positions_of(plan: Node, keys: Iterable[Any]) -> np.ndarray:
    """A bare name stands for all the records of the `*` matches, or of the file, that it names."""
    finder = _Finder(plan)
    found = [np.empty(0, np.int64)]
    for key in keys:
        if isinstance(key, _NAME):
            found += finder.all_named(key)
        else:
            found.append(finder.first_with(key))
    return np.concatenate(found)


_Range = tuple[int, int]  # of records, as `Origins` numbers them


class _Finder:
    def __init__(self, plan: Node) -> None:
        self._plan = plan
        self._origins = Origins(plan)
        self._ranges = _ranges_by_name(self._origins)
        records = np.concatenate([np.empty(0, np.int64), *self._origins.in_pieces()])
        self._positions = records.argsort(kind="stable")
        self._records = records[self._positions]

    def all_named(self, name: str | bytes | os.PathLike[str]) -> list[np.ndarray]:
        found = [self._within(records) for records in self._ranges.get(os.fsdecode(name), [])]
        if not any(map(len, found)):
            raise self._no_record(name)
        return found

    def first_with(self, key: Key) -> np.ndarray:
        """A vector with the first position of that record, or of that patch of it."""
        found = []
        firsts = []
        for records in self._ranges_of(key):
            positions = self._with_corners(self._within(records), key[2:])
            if len(positions):
                found.append(positions)
                firsts.append(records[0])
        if not found:
            raise self._no_record(key)
        if len(set(self._origins.sources_of(np.array(firsts)))) > 1:
            raise ValueError(
                f"Several of this dataset's sources have a record {key!r}. Select by position, or "
                "before you join them."
            )
        return found[0][:1]

    def _ranges_of(self, key: Key) -> list[_Range]:
        """Its second part is a row, the name of a match, or both, as in "p7/12"."""
        file = os.fsdecode(key[0])
        if not isinstance(key[1], (str, bytes)):
            return self._row_of(file, key[1])
        name = os.fsdecode(key[1])
        if (file, name) in self._ranges:
            return self._ranges[file, name]
        group, _, row = name.rpartition("/")
        if not row.isdecimal():
            return []
        return self._row_of((file, group) if group else file, int(row))

    def _row_of(self, holder: Hashable, row: int) -> list[_Range]:
        ranges = self._ranges.get(holder, [])
        return [(start + row, start + row + 1) for start, stop in ranges if 0 <= row < stop - start]

    def _within(self, records: _Range) -> np.ndarray:
        start, stop = self._records.searchsorted(records)
        return self._positions[start:stop]

    def _with_corners(self, positions: np.ndarray, corners: Sequence[Sequence[int]]) -> np.ndarray:
        if not self._origins.has_patches:
            return positions
        wanted = tuple(map(tuple, corners))
        return positions[[own == wanted for own in self._origins.corners_at(positions)]]

    def _no_record(self, key: object) -> KeyError:
        if self._origins.has_patches:
            example = Keys(self._plan)[:1]
        else:
            example = self._origins.keys_of(self._records[:1])
        return KeyError(f"The dataset has no record {key!r}. Its keys are like {example}.")


def _ranges_by_name(origins: Origins) -> dict[Hashable, list[_Range]]:
    """By the name of a file, by that of a `*` match, and by the pair of both."""
    ranges: dict[Hashable, list[_Range]] = {}
    for file, records in zip(origins.files, itertools.pairwise(origins.file_starts), strict=False):
        ranges.setdefault(file, []).append(records)
    files = group_at(origins.file_starts, origins.group_starts[:-1])
    groups = zip(origins.group_names, files, itertools.pairwise(origins.group_starts), strict=False)
    for name, number, records in groups:
        if name:
            ranges.setdefault(name, []).append(records)
            ranges.setdefault((origins.files[number], name), []).append(records)
    return ranges
