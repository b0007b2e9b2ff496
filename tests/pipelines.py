"""Random pipelines of tf.data's, whose elements are numbers. Any step may come at any place."""

import dataclasses

import numpy as np
import tensorflow as tf

Dataset = tf.data.Dataset
experimental = tf.data.experimental
LENGTHS = [5, 0, 12, 7, 30, 4]


def write_files(folder, lengths=LENGTHS):
    """Each record is a number, and the numbers rise from file to file."""
    names = {"records": [], "lines": []}
    for file, length in enumerate(lengths):
        numbers = [b"%d" % (100 * file + n) for n in range(length)]
        names["lines"].append(str(folder / f"{file}.txt"))
        (folder / f"{file}.txt").write_bytes(b"\n".join(numbers))
        names["records"].append(str(folder / f"{file}.tfrecord"))
        with tf.io.TFRecordWriter(names["records"][-1]) as writer:
            for record in numbers:
                writer.write(record)
    return names


def number(text):
    return tf.strings.to_number(text, tf.int64)


def pair(a, b):
    """One number, which tells what was paired with what."""
    return (a * 1009 + b) % 1_000_003


def total(rows):
    """It depends on their order."""
    return tf.reduce_sum(rows * tf.range(1, tf.size(rows, tf.int64) + 1))


def coin(seed):
    return tf.random.uniform([], 0, 4, tf.int64, seed=seed)


def _lines(n):
    return lambda name: tf.data.TextLineDataset(name).skip(n % 2).map(number)


def _counted(d):
    count = tf.Variable(0, dtype=tf.int64)
    bump = tf.function(lambda: count.assign_add(1))
    return d.map(lambda x: pair(x, bump()))


def _fails_at_times(d, n):
    return d.map(lambda x: x + 0 // (x % (3 + n)))


SOURCES = {
    "range": lambda names, n: Dataset.range(n, 60, 1 + n % 3),
    "slices": lambda names, n: Dataset.from_tensor_slices(np.arange(20 + n) ** 2),
    "records": lambda names, n: tf.data.TFRecordDataset(
        names["records"], num_parallel_reads=n % 4 or None
    ).map(number),
    "lines": lambda names, n: Dataset.from_tensor_slices(names["lines"]).interleave(
        _lines(n), 1 + n % 4, 1 + n % 3
    ),
    "parallel_interleave": lambda names, n: Dataset.from_tensor_slices(names["lines"]).apply(
        experimental.parallel_interleave(_lines(n), 2 + n % 3)
    ),
    "shuffled files": lambda names, n: Dataset.list_files(names["lines"], seed=n).interleave(
        _lines(n), 1 + n % 3, 1 + n % 2, num_parallel_calls=n % 2 or None
    ),
    "shuffled and repeated files": lambda names, n: (
        Dataset.from_tensor_slices(names["records"])
        .shuffle(2 + n, seed=n)
        .repeat(2)
        .interleave(tf.data.TFRecordDataset, 1 + n % 3)
        .map(number)
    ),
    "some shuffled files": lambda names, n: (
        Dataset.list_files(names["lines"], seed=n).skip(1 + n % 3).flat_map(_lines(n))
    ),
}

RANDOM_ORDERS = {
    "small shuffle": lambda d, n: d.shuffle(2 + n, seed=n % 3),
    "large shuffle": lambda d, n: d.shuffle(40 + 100 * n, seed=n % 3),
    "shuffle of batches": lambda d, n: d.batch(2 + n % 3).shuffle(3, seed=n).unbatch(),
    "shuffle_and_repeat": lambda d, n: d.apply(experimental.shuffle_and_repeat(5, 2, n)),
    "sample_from_datasets": lambda d, n: Dataset.sample_from_datasets(
        [d, Dataset.range(9)], [0.6, 0.4], seed=n, rerandomize_each_iteration=n % 2 == 0
    ),
}

# These give the same elements, in some order, whatever the order of their input.
IGNORE_ORDER = {
    "map": lambda d, n: d.map(lambda x: x * 2 + n, num_parallel_calls=n % 3 or None),
    "repeat": lambda d, n: d.repeat(1 + n % 2),
    "cache": lambda d, n: d.cache(),
    "prefetch": lambda d, n: d.prefetch(n),
    "with_options": lambda d, n: d.with_options(tf.data.Options()),
    "unbatch": lambda d, n: d.batch(1 + n).unbatch(),
    "padded_batch": lambda d, n: d.padded_batch(1 + n).unbatch(),
    "ragged_batch": lambda d, n: d.ragged_batch(1 + n).unbatch(),
    "rebatch": lambda d, n: d.batch(1 + n).rebatch(3).unbatch(),
    "concatenate": lambda d, n: d.concatenate(Dataset.range(n)),
    "concatenate with itself": lambda d, n: d.concatenate(d.map(lambda x: -x)),
    "frozen shuffle": lambda d, n: d.shuffle(3 + n, n, reshuffle_each_iteration=False),
    "group_by_window": lambda d, n: d.group_by_window(
        lambda x: x % 2, lambda _, window: window.batch(3), 3
    ).unbatch(),
    "buckets": lambda d, n: d.bucket_by_sequence_length(
        lambda x: tf.cast(x % 5, tf.int32), [2], [2, 3]
    ).unbatch(),
}

# So do these, but how many they give depends on the values.
IGNORE_ORDER_AND_DROP = {
    "filter": lambda d, n: d.filter(lambda x: x % (2 + n) > 0),
    "ignore_errors": lambda d, n: _fails_at_times(d, n).ignore_errors(),
    "flat_map": lambda d, n: d.flat_map(lambda x: Dataset.range(x, x + x % 3)),
    "interleave": lambda d, n: d.interleave(lambda x: Dataset.range(x, x + x % 3), 2, 1 + n % 2),
    "inner shuffle": lambda d, n: d.flat_map(
        lambda x: Dataset.range(x, x + 5).shuffle(5, n, n % 2 == 0).take(x % 3)
    ),
}

DEPEND_ON_ORDER = {
    "take": lambda d, n: d.take(10 + 3 * n),
    "skip": lambda d, n: d.skip(n),
    "take of batches": lambda d, n: d.batch(3, n % 2 == 0).map(abs).take(4 + n).unbatch(),
    "skip of batches": lambda d, n: d.batch(4, n % 2 == 0).skip(1 + n % 3).unbatch(),
    "take_while": lambda d, n: d.take_while(lambda x: x % 23 != n + 9),
    "endless": lambda d, n: d.repeat().skip(n).take(70),
    "shuffle of endless": lambda d, n: d.repeat().shuffle(7 + n, seed=n).take(70),
    "enumerate": lambda d, n: d.enumerate(n - 4).map(pair),
    "cut by enumerate": lambda d, n: d.enumerate().filter(lambda i, _: i < 20).map(lambda _, x: x),
    "zip with itself": lambda d, n: Dataset.zip(d, d.skip(n % 3)).map(pair),
    "zip of equal seeds": lambda d, n: Dataset.zip(
        d.shuffle(9, seed=n), Dataset.range(30 + n).shuffle(9, seed=n)
    ).map(pair),
    "zip with random": lambda d, n: Dataset.zip(d, Dataset.random(n, n % 2 == 0)).map(pair),
    "parts joined": lambda d, n: d.take(5 + n).concatenate(d.skip(9)),
    "window": lambda d, n: (
        d.window(2, 1 + n % 2, drop_remainder=n > 2).flat_map(lambda w: w.batch(2)).map(total)
    ),
    "scan": lambda d, n: d.scan(np.int64(n), lambda before, x: (x, pair(before, x))),
    "unique": lambda d, n: d.map(lambda x: x // 2).unique(),
    "choose_from_datasets": lambda d, n: Dataset.choose_from_datasets(
        [d, Dataset.range(9)], Dataset.range(2).repeat(), n % 2 == 0
    ),
    "sample that stops": lambda d, n: Dataset.sample_from_datasets(
        [d, Dataset.range(19)], seed=n, stop_on_empty_dataset=True
    ),
    "first of each group": lambda d, n: d.group_by_window(
        lambda x: x % 3, lambda _, window: window.take(2), 5
    ),
    "group_by_reducer": lambda d, n: d.apply(
        experimental.group_by_reducer(
            lambda x: x % 7, experimental.Reducer(lambda _: np.int64(0), pair, lambda x: x)
        )
    ),
    "rejection_resample": lambda d, n: d.rejection_resample(
        lambda x: x % 2, [0.3, 0.7], [0.5, 0.5], seed=n
    ).map(lambda _, x: x),
    "errors before a cut": lambda d, n: _fails_at_times(d, n).take(12 + n).ignore_errors(),
    "counting map": lambda d, n: _counted(d),
    "seeded filter": lambda d, n: d.filter(lambda _: coin(n) > 0),
    "seeded map and filter": lambda d, n: (
        d.map(lambda x: (x, coin(n))).filter(lambda _, c: c > 0).map(pair)
    ),
    "seeded flat_map": lambda d, n: d.flat_map(
        lambda x: Dataset.from_tensors(x).map(lambda x: pair(x, coin(n))).repeat(2)
    ),
}

PICKS = ["shard", "drop_remainder"]


@dataclasses.dataclass
class Recipe:
    """A source and some steps, each with a number that sets its arguments."""

    steps: list

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng(seed)
        names, may_drop = [str(rng.choice(list(SOURCES)))], True
        for _ in range(rng.integers(2, 6)):
            kinds = [RANDOM_ORDERS, IGNORE_ORDER, DEPEND_ON_ORDER, IGNORE_ORDER_AND_DROP, PICKS]
            chances = np.array([3, 2, 3, may_drop, 0.6 * set(names).isdisjoint(PICKS)])
            kind = kinds[rng.choice(len(kinds), p=chances / chances.sum())]
            names.append(str(rng.choice(list(kind))))
            # So that the count of what `drop_remainder` picks can still be compared.
            may_drop = kind is DEPEND_ON_ORDER or (may_drop and names[-1] != "drop_remainder")
        return cls([(name, int(rng.integers(9))) for name in names])

    def built(self, files, shard=lambda d: d.shard(2, 0)):
        """A new pipeline, since a pass moves tf.data's seeds on."""
        steps = RANDOM_ORDERS | IGNORE_ORDER | IGNORE_ORDER_AND_DROP | DEPEND_ON_ORDER
        steps["shard"] = lambda d, n: shard(d)
        steps["drop_remainder"] = lambda d, n: d.batch(3 + n, drop_remainder=True).unbatch()
        (source, n), *rest = self.steps
        dataset = SOURCES[source](files, n)
        for name, n in rest:
            dataset = steps[name](dataset, n)
        return dataset

    @property
    def is_shuffled(self):
        return _has_a_random_order([name for name, _ in self.steps])

    @property
    def pick_by_chance(self):
        """The step, if any, that may pick its records from a complete shuffle."""
        names = [name for name, _ in self.steps]
        while names and names[-1] not in DEPEND_ON_ORDER:
            last = names.pop()
            if last in PICKS and _has_a_random_order(names):
                return last
        return None


def _has_a_random_order(names):
    return any(
        name in RANDOM_ORDERS or "shuffled" in name or name == "zip of equal seeds"
        for name in names
    )
