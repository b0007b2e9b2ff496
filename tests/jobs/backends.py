"""Scripts for whichever back end KERAS_BACKEND names."""

import contextlib
import os
import tempfile

import keras
import numpy as np

import tfra
from tfra.native import library

X = np.random.default_rng(0).random((48, 4), np.float32)
X[:, 0] = np.arange(48)


class Noting(keras.Sequential):
    """Its metric tells which records a step had, and in which order."""

    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        code = keras.ops.sum(x[:, 0] * keras.ops.arange(1, 9, dtype="float32"))
        return super().compute_metrics(x, y, y_pred, sample_weight) | {"code": code}


def model_and_log():
    keras.utils.set_random_seed(0)
    model = Noting([keras.Input((4,)), keras.layers.Dropout(0.3), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    codes = []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: codes.append(logs["code"])
    )
    return model, note, codes


def weights_of(model):
    return [each.tobytes().hex() for each in model.get_weights()]


def crash_after(steps, hook="on_train_batch_end"):
    left = iter(range(steps - 1))
    return keras.callbacks.LambdaCallback(
        **{hook: lambda *_, **__: 1 / (next(left, None) is not None)}
    )


def resumed(make, *crashes, **options):
    with tempfile.TemporaryDirectory() as folder:
        for crash in (*crashes, None):
            (model, note, codes), train = model_and_log(), make()
            callbacks = [tfra.BackupAndRestore(folder, 1, dataset=train), note, crash]
            with contextlib.suppress(ZeroDivisionError):
                given = list(filter(None, callbacks))
                model.fit(train, epochs=3, callbacks=given, verbose=0, **options)
    return {"weights": weights_of(model), "codes": codes}


def alone():
    data = tfra.from_tensor_slices((X, X[:, 1]))
    make = lambda: data.shuffle(seed=0).batch(8)  # noqa: E731
    model, note, filtered = model_and_log()
    model.fit(data.shuffle(seed=0).filter(lambda *_: True).batch(8), callbacks=[note], verbose=0)
    echo = keras.Sequential([keras.Input((4,)), keras.layers.Identity()])
    echo.compile(loss="mae")
    endless, in_part = lambda: make().repeat(), {"steps_per_epoch": 4, "validation_data": make()}
    crashes = [crash_after(1, "on_test_end"), crash_after(2, "on_epoch_begin"), crash_after(2)]
    return {
        "in part": [resumed(endless, *each, **in_part)["weights"] for each in ([], crashes)],
        "whole": resumed(make),
        "broken": resumed(
            make, crash_after(6), crash_after(3), crash_after(1, "on_epoch_end"), crash_after(2)
        ),
        "filtered": filtered,
        "predicted": echo.predict(make(), verbose=0)[:, 0],
        "evaluated": echo.evaluate(data.map(lambda x, _: (x, x * 0)).batch(8), verbose=0),
    }


def data_parallel(path, port):
    import jax

    index = int(os.environ["PROCESS"])
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        f"127.0.0.1:{port}", 2, index, coordinator_bind_address=f"127.0.0.1:{port}"
    )
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    data = tfra.HDF5Dataset(path, ("x", "y"))
    train = data.shuffle(seed=0).batch(8)
    model, note, codes = model_and_log()
    model.evaluate(train.at_epoch(0), verbose=0)  # Comparing datasets reads a sample, once.
    count = library.load().functions.tfra_records_read
    before = count()
    model.fit(train, epochs=3, callbacks=[note], verbose=0)
    read = count() - before
    make = lambda: data.shuffle(seed=0).batch(8)  # noqa: E731
    return {
        "codes": codes,
        "read": read,
        "whole": weights_of(model),
        "broken": resumed(make, crash_after(8))["weights"],
    }
