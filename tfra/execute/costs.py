"""Passes that decide the shape of a plan's graph, by what its steps cost.

A *stack* holds many elements in one tensor for each leaf, as a batch does.
"""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

from tfra.common.specs import fixed_bytes, is_dense, is_fixed, is_plain
from tfra.compat.functions import Function
from tfra.execute.vectorizing.rewrite import LARGEST_BYTES, vectorized
from tfra.plan.batch import Batch, Group
from tfra.plan.cache import Cache
from tfra.plan.counting import last_batches
from tfra.plan.map import Map
from tfra.plan.node import Choice, Node, Transform, derived, unknown_node, walk
from tfra.plan.source import SequenceSource, Source
from tfra.plan.stream import operations_in
from tfra.plan.zip import Zip
from tfra.sources.access import Access
from tfra.sources.csv import CsvReader
from tfra.sources.reader import ReadPlan

AS_MANY_AS_HELP = -1  # tf.data's AUTOTUNE

_DEEPEST_GRAPH = 100
_WIDEST_GRAPH = 32
_REQUEST_BYTES = 4 << 20
_REQUEST_RECORDS = 256
_SMALL_BYTES = 16 << 10
_IMAGES_AT_ONCE = 64  # that a `cache` computes
_SHELVED_AT_ONCE = 1024  # They come one by one, and only when they are pulled.


@derived
def dense_leaves(node: Node) -> list[bool]:
    return list(map(is_dense, node.leaves))


@derived
def _width(node: Node) -> int:
    """By how many ways it leads to sources."""
    return sum(map(_width, node.children)) or 1


def fits_a_graph(node: Node) -> bool:
    """A graph grows with every way to a source, and takes milliseconds to build for each."""
    is_narrow = len(node.children) < 2 or _width(node) <= _WIDEST_GRAPH
    return node.is_stream or (is_narrow and node.depth <= _DEEPEST_GRAPH)


@derived
def in_order(node: Node) -> ReadPlan | None:
    """How a source is read when nothing is known of the pass."""
    if not isinstance(node, Source):
        return None
    return node.reader.read_plan(Access(records=0))


@derived
def largest_read(node: Node) -> int:
    """Roughly, the most bytes that one element takes, here or at any step before."""
    return node.bytes_from([largest_read(child) for child in node.children])


@derived
def request_size(node: Node) -> int:
    """How many positions are best asked for at once."""
    if reading := in_order(node):
        return _request_size_of_source(node, reading)
    if isinstance(node, Cache):
        return _request_size_of_cache(node)
    return node.request_size_from([request_size(child) for child in node.children])


def _request_size_of_source(source: Node, reading: ReadPlan) -> int:
    threads = reading.threads or 1
    if isinstance(source, SequenceSource):
        return threads
    if reading.threads and not reading.in_bulk:  # Python reads them one by one.
        return max(threads, min(8, _records_that_fit(source)))
    return max(threads, _records_that_fit(source))


def _request_size_of_cache(cache: Cache) -> int:
    if is_shelved(cache):
        return _SHELVED_AT_ONCE
    if cache.is_filled:
        return _records_that_fit(cache)
    below = request_size(cache.child)
    if maps_by_record(cache.child) and not all(map(_is_flat, cache.leaves)):
        return min(below, _IMAGES_AT_ONCE)
    return below


def _records_that_fit(node: Node) -> int:
    return max(1, min(_REQUEST_RECORDS, _REQUEST_BYTES // max(1, largest_read(node))))


def _is_flat(leaf: tf.TypeSpec) -> bool:
    return isinstance(leaf, tf.TensorSpec) and leaf.shape.rank in (0, 1)


def is_shelved(node: Node) -> bool:
    """Whether it is a cache that holds tensors. Small records are quicker to stack from a store."""
    if not (isinstance(node, Cache) and node.by_position) or node.filename or node.is_filled:
        return False
    if node.is_automatic and not is_plain(node.spec):
        return False  # A shelf could not tell their size.
    if node.is_automatic and is_fixed(node.spec):
        return False  # A store fills a batch on several threads, and tf.data's `batch` on one.
    is_small = is_fixed(node.spec) and (fixed_bytes(node.spec) or 0) <= _SMALL_BYTES
    return bool(last_batches(node)) or not is_small


def gains_from_a_cache(plan: Node) -> bool:
    """Whether its records take more than a copy, or some arithmetic a batch."""
    return maps_by_record(plan) or any(map(_parses, walk(plan)))


def _parses(node: Node) -> bool:
    if isinstance(node, Source):
        return isinstance(node.reader, CsvReader)
    return any(op.type.startswith(("Parse", "Resize", "String")) for op in operations_in(node))


@derived
def stackable(node: Node) -> bool:
    """Whether many elements can come as one stack, which takes no work for each record."""
    if reading := in_order(node):
        return reading.record_from is None
    if node.is_stream or node.batch_size or is_shelved(node):
        return False
    if isinstance(node, Cache) or not fits_a_graph(node):  # It makes stacks of its own.
        return is_fixed(node.spec)
    return all(map(stackable, node.children)) and _passes_stacks_on(node)


@functools.singledispatch
def _passes_stacks_on(node: Any) -> bool:
    raise unknown_node(node)


@_passes_stacks_on.register(Transform)
@_passes_stacks_on.register(Zip)
def _picks_or_pairs(node: Node) -> bool:
    return node.only_picks


@_passes_stacks_on.register
def _maps_stacks(node: Map) -> bool:
    return is_vectorized(node) or _threads_take_stacks(node)


@_passes_stacks_on.register
def _stitches_stacks(node: Choice) -> bool:
    return all(child.spec == node.spec for child in node.children)


@_passes_stacks_on.register
def _folds_stacks(node: Group) -> bool:
    return is_fixed(node.child.spec)


def _threads_take_stacks(node: Map) -> bool:
    """Handing a small record to another thread costs more than most functions do. But Python's
    functions may well wait, and so need a thread for each call."""
    is_small = is_fixed((node.child.spec, node.spec)) and largest_read(node) <= _SMALL_BYTES
    is_quick = not (node.function.calls_python or reads_files(node.child))
    return is_small and runs_in_any_order(node) and is_quick


@derived
def reads_files(node: Node) -> bool:
    """Whether a map does. Their sizes are unknown, so no more than a batch is read at once."""
    if isinstance(node, Cache):
        return False
    if any(op.type == "ReadFile" for op in operations_in(node)):
        return True
    return any(map(reads_files, node.children))


@derived
def never_fails(node: Node) -> bool:
    """Whether it only picks records, of which none can be bad."""
    if isinstance(node, Source):
        return not node.reader.may_have_bad_records
    return node.only_picks and all(map(never_fails, node.children))


def reads_stacks(batch: Batch) -> bool:
    return batch.collate.only_stacks and stackable(batch.child)


def by_stack(node: Map) -> Function | str:
    """The function over a stack of elements, or why it runs once for each."""
    if not stackable(node.child):
        return "the step before it gives one element at a time"
    if largest_read(node) > LARGEST_BYTES:
        return "its records are large, so a call costs little"
    if node.draws:
        return "it draws random numbers"
    return vectorized(node.function)


def is_vectorized(node: Map) -> bool:
    return isinstance(by_stack(node), Function)


@derived
def maps_by_record(node: Node) -> bool:
    """Whether a function of the user's is called for each record."""
    if isinstance(node, Cache):
        return False
    if isinstance(node, Map) and not is_vectorized(node):
        return True
    return reads_files(node) or any(map(maps_by_record, node.children))


def runs_in_any_order(node: Map) -> bool:
    """tf.data decides so by itself, but not this deep inside a pipeline."""
    wanted = node.parallel_calls == AS_MANY_AS_HELP or node.function.is_stateless
    return wanted and not node.attributes


@derived
def takes_turns(node: Node) -> bool:
    """Whether it has a step that two requests must not be in at once."""
    if reading := in_order(node):
        return bool(reading.threads)
    if isinstance(node, Map) and not runs_in_any_order(node):
        return True
    return any(map(takes_turns, node.children))
