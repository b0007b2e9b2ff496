"""How workers make sure that they all cut up the same order of the same records.

A pass depends only on the data, the steps, the keys and the epochs. So workers compare the first
two once, and take the chief's keys and epochs at the start of each pass.
"""

from __future__ import annotations

import difflib

from tfra.distribution.cluster import Cluster
from tfra.execute.fingerprint import fingerprint
from tfra.plan.epochs import arrangements_in, randomness_in
from tfra.plan.hints import has_note
from tfra.plan.node import Node
from tfra.plan.source import sequences_in
from tfra.sources.sequence import SequenceReader


def agree_on(cluster: Cluster, plan: Node) -> None:
    if cluster.size > 1:
        require_seeds(plan, "the other workers")
        count = len(randomness_in(plan)) + len(arrangements_in(plan))
        _require_same(cluster, [*fingerprint(plan), f"{count} random steps"])
        _take_the_chiefs_arrangements(cluster, plan)
        for reader in sequences_in(plan):
            _require_same_first_item(cluster, reader)


def _take_the_chiefs_arrangements(cluster: Cluster, plan: Node) -> None:
    orders = arrangements_in(plan)
    own = [order.state() for order in orders] if cluster.index == 0 else []
    for order, state in zip(orders, cluster.exchange(own)[0], strict=True):
        order.adopt(state)


def require_seeds(plan: Node, others: str) -> None:
    if has_note(plan, "unseeded"):
        raise ValueError(
            f"A shuffle with no seed has fixed which records this dataset has, so {others} would "
            "get other ones. Give a seed to that `shuffle`, or to `list_files`."
        )


def _require_same(cluster: Cluster, description: list[str]) -> None:
    chief, *others = cluster.exchange(description)
    for number, other in enumerate(others, 1):
        if other != chief:
            raise ValueError(
                "The workers' datasets differ: "
                f"{differences(chief, other, 'worker 0', f'worker {number}')}. Give every worker "
                "the same files and transforms, and leave the sharding to the strategy."
            )


def differences(first: list[str], second: list[str], first_name: str, second_name: str) -> str:
    """Where two descriptions of a dataset differ, in words."""

    def quoted(lines: list[str]) -> str:
        return ", ".join(f"`{line}`" for line in lines) or "nothing"

    changes = difflib.SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    return "; ".join(
        f"{first_name} has {quoted(first[start:stop])} where "
        f"{second_name} has {quoted(second[other_start:other_stop])}"
        for kind, start, stop, other_start, other_stop in changes
        if kind != "equal"
    )


def follow_chief(cluster: Cluster, plan: Node) -> None:
    """Adopts the chief's keys and epochs."""
    if cluster.size > 1 and (transforms := randomness_in(plan)):
        own = [(randomness.key, randomness.epoch) for randomness in transforms]
        states = cluster.exchange(own)[0]
        for randomness, state in zip(transforms, states, strict=True):
            randomness.adopt(*state)


def _require_same_first_item(cluster: Cluster, reader: SequenceReader) -> None:
    def agrees() -> bool:
        """A tensor that differs between two reads is augmented by chance, and tells nothing."""
        first = cluster.exchange(reader.first_item_digests())
        if all(line == first[0] for line in first):
            return True
        second = cluster.exchange(reader.first_item_digests())
        by_leaf = zip(zip(*first, strict=False), zip(*second, strict=False), strict=False)
        steady = [once for once, twice in by_leaf if once == twice]
        return bool(steady) and all(len(set(digests)) == 1 for digests in steady)

    if agrees():
        return
    reader.seed_start()
    if not agrees():
        raise ValueError(
            f"The first item of `{reader.title}` differs between workers, so they would repeat "
            "and miss records. Have all of them list the records in the same order: sort file "
            "names, and seed any shuffle in `__init__` and any generator of its own."
        )
