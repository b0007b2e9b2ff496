"""Makes sure that a code means one category in all the datasets of a process."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from tfra.common.stamps import FileStamp


@dataclass(frozen=True, eq=False)
class Numbering:
    """Of one column. It counts for as long as its reader keeps it."""

    column: str
    categories: Sequence[str]  # by code
    title: str  # of the dataset
    stamps: Sequence[FileStamp]


_IN_USE: weakref.WeakSet[Numbering] = weakref.WeakSet()


def put_to_use(numbering: Numbering) -> Numbering:
    if _clash_with(numbering):
        gc.collect()  # A dataset that is no longer used may be part of a cycle.
    if clash := _clash_with(numbering):
        raise ValueError(
            f"{clash}, so a model would take one for the other. Open the files as one dataset, "
            'which numbers them alike, and pick each with `data.select(["NAME OF THE FILE"])`. If '
            "the datasets have nothing to do with each other, pass decode=False."
        )
    _IN_USE.add(numbering)
    return numbering


def _clash_with(new: Numbering) -> str | None:
    for old in _IN_USE:
        if old.column != new.column:
            continue
        for code, (first, second) in enumerate(zip(old.categories, new.categories, strict=False)):
            if first != second and all(stamp.is_current() for stamp in old.stamps):
                return (
                    f'In "{new.column}", code {code} is {first!r} in {old.title} and {second!r} in '
                    f"{new.title}"
                )
    return None
