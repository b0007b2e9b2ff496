"""`tfra.zip` and `tfra.mix`, which make one dataset of several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfra.api.arguments import seed_or_none
from tfra.api.dataset import Dataset
from tfra.api.keys import Keys
from tfra.common.specs import require_shallow
from tfra.common.types import Nest
from tfra.compat.building import no_autograph
from tfra.plan.mix import mix as mix_plans
from tfra.plan.node import Node, require_index_level
from tfra.plan.source import Source
from tfra.plan.zip import zip_plans
from tfra.sources.memory import MemoryReader
from tfra.translate.guards import require_pairing
from tfra.translate.steps import with_own_draws


@no_autograph
def zip(*datasets: Nest) -> Dataset:
    """Datasets or arrays of one length, side by side, as in `tfra.zip(images, labels).shuffle()`.

    It pairs by position, so shuffle after it and not before.

    Args:
        *datasets: Several, or one tuple or dict of them, whose structure the elements then have.
    """

    require_shallow(datasets, "What `zip` got")
    nest = _plans_in(datasets[0] if len(datasets) == 1 else datasets)
    inputs = with_own_draws(tf.nest.flatten(nest))
    require_pairing(inputs)
    nest = tf.nest.pack_sequence_as(nest, inputs)
    return Dataset(zip_plans((nest,) if isinstance(nest, Node) else nest))


def _plans_in(nest: Nest) -> Nest:
    """A list counts as one array, unless it has datasets."""
    if isinstance(nest, Mapping):
        return {key: _plans_in(value) for key, value in nest.items()}
    if isinstance(nest, tuple):
        plans = [_plans_in(part) for part in nest]
        if not hasattr(nest, "_fields"):
            return tuple(plans)
        return type(nest)(*plans)
    if isinstance(nest, Keys):
        raise TypeError("Keys are no tensors. Pair them with Python's `zip`, in your loop.")
    if isinstance(nest, list) and any(isinstance(part, tf.data.Dataset) for part in nest):
        return _plans_in(tuple(nest))
    if isinstance(nest, tf.data.Dataset):
        return _plan(nest, "zip")
    return Source(MemoryReader(nest))


@no_autograph
def mix(
    datasets: Sequence[Dataset], weights: Sequence[float], *, seed: int | None = None
) -> Dataset:
    """A blend as long as its inputs together, in a new random order each epoch.

        blend = tfra.mix([real.shuffle(), synthetic.shuffle()], [3, 1])

    Each input goes on in the next epoch where it left off, in its own order: shuffle it first.

    Args:
        datasets: Finite, and of one structure.
        weights: Each one's share of an epoch.
        seed: Makes the orders the same in every run.
    """
    plans = [_plan(dataset, "mix") for dataset in datasets]
    return Dataset(mix_plans(with_own_draws(plans), weights, seed_or_none(seed)))


def _plan(dataset: object, function: str) -> Node:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"`tfra.{function}` needs datasets with random access, but got {dataset!r}. Give "
            "it to `tfra.from_dataset` first."
        )
    require_index_level(dataset._plan, f"`tfra.{function}`")
    return dataset._plan
