"""The shuffle is exact, the same on both backends, never changes, and looks random."""

import math

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from support import listed, numbers

import tfra
from tfra.native import ops
from tfra.plan.permutation import permute_arrays
from tfra.plan.randomness import Randomness

SMALL = [*range(1, 71), *(2**k + d for k in range(7, 19) for d in (-1, 0, 1))]
HUGE = [2**k + d for k in range(19, 63) for d in (-1, 0, 1) if 2**k + d <= 2**62]


def compiled(positions, length, key, epochs):
    arguments = (tf.constant(value, tf.int64) for value in (positions, length, key, epochs))
    return ops.permute(*arguments).numpy()


def order(length, seed=0, epoch=0):
    return compiled(np.arange(length), length, Randomness("shuffle", seed, 0).key, epoch)


def test_it_is_a_permutation_and_the_same_on_both_backends():
    for length in SMALL:
        places = compiled(np.arange(length), length, -7, 3)
        assert np.array_equal(np.sort(places), np.arange(length)), length
        assert np.array_equal(places, permute_arrays(np.arange(length), length, -7, 3)), length


def test_huge_lengths_can_be_undone_by_the_documented_network():
    for length in HUGE:
        positions = [0, 1, length // 3, length - 2, length - 1]
        places = compiled(positions, length, 11, 2)
        assert np.array_equal(places, permute_arrays(np.array(positions), length, 11, 2))
        assert [undone(int(place), length, 11, 2) for place in places] == positions


def undone(place, length, key, epoch):
    """The inverse, from docs/formats.md, in unbounded integers."""
    step, first, second = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB

    def scramble(x):
        x = (x % 2**64 ^ x % 2**64 >> 30) * first % 2**64
        x = (x ^ x >> 27) * second % 2**64
        return x ^ x >> 31

    side = max(4, math.isqrt(length - 1) + 1)
    side += side % 2
    seed = scramble(scramble(key) + epoch * step)
    assert 0 <= place < length
    while True:
        left, right = divmod(place, side)
        for number in range(6 if length > 4096 else 24, 0, -1):
            mixed = (left + scramble(seed + number * step)) * first % 2**64
            mixed = (mixed ^ mixed >> 32) * second % 2**64
            left, right = (right - ((mixed >> 32) * side >> 32)) % side, left
        if (place := left * side + right) < length:
            return place


def test_order_version_1_never_changes():
    shuffled = numbers(10).shuffle(seed=0)
    assert [listed(shuffled), listed(shuffled)] == [
        [4, 3, 1, 8, 5, 0, 2, 9, 6, 7],
        [4, 2, 5, 6, 7, 1, 9, 3, 8, 0],
    ]
    assert listed(numbers(5000).shuffle(seed=42).at_epoch(7).take(4)) == [2933, 2011, 3712, 3819]
    assert compiled([0, 2**62 - 1], 2**62, 1, 1).tolist() == [
        4037308516404570315,
        1546704218948554439,
    ]


def test_orders_of_the_other_random_transforms_never_change():
    data, labels = numbers(12), np.arange(12) % 4 // 3
    assert listed(data.split([0.5, 0.5])[1]) == [9, 4, 6, 11, 2, 5]
    assert listed(data.split([0.5, 0.5], stratify=labels)[1]) == [9, 3, 0, 8, 11, 5]
    assert listed(data.balance(labels, seed=1).at_epoch(1)) == [
        7,
        7,
        11,
        3,
        11,
        4,
        9,
        0,
        8,
        1,
        3,
        6,
    ]
    assert listed(tfra.mix([data.take(3), data.skip(8)], [1, 1], seed=1).at_epoch(1)) == [
        9,
        1,
        0,
        8,
        1,
        2,
        11,
    ]
    assert listed(data.random_map(lambda _, seed: seed, seed=1).take(1)) == [
        [1245766797028015397, 2146006150811152422]
    ]


def test_nothing_shuffles_to_nothing():
    assert listed(numbers(0).shuffle(seed=0)) == []


@pytest.mark.parametrize("length", [2, 3, 10, 17])
def test_every_record_is_as_likely_in_every_position(length):
    trials = 6000
    keys = [Randomness("shuffle", seed, 0).key for seed in range(trials)]
    counts = np.zeros((length, length))
    for key in keys:
        counts[np.arange(length), compiled(np.arange(length), length, key, 0)] += 1
    # Rows and columns have fixed sums, which scales the statistic.
    statistic = ((counts - trials / length) ** 2).sum() / (trials / length) * (1 - 1 / length)
    assert 0.001 < stats.chi2.sf(statistic, (length - 1) ** 2) < 0.999


def test_all_orders_of_five_are_as_likely():
    epochs = np.repeat(np.arange(24_000), 5)
    orders = compiled(np.tile(np.arange(5), 24_000), 5, 1, epochs).reshape(-1, 5)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 120
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("length", [1000, 4097, 60_000])
@pytest.mark.parametrize("between", ["neighbours", "epochs", "seeds", "seeds and epochs", "start"])
def test_correlations_are_like_numpys(length, between):
    def correlations(make):
        pairs = {
            "neighbours": lambda n: (make(n, 0)[:-1], make(n, 0)[1:]),
            "epochs": lambda n: (make(0, n), make(0, n + 1)),
            "seeds": lambda n: (make(n, 0), make(n + 1, 0)),
            "seeds and epochs": lambda n: (make(n, 1), make(n + 1, 0)),
            "start": lambda n: (make(n, 0), np.arange(length)),
        }
        return [np.corrcoef(*pairs[between](n))[0, 1] for n in range(60)]

    ours = correlations(lambda seed, epoch: order(length, seed, epoch))
    theirs = correlations(lambda *seeds: np.random.default_rng(seeds).permutation(length))
    assert stats.ks_2samp(ours, theirs).pvalue > 0.001
    assert np.abs(ours).max() < 4.5 / math.sqrt(length)
