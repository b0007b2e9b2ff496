"""A dataset after `filter` or `ignore_errors`, which a later `shuffle` can still get in front of.

Dropping and mapping elements one by one gives the same distribution before a shuffle as after it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfra.compat.building import TracedMap, no_autograph
from tfra.compat.inspecting import traced_function
from tfra.offindex.stream import Followed, Stream

Step = Callable[[tf.data.Dataset], tf.data.Dataset]


class Filtered(Stream):
    """`stock` is what `steps` make of `base`, which is at the index level."""

    def __init__(self, stock: tf.data.Dataset, base: Any, steps: tuple[Step, ...]) -> None:
        self._base, self._steps = base, steps
        super().__init__(stock)

    @no_autograph
    def shuffle(self, buffer_size: Any = None, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return self._on(self._base.shuffle(buffer_size, *args, **kwargs))

    @no_autograph
    def repeat(self, count: Any = None, name: str | None = None) -> tf.data.Dataset:
        if isinstance(count, int) and count >= 0:
            return self._on(self._base.repeat(count))
        return one_by_one(self, "repeat", count)  # which ends if no element passes

    def _on(self, base: tf.data.Dataset) -> tf.data.Dataset:
        stock = base
        for step in self._steps:
            stock = step(stock)
        return Filtered(stock, base, self._steps) if hasattr(base, "_plan") else Stream(stock)


@no_autograph
def one_by_one(dataset: Followed, method: str, *args: Any, **kwargs: Any) -> Filtered:
    """tf.data's `method`, kept so that it can be applied again."""
    call = getattr(Followed, method)
    stock = call(dataset, *args, **kwargs)._stock
    if method in ("filter", "map"):  # Tracing the user's function again could give another.
        kwargs = {name: kwargs[name] for name in kwargs.keys() - {"predicate", "map_func"}}
        traced = TracedMap(traced_function(stock), dataset.element_spec)
        again = no_autograph(lambda *element: traced.element_for(tf.nest.flatten(element)))
        args = (again, *args[1:])
    base, steps = (
        (dataset._base, dataset._steps) if isinstance(dataset, Filtered) else (dataset, ())
    )
    return Filtered(stock, base, (*steps, lambda other: call(other, *args, **kwargs)._stock))


def _passed_on(method: str) -> Callable[..., Filtered]:
    return no_autograph(lambda self, *args, **kwargs: one_by_one(self, method, *args, **kwargs))


for _name in ("filter", "ignore_errors", "map", "prefetch", "with_options"):
    setattr(Filtered, _name, _passed_on(_name))
