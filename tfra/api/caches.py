"""For `explain()`: where the caches lie that tfra has placed, or where one would pay."""

from __future__ import annotations

from collections.abc import Iterator

from tfra.common.messages import byte_size
from tfra.common.specs import fixed_bytes
from tfra.execute.caches import bytes_held
from tfra.execute.placing import placed, with_caches_placed
from tfra.plan.cache import Cache
from tfra.plan.hints import Caching, WantsCaches
from tfra.plan.node import Node, walk
from tfra.plan.stream import operations_in


def described(plan: Node) -> Iterator[str]:
    if not any(isinstance(node, WantsCaches) for node in walk(plan)):
        for cache in filter(_decodes, _automatic_caches(placed(plan, Caching("")))):
            yield (
                f"`from_dataset(…, cache=True)` would compute all up to {_last_step(cache)} once, "
                f"and keep {_size(cache)}."
            )
        return
    caches = _automatic_caches(with_caches_placed(plan))
    if not caches:
        yield "Nothing costly is the same in every epoch, so nothing is cached."
    for cache in caches:
        place = cache.filename or ("a temporary file" if cache.is_filled else "memory")

        yield (
            f"after {_last_step(cache)}, in {place}: {_size(cache)}, of which it holds "
            f"{byte_size(bytes_held(cache))}."
        )


def _automatic_caches(plan: Node) -> list[Cache]:
    return [node for node in walk(plan) if isinstance(node, Cache) and node.is_automatic]


def _decodes(cache: Cache) -> bool:
    kinds = {op.type for node in walk(cache) for op in operations_in(node)}
    return any(kind.startswith(("Decode", "ReadFile")) and "Raw" not in kind for kind in kinds)


def _last_step(cache: Cache) -> str:
    return next(label for node in reversed(walk(cache.child)) if (label := node.label()))


def _size(cache: Cache) -> str:
    count = cache.length or 0
    size = fixed_bytes(cache.spec)
    if not size:
        return f"{count:,} records"
    return f"{count:,} records of {byte_size(count * size)} in all"
