"""Makes sure that all workers cut up the same order of the same records."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from tfra.common.messages import warn
from tfra.distribution.cluster import Cluster
from tfra.plan.randomness import Randomness
from tfra.sources.sequence import SequenceReader


def require_same(cluster: Cluster, description: list[str]) -> None:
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
        f"{first_name} has {quoted(first[a:b])} where {second_name} has {quoted(second[c:d])}"
        for kind, a, b, c, d in changes
        if kind != "equal"
    )


def follow_chief(cluster: Cluster, transforms: Sequence[Randomness]) -> None:
    """Adopts the chief's keys and epochs."""
    if transforms and cluster.size > 1:
        states = cluster.exchange([(each.key, each.epoch) for each in transforms])[0]
        for each, state in zip(transforms, states, strict=True):
            each.adopt(*state)


def compare_first_items(cluster: Cluster, sequences: Sequence[SequenceReader]) -> None:
    def differs(reader: SequenceReader) -> bool:
        return len(set(cluster.exchange(reader.first_item_digest()))) > 1

    for reader in filter(differs, sequences if cluster.size > 1 else ()):
        reader.seed_start()
        if differs(reader):
            warn(
                f"The first item of `{reader.title}` differs between workers, so they may repeat "
                "and miss records. Have all of them list the records in the same order: sort file "
                "names, and seed any shuffle in `__init__`."
            )
