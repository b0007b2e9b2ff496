"""`split` and `kfold`: parts between which nothing leaks."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from tfra.api.labels import classes_of, labels_for, labels_of
from tfra.api.origins import Origins, group_at
from tfra.api.records import Records
from tfra.api.windows import require_whole_windows
from tfra.common.lookup import Lookup
from tfra.common.scramble import FIRST, SECOND, STEP
from tfra.plan import draw, grouping
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.arrangements import Listing
from tfra.plan.classes import Classes, Label
from tfra.plan.concatenate import Concatenate
from tfra.plan.draw import apportion, checked_weights
from tfra.plan.hints import Hint
from tfra.plan.interleave import Interleave
from tfra.plan.map import Map
from tfra.plan.node import Node, split_off_last_steps, walk
from tfra.plan.patches import Patches
from tfra.plan.randomness import Randomness
from tfra.plan.select import Drawn, Select, addressable_length
from tfra.plan.slice import Slice
from tfra.translate.guards import require_numeric_order


@dataclass(frozen=True)
class SplitOptions:
    """The arguments of `split`, after the fractions."""

    seed: int | None
    stratify: Any = None
    groups: Any = None
    shuffle: bool = True
    gap: int = 0
    stable: bool = False

    def __post_init__(self) -> None:
        if self.gap and (self.shuffle or self.groups is not None):
            clash = "`gap` needs `shuffle=False`, and no `groups`"
        elif not self.shuffle and (self.stable or self.stratify is not None):
            clash = "`shuffle=False` leaves no choice for `stable` or `stratify`"
        elif self.stable and self.stratify is not None:
            clash = "`stable` looks at no other record, so it cannot `stratify`"
        else:
            return
        raise ValueError(f"{clash}. Leave one of them out.")


def split(records: Records, fractions: Sequence[float], options: SplitOptions) -> list[Node]:
    """Parts of `records.plan`."""
    plan = records.plan
    shares = checked_weights(fractions, "fractions")
    length = addressable_length(plan, "split")
    if abs(sum(shares) - 1) > 1e-6:
        raise ValueError(f"`fractions` must sum to 1, but {shares} sums to {sum(shares):g}.")
    if not isinstance(options.groups, str):
        _require_separate_patches(plan)
    stratify, groups = (labels_for(records, given) for given in (options.stratify, options.groups))
    if options.stable and groups is None and records.listing:
        groups = _short_names(records.listing)
    if options.shuffle:
        plan, in_that_order = in_stored_order(plan)
        stratify = in_that_order(stratify)
        groups = in_that_order(groups)
    else:
        require_numeric_order(plan, "`split(shuffle=False)`")
    # Whatever came before, or augmenting one part alone would move records between the parts.
    randomness = Randomness("split", options.seed, upstream=0, by_epoch=False)
    classes = None if stratify is None else classes_of(stratify, length)
    if groups is not None:
        key = randomness.key if options.shuffle else None
        numbers = _by_group(plan, groups, classes, shares, key, options.stable)
        require_whole_windows(plan, None, numbers)
        return _numbered_parts(plan, numbers, shares, "groups")
    require_whole_windows(plan, None if options.shuffle else options.gap)
    if options.stable:
        numbers = _by_chance(_key_hashes(plan), shares, randomness.key)
        return _numbered_parts(plan, numbers, shares, "records")
    if options.shuffle:
        return draw.split(plan, shares, randomness, classes)
    return _in_order(plan, shares, options.gap)


def _require_separate_patches(plan: Node) -> None:
    if any(isinstance(node, Patches) and node.overlap for node in walk(plan)):
        raise ValueError(
            "These patches overlap, so validation patches would share values with training ones. "
            'Call `split` before `patches`, as in `split(…, groups="file")`. If only those at the '
            "edges overlap, you can pass `patches` `drop_remainder=True` instead."
        )


def _short_names(listing: Listing) -> np.ndarray:
    """With the class's folder and no other, so that moving the data changes no stable part."""
    names = listing.names.numpy()[listing.rows_by_name.values]
    if names.dtype != object:
        return names
    return np.array([b"/".join(name.split(b"/")[-2:]) for name in names], object)


def _numbered_parts(
    plan: Node, numbers: np.ndarray, shares: list[float], drawn: Drawn
) -> list[Node]:
    """`numbers` has the part of each element."""
    parts = [_selected(plan, numbers == number, drawn) for number in range(len(shares))]
    sizes = [part.length for part in parts]
    if plan.length and any(share and not size for share, size in zip(shares, sizes, strict=True)):
        raise ValueError(
            f"A part of this split is empty: their sizes are {sizes}. Change the fractions or the "
            "seed, or use smaller groups."
        )
    return parts


def in_stored_order(plan: Node) -> tuple[Node, Callable[[Any], Any]]:
    """The plan less its `interleave`, so that no part depends on that. And what moves labels so."""
    below, reapply = split_off_last_steps(plan, lambda step: isinstance(step, (Map, Hint)))
    if not isinstance(below, Interleave):
        return plan, lambda labels: labels

    def moved(labels: Any) -> Any:
        if labels is None or isinstance(labels, str):
            return labels
        values = labels_of(labels, below.length or 0)
        places = below.locate(Request.at(np.arange(len(values))), Arithmetic()).position
        return values[places.argsort()]

    return reapply(below.child), moved


def kfold(records: Records, k: int, options: SplitOptions) -> list[tuple[Node, Node]]:
    if k > addressable_length(records.plan, "kfold"):
        raise ValueError(f"Cannot make {k} folds of {records.plan.length} elements.")
    return [(_all_but(fold), fold) for fold in split(records, [1 / k] * k, options)]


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


def _selected(plan: Node, mask: np.ndarray, drawn: Drawn | None) -> Node:
    positions = np.flatnonzero(mask).astype(np.int32 if len(mask) < 2**31 else np.int64)
    return Select(plan, Lookup(positions), drawn)


def _in_order(plan: Node, shares: list[float], gap: int) -> list[Node]:
    if (kept := (plan.length or 0) - gap * (len(shares) - 1)) < 0:
        raise ValueError(f"Gaps of {gap} leave nothing of {plan.length} elements. Lower `gap`.")
    cuts = itertools.pairwise(itertools.accumulate(apportion(kept, shares), initial=0))
    return [
        draw.part(plan, start + number * gap, stop + number * gap)
        for number, (start, stop) in enumerate(cuts)
    ]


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
        message = f"Cannot share {len(found.labels)} group(s) out among {len(shares)} parts."
        if stable and isinstance(groups, str):
            message += (
                " With `stable`, files of one name are one group. Give each record's as a label."
            )
        raise ValueError(message)
    if stable:
        return _by_chance([_hashes(found.labels)], shares, key or 0)[codes]
    if key is not None:
        class_codes = None if classes is None else _codes(classes)
        return grouping.parts_of_groups(codes, class_codes, shares, key)[codes]
    order = found.members.values[found.sizes.cumsum() - found.sizes].argsort()
    parts = grouping.cut_in_order(found.sizes[order], shares)
    return parts[order.argsort()][codes]


def _groups_of(plan: Node, groups: Any, stable: bool) -> Classes:
    if not isinstance(groups, str):
        return classes_of(groups, plan.length or 0)
    records = Origins(plan)
    # Without its folders, so that neither moving the data nor adding to it changes a stable part.
    if stable:
        files = [PurePath(file).name for file in records.files]
    else:
        files = records.files
    names = np.array(records.group_names if groups == "group" else files)
    labels, codes = np.unique(names, return_inverse=True)
    numbers = np.concatenate([codes[:0], *(codes[piece] for piece in records.numbers_of(groups))])
    found = classes_of(numbers, len(numbers))
    return found._replace(labels=labels[found.labels].tolist())


def _codes(classes: Classes) -> np.ndarray:
    codes = np.empty(len(classes.members.values), np.int64)
    codes[classes.members.values] = np.arange(len(classes.sizes)).repeat(classes.sizes)
    return codes


# Stable parts, which are a stored format


def _hashes(labels: Iterable[Label]) -> np.ndarray:
    def text(label: Label) -> bytes:
        name = label if isinstance(label, (str, bytes)) else str(int(label))
        if isinstance(name, bytes):
            return name
        return name.encode(errors="surrogateescape")

    digests = (hashlib.blake2b(text(label), digest_size=8).digest() for label in labels)
    return np.frombuffer(b"".join(digests), "<u8")


def _key_hashes(plan: Node) -> Iterator[np.ndarray]:
    records = Origins(plan)
    starts = records.group_starts
    short = [PurePath(file).name for file in records.files]
    files = group_at(records.file_starts, starts[:-1]).clip(max=len(short) - 1)
    hashes = _hashes(
        f"{short[file]}/{name}" for file, name in zip(files, records.group_names, strict=True)
    )
    for piece in records.in_pieces():
        groups = group_at(starts, piece)
        yield hashes[groups] + (piece - starts[groups]).astype(np.uint64) * np.uint64(STEP)


def _by_chance(hashes: Iterable[np.ndarray], shares: list[float], key: int) -> np.ndarray:
    ends = np.cumsum(apportion(2**53, shares))
    parts = [np.empty(0, np.int32)]
    for piece in hashes:
        mixed = piece ^ np.uint64(key % 2**64)
        for shift, factor in ((30, FIRST), (27, SECOND), (31, 1)):
            mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
        chances = (mixed >> np.uint64(11)).astype(np.int64)  # the highest 53 bits
        parts.append(ends.searchsorted(chances, "right").astype(np.int32))
    return np.concatenate(parts)
