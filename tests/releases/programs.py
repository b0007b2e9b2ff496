"""Programs that use only what release 0.1 has, and that both it and today's code run."""

import inspect

import h5py
import keras
import numpy as np
import tensorflow as tf
from jobs.models import Batches, arrays, compiled, flat_weights
from support import listed, numbers

import tfra
from tfra.cli.parser import make_parser

COMPRESSIONS = [None, "gzip", "zstd", "lz4"]
STEPS_BEFORE_THE_CRASH = 4


def written_records():
    for n in range(12):
        image = np.arange(64, dtype="f4").reshape(8, 8) + n
        yield {"x": image, "about": (f"é{n}", bytes([0, n])), "tokens": np.arange(1 + n % 3)}


def write_indexed_files(folder):
    """Just large enough that their indexes are stored."""
    with h5py.File(folder / "matches.h5", "w", libver="latest") as file:
        for n in range(32):
            file[f"s{n}"] = np.full(2, n, "i2")
            file[f"s{n}"].attrs["name"] = f"n{n}"
    for name, compression in (("plain.tfrecord", ""), ("packed.tfrecord", "GZIP")):
        with tf.io.TFRecordWriter(str(folder / name), compression) as writer:
            for n in range(70):
                writer.write(b"r" * (n % 5) + bytes([n]))


INDEXED = {
    "matches.h5": lambda: tfra.HDF5Dataset("matches.h5", ("s*", "s*@name")),
    "plain.tfrecord": lambda: tfra.TFRecordDataset("plain.tfrecord"),
    "packed.tfrecord": lambda: tfra.TFRecordDataset("packed.tfrecord", "GZIP"),
}


def orders():
    data, labels = numbers(23), np.arange(23) % 3
    shuffled = data.shuffle(seed=0)
    datasets = {
        "shuffle": shuffled,
        "large shuffle": numbers(5000).shuffle(seed=-3).take(20),
        "one order": data.shuffle(seed=1, reshuffle_each_iteration=False),
        "two shuffles": shuffled.shuffle(seed=0),
        "repeat": shuffled.repeat(2).skip(20).take(9),
        "endless": data.repeat().shuffle(seed=0).skip(20).take(9),
        "batches": shuffled.batch(4).shuffle(seed=0),
        "split": data.split([0.3, 0.7])[0].shuffle(seed=0),
        "stratified": data.split([0.5, 0.5], seed=4, stratify=labels)[1],
        "balance": data.balance(labels, {0: 1, 1: 0, 2: 3}, seed=2),
        "mix": tfra.mix([shuffled, numbers(4).map(lambda n: -n).shuffle(seed=0)], [1, 2], seed=0),
        "zip": tfra.zip(shuffled, shuffled.concatenate(shuffled).shard(2, 1)).shuffle(seed=0),
        "windows": data.sliding_windows(3, 4, 2).shuffle(seed=0),
        "seeds": data.take(3).random_map(lambda _, seed: seed, seed=0).shuffle(seed=0),
        "sequence": tfra.from_sequence(Batches(4, 8)).shard(2, 0).map(lambda x, _: x[:, 0]),
    }
    return {name: [listed(each.at_epoch(k)) for k in (0, 2)] for name, each in datasets.items()}


def signatures(inherited=False):
    """Each public callable's parameters, and each command's flags."""

    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found
        ]

    public = {name: getattr(tfra, name) for name in tfra.__all__}
    for name, owner in list(public.items()):
        for attribute in dir(owner) if inspect.isclass(owner) else ():
            ours = (x for x in owner.__mro__ if inherited or x.__module__.startswith("tfra"))
            is_ours = attribute[0] != "_" and any(attribute in vars(each) for each in ours)
            if is_ours and callable(getattr(owner, attribute)):
                public[f"{name}.{attribute}"] = getattr(owner, attribute)
    commands = make_parser()._subparsers._group_actions[0].choices
    flags = {name: sorted(parser._option_string_actions) for name, parser in commands.items()}
    return {"python": {name: parameters(each) for name, each in public.items()}, "commands": flags}


def write_training_files(folder):
    """The fingerprint of the wide ones is that of a sample."""
    x, y = arrays(40)
    with h5py.File(folder / "train.h5", "w") as file:
        file["x"], file["y"] = x, y
        file["names"] = np.array([f"n{n}" for n in range(40)], object)
    with h5py.File(folder / "wide.h5", "w") as file:
        file["x"], file["y"] = arrays(1100)
        file["names"] = np.array([f"n{n}" for n in range(1100)], object)
    np.save(folder / "x.npy", x)
    with tf.io.TFRecordWriter(str(folder / "wide.tfrecord")) as writer:
        for row in arrays(100)[0]:
            writer.write(row.tobytes() + bytes(50_000))


def _noisy(pair, seed):
    return pair[0] + tf.random.stateless_normal([4], seed) * [0, 1, 1, 1], pair[1]


def _parsed(record):
    return tf.reshape(tf.io.decode_raw(record, tf.float32)[:4], [4]), np.int64(1)


def _train():
    return tfra.HDF5Dataset("train.h5", ("x", "y"))


def _used_twice():
    batches = _train().take(20).shuffle(seed=0).batch(8)
    return batches.concatenate(batches).shuffle(seed=0)


TRAINED_ON = {
    "unseeded": lambda: _train().split([0.6, 0.4], seed=None)[0].shuffle().batch(8),
    "augmented split": lambda: (
        _train().random_map(_noisy, seed=0).split([0.6, 0.4])[0].shuffle(seed=0).batch(8)
    ),
    "sampled": lambda: (
        tfra.HDF5Dataset("wide.h5", ("x", "y", "names"))
        .map(lambda x, y, _: (x, y))
        .select(np.arange(0, 1100, 50))
        .concatenate(tfra.TFRecordDataset("wide.tfrecord").map(_parsed).take(2))
        .concatenate(tfra.zip(tfra.NpyDataset("x.npy"), arrays(40)[1]).take(0))
        .shuffle(seed=0)
        .batch(8)
    ),
    "used twice": _used_twice,
    "sequence": lambda: tfra.from_sequence(Batches(8, 20)).shuffle(seed=0),
}


class CrashError(Exception):
    pass


def train(make, folder, crash=False):
    """The steps taken and the final weights. With `crash`, a backup is left in mid-epoch."""
    model, log = compiled(tf.distribute.get_strategy())
    dataset = make()

    def stop(*_, **__):
        if crash and len(log.steps) == STEPS_BEFORE_THE_CRASH:
            raise CrashError

    backup = tfra.BackupAndRestore(folder, 1, dataset=dataset)
    callbacks = [log, backup, keras.callbacks.LambdaCallback(on_train_batch_end=stop)]
    model.fit(dataset, epochs=3, callbacks=callbacks, shuffle=False, verbose=0)
    return {"steps": log.steps, "weights": flat_weights(model).tolist()}
