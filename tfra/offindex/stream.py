"""An ordinary dataset that still knows that tfra is behind it."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfra.compat import inspecting
from tfra.compat.building import LazyDataset, no_autograph
from tfra.compat.iterating import iterate
from tfra.compat.keras import is_peeking
from tfra.offindex.handover import (
    check_handover,
    check_step,
    require_whole_files_in,
    warn_of_buffer,
)
from tfra.plan.epochs import epochs_a_pass


class Followed(LazyDataset):
    """Each of tf.data's methods that it does not replace gives a `Stream`."""

    def __init__(self) -> None:
        self._cuts: set[tuple[str, int]] = set()  # the calls of `take` and `skip` so far
        super().__init__()

    def _graph(self) -> tf.data.Dataset:
        raise NotImplementedError

    def _lowered(self) -> tf.data.Dataset:
        if inspecting.stock_caller() == inspecting.COUNTING_ROWS and (size := self._rows_a_batch()):
            return tf.data.Dataset.range(0).batch(size)  # It looks for this op, and runs nothing.
        check_handover(self, graph := self._graph())
        return graph


class Stream(Followed):
    """A pipeline that has left the index level. It has no random access."""

    def __init__(self, stock: tf.data.Dataset) -> None:
        self._stock, self._marked = stock, inspecting.marked(stock, stock)
        super().__init__()

    def _graph(self) -> tf.data.Dataset:
        return self._marked

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._stock]

    @property
    def element_spec(self) -> Any:
        return self._stock.element_spec

    @no_autograph
    def __iter__(self) -> Iterator[Any]:
        require_whole_files_in(self)
        if not is_peeking():
            return iterate(self._stock)
        plans = inspecting.plans_in(self)
        before = [(each, each.epoch) for plan in plans for each in epochs_a_pass(plan)]
        first = list(itertools.islice(iterate(self._stock), 1))
        for each, epoch in before:  # Keras's look at the shapes uses up no epoch.
            each.adopt(each.key, epoch)
        return iter(first)

    def __repr__(self) -> str:
        return f"<{self._stock!r}, made from tfra's but with no random access>"


def _followed(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if method.__name__ in ("get_single_element", "reduce", "save"):
            require_whole_files_in(args[0])
        result = method(*args, **kwargs)
        check_step(next(iter(args), None), method.__name__, next(iter(args[1:]), None))
        if not isinstance(result, tf.data.Dataset) or isinstance(result, Followed):
            return result
        warn_of_buffer(result)
        return Stream(result)

    return no_autograph(call)


for _name, _method in vars(tf.data.Dataset).items():
    if inspect.isfunction(_method) and not _name.startswith("_"):
        setattr(Followed, _name, _followed(_method))
for _name in ("choose_from_datasets", "sample_from_datasets", "zip"):
    setattr(Followed, _name, staticmethod(_followed(getattr(tf.data.Dataset, _name))))
