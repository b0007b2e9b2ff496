"""Every private name of Keras that tfra uses. tests/compat/test_private_names.py pins each.

Keras tells neither a strategy nor a callback what it iterates over, so this looks up the stack.
"""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import tensorflow as tf

from tfra.common.python_calls import closed_at_exit
from tfra.common.types import Element
from tfra.compat.building import no_autograph


def is_peeking() -> bool:
    """Whether Keras itself, and not a layer that it builds, takes a batch to learn its shapes."""
    callers = itertools.takewhile(_is_trainers, _outside_tfra())
    return any(frame.f_code in _peeking_code() for frame in callers)


def _is_trainers(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return module.startswith(("keras.src.trainers", "keras.src.backend", "torch.utils.data"))


@functools.cache
def _peeking_code() -> list[CodeType]:
    """That of the methods in which a trainer looks at a first batch. Some back ends have both."""
    import keras

    require_names(keras.Model, "_symbolic_build")
    methods = keras.Model._symbolic_build, getattr(keras.Model, "_maybe_symbolic_build", None)
    return [inspect.unwrap(method).__code__ for method in methods if method]


def is_the_caller() -> bool:
    return _package(next(_outside_tfra())) == "keras"


def as_augmentation(given: Any) -> Any:
    """A Keras layer as a function of an element and a seed. Anything else stays as it is."""
    modules = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
    if not any(isinstance(given, module.layers.Layer) for module in modules):
        return given

    def augment(element: Element, seed: tf.Tensor) -> Element:
        if not isinstance(element, tuple):
            return given(element, training=True)
        parts = given(element[0], training=True), *element[1:]
        return getattr(element, "_make", tuple)(parts)

    augment.__name__ = type(given).__name__
    return no_autograph(augment)


def require_names(owner: object, *names: str) -> None:
    """Writing to a name that Keras no longer reads would give other records, in silence."""
    if moved := [name for name in names if not hasattr(owner, name)]:
        import keras

        kind = owner if isinstance(owner, type) else type(owner)
        raise RuntimeError(
            f"tfra relies on `{kind.__name__}.{moved[0]}`, which Keras {keras.__version__} does "
            "not have. Upgrade tfra, or install an earlier Keras."
        )


def is_predicting() -> bool:
    return _keras_frame("predict", _outside_tfra()) is not None


def correct_step_count(batches: int, distributed: tf.distribute.DistributedDataset) -> None:
    """Keras counts the batches before it distributes them, but some may have been joined."""
    steps = int(distributed.cardinality)
    if steps == batches:
        return
    count = steps if steps >= 0 else None
    caller = [next(_outside_tfra())]
    if frame := _keras_frame("__init__", iter(caller)):
        epochs = frame.f_locals["self"]
        require_names(epochs, "data_adapter", "_num_batches")
        require_names(epochs.data_adapter, "_dataset")
        epochs.data_adapter._dataset = distributed
        epochs._num_batches = count
        if epochs.steps_per_epoch == batches:
            epochs.steps_per_epoch = count
    frame = _keras_frame("_configure_dataset_and_inferred_steps", iter(caller))  # Keras 2
    if frame and frame.f_locals["steps_per_epoch"] in (None, batches):
        frame.f_locals["self"]._inferred_steps = count


def build_symbolically(model: Any, batch: Element) -> None:
    model._symbolic_build(data_batch=batch)


class _Resumption(NamedTuple):
    step: int
    iterator: Iterator[Element]
    on_start: Callable[[], None]


class _Lookahead:
    def __init__(self, iterator: Iterator[Element]) -> None:
        self._iterator = iterator
        self._held: list[Element] = []

    def __iter__(self) -> _Lookahead:
        return self

    def __next__(self) -> Element:
        return self._held.pop() if self._held else next(self._iterator)

    def has_more(self) -> bool:
        self._held = self._held or list(itertools.islice(self._iterator, 1))
        return bool(self._held)


class Fit:
    """The call of Keras 3's `fit` that is under way. `on_pass` hears of each new iterator."""

    def __init__(self, on_pass: Callable[[], None]) -> None:
        self._frame = _keras_frame("fit", _outside_tfra())
        names = dict(self._frame.f_locals) if self._frame else {}
        if "epoch_iterator" not in names:
            raise RuntimeError(
                "tfra.BackupAndRestore works only in Keras 3's `fit`. Any other loop can resume "
                "with `dataset.at_epoch(k).skip(n)`."
            )
        self._model = names["self"]
        self._callbacks = names["callbacks"]
        self._epochs = names["epoch_iterator"]
        require_names(self._epochs, "_get_iterator", "_enumerate_iterator", "data_adapter")
        require_names(self._epochs, "_current_iterator", "_steps_seen", "_num_batches")
        require_names(self._callbacks, "_async_train", "_async_test")
        require_names(self._model, "_initial_epoch")
        self._backend = sys.modules["keras"].backend.backend()
        self.dataset = getattr(self._epochs.data_adapter, "_dataset", None)
        if self._backend == "tensorflow":
            self.dataset = self._epochs._get_iterator()
        self.validation = names.get("val_x")
        self.steps_per_epoch = names["steps_per_epoch"]
        self._on_pass = on_pass
        self._resumption: _Resumption | None = None
        self._keras_iterator: Any = None
        self._iterator: Any = None
        self._keras_steps = self._epochs._enumerate_iterator
        self._epochs._enumerate_iterator = self._steps
        self._epochs._get_iterator = lambda: self._batches_of(self._epochs)

    @property
    def callbacks(self) -> list[Any]:
        return self._callbacks.callbacks

    def call_in_order(self, callbacks: list[Any]) -> None:
        """From the next hook on, and in step with training rather than on other threads."""
        self._callbacks.callbacks = callbacks
        self._callbacks._async_train = self._callbacks._async_test = False

    def is_running(self, frame: FrameType | None) -> bool:
        return any(caller is self._frame for caller in _frames(frame))

    def steps_into_pass(self, between_epochs: bool) -> int:
        """With `steps_per_epoch`, one pass over the data goes on through several epochs."""
        goes_on = self._epochs.steps_per_epoch and self._epochs._current_iterator is not None
        if goes_on or not between_epochs:
            return self._epochs._steps_seen
        return 0

    def can_resume_after(self, step: int) -> bool:
        """On JAX, `fit` fails in an epoch that has no step left."""
        if self._backend != "jax" or not step:
            return True
        steps_seen = self._epochs._steps_seen
        pass_is_over = not steps_seen or steps_seen >= (self.steps_a_pass or math.inf)
        is_last = pass_is_over or step >= (self._epochs.steps_per_epoch or math.inf)
        return not is_last and self._iterator.has_more()

    @property
    def steps_a_pass(self) -> int | None:
        """Of a stream, Keras takes the first pass's count, and cuts all later passes to it."""
        return self._epochs._num_batches

    @steps_a_pass.setter
    def steps_a_pass(self, count: int | None) -> None:
        self._epochs._num_batches = count

    def start_at_epoch(self, epoch: int | None) -> None:
        self._model._initial_epoch = epoch

    def resume(self, step: int, into_pass: int, rest: Any, on_start: Callable[[], None]) -> None:
        """The first epoch starts at `step`, on the dataset `rest`, which is `into_pass` along."""
        if self._backend != "tensorflow":  # Keras converts its batches.
            epochs = copy.copy(self._epochs)
            epochs.data_adapter = copy.copy(epochs.data_adapter)
            epochs.data_adapter._dataset = rest
            rest = self._batches_of(epochs)
        self._rest = rest  # The dataset holds its Python callbacks.
        iterator = iter(rest)
        if self._backend == "tensorflow":
            closed_at_exit(iterator)
        self._epochs._current_iterator = iterator
        self._epochs._steps_seen = into_pass - step
        first = step if self._epochs.steps_per_epoch else into_pass
        self._resumption = _Resumption(first, iterator, on_start)

    def close(self) -> None:
        del self._epochs._enumerate_iterator, self._epochs._get_iterator
        self._frame = self._keras_iterator = self._iterator = None

    def _batches_of(self, epochs: Any) -> Any:
        batches = type(epochs)._get_iterator(epochs)
        if self._backend == "torch" and hasattr(batches, "generator"):  # a DataLoader
            # Each pass would draw from the global generator, and a resumed run starts one more.
            batches.generator = sys.modules["torch"].Generator()
        return batches

    def _steps(self) -> Iterator[tuple[int, int, Any]]:
        resumption = self._resumption
        self._resumption = None
        if resumption:
            resumption.on_start()
        for begin, end, iterator in self._keras_steps():
            if iterator is not self._keras_iterator:
                self._keras_iterator = iterator
                self._iterator = resumption.iterator if resumption else iterator
                if self._backend == "jax":
                    self._iterator = _Lookahead(self._iterator)
                if not resumption:
                    self._on_pass()
            if not resumption or begin >= resumption.step:
                yield begin, end, self._iterator


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _outside_tfra() -> Iterator[FrameType]:
    return (frame for frame in _frames(sys._getframe(1)) if _package(frame) != "tfra")


def _keras_frame(function: str, frames: Iterator[FrameType]) -> FrameType | None:
    named = (frame for frame in frames if frame.f_code.co_name == function)
    return next((frame for frame in named if _package(frame) in ("keras", "tf_keras")), None)


def _package(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]
