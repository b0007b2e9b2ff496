"""Loaders with no seed. Each has 48 records, whose first value is an id; a quarter are class 1."""

import random
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfra
from jobs.models import make_strategy

Dataset = tf.data.Dataset


def write_files(folder):
    for id_ in range(48):
        stem = f"{id_ // 36}/{id_}"
        sound = np.full((8 + id_ % 3, 1), id_ / 64, np.float32)
        image = np.full((2, 2, 3), id_, np.uint8)
        tf.io.write_file(str(folder / f"photos/{stem}.png"), tf.io.encode_png(image))
        tf.io.write_file(str(folder / f"texts/{stem}.txt"), str(id_))
        tf.io.write_file(str(folder / f"sounds/{stem}.wav"), tf.audio.encode_wav(sound, 8000))
    for file in range(2):
        rows = (f"{id_},{id_ // 36}\n" for id_ in range(24 * file, 24 * file + 24))
        (folder / f"{file}.csv").write_text("id,label\n" + "".join(rows))


def images(folder, **options):
    return keras.utils.image_dataset_from_directory(
        folder / "photos", image_size=(2, 2), batch_size=8, verbose=False, **options
    )


def texts(folder):
    return keras.utils.text_dataset_from_directory(folder / "texts", batch_size=8, verbose=False)


def sounds(folder):
    made = keras.utils.audio_dataset_from_directory(folder / "sounds", batch_size=8, verbose=False)
    return made.map(lambda x, y: (tf.round(x * 64), y))


def series(folder):
    steps = np.arange(50)
    return keras.utils.timeseries_dataset_from_array(steps, steps, 3, shuffle=True, batch_size=8)


def table(folder, **options):
    pattern = str(folder / "*.csv")
    return tf.data.experimental.make_csv_dataset(pattern, 8, label_name="label", **options)


def made_up_seed(folder):
    seed = random.randint(0, 2**31 - 1)
    names = Dataset.list_files(str(folder / "*.csv"), seed=seed)
    rows = names.interleave(lambda name: tf.data.experimental.CsvDataset(name, [0, 0], header=True))
    return rows.shuffle(9, seed).batch(8)


def _parts(batches):
    return batches.skip(1), batches.take(1)


def _frozen(seed):
    pairs = Dataset.range(48).map(lambda id_: (id_, id_ // 36))
    return _parts(pairs.shuffle(48, seed, reshuffle_each_iteration=False).batch(8))


LOADERS = {
    "images": images,
    "texts": texts,
    "sounds": sounds,
    "series": series,
    "csv": table,
    "made-up seed": made_up_seed,
    "cached images": lambda folder: images(folder).cache().shuffle(9),
    "cut images": lambda folder: _parts(images(folder)),
    "frozen split": lambda folder: _frozen(random.randint(0, 2**31 - 1)),
    "unseeded frozen split": lambda folder: _frozen(None),
}


def train_and_validation(name, folder):
    made = LOADERS[name](folder)
    return made if isinstance(made, tuple) else (made, images(folder))


def ids_in(batch):
    (values, *_) = tf.nest.flatten(batch)
    values = tf.strings.to_number(values) if values.dtype == tf.string else values
    return tf.cast(tf.reshape(values, [tf.shape(values)[0], -1])[:, 0], tf.int64)


class Recorder(keras.Model):
    """It notes the ids of each step."""

    def __init__(self):
        super().__init__()
        self.__dict__.update(trained=[], validated=[])
        self.built = True
        self.compile(run_eagerly=True)

    def call(self, batch):
        return ids_in(batch)

    def train_step(self, data):
        self.trained.append(ids_in(data[0]).numpy().tolist())
        return {"loss": 0.0}

    def test_step(self, data):
        self.validated.append(ids_in(data[0]).numpy().tolist())
        return {"loss": 0.0}


def read_by_workers(folder):
    """For each loader, the ids that this worker gets in six steps, and those for validation."""
    strategy, found = make_strategy(), {}
    for name in LOADERS:
        parts = [tfra.from_dataset(part) for part in train_and_validation(name, Path(folder))]
        found[name] = [
            [
                int(id_)
                for _, (x, _) in zip(range(6), distributed, strict=False)
                for part in strategy.experimental_local_results(x)
                for id_ in ids_in(part)
            ]
            for distributed in map(strategy.experimental_distribute_dataset, parts)
        ]
    return found
