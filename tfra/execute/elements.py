"""Each shape of node at the index level as tf.data: requests go in, and elements come out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfra.common.machine import cores
from tfra.common.rounding import divided_up
from tfra.common.specs import is_fixed, map_tensors, zeros_of
from tfra.common.types import Element, Integers
from tfra.compat.building import batched_spec, no_autograph
from tfra.execute import costs, maps
from tfra.execute.cache_stores import Shelved, Stored
from tfra.execute.collating import collated, first_rows, part_of
from tfra.execute.failures import retried_singly
from tfra.execute.graph import (
    TensorArithmetic,
    all_or_none,
    either,
    flat_mapped,
    interleaved,
    mapped,
    only,
    request_at,
    run_of,
    with_spec,
)
from tfra.execute.python_stacks import PythonStacks
from tfra.execute.requests import Requests, requests_for
from tfra.plan.arithmetic import Request
from tfra.plan.batch import Batch
from tfra.plan.cache import Cache
from tfra.plan.concatenate import Concatenate
from tfra.plan.counting import last_batches
from tfra.plan.epochs import seeds_at
from tfra.plan.hints import Hint, Prefetch
from tfra.plan.map import Map
from tfra.plan.node import Aligned, Choice, Node, Transform, ragged, unknown_node
from tfra.plan.slice import Slice
from tfra.plan.source import Source
from tfra.plan.windows import Windows
from tfra.plan.zip import Zip

Dataset: TypeAlias = tf.data.Dataset

_READ_AHEAD_BYTES = 64 << 20  # of the page cache, asked for but not yet used
_READ_AHEAD_RECORDS = 2048  # keeps the queue of a fast disk full
_DECODED_AHEAD_BYTES = 128 << 20
_MOST_REQUESTS_AHEAD = 4096
_LONGEST_RUN = 16
_WAITING_READS = 3  # one keeps the disk's queue full while the others copy
_SEPARATED_BYTES = 16 << 20  # of a stack that is read only to be taken apart


def elements_between(
    node: Node,
    arithmetic: TensorArithmetic,
    epoch: Integers = 0,
    start: Integers = 0,
    stop: Integers = None,
    parts: Sequence[int] = (0,),
) -> Dataset:
    """Some elements at the index level; of a split plan, the given `parts` of each."""
    return elements(node, requests_for(node, arithmetic, epoch, start, stop, parts))


def elements(node: Node, requests: Requests) -> Dataset:
    """One element, or one error, for each position."""
    if not costs.fits_a_graph(node):
        in_python = PythonStacks(node)
        rows = _separated(node, in_python.stacks, requests)
        return with_spec(mapped(rows, in_python.unpacked_element), node.spec)
    if costs.is_shelved(node):
        return _from_a_shelf(node, requests)
    is_read = isinstance(node, (Source, Cache))
    if not (is_read or (costs.stackable(node) and not costs.maps_by_record(node))):
        return _pipeline_of(node, requests, False)
    rows = _separated(node, functools.partial(stacks, node), requests)
    if isinstance(node, Source) and not costs.stackable(node):
        rows = mapped(rows, requests.arithmetic.opened[node].record_from)
    elif isinstance(node, Cache) and not costs.stackable(node):
        rows = mapped(rows, requests.arithmetic.opened[node].element)
    elif any(ragged(node)):
        rows = mapped(rows, lambda row: row)  # A ragged tensor's row becomes a plain tensor.
    return with_spec(rows, node.spec)


def stacks(node: Node, requests: Requests) -> Dataset:
    """One stack of elements, or one error, for each request."""
    if costs.fits_a_graph(node):
        return _pipeline_of(node, requests, True)
    in_python = PythonStacks(node)
    return mapped(in_python.stacks(requests), in_python.unpacked_stack)


def good_stacks(node: Node, requests: Requests) -> Dataset:
    """Stacks of any size, in which a bad record is an error of its own."""
    if costs.never_fails(node):
        return stacks(node, requests)
    return retried_singly(functools.partial(stacks, node), requests)


def comes_from_a_buffer(node: Node, stacked: bool = False) -> bool:
    """Whether other threads finish its elements ahead, so that a `prefetch` would only cost."""
    if not costs.fits_a_graph(node):
        return False
    if costs.is_shelved(node):
        return True
    if isinstance(node, Batch):
        return costs.reads_stacks(node) and comes_from_a_buffer(node.child, True)
    if isinstance(node, Prefetch) and not stacked:
        return True
    if _pipeline_of.dispatch(type(node)) in (_transform, _hint, _zip):
        return all(comes_from_a_buffer(child, stacked) for child in node.children)
    return stacked and isinstance(node, (Source, Cache, Map))


def _separated(
    node: Node, stacks_for: Callable[[Requests], Dataset], requests: Requests
) -> Dataset:
    fitting = max(costs.request_size(node), _SEPARATED_BYTES // max(1, costs.largest_read(node)))
    requests = requests.at_most(fitting)
    if costs.never_fails(node):
        return stacks_for(requests).unbatch()
    return retried_singly(stacks_for, requests).unbatch()


def _of_child(child: Node, requests: Requests, stacked: bool) -> Dataset:
    if stacked:
        return stacks(child, requests)
    return elements(child, requests)


@functools.singledispatch
def _pipeline_of(node: Any, requests: Requests, stacked: bool) -> Dataset:
    raise unknown_node(node)


@_pipeline_of.register
def _source(node: Source, requests: Requests, stacked: bool) -> Dataset:
    reading = requests.arithmetic.opened[node]
    read = reading.read_tensors
    if reading.threads:  # They alone say how many threads meet the user's code.
        asked = requests.map(lambda request: node.arguments(request, requests.arithmetic))
        return mapped(asked, lambda arguments: read(*arguments)).prefetch(2)
    request_bytes = max(1, requests.size * node.reader.record_bytes)
    ahead = min(_READ_AHEAD_BYTES // request_bytes, max(8, _READ_AHEAD_RECORDS // requests.size))
    indices = requests.map(
        lambda request: reading.read_ahead(*node.arguments(request, requests.arithmetic))
    )
    run = min(_LONGEST_RUN, _DECODED_AHEAD_BYTES // (2 * cores() * request_bytes))
    if reading.decodes_for_each_read and not reading.waits_for_disk and min(requests.size, run) > 1:
        # Decoding pushes TensorFlow's own code out of the processor's cache. In runs, many
        # stacks are handed on while it is there.
        runs = indices.window(run).prefetch(max(2, ahead // run))  # Indices never fail.
        return interleaved(runs, lambda run_indices: mapped(run_indices, read), cores(), run)
    ahead = max(ahead, min(_MOST_REQUESTS_AHEAD, divided_up(reading.records_ahead, requests.size)))
    indices = indices.prefetch(max(1, int(min(ahead, reading.most_records_ahead / requests.size))))
    if reading.waits_for_disk:
        wait = no_autograph(lambda asked: mapped(Dataset.from_tensors(asked), read))
        return indices.interleave(wait, _WAITING_READS, 1, _WAITING_READS, deterministic=True)
    if request_bytes <= reading.parallel_above_bytes:
        return mapped(indices, read).prefetch(2)
    threads = max(2, min(_DECODED_AHEAD_BYTES // request_bytes, 2 * cores(), 32))
    return mapped(indices, read, threads)


def _from_a_shelf(node: Node, requests: Requests) -> Dataset:
    """For each request, one pipeline computes all that is absent, as it is pulled."""
    shelved: Shelved = requests.arithmetic.opened[node]
    child = shelved.child
    arithmetic = requests.arithmetic.outside_the_pass()
    is_ascending = requests.ascending and shelved.parts == 1
    if shelved.is_full:  # A pass then starts much sooner.
        return mapped(requests.map(shelved.slots).unbatch(), shelved.give)

    def held(slots: tf.Tensor) -> Dataset:
        return mapped(Dataset.from_tensor_slices(slots), shelved.give)

    def computed(slots: tf.Tensor) -> Dataset:
        origin = Dataset.from_tensors(slots)
        asked = Requests(origin, shelved.request, arithmetic, requests.size, ascending=is_ascending)
        rows = elements(child, asked.at_most(costs.request_size(child)).but(paired=True))
        pairs = Dataset.zip((Dataset.from_tensor_slices(slots), rows))
        kept = mapped(pairs, lambda pair: shelved.keep(*pair))
        return kept.prefetch(2) if last_batches(child) else kept

    def of_request(slots: tf.Tensor) -> Dataset:
        is_absent = shelved.shelf.find_absent(slots)

        def of_both_kinds() -> Dataset:
            kinds = [held(slots[is_absent == 0]), computed(slots[is_absent == 1])]
            return Dataset.choose_from_datasets(kinds, Dataset.from_tensor_slices(is_absent))

        return either(tf.reduce_any(is_absent == 1), of_both_kinds, lambda: held(slots), node.spec)

    return with_spec(flat_mapped(requests.map(shelved.slots), of_request), node.spec)


@_pipeline_of.register
def _cache(node: Cache, requests: Requests, stacked: bool) -> Dataset:
    """A stack comes from the store, or else from a pipeline that computes what the store lacks."""
    kept: Stored = requests.arithmetic.opened[node]
    store = kept.store
    child = kept.child
    spec = tuple(tf.TensorSpec([None, *(field.shape or ())], field.dtype) for field in kept.fields)

    stack_spec = batched_spec(node.spec, None) if costs.stackable(node) else spec
    slots = requests.map(lambda asked: store.read_ahead(kept.slots(asked))).prefetch(2)
    if node.is_filled:
        stored = mapped(slots, lambda own: kept.shaped(store.read_tensors(own)), max(2, cores()))
        return with_spec(stored, stack_spec)

    def look_up(slots: tf.Tensor) -> Element:
        tensors, found = store.try_reading(slots)
        return slots, kept.shaped(tensors), tf.reshape(found, [])

    def computed(missing: tf.Tensor) -> Dataset:
        origin = Dataset.from_tensors(missing)
        arithmetic = requests.arithmetic.outside_the_pass()
        asked = Requests(origin, kept.request, arithmetic, requests.size)
        if costs.stackable(child) and is_fixed(child.spec):
            return mapped(stacks(child, asked), lambda stack: tuple(tf.nest.flatten(stack)))
        rows = elements(child, asked)
        count = tf.size(missing, tf.int64)
        if is_fixed(child.spec):
            rows = with_spec(rows, kept.stored_spec)
        else:
            rows = mapped(rows, kept.stored)
        size = tf.maximum(count, 1)
        nothing = Dataset.from_tensors(zeros_of(spec, unknown=0)).take(size - count)
        stack = all_or_none(rows, size).batch(size)
        return with_spec(stack, spec).concatenate(with_spec(nothing, spec))

    def filled(slots: tf.Tensor) -> Dataset:
        missing = tf.reshape(store.find_missing(slots), [-1])
        return mapped(
            computed(missing), lambda stacks: kept.shaped(store.completed(slots, missing, stacks))
        )

    def stack(looked_up: Element) -> Dataset:
        slots, tensors, found = looked_up
        return either(found > 0, lambda: Dataset.from_tensors(tensors), lambda: filled(slots), spec)

    if costs.takes_turns(child):
        given = flat_mapped(mapped(slots, look_up).prefetch(2), stack).prefetch(2)
    else:
        given = interleaved(mapped(slots, look_up, cores()), stack, 2, 1)
    return with_spec(given, stack_spec)


@_pipeline_of.register
def _transform(node: Transform, requests: Requests, stacked: bool) -> Dataset:
    ascending = requests.ascending and isinstance(node, (Aligned, Slice))
    moved = requests.then(
        lambda asked: node.locate(asked, requests.arithmetic), ascending=ascending
    )
    return _of_child(node.child, moved.below(node), stacked)


@_pipeline_of.register
def _hint(node: Hint, requests: Requests, stacked: bool) -> Dataset:
    given = _of_child(node.child, requests, stacked)
    # Sources read ahead anyway, and a count of records would be too many stacks.
    if stacked or not isinstance(node, Prefetch):
        return given
    if node.buffer_size != tf.data.AUTOTUNE:
        return given.prefetch(node.buffer_size)
    if comes_from_a_buffer(node.child):
        return given
    # Left to itself the buffer grows, and batches then come from memory that is not cached.
    return given.prefetch(max(2, costs.request_size(node)))


@_pipeline_of.register
def _map(node: Map, requests: Requests, stacked: bool) -> Dataset:
    inputs = _of_child(node.child, requests.but(paired=True) if node.random else requests, stacked)
    if node.random:
        seeds = requests.map(
            lambda asked: tf.stack(seeds_at(asked, node.random, requests.arithmetic), axis=1)
        )
        inputs = Dataset.zip((inputs, seeds if stacked else seeds.unbatch()))
    if stacked:
        return maps.over_stacks(node, inputs, requests.size)
    return maps.over_elements(node, inputs)


@_pipeline_of.register
def _zip(node: Zip, requests: Requests, stacked: bool) -> Dataset:
    sides = [_of_child(child, requests.but(paired=True), stacked) for child in node.children]
    return Dataset.zip(node.packed(sides))


@_pipeline_of.register
def _choice(node: Choice, requests: Requests, stacked: bool) -> Dataset:
    def stream(number: int, child: Node) -> Dataset:
        def pick(asked: Request) -> Request:
            chosen, routed = node.locate(asked, requests.arithmetic)
            own = tf.where(chosen == number)[:, 0]
            return Request(*(tf.gather(field, own) for field in routed))

        # Stacks are zipped, so every child has to answer every request. Elements are not, and a
        # child that is used up would search the rest of the stream for more.
        own = requests if stacked else requests.until(node.end_of(number))
        ascending = requests.ascending and isinstance(node, Concatenate)
        own = own.then(pick, single=False, ascending=ascending, may_be_empty=True).below(node)
        if stacked:
            return stacks(child, own)
        return with_spec(elements(child, own), node.spec)

    choices = requests.map(lambda asked: node.locate(asked, requests.arithmetic)[0])
    streams = [stream(*numbered) for numbered in enumerate(node.children)]
    if stacked:
        return mapped(Dataset.zip((choices, *streams)), _stitch)
    return Dataset.choose_from_datasets(streams, choices.unbatch())


def _stitch(choices_and_stacks: tuple[Element, ...]) -> Element:
    """Puts the rows that each child gave back in the order in which they were asked for."""
    choices, *given = choices_and_stacks
    rows = tf.dynamic_partition(tf.range(tf.size(choices)), tf.cast(choices, tf.int32), len(given))
    order = tf.math.invert_permutation(tf.concat(rows, 0))
    return map_tensors(lambda *leaves: tf.gather(tf.concat(leaves, 0), order), *given)


@_pipeline_of.register
def _windows(node: Windows, requests: Requests, stacked: bool) -> Dataset:
    def expand(asked: Request) -> Request:
        firsts, _ = node.runs(asked, requests.arithmetic)
        positions = firsts[:, None] + run_of(node.size, step=node.stride)
        offsets = tf.repeat(asked.epoch_offset, node.size)
        return Request(tf.reshape(positions, [-1]), offsets, tf.zeros_like(offsets))

    def fold(rows: tf.Tensor) -> tf.Tensor:
        return tf.reshape(rows, [tf.shape(rows)[0] // node.size, node.size, *rows.shape[1:]])

    if not stacked and costs.stackable(node):
        return _separated(node, functools.partial(stacks, node), requests)
    records = requests.then(expand, size=requests.size * node.size, single=False, ascending=False)
    if stacked:
        return mapped(stacks(node.child, records), lambda stack: tf.nest.map_structure(fold, stack))
    rows = elements(node.child, records.but(paired=True))
    return with_spec(collated(node, all_or_none(rows, node.size), node.size), node.spec)


@_pipeline_of.register
def _batch(node: Batch, requests: Requests, stacked: bool) -> Dataset:
    requests = requests.singles()
    if node.parts_read == (replicas := node.replicas or 1):
        return with_spec(_batches(node, requests), node.spec)
    whole = _batches(node, requests.but(ascending=False, paired=True))  # once for each part
    pairs = Dataset.zip((whole, requests.map(lambda asked: only(asked.part))))
    return with_spec(mapped(pairs, lambda pair: part_of(pair[0], pair[1], replicas)), node.spec)


def _batches(node: Batch, requests: Requests) -> Dataset:
    def expand(asked: Request) -> Request:
        batch = Request(*map(only, asked))
        first, size = node.runs(batch, requests.arithmetic)
        return request_at(run_of(size, first, node.stride), batch.epoch_offset)

    parts = node.parts_read
    most = divided_up(max(node.size, node.last_size), parts)
    records = requests.then(expand, size=min(most, node.child.length or most), single=False)
    records = records.but(ascending=records.ascending and node.stride == 1)
    if costs.reads_stacks(node):
        return stacks(node.child, records)

    all_alike = node.last_size == node.size and node.size % parts == 0
    comes_last = parts == 1 and requests.ascending and not node.merges
    if requests.paired and not (all_alike or comes_last):
        return _filled_up_and_cut(node, records)
    rows = elements(node.child, records.joined(costs.request_size(node.child)))
    if all_alike or comes_last:
        return collated(node, all_or_none(rows, most) if requests.paired else rows, most)

    return _grouped_by_size(node, records, rows, most)


def _grouped_by_size(node: Batch, records: Requests, rows: Dataset, most: int) -> Dataset:
    """A short batch may come anywhere, so each element carries the size of its own."""

    def sizes_of(asked: Request) -> tf.Tensor:
        size = tf.size(asked.position, tf.int64)
        return tf.fill([size], size)

    return Dataset.zip((records.map(sizes_of).unbatch(), rows)).group_by_window(
        key_func=no_autograph(lambda size, _: size),
        reduce_func=no_autograph(
            lambda _, window: collated(node, mapped(window, lambda pair: pair[1]), most)
        ),
        window_size_func=no_autograph(lambda size: size),
    )


def _filled_up_and_cut(node: Batch, records: Requests) -> Dataset:
    """A short batch repeats its last record, so that a failure takes just its own batch with it."""
    most = records.size

    def filled_up(asked: Request) -> Request:
        rows = tf.minimum(run_of(most), tf.size(asked.position, tf.int64) - 1)
        return Request(*(tf.gather(field, rows) for field in asked))

    def cut(pair: tuple[tf.Tensor, Element]) -> Element:
        size, batch = pair
        return map_tensors(lambda leaf: first_rows(leaf, size), batch)

    rows = elements(node.child, records.then(filled_up).joined(costs.request_size(node.child)))
    sizes = records.map(lambda asked: tf.size(asked.position, tf.int64))
    return mapped(Dataset.zip((sizes, collated(node, all_or_none(rows, most), most))), cut)
