"""Whether a backup was made of this dataset, and which of its random states is whose."""

from __future__ import annotations

import enum
import re
from typing import Any

from tfra.common.messages import warn
from tfra.distribution.handshake import differences
from tfra.execute.fingerprint import VERSION, fingerprint
from tfra.execute.fingerprint_1 import fingerprint_1
from tfra.plan.epochs import randomness_in
from tfra.plan.node import Node, has_note
from tfra.plan.randomness import DRAWS, Randomness
from tfra.plan.source import sources_in

States = list[dict[str, Any]]

_LAST_UNCORRECTED = 2  # the fingerprint's version in release 0.2
_ORDERS = ("shuffle", "list_files", "interleave", "runs", "map")


class Match(enum.Enum):
    SAME = enum.auto()
    RESIZED = enum.auto()  # Only the batch size is new.
    CORRECTED = enum.auto()  # The same script, to which this release gives other elements.


def match(plan: Node, saved: dict[str, Any]) -> Match | str:
    """Or else what differs, in words."""
    version, lines = saved.get("fingerprint", 1), saved["dataset"]
    if version > VERSION:
        return f"its fingerprint has version {version}, for which you must upgrade tfra"
    own = fingerprint_1(plan, len(lines) + 100) if version == 1 else fingerprint(plan)
    if lines == own:
        return Match.SAME
    if _resized(lines, own) == own:
        return Match.RESIZED
    changed: tuple[str, ...] = ()
    if has_note(plan, "corrected") or of_draws(plan):
        changed = _ORDERS
    if any(source.reader.corrected for source in sources_in(plan)):
        changed = *_ORDERS, "files", "items", "select"
    if (
        version <= _LAST_UNCORRECTED
        and changed
        and _without(changed, lines) == _without(changed, own)
    ):
        return Match.CORRECTED
    return what_differs(plan, saved)


def what_differs(plan: Node, saved: dict[str, Any]) -> str:
    lines = saved["dataset"]
    own = fingerprint(plan) if "fingerprint" in saved else fingerprint_1(plan, len(lines) + 100)
    return differences(lines, own, "the backup", "the dataset")


def _without(kinds: tuple[str, ...], lines: list[str]) -> list[str]:
    kept = (line for line in lines if not line.startswith(kinds))
    return [re.sub(r", lines_back=\[.*?\]", "", line) for line in kept]


def _resized(lines: list[str], like: list[str]) -> list[str]:
    """With the other fingerprint's batch sizes, also in the shapes of later maps."""
    resized, sizes = [], {}
    for line, other in zip(lines, like, strict=False):
        if all(found := [re.match(r"\w*batch\((?:\w*size=)?(\d+)", x) for x in (line, other)]):
            old, new = (each[1] for each in found if each)
            line, sizes[old] = line.replace(old, new, 1), new
        resized.append(re.sub(r"(?<=\[)\d+", lambda size: sizes.get(size[0], size[0]), line))
    return resized + lines[len(like) :]


def of_orders(plan: Node) -> list[Randomness]:
    return [each for each in randomness_in(plan) if each.kind != DRAWS]


def of_draws(plan: Node) -> list[Randomness]:
    return [each for each in randomness_in(plan) if each.kind == DRAWS]


def states_of(transforms: list[Randomness]) -> States:
    return [
        {"kind": each.kind, "seed": each.seed, "key": each.key, "next_epoch": each.epoch}
        for each in transforms
    ]


def adopt_orders(plan: Node, states: States) -> None:
    """Each takes the next state of its kind and seed. Validation data may have new ones."""
    rest = list(states)
    for each in of_orders(plan):
        state = next((s for s in rest if (s["kind"], s["seed"]) == (each.kind, each.seed)), None)
        if state is None:
            continue
        rest.remove(state)
        if each.kind == "split" and each.seed is not None and each.key != state["key"]:
            warn(
                "The backup's `split` has the parts of an earlier release, and this run keeps "
                "them. A run with no backup gets other parts: see CHANGELOG.md."
            )
        each.adopt(state["key"], state["next_epoch"])


def adopt_draws(plan: Node, states: States, epoch: int) -> None:
    """If the backup has none for these maps, they go on from Keras's `epoch`."""
    transforms = of_draws(plan)
    if len(states) != len(transforms):
        states = [{"key": each.key, "next_epoch": epoch} for each in transforms]
    for each, state in zip(transforms, states, strict=True):
        each.adopt(state["key"], state["next_epoch"])
