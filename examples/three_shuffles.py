"""Trains on data that a server holds class by class: with a buffer, `block_shuffle` and `shuffle`.

It prints the three accuracies, and plots them in three_shuffles.png. It needs matplotlib and
`tfra[remote]`.
"""

import os
import tempfile
import warnings

import keras
import matplotlib.pyplot as plt
import numpy as np
from range_server import serving

import tfra

CLASSES, EACH, FEATURES, BLOCK, WINDOW = 10, 5120, 64, 50, 32


def records(count, seed):
    centres = np.random.default_rng(0).normal(0, 0.35, (CLASSES, FEATURES))
    y = np.repeat(np.arange(CLASSES), count)
    return np.random.default_rng(seed).normal(centres[y]).astype("float32"), y


def accuracies(shuffled):
    """On held-out records, after each twentieth of one epoch."""
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(64, "relu"), keras.layers.Dense(CLASSES, "softmax")]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    (x, y), found = records(200, seed=2), []

    def measure(step, logs):
        if (step + 1) % (CLASSES * EACH // 128 // 20) == 0:
            found.append(100 * np.mean(np.argmax(model(x), 1) == y))

    watcher = keras.callbacks.LambdaCallback(on_train_batch_end=measure)
    model.fit(shuffled.batch(128), shuffle=False, verbose=0, callbacks=[watcher])
    return found


def main():
    with tempfile.TemporaryDirectory() as folder, serving(folder) as server:
        os.environ["TFRA_CACHE_DIR"] = f"{folder}/cache"
        tfra.write(f"{folder}/sorted.h5", [records(EACH, seed=1)], batched=True)
        data = tfra.HDF5Dataset(f"{server.url}/sorted.h5", ("0", "1"))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # tfra warns that this is only a buffer.
            buffered = data.batch(BLOCK).rebatch(BLOCK).unbatch().shuffle(BLOCK * WINDOW, seed=0)
        for name, shuffled in {
            "a buffer": buffered,
            "block_shuffle": data.block_shuffle(BLOCK, WINDOW, seed=0),
            "shuffle": data.shuffle(seed=0),
        }.items():
            curve = accuracies(shuffled)
            print(f"Accuracy with {name}: {curve[-1]:.1f}%")
            plt.plot(np.linspace(0.05, 1, len(curve)), curve, label=name)
    plt.gca().set(xlabel="epochs", ylabel="held-out accuracy, %", ylim=(0, 100))
    plt.legend()
    plt.savefig("three_shuffles.png")


if __name__ == "__main__":
    main()
