"""Random pipelines of tf.data's, translated and distributed."""

import warnings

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
