"""`split`, `kfold` and `sliding_windows`: parts and windows between which nothing leaks."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.api.keys import Origins, group_at
from tfra.api.labels import classes_of, labels_of
from tfra.common.lookup import Lookup
from tfra.common.scramble import FIRST, SECOND, STEP
from tfra.plan import draw, grouping
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.batch import stacking
from tfra.plan.classes import Classes
from tfra.plan.concatenate import Concatenate
from tfra.plan.draw import apportion, checked_weights
from tfra.plan.interleave import Interleave
from tfra.plan.map import Map
from tfra.plan.node import Aligned, Hint, Node, peeled, require_index_level, walk
from tfra.plan.patches import Patches
from tfra.plan.randomness import Randomness
from tfra.plan.select import Select, addressable_length
from tfra.plan.slice import Slice
from tfra.plan.source import Source
from tfra.plan.windows import Windows
from tfra.translate.guards import require_numeric_order


def split(
    plan: Node,
    fractions: Sequence[float],
    seed: int | None,
    stratify: Any,
    groups: Any,
    shuffle: bool = True,
    gap: int = 0,
    stable: bool = False,
) -> list[Node]:
    length, shares = addressable_length(plan, "split"), checked_weights(fractions, "fractions")
    if abs(sum(shares) - 1) > 1e-6:
        raise ValueError(f"`fractions` must sum to 1, but {shares} sums to {sum(shares):g}.")
    for clashes, message in (
        (gap and (shuffle or groups is not None), "`gap` needs `shuffle=False`, and no `groups`"),
        (
            not shuffle and (stable or stratify is not None),
            "`shuffle=False` leaves no choice for `stable` or `stratify`",
        ),
        (
            stable and stratify is not None,
            "`stable` looks at no other record, so it cannot `stratify`",
        ),
    ):
        if clashes:
            raise ValueError(f"{message}. Leave one of them out.")
    if not isinstance(groups, str) and any(
        isinstance(x, Patches) and x.overlap for x in walk(plan)
    ):
        raise ValueError(
            "These patches overlap, so validation patches would share values with training ones. "
            'Call `split` before `patches`, as in `split(…, groups="file")`.'
        )
    for labels in (stratify, groups):
        require_matching_labels(plan, labels)
    if shuffle:
        plan, in_that_order = in_stored_order(plan)
        stratify, groups = in_that_order(stratify), in_that_order(groups)
    else:
        require_numeric_order(plan, "`split(shuffle=False)`")
    if groups is None:
        _require_whole_windows(plan, None if shuffle else gap)
    # Whatever came before, or augmenting one part alone would move records between the parts.
    randomness = Randomness("split", seed, upstream=0, by_epoch=False)
    classes = None if stratify is None else classes_of(stratify, length)
    if groups is None and not stable:
        return (
            draw.split(plan, shares, randomness, classes)
            if shuffle
            else _in_order(plan, shares, gap)
        )
    if groups is None:
        parts = _by_chance(_key_hashes(plan), shares, randomness.key)
    else:
        parts = _by_group(
            plan, groups, classes, shares, randomness.key if shuffle else None, stable
        )
        _require_whole_windows(plan, None, parts)
    drawn = "records" if groups is None else "groups"
    chosen = [_selected(plan, parts == n, drawn) for n in range(len(shares))]
    if length and any(
        share and not part.length for share, part in zip(shares, chosen, strict=True)
    ):
        raise ValueError(
            f"A part of this split is empty: their sizes are {[each.length for each in chosen]}. "
            "Change the fractions or the seed, or use smaller groups."
        )
    return chosen


def in_stored_order(plan: Node) -> tuple[Node, Callable[[Any], Any]]:
    """The plan less its `interleave`, so that no part depends on that. And what moves labels so."""
    below, again = peeled(plan, lambda each: isinstance(each, (Map, Hint)))
    if not isinstance(below, Interleave):
        return plan, lambda labels: labels

    def moved(labels: Any) -> Any:
        if labels is None or isinstance(labels, str):
            return labels
        values = labels_of(labels, below.length or 0)
        places = below.locate(Request.at(np.arange(len(values))), Arithmetic()).position
        return values[places.argsort()]

    return again(below.child), moved


def require_matching_labels(plan: Node, labels: Any) -> None:
    if not (labels is None or isinstance(labels, (str, tf.data.Dataset))):
        require_numeric_order(plan, "An array of labels")


def kfold(
    plan: Node, k: int, seed: int | None, stratify: Any, groups: Any
) -> list[tuple[Node, Node]]:
    if k > addressable_length(plan, "kfold"):
        raise ValueError(f"Cannot make {k} folds of {plan.length} elements.")
    folds = split(plan, [1 / k] * k, seed, stratify, groups)
    return [(_all_but(each), each) for each in folds]


def _all_but(part: Node) -> Node:
    if isinstance(part, draw.Draw):  # Each class is a cycle, so the rest follows on.
        return dataclasses.replace(
            part, firsts=part.firsts + part.quotas, quotas=part.classes.sizes - part.quotas
        )
    if isinstance(part, Slice):
        stop = part.start + (part.count or 0)
        return Concatenate(
            draw.part(part.child, 0, part.start),
            draw.part(part.child, stop, part.child.length or 0),
        )
    assert isinstance(part, Select)
    mask = np.ones(part.child.length or 0, bool)
    mask[part.positions.values] = False
    return _selected(part.child, mask, part.drawn)


def _selected(plan: Node, mask: np.ndarray, drawn: Any) -> Node:
    positions = np.flatnonzero(mask).astype(np.int32 if len(mask) < 2**31 else np.int64)
    return Select(plan, Lookup(positions), drawn)


def _in_order(plan: Node, shares: list[float], gap: int) -> list[Node]:
    if (kept := (plan.length or 0) - gap * (len(shares) - 1)) < 0:
        raise ValueError(f"Gaps of {gap} leave nothing of {plan.length} elements. Lower `gap`.")
    cuts = itertools.pairwise(itertools.accumulate(apportion(kept, shares), initial=0))
    return [draw.part(plan, a + n * gap, b + n * gap) for n, (a, b) in enumerate(cuts)]


def _by_group(
    plan: Node,
    groups: Any,
    classes: Classes | None,
    shares: list[float],
    key: int | None,
    stable: bool,
) -> np.ndarray:
    """With no `key`, in the order in which the groups first come."""
    found = _groups_of(plan, groups, stable)
    codes = _codes(found)
    if len(found.labels) < np.count_nonzero(shares):
        cure = " With `stable`, files of one name are one group. Give each record's as a label."
        raise ValueError(
            f"Cannot share {len(found.labels)} group(s) out among {len(shares)} parts."
            + cure * (stable and isinstance(groups, str))
        )
    if stable:
        return _by_chance([_hashes(found.labels)], shares, key or 0)[codes]
    if key is not None:
        return grouping.parts_of_groups(codes, classes and _codes(classes), shares, key)[codes]
    order = found.members.values[found.sizes.cumsum() - found.sizes].argsort()
    parts = grouping.cut_in_order(found.sizes[order], shares)
    return parts[order.argsort()][codes]


def _groups_of(plan: Node, groups: Any, stable: bool) -> Classes:
    if not isinstance(groups, str):
        return classes_of(groups, plan.length or 0)
    records = Origins(plan)
    # Without its folders, so that neither moving the data nor adding to it changes a stable part.
    files = [PurePath(file).name for file in records.files] if stable else records.files
    names = np.array(records.group_names if groups == "group" else files)
    labels, codes = np.unique(names, return_inverse=True)
    numbers = np.concatenate([codes[:0], *(codes[each] for each in _numbered(records, groups))])
    found = classes_of(numbers, len(numbers))
    return found._replace(labels=labels[found.labels].tolist())


def _numbered(records: Origins, unit: str) -> Iterator[np.ndarray]:
    if unit not in ("file", "group"):
        raise ValueError(f'Expected "file", "group" or labels, but got {unit!r}.')
    starts = records.file_starts if unit == "file" else records.group_starts
    return (group_at(starts, piece) for piece in records.in_pieces())


def _codes(classes: Classes) -> np.ndarray:
    codes = np.empty(len(classes.members.values), np.int64)
    codes[classes.members.values] = np.arange(len(classes.sizes)).repeat(classes.sizes)
    return codes


# Stable parts, which are a stored format


def _hashes(labels: Iterable[Any]) -> np.ndarray:
    def text(label: Any) -> bytes:
        name = label if isinstance(label, (str, bytes)) else str(int(label))
        return name if isinstance(name, bytes) else name.encode(errors="surrogateescape")

    digests = (hashlib.blake2b(text(label), digest_size=8).digest() for label in labels)
    return np.frombuffer(b"".join(digests), "<u8")


def _key_hashes(plan: Node) -> Iterator[np.ndarray]:
    records = Origins(plan)
    starts, short = records.group_starts, [PurePath(file).name for file in records.files]
    files = group_at(records.file_starts, starts[:-1]).clip(max=len(short) - 1)
    hashes = _hashes(
        f"{short[file]}/{name}" for file, name in zip(files, records.group_names, strict=True)
    )
    for piece in records.in_pieces():
        groups = group_at(starts, piece)
        yield hashes[groups] + (piece - starts[groups]).astype(np.uint64) * np.uint64(STEP)


def _by_chance(hashes: Iterable[np.ndarray], shares: list[float], key: int) -> np.ndarray:
    ends, parts = np.cumsum(apportion(2**53, shares)), [np.empty(0, np.int32)]
    for piece in hashes:
        mixed = piece ^ np.uint64(key % 2**64)
        for shift, factor in ((30, FIRST), (27, SECOND), (31, 1)):
            mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
        parts.append(
            ends.searchsorted((mixed >> np.uint64(11)).astype(np.int64), "right").astype(np.int32)
        )
    return np.concatenate(parts)


# Windows


def sliding_windows(plan: Node, size: int, shift: int, stride: int, within: Any) -> Node:
    require_index_level(plan, "`sliding_windows`")
    if size > 1:
        _require_neighbours(plan, within)
    runs = None if within is None else Lookup(_run_starts(plan, within))
    return Windows(plan, size, stride, stacking(plan), shift, runs)


def _require_neighbours(plan: Node, within: Any) -> None:
    for node in walk(plan):
        drawn = node.drawn if isinstance(node, Select) else None
        if isinstance(node, Interleave) and node.cycle > 1:
            step = "`interleave` mixes the records of several files. Use `flat_map`"
        elif drawn == "groups" and within is None:
            step = "`split` has taken out the groups between some. Pass those as `within`"
        elif drawn == "records" or (
            node.reorders and node.children and not isinstance(node, Interleave)
        ):
            step = (
                "a step before it picks or orders them at random. Use `split(…, shuffle=False)` or "
                "`groups` before it, and `shuffle` after it"
            )
        elif isinstance(node, Interleave):
            step = "the files come in a random order. Pass `shuffle=False` to `list_files`"
        else:
            continue
        raise ValueError(f"`sliding_windows` would stack unrelated records, since {step}.")
    if not isinstance(within, str):
        require_numeric_order(plan, "`sliding_windows`")


def _run_starts(plan: Node, within: Any) -> np.ndarray:
    """Of each run of equal labels, and of the end."""
    length, source = addressable_length(plan, "within"), plan
    while isinstance(source, Aligned):
        source = source.child
    if isinstance(within, str) and within == "file" and isinstance(source, Source):
        return np.unique(source.reader.names().starts)
    is_named = isinstance(within, str)
    pieces = _numbered(Origins(plan), within) if is_named else [labels_of(within, length)]
    starts, done, last = [np.array([0, length])], 0, None
    for piece in filter(len, pieces):
        labels = piece.reshape(len(piece), -1)
        before = np.concatenate([labels[:1] if last is None else last, labels[:-1]])
        starts.append(done + np.flatnonzero((labels != before).any(axis=1)))
        done, last = done + len(labels), labels[-1:]
    return np.unique(np.concatenate(starts))


def _require_whole_windows(plan: Node, gap: int | None, parts: np.ndarray | None = None) -> None:
    """`gap` is None for a random split, and `parts` has the part of each element, if by groups."""
    top, _ = peeled(plan, lambda each: isinstance(each, Aligned))
    for windows in (each for each in walk(plan) if isinstance(each, Windows)):
        needed = (windows.span - 1) // windows.shift
        if parts is not None and windows is top:
            cuts = np.flatnonzero(np.diff(parts)) + 1
            is_apart = bool(np.isin(cuts, windows.firsts.values).all())
        else:
            is_apart = parts is not None and bool(windows.within)
        if (gap or 0) < needed and not is_apart:
            raise ValueError(
                "These windows overlap, so validation rows would lie inside training windows. Use "
                f"`split(…, shuffle=False, gap={needed})`, or `groups` with the windows `within` "
                "them, or call `split(…, shuffle=False)` before `sliding_windows`."
            )
