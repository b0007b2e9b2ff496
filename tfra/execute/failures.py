"""Keeps a bad record from taking its neighbours with it.

Records are read, and often mapped, a stack at a time, and an error loses the whole stack. Whoever
ignores errors, at any later step, must lose only the bad record.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tfra.common.specs import zeros_of
from tfra.common.types import Element
from tfra.compat.building import batched_spec, unbatched_spec
from tfra.execute.graph import flat_mapped, int64, scanned, with_spec
from tfra.execute.requests import Requests
from tfra.plan.arithmetic import Request

Dataset: TypeAlias = tf.data.Dataset

_LABEL_SPEC = (tf.TensorSpec([], tf.bool), Request(*[tf.TensorSpec([None], tf.int64)] * 3))


def retried_singly(stacks_for: Callable[[Requests], Dataset], requests: Requests) -> Dataset:
    """`stacks_for(requests)`, but in place of a stack that fails, one for each of its records.

    tf.data can drop an error but not catch one. So each stack is followed by its request, and a
    request that follows no stack is one that failed.
    """
    stacks = stacks_for(requests)
    if requests.size == 1:
        return stacks
    spec = batched_spec(unbatched_spec(stacks.element_spec), None)  # so that a stack may be empty
    made = Dataset.zip((Dataset.from_tensors((True, Request(*[int64([])] * 3))).repeat(), stacks))
    asked = requests.map(lambda request: ((False, request), zeros_of(spec, unknown=0)))
    both = [with_spec(dataset, (_LABEL_SPEC, spec)) for dataset in (made, asked)]
    by_turns = Dataset.choose_from_datasets(both, Dataset.range(2).repeat()).ignore_errors()

    def keep_if_failed(follows_a_stack: tf.Tensor, element: Element) -> Element:
        (is_stack, request), stack = element
        span = {"begin": int64([0]), "size": tf.where(follows_a_stack, int64([0]), int64([-1]))}
        return is_stack, (Request(*(tf.slice(field, **span) for field in request)), stack)

    def one_by_one(failed: Request) -> Dataset:
        return with_spec(stacks_for(requests.each_of(Dataset.from_tensor_slices(failed))), spec)

    def with_retries(outcome: tuple[Request, Element]) -> Dataset:
        failed, stack = outcome
        if_any_failed = Dataset.from_tensors(failed).take(tf.size(failed.position, tf.int64))
        retries = flat_mapped(if_any_failed, one_by_one)
        return with_spec(Dataset.from_tensors(stack), spec).concatenate(retries)

    return flat_mapped(scanned(by_turns, tf.constant(False), keep_if_failed), with_retries)
