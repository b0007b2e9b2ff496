"""Ways to train. Starting workers is slow, so one start runs them all."""

import contextlib
import io
import itertools
import tempfile
import time
import warnings
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfra
from jobs.models import WORKER, Batches, arrays, compiled, flat_weights, ids_of, make_strategy
from tfra.native import library

DIVERGING = ["hidden_difference", "generated_differently", "stubborn_sequence"]


def run_all(path, names, devices=1):
    early = tfra.HDF5Dataset(path, ("x", "y")).split([0.9, 0.1])[0].shuffle().batch(4)
    strategy = make_strategy(devices)  # after a dataset was made, as in the README
    assert len(early) == 24
    results = {}
    for name in names:
        print(name, flush=True)  # for the log of a run that hangs
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                results[name] = globals()[name](tfra.HDF5Dataset(path, ("x", "y")), strategy)
            except (ValueError, tf.errors.OpError) as error:
                if name not in DIVERGING:
                    raise
                results[name] = {"error": str(error)}
        results[name]["warnings"] = [str(each.message) for each in caught]
    return results


def fit(strategy, dataset, callbacks=(), **options):
    model, log = compiled(strategy)
    history = model.fit(dataset, callbacks=[log, *callbacks], shuffle=False, verbose=0, **options)
    outcome = {"steps": log.steps, "weights": flat_weights(model), "history": history.history}
    return outcome | {"bar": history.params["steps"]}


def unseeded(data, strategy):
    train = data.shuffle().batch(6)  # which leaves one record over
    if WORKER == 1:
        next(iter(train))
    peek = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: WORKER or next(iter(train)))
    return fit(strategy, train, [peek], epochs=3, steps_per_epoch=len(train))


def counted_reads(data, strategy):
    count = library.load().functions.tfra_records_read
    train = data.shuffle(seed=0).batch(6)
    tfra.distribute(train, strategy)  # Comparing datasets reads a sample, once.
    before = count()
    return fit(strategy, train, epochs=2) | {"read": count() - before}


def even(data, strategy):
    train, validation = data.take(90), data.skip(90)
    return fit(
        strategy,
        train.shuffle(seed=0).batch(12),
        epochs=4,
        validation_data=validation.batch(6),
        validation_freq=2,
        class_weight={0: 1.0, 1: 3.0},
    )


def weighted_dicts(data, strategy):
    records = data.map(lambda x, y: ({"x": x}, y, 1 + x[0]))
    return fit(
        strategy, records.take(30).shuffle(seed=0).repeat().batch(12), epochs=2, steps_per_epoch=4
    )


def steps_without_repeat(data, strategy):
    return fit(strategy, data.take(48).shuffle(seed=0).batch(12), epochs=4, steps_per_epoch=2)


def fixed_size_map(data, strategy):
    batches = data.shuffle(seed=0).batch(12, drop_remainder=True)
    return fit(strategy, batches.map(lambda x, y: (tf.reshape(x, [12, 4]), y)), epochs=2)


def twice(data, strategy):
    model, log = compiled(strategy)
    train = data.take(24).shuffle(seed=0).batch(12)
    for _ in range(2):
        model.fit(train, callbacks=[log], shuffle=False, verbose=0)
    return {"steps": log.steps, "weights": flat_weights(model), "history": {}}


def inference(data, strategy):
    model, _ = compiled(strategy)
    metrics = [model.evaluate(data.batch(size), verbose=0) for size in (6, 10, 200)]
    rows = [model.predict(data.map(lambda x, _: x).batch(size), verbose=0) for size in (6, 7)]
    with strategy.scope():
        echo = keras.Sequential([keras.Input((None,)), keras.layers.Identity()])
    uneven = tfra.from_tensor_slices(np.arange(12)).map(lambda n: tf.ones([n % 3 + 1]))
    return {
        "metrics": metrics,
        "rows": rows,
        "padded": echo.predict(uneven.padded_batch(6), verbose=0),
    }


def filtered(data, strategy):
    kept = data.shuffle().filter(lambda x, _: x[0] >= 6 / 128).batch(6)  # one over again
    return fit(strategy, kept, epochs=2, validation_data=data.shuffle().cache().batch(6))


def escaped(data, strategy):
    """Pipelines that TensorFlow alone would run in another order on each worker."""

    def late(x):
        time.sleep(0.02 * ((ids_of([x])[0] + WORKER) % 3))
        return x

    def one_late(x):
        return tf.data.Dataset.from_tensors(x).map(lambda x: tf.py_function(late, [x], x.dtype))

    rows = data.take(24).map(lambda x, _: x)
    captured, stock = rows.shuffle(), tf.data.Dataset
    buffered = rows.batch(1).rebatch(1).unbatch().shuffle(24, seed=0)
    halves = [rows.take(12), rows.skip(12)]
    pipelines = {
        "buffer": buffered,
        "unseeded buffer": rows.batch(1).rebatch(1).unbatch().shuffle(24),
        "captured buffer": stock.range(1).flat_map(lambda _: buffered),
        "sampled": stock.sample_from_datasets(halves, seed=0, rerandomize_each_iteration=True),
        "captured": stock.range(1).flat_map(lambda _: captured),
        "forgiving": rows.shuffle().ignore_errors(),
        "overtaking": rows.shuffle()
        .interleave(one_late, 4, 1, 4, deterministic=False)
        .map(lambda x: tf.ensure_shape(x, [4]), 4, deterministic=False),
    }
    passes = {}
    for name, pipeline in pipelines.items():
        batches = pipeline.batch(6)
        if WORKER == 0:
            next(iter(batches))
        distributed, passes[name] = tfra.distribute(batches, strategy), []
        for _ in range(2):
            if WORKER == 1:
                next(iter(batches))
            passes[name].append(_own_ids(distributed, strategy))
    return {"passes": passes}


def counted_alone(data, strategy):
    rows = data.take(24).map(lambda x, _: x)
    passes = []
    for shuffled in (rows.shuffle(), rows.batch(1).rebatch(1).unbatch().shuffle(24, seed=0)):
        batches = shuffled.filter(lambda _: True).cache().batch(6)
        list(batches)
        distributed = tfra.distribute(batches, strategy)
        if WORKER == 0:
            list(batches)
        passes.append(_own_ids(distributed, strategy))
    return {"passes": passes}


def new_iterators(data, strategy):
    """One worker is slower, so its last iterator is still reading ahead when the next is made."""

    def slow(x):
        return tf.numpy_function(lambda x: time.sleep(0.004 * WORKER) or x, [x], x.dtype)

    rows = data.take(24).map(lambda x, _: x).shuffle().filter(lambda _: True)
    distributed = tfra.distribute(rows.map(slow).repeat().batch(6, True).prefetch(6), strategy)
    passes = []
    for _ in range(4):
        steps = iter(distributed)
        passes.append(_own_ids(itertools.islice(steps, 4), strategy))
    steps = iter(distributed)
    begun = _own_ids(itertools.islice(steps, 2), strategy)
    next(iter(tfra.distribute(rows.batch(6), strategy)))  # as validation might
    return {"passes": [*passes, begun + _own_ids(itertools.islice(steps, 2), strategy)]}


def one_shot(data, strategy):
    rows = iter(arrays(24)[0])
    generated = tf.data.Dataset.from_generator(lambda: rows, tf.float32, [4])
    batches = tf.data.Dataset.zip(generated, data).map(lambda x, _: x).batch(6)
    return {"passes": [_own_ids(tfra.distribute(batches, strategy), strategy)]}


def _own_ids(steps, strategy):
    parts = (part for x in steps for part in strategy.experimental_local_results(x))
    return [number for part in parts for number in ids_of(part)]


def hidden_difference(data, strategy):
    """Which begins after the first batch."""
    kept = data.filter(lambda x, _: x[0] * 128 != 50 + WORKER)
    list(tfra.distribute(kept.batch(6), strategy))
    return {}


def generated_differently(data, strategy):
    def rows():
        x, y = arrays(24)
        return ((x[n], y[n], 1.0) for n in [*range(12), *np.roll(range(12, 24), WORKER)])

    generated = tf.data.Dataset.from_generator(
        rows, (tf.float32, tf.int64, tf.float32), ([4], [], [])
    )
    steps = iter(
        tfra.distribute(
            data.take(0).flat_map(lambda *_: generated).concatenate(generated).batch(6), strategy
        )
    )
    step = tf.function(lambda steps: next(steps))
    for _ in range(4):
        step(steps)
    return {}


def alone_in_mid_pass(data, strategy):
    rows = data.take(24).map(lambda x, _: x)
    endless = rows.shuffle(seed=0).filter(lambda _: True).repeat().batch(6, True)
    steps, passes = iter(tfra.distribute(endless, strategy)), []
    for _ in range(5):
        passes.append(_own_ids(itertools.islice(steps, 4), strategy))
        if WORKER == 1:
            next(iter(endless))
    return {"passes": passes}


def filtered_after_noise(data, strategy):
    noisy = data.map(lambda x, _: (x, tf.random.normal([])))
    kept = noisy.filter(lambda _, noise: noise < 0).take(24).batch(6)
    steps = tfra.distribute(kept.map(lambda x, _: x), strategy)
    return {
        "own": _own_ids(steps, strategy),
        "all": ids_of(kept.at_epoch(0).rebatch(24).get_single_element()[0]),
    }


def augmented(data, strategy):
    def noisy(x, _):
        noise = tf.numpy_function(lambda: np.random.rand(4).astype("f4"), [], tf.float32)
        return x + tf.random.normal([4]) + tf.reshape(noise, [4]), x[0]

    inside = data.interleave(lambda *record: tf.data.Dataset.from_tensors(record).map(noisy))
    for records in (
        data.shuffle().filter(lambda *_: True).map(noisy),
        data.map(noisy).shuffle().filter(lambda *_: True),
        inside,
    ):
        list(tfra.distribute(records.batch(6), strategy))
    return {}


def rebatched_sequence(data, strategy):
    records = tfra.from_sequence(Batches(length=12)).shuffle().repeat().unbatch()
    return fit(strategy, records.batch(6), epochs=2, steps_per_epoch=2)


def augmenting_sequence(data, strategy):
    class Noisy(Batches):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + np.random.default_rng().random(x.shape, np.float32), y

    return {"steps": len(list(tfra.distribute(tfra.from_sequence(Noisy()), strategy)))}


def read_in_build(data, strategy):
    class Counting(keras.layers.Layer):
        def build(self, _):
            with tf.init_scope():
                self.count = len(list(data.filter(lambda *_: True)))

        def call(self, x):
            return x

    with strategy.scope():
        model = keras.Sequential([layer := Counting(), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    model.fit(data.take(12).batch(12), shuffle=False, verbose=0)
    return {"count": layer.count}


def from_a_function(data, strategy):
    def make(context):
        own = data.take(97).shard(context.num_input_pipelines, context.input_pipeline_id)
        return own.shuffle().batch(context.get_per_replica_batch_size(12))

    return fit(strategy, strategy.distribute_datasets_from_function(make), epochs=2)


def sequence(data, strategy):
    batches = Batches()
    return fit(strategy, tfra.from_sequence(batches).shuffle(), epochs=2) | {"asked": batches.asked}


def stubborn_sequence(data, strategy):
    batches = Batches()
    batches.x = batches.x + WORKER
    tfra.distribute(tfra.from_sequence(batches), strategy)
    return {}


def plain_arrays(data, strategy):
    x, y = arrays(48)
    return fit(strategy, x, y=y, batch_size=12, epochs=2)


def custom_loop(data, strategy):
    distributed = tfra.distribute(data.shuffle().batch(6), strategy)

    @tf.function
    def total(dataset):
        summed = 0.0
        for x, _ in dataset:
            summed += strategy.reduce("SUM", strategy.run(lambda x: x[:, 0] * 128, (x,)), axis=0)
        return summed

    steps = [
        (epoch, [ids_of(part) for part in strategy.experimental_local_results(x)])
        for epoch in range(2)
        for x, _ in distributed
    ]
    return {"steps": steps, "total": float(total(distributed))}


def own_optimizer(data, strategy):
    """A model that holds its optimizer itself, as a GAN does, fitted whole and in two goes."""

    class Own(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((self(data[0]) - 1) ** 2)
            self.own.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
            return {"loss": loss}

    def weights(*goes):
        with tempfile.TemporaryDirectory() as folder:
            for epochs in goes:
                with strategy.scope():
                    model = Own(
                        [keras.Input((4,)), keras.layers.Dense(1, kernel_initializer="ones")]
                    )
                    model.own = keras.optimizers.Adam(0.1)
                    model.compile()
                    if keras.version().startswith("3.11.") and strategy.extended.worker_devices[1:]:
                        model.own.build(model.trainable_weights)  # or stock `fit` fails too
                train = data.take(24).shuffle(seed=0).batch(12)
                backup = tfra.BackupAndRestore(folder, delete_checkpoint=False, dataset=train)
                model.fit(train, epochs=epochs, callbacks=[backup], shuffle=False, verbose=0)
        return flat_weights(model)

    return {"whole": weights(2), "resumed": weights(1, 2)}


def users_reduce(data, strategy):
    vector = strategy.run(lambda: tf.constant([1.0, 3.0]))
    return {"sums": [strategy.reduce("SUM", vector, axis=axis).numpy() for axis in (0, None)]}


def refusals(data, strategy):
    names = tfra.from_tensor_slices([data.keys()[0][0]] * 2).shuffle(2, None, False)
    datasets = {
        "frozen": tfra.HDF5Dataset(names.skip(1), "x").batch(6),
        "seed": data.shuffle(seed=WORKER).batch(6),
        "length": data.take(50 + WORKER).batch(6),
        "batch": data.batch(6 * (WORKER + 1)),
        "shard": data.shard(3, WORKER).batch(6),
        "content": tfra.from_tensor_slices(np.arange(9) + WORKER).batch(6),
        "unbatched": data,
        "small batch": data.batch(1),
        "small dataset": data.take(1).batch(6),
    }
    errors = {}
    for name, dataset in datasets.items():
        try:
            next(iter(strategy.experimental_distribute_dataset(dataset)))
        except ValueError as error:
            errors[name] = str(error)
    return errors


def shared_paths(data, strategy):
    folder = Path(data.keys()[0][0]).parent / "shared"
    folder.mkdir(exist_ok=True)
    with strategy.scope():
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("adam", "mse")
    callbacks = [
        keras.callbacks.ModelCheckpoint(folder / "best.keras"),
        keras.callbacks.ModelCheckpoint(folder / "last.weights.h5", save_weights_only=True),
        keras.callbacks.CSVLogger(folder / "log.csv", append=True),
        keras.callbacks.CSVLogger(folder / f"own-{WORKER}.csv"),
        keras.callbacks.TensorBoard(folder / "board"),
    ]
    train = data.block_shuffle(4, 8).batch(12)
    callbacks.append(
        tfra.BackupAndRestore(folder / "backup", dataset=train, callbacks=callbacks[2:3])
    )
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        model.fit(train, epochs=2, callbacks=callbacks, verbose=2)
    model.save(folder / "model.keras")
    echo = model.predict(data.block_shuffle(4, 8, seed=0).map(lambda x, _: x).batch(12), verbose=0)
    outcome = {"folder": str(folder), "printed": printed.getvalue(), "rows": echo}
    return outcome | {"weights": flat_weights(model)}


def patches_of(pattern):
    """Those that this worker gets in one pass."""
    strategy = make_strategy()
    volumes = tfra.HDF5Dataset(pattern, "image", records="files", variable_shape=True)
    batches = strategy.experimental_distribute_dataset(volumes.patches((3, 2)).shuffle().batch(4))
    parts = (part for batch in batches for part in strategy.experimental_local_results(batch))
    return [patch.numpy().tolist() for part in parts for patch in part]
