"""The user's functions, over elements or over stacks of them."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfra.common.machine import cores
from tfra.common.specs import fixed_bytes, zeros_of
from tfra.compat.building import batched_spec
from tfra.compat.functions import taking_whole_elements
from tfra.execute.collating import row_count
from tfra.execute.costs import by_stack, largest_read, request_size, runs_in_any_order
from tfra.execute.graph import with_spec
from tfra.execute.kernels import with_faster_kernels
from tfra.plan.map import Map
from tfra.plan.replicas import last_batches

_BYTES_AT_WORK = 128 << 20
_WAITING_CALLS_A_CORE = 10


def over_elements(node: Map, inputs: tf.data.Dataset) -> tf.data.Dataset:
    of_records = request_size(node.child) > 1 and not last_batches(node)
    unbounded = "use_unbounded_threadpool" in node.attributes
    calls = node.parallel_calls or (tf.data.AUTOTUNE if runs_in_any_order(node) else None)
    if calls == tf.data.AUTOTUNE:  # whose tuner cannot see into a pass
        wanted = cores()
        if unbounded:
            wanted = _WAITING_CALLS_A_CORE * cores()
        elif of_records:  # Enough to go on while `batch` copies, where a result's size is known.
            wanted = max(64 if fixed_bytes(node.spec) else 8, 2 * cores())
        calls = max(2, min(wanted, _BYTES_AT_WORK // max(1, largest_read(node))))
    function = with_faster_kernels(node.function)
    return function.apply(inputs, calls, of_records and not unbounded, **node.attributes)


def over_stacks(node: Map, stacks: tf.data.Dataset, most_rows: int) -> tf.data.Dataset:
    spec = batched_spec(node.spec, None)
    allowed = cores() if node.parallel_calls in (None, tf.data.AUTOTUNE) else node.parallel_calls
    threads = max(1, min(allowed, _BYTES_AT_WORK // (2 * most_rows * max(1, largest_read(node)))))
    if not isinstance(vectorized := by_stack(node), str):
        return vectorized.apply(stacks, max(2, threads), inline=True)

    def map_stack(stack: Any) -> tf.data.Dataset:
        rows = node.function.apply(tf.data.Dataset.from_tensor_slices(stack), None, inline=True)
        empty = tf.data.Dataset.from_tensors(zeros_of(spec, unknown=0))
        whole = rows.batch(tf.maximum(row_count(stack), 1)).concatenate(empty).take(1)
        return with_spec(whole, spec)

    function = taking_whole_elements(stacks.element_spec, map_stack)
    return with_spec(stacks.interleave(function, threads, 1, threads, deterministic=True), spec)
