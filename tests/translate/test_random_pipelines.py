"""Random pipelines through `tfra.from_dataset`, each beside itself on tf.data.

TFRA_SEEDS=0:5000 runs more of them.
"""

import os
from pathlib import Path

import clusters
import numpy as np
import pipelines
import pytest
import tensorflow as tf
from pipelines import Recipe
from support import listed

import tfra
from tfra.native import library

pytestmark = [
    pytest.mark.usefixtures("in_an_empty_folder"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

Dataset = tf.data.Dataset
SEEDS = range(*map(int, os.environ.get("TFRA_SEEDS", "0:120").split(":")))


@pytest.fixture
def files():
    return pipelines.write_files(Path().resolve())


def assert_same_records(recipe, first_pass, files):
    """`first_pass(shard)` is what tfra gives."""
    shards = oracles = [lambda d: d.shard(2, 0)]
    if recipe.pick_by_chance == "shard":  # Together they have all, which tf.data's own may not.
        shards = [*shards, lambda d: d.shard(2, 1)]
        oracles = [lambda d: d, lambda d: d.filter(lambda _: False)]
    ours = [x for shard in shards for x in first_pass(shard)]
    expected = [x for shard in oracles for x in listed(recipe.built(files, shard))]
    if recipe.pick_by_chance == "drop_remainder":
        assert len(ours) == len(expected), recipe
    elif recipe.is_shuffled:
        assert sorted(ours) == sorted(expected), recipe
    else:
        assert ours == expected, recipe


@pytest.mark.parametrize("seed", SEEDS)
def test_the_first_pass_has_tf_datas_records(files, seed):
    recipe = Recipe.drawn(seed)

    def first_pass(shard):
        stock = recipe.built(files, shard)
        ours = tfra.from_dataset(stock)
        assert ours.element_spec == stock.element_spec
        records = listed(ours)
        if not ours._plan.is_stream:
            assert len(ours) == len(records), recipe
        return records

    try:
        assert_same_records(recipe, first_pass, files)
    except AssertionError:
        if len({tuple(sorted(listed(recipe.built(files)))) for _ in range(30)}) > 1:
            pytest.skip("tf.data's own threads race for these seeds, so it has no one answer")
        raise


@pytest.mark.parametrize("seed", [176, 223, 224, 262, 440])
def test_so_has_that_of_shuffles_that_are_repeated_twice_over(files, seed):
    """How many seeds they use up depends on tf.data's rewrites."""
    recipe = Recipe.drawn(seed)
    assert listed(tfra.from_dataset(recipe.built(files))) == listed(recipe.built(files))


@pytest.mark.slow
def test_it_has_them_on_two_workers(files):
    recipes = {seed: Recipe.drawn(seed) for seed in range(30)}
    seeds = [
        seed
        for seed, recipe in recipes.items()
        if not recipe.pick_by_chance and len(listed(recipe.built(files))) >= 2
    ]
    workers = clusters.run("translated:steps_of", 2, files=files, seeds=seeds)
    for seed, *parts in zip(seeds, *workers, strict=True):
        records = [x for step in zip(*parts, strict=True) for part in step for x in part]
        assert_same_records(recipes[seed], lambda _, records=records: records, files)


# Where the rule allows a complete shuffle

RISING = {
    "records": lambda files: tf.data.TFRecordDataset(files["records"]).map(pipelines.number),
    "interleave": lambda files: Dataset.from_tensor_slices(files["lines"]).interleave(
        lambda name: tf.data.TextLineDataset(name).map(pipelines.number), 2
    ),
    "arrays": lambda files: Dataset.from_tensor_slices(np.arange(800)),
}
SHUFFLED = {
    "alone": lambda d: d.shuffle(5, seed=1),
    "no seed": lambda d: d.shuffle(5),
    "after a cut": lambda d: d.skip(7).shuffle(5),
    "twice": lambda d: d.shuffle(5).map(abs).shuffle(3),
    "take": lambda d: d.shuffle(5, seed=1).take(700),
    "skip": lambda d: d.shuffle(5).map(abs).skip(90),
    "enumerate and take": lambda d: d.shuffle(5).enumerate().take(700).map(lambda _, x: x),
    "zip": lambda d: Dataset.zip(d.shuffle(5, 1), d.shuffle(5, 1)).map(lambda x, _: x),
    "take of batches": lambda d: d.shuffle(5).batch(50).take(14),
    "zip of batches": lambda d: Dataset.zip(*[d.shuffle(5, 1).batch(50) for _ in "xy"]).map(
        lambda x, _: x
    ),
}
KEEP_RANDOM_ACCESS = {
    "map": lambda d: d.map(lambda x: x + 1, num_parallel_calls=2),
    "prefetch": lambda d: d.prefetch(2),
    "with_options": lambda d: d.with_options(tf.data.Options()),
    "assert_cardinality": lambda d: d.apply(
        tf.data.experimental.assert_cardinality(len(listed(d)))
    ),
    "repeat": lambda d: d.repeat(1),
    "shard": lambda d: d.shard(1, 0),
}


def correlation(a, b):
    count = min(len(a), len(b))
    return abs(np.corrcoef(a[:count], b[:count])[0, 1])


@pytest.mark.parametrize("shuffled", SHUFFLED)
@pytest.mark.parametrize("source", RISING)
def test_a_shuffle_is_complete_wherever_the_rule_allows(source, shuffled):
    rng = np.random.default_rng([len(source), list(SHUFFLED).index(shuffled)])
    stock = SHUFFLED[shuffled](RISING[source](pipelines.write_files(Path(), [100] * 8)))
    for name in rng.choice(list(KEEP_RANDOM_ACCESS), 3):
        stock = KEEP_RANDOM_ACCESS[name](stock)
    ours = tfra.from_dataset(stock)
    first, second = (np.ravel(listed(ours)) for _ in range(2))
    assert len(ours) == len(listed(stock))
    assert correlation(first, np.arange(len(first))) < 0.2
    assert np.mean(abs(np.diff(first)) < 20) < 0.15  # A buffer of 5 leaves nearly all neighbours.
    assert correlation(first, second) < 0.2


@pytest.mark.parametrize("name", pipelines.IGNORE_ORDER | pipelines.IGNORE_ORDER_AND_DROP)
def test_it_is_complete_before_each_step_that_ignores_order(name):
    step = (pipelines.IGNORE_ORDER | pipelines.IGNORE_ORDER_AND_DROP)[name]
    ours = tfra.from_dataset(step(Dataset.range(900).shuffle(5, seed=1), 2))
    first = listed(ours)[:500]
    assert correlation(first, np.arange(500)) < 0.2
    assert (listed(ours)[:500] == first) == (name == "cache")


@pytest.mark.parametrize(
    "later",
    [lambda d: d, lambda d: d.take(400), lambda d: d.enumerate(), lambda d: d.repeat().take(800)],
    ids=["complete", "take", "enumerate", "endless"],
)
def test_a_shard_reads_only_its_own_records(later):
    files = pipelines.write_files(Path(), [100] * 8)
    names = Dataset.list_files(files["records"], seed=0)
    stock = later(names.flat_map(tf.data.TFRecordDataset).shuffle(9, seed=0))
    shard = tfra.from_dataset(stock.shard(4, 1))
    records_read = library.load().functions.tfra_records_read
    before = records_read()
    assert len(listed(shard)) == len(shard) == records_read() - before <= 200
