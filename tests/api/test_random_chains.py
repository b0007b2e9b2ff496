"""Random chains of transforms, against stock tf.data and against lists."""

import functools
import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from model import ENDLESS, Lists
from support import listed, plain, write_h5

import tfra
from tfra.distribution.whole_batches import cut_up, long_enough
from tfra.execute.passes import as_pipeline
from tfra.plan.replicas import NeedsWholeBatchesError, split_for

LENGTHS = [0, 1, 7, 23, 300]

counts = st.integers(-1, 30)
shards = st.integers(1, 4).flatmap(lambda n: st.tuples(st.just(n), st.integers(0, n - 1)))
batches = st.tuples(st.integers(1, 6), st.booleans())
in_order = st.one_of(
    st.tuples(st.sampled_from(["take", "skip"]), st.tuples(counts)),
    st.tuples(st.just("repeat"), st.tuples(st.integers(0, 3))),
    st.tuples(st.just("shard"), shards),
    st.tuples(st.just("batch"), batches),
    st.tuples(st.sampled_from(["map", "endless", "concatenate", "prefetch"]), st.tuples(counts)),
)
stock_only = st.tuples(st.sampled_from(["padded_batch", "ragged_batch"]), batches)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains")
    made = {}
    for length in LENGTHS:
        path = write_h5(folder / f"{length}.h5", x=np.arange(length))
        made[length, "memory"] = tfra.from_tensor_slices(np.arange(length))
        made |= {(length, b): tfra.HDF5Dataset(path, "x", backend=b) for b in ("native", "python")}
    return made


source_names = st.tuples(st.sampled_from(LENGTHS), st.sampled_from(["memory", "native", "python"]))


def applied(dataset, name, arguments):
    count = arguments[0]
    if name == "map":
        return dataset.map(lambda x: x * 2 + count, num_parallel_calls=2 if count % 2 else None)
    if name == "endless":
        return dataset.repeat().skip(count + 1).take(2 * count + 2)
    if name == "concatenate":
        return dataset.skip(count + 1).concatenate(dataset.take(count))
    if name == "padded_batch":
        return dataset.padded_batch(count, drop_remainder=arguments[1])
    return getattr(dataset, name)(*arguments)


def fits(dataset, name):
    """Whether tf.data can do it: `batch` needs elements of one shape, `padded_batch` dense ones."""
    spec = dataset.element_spec
    if name == "batch":
        return spec.shape.is_fully_defined()
    return isinstance(spec, tf.TensorSpec) or name not in ("padded_batch", "ragged_batch")


@settings(max_examples=50)
@given(source_names, st.lists(in_order | stock_only, min_size=1, max_size=6))
@pytest.mark.slow
def test_chains_give_what_tf_data_gives(sources, source, chain):
    ours, stock = sources[source], tf.data.Dataset.from_tensor_slices(np.arange(source[0]))
    for name, arguments in chain:
        if fits(stock, name):
            ours, stock = applied(ours, name, arguments), applied(stock, name, arguments)
    expected = listed(stock)
    assert isinstance(ours, tfra.Dataset)
    assert ours.element_spec == stock.element_spec
    assert len(ours) == len(expected) == tf.data.Dataset.cardinality(ours)
    assert listed(ours) == expected
    if expected:
        assert plain(ours[-1]) == expected[-1]


def chained(data, model, name, n):
    """One more step on both, or None if it does not apply. `n` decides its arguments."""
    length, spec = len(model), data.element_spec
    both = {
        "take": lambda d: d.take(n),
        "skip": lambda d: d.skip(n % 5),
        "shard": lambda d: d.shard(2 + n % 2, n % 2),
        "repeat": lambda d: d.repeat(1 + n % 2),
        "map": lambda d: d.map(lambda x: x * 2 + n),
        "prefetch": lambda d: d.prefetch(n),
        "cache": lambda d: d.cache(),
        "at_epoch": lambda d: d.at_epoch(n % 4),
        "shuffle": lambda d: d.shuffle(seed=n % 3, reshuffle_each_iteration=n % 4 > 0),
        "concatenate": lambda d: d.skip(n % 4).concatenate(d.shuffle(seed=n).take(n)),
    }
    if spec.shape.is_fully_defined():
        both["batch"] = lambda d: d.batch(1 + n % 5, n % 3 == 0)
    if spec.shape.is_fully_defined() and not model.upstream:
        both["sliding_windows"] = lambda d: d.sliding_windows(1 + n % 3, 1 + n % 2, 1 + n % 4 // 2)
    if model.is_fixed and length:
        both["select"] = lambda d: d.select([(n + i * i) % length for i in range(n + 3)])
        both["split"] = lambda d: d.split([0.75, 0.25], seed=n % 3)[n % 4 == 0]
        both["balance"] = lambda d: d.balance(np.arange(length) % 4 // 3, seed=n)
    if name in both:
        return both[name](data), both[name](model)
    if name == "padded_batch" and spec.shape.is_fully_defined():
        return data.padded_batch(1 + n % 4), model.batch(1 + n % 4)
    if name == "ragged_batch" and spec.shape.is_fully_defined():
        return data.ragged_batch(1 + n % 4), model.batch(1 + n % 4)
    if name == "random_map":
        noisy = data.random_map(lambda x, seed: x + seed[0] % 7, seed=n)
        return noisy, model.random_map(lambda x, seed: x + seed % 7, n)
    if name == "endless" and length:
        return data.repeat().take(2 * length - 1), model.repeat(2, ENDLESS).take(2 * length - 1)
    if name == "zip":
        added = tfra.zip(data, data.map(lambda x: x * 3)).map(lambda a, b: a - b + n)
        return added, model.zip(model.map(lambda x: x * 3), lambda a, b: a - b + n)
    if name == "mix" and length:
        weights = [1, 1 + n % 3]
        mixed = tfra.mix([data, data.shuffle(seed=1).take(5)], weights, seed=n)
        return mixed, model.mix(model.shuffle(1).take(5), weights, n)
    if name == "wide":
        pieces = range(34)
        return [
            functools.reduce(lambda a, b: a.concatenate(b), [d.skip(i).take(1) for i in pieces])
            for d in (data, model)
        ]
    return None


STEPS = ["take", "skip", "shard", "repeat", "map", "prefetch", "at_epoch", "shuffle", "concatenate"]
STEPS += ["batch", "padded_batch", "ragged_batch", "sliding_windows", "select", "split", "balance"]
STEPS += ["random_map", "endless", "zip", "mix", "wide", "cache"]


@pytest.mark.filterwarnings("ignore:`cache` after")
@pytest.mark.parametrize("seed", range(2 * len(STEPS)))
def test_chains_of_every_transform_agree_with_lists(sources, seed):
    rng = np.random.default_rng(seed)
    length = int(rng.choice([7, 23, 300]))
    data = sources[length, rng.choice(["memory", "native", "python"])]
    model, names = Lists(lambda _: list(range(length))), rng.choice(STEPS, 4).tolist()
    names.insert(0 if seed < len(STEPS) else 2, STEPS[seed % len(STEPS)])
    for name in dict.fromkeys(names):  # Two endless repeats would take an epoch beyond 64 bits.
        try:
            data, model = chained(data, model, name, int(rng.integers(3, 30))) or (data, model)
        except ValueError as error:  # test_splitting.py has these refusals.
            assert re.search("reshuffles|windows overlap|never draw", str(error))

    assert len(data) == len(model), names
    assert [listed(data), listed(data)] == [model.at(0), model.at(1)], names
    picked = rng.integers(0, len(model), 20).tolist() if len(model) else []
    assert [plain(data[at]) for at in picked[:3]] == [model.at(0)[at] for at in picked[:3]], names
    if data.element_spec.shape.is_fully_defined():
        assert plain(data.at_epoch(2)[picked]) == [model.at(2)[at] for at in picked], names
        data, model = data.batch(6), model.batch(6)
    elif "random_map" in names:
        return  # After `batch`, its seeds are a replica's own.
    check_replicas(data.at_epoch(3), model.at(3), replicas=2 + seed % 2)


def check_replicas(data, batches, replicas):
    """Each step's parts make up a batch, but that a very short one may have joined another."""
    try:
        steps = split_for(data._plan, replicas)
    except NeedsWholeBatchesError:
        parts = listed(cut_up(long_enough(data, replicas), replicas, [*range(replicas)]))
    except ValueError as error:
        assert "too small to give each" in str(error)
        return
    else:
        by_replica = [listed(as_pipeline(steps, parts=[each])) for each in range(replicas)]
        parts = [part for step in zip(*by_replica, strict=True) for part in step]
    joined = [sum(parts[at : at + replicas], []) for at in range(0, len(parts), replicas)]  # noqa: RUF017
    assert all(parts)
    if all(len(batch) >= replicas for batch in batches):
        assert joined == batches
    else:
        rows = [sorted(repr(row) for batch in each for row in batch) for each in (joined, batches)]
        assert rows[0] == rows[1]
