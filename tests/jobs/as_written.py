"""Scripts as people write them, with augmentation and filters, to be killed and run again."""

import os
import random
import signal
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfra
from jobs.models import WORKER, flat_weights, make_strategy

layers = keras.layers


def write_files(folder):
    rng = np.random.default_rng(0)
    for n in range(40):
        path = folder / "photos" / f"class{n % 2}" / f"{n}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(tf.io.encode_png(rng.integers(0, 256, (6, 6, 3), "u1")).numpy())
    lines = (" ".join(map(str, rng.integers(1, 9, rng.integers(1, 9)))) for _ in range(60))
    (folder / "text.txt").write_text("\n".join(lines))


def images(folder, strategy):
    photos = keras.utils.image_dataset_from_directory(
        folder / "photos", image_size=(6, 6), batch_size=8, verbose=False
    )
    flip, rotate = layers.RandomFlip(), layers.RandomRotation(0.2)

    def augment(x, y):
        return tf.image.random_brightness(rotate(flip(x)) / 255, 0.2), y

    return tfra.from_dataset(photos.map(augment)), [keras.Input((6, 6, 3)), layers.Flatten()], {}


def _text(folder, repeats):
    lines = tf.data.TextLineDataset(str(folder / "text.txt")).shuffle(10, seed=1).repeat(repeats)
    words = lines.map(lambda line: tf.strings.to_number(tf.strings.split(line), tf.int32))
    kept = words.filter(lambda x: tf.size(x) > 1)
    kept = kept.map(lambda x: (tf.random.shuffle(x), x[0] % 2))
    batches = kept.bucket_by_sequence_length(lambda x, _: tf.size(x), [4], [6, 8])
    start = [keras.Input((None,), dtype="int32"), layers.Embedding(9, 3), layers.GlobalMaxPool1D()]
    return tfra.from_dataset(batches), start


def text(folder, strategy):
    return *_text(folder, 1), {}


def endless_text(folder, strategy):
    return *_text(folder, -1), {"steps_per_epoch": 7}


def with_a_buffer(folder, strategy):
    """`enumerate` keeps tf.data's order, whose seed is made up anew in each run."""
    x, seed = np.random.default_rng(0).random((48, 4), np.float32), random.randint(0, 999)
    numbered = tf.data.Dataset.from_tensor_slices(x).shuffle(9, seed).enumerate()
    batches = numbered.map(lambda n, row: (row, n % 2)).batch(8)
    return tfra.from_dataset(batches), [keras.Input((4,))], {}


def parquet(folder, strategy):
    rows = tfra.ParquetDataset(folder / "rows.parquet", ("x", "y"))
    return rows.shuffle().batch(8), [keras.Input((4,))], {}


def hugging_face(folder, strategy):
    import datasets

    table = datasets.Dataset.from_parquet(
        str(folder / "rows.parquet"), cache_dir=folder / str(WORKER)
    )
    rows = tfra.from_indexable(table.shuffle(seed=0).with_format("numpy"))
    return rows.map(lambda row: (row["x"], row["y"])).shuffle().batch(8), [keras.Input((4,))], {}


def write_table(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    x = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(192, np.float32), 4)
    pq.write_table(pa.table({"x": x, "y": np.arange(48) % 2}), folder / "rows.parquet", 10)


def by_function(folder, strategy):
    x = np.random.default_rng(0).random((48, 4), np.float32)

    def make(context):
        data = tfra.from_tensor_slices((x, np.arange(48) % 2))
        own = data.shard(context.num_input_pipelines, context.input_pipeline_id).shuffle()
        noisy = own.map(lambda x, y: (x + tf.random.normal([4]), y))
        return noisy.batch(context.get_per_replica_batch_size(8))

    return strategy.distribute_datasets_from_function(make), [keras.Input((4,))], {}


def train(name, folder, backup, kill_after=None, global_seed=0):
    """It is killed after so many steps of this run."""
    strategy, steps = make_strategy(), []
    keras.utils.set_random_seed(global_seed)
    with strategy.scope():
        dataset, start, options = globals()[name](Path(folder), strategy)
        model = keras.Sequential([*start, layers.Dense(2, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")

    def count(*_, **__):
        if len(steps) == kill_after:
            os.kill(os.getpid(), signal.SIGKILL)
        steps.append(WORKER)

    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_begin=count)]
    if backup:
        callbacks.append(tfra.BackupAndRestore(Path(folder, backup), 1, dataset=dataset))
    history = model.fit(dataset, epochs=3, callbacks=callbacks, shuffle=False, verbose=0, **options)
    return {"weights": flat_weights(model), "steps": len(steps), "epochs": history.epoch}
