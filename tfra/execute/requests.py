"""The stream of positions that a node is asked for."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfra.common.limits import MAX_LENGTH
from tfra.common.types import Element, Integers
from tfra.compat.functions import taking_whole_elements
from tfra.execute.costs import request_size
from tfra.execute.graph import TensorArithmetic, flat_mapped, int64, mapped, request_at, run_of
from tfra.plan.arithmetic import Request
from tfra.plan.node import Node

NEVER = MAX_LENGTH - 2**32
"""Where an endless count stops, with room for one more request."""


@dataclasses.dataclass(frozen=True)
class Requests:
    """`make(element)` for each element of `origin`.

    It is a pure stream, so it may be run more than once. Nodes add to `make` rather than to the
    dataset, so that all the index arithmetic of a plan runs in one function.
    """

    origin: tf.data.Dataset
    make: Callable[[Element], Request]
    arithmetic: TensorArithmetic
    size: int  # the most positions in one request
    single: bool = False  # every request has exactly one position
    ascending: bool = False  # positions never go down
    paired: bool = False  # its elements meet others, so a failure must not shift those after it
    may_be_empty: bool = False  # Then there may be no end to the requests that ask for nothing.

    def then(self, step: Callable[[Request], Request], **changes: Any) -> Requests:
        make = self.make
        return dataclasses.replace(self, make=lambda element: step(make(element)), **changes)

    def but(self, **changes: Any) -> Requests:
        return dataclasses.replace(self, **changes)

    def below(self, node: Node) -> Requests:
        return self.but(arithmetic=self.arithmetic.below(node))

    def map(self, function: Callable[[Request], Element]) -> tf.data.Dataset:
        return mapped(self.origin, lambda element: function(self.make(element)))

    def singles(self) -> Requests:
        if self.single:
            return self
        return self.each_of(self.map(lambda asked: asked).unbatch())

    def each_of(self, entries: tf.data.Dataset) -> Requests:
        """A request for each of `entries`, which are `Request`s of scalars."""

        def widen(entry: Request) -> Request:
            return Request(*(tf.stack([field]) for field in entry))

        return self.but(origin=entries, make=widen, size=1, single=True)

    def at_most(self, size: int) -> Requests:
        """An empty request stays, or a stream of nothing else could never be stopped."""
        if self.size <= size:
            return self

        def pieces(request: tuple[tf.Tensor, ...]) -> tf.data.Dataset:
            starts = tf.data.Dataset.range(0, tf.maximum(tf.size(request[0], tf.int64), 1), size)
            return tf.data.Dataset.zip((starts, tf.data.Dataset.from_tensors(request).repeat()))

        def cut(piece: tuple[tf.Tensor, tuple[tf.Tensor, ...]]) -> Request:
            start, request = piece
            return Request(*(field[start : start + size] for field in request))

        return self.but(origin=flat_mapped(self.map(tuple), pieces), make=cut, size=size)

    def joined(self, size: int) -> Requests:
        """Fewer and larger ones. Not if the next position might never come."""
        if 2 * self.size > size or (self.may_be_empty and not self.ascending):
            return self
        origin = self.map(lambda asked: asked).rebatch(size)
        return self.but(origin=origin, make=lambda asked: asked, size=size, single=False)

    def until(self, position: int | None) -> Requests:
        """Ends once no position below `position` can come any more."""
        if position is None or not self.ascending:
            return self

        def may_go_on(element: Element) -> tf.Tensor:
            return tf.reduce_all(self.make(element).position[:1] < position)

        predicate = taking_whole_elements(self.origin.element_spec, may_go_on)
        return self.but(origin=self.origin.take_while(predicate))


def requests_for(
    node: Node,
    arithmetic: TensorArithmetic,
    epoch: Integers,
    start: Integers = 0,
    stop: Integers = None,
    parts: Sequence[int] = (0,),
) -> Requests:
    """For the positions from `start` to `stop`; of a split plan, for the given `parts` of each."""
    if stop is None:
        stop = NEVER if node.length is None else node.length
    size = request_size(node)

    def ask(first: tf.Tensor) -> Request:
        if len(parts) > 1:
            return request_at(tf.fill([len(parts)], first), epoch)._replace(part=int64(parts))
        if size == 1:
            return request_at(tf.stack([first]), epoch, parts[0])
        return request_at(run_of(tf.minimum(int64(size), stop - first), first), epoch, parts[0])

    step = size
    most = size
    if len(parts) > 1:  # A request is then for the parts of one position.
        step = 1
        most = len(parts)
    origin = tf.data.Dataset.range(start, stop, step)
    return Requests(origin, ask, arithmetic, most, single=most == 1, ascending=True)
