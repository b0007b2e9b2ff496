"""`tfra.list_files`: names of files, whose shuffle, shards and repeats pass on to their records."""

from __future__ import annotations

import contextvars
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfra.api.arguments import integer, is_symbolic, or_stock, seed_or_none
from tfra.api.dataset import Dataset
from tfra.common.messages import warn
from tfra.compat import inspecting
from tfra.compat.building import no_autograph
from tfra.execute.contents import function_digest
from tfra.offindex.stream import Followed
from tfra.plan.hint import Hint
from tfra.plan.map import Map
from tfra.plan.node import Node
from tfra.plan.randomness import Randomness
from tfra.plan.repeat import repeat
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import shard
from tfra.plan.source import Source
from tfra.sources.memory import MemoryReader
from tfra.storage.files import names_matching

FILE_BY_FILE = contextvars.ContextVar("file_by_file", default=False)
"""Whether tf.data is tracing a function that opens one file."""


class Listing(NamedTuple):
    names: list[str]
    shards: tuple[tuple[int, int, bool], ...] = ()
    order: Randomness | None = None
    repeats: tuple[int | None, ...] = ()

    def applied_to(self, plan: Node) -> Node:
        """Shards come first, so that they are disjoint even if the shuffle has no seed."""
        for each in self.shards:
            plan = shard(plan, *each)
        plan = Shuffle(plan, self.order, of_names=True) if self.order else plan
        return functools.reduce(repeat, self.repeats, plan)


class StandIn:
    """Takes the place of a name, and stands for all the files."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.opened: list[Node | None] = []  # None for a source that failed

    def __eq__(self, other: object) -> bool:
        raise TypeError("It stands for all the names, so no one answer is right.")

    __hash__ = object.__hash__


class FileNames(Dataset):
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        names = np.array([tf.compat.as_bytes(each) for each in listing.names], object)
        super().__init__(listing.applied_to(Source(MemoryReader(names))))

    @or_stock
    def shuffle(
        self,
        buffer_size: Any = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        by_epoch = reshuffle_each_iteration is not False
        earlier = self.listing.order
        if earlier and earlier.by_epoch and not by_epoch:
            return self
        order = Randomness("list_files", seed_or_none(seed), 0, by_epoch)
        return FileNames(self.listing._replace(order=order))

    @or_stock
    def shard(
        self, num_shards: int, index: int, name: str | None = None, *, drop_remainder: bool = False
    ) -> Dataset:
        own = integer(num_shards, "num_shards"), integer(index, "index"), bool(drop_remainder)
        return FileNames(self.listing._replace(shards=(*self.listing.shards, own)))

    @or_stock
    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        count = None if count is None else integer(count, "count")
        return FileNames(self.listing._replace(repeats=(*self.listing.repeats, count)))

    @or_stock
    def take(self, count: int, name: str | None = None) -> Dataset:
        return self._some_files(super().take, count)

    @or_stock
    def skip(self, count: int, name: str | None = None) -> Dataset:
        return self._some_files(super().skip, count)

    @no_autograph
    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> tf.data.Dataset:
        kept = tf.data.Dataset.from_tensor_slices(self.listing.names).filter(predicate)
        if inspecting.may_draw(kept):
            return super().filter(predicate, name)
        return self._of(kept)

    def cache(self, filename: str = "", name: str | None = None) -> Dataset:
        return self

    def prefetch(self, buffer_size: int | None, name: str | None = None) -> Dataset:
        return self

    def _some_files(self, cut: Callable[[int], Dataset], count: int) -> Dataset:
        """Those of the first epoch, so that `take` and `skip` never overlap."""
        order = self.listing.order
        if self.listing.shards or self.listing.repeats:
            return cut(count)
        if order and order.by_epoch and 0 < count < len(self):
            warn(
                f"`{cut.__name__}` of shuffled names keeps the same files in every epoch, where "
                "tf.data would draw others. To say that you want this, pass `shuffle=False`, or "
                "`reshuffle_each_iteration=False` to a `shuffle` of the names."
            )
        return self._of(getattr(self.at_epoch(0), cut.__name__)(count))

    def _of(self, names: tf.data.Dataset) -> Dataset:
        kept = sorted(map(os.fsdecode, names.as_numpy_iterator()))
        return FileNames(self.listing._replace(names=kept)) if kept else super().take(0)

    @no_autograph
    def interleave(self, map_func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self._opened("interleave", map_func, *args, **kwargs)

    @no_autograph
    def flat_map(self, map_func: Callable[..., Any], name: str | None = None) -> Any:
        return self._opened("flat_map", map_func, name)

    def _opened(self, method: str, open_file: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        records, functions = self._all_records(open_file)
        # A value that the function draws for each file would be one for all.
        if records is not None and (not functions or functions == self._all_records(open_file)[1]):
            return records
        stock, token = getattr(Followed, method), FILE_BY_FILE.set(True)
        try:
            records = stock(self, open_file, *args, **kwargs)
        except TypeError:  # Only TFRecords can be opened by a name that a graph gives.
            each = [open_file(tf.constant(name)) for name in self.listing.names]
            numbers = Dataset(self.listing.applied_to(Dataset.range(len(each))._plan))
            files = tf.data.Dataset.from_tensor_slices(each)
            records = stock(
                numbers, lambda n: files.skip(n).take(1).get_single_element(), *args, **kwargs
            )
        finally:
            FILE_BY_FILE.reset(token)
        warn(
            f"The function of this `{method}` does more than open the file with a tfra source and "
            "map its records, so it runs as in tf.data: the result has no length and no exact "
            "resume, and a `shuffle` mixes only the files or a buffer. Move its other steps behind "
            f"`{method}`."
        )
        return records

    def _all_records(self, open_file: Callable[..., Any]) -> tuple[Dataset | None, list[str]]:
        """With the digests of its maps. None if the function does more than open and map."""
        stand_in = StandIn(self.listing)
        try:
            records = open_file(stand_in)
        except Exception:  # It uses the name in some other way.
            if stand_in.opened == [None]:
                raise
            return None, []
        plan, functions = getattr(records, "_plan", None), []
        while isinstance(plan, Hint) or (isinstance(plan, Map) and not plan.randomness):
            functions += [function_digest(plan.function)] if isinstance(plan, Map) else []
            plan = plan.child
        return records if plan and [plan] == stand_in.opened else None, functions


@no_autograph
def list_files(
    file_pattern: Any, shuffle: bool | None = None, seed: int | None = None, name: str | None = None
) -> tf.data.Dataset:
    """The names of the files that match, as in `tf.data.Dataset.list_files`.

        records = tfra.list_files("train-*").interleave(tfra.TFRecordDataset)

    Given to a source, directly or by `interleave` or `flat_map`, it makes one dataset of all the
    files. Its `shuffle`, `shard` and `repeat` then act on their records. So does its own shuffle,
    which `split` and `select` refuse: pass `shuffle=False` for those. Its `take`, `skip` and
    `filter` choose files.

    Args:
        file_pattern: A glob or a URL, or several.
        shuffle: False gives the names in sorted order.
        seed: Makes the orders the same in every run.
        name: Ignored.
    """
    if is_symbolic(file_pattern, seed):
        return tf.data.Dataset.list_files(file_pattern, shuffle, seed, name)
    patterns = np.asarray(file_pattern, object).ravel().tolist()
    names = FileNames(Listing(sorted(name for each in patterns for name in names_matching(each))))
    return names if shuffle is not None and not shuffle else names.shuffle(seed=seed)
