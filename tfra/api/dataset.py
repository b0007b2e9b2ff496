"""`tfra.Dataset`: tf.data's face over a plan."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tfra.api import explaining, listing, patching, splitting, windows
from tfra.api.arguments import integer, is_symbolic, or_stock, parallel_calls, seed_or_none
from tfra.api.indexing import Indexer
from tfra.api.keys import Keys, are_keys, positions_of
from tfra.api.labels import classes_of, labels_for, mask_of
from tfra.api.origins import Key, Origins
from tfra.api.records import Records, records_of
from tfra.api.stock_methods import StockMethods, translated
from tfra.common.messages import warn
from tfra.common.types import Element, Nest, Spec
from tfra.compat import keras as keras_private
from tfra.compat.building import no_autograph
from tfra.compat.functions import Function
from tfra.compat.iterating import iterate
from tfra.execute import collating
from tfra.execute.contents import content_key
from tfra.execute.passes import fixed_at, pipeline_for_iterator
from tfra.execute.replaying import not_restored
from tfra.plan import draw
from tfra.plan.access import accesses
from tfra.plan.batch import Batch, Collate, stacking
from tfra.plan.block_shuffle import block_shuffle
from tfra.plan.cache import is_filled
from tfra.plan.classes import Label
from tfra.plan.concatenate import Concatenate
from tfra.plan.counting import last_batches
from tfra.plan.epochs import (
    AtEpoch,
    FromEpoch,
    choices_in,
    new_randomness,
    randomness_in,
    reorders_by_epoch,
)
from tfra.plan.hints import Prefetch, WithOptions
from tfra.plan.node import Node, blocks_of, require_index_level, split_off_last_steps, walk
from tfra.plan.randomness import Randomness
from tfra.plan.select import addressable_length, select
from tfra.plan.source import Source
from tfra.plan.stream import ENDLESS, UNKNOWN, Stream, cardinality, foreign_nodes, is_step
from tfra.plan.zip import zip_plans
from tfra.sources.access import Pattern
from tfra.sources.memory import MemoryReader, RangeReader
from tfra.storage.diskcache.entries import digest
from tfra.translate import steps
from tfra.translate.datasets import plan_of
from tfra.translate.filled import with_a_length
from tfra.translate.guards import require_pairing
from tfra.translate.parts import note_parts

_SEED_SPEC = tf.TensorSpec([2], tf.int64)


class Dataset(StockMethods):
    """A `tf.data.Dataset` that knows which records come next before it reads any.

        batches = tfra.HDF5Dataset("cells-*.h5", ("x", "y")).shuffle().batch(256)

    All of tf.data's methods work on it, and give another. After one whose result only reading
    tells, such as `filter` or `unbatch`, it is a stream: it has no `ds[i]`, but still resumes.

    Make one with a source such as `tfra.HDF5Dataset`, or with `tfra.from_dataset`, and not by
    calling this class. Every `name` argument is there to match tf.data's, and is ignored.
    """

    def _rows_a_batch(self, only_just_batched: bool = False) -> int | None:
        plan = self._plan
        if not only_just_batched:
            plan, _ = split_off_last_steps(
                plan, lambda step: step.is_stream and step.treats_each_alone
            )
        if isinstance(plan, Stream):
            if not is_step(plan, "batch", "padded_batch"):
                return None
            return plan.batch_size
        sizes = {batch.size for batch in last_batches(plan)}
        is_told = len(sizes) == 1 and (isinstance(plan, Batch) or not only_just_batched)
        return sizes.pop() if is_told else None

    @functools.cached_property
    def _indexer(self) -> Indexer:
        return Indexer(self._plan)

    @no_autograph
    def __iter__(self) -> Iterator[Element]:
        if keras_private.is_peeking():
            return iterate(functools.partial(self._built, _pipeline_for_a_peek))
        pipeline = functools.partial(self._built, pipeline_for_iterator)
        before_saving = functools.partial(_require_a_trusted_state, self._plan)
        return iterate(pipeline, randomness_in(self._plan), before_saving)

    @no_autograph
    def __len__(self) -> int:
        if cardinality(self._plan) == UNKNOWN and tf.executing_eagerly():
            self._take_on(with_a_length(self._plan))
        if (count := cardinality(self._plan)) == ENDLESS:
            raise TypeError("The dataset is infinite.")
        if count < 0:
            require_index_level(self._plan, "`len`")
        return count

    @no_autograph
    def __getitem__(self, index: Any) -> Element:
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

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A tfra dataset cannot be pickled or deep-copied. Send the other process a function "
            "that makes it: with the same seeds, it gives the same records."
        )

    @property
    def element_spec(self) -> Spec:
        """The type and shape of each tensor, as in `x_spec, y_spec = ds.element_spec`.

        It is always known. A size is None where records differ, and for a batch that may be short.
        """
        return self._spec

    @no_autograph
    def cardinality(self) -> tf.Tensor:
        """The number of elements, as in `steps = int(batches.cardinality())`. It reads nothing.

        After `repeat()` it is `tf.data.INFINITE_CARDINALITY`, and after `filter` it is
        `tf.data.UNKNOWN_CARDINALITY`. Both are negative.
        """
        return tf.constant(cardinality(self._plan), tf.int64)

    @no_autograph
    def fingerprint(self) -> tf.Tensor:
        """A number that changes with the data and the transforms, as in `int(ds.fingerprint())`.

        It does not see the files that a map opens.
        """
        keys = choices_in(self._plan)
        return tf.constant(int(digest([content_key(self._plan), keys])[:16], 16), tf.uint64)

    def explain(self) -> str:
        """The plan, the path that each column takes, and what is slow, with its cure.

            print(batches.explain())

        It reads no records, so it cannot see a slow disk. The wording may change: do not parse it.
        """
        return explaining.explanation(self._plan)

    @staticmethod
    @no_autograph
    def from_tensor_slices(tensors: Nest, name: str | None = None) -> tf.data.Dataset:
        """The rows of arrays in memory.

            data = tfra.from_tensor_slices(({"image": images}, labels))

        The arrays are copied, so later changes to them are not seen. A list is one array.

        Args:
            tensors: Arrays or ragged tensors of one length, in tuples and dicts.
        """
        if is_symbolic(tensors):
            return tf.data.Dataset.from_tensor_slices(tensors, name)
        leaves = tf.nest.flatten(tensors)
        if any(isinstance(leaf, (tf.data.Dataset, tf.SparseTensor)) for leaf in leaves):
            return Dataset(plan_of(tf.data.Dataset.from_tensor_slices(tensors, name)))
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
        numbers = range(*(integer(argument, "range") for argument in args))
        return Dataset(Source(RangeReader(numbers, output_type)))

    @staticmethod
    @no_autograph
    def zip(*args: Nest, datasets: Nest = None, name: str | None = None) -> tf.data.Dataset:
        """Datasets side by side, as in `tfra.Dataset.zip((images, labels)).shuffle()`.

        It ends with the shortest, where `tfra.zip` refuses lengths that differ.

        Args:
            *args: Several, or one tuple or dict of them.
            datasets: The same, by name.
        """
        nest = args or datasets
        if len(args) == 1:
            (nest,) = args
        inputs = tf.nest.flatten(nest)
        plans = steps.with_own_draws(
            [dataset._plan for dataset in inputs if isinstance(dataset, Dataset)]
        )
        require_pairing(plans)
        is_usual = isinstance(nest, (tuple, dict)) and not (args and datasets)
        if not is_usual or len(plans) < len(inputs) or any(plan.is_stream for plan in plans):
            return translated(tf.data.Dataset.zip, *args, datasets=datasets)
        return Dataset(steps.zip_shortest(tf.nest.pack_sequence_as(nest, plans)))

    @staticmethod
    @no_autograph
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> tf.data.Dataset:
        """The names of the files that match, in a new random order for each epoch.

            records = tfra.list_files("train-*").interleave(tfra.TFRecordDataset).shuffle()

        It is tf.data's, with one extra: a later `shard` needs no seed. Given to a source, directly
        or by `interleave` or `flat_map`, it makes one dataset of all the files. Its shuffle moves
        whole files, so shuffle the records too.

        Args:
            file_pattern: A glob or a URL, or several.
            shuffle: False gives the names in sorted order.
            seed: Makes the orders the same in every run.
        """
        if is_symbolic(file_pattern, seed):
            return tf.data.Dataset.list_files(file_pattern, shuffle, seed, name)
        is_shuffled = shuffle is None or bool(shuffle)
        return Dataset(listing.list_files(file_pattern, is_shuffled, seed_or_none(seed)))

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
            buffer_size: 1 keeps the order. Any other matters only where the shuffle has to be a
                buffer, as after `unbatch`.
            seed: Makes the orders the same in every run. A later `shard` needs one.
            reshuffle_each_iteration: False keeps one order for all epochs.
        """
        if is_symbolic(seed):
            size = self.cardinality() if buffer_size is None else buffer_size
            return super().shuffle(size, seed, reshuffle_each_iteration, name)
        is_given = buffer_size is not None and not is_symbolic(buffer_size)
        size = integer(buffer_size, "buffer_size") if is_given else None
        by_epoch = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        randomness = new_randomness("shuffle", seed_or_none(seed), self._plan, by_epoch=by_epoch)
        return Dataset(steps.shuffle(self._plan, randomness, size))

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
            return tf.data.Dataset.shard(even if drop_remainder else self, num_shards, index, name)
        shards = integer(num_shards, "num_shards")
        index = integer(index, "index")
        return Dataset(steps.shard(self._plan, shards, index, bool(drop_remainder)))

    @or_stock
    def take(self, count: int, name: str | None = None) -> Dataset:
        """The first elements, as in `trial = data.take(1000)`.

        After `shuffle` they are others in each epoch. For a validation part, use `split`.

        Args:
            count: How many, at most; -1 for all.
        """
        return Dataset(note_parts(listing.cut(self._plan, "take", integer(count, "count"))))

    @or_stock
    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first elements, which are never read, as in `rest = batches.skip(step)`.

        It skips in every epoch. To resume just one, use `at_epoch(k).skip(step)`.

        Args:
            count: How many; -1 for all.
        """
        return Dataset(note_parts(listing.cut(self._plan, "skip", integer(count, "count"))))

    @or_stock
    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """Epochs in a row, each with its own order, as in `data.shuffle().repeat().batch(256)`.

        An endless dataset has no `len`, so Keras needs `steps_per_epoch`.

        Args:
            count: How many; None or -1 for no end.
        """
        return Dataset(steps.repeat(self._plan, None if count is None else integer(count, "count")))

    @no_autograph
    def concatenate(self, dataset: tf.data.Dataset, name: str | None = None) -> Dataset:
        """This dataset and then another, as in `train.concatenate(extra).shuffle()`.

        For many files, one source over all of them is faster than a dataset for each.

        Args:
            dataset: With the same structure and types.
        """
        if not isinstance(dataset, Dataset) or self._plan.is_stream or dataset._plan.is_stream:
            return translated(tf.data.Dataset.concatenate, self, dataset)
        return Dataset(Concatenate(*steps.with_own_draws([self._plan, dataset._plan])))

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
        if self._plan.is_stream:
            return translated(tf.data.Dataset.batch, self, batch_size, drop_remainder)
        return self._batch(batch_size, drop_remainder, stacking(self._plan))

    @or_stock
    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Nest = None,
        padding_values: Nest = None,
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
        if self._plan.is_stream:
            arguments = batch_size, padded_shapes, padding_values, drop_remainder
            return translated(tf.data.Dataset.padded_batch, self, *arguments)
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
        if self._plan.is_stream:
            arguments = batch_size, drop_remainder, row_splits_dtype
            return translated(tf.data.Dataset.ragged_batch, self, *arguments)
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
        does. Its random ops and Keras layers draw anew in each epoch, and alike after a restart.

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
        trace = functools.partial(Function.traced, map_func)
        if (function := trace(self._plan.spec)).captures_symbols:
            return function.apply(self, calls, **attributes)
        return Dataset(steps.mapped(self._plan, function, trace, calls, attributes))

    @or_stock
    def prefetch(self, buffer_size: int | None, name: str | None = None) -> Dataset:
        """Prepares elements while the last ones are in use, as in `batches.prefetch(2)`.

        Sources read ahead anyway, so it gains only after a costly `map`.

        Args:
            buffer_size: How many elements, or `tf.data.AUTOTUNE`.
        """
        size = tf.data.AUTOTUNE if buffer_size is None else buffer_size
        return Dataset(Prefetch(self._plan, integer(size, "buffer_size", least=-1)))

    @no_autograph
    def with_options(self, options: tf.data.Options, name: str | None = None) -> Dataset:
        """The same elements under tf.data's options, as in `batches.with_options(options)`.

        They hold for the whole pipeline. None changes the order, or how tfra's strategies shard.

        Args:
            options: Copied now.
        """
        return Dataset(WithOptions(self._plan, tf.data.Options().merge(options)))

    @no_autograph
    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> tf.data.Dataset:
        """The elements that pass a test, as in `data.shuffle().filter(lambda x, y: y > 0)`.

        The result has no length, but a `shuffle` after it and any maps is still complete. `select`
        keeps the length too.

        Args:
            predicate: Gives a scalar boolean.
        """
        return translated(tf.data.Dataset.filter, self, predicate)

    @no_autograph
    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> tf.data.Dataset:
        """The elements that can be read and mapped, as in `records.ignore_errors().shuffle()`.

        It acts as `filter` does. After `batch`, a bad record takes its whole batch with it. A file
        that has changed, or that a server no longer gives, is still an error.

        Args:
            log_warning: Has TensorFlow log each error.
        """
        plan = self._plan
        logs = bool(log_warning)
        arguments = {"log_warning": logs}  # Backups have it in their fingerprints.
        return Dataset(Stream("ignore_errors", (plan,), arguments, plan.spec, logs_errors=logs))

    @or_stock
    def cache(self, filename: str = "", name: str | None = None) -> tf.data.Dataset:
        """Keeps each element once it has been computed, as in `data.map(decode).cache().shuffle()`.

        Whatever is random before it is frozen, so shuffle and augment after it.

        Args:
            filename: Keeps them in the folder `FILENAME.tfra`, for later runs too. By default they
                are kept in memory.
        """
        path = os.fsdecode(tf.get_static_value(filename) if tf.is_tensor(filename) else filename)
        plan = steps.cache(self._plan, path)
        if reorders_by_epoch(self._plan) and not reorders_by_epoch(plan):
            warn(
                "`cache` after a shuffle keeps the first epoch's order for all epochs, as in "
                "tf.data. Call `cache` before `shuffle` and `filter`."
            )
        return Dataset(plan)

    @or_stock
    def enumerate(self, start: int = 0, name: str | None = None) -> tf.data.Dataset:
        """Each element with its position, as in `for index, (x, y) in data.enumerate().shuffle()`.

        The number stays with its element through later steps.

        Args:
            start: The first number.
        """
        if self._plan.length is None:
            return translated(tf.data.Dataset.enumerate, self, start)
        first = integer(start, "start")
        numbers = range(first, first + self._plan.length)
        return Dataset(zip_plans((Source(RangeReader(numbers)), self._plan)))

    @no_autograph
    def rebatch(
        self, batch_size: Any, drop_remainder: bool = False, name: str | None = None
    ) -> tf.data.Dataset:
        """The rows of the batches, in batches of another size, as in `batches.rebatch(32)`.

        The result is a stream, except where `keras.distribution` calls it.

        Args:
            batch_size: One, or several to take in turn.
            drop_remainder: Leaves out a short last batch.
        """
        if keras_private.is_the_caller():
            from tfra.api.keras_distribution import ToBeSharded  # a subclass

            return ToBeSharded(self._plan)
        return translated(tf.data.Dataset.rebatch, self, batch_size, drop_remainder)

    @no_autograph
    def apply(self, transformation_func: Callable[..., tf.data.Dataset]) -> tf.data.Dataset:
        """What a function makes of the dataset, as in `data.apply(preprocess)`.

        If it adds a step that tfra does not know, the result is an ordinary dataset.

        Args:
            transformation_func: Takes a dataset and gives one.
        """
        result = transformation_func(self)
        if not isinstance(result, tf.data.Dataset):
            raise TypeError(f"The function given to `apply` must return a dataset, not {result!r}.")
        if isinstance(result, Dataset) or not tf.executing_eagerly():
            return result
        plan = plan_of(result)
        is_known = foreign_nodes(plan) <= foreign_nodes(self._plan)
        if not is_known:
            return result
        return Dataset(plan, result.element_spec)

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
        if block_size is None:
            size = None
        else:
            size = integer(block_size, "block_size", least=1)
        window = None if window is None else integer(window, "window", least=1)
        randomness = new_randomness("block_shuffle", seed_or_none(seed), self._plan)

        def make(plan: Node, randomness: Randomness) -> Node:
            if any(access.pattern == Pattern.AT_RANDOM for access in accesses(plan).values()):
                warn(
                    "`block_shuffle` comes after a step that scatters the records, such as `split` "
                    "or `shuffle`, so it reads at random all the same. Split with `stable=True`, "
                    "`groups` or `shuffle=False`, whose parts keep the stored order."
                )
            return block_shuffle(plan, randomness, blocks_of(plan), size, window)

        stored, _ = splitting.in_stored_order(self._plan)
        return Dataset(steps.shuffle(stored, randomness, None, make))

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
        if cardinality(self._plan) == ENDLESS:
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
        selected = select(self._plan, indices_or_mask)
        if not selected.has_duplicates:
            return Dataset(selected)
        below, reapply = steps.below_draws(self._plan)
        return Dataset(reapply(selected.with_children(below)))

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

        Unless it is `stable`, adding records moves others from part to part. After `from_dataset`,
        it splits the records beneath the shuffle and the batches, and applies those to each part.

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
        gap = integer(gap, "gap", least=0)
        how = splitting.SplitOptions(
            seed_or_none(seed), stratify, groups, bool(shuffle), gap, bool(stable)
        )
        records = records_of(self._plan)
        return tuple(self._part(records, part) for part in splitting.split(records, fractions, how))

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
        records = records_of(self._plan)
        how = splitting.SplitOptions(seed_or_none(seed), stratify, groups)
        folds = splitting.kfold(records, integer(k, "k", least=2), how)
        return [(self._part(records, train), self._part(records, val)) for train, val in folds]

    def _part(self, records: Records, part: Node) -> Dataset:
        """It has this dataset's attributes, such as `class_names`."""
        dataset = Dataset(records.loaded(part))
        copy_attributes(self, dataset)
        paths = getattr(self, "file_paths", None)  # of Keras's loaders
        has_rows = not (reorders_by_epoch(part) or any(map(is_filled, walk(part))))
        if paths and len(paths) == records.plan.length and has_rows:
            rows = Origins(part).at(np.arange(part.length or 0)) % len(paths)
            dataset.file_paths = [paths[row] for row in rows]
        return dataset

    def keys(self) -> Sequence[Key]:
        """Each element's file; its row there or, for a `*` record, its name; and a patch's corner.

            predicted = dict(zip(val.keys(), model.predict(val.batch(256))))

        A dataset that reshuffles has no keys. Fix its order first, with `at_epoch`.
        """
        return Keys(self._plan)

    @no_autograph
    def balance(
        self, labels: Any, weights: Mapping[Label, float] | None = None, *, seed: int | None = None
    ) -> Dataset:
        """As many elements, in a random order, with classes drawn equally or by `weights`.

            even = train.balance(train.map(lambda x, y: y))

        Each class cycles through its own records, so rare ones repeat. Call it after `split`.

        Args:
            labels: An array or a one-column dataset, with the label of each position.
            weights: Each class's share, by label.
            seed: Makes the orders the same in every run.
        """
        records = records_of(self._plan)
        length = addressable_length(records.plan, "balance")
        classes = classes_of(labels_for(records, labels), length)
        below, reapply = steps.below_draws(records.plan)
        balanced = draw.balance(below, classes, weights, seed_or_none(seed))
        return self._part(records, reapply(balanced))

    @no_autograph
    def sliding_windows(
        self, size: int, shift: int = 1, stride: int = 1, *, within: Any = None
    ) -> Dataset:
        """Stacks of consecutive elements, as in `series.sliding_windows(48).shuffle()`.

        Only full windows are given, and none lies across a gap that `select` has left. Without
        `within`, they run across the joins between files.

        Args:
            size: How many elements a window has.
            shift: From the start of one window to that of the next.
            stride: From one element of a window to the next.
            within: Labels, "file" or "group", as `split` takes them. No window spans two.
        """
        size = integer(size, "size", least=1)
        shift = integer(shift, "shift", least=1)
        stride = integer(stride, "stride", least=1)
        return Dataset(windows.sliding_windows(self._plan, size, shift, stride, within))

    @no_autograph
    def patches(
        self,
        size: Sequence[int | None],
        shift: int | Sequence[int] | None = None,
        *,
        drop_remainder: bool = False,
        padding_values: Nest = None,
    ) -> Dataset:
        """The patches of each element. Before any `map`, only the patches are read.

            crops = volumes.patches((64, 64, 64), shift=1).shuffle().take(10_000)

        Patches that touch or overlap reach every value, since the last one along each axis is
        moved back to end at the edge. All columns with those axes are cut alike, and so is a mask
        that has only the axes which are cut. Other columns, such as labels, repeat.

        Args:
            size: Along the leading axes. None takes a whole axis.
            shift: From one corner to the next, for all axes or for each. By default, `size`.
            drop_remainder: Moves no patch back, and leaves out an element that is too small.
            padding_values: Fills up an element that is too small. One for all columns, or one for
                each.
        """
        plan = self._plan
        tiling = patching.checked_tiling(plan, size, shift, bool(drop_remainder), padding_values)
        if patching.can_count_patches(plan, tiling):
            return Dataset(patching.patches(plan, tiling, padding_values))
        cut = functools.partial(patching.patches_of_one, plan.spec, tiling, padding_values)
        return translated(tf.data.Dataset.flat_map, self, no_autograph(cut))

    @no_autograph
    def random_map(
        self, fn: Callable[[Element, tf.Tensor], Element], *, seed: int | None = None
    ) -> Dataset:
        """A map that is given a seed for each element, from the epoch and the position alone.

            noisy = rows.random_map(lambda x, seed: x + tf.random.stateless_normal([8], seed))

        Put it before `batch`, or its results depend on the number of replicas.

        Args:
            fn: Takes an element, whole, and a seed for `tf.random.stateless_*`. Or a Keras layer,
                whose draws then come from that seed. Of a tuple, a layer gets the first part.
            seed: Makes those seeds the same in every run.
        """
        randomness = new_randomness("random_map", seed_or_none(seed), self._plan)

        def trace(spec: Spec) -> Function:
            return Function.traced(keras_private.as_augmentation(fn), (spec, _SEED_SPEC))

        function = trace(self._plan.spec)
        return Dataset(
            steps.mapped(self._plan, function, trace, tf.data.AUTOTUNE, randomness=randomness)
        )

    def _batch(self, size: int, drop_remainder: bool, how: Collate) -> Dataset:
        size = integer(size, "batch_size", least=1)
        return Dataset(Batch(self._plan, size, 1, how, bool(drop_remainder)))


def copy_attributes(source: tf.data.Dataset, target: Dataset) -> None:
    for name, value in vars(source).items():
        if not name.startswith("_"):
            setattr(target, name, value)


def _require_a_trusted_state(plan: Node) -> None:
    if step := not_restored(plan):
        raise TypeError(
            f"tf.data's saved state of `{step}` is not known to give the same elements again. Use "
            "`tfra.BackupAndRestore`, or save the epoch and the step, and go on with "
            "`data.at_epoch(epoch).skip(step)`."
        )


def _pipeline_for_a_peek(plan: Node) -> tf.data.Dataset:
    """Keras's, at the shapes. It uses up no epoch."""
    return pipeline_for_iterator(plan, start_pass=fixed_at({}), peeking=True)
