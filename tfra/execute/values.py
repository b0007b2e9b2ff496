"""All the elements of a small plan at once, such as the names of some files."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfra.common.specs import is_fixed
from tfra.execute.caches import first_pass
from tfra.plan.arithmetic import Arithmetic, Request
from tfra.plan.node import Node
from tfra.plan.source import Source


@tf.init_scope()
def values_of(plan: Node) -> list[np.ndarray]:
    """Each tensor of `first_pass`, for all its elements. They must have one shape."""
    if isinstance(plan, Source) and plan.length and is_fixed(plan.spec):
        asked = plan.arguments(Request.at(np.arange(plan.length)), Arithmetic(peeking=True))
        return plan.reader.read(*asked)
    columns = [[np.empty((0, *leaf.shape), leaf.dtype.as_numpy_dtype)] for leaf in plan.leaves]
    for batch in first_pass(plan).batch(4096):
        for column, leaf in zip(columns, tf.nest.flatten(batch), strict=True):
            column.append(leaf.numpy())
    return list(map(np.concatenate, columns))
