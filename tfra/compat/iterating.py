"""Iterators: a quicker one for Python's `for` loops, and a distributed one that can be watched."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.eager import context
from tensorflow.python.framework.composite_tensor import CompositeTensor
from tensorflow.python.ops.gen_dataset_ops import iterator_get_next

from tfra.common.python_calls import closed_at_exit
from tfra.common.specs import is_plain, packer
from tfra.common.types import Element, Nest, Spec

if TYPE_CHECKING:
    from tfra.plan.randomness import Randomness

_IGNORE = 1  # an `ExternalStatePolicy`


def iterate(
    make_pipeline: Callable[[], tf.data.Dataset],
    random: Sequence[Randomness] = (),
    before_saving: Callable[[], None] = lambda: None,
) -> Iterator[Element]:
    """`iter(make_pipeline())`, with half the Python for each element if all its leaves are dense.

    A checkpoint of it also holds the keys and the epochs of the `random` transforms.
    """
    dataset = make_pipeline()
    if not tf.executing_eagerly():
        return closed_at_exit(iter(dataset))
    if is_plain(dataset.element_spec):
        iterator = _DenseIterator(dataset)
    else:
        iterator = _Iterator(dataset)
    iterator._pipeline = make_pipeline
    iterator._random = random
    iterator._before_saving = before_saving
    return closed_at_exit(iterator)


def saved_state(iterator: OwnedIterator) -> tf.Tensor:
    """The state that it leaves out is that of the epoch counters, which a pass has read."""
    handle = iterator._iterator_resource
    return tf.raw_ops.SerializeIterator(resource_handle=handle, external_state_policy=_IGNORE)


def restore_state(iterator: OwnedIterator, state: tf.Tensor) -> tf.Operation | None:
    return tf.raw_ops.DeserializeIterator(
        resource_handle=iterator._iterator_resource, serialized=state
    )


class _Iterator(OwnedIterator):
    def __init__(self, dataset: tf.data.Dataset) -> None:
        with tf.device(dataset._variant_tensor.device):
            super().__init__(dataset)

    def __next__(self) -> Element:
        try:
            return super().__next__()
        except RuntimeError as error:
            # So pybind11 reports a Ctrl-C that came while an op ran, if the op then failed.
            if "REPLACED BY KeyboardInterrupt" in str(error):
                raise KeyboardInterrupt from None
            raise

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        self._before_saving()
        tensors = {"_STATE": saved_state(self)}
        if self._random:
            tensors["_RANDOM"] = tf.stack([randomness.state() for randomness in self._random])
        return tensors

    def _restore_from_tensors(
        self, restored_tensors: dict[str, tf.Tensor]
    ) -> list[tf.Operation | None]:
        if "_RANDOM" in restored_tensors:
            for randomness, state in zip(
                self._random, restored_tensors["_RANDOM"].numpy(), strict=True
            ):
                randomness.adopt(*state.tolist())
            type(self).__init__(self, self._pipeline())  # The graph has some keys built in.
        return [restore_state(self, restored_tensors["_STATE"])]


class _DenseIterator(_Iterator):
    """Works out once what TensorFlow's iterator works out for every element."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset)
        spec = self.element_spec
        leaves = tf.nest.flatten(spec)
        self._pack = packer(spec)
        self._next_tensors = functools.partial(
            iterator_get_next,
            self._iterator_resource,
            tuple(leaf.dtype.as_datatype_enum for leaf in leaves),
            tuple(None if leaf.shape.rank is None else tuple(leaf.shape) for leaf in leaves),
        )

    def _next_internal(self) -> Element:
        if not context.executing_eagerly() or context.is_async():
            return super()._next_internal()
        return self._pack(self._next_tensors())


class WatchedIterator(tf.distribute.DistributedIterator, CompositeTensor):
    """Calls `on_step(number)` with each step, also as an argument of a `tf.function`."""

    def __init__(
        self,
        inner: tf.distribute.DistributedIterator,
        number: tf.Tensor,
        on_step: Callable[[tf.Tensor], None],
    ) -> None:
        self.inner = inner
        self.number = number
        self.on_step = on_step

    @property
    def element_spec(self) -> Spec:
        return self.inner.element_spec

    def __iter__(self) -> WatchedIterator:
        return self

    def __next__(self) -> Element:
        return self._watched(next(self.inner))

    def get_next(self, name: str | None = None) -> Element:
        return self._watched(self.inner.get_next(name))

    def get_next_as_optional(self) -> tf.experimental.Optional:
        return self._watched(self.inner.get_next_as_optional())

    def _watched(self, step: Element) -> Element:
        tensors = filter(tf.is_symbolic_tensor, tf.nest.flatten(step, expand_composites=True))
        with tf.control_dependencies(list(tensors)):
            self.on_step(self.number)
        return step

    @property
    def _type_spec(self) -> _WatchedSpec:
        return _WatchedSpec(self.inner._type_spec, self.on_step)


class _WatchedSpec(tf.TypeSpec):
    value_type = WatchedIterator

    def __init__(self, inner: tf.TypeSpec, on_step: Callable[[tf.Tensor], None]) -> None:
        self._inner = inner
        self._on_step = on_step

    def _serialize(self) -> tuple[tf.TypeSpec, int]:
        return self._inner, id(self._on_step)

    def most_specific_common_supertype(self, others: Sequence[tf.TypeSpec]) -> _WatchedSpec | None:
        if all(other == self for other in others):
            return self
        return None

    def _without_tensor_names(self) -> _WatchedSpec:
        return self

    @property
    def _component_specs(self) -> Spec:
        return self._inner, tf.TensorSpec([], tf.int64)

    def _to_components(self, value: WatchedIterator) -> Nest:
        return value.inner, value.number

    def _from_components(self, components: Nest) -> WatchedIterator:
        inner, number = components
        return WatchedIterator(inner, number, self._on_step)
