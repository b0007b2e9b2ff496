"""Passes that decide the shape of a plan's graph, by what its steps cost."""

from __future__ import annotations

import tensorflow as tf

from tfra.common.specs import fixed_bytes, is_dense, is_fixed
from tfra.compat.functions import Function, operations_of
from tfra.execute.vectorizing.rewrite import LARGEST_BYTES, vectorized
from tfra.plan.batch import Batch, Group
from tfra.plan.epochs import Cache, is_filled
from tfra.plan.map import Map
from tfra.plan.node import Choice, Node, Transform, derived, walk
from tfra.plan.replicas import last_batches
from tfra.plan.source import Sequence, Source
from tfra.plan.stream import functions_of
from tfra.plan.zip import Zip
from tfra.sources.access import Access
from tfra.sources.csv import CsvReader
from tfra.sources.reader import ReadPlan

AS_MANY_AS_HELP = -1  # tf.data's AUTOTUNE

_DEEPEST_GRAPH, _WIDEST_GRAPH = 100, 32
_REQUEST_BYTES, _REQUEST_RECORDS = 4 << 20, 256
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
    return node.reader.read_plan(Access(records=0)) if isinstance(node, Source) else None


@derived
def largest_read(node: Node) -> int:
    """Roughly, the most bytes that one element takes, here or at any step before."""
    if isinstance(node, Source):
        return node.reader.record_bytes
    if isinstance(node, Cache) and node.is_filled:
        return node.opened["element bytes"]
    below = max(map(largest_read, node.children), default=0)
    if isinstance(node, Group):
        return below * node.longest_run
    return max(below, fixed_bytes(node.spec) or 0) if isinstance(node, Map) else below


@derived
def request_size(node: Node) -> int:
    """How many positions are best asked for at once."""
    if reading := in_order(node):
        if isinstance(node, Sequence):
            return reading.threads or 1
        fitting = max(1, min(_REQUEST_RECORDS, _REQUEST_BYTES // max(1, largest_read(node))))
        one_by_one = reading.threads and not reading.in_bulk
        return max(reading.threads or 1, min(8, fitting) if one_by_one else fitting)
    if is_shelved(node):
        return _SHELVED_AT_ONCE
    if is_filled(node):
        return max(1, min(_REQUEST_RECORDS, _REQUEST_BYTES // max(1, largest_read(node))))
    below = min(map(request_size, node.children), default=1)
    if isinstance(node, Group):
        return 1 if isinstance(node, Batch) else max(1, below // node.size)
    if isinstance(node, Cache) and maps_by_record(node.child):
        is_flat = all(isinstance(x, tf.TensorSpec) and x.shape.rank in (0, 1) for x in node.leaves)
        return below if is_flat else min(below, _IMAGES_AT_ONCE)
    return below


def is_shelved(node: Node) -> bool:
    """Whether it is a cache that holds tensors. Small records are quicker to stack from a store."""
    if not (isinstance(node, Cache) and node.by_position) or node.filename or node.is_filled:
        return False
    if node.is_automatic and not all(type(leaf) is tf.TensorSpec for leaf in node.leaves):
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
    ops = (op for function in functions_of(node) for op in operations_of(function.graph))
    return any(op.type.startswith(("Parse", "Resize", "String")) for op in ops)


@derived
def stackable(node: Node) -> bool:
    """Whether many elements can come as one stack, which takes no work for each record."""
    if reading := in_order(node):
        return reading.record_from is None
    if node.is_stream or isinstance(node, Batch) or is_shelved(node):
        return False
    if isinstance(node, Cache) or not fits_a_graph(node):
        return is_fixed(node.spec)
    if not all(map(stackable, node.children)):
        return False
    if isinstance(node, Map):
        return not isinstance(by_stack(node), str) or _threads_take_stacks(node)
    if isinstance(node, Choice):
        return all(child.spec == node.spec for child in node.children)
    return not isinstance(node, Group) or is_fixed(node.child.spec)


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
    ops = (op for function in functions_of(node) for op in operations_of(function.graph))
    return any(op.type == "ReadFile" for op in ops) or any(map(reads_files, node.children))


@derived
def never_fails(node: Node) -> bool:
    """Whether it only picks records, of which none can be bad."""
    if isinstance(node, Source):
        return not node.reader.may_have_bad_records
    only_picks = isinstance(node, (Transform, Zip)) and not isinstance(node, (Cache, Group, Map))
    return only_picks and all(map(never_fails, node.children))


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


@derived
def maps_by_record(node: Node) -> bool:
    """Whether a function of the user's is called for each record."""
    if isinstance(node, Cache):
        return False
    is_one = isinstance(node, Map) and isinstance(by_stack(node), str)
    return is_one or reads_files(node) or any(map(maps_by_record, node.children))


def runs_in_any_order(node: Map) -> bool:
    """tf.data decides so by itself, but not this deep inside a pipeline."""
    wanted = node.parallel_calls == AS_MANY_AS_HELP or node.function.is_stateless
    return wanted and not node.attributes


@derived
def takes_turns(node: Node) -> bool:
    """Whether it has a step that two requests must not be in at once."""
    if reading := in_order(node):
        return bool(reading.threads)
    is_one = isinstance(node, Map) and not runs_in_any_order(node)
    return is_one or any(map(takes_turns, node.children))
