"""Whether a backup was made of this dataset, and which of its random states is whose."""

from __future__ import annotations

import enum
import re
from typing import Any

from tfra.backup.saved_position import RandomStates, SavedPosition
from tfra.common.messages import warn
from tfra.distribution.handshake import differences
from tfra.execute.fingerprint import VERSION, Line, fingerprint, parsed_line
from tfra.execute.fingerprint_1 import fingerprint_1, parsed_line_1
from tfra.plan.arrangements import State
from tfra.plan.buffer_shuffle import stock_orders
from tfra.plan.epochs import arrangements_in, randomness_in
from tfra.plan.node import Node, walk
from tfra.plan.randomness import DRAWS, Randomness
from tfra.plan.source import sources_in
from tfra.sources.csv import CsvReader

_FIRST_WITH_DRAWS = _FIRST_TO_DECODE_AS_TODAY = 3  # versions of the fingerprint


class Match(enum.Enum):
    SAME = enum.auto()
    RESIZED = enum.auto()  # Only the batch size is new.
    RESEEDED = enum.auto()  # Only the seeds of shuffles inside functions are.
    CORRECTED = enum.auto()  # An older release has described the steps on this data otherwise.


def match(plan: Node, saved: SavedPosition) -> Match | str:
    """Or else what differs, in words."""
    version = saved.fingerprint
    if version > VERSION:
        return f"its fingerprint has version {version}, for which you must upgrade tfra"
    parsed = parsed_line_1 if version == 1 else parsed_line
    then = [parsed(text) for text in saved.dataset]
    now = [parsed(text) for text in _fingerprint_like(saved, plan)]

    may_count_draws_otherwise = _FIRST_WITH_DRAWS <= version < VERSION
    if not (may_count_draws_otherwise and len(saved.draws) != len(of_draws(plan))):
        if then == now:
            return Match.SAME
        if _differ_only_in_batch_sizes(then, now):
            return Match.RESIZED
        if _without_inner_orders(then) == _without_inner_orders(now):
            return Match.RESEEDED
    if version < VERSION and (_has_the_same_data(then, now, version) or _has_empty_rows(plan)):
        return Match.CORRECTED
    return what_differs(plan, saved)


def _without_inner_orders(lines: list[Line]) -> list[Line]:
    return [line.with_fields({"inner_orders": ""}) for line in lines]


def correction(plan: Node) -> str:
    """What to tell the user of a `CORRECTED` match."""
    has_parts = any(order.parts for node in walk(plan) for order in stock_orders(node))
    if has_parts:
        what = "the records that `take` and `skip` pick"
    else:
        what = "the order or the values"
    return f"this release has corrected {what} (see CHANGELOG.md)"


def _has_the_same_data(then: list[Line], now: list[Line], version: int) -> bool:
    """By their files. If only one plan opens its files by itself, nothing can be compared."""
    for kinds in (("files",), ("arrays", "items", "range")):
        old = _sources(then, kinds, version)
        new = _sources(now, kinds, version)
        if old and new:
            return old == new
        if old or new:
            return True
    return True


def _has_empty_rows(plan: Node) -> bool:
    """Older releases counted those, so their lines tell nothing of the data."""
    readers = [source.reader for source in sources_in(plan)]
    return any(isinstance(reader, CsvReader) and reader.has_empty_rows for reader in readers)


def _sources(lines: list[Line], kinds: tuple[str, ...], version: int) -> set[tuple[str, ...]]:
    """How many records each has and, if both releases decode them alike, their digest."""
    compared = ["records"]
    if version >= _FIRST_TO_DECODE_AS_TODAY:
        compared.append("content")
    sources = [line for line in lines if line.kind in kinds]
    return {tuple(line.fields.get(name, "") for name in compared) for line in sources}


def what_differs(plan: Node, saved: SavedPosition) -> str:
    own = _fingerprint_like(saved, plan)
    return differences(saved.dataset, own, "the backup", "the dataset")


def _fingerprint_like(saved: SavedPosition, plan: Node) -> list[str]:
    version = saved.fingerprint
    if version == 1:
        return fingerprint_1(plan, len(saved.dataset) + 100)
    return fingerprint(plan, version)


def _differ_only_in_batch_sizes(then: list[Line], now: list[Line]) -> bool:
    """A fixed batch size also shows in the shapes of later steps."""
    if len(then) != len(now):
        return False
    new_sizes: dict[str, str] = {}
    for old, new in zip(then, now, strict=True):
        if old.kind.endswith("batch"):
            for name in old.fields.keys() & new.fields.keys() & {"size", "batch_size"}:
                new_sizes[old.fields[name]] = new.fields[name]
                old = old.with_fields({name: new.fields[name]})
        if "to" in old.fields:
            old = old.with_fields({"to": _with_first_sizes(old.fields["to"], new_sizes)})
        if old != new:
            return False
    return True


def _with_first_sizes(spec: str, new_sizes: dict[str, str]) -> str:
    """`spec` is such as "float32[32, 8], int64[32]"."""
    return re.sub(r"(?<=\[)\d+", lambda size: new_sizes.get(size[0], size[0]), spec)


def of_orders(plan: Node) -> list[Randomness]:
    return [randomness for randomness in randomness_in(plan) if randomness.kind != DRAWS]


def of_draws(plan: Node) -> list[Randomness]:
    return [randomness for randomness in randomness_in(plan) if randomness.kind == DRAWS]


def states_of(transforms: list[Randomness]) -> RandomStates:
    return [
        {
            "kind": order.kind,
            "seed": order.seed,
            "translated": order.is_translated,
            "key": order.key,
            "next_epoch": order.epoch,
        }
        for order in transforms
    ]


def _is_state_of(order: Randomness, state: dict[str, Any]) -> bool:
    if state["kind"] != order.kind:
        return False
    return state["seed"] == order.seed or (order.is_translated and state.get("translated", False))


def adopt(
    plan: Node, arrangements: list[State], orders: RandomStates, draws: RandomStates, epoch: int
) -> None:
    """Gives the plan all the randomness that it had when the backup was made."""
    for arrangement, state in zip(arrangements_in(plan), arrangements, strict=False):
        arrangement.adopt(state)
    _adopt_orders(plan, orders)
    _adopt_draws(plan, draws, epoch)


def _adopt_orders(plan: Node, states: RandomStates) -> None:
    """Each takes the next state of its kind and seed. Validation data may have new ones."""
    rest = list(states)
    for randomness in of_orders(plan):
        state = next((state for state in rest if _is_state_of(randomness, state)), None)
        if state is None:
            continue
        rest.remove(state)
        is_a_seeded_split = randomness.kind == "split" and randomness.seed is not None
        if is_a_seeded_split and randomness.key != state["key"]:
            warn(
                "The backup's `split` has the parts of an earlier release, and this run keeps "
                "them. A run with no backup gets other parts: see CHANGELOG.md."
            )
        randomness.adopt(state["key"], state["next_epoch"])


def _adopt_draws(plan: Node, states: RandomStates, epoch: int) -> None:
    """If the backup has none for these maps, they go on from Keras's `epoch`."""
    transforms = of_draws(plan)
    if len(states) != len(transforms):
        states = [{"key": randomness.key, "next_epoch": epoch} for randomness in transforms]
    for randomness, state in zip(transforms, states, strict=True):
        randomness.adopt(state["key"], state["next_epoch"])
