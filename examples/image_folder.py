"""Trains on a folder of images with a subfolder for each class. Killed, it goes on at its step."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from common import CLASSES, SHAPE, build_model, write_stripes

import tfra


def write_images(folder: Path) -> None:
    write_stripes(folder / "stripes.h5", 1500)
    pixels, labels = tfra.HDF5Dataset(folder / "stripes.h5", ("x", "y"))[:]
    for label in range(CLASSES):
        (folder / f"angle-{label}").mkdir()
    for number, (x, y) in enumerate(zip(pixels.numpy(), labels.numpy(), strict=True)):
        grey = np.clip(128 + 30 * x[..., None], 0, 255).astype("uint8")
        (folder / f"angle-{y}" / f"{number}.png").write_bytes(tf.io.encode_png(grey).numpy())


def train(folder: Path, backup_dir: Path, epochs: int) -> None:
    train, val = keras.utils.image_dataset_from_directory(
        folder, image_size=SHAPE, validation_split=0.2, subset="both", seed=0
    )
    print("Classes:", *train.class_names)
    shift = keras.layers.RandomTranslation(0.1, 0.1)
    model = build_model((*SHAPE, 3), len(train.class_names))

    # These two calls are all that tfra needs. Each file is decoded once, and shifted anew.
    train = tfra.from_dataset(train.map(lambda x, y: (shift(x) / 32 - 4, y)), cache=True)
    backup = tfra.BackupAndRestore(backup_dir, save_freq=20, dataset=train)

    model.fit(train, epochs=epochs, callbacks=[backup], shuffle=False, verbose=2)
    accuracy = model.evaluate(val.map(lambda x, y: (x / 32 - 4, y)), verbose=0)[1]
    print(f"Validation accuracy: {accuracy:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: made-up stripes")
    parser.add_argument("--backup", type=Path, default=Path("backup"), help="default: backup")
    parser.add_argument("--epochs", type=int, default=5, help="default: 5")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as made_up:
        if not options.folder:
            write_images(Path(made_up))
        train(options.folder or Path(made_up), options.backup, options.epochs)


if __name__ == "__main__":
    main()
