"""Finds the records that a loader has listed in a random order of its own, before its `shuffle`."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from tfra.plan.arrangements import Listing
from tfra.plan.cache import Cache
from tfra.plan.node import Node, derived, rebuilt
from tfra.plan.repeat import Repeat
from tfra.plan.source import Source, TableIndices, sources_in
from tfra.plan.zip import Zip
from tfra.sources.memory import MemoryReader


def with_listing(plan: Node, notes: dict[str, Any]) -> Node:
    """The input of a shuffle, with sources that can take on another process's order.

    All translations of the shuffle share its `notes`, so that the parts of a split move alike.
    """
    if not _keeps_rows_together(plan):
        return plan
    sources = sources_in(plan)
    names = [found for found in map(_names_in, sources) if found is not None]
    if not names or len({source.length for source in sources}) > 1:
        return plan
    listing = notes.setdefault("listing", Listing(names[0]))

    def listed(node: Node) -> Node:
        if not isinstance(node, Source):
            return node
        return dataclasses.replace(node, arrangement=listing)

    return rebuilt(plan, listed)


@derived
def _keeps_rows_together(node: Node) -> bool:
    """Whether each element is made of one row of each source, so that moving all is harmless."""
    if isinstance(node, Source):
        is_in_memory = isinstance(node.reader, MemoryReader) or isinstance(node, TableIndices)
        return is_in_memory and not (node.arrangement or node.sorted_by)
    is_by_row = isinstance(node, (Cache, Repeat, Zip)) or node.treats_each_alone
    return is_by_row and all(map(_keeps_rows_together, node.children))


def _names_in(source: Source) -> tf.Tensor | None:
    """Keras's loaders list the names of files, or the starts of windows."""
    if isinstance(source, TableIndices):
        return source.table
    assert isinstance(source.reader, MemoryReader)
    for leaf in tf.nest.flatten(source.reader.tensors):
        if isinstance(leaf, tf.Tensor) and leaf.dtype == tf.string and leaf.shape.rank == 1:
            return leaf
    return None
