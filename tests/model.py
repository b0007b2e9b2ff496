"""Every transform on plain lists, from the docs' rules alone: the truth for `test_chains.py`."""

import functools
import hashlib
import itertools
from fractions import Fraction

import numpy as np

from tfra.plan.permutation import permute_arrays

ENDLESS = 2**32 + 1


def key_of(kind, seed, upstream):
    digest = hashlib.blake2b(f"{kind} {seed} {len(upstream)}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def order(length, key, epoch):
    wrapped = (epoch + 2**63) % 2**64 - 2**63
    return permute_arrays(np.arange(length), length, key, wrapped).tolist()


def shares(count, weights):
    totals = itertools.accumulate(map(Fraction, weights), initial=0)
    cuts = [int(count * total / Fraction(sum(weights)) + Fraction(1, 2)) for total in totals]
    return [b - a for a, b in itertools.pairwise(cuts)]


def deeply(function, item):
    return [deeply(function, each) for each in item] if isinstance(item, list) else function(item)


class Lists:
    """`at(epoch)` is a list. `upstream` has a token for each random transform so far."""

    def __init__(self, at, upstream=frozenset(), is_fixed=True):
        self.at, self.upstream, self.is_fixed = functools.cache(at), upstream, is_fixed

    def __len__(self):
        return len(self.at(0))

    def then(self, change):
        return Lists(lambda epoch: change(self.at(epoch)), self.upstream, self.is_fixed)

    def random(self, at, is_fixed=False):
        return Lists(at, self.upstream | {object()}, is_fixed)

    def with_other(self, other, at):
        return Lists(at, self.upstream | other.upstream, self.is_fixed and other.is_fixed)

    def take(self, count):
        return self.then(lambda items: items if count < 0 else items[:count])

    def skip(self, count):
        return self.then(lambda items: [] if count < 0 else items[count:])

    def shard(self, shards, index):
        return self.then(lambda items: items[index::shards])

    def select(self, positions):
        return self.then(lambda items: [items[at] for at in positions])

    def map(self, function):
        return self.then(lambda items: deeply(function, items))

    def prefetch(self, _):
        return self

    def batch(self, size, drop_remainder=False):
        def cut(items):
            batches = [items[at : at + size] for at in range(0, len(items), size)]
            return [each for each in batches if len(each) == size or not drop_remainder]

        return self.then(cut)

    def sliding_windows(self, size, shift, stride):
        def cut(items):
            windows = (items[at::stride][:size] for at in range(0, len(items), shift))
            return [each for each in windows if len(each) == size]

        return self.then(cut)

    def repeat(self, count, epochs_a_pass=None):
        def at(epoch):
            first = epoch * (epochs_a_pass or count)
            return [item for offset in range(count) for item in self.at(first + offset)]

        return self.with_other(self, at)

    def at_epoch(self, k):
        return Lists(lambda _: self.at(k), self.upstream)

    def cache(self):
        return self.at_epoch(0)

    def concatenate(self, other):
        return self.with_other(other, lambda epoch: self.at(epoch) + other.at(epoch))

    def zip(self, other, combine):
        def both(a, b):
            return list(map(both, a, b)) if isinstance(a, list) else combine(a, b)

        return self.with_other(other, lambda epoch: both(self.at(epoch), other.at(epoch)))

    def shuffle(self, seed, reshuffle_each_iteration=True):
        key, by_epoch = key_of("shuffle", seed, self.upstream), reshuffle_each_iteration

        def at(epoch):
            return [self.at(epoch)[i] for i in order(len(self), key, epoch * by_epoch)]

        return self.random(at, self.is_fixed and not by_epoch)

    def random_map(self, function, seed):
        key = key_of("random_map", seed, self.upstream)

        def at(epoch):
            wrapped = (epoch + 2**63) % 2**64 - 2**63
            seeds = permute_arrays(np.arange(len(self)), 2**62, key, wrapped).tolist()
            pairs = zip(self.at(epoch), seeds, strict=True)
            return [deeply(lambda x, seed=seed: function(x, seed), item) for item, seed in pairs]

        return self.random(at, self.is_fixed)

    def split(self, fractions, seed):
        mixed = order(len(self), key_of("split", seed, ()), 0)
        cuts = itertools.pairwise(itertools.accumulate(shares(len(self), fractions), initial=0))
        return [self.random(self.select(mixed[a:b]).at, True) for a, b in cuts]

    def balance(self, labels, seed):
        key = key_of("balance", seed, self.upstream)
        members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        quotas = shares(len(self), [1] * len(members))

        def at(epoch):
            drawn = []
            for number, (own, quota) in enumerate(zip(members, quotas, strict=True)):
                cycle = own[order(len(own), key, -1 - number)]
                drawn += [cycle[(epoch * quota + n) % len(own)] for n in range(quota)]
            return [self.at(epoch)[drawn[slot]] for slot in order(len(self), key, epoch)]

        return self.random(at)

    def mix(self, other, weights, seed):
        upstream, total = self.upstream | other.upstream, len(self) + len(other)
        key = key_of("mix", seed, upstream)

        def at(epoch):
            drawn = []
            for each, quota in zip((self, other), shares(total, weights), strict=True):
                turns = (divmod(epoch * quota + n, len(each)) for n in range(quota))
                drawn += [each.at(cycle)[position] for cycle, position in turns]
            return [drawn[slot] for slot in order(total, key, epoch)]

        return Lists(at, upstream | {object()}, is_fixed=False)
