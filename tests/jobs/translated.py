"""Random pipelines of tf.data's, translated and distributed."""

import warnings

import tensorflow as tf
from pipelines import Recipe

import tfra
from jobs.models import make_strategy


def steps_of(files, seeds):
    """For each pipeline, this worker's part of every step."""
    warnings.simplefilter("ignore")
    strategy, results = make_strategy(1), []
    for seed in seeds:
        batches = tfra.from_dataset(Recipe.drawn(seed).built(files).batch(4))
        steps = tfra.distribute(batches, strategy)
        results.append([strategy.experimental_local_results(x)[0].numpy() for x in steps])
    return results


def rows_of_parquet(folder):
    """This worker's part of every step, and how many rows it has read."""
    strategy, read = make_strategy(1), []

    def noted(ids):
        return tf.ensure_shape(
            tf.numpy_function(lambda n: read.append(n) or n, [ids], tf.int64), []
        )

    batches = tfra.ParquetDataset(folder, "id").map(noted).shuffle(seed=0).batch(20)
    steps = tfra.distribute(batches, strategy)
    ids = [strategy.experimental_local_results(step)[0].numpy() for step in steps]
    return {"ids": ids, "read": len(read)}
