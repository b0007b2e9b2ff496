"""Gathers the columns of an HDF5 file that are alike into rows whose names have a `*`."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tfra.cli.survey import Hdf5Object
from tfra.sources.hdf5.names import Captures

FEW = 3
SEVERAL = 5
MANY = 30

_NUMBER = re.compile(r"([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d+)", re.IGNORECASE)
"""A UUID counts as one."""


class Row(NamedTuple):
    name: str
    nodes: list[Hdf5Object]


def rows_of(groups: list[Hdf5Object], prefix: str = "") -> Iterator[Row]:
    """Of all that lies below `groups`, which are the matches of `prefix`."""
    by_name = defaultdict(list)
    for group in groups:
        for name, member in group.own_members().items():
            by_name[name].append(member)
    patterns = _patterns(by_name)
    by_pattern = defaultdict(list)
    for name, nodes in by_name.items():
        by_pattern[patterns.get(name, name)].extend(nodes)
    for pattern, nodes in by_pattern.items():
        by_kind = defaultdict(list)
        for node in nodes:
            if node.kind:
                by_kind[node.kind].append(node)
        for alike in by_kind.values():
            yield Row(prefix + pattern if len(alike) > 1 else alike[0].path, alike)
        yield from rows_of(nodes, f"{prefix}{pattern}/")


def captures_of(root: Hdf5Object, row: Row) -> frozenset[Captures] | None:
    """What a reader's `*` stands for in each match. None if it would find other columns too."""
    found: list[tuple[Captures, Hdf5Object]] = [((), root)]
    for part in row.name.split("/"):
        if "*" not in part:
            found = [
                (captures, node.members[part]) for captures, node in found if part in node.members
            ]
            continue
        wanted = re.compile("(.*)".join(map(re.escape, part.split("*"))), re.DOTALL)
        found = [
            (captures + match.groups(), member)
            for captures, node in found
            for name, member in node.members.items()
            if (match := wanted.fullmatch(name))
        ]
    datasets = {captures: node for captures, node in found if node.is_dataset}
    if set(datasets.values()) == set(row.nodes):
        return frozenset(datasets)
    return None


def template(name: str) -> str:
    return _NUMBER.sub("0", name)


def _patterns(by_name: dict[str, list[Hdf5Object]]) -> dict[str, str]:
    """By name, for those that belong to a series."""
    by_kind = defaultdict(list)  # Groups have no kind.
    for name, (node, *_) in by_name.items():
        if node.is_dataset or not node.kind:
            by_kind[node.kind].append(name)
    patterns: dict[str, str] = {}
    for kind, alike in by_kind.items():
        if kind:
            patterns |= _patterns_of_datasets(alike)
        else:
            patterns |= _patterns_of_groups(alike, by_name)
    return patterns


def _patterns_of_datasets(names: list[str]) -> dict[str, str]:
    """A few, such as "t1" and "t2", are columns."""
    if len(set(map(template, names))) >= MANY:
        return dict.fromkeys(names, _common_ends(names))
    patterns: dict[str, str] = {}
    for numbered in _differing_only_in_numbers(names):
        if len(numbered) >= SEVERAL:
            patterns |= dict.fromkeys(numbered, _common_text(numbered))
    return patterns


def _patterns_of_groups(names: list[str], by_name: dict[str, list[Hdf5Object]]) -> dict[str, str]:
    patterns: dict[str, str] = {}
    series = _with_a_common_member(names, by_name)
    if len(set(map(template, series))) >= FEW:
        patterns = dict.fromkeys(series, _common_ends(series))
    for numbered in _differing_only_in_numbers([name for name in names if name not in patterns]):
        # Even two are a series if much repeats in them.
        repeats = sum(_repeats(group) for name in numbered for group in by_name[name])
        if len(numbered) >= FEW or repeats >= SEVERAL:
            patterns |= dict.fromkeys(numbered, _common_text(numbered))
    return patterns


def _differing_only_in_numbers(names: list[str]) -> list[list[str]]:
    by_template = defaultdict(list)
    for name in names:
        by_template[template(name)].append(name)
    return [numbered for numbered in by_template.values() if len(numbered) > 1]


def _with_a_common_member(groups: list[str], by_name: dict[str, list[Hdf5Object]]) -> list[str]:
    """Those that have the commonest member, or else that all have very many."""
    members = {}
    for name in groups:
        own = set(map(template, by_name[name][0].members))
        members[name] = own if len(own) < MANY else {"*"}
    counts = Counter(entry for own in members.values() for entry in sorted(own))
    return [name for top, _ in counts.most_common(1) for name in groups if top in members[name]]


def _repeats(group: Hdf5Object) -> int:
    """The most paths below it that differ only in their numbers."""
    counts: Counter[str] = Counter()
    for name, member in group.own_members().items():
        counts[template(name)] += _repeats(member)
    if len(counts) >= MANY:
        return len(counts)
    return max(counts.values(), default=1)


def _common_ends(series: list[str]) -> str:
    start = _common_start(series)
    end = _common_start([name[len(start) :][::-1] for name in series])[::-1]
    return f"{start}*{end}"


def _common_start(series: list[str]) -> str:
    return os.path.commonprefix(series).rstrip("0123456789")  # noqa: RUF071 (They are no paths.)


def _common_text(numbered: list[str]) -> str:
    pieces = zip(*(_NUMBER.split(name) for name in numbered), strict=True)
    return "".join(piece[0] if len(set(piece)) == 1 else "*" for piece in pieces)
