"""A weighted blend of inputs, each of which cycles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from tfra.messages import warn
from tfra.plan.graph import int64
from tfra.plan.node import Node, new_randomness
from tfra.plan.quotas import apportion, checked_weights
from tfra.plan.randomness import Randomness
from tfra.plan.requests import Request, Requests
from tfra.plan.routing import Routed, group_of
from tfra.plan.source import hooked_source


@dataclass(frozen=True, eq=False)
class Mix(Routed):
    """Each epoch takes the next `quotas[i]` elements of input i, all in a random order."""

    quotas: tuple[int, ...]
    randomness: Randomness = field()

    @property
    def length(self) -> int:
        return sum(self.quotas)

    @property
    def laps(self) -> None:
        return None

    def describe(self) -> str:
        return f"mix({list(self.quotas)} an epoch, seed={self.randomness.seed})"

    def route(self, requests: Requests, asked: Request) -> tuple[tf.Tensor, Request]:
        epochs = requests.epochs(self.randomness, asked)
        slots = requests.permute(self.randomness, asked.position, self.length, epochs)
        inputs, ranks = group_of(slots, int64(np.cumsum([0, *self.quotas])))
        drawn_before = epochs * tf.gather(int64(self.quotas), inputs) + ranks
        lengths = tf.gather(int64([plan.length for plan in self.inputs]), inputs)
        return inputs, Request(drawn_before % lengths, drawn_before // lengths, asked.part)

    def requests_for(self, requests: Requests, index: int) -> Requests:
        # An input's epoch is its own count of cycles.
        return super().requests_for(requests, index).reordered(lambda asked: asked, states={})


def mix(inputs: Sequence[Node], weights: Sequence[float], seed: int | None) -> Node:
    shares = checked_weights(weights, "weights")
    if len(shares) != len(inputs):
        raise ValueError(f"`mix` got {len(inputs)} datasets and {len(shares)} weights.")
    for number, (plan, share) in enumerate(zip(inputs, shares, strict=True)):
        if plan.length is None:
            raise ValueError(
                f"Dataset {number} of `mix` is endless. Drop its `repeat()`: inputs cycle anyway."
            )
        if share and not plan.length:
            raise ValueError(
                f"Dataset {number} of `mix` is empty. Leave it out or give it weight 0."
            )
    quotas = apportion(sum(plan.length or 0 for plan in inputs), shares)
    if unused := [n for n, share in enumerate(shares) if share and not quotas[n]]:
        warn(f"`mix` never draws from datasets {unused}: their share of an epoch rounds to 0.")
    for number, (plan, quota) in enumerate(zip(inputs, quotas, strict=True)):
        if quota and (plan.length or 0) % quota and (hooked := hooked_source(plan)):
            raise ValueError(
                f"`mix` would read two epochs of dataset {number} at once, but the hooks of "
                f"`{hooked.describe()}` allow one at a time. Keep it in its first epoch with "
                "`at_epoch(0)`, or weigh the datasets by their lengths."
            )
    return Mix(tuple(inputs), tuple(quotas), new_randomness("mix", seed, *inputs))
