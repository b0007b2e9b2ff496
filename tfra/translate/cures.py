"""What users can do about a pipeline that is left to tf.data, or about a shuffle's buffer."""

from __future__ import annotations

from tfra.plan.counting import last_batches
from tfra.plan.node import Node, walk
from tfra.plan.stream import ENDLESS, FOREIGN, cardinality, is_step

_STORED = '`tfra.cache("records.h5", lambda: dataset)`'


def cure_for_foreign(step: str) -> str:
    cure = f"If its records come to an end, store them once, before any `batch`, with {_STORED}."
    if step != "from_generator":
        return cure
    return (
        "If it can give record number i, use `tfra.from_indexable`. If it crops arrays, use "
        f"`patches` on those. {cure}"
    )


def why_only_a_buffer(stream: Node) -> str:
    """For a shuffle after it. It goes on from "because"."""
    first = next(node for node in walk(stream) if node.is_stream or cardinality(node) == ENDLESS)
    reason = f"`{first.label()}` has made a stream"
    if is_step(first, FOREIGN) or any(given.length == 1 for given in first.children):
        return f"{reason}. For a full shuffle of a stream that ends, call `cache()` just before it"
    if any(map(last_batches, first.children)):
        step = "the `batch` that precedes it"
    else:
        step = "that step"
    return f"{reason}. Also call `shuffle` before {step}, or `cache()` just before this shuffle"
