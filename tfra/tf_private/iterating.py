"""A quicker iterator, for Python's `for` loops."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.eager import context
from tensorflow.python.ops.gen_dataset_ops import iterator_get_next


def iterate(dataset: tf.data.Dataset) -> Iterator[Any]:
    """`iter(dataset)`, with half the Python for each element if all its leaves are dense."""
    leaves = tf.nest.flatten(dataset.element_spec)
    if not (tf.executing_eagerly() and all(type(leaf) is tf.TensorSpec for leaf in leaves)):
        return iter(dataset)
    with tf.device(dataset._variant_tensor.device):
        return _DenseIterator(dataset)


class _DenseIterator(OwnedIterator):
    """Works out once what TensorFlow's iterator works out for every element."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset)
        spec = self.element_spec
        leaves = tf.nest.flatten(spec)
        self._pack = _packer(tf.nest.pack_sequence_as(spec, list(range(len(leaves)))))
        self._next_tensors = functools.partial(
            iterator_get_next,
            self._iterator_resource,
            tuple(leaf.dtype.as_datatype_enum for leaf in leaves),
            tuple(None if leaf.shape.rank is None else tuple(leaf.shape) for leaf in leaves),
        )

    def _next_internal(self) -> Any:
        if not context.executing_eagerly() or context.is_async():
            return super()._next_internal()
        return self._pack(self._next_tensors())


def _packer(places: Any) -> Callable[[list[Any]], Any]:
    """A function that gives `places` with each number replaced by that item of a list."""
    if type(places) is int:
        return operator.itemgetter(places)
    if type(places) is tuple:
        parts = [_packer(part) for part in places]
        return lambda items: tuple([part(items) for part in parts])
    if type(places) is dict:
        fields = [(name, _packer(part)) for name, part in places.items()]
        return lambda items: {name: part(items) for name, part in fields}
    return lambda items: tf.nest.map_structure(items.__getitem__, places)
