"""Which stored record stands at each position of a plan."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfra.execute.routes import RoutedRequest, route
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import Group
from tfra.plan.cache import is_filled
from tfra.plan.classes import PIECE
from tfra.plan.node import Choice, Node, records_an_element, walk
from tfra.plan.patches import Patches
from tfra.plan.source import Source, sources_in
from tfra.sources.reader import Names, objects

Key = tuple[Any, ...]  # a file; a row or a name; and a corner for each `patches`


class Origins:
    """The records of a plan's sources, numbered end to end."""

    def __init__(self, plan: Node) -> None:
        if any(map(is_filled, walk(plan))):
            raise TypeError(
                "The elements of a cached stream belong to no file. To tell them apart, number "
                "them with `enumerate` before that step."
            )
        self._plan = plan
        self._sources = sources_in(plan)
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

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Of a batch or a window, the first. Of a `zip`, that of the first input with files."""
        firsts = dict(zip(self._sources, self._firsts, strict=False))

        def records(routed: RoutedRequest, given: list[np.ndarray]) -> np.ndarray:
            node = routed.node
            if isinstance(node, Source):
                return firsts[node] + node.rows_at(routed.asked.position, routed.arithmetic)
            return _passed_up(routed, given)

        return self._traced(positions, records)

    def corners_at(self, positions: np.ndarray) -> np.ndarray:
        """For each position a tuple, with a corner for each `patches` on the way."""

        def corners(routed: RoutedRequest, given: list[np.ndarray]) -> np.ndarray:
            node = routed.node
            if isinstance(node, Source):
                return objects([()] * routed.count)
            if isinstance(node, Patches):
                own = node.corners(routed.asked, routed.arithmetic).tolist()
                return given[0] + objects([(tuple(corner),) for corner in own])
            return _passed_up(routed, given)

        return self._traced(positions, corners)

    def _traced(
        self, positions: np.ndarray, answer: Callable[[RoutedRequest, list[np.ndarray]], np.ndarray]
    ) -> np.ndarray:
        """`answer` gives a value for each of a node's elements, from those of its children."""
        if not len(positions):
            return positions
        asked = Request.at(positions)
        parents_first = route(self._plan, asked, Arithmetic(peeking=True), past_caches=True)
        for routed in reversed(parents_first):
            routed.rows = answer(routed, [child.rows[own] for child, own in routed.below])
        return parents_first[0].rows

    def in_pieces(self) -> Iterator[np.ndarray]:
        length = self._plan.length or 0
        step = max(1, PIECE // records_an_element(self._plan))
        for start in range(0, length, step):
            yield self.at(np.arange(start, min(length, start + step)))

    def numbers_of(self, unit: str) -> Iterator[np.ndarray]:
        """In pieces, each element's file or group."""
        if unit not in ("file", "group"):
            raise ValueError(f'Expected "file", "group" or labels, but got {unit!r}.')
        starts = self.file_starts if unit == "file" else self.group_starts
        return (group_at(starts, piece) for piece in self.in_pieces())

    def sources_of(self, records: np.ndarray) -> np.ndarray:
        return group_at(self._firsts, records)

    def keys_of(self, records: np.ndarray) -> list[Key]:
        sources = self.sources_of(records)
        files = group_at(self.file_starts, records)
        rows = records - self.file_starts[files]
        within = records - self._firsts[sources]

        def key(source: int, file: int, row: int, index: int) -> Key:
            _, _, groups, starts = self.names[source]
            if not len(groups):
                return self.files[file], row
            if starts is None:
                return self.files[file], os.fsdecode(groups[index])
            group = int(starts.searchsorted(index, "right")) - 1
            return self.files[file], f"{os.fsdecode(groups[group])}/{index - starts[group]}"

        return list(map(key, *(array.tolist() for array in (sources, files, rows, within))))


def group_at(starts: np.ndarray, records: np.ndarray) -> np.ndarray:
    return starts.searchsorted(records, "right") - 1


def _group_starts(names: Names) -> np.ndarray:
    if not len(names.groups):
        return names.starts
    if names.group_starts is None:
        return np.arange(len(names.groups) + 1)
    return names.group_starts


def _passed_up(routed: RoutedRequest, given: list[np.ndarray]) -> np.ndarray:
    if isinstance(routed.node, Group):
        return given[0][routed.sizes.cumsum() - routed.sizes]
    if isinstance(routed.node, Choice):
        return np.concatenate(given)[routed.places]
    return given[_most_telling(routed.node)]


def _most_telling(node: Node) -> int:
    if len(node.children) == 1:
        return 0
    kinds = [{source.reader.kind for source in sources_in(child)} for child in node.children]
    ranks = [("files" in own, own != {"range"}) for own in kinds]
    return ranks.index(max(ranks))
