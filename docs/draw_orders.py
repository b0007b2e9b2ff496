"""Draws orders.png: the orders in which three shuffles really read data that is sorted by class."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import tfra

RECORDS, CLASSES, BLOCK, WINDOW = 4000, 5, 25, 16


def main() -> None:
    numbers = tfra.Dataset.range(RECORDS)
    shuffles = {
        f"tf.data: a buffer of {BLOCK * WINDOW}": tf.data.Dataset.range(RECORDS).shuffle(
            BLOCK * WINDOW, seed=0
        ),
        f"block_shuffle: {WINDOW} blocks of {BLOCK}": numbers.block_shuffle(BLOCK, WINDOW, seed=0),
        "shuffle": numbers.shuffle(seed=0),
    }
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    panels = figure.subplots(1, len(shuffles), sharey=True)
    for panel, (title, shuffled) in zip(panels, shuffles.items(), strict=True):
        order = next(iter(shuffled.batch(RECORDS))).numpy()
        classes = order * CLASSES // RECORDS
        panel.scatter(np.arange(RECORDS), order, s=2, c=classes, cmap="tab10", vmax=9)
        panel.set(title=title, xlabel="when it is read")
    panels[0].set_ylabel("where it lies in the file")
    figure.savefig(Path(__file__).with_name("orders.png"), dpi=110)


if __name__ == "__main__":
    main()
