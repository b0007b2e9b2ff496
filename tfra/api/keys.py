"""Which stored record stands at each position, and what it is called."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
import tensorflow as tf

from tfra.execute.routes import route
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import Group, records_an_element
from tfra.plan.classes import PIECE
from tfra.plan.epochs import is_filled, reorders_by_epoch
from tfra.plan.node import Choice, Node, require_index_level, walk
from tfra.plan.patches import Patches
from tfra.plan.source import Source, sources_in
from tfra.sources.reader import Names, objects

Key = tuple[Any, ...]  # a file; a row or a name; and a corner for each `patches`

_KEYS_AT_ONCE = 4096
_NAME = (str, bytes, os.PathLike)


class Origins:
    """The records of a plan's sources, numbered end to end."""

    def __init__(self, plan: Node) -> None:
        if any(map(is_filled, walk(plan))):
            raise TypeError(
                "The elements of a cached stream belong to no file. To tell them apart, number "
                "them with `enumerate` before that step."
            )
        self._plan, self._sources = plan, sources_in(plan)
        self.names: list[Names] = [source.reader.names() for source in self._sources]
        self._firsts = np.cumsum([0, *(source.length for source in self._sources)])
        self.has_patches = any(isinstance(node, Patches) for node in walk(plan))
        self.files = [file for names in self.names for file in names.files]
        self.file_starts = self._joined([names.starts for names in self.names])

    @functools.cached_property
    def group_starts(self) -> np.ndarray:
        """Of each `*` match or, where there is no `*`, of each file."""
        return self._joined(list(map(_group_starts, self.names)))

    @functools.cached_property
    def group_names(self) -> list[str]:
        return [
            os.fsdecode(names.groups[n]) if len(names.groups) else ""
            for names in self.names
            for n in range(len(_group_starts(names)) - 1)
        ]

    def _joined(self, starts: list[np.ndarray]) -> np.ndarray:
        shifted = (own[:-1] + first for own, first in zip(starts, self._firsts, strict=False))
        return np.concatenate([*shifted, self._firsts[-1:]])

    def at(self, positions: np.ndarray, corners: bool = False) -> np.ndarray:
        """Of a batch or a window, the first. Of a `zip`, that of the first input with files.

        With `corners`, in place of each record a tuple: a corner for each `patches` on the way.
        """
        if not len(positions):
            return positions
        firsts = dict(zip(self._sources, self._firsts, strict=False))
        parents_first = route(self._plan, Request.at(positions), Arithmetic(peeking=True), True)
        for routed in reversed(parents_first):
            node, given = routed.node, [child.rows[own] for child, own in routed.below]
            if corners and isinstance(node, Source):
                routed.rows = objects([()] * routed.count)
            elif corners and isinstance(node, Patches):
                own = node.corners(routed.asked, routed.arithmetic).tolist()
                routed.rows = given[0] + objects([(tuple(corner),) for corner in own])
            elif isinstance(node, Source):
                routed.rows = firsts[node] + node.rows_at(routed.asked.position, routed.arithmetic)
            elif isinstance(node, Group):
                routed.rows = given[0][routed.shares.cumsum() - routed.shares]
            elif isinstance(node, Choice):
                routed.rows = np.concatenate(given)[
                    np.concatenate(routed.shares or [[0]]).argsort()
                ]
            else:
                routed.rows = given[_most_telling(node)]
        return parents_first[0].rows

    def in_pieces(self) -> Iterator[np.ndarray]:
        length, step = self._plan.length or 0, max(1, PIECE // records_an_element(self._plan))
        return (self.at(np.arange(a, min(length, a + step))) for a in range(0, length, step))

    def numbers_of(self, unit: str) -> Iterator[np.ndarray]:
        """In pieces, each element's file or group."""
        if unit not in ("file", "group"):
            raise ValueError(f'Expected "file", "group" or labels, but got {unit!r}.')
        starts = self.file_starts if unit == "file" else self.group_starts
        return (group_at(starts, piece) for piece in self.in_pieces())

    def sources_of(self, records: np.ndarray) -> np.ndarray:
        return group_at(self._firsts, records)

    def keys_of(self, records: np.ndarray) -> list[Key]:
        sources, files = self.sources_of(records), group_at(self.file_starts, records)
        rows, within = records - self.file_starts[files], records - self._firsts[sources]

        def key(source: int, file: int, row: int, index: int) -> Key:
            _, _, groups, starts = self.names[source]
            if not len(groups):
                return self.files[file], row
            if starts is None:
                return self.files[file], os.fsdecode(groups[index])
            group = int(starts.searchsorted(index, "right")) - 1
            return self.files[file], f"{os.fsdecode(groups[group])}/{index - starts[group]}"

        return list(map(key, *(array.tolist() for array in (sources, files, rows, within))))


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
        self._records, self._length = Origins(plan), plan.length

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, at: int) -> Key: ...
    @overload
    def __getitem__(self, at: slice) -> list[Key]: ...
    def __getitem__(self, at: int | slice) -> Any:
        wanted = range(len(self))[at]
        records, positions = self._records, np.array(wanted, np.int64, ndmin=1)
        keys = records.keys_of(records.at(positions))
        if records.has_patches:
            keys = list(map(operator.add, keys, records.at(positions, corners=True)))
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
    is_listed = isinstance(given, Sequence) or (not tf.is_tensor(given) and np.ndim(given))
    first = next(iter(given), None) if is_listed else None
    is_pair = isinstance(first, (tuple, list, np.ndarray)) and len(first)
    return isinstance(first[0] if is_pair else first, _NAME)  # type: ignore[index]


def positions_of(plan: Node, keys: Any) -> np.ndarray:
    """A bare name stands for all the records of the `*` matches, or of the file, that it names."""
    records = Origins(plan)
    spans: dict[Any, list[tuple[int, int]]] = {}
    for file, *span in zip(
        records.files, records.file_starts, records.file_starts[1:], strict=False
    ):
        spans.setdefault(file, []).append((span[0], span[1]))
    starts, files = records.group_starts, group_at(records.file_starts, records.group_starts[:-1])
    for name, file, a, b in zip(records.group_names, files, starts, starts[1:], strict=False):
        if name:
            spans.setdefault(name, []).append((a, b))
            spans.setdefault((records.files[file], name), []).append((a, b))

    def spans_of(key: Any) -> list[tuple[int, int]]:
        if isinstance(key, _NAME):
            return spans.get(os.fsdecode(key), [])
        holder, row = os.fsdecode(key[0]), key[1]
        if isinstance(row, (str, bytes)):
            if (whole := (holder, os.fsdecode(row))) in spans:
                return spans[whole]
            group, _, row = whole[1].rpartition("/")
            holder = (holder, group) if group else holder  # type: ignore[assignment]
            row = int(row) if row.isdecimal() else -1
        return [(a + row, a + row + 1) for a, b in spans.get(holder, ()) if 0 <= row < b - a]

    held = np.concatenate([np.empty(0, np.int64), *records.in_pieces()])
    order = held.argsort(kind="stable")
    held, found = held[order], [order[:0]]
    for key in keys:
        own = [order[slice(*held.searchsorted(span))] for span in spans_of(key)]
        if records.has_patches and not isinstance(key, _NAME):
            corners = tuple(map(tuple, key[2:]))
            own = [x[[c == corners for c in records.at(x, corners=True)]] for x in own]
        if not sum(map(len, own)):
            example = Keys(plan)[:1] if records.has_patches else records.keys_of(held[:1])
            raise KeyError(f"The dataset has no record {key!r}. Its keys are like {example}.")
        if isinstance(key, _NAME):
            found += own
            continue
        firsts = [a for (a, _), positions in zip(spans_of(key), own, strict=True) if len(positions)]
        if len(firsts) > 1 and np.ptp(records.sources_of(np.array(firsts))):
            raise ValueError(
                f"Several of this dataset's sources have a record {key!r}. Select by position, or "
                "before you join them."
            )
        found.append(np.concatenate(own)[:1])
    return np.concatenate(found)


def group_at(starts: np.ndarray, records: np.ndarray) -> np.ndarray:
    return starts.searchsorted(records, "right") - 1


def _group_starts(names: Names) -> np.ndarray:
    if not len(names.groups):
        return names.starts
    return np.arange(len(names.groups) + 1) if names.group_starts is None else names.group_starts


def _most_telling(node: Node) -> int:
    if len(node.children) == 1:
        return 0
    kinds = [{source.reader.kind for source in sources_in(child)} for child in node.children]
    return max(range(len(kinds)), key=lambda n: ("files" in kinds[n], kinds[n] != {"range"}))
