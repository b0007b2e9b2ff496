"""Kills a training job twice, and shows that it ends with the very weights of an unbroken one."""

from __future__ import annotations

import hashlib
import multiprocessing
import os
import signal
import tempfile
from pathlib import Path

import keras
import tensorflow as tf
from common import CLASSES, SHAPE, build_model, write_stripes

import tfra


class Crash(keras.callbacks.Callback):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps, self.taken = steps, 0

    def on_train_batch_end(self, batch: int, logs: dict[str, float] | None = None) -> None:
        if self.taken == 0:
            print(f"Started at step {self.model.optimizer.iterations.numpy() - 1}.", flush=True)
        self.taken += 1
        if self.taken == self.steps:
            os.kill(os.getpid(), signal.SIGKILL)


def train(folder: Path, crash_after: int) -> None:
    keras.utils.set_random_seed(0)
    model = build_model(SHAPE, CLASSES)
    shift = keras.layers.RandomTranslation(0.1, 0.1)

    def augment(x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.image.random_brightness(shift(x[..., None]), 0.3)[..., 0], y

    records = tfra.HDF5Dataset(folder / "stripes.h5", ("x", "y"))
    batches = records.shuffle().map(augment).batch(32)
    backup = tfra.BackupAndRestore(folder / "backup", save_freq=10, dataset=batches)
    model.fit(batches, epochs=3, callbacks=[backup, Crash(crash_after)], shuffle=False, verbose=0)
    weights = b"".join(weight.tobytes() for weight in model.get_weights())
    print(f"Finished with weights {hashlib.sha256(weights).hexdigest()[:16]}.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_stripes(Path(folder, "stripes.h5"), 1000)
        for title, crashes in [("Unbroken:", [0]), ("Killed twice:", [25, 25, 0])]:
            print(title, flush=True)
            for steps in crashes:
                job = multiprocessing.Process(target=train, args=(Path(folder), steps), daemon=True)
                job.start()
                job.join(timeout=600)
                if job.exitcode != (-signal.SIGKILL if steps else 0):
                    raise SystemExit("The job failed: see its error above.")


if __name__ == "__main__":
    main()
