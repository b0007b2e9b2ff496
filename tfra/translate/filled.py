"""A cached stream with random access, and the steps after it at the index level."""

from __future__ import annotations

import tensorflow as tf

from tfra.compat.functions import called_graphs, named_inputs
from tfra.execute import collating
from tfra.execute.caches import fill
from tfra.execute.constants import has_constant_records, is_constant
from tfra.native import library
from tfra.plan import slice as slices
from tfra.plan.batch import Batch
from tfra.plan.cache import Cache
from tfra.plan.counting import last_batches
from tfra.plan.hints import Caching, Hint
from tfra.plan.interleave import Interleave
from tfra.plan.map import Map
from tfra.plan.node import Node, derived, rebuilt, walk
from tfra.plan.randomness import DRAWS
from tfra.plan.repeat import Repeat, repeat
from tfra.plan.shuffle import Shuffle
from tfra.plan.source import by_name, listing_of, sources_in
from tfra.plan.stream import (
    BATCH_METHODS,
    ENDLESS,
    Stream,
    cardinality,
    functions_in_plan,
    has_steps_in_order,
    is_step,
)
from tfra.storage.remote.urls import is_url

_BY_ELEMENT = ("filter", "flat_map", "ignore_errors", "interleave", "map", "shuffle", "unbatch")


def can_be_filled(node: Node) -> bool:
    """Whether it is the cache of a stream, which has one length in every run."""
    if not (isinstance(node, Cache) and node.is_stream and node.child.is_stream):
        return False
    is_stored = library.load() and not is_url(node.filename) and not is_opaque(node)
    return bool(is_stored) and _ends(node.child) and _has_one_length(node.child)


def is_opaque(plan: Node) -> bool:
    """Such elements, as nested datasets are, fit no store."""
    return any(
        isinstance(leaf, tf.data.DatasetSpec)
        or getattr(leaf, "dtype", None) in (tf.variant, tf.resource)
        for leaf in plan.leaves
    )


def filled(cache: Node) -> Node:
    assert isinstance(cache, Cache)
    if cache.state.filled is None:
        cache.state.filled = fill(cache)
    return cache.state.filled


def filled_unless_it_fails(cache: Node) -> Node | None:
    """A stream that fails stays one, so that the error comes in its turn and can be ignored."""
    if any(source.reader.problems for source in sources_in(cache)):
        return None
    try:
        return filled(cache)
    except tf.errors.OpError:
        return None


def with_a_length(plan: Node) -> Node:
    """With its cache filled, if that gives it one."""
    below = plan
    while below.is_stream and _keeps_positions(below):
        (below,) = below.children
    if not can_be_filled(below):
        return plan
    return lifted(plan, below, filled(below))


def lifted(plan: Node, cache: Node, new: Node) -> Node:
    """With `new` in place of `cache`, and each step after that at the index level if it can be."""

    def changed(node: Node) -> Node:
        if node is cache:
            return new
        if isinstance(node, Stream) and not node.inputs[0].is_stream and _keeps_positions(node):
            return _at_index_level(node)
        return node

    return rebuilt(plan, changed, stop=lambda node: node is cache)


def _keeps_positions(node: Node) -> bool:
    if not isinstance(node, Stream):
        return isinstance(node, Hint)
    if node.in_order or node.captures or is_opaque(node):
        return False
    return is_step(node, *BATCH_METHODS, "map", "repeat", "skip", "take")


def _at_index_level(step: Stream) -> Node:
    (plan,) = step.inputs
    given = step.arguments
    if step.method == "map":
        function = given["map_func"]
        has_fixed_batches = any(batch.drop_remainder for batch in last_batches(plan))
        calls = given.get("num_parallel_calls")
        attributes = given.get("attributes", {})
        own = next((draws for draws in step.draws if draws.kind != DRAWS), None)
        draws = () if own else step.draws
        of_parts = None if has_fixed_batches else function
        return Map(plan, function, of_parts, calls, attributes, own, draws)
    if step.method == "repeat":
        return repeat(plan, given["count"])
    if step.method in ("skip", "take"):
        return getattr(slices, step.method)(plan, given["count"])
    collate = collating.collate_for(step.method, given, plan)
    return Batch(plan, given["batch_size"], 1, collate, given["drop_remainder"], is_translated=True)


@derived
def _ends(node: Node) -> bool:
    """As far as its steps tell."""
    count = cardinality(node)
    return count >= 0 or (count != ENDLESS and all(map(_ends, node.children)))


def _has_one_length(stream: Node) -> bool:
    """Whatever keys a restart takes on."""
    draws = any(order.kind == DRAWS for node in walk(stream) for order in node.random)
    return not (draws or has_steps_in_order(stream)) and _ignores_its_orders(stream, BATCH_METHODS)


def _ignores_its_orders(plan: Node, also: tuple[str, ...] = ()) -> bool:
    """Whether all steps after a random order only go by element, or are `also` known."""
    ordered: set[Node] = set()
    for node in walk(plan):
        is_an_order = isinstance(node, (Interleave, Shuffle)) or is_step(node, "shuffle")
        if node.random and not is_an_order:
            return False
        if not ordered.isdisjoint(node.children):
            if not (is_an_order or _goes_by_element(node) or is_step(node, *also)):
                return False
            ordered.add(node)
        elif node.random:
            ordered.add(node)
    return True


# For `from_dataset(cache=…)`


def cached_if_constant(stream: Node, caching: Caching, is_shuffled_later: bool) -> Node:
    """A complete shuffle makes all earlier ones needless, and without those it can be kept."""
    if not (stream.is_stream and has_constant_records(stream)):
        return stream
    constant = stream
    if is_shuffled_later and _ignores_its_orders(stream):
        constant = rebuilt(stream, _without_its_order)
        if all(map(_ignores_the_listing, walk(constant))):
            constant = by_name(constant)
    cache = Cache(constant, caching.folder, by_position=False, is_automatic=True)
    results = (function.graph.outputs[0] for function in functions_in_plan(stream))
    are_finite = all(map(_is_finite, results))
    if is_constant(constant) and are_finite and can_be_filled(cache):
        return filled_unless_it_fails(cache) or stream
    return stream


def _goes_by_element(node: Node) -> bool:
    return isinstance(node, (Hint, Map, Repeat)) or is_step(node, *_BY_ELEMENT)


def _ignores_the_listing(node: Node) -> bool:
    """Whether it gives the same elements, in whatever order a loader lists its records."""
    return not node.children or bool(listing_of(node)) or _goes_by_element(node)


def _without_its_order(node: Node) -> Node:
    is_new_each_epoch = any(order.by_epoch for order in node.random)
    return node.children[0] if is_new_each_epoch else node


def _is_finite(result: tf.Tensor) -> bool:
    """Of a dataset that a function makes. One that it is given counts as finite."""
    op = result.op
    if result.dtype != tf.variant:
        return True
    inputs = [_is_finite(tensor) for tensor in op.inputs if tensor.dtype == tf.variant]
    if op.type == "RepeatDataset":
        return inputs[0] and _has_a_count(op)
    if op.type == "TakeDataset":
        return inputs[0] or _has_a_count(op)
    if op.type == "RangeDataset":
        return tf.get_static_value(op.inputs[1]) != tf.int64.max  # as `enumerate` counts
    if op.type == "ZipDataset":
        return any(inputs)
    return all(inputs) and all(_is_finite(graph.outputs[0]) for graph in called_graphs(op))


def _has_a_count(op: tf.Operation) -> bool:
    count = tf.get_static_value(named_inputs(op)["count"])
    return count is not None and count >= 0
