"""`sliding_windows`, which stacks only neighbours, and the splits that windows allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfra.api.labels import labels_of
from tfra.api.origins import Origins
from tfra.common.lookup import Lookup
from tfra.execute.values import values_of
from tfra.plan import slice as slices
from tfra.plan.batch import stacking
from tfra.plan.cache import is_filled
from tfra.plan.interleave import Interleave
from tfra.plan.map import Map
from tfra.plan.node import Aligned, Node, rebuilt, require_index_level, split_off_last_steps, walk
from tfra.plan.select import Select, addressable_length
from tfra.plan.source import Source, TableIndices
from tfra.plan.windows import Windows
from tfra.plan.zip import Zip
from tfra.sources.memory import RangeReader
from tfra.translate.guards import require_numeric_order


def sliding_windows(plan: Node, size: int, shift: int, stride: int, within: Any) -> Node:
    require_index_level(plan, "`sliding_windows`")
    if size > 1:
        _require_neighbours(plan, within)
    starts = None if within is None else _run_starts(plan, within)
    if size > 1 and len(gaps := _gaps_in(plan)):
        starts = np.union1d([0, plan.length or 0] if starts is None else starts, gaps)
    runs = None if starts is None else Lookup(starts)
    return Windows(plan, size, stride, stacking(plan), shift, runs)


def _require_neighbours(plan: Node, within: Any) -> None:
    for node in walk(plan):
        if reason := _why_no_neighbours(node, within):
            raise ValueError(f"`sliding_windows` would stack unrelated records, since {reason}.")
    if not isinstance(within, str):
        require_numeric_order(plan, "`sliding_windows`")


def _why_no_neighbours(node: Node, within: Any) -> str | None:
    if isinstance(node, Interleave):
        if node.cycle > 1:
            return "`interleave` mixes the records of several files. Use `flat_map`"
        return "the files come in a random order. Pass `shuffle=False` to `list_files`"
    drawn = node.drawn if isinstance(node, Select) else None
    if drawn == "groups" and within is None:
        return "`split` has taken out the groups between some. Pass those as `within`"
    if drawn == "records" or (node.reorders and node.children):
        return (
            "a step before it picks or orders them at random. Use `split(…, shuffle=False)` or "
            "`groups` before it, and `shuffle` after it"
        )
    return None


def _run_starts(plan: Node, within: Any) -> np.ndarray:
    """Of each run of equal labels, and of the end."""
    length = addressable_length(plan, "within")
    source = plan
    while isinstance(source, Aligned):
        source = source.child
    if isinstance(within, str) and within == "file" and isinstance(source, Source):
        return np.unique(source.reader.names().starts)
    pieces: Iterable[np.ndarray]
    if isinstance(within, str):
        pieces = Origins(plan).numbers_of(within)
    else:
        pieces = [labels_of(within, length)]
    starts = [np.array([0, length])]
    done = 0
    last = None
    for piece in filter(len, pieces):
        labels = piece.reshape(len(piece), -1)
        before = np.concatenate([labels[:1] if last is None else last, labels[:-1]])
        starts.append(done + np.flatnonzero((labels != before).any(axis=1)))
        done += len(labels)
        last = labels[-1:]
    return np.unique(np.concatenate(starts))


def _gaps_in(plan: Node) -> np.ndarray:
    """The positions before which `select` has left records out.

    Evenly spaced records have no gaps, and neither have records in an order of the user's own.
    """
    if (plan.length or 0) < 2 or not any(isinstance(node, Select) for node in walk(plan)):
        return np.empty(0, np.int64)
    steps = np.diff(np.concatenate(list(Origins(rebuilt(plan, _numbered)).in_pieces())))
    if steps.min() <= 0:
        return np.empty(0, np.int64)
    return np.flatnonzero(steps > steps.min()) + 1


def _numbered(node: Node) -> Node:
    """A filled cache has no files, but its own positions show its gaps."""
    if not is_filled(node):
        return node
    return Source(RangeReader(range(node.length or 0)))


def require_whole_windows(plan: Node, gap: int | None, parts: np.ndarray | None = None) -> None:
    """`gap` is None for a random split, and `parts` has the part of each element, if by groups."""
    top, _ = split_off_last_steps(plan, lambda node: isinstance(node, Aligned))
    for windows in (node for node in walk(plan) if isinstance(node, Windows)):
        needed = (windows.span - 1) // windows.shift
        if parts is not None and windows is top:
            cuts = np.flatnonzero(np.diff(parts)) + 1
            is_apart = bool(np.isin(cuts, windows.firsts.values).all())
        else:
            is_apart = parts is not None and bool(windows.within)
        if (gap or 0) < needed and not is_apart:
            raise ValueError(
                f"{_overlap(needed)}, or `groups` with the windows `within` them, or call "
                "`split(…, shuffle=False)` before `sliding_windows`."
            )
    for needed in _gaps_for_keras(plan):
        if (gap or 0) < needed:
            raise ValueError(f"{_overlap(needed)}, or cut the array before you make windows of it.")


def _overlap(gap: int) -> str:
    return (
        "These windows overlap, so validation rows would lie inside training windows. Use "
        f"`split(…, shuffle=False, gap={gap})`"
    )


def _gaps_for_keras(plan: Node) -> Iterator[int]:
    """`timeseries_dataset_from_array` maps each start in a table to the rows of its window."""
    for node in walk(plan):
        if not (isinstance(node, Map) and isinstance(node.child, Zip) and len(node.leaves) == 1):
            continue
        starts = node.child.inputs[0]
        rows = node.leaves[0]
        if isinstance(starts, TableIndices) and rows.dtype.is_integer and starts.length > 1:
            (first,) = values_of(slices.take(node, 1))
            shift = np.diff(np.sort(starts.table.numpy())).min()
            yield int(np.ptp(first) // max(1, shift))
