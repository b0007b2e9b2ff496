"""The user's functions, over elements or over stacks of them."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfra.common.machine import cores
from tfra.common.specs import fixed_bytes, zeros_of
from tfra.compat.building import batched_spec
from tfra.execute.collating import row_count
from tfra.execute.graph import taking_whole_elements, with_spec
from tfra.plan.map import Map

_BYTES_AT_WORK = 128 << 20
_WAITING_CALLS_A_CORE = 10


def calls_at_once(node: Map) -> int | None:
    calls = node.parallel_calls or (tf.data.AUTOTUNE if node.runs_in_any_order else None)
    of_records = node.child.request_size > 1
    unbounded = "use_unbounded_threadpool" in node.attributes
    if calls == tf.data.AUTOTUNE:  # whose tuner cannot see into a pass
        # Enough to go on while `batch` copies, where the size of a result is known.
        records = (64 if fixed_bytes(node.spec) else 8) * of_records
        wanted = (
            _WAITING_CALLS_A_CORE * cores() if unbounded else max(records, cores() << of_records)
        )
        calls = max(2, min(wanted, _BYTES_AT_WORK // max(1, node.largest_read)))
    return calls


def over_elements(node: Map, inputs: tf.data.Dataset) -> tf.data.Dataset:
    inline = node.child.request_size > 1 and "use_unbounded_threadpool" not in node.attributes
    return node.function.apply(inputs, calls_at_once(node), inline, **node.attributes)


def over_stacks(node: Map, stacks: tf.data.Dataset, most_rows: int) -> tf.data.Dataset:
    spec = batched_spec(node.spec, None)
    allowed = cores() if node.parallel_calls in (None, tf.data.AUTOTUNE) else node.parallel_calls
    threads = max(1, min(allowed, _BYTES_AT_WORK // (2 * most_rows * max(1, node.largest_read))))
    if not isinstance(node.by_stack, str):
        return node.by_stack.apply(stacks, max(2, threads), inline=True)

    def map_stack(stack: Any) -> tf.data.Dataset:
        rows = node.function.apply(tf.data.Dataset.from_tensor_slices(stack), None, inline=True)
        empty = tf.data.Dataset.from_tensors(zeros_of(spec, unknown=0))
        whole = rows.batch(tf.maximum(row_count(stack), 1)).concatenate(empty).take(1)
        return with_spec(whole, spec)

    each = taking_whole_elements(stacks, map_stack)
    return with_spec(stacks.interleave(each, threads, 1, threads, deterministic=True), spec)
