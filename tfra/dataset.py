"""`tfra.Dataset`: tf.data's face over a plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.arguments import integer, is_symbolic, or_stock, parallel_calls, seed_or_none
from tfra.indexing import Indexer
from tfra.messages import warn
from tfra.plan import collate, draw
from tfra.plan.at_epoch import AtEpoch
from tfra.plan.batch import Batch
from tfra.plan.classes import PIECE, Classes, find_classes
from tfra.plan.concatenate import concatenate
from tfra.plan.lowering import lower, lower_for_iterator
from tfra.plan.map import Hint
from tfra.plan.node import Node, check_length, new_randomness, randomness_in, reorders_by_epoch
from tfra.plan.repeat import repeat
from tfra.plan.replicas import traced_map
from tfra.plan.select import addressable_length, select
from tfra.plan.shuffle import shuffle
from tfra.plan.slice import refuse_stock_sharding, shard, skip, take
from tfra.plan.windows import Windows
from tfra.sources.memory import MemorySource
from tfra.tf_private.building import LazyDataset, unconverted
from tfra.tf_private.iterating import iterate


class Dataset(LazyDataset):
    """A `tf.data.Dataset` that decides which records come next before it reads any.

    The methods defined here keep that power. All others (`unbatch`, `interleave`, ...) work too,
    but return an ordinary `tf.data.Dataset`, whose `shuffle` is a buffer again.

    Make one with `tfra.HDF5Dataset`, `tfra.TFRecordDataset` or another source.
    """

    def __init__(self, plan: Node) -> None:
        check_length(plan.length)
        self._plan = plan
        self._spec = plan.spec
        self._cuts: set[tuple[str, int]] = set()
        self._graphs: dict[tuple[Any, ...], Any] = {}
        super().__init__()

    def _built(self, build: Callable[[Node], Any]) -> Any:
        """`build(plan)`, made once. Keys are part of it, and change if others are adopted."""
        name = (build, *(each.key for each in randomness_in(self._plan)))
        if name not in self._graphs:
            self._graphs[name] = build(self._plan)
        return self._graphs[name]

    def _lowered(self) -> tf.data.Dataset:
        lowered = self._built(lower)
        refuse_stock_sharding(self._plan, lowered)
        return lowered

    @unconverted
    def __iter__(self) -> Iterator[Any]:
        return iterate(self._built(lower_for_iterator))

    @property
    def element_spec(self) -> Any:
        return self._spec

    @unconverted
    def cardinality(self) -> tf.Tensor:
        length = self._plan.length
        return tf.constant(tf.data.INFINITE_CARDINALITY if length is None else length, tf.int64)

    @unconverted
    def __len__(self) -> int:
        if self._plan.length is None:
            raise TypeError("The dataset is infinite.")
        return self._plan.length

    @unconverted
    def __getitem__(self, index: Any) -> Any:
        """`ds[i]`, or the stack `ds[a:b]` or `ds[[5, 1, 5]]`, in the order of epoch 0."""
        return self._built(Indexer)[index]

    @staticmethod
    @unconverted
    def from_tensor_slices(tensors: Any, name: str | None = None) -> tf.data.Dataset:
        """As tf.data's: the rows of arrays in memory, nested in tuples and dicts at will."""
        if is_symbolic(tensors):
            return tf.data.Dataset.from_tensor_slices(tensors, name)
        return Dataset(MemorySource(tensors))

    # tf.data's methods

    @unconverted
    def shuffle(
        self,
        buffer_size: Any = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Permutes all elements, anew for each epoch. `buffer_size` is ignored.

        After an endless `repeat()`, it permutes each repetition.
        """
        if is_symbolic(seed):
            size = self.cardinality() if buffer_size is None else buffer_size
            return super().shuffle(size, seed, reshuffle_each_iteration, name)
        by_epoch = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        randomness = new_randomness("shuffle", seed_or_none(seed), self._plan, by_epoch=by_epoch)
        return Dataset(shuffle(self._plan, randomness))

    @unconverted
    def shard(
        self, num_shards: int, index: int, name: str | None = None, *, drop_remainder: bool = False
    ) -> Dataset:
        """Every `num_shards`-th element, and reads no other. `drop_remainder` evens the shards."""
        if is_symbolic(num_shards, index):
            count = self.cardinality()
            even = super().take(count - count % num_shards * tf.cast(count > 0, tf.int64))
            return tf.data.Dataset.shard(even if drop_remainder else self, num_shards, index, name)
        shards, index = integer(num_shards, "num_shards"), integer(index, "index")
        return Dataset(shard(self._plan, shards, index, bool(drop_remainder)))

    @or_stock
    def take(self, count: int, name: str | None = None) -> Dataset:
        """The first `count` elements."""
        return Dataset(take(self._plan, self._cut("take", count)))

    @or_stock
    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first `count` elements, which are never read."""
        return Dataset(skip(self._plan, self._cut("skip", count)))

    @or_stock
    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """`count` epochs in a row, or epochs without end."""
        return Dataset(repeat(self._plan, None if count is None else integer(count, "count")))

    @unconverted
    def concatenate(self, dataset: tf.data.Dataset, name: str | None = None) -> Dataset:
        """This dataset and then `dataset`. The result has random access if both have."""
        if not isinstance(dataset, Dataset):
            return super().concatenate(dataset, name)
        return Dataset(concatenate(self._plan, dataset._plan))

    @or_stock
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """As tf.data's. Variable-length arrays that come straight from a source become ragged."""
        return self._batch(batch_size, drop_remainder, collate.stack(self._plan))

    @or_stock
    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """As tf.data's."""
        padding = collate.pad(self._plan, padded_shapes, padding_values)
        return self._batch(batch_size, drop_remainder, padding)

    @or_stock
    def ragged_batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        row_splits_dtype: tf.DType = tf.int64,
        name: str | None = None,
    ) -> Dataset:
        """As tf.data's."""
        stacking = collate.stack_ragged(self._plan, row_splits_dtype)
        return self._batch(batch_size, drop_remainder, stacking)

    @or_stock
    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """As tf.data's, but always in order, and called only on the elements that are kept."""
        calls = parallel_calls(num_parallel_calls)
        if synchronous and calls:
            raise ValueError("`synchronous` cannot be used with `num_parallel_calls`.")
        wanted = {
            "force_synchronous": synchronous,
            "use_unbounded_threadpool": calls and use_unbounded_threadpool,
        }
        attributes = {attribute: True for attribute, on in wanted.items() if on}
        plan = traced_map(self._plan, map_func, parallel_calls=calls, attributes=attributes)
        if plan.function.captures_symbols:
            return plan.function.apply(self, calls, **attributes)
        return Dataset(plan)

    @or_stock
    def prefetch(self, buffer_size: int | None, name: str | None = None) -> Dataset:
        """As tf.data's."""
        size = tf.data.AUTOTUNE if buffer_size is None else buffer_size
        return Dataset(Hint(self._plan, prefetch=integer(size, "buffer_size", least=-1)))

    @unconverted
    def with_options(self, options: tf.data.Options, name: str | None = None) -> Dataset:
        """As tf.data's."""
        return Dataset(Hint(self._plan, options=tf.data.Options().merge(options)))

    @unconverted
    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> tf.data.Dataset:
        """As tf.data's. It ends random access, which `select` does not."""
        self._warn_if_unshuffled("filter", "Shuffle first, or pick the records with `select`.")
        return super().filter(predicate, name)

    @unconverted
    def cache(self, filename: str = "", name: str | None = None) -> tf.data.Dataset:
        """As tf.data's. It ends random access, and replays the first epoch's order."""
        self._warn_if_unshuffled("cache", "Leave it out: files that fit stay in memory anyway.")
        return super().cache(filename, name)

    @unconverted
    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> tf.data.Dataset:
        """As tf.data's. Records are then read one by one, so that a bad one takes no others."""
        return lower(self._plan, request_size=1).ignore_errors(log_warning, name)

    # New methods

    @unconverted
    def at_epoch(self, k: int) -> Dataset:
        """What pass number `k`, from 0, gives. `ds.at_epoch(k).skip(n)` resumes any loop."""
        return Dataset(AtEpoch(self._plan, integer(k, "k", least=0)))

    @unconverted
    def select(self, indices_or_mask: Any) -> Dataset:
        """The elements at these positions, in this order, or those where the mask is true."""
        return Dataset(select(self._plan, indices_or_mask))

    @unconverted
    def split(
        self, fractions: Sequence[float], *, seed: int | None = 0, stratify: Any = None
    ) -> tuple[Dataset, ...]:
        """Disjoint random parts that cover the dataset, the same in every epoch and run.

        With labels in `stratify`, each class is shared out in the same proportions.

            train, val = data.split([0.9, 0.1], stratify=labels)
        """
        length = addressable_length(self._plan, "split")
        classes = None if stratify is None else _classes(stratify, length)
        return tuple(map(Dataset, draw.split(self._plan, fractions, seed_or_none(seed), classes)))

    @unconverted
    def balance(
        self, labels: Any, weights: Mapping[Any, float] | None = None, *, seed: int | None = None
    ) -> Dataset:
        """As many elements, in a random order, with classes drawn equally or by `weights`.

        Each class cycles through its own records, from one epoch into the next. `labels` is an
        array or a one-column dataset, with the label of each position of this dataset.
        """
        classes = _classes(labels, addressable_length(self._plan, "balance"))
        return Dataset(draw.balance(self._plan, classes, weights, seed_or_none(seed)))

    @unconverted
    def sliding_windows(self, size: int, shift: int = 1, stride: int = 1) -> Dataset:
        """Stacks of `size` elements, `stride` apart, with a new one every `shift` elements.

        Only full windows are given. They run across the joins between files.
        """
        numbers = {"size": size, "shift": shift, "stride": stride}
        checked = (integer(value, name, least=1) for name, value in numbers.items())
        return Dataset(Windows(self._plan, *checked))

    @unconverted
    def random_map(
        self, fn: Callable[[Any, tf.Tensor], Any], *, seed: int | None = None
    ) -> Dataset:
        """Maps `fn(element, seed)`, where `seed` is for `tf.random.stateless_*`.

        The seed depends on the epoch and the position alone, so a resumed run repeats it.
        """
        randomness = new_randomness("random_map", seed_or_none(seed), self._plan)
        return Dataset(traced_map(self._plan, fn, randomness, parallel_calls=tf.data.AUTOTUNE))

    def _batch(self, size: int, drop_remainder: bool, how: collate.Collate) -> Dataset:
        size = integer(size, "batch_size", least=1)
        return Dataset(Batch(self._plan, size, bool(drop_remainder), how))

    def _cut(self, method: str, count: int) -> int:
        count = integer(count, "count")
        self._cuts.add((method, count))
        both = {("take", count), ("skip", count)} <= self._cuts
        if both and count > 0 and reorders_by_epoch(self._plan):
            warn(
                f"`take({count})` and `skip({count})` of a dataset that reshuffles overlap, so "
                "validation records would leak into training. Use `split`, before `shuffle`."
            )
        return count

    def _warn_if_unshuffled(self, method: str, advice: str) -> None:
        if not any(
            each.kind in ("shuffle", "balance", "mix") for each in randomness_in(self._plan)
        ):
            warn(
                f"`{method}` ends random access, so a later `shuffle` mixes only a buffer. {advice}"
            )


def _classes(labels: Any, length: int) -> Classes:
    if isinstance(labels, tf.data.Dataset):
        if not isinstance(labels, Dataset) or len(tf.nest.flatten(labels.element_spec)) != 1:
            raise TypeError("Labels must be an array, or a tfra dataset of one column.")
        count = addressable_length(labels._plan, "labels")
    else:
        labels = np.asarray(labels)
        count = len(labels)
    if count != length:
        raise ValueError(
            f"There are {count} labels for {length} elements. Labels address the positions of the "
            "dataset that they are given to, so `select` or `split` both alike."
        )

    def pieces() -> Iterator[np.ndarray]:
        for start in range(0, length, PIECE):
            yield np.asarray(tf.nest.flatten(labels[start : start + PIECE])[0])

    return find_classes(pieces, length)
