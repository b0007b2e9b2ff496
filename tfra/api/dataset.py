"""`tfra.Dataset`: tf.data's face over a plan."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

import tfra
from tfra.api import explaining, splitting
from tfra.api.arguments import integer, is_symbolic, or_stock, parallel_calls, seed_or_none
from tfra.api.augmenting import seeded_function
from tfra.api.indexing import Indexer
from tfra.api.keys import Keys, are_keys, positions_of
from tfra.api.labels import classes_of, mask_of
from tfra.common.messages import warn
from tfra.compat.building import no_autograph
from tfra.compat.inspecting import labelled
from tfra.compat.iterating import iterate
from tfra.compat.keras import is_peeking, is_sharding_for_processes
from tfra.distribution.processes import own_part
from tfra.execute import collating
from tfra.execute.caching import cached
from tfra.execute.contents import content_key
from tfra.execute.passes import fixed_at, lower, lower_for_iterator
from tfra.offindex.filtered import one_by_one
from tfra.offindex.handover import check_step
from tfra.offindex.stream import Followed, Stream
from tfra.plan import draw
from tfra.plan.at_epoch import AtEpoch
from tfra.plan.batch import Batch
from tfra.plan.block_shuffle import block_shuffle
from tfra.plan.collate import Collate, stacking
from tfra.plan.concatenate import Concatenate
from tfra.plan.epochs import new_randomness, randomness_in
from tfra.plan.from_epoch import FromEpoch
from tfra.plan.hint import Hint
from tfra.plan.map import traced_map
from tfra.plan.node import Node
from tfra.plan.pairing import warn_of_other_orders
from tfra.plan.randomness import Randomness
from tfra.plan.repeat import repeat
from tfra.plan.select import addressable_length, select
from tfra.plan.shuffle import shuffle
from tfra.plan.slice import shard, skip, take
from tfra.plan.source import Source
from tfra.plan.zip import zip_plans
from tfra.sources.counting import RangeReader
from tfra.sources.memory import MemoryReader
from tfra.storage.diskcache.entries import digest


class Dataset(Followed):
    """A `tf.data.Dataset` at the index level: it knows which records come next before it reads any.

        batches = tfra.HDF5Dataset("cells-*.h5", ("x", "y")).shuffle().batch(256)

    The methods defined here stay at the index level. All others (`unbatch`, `interleave`, ...) work
    too, but leave it: the result has no `ds[i]`, and its `shuffle` is a buffer again.

    Make one with a source such as `tfra.HDF5Dataset`, not by calling this class. Every `name`
    argument is there to match tf.data's, and is ignored.
    """

    def __init__(self, plan: Node) -> None:
        self._plan = plan
        self._graphs: dict[tuple[Any, ...], Any] = {}
        super().__init__()

    def _built(self, build: Callable[[Node], Any]) -> Any:
        """`build(plan)`, made once. Keys are part of it, and change if others are adopted."""
        name = (build, *(each.key for each in randomness_in(self._plan)))
        if name not in self._graphs:
            self._graphs[name] = build(self._plan)
        return self._graphs[name]

    def _graph(self) -> tf.data.Dataset:
        return self._built(_lowered_for_tf_data)

    def _rows_a_batch(self, only_just_batched: bool = False) -> int | None:
        if only_just_batched and not isinstance(self._plan, Batch):
            return None
        sizes = {batch.size for batch in self._plan.last_batches}
        return sizes.pop() if len(sizes) == 1 else None

    @functools.cached_property
    def _indexer(self) -> Indexer:
        return Indexer(self._plan)

    @no_autograph
    def __iter__(self) -> Iterator[Any]:
        return iterate(self._built(_lowered_for_a_look if is_peeking() else lower_for_iterator))

    @no_autograph
    def __len__(self) -> int:
        if self._plan.length is None:
            raise TypeError("The dataset is infinite.")
        return self._plan.length

    @no_autograph
    def __getitem__(self, index: Any) -> Any:
        """`ds[i]`, or the stack `ds[a:b]` or `ds[[5, 1, 5]]`. It reads just those records.

        The order is always that of epoch 0. For another, use `ds.at_epoch(k)[i]`.

        Args:
            index: An integer, a slice, a list of integers or a boolean mask.
        """
        return self._indexer[index]

    def __repr__(self) -> str:
        return f"<tfra.Dataset {explaining.summary(self._plan)}>"

    def __copy__(self) -> Dataset:
        return self  # It never changes.

    def __reduce__(self) -> Any:
        raise TypeError(
            "A tfra dataset cannot be pickled or deep-copied. Send the other process a function "
            "that makes it: with the same seeds, it gives the same records."
        )

    @property
    def element_spec(self) -> Any:
        """The type and shape of each tensor, as in `x_spec, y_spec = ds.element_spec`.

        It is always known. A size is None where records differ, and for a batch that may be short.
        """
        return self._plan.spec

    @no_autograph
    def cardinality(self) -> tf.Tensor:
        """The number of elements, as in `steps = int(batches.cardinality())`. It reads nothing.

        After `repeat()` it is `tf.data.INFINITE_CARDINALITY`, which is negative.
        """
        length = self._plan.length
        return tf.constant(tf.data.INFINITE_CARDINALITY if length is None else length, tf.int64)

    @no_autograph
    def fingerprint(self) -> tf.Tensor:
        """A number that changes with the data and the transforms, as in `int(ds.fingerprint())`.

        It does not see Python code that a map calls.
        """
        keys = [each.key for each in randomness_in(self._plan)]
        return tf.constant(int(digest([content_key(self._plan), keys])[:16], 16), tf.uint64)

    def explain(self) -> str:
        """The plan, the path that each column takes, and what is slow, with its cure.

            print(batches.explain())

        It reads no records, so it cannot see a slow disk. The wording may change: do not parse it.
        """
        return explaining.explanation(self._plan)

    @staticmethod
    @no_autograph
    def from_tensor_slices(tensors: Any, name: str | None = None) -> tf.data.Dataset:
        """The rows of arrays in memory.

            data = tfra.from_tensor_slices(({"image": images}, labels))

        The arrays are copied, so later changes to them are not seen. A list is one array.

        Args:
            tensors: Arrays or ragged tensors of one length, in tuples and dicts.
        """
        if is_symbolic(tensors):
            return tf.data.Dataset.from_tensor_slices(tensors, name)
        if any(isinstance(each, tf.data.Dataset) for each in tf.nest.flatten(tensors)):
            return Stream(tf.data.Dataset.from_tensor_slices(tensors, name))
        return Dataset(Source(MemoryReader(tensors)))

    @staticmethod
    @no_autograph
    def range(
        *args: int, output_type: tf.DType = tf.int64, name: str | None = None
    ) -> tf.data.Dataset:
        """Python's `range`, in constant memory, as in `tfra.Dataset.range(10**12).shuffle()`.

        Args:
            *args: `stop`; or `start` and `stop`, and perhaps `step`.
            output_type: The numbers are cast to it, so a narrow type may repeat some.
        """
        if is_symbolic(args):
            return tf.data.Dataset.range(*args, output_type=output_type, name=name)
        numbers = range(*(integer(each, "range") for each in args))
        return Dataset(Source(RangeReader(numbers, output_type)))

    @staticmethod
    @no_autograph
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> tf.data.Dataset:
        """Datasets side by side, as in `tfra.Dataset.zip((images, labels)).shuffle()`.

        It ends with the shortest, where `tfra.zip` refuses lengths that differ.

        Args:
            *args: Several, or one tuple or dict of them. An ordinary one ends the index level.
            datasets: The same, by name.
        """
        nest = datasets if not args else args[0] if len(args) == 1 else args
        inputs = tf.nest.flatten(nest)
        plans = [each._plan for each in inputs if isinstance(each, Dataset)]
        lengths = [plan.length for plan in plans if plan.length is not None]
        is_usual = isinstance(nest, (tuple, dict)) and not (args and datasets)
        if not (is_usual and lengths and len(plans) == len(inputs)):
            return Followed.zip(*args, datasets=datasets, name=name)
        warn_of_other_orders(plans)
        cut = [plan if plan.length == min(lengths) else take(plan, min(lengths)) for plan in plans]
        return Dataset(zip_plans(tf.nest.pack_sequence_as(nest, cut)))

    @staticmethod
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> tf.data.Dataset:
        """`tfra.list_files`, as in `tfra.Dataset.list_files("train-*")`. It shuffles by default.

        Args:
            file_pattern: A glob or a URL, or several.
            shuffle: False gives the names in sorted order.
            seed: Makes the orders the same in every run.
        """
        return tfra.list_files(file_pattern, shuffle, seed, name)

    # tf.data's methods

    @no_autograph
    def shuffle(
        self,
        buffer_size: Any = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Permutes all elements, anew for each epoch, in constant memory.

            batches = data.shuffle(seed=0).batch(256)

        After `batch` it permutes whole batches, and after an endless `repeat()` each repetition.

        Args:
            buffer_size: Ignored.
            seed: Makes the orders the same in every run. A later `shard` needs one.
            reshuffle_each_iteration: False keeps one order for all epochs.
        """
        if is_symbolic(seed):
            size = self.cardinality() if buffer_size is None else buffer_size
            return super().shuffle(size, seed, reshuffle_each_iteration, name)
        if not is_symbolic(buffer_size) and buffer_size is not None and buffer_size == 1:
            warn("`shuffle(1)` keeps the order in tf.data, but here it permutes all. Leave it out.")
        by_epoch = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        randomness = new_randomness("shuffle", seed_or_none(seed), self._plan, by_epoch=by_epoch)
        return Dataset(shuffle(self._plan, randomness))

    @no_autograph
    def shard(
        self, num_shards: int, index: int, name: str | None = None, *, drop_remainder: bool = False
    ) -> Dataset:
        """Every `num_shards`-th element. No other is read.

            own = data.shuffle(seed=0).shard(hvd.size(), hvd.rank(), drop_remainder=True)

        Leave it out under a strategy, which shards by itself.

        Args:
            num_shards: How many shards there are.
            index: Which of them, from 0.
            drop_remainder: Makes all shards equally long.
        """
        if is_symbolic(num_shards, index):
            count = self.cardinality()
            even = super().take(count - count % num_shards * tf.cast(count > 0, tf.int64))
            return Followed.shard(even if drop_remainder else self, num_shards, index, name)
        shards, index = integer(num_shards, "num_shards"), integer(index, "index")
        return Dataset(shard(self._plan, shards, index, bool(drop_remainder)))

    @or_stock
    def take(self, count: int, name: str | None = None) -> Dataset:
        """The first elements, as in `trial = data.take(1000)`.

        After `shuffle` they are others in each epoch. For a validation part, use `split`.

        Args:
            count: How many, at most; -1 for all.
        """
        return Dataset(take(self._plan, self._cut("take", count)))

    @or_stock
    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first elements, which are never read, as in `rest = batches.skip(step)`.

        It skips in every epoch. To resume just one, use `at_epoch(k).skip(step)`.

        Args:
            count: How many; -1 for all.
        """
        return Dataset(skip(self._plan, self._cut("skip", count)))

    @or_stock
    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """Epochs in a row, each with its own order, as in `data.shuffle().repeat().batch(256)`.

        An endless dataset has no `len`, so Keras needs `steps_per_epoch`.

        Args:
            count: How many; None or -1 for no end.
        """
        return Dataset(repeat(self._plan, None if count is None else integer(count, "count")))

    @no_autograph
    def concatenate(self, dataset: tf.data.Dataset, name: str | None = None) -> Dataset:
        """This dataset and then another, as in `train.concatenate(extra).shuffle()`.

        For many files, one source over all of them is faster than a dataset for each.

        Args:
            dataset: With the same structure and types. An ordinary one ends the index level.
        """
        if not isinstance(dataset, Dataset):
            return super().concatenate(dataset, name)
        return Dataset(Concatenate(self._plan, dataset._plan))

    @or_stock
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stacks of consecutive elements, each read in one call, as in `data.shuffle().batch(256)`.

        Variable-length arrays straight from a source become ragged. Other shapes must agree.

        Args:
            batch_size: For all replicas together.
            drop_remainder: Leaves out a short last batch.
            num_parallel_calls: Ignored.
            deterministic: Ignored: batches always come in order.
        """
        return self._batch(batch_size, drop_remainder, stacking(self._plan))

    @or_stock
    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Batches of elements that are padded to one shape, as in `tokens.padded_batch(32, [128])`.

        Padding to the longest element makes every replica read the whole batch.

        Args:
            batch_size: For all replicas together.
            padded_shapes: For each tensor. A size of None stands for the batch's largest.
            padding_values: For each tensor, or one for all. By default, zeros and empty strings.
            drop_remainder: Leaves out a short last batch.
        """
        padding = collating.padding(self._plan, padded_shapes, padding_values)
        return self._batch(batch_size, drop_remainder, padding)

    @or_stock
    def ragged_batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        row_splits_dtype: tf.DType = tf.int64,
        name: str | None = None,
    ) -> Dataset:
        """Batches in which tensors of varying shape are ragged, as in `traces.ragged_batch(32)`.

        The spec decides: a tensor whose shape it fixes stays dense.

        Args:
            batch_size: For all replicas together.
            drop_remainder: Leaves out a short last batch.
            row_splits_dtype: `tf.int64` or `tf.int32`.
        """
        ragged = collating.ragged_stacking(self._plan, row_splits_dtype)
        return self._batch(batch_size, drop_remainder, ragged)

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
        """A function of each element. It runs only on those that later steps keep.

            scaled = data.map(lambda x, y: (x / 255, y))

        It runs a batch at a time where that gives the same bits, and `explain()` tells whether it
        does. A resumed run does not repeat its random draws. For those, use `random_map`.

        Args:
            map_func: Traced now. A tuple's parts are its arguments.
            num_parallel_calls: How many calls may run at once, or `tf.data.AUTOTUNE`.
            deterministic: Ignored: results always come in order.
            synchronous: Keeps the calls one after another.
            use_unbounded_threadpool: Gives each parallel call a thread, for functions that wait.
        """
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
            return Stream(plan.function.apply(self, calls, **attributes))
        return Dataset(plan)

    @or_stock
    def prefetch(self, buffer_size: int | None, name: str | None = None) -> Dataset:
        """Prepares elements while the last ones are in use, as in `batches.prefetch(2)`.

        Sources read ahead anyway, so it gains only after a costly `map`.

        Args:
            buffer_size: How many elements, or `tf.data.AUTOTUNE`.
        """
        size = tf.data.AUTOTUNE if buffer_size is None else buffer_size
        return Dataset(Hint(self._plan, prefetch=integer(size, "buffer_size", least=-1)))

    @no_autograph
    def with_options(self, options: tf.data.Options, name: str | None = None) -> Dataset:
        """The same elements under tf.data's options, as in `batches.with_options(options)`.

        They hold for the whole pipeline. None changes the order, or how tfra's strategies shard.

        Args:
            options: Copied now.
        """
        return Dataset(Hint(self._plan, options=tf.data.Options().merge(options)))

    @no_autograph
    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> tf.data.Dataset:
        """The elements that pass a test, as in `data.shuffle().filter(lambda x, y: y > 0)`.

        The result has no length, but a `shuffle` after it and any maps is still complete. `select`
        keeps the length too.

        Args:
            predicate: Gives a scalar boolean.
        """
        return one_by_one(self, "filter", predicate, name)

    @no_autograph
    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> tf.data.Dataset:
        """The elements that can be read and mapped, as in `records.ignore_errors().shuffle()`.

        It acts as `filter` does. After `batch`, a bad record takes its whole batch with it.

        Args:
            log_warning: Has TensorFlow log each error.
        """
        return one_by_one(self, "ignore_errors", log_warning, name)

    @or_stock
    def cache(self, filename: str = "", name: str | None = None) -> tf.data.Dataset:
        """Keeps each element once it has been computed, as in `data.map(decode).cache().shuffle()`.

        Whatever is random before it is frozen, so shuffle and augment after it.

        Args:
            filename: Keeps them in the folder `FILENAME.tfra`, for later runs too. By default they
                are kept in memory.
        """
        path = os.fsdecode(tf.get_static_value(filename) if tf.is_tensor(filename) else filename)
        plan = cached(self._plan, path)
        return super().cache(path, name) if plan is None else Dataset(plan)

    @or_stock
    def enumerate(self, start: int = 0, name: str | None = None) -> tf.data.Dataset:
        """Each element with its position, as in `for index, (x, y) in data.enumerate().shuffle()`.

        After an endless `repeat()`, it ends the index level.

        Args:
            start: The first number.
        """
        if self._plan.length is None:
            return super().enumerate(start, name)
        numbers = range(first := integer(start, "start"), first + self._plan.length)
        return Dataset(zip_plans((Source(RangeReader(numbers)), self._plan)))

    @no_autograph
    def rebatch(
        self, batch_size: Any, drop_remainder: bool = False, name: str | None = None
    ) -> tf.data.Dataset:
        """The rows of the batches, in batches of another size, as in `batches.rebatch(32)`.

        It leaves the index level, except where `keras.distribution` calls it.

        Args:
            batch_size: One, or several to take in turn.
            drop_remainder: Leaves out a short last batch.
        """
        stream = super().rebatch(batch_size, drop_remainder, name)
        return _Rebatched(stream, self._plan) if is_sharding_for_processes() else stream

    # New methods

    @no_autograph
    def block_shuffle(
        self, block_size: int | None = None, window: int | None = None, *, seed: int | None = None
    ) -> Dataset:
        """Permutes all elements, anew for each epoch, but draws from only a few blocks at a time.

            batches = tfra.HDF5Dataset("s3://bucket/*.h5", ("x", "y")).block_shuffle().batch(256)

        It is for data that no local disk holds. Each window's blocks come from all over the data,
        yet the records of a block always come close together. If you can, use `shuffle`.

        Args:
            block_size: How many neighbours a block has. By default, whole chunks of about 1 MiB.
            window: How many blocks are mixed at a time. By default, from 16 to 128.
            seed: Makes the orders the same in every run. A later `shard` needs one.
        """
        size = None if block_size is None else integer(block_size, "block_size", least=1)
        window = None if window is None else integer(window, "window", least=1)
        randomness = new_randomness("block_shuffle", seed_or_none(seed), self._plan)
        make = functools.partial(block_shuffle, size=size, window=window)
        return Dataset(shuffle(self._plan, randomness, make))

    @no_autograph
    def at_epoch(self, k: int) -> Dataset:
        """What one pass gives. `batches.at_epoch(epoch).skip(step)` resumes any loop.

        The result never reshuffles: every pass over it is the same.

        Args:
            k: The number of the pass, from 0.
        """
        return Dataset(AtEpoch(self._plan, integer(k, "k", least=0)))

    @no_autograph
    def from_epoch(self, k: int) -> Dataset:
        """Passes that count on from `k`, as in `model.fit(batches.from_epoch(5), initial_epoch=5)`.

        Call it last, since later steps count from 0. `tfra.BackupAndRestore` does not need it.

        Args:
            k: The number of the first pass, from 0.
        """
        if self._plan.length is None:
            raise ValueError(
                "`fit` reads an endless dataset in one pass, so `from_epoch` cannot tell where an "
                "epoch starts. Use `skip(k * steps_per_epoch)`."
            )
        counter = Randomness("from_epoch", seed=0, upstream=0)
        return Dataset(FromEpoch(self._plan, integer(k, "k", least=0), counter))

    @no_autograph
    def select(self, indices_or_mask: Any) -> Dataset:
        """Some of the elements, as in `data.select(labels != 3)`. No other is read.

        It addresses positions, so call it before `shuffle`.

        Args:
            indices_or_mask: Positions, keys or bare names, in any order and with repeats; or a
                boolean for each element. Those may be a dataset, such as `data.map(is_good)`,
                which is read once, now.
        """
        if isinstance(indices_or_mask, tf.data.Dataset):
            indices_or_mask = mask_of(indices_or_mask, addressable_length(self._plan, "select"))
        elif are_keys(indices_or_mask):
            addressable_length(self._plan, "select")
            indices_or_mask = positions_of(self._plan, indices_or_mask)
        return Dataset(select(self._plan, indices_or_mask))

    @no_autograph
    def split(
        self,
        fractions: Sequence[float],
        *,
        seed: int | None = 0,
        stratify: Any = None,
        groups: Any = None,
        shuffle: bool = True,
        gap: int = 0,
        stable: bool = False,
    ) -> tuple[Dataset, ...]:
        """Disjoint parts that cover the dataset, the same in every epoch and run.

            train, val = data.split([0.9, 0.1], stratify=labels, groups=patients)

        Unless it is `stable`, adding records moves others from part to part.

        Args:
            fractions: Each part's share. They sum to 1.
            seed: None gives other parts in each run.
            stratify: Labels, as `balance` takes them. Each class is shared out in proportion.
            groups: Labels, "file", or "group" for what a `*` matches. Each lies in one part.
            shuffle: False gives consecutive parts, as for a time series.
            gap: How many elements are then left out between two parts.
            stable: Makes a record's part depend only on the seed and its group or key. The sizes
                are then approximate.
        """
        how = (seed_or_none(seed), stratify, groups, bool(shuffle), integer(gap, "gap", least=0))
        return tuple(map(Dataset, splitting.split(self._plan, fractions, *how, bool(stable))))

    @no_autograph
    def kfold(
        self, k: int, *, seed: int | None = 0, stratify: Any = None, groups: Any = None
    ) -> list[tuple[Dataset, Dataset]]:
        """Pairs for cross-validation, as in `for train, val in data.kfold(5, groups="file")`.

        Each element is in one validation part. For a time series, use `split(…, shuffle=False)`.

        Args:
            k: How many pairs.
            seed: None gives other folds in each run.
            stratify: As for `split`.
            groups: As for `split`.
        """
        how = (integer(k, "k", least=2), seed_or_none(seed), stratify, groups)
        return [(Dataset(a), Dataset(b)) for a, b in splitting.kfold(self._plan, *how)]

    def keys(self) -> Sequence[tuple[str, int | str]]:
        """Each element's file, and its row there or, for a `*` record, its name.

            predicted = dict(zip(val.keys(), model.predict(val.batch(256))))

        The order is always that of epoch 0. For another, use `ds.at_epoch(k).keys()`.
        """
        return Keys(self._plan)

    @no_autograph
    def balance(
        self, labels: Any, weights: Mapping[Any, float] | None = None, *, seed: int | None = None
    ) -> Dataset:
        """As many elements, in a random order, with classes drawn equally or by `weights`.

            even = train.balance(train.map(lambda x, y: y))

        Each class cycles through its own records, so rare ones repeat. Call it after `split`.

        Args:
            labels: An array or a one-column dataset, with the label of each position.
            weights: Each class's share, by label.
            seed: Makes the orders the same in every run.
        """
        classes = classes_of(labels, addressable_length(self._plan, "balance"))
        return Dataset(draw.balance(self._plan, classes, weights, seed_or_none(seed)))

    @no_autograph
    def sliding_windows(
        self, size: int, shift: int = 1, stride: int = 1, *, within: Any = None
    ) -> Dataset:
        """Stacks of consecutive elements, as in `series.sliding_windows(48).shuffle()`.

        Only full windows are given. Without `within`, they run across the joins between files.

        Args:
            size: How many elements a window has.
            shift: From the start of one window to that of the next.
            stride: From one element of a window to the next.
            within: Labels, "file" or "group", as `split` takes them. No window spans two.
        """
        numbers = {"size": size, "shift": shift, "stride": stride}
        size, shift, stride = (integer(value, name, least=1) for name, value in numbers.items())
        return Dataset(splitting.sliding_windows(self._plan, size, shift, stride, within))

    @no_autograph
    def random_map(
        self, fn: Callable[[Any, tf.Tensor], Any], *, seed: int | None = None
    ) -> Dataset:
        """Augmentation that a resumed run repeats: seeds depend on the epoch and position alone.

            noisy = rows.random_map(lambda x, seed: x + tf.random.stateless_normal([8], seed))

        Put it before `batch`, or its results depend on the number of replicas.

        Args:
            fn: Takes an element, whole, and a seed for `tf.random.stateless_*`. Or a Keras layer,
                whose draws then come from that seed. Of a tuple, a layer gets the first part.
            seed: Makes those seeds the same in every run.
        """
        randomness = new_randomness("random_map", seed_or_none(seed), self._plan)
        return Dataset(
            traced_map(self._plan, seeded_function(fn), randomness, parallel_calls=tf.data.AUTOTUNE)
        )

    def _batch(self, size: int, drop_remainder: bool, how: Collate) -> Dataset:
        size = integer(size, "batch_size", least=1)
        return Dataset(Batch(self._plan, size, 1, how, bool(drop_remainder)))

    def _cut(self, method: str, count: int) -> int:
        check_step(self, method, count := integer(count, "count"))
        return count


class _Rebatched(Stream):
    """What Keras shards next."""

    def __init__(self, stock: tf.data.Dataset, whole: Node) -> None:
        self._whole = whole
        super().__init__(stock)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        return Dataset(own_part(self._whole, num_shards, index))


def _lowered_for_a_look(plan: Node) -> tf.data.Dataset:
    """Keras's, at the shapes. It uses up no epoch."""
    return lower_for_iterator(plan, start_pass=fixed_at({}), peeking=True)


def _lowered_for_tf_data(plan: Node) -> tf.data.Dataset:
    with tf.init_scope():
        return labelled(lower(plan), plan)
