"""Random pipelines of tf.data's, whose elements are numbers."""

import numpy as np
import tensorflow as tf

Dataset = tf.data.Dataset
LENGTHS = [5, 0, 12, 7, 30, 4]


def write_files(folder):
    names = {"records": [], "lines": []}
    for file, length in enumerate(LENGTHS):
        numbers = [b"%d" % (100 * file + n) for n in range(length)]
        names["lines"].append(str(folder / f"{file}.txt"))
        (folder / f"{file}.txt").write_bytes(b"\n".join(numbers))
        names["records"].append(str(folder / f"{file}.tfrecord"))
        with tf.io.TFRecordWriter(names["records"][-1]) as writer:
            for each in numbers:
                writer.write(each)
    return names


def number(text):
    return tf.strings.to_number(text, tf.int64)


def _total(rows):
    """It depends on their order."""
    return tf.reduce_sum(rows * tf.range(1, tf.size(rows, tf.int64) + 1))


SOURCES = {
    "range": lambda names, n: Dataset.range(n, 60, 1 + n % 3),
    "slices": lambda names, n: Dataset.from_tensor_slices(np.arange(20 + n) ** 2),
    "records": lambda names, n: tf.data.TFRecordDataset(
        names["records"], num_parallel_reads=n % 4 or None
    ).map(number),
    "lines": lambda names, n: Dataset.from_tensor_slices(names["lines"]).interleave(
        lambda name: tf.data.TextLineDataset(name).skip(n % 2).map(number), 1 + n % 4, 1 + n % 3
    ),
}

# These give the same elements, in some order, whatever the order of their input.
IN_ANY_ORDER = {
    "map": lambda d, n: d.map(lambda x: x * 2 + n, num_parallel_calls=n % 3 or None),
    "filter": lambda d, n: d.filter(lambda x: x % (2 + n) > 0),
    "repeat": lambda d, n: d.repeat(1 + n % 2),
    "cache": lambda d, n: d.cache(),
    "prefetch": lambda d, n: d.prefetch(n),
    "unbatch": lambda d, n: d.batch(1 + n).unbatch(),
    "concatenate": lambda d, n: d.concatenate(Dataset.range(n)),
    "flat_map": lambda d, n: d.flat_map(lambda x: Dataset.range(x % 3)),
    "shuffle": lambda d, n: d.shuffle(2 + n, seed=n if n % 2 else None),
}

IN_ORDER = {
    "take": lambda d, n: d.take(10 + 3 * n),
    "skip": lambda d, n: d.skip(n),
    "shard": lambda d, n: d.shard(2 + n % 2, n % 2),
    "batch": lambda d, n: d.batch(2 + n % 3, n % 2 == 0).map(_total),
    "endless": lambda d, n: d.repeat().skip(n).take(50),
    "enumerate": lambda d, n: d.enumerate(n).map(lambda i, x: i * x),
    "zip": lambda d, n: Dataset.zip(d, d.skip(n % 3)).map(lambda a, b: a - 3 * b),
    "windows": lambda d, n: (
        d.window(2, 1 + n % 2, drop_remainder=n > 2).flat_map(lambda w: w.batch(2)).map(_total)
    ),
    "frozen": lambda d, n: d.shuffle(3 + n, n, reshuffle_each_iteration=False),
    "scan": lambda d, n: d.scan(np.int64(n), lambda total, x: (total + x, total)),
    "choose": lambda d, n: Dataset.choose_from_datasets(
        [d, Dataset.range(9)], Dataset.range(2).repeat(), n % 2 == 0
    ),
    "buckets": lambda d, n: d.group_by_window(lambda x: x % 2, lambda _, w: w.batch(3), 3).map(
        _total
    ),
}


def drawn(seed, names):
    """A pipeline, the names of its steps, and whether it has a shuffle."""
    rng = np.random.default_rng(seed)
    steps = [str(rng.choice(list(SOURCES)))]
    dataset = SOURCES[steps[0]](names, int(rng.integers(9)))
    for _ in range(rng.integers(2, 6)):
        choices = IN_ANY_ORDER if "shuffle" in steps else IN_ANY_ORDER | IN_ORDER
        steps.append("shuffle" if rng.random() < 0.1 else str(rng.choice(list(choices))))
        dataset = choices[steps[-1]](dataset, int(rng.integers(9)))
    return dataset, steps, "shuffle" in steps
