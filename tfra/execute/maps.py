"""The user's functions, over elements or over stacks of them."""

from __future__ import annotations

import tensorflow as tf

from tfra.common.machine import cores
from tfra.common.specs import fixed_bytes, zeros_of
from tfra.common.types import Element
from tfra.compat.building import batched_spec
from tfra.compat.functions import Function, taking_whole_elements
from tfra.execute.collating import row_count
from tfra.execute.costs import by_stack, largest_read, request_size, runs_in_any_order
from tfra.execute.graph import with_spec
from tfra.execute.kernels import with_faster_kernels
from tfra.plan.counting import last_batches
from tfra.plan.map import Map

_BYTES_AT_WORK = 128 << 20
_WAITING_CALLS_A_CORE = 10


def over_elements(node: Map, inputs: tf.data.Dataset) -> tf.data.Dataset:
    may_wait = "use_unbounded_threadpool" in node.attributes
    of_records = request_size(node.child) > 1 and not last_batches(node)
    calls = node.parallel_calls
    # tf.data's tuner cannot see into a pass.
    if calls == tf.data.AUTOTUNE or (calls is None and runs_in_any_order(node)):
        wanted = _calls_wanted(node, may_wait, of_records)
        calls = max(2, min(wanted, _BYTES_AT_WORK // max(1, largest_read(node))))
    function = with_faster_kernels(node.function)
    return function.apply(inputs, calls, of_records and not may_wait, **node.attributes)


def _calls_wanted(node: Map, may_wait: bool, of_records: bool) -> int:
    if may_wait:
        return _WAITING_CALLS_A_CORE * cores()
    if not of_records:
        return cores()
    # Enough to go on while `batch` copies, where a result's size is known.
    return max(64 if fixed_bytes(node.spec) else 8, 2 * cores())


def over_stacks(node: Map, stacks: tf.data.Dataset, most_rows: int) -> tf.data.Dataset:
    spec = batched_spec(node.spec, None)
    allowed = node.parallel_calls
    if allowed is None or allowed == tf.data.AUTOTUNE:
        allowed = cores()
    threads = max(1, min(allowed, _BYTES_AT_WORK // (2 * most_rows * max(1, largest_read(node)))))
    if isinstance(vectorized := by_stack(node), Function):
        return vectorized.apply(stacks, max(2, threads), inline=True)

    def map_stack(stack: Element) -> tf.data.Dataset:
        rows = node.function.apply(tf.data.Dataset.from_tensor_slices(stack), None, inline=True)
        empty = tf.data.Dataset.from_tensors(zeros_of(spec, unknown=0))
        whole = rows.batch(tf.maximum(row_count(stack), 1)).concatenate(empty).take(1)
        return with_spec(whole, spec)

    function = taking_whole_elements(stacks.element_spec, map_stack)
    return with_spec(stacks.interleave(function, threads, 1, threads, deterministic=True), spec)
