"""Places the caches that `from_dataset(cache=…)` asks for. Only execution sees them.

The maps that are the same in every epoch move below the shuffles, and a cache goes on top of
them. No element changes, so a backup serves with them and without.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from tfra.execute import costs
from tfra.execute.constants import halves_of, is_constant, is_pure
from tfra.native import library
from tfra.native.stores import MAX_SLOTS
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.arrangements import Listing
from tfra.plan.block_shuffle import BlockShuffle
from tfra.plan.buffer_shuffle import BufferShuffle
from tfra.plan.cache import Cache
from tfra.plan.counting import last_batches
from tfra.plan.draw import Draw
from tfra.plan.epochs import AtEpoch, FromEpoch
from tfra.plan.hints import Caching, Hint, WantsCaches
from tfra.plan.interleave import Interleave, Runs
from tfra.plan.map import Map
from tfra.plan.node import Node, Transform, allow_recursion, derived, rebuilt
from tfra.plan.repeat import Repeat
from tfra.plan.select import Select
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import Slice
from tfra.plan.source import Source, by_name, listing_of
from tfra.plan.zip import Zip

_SHUFFLES = (BlockShuffle, BufferShuffle, Draw, Interleave, Shuffle)
PICKS = (*_SHUFFLES, AtEpoch, FromEpoch, Hint, Repeat, Runs, Select, Slice)
"""Steps that only pick elements, so that a pure map may as well come before them."""


@dataclass(frozen=True, eq=False, repr=False)
class AsListed(Transform):
    """The child has a loader's records by name, so that one cache serves any order of its list."""

    arrangement: Listing = field(kw_only=True)

    def identity(self) -> None:
        return None

    def locate(self, asked: Request, arithmetic: Arithmetic) -> Request:
        return asked.moved(arithmetic.take(self.arrangement.places, asked.position))


def with_caches_placed(plan: Node) -> Node:
    if not (_asks_for_caches(plan) and library.load()):
        return plan
    return rebuilt(plan, _as_asked, stop=lambda node: not _asks_for_caches(node))


@derived
def _asks_for_caches(node: Node) -> bool:
    if isinstance(node, Cache):
        return False
    return isinstance(node, WantsCaches) or any(map(_asks_for_caches, node.children))


def _as_asked(node: Node) -> Node:
    if isinstance(node, WantsCaches):
        return placed(node.child, node.caching)
    return node


def placed(plan: Node, caching: Caching) -> Node:
    allow_recursion(plan)

    @functools.cache  # Many steps may share one input.
    def place(node: Node) -> Node:
        return _placed(node, caching, place)

    return place(plan)


def _placed(plan: Node, caching: Caching, place: Callable[[Node], Node]) -> Node:
    chain: list[Node] = []
    while not plan.is_stream and (type(plan) is Map or isinstance(plan, PICKS)):
        chain.insert(0, plan)
        (plan,) = plan.children
    is_countable = 0 < (plan.length or 0) <= MAX_SLOTS
    if is_countable and is_constant(plan) and not last_batches(plan):
        return _cached(plan, chain, caching)
    if plan.children and not isinstance(plan, Cache):
        plan = plan.with_children(*map(place, plan.children))
    return _applied(chain, plan)


def _applied(steps: list[Node], plan: Node) -> Node:
    for step in steps:
        plan = step.with_children(plan)
    return plan


def _cached(records: Node, chain: list[Node], caching: Caching) -> Node:
    """`chain` has the maps and the picks after the records, with the first first."""
    listing = listing_of(records)
    once = by_name(records) if listing else records
    later: list[Node] = []
    for at, step in enumerate(chain):
        if not isinstance(step, Map):
            later.append(step)
        elif not step.random and is_pure(step.function):
            once = step.with_children(once)
        else:
            once, step = _with_its_first_half(once, step, caching)
            later += [step, *chain[at + 1 :]]
            break
    if not costs.gains_from_a_cache(once):
        return _applied(chain, records)
    new_cache = Cache(once, caching.folder, by_position=True, is_automatic=True)
    cache = caching.caches.setdefault(_key_of(once), new_cache)
    return _applied(later, AsListed(cache, arrangement=listing) if listing else cache)


def _with_its_first_half(plan: Node, step: Map, caching: Caching) -> tuple[Node, Node]:
    """And the map that does the rest."""
    if step.function not in caching.halves:
        caching.halves[step.function] = halves_of(step.function, plan.spec, bool(step.random))
    halves = caching.halves[step.function]
    if halves is None:
        return plan, step
    first, second = halves
    early = Map(plan, first, first, step.parallel_calls, step.attributes)
    return early, dataclasses.replace(step, function=second, function_of_parts=second)


@derived
def _key_of(node: Node) -> Hashable:
    """The parts of a split have nodes of their own, and yet share one cache."""
    if isinstance(node, Source):
        return node.reader, node.sorted_by
    below = tuple(map(_key_of, node.children))
    if isinstance(node, Map):
        return node.function, below
    return below if isinstance(node, Zip) else node
