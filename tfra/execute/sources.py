"""Finds the path to each source of a plan, and checks its files."""

from __future__ import annotations

from typing import Any

from tfra.common.messages import warn
from tfra.common.stamps import FileStamp
from tfra.execute.costs import in_order
from tfra.plan.access import accesses
from tfra.plan.cache import Cache
from tfra.plan.node import Node, walk, walk_down_to
from tfra.plan.source import Source, sources_in
from tfra.plan.stream import is_step
from tfra.sources.file_reader import FileReader


def open_sources(plan: Node, may_stage: bool) -> dict[Node, Any]:
    """A `ReadPlan` for each."""
    opened: dict[Node, Any] = {source: in_order(source) for source in sources_in(plan)}
    if not may_stage:
        return opened
    for source, access in accesses(plan).items():
        reading = source.reader.read_plan(access)
        if reading.staged:
            reading = reading.staged()
        if reading.warning:
            warn(reading.warning)
        opened[source] = reading
    return opened


def originals_of(plan: Node, opened: dict[Node, Any]) -> list[FileStamp]:
    """The files that a pass reads copies of, and so has to check when it starts."""
    caches = [node for node in walk(plan) if isinstance(node, Cache)]
    strict = [cache for cache in caches if cache.filename or cache.is_automatic]
    readers = (source.reader for source in sources_in(*strict))
    cached = [
        stamp for reader in readers if isinstance(reader, FileReader) for stamp in reader.stamps
    ]
    return cached + [stamp for source in sources_in(plan) for stamp in opened[source].copied_from]


def require_whole_files(plan: Node) -> None:
    """Of those that no `ignore_errors` stands behind."""
    for node in walk_down_to(lambda step: is_step(step, "ignore_errors"), plan):
        if isinstance(node, Source) and node.reader.problems:
            problem = node.reader.problems[0]
            raise ValueError(f"{problem} For the records before that one, call `ignore_errors()`.")
