"""Notices inputs of `zip` that come in different orders."""

from __future__ import annotations

from collections.abc import Sequence

from tfra.common.messages import warn
from tfra.plan.node import Node, walk


def warn_of_other_orders(inputs: Sequence[Node]) -> None:
    """Seeds that differ say that the inputs are meant to be unrelated."""
    orders = [
        {each.random for each in walk(plan) if each.random and each.reorders and each.children}
        for plan in inputs
    ]
    keys = {frozenset(each.key for each in order) for order in orders}
    is_meant = all(order and None not in {each.seed for each in order} for order in orders)
    if len(keys) > 1 and not is_meant:
        warn(
            "The inputs of `zip` come in different random orders, so it pairs unrelated records. "
            "Call `zip` first and `shuffle` or `split` after it. If they are meant to be "
            "unrelated, give each a `shuffle` with a seed of its own."
        )
