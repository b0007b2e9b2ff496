"""The state of a model and of its callbacks, as arrays and plain JSON."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfra.common.types import Element, Json
from tfra.compat import keras as keras_private
from tfra.distribution.cluster import Cluster

Arrays = dict[str, np.ndarray]

_SET_BY_KERAS = {"params", "_model", "validation_data"}


def lasting_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """Weights, seed states and optimizers. Keras's names vary between runs, so these count."""
    held = [("optimizer", model.optimizer), *vars(model).items()]
    for name, value in vars(model).items():
        if isinstance(value, (list, tuple, dict)):
            items = value.values() if isinstance(value, dict) else value
            held += [(f"{name}[{place}]", item) for place, item in enumerate(items)]
    optimizers: dict[int, tuple[str, list[keras.Variable]]] = {}
    for name, attribute in held:
        if isinstance(attribute, keras.optimizers.Optimizer):
            optimizers.setdefault(id(attribute), (name, attribute.variables))
    groups = [("model", model.variables), *optimizers.values()]
    return {f"{name}.{n}": variable for name, group in groups for n, variable in enumerate(group)}


def metric_variables(model: keras.Model) -> dict[str, keras.Variable]:
    return {f"metrics.{n}": variable for n, variable in enumerate(model.metrics_variables)}


def create_variables(model: keras.Model, batch: Element) -> None:
    """Keras makes most of them in the first step. Tracing that step makes them and runs nothing."""
    if model.run_eagerly or not _is_tensorflow():
        keras_private.build_symbolically(model, batch)
    else:
        untraced = [batch]  # After making variables TensorFlow traces again, to no purpose here.

        def step() -> None:
            if untraced:
                model.distribute_strategy.run(model.train_step, (untraced.pop(),))

        tf.function(step).get_concrete_function()


def read(variables: Mapping[str, keras.Variable], cluster: Cluster) -> Arrays:
    with cluster.strategy.scope():  # where a metric reads as the sum over all replicas
        return {name: _value_of(variable) for name, variable in variables.items()}


def _value_of(variable: keras.Variable) -> np.ndarray:
    tensor = tf.convert_to_tensor(variable) if _is_tensorflow() else variable
    return np.asarray(keras.ops.convert_to_numpy(tensor))


def misfit(variables: Mapping[str, keras.Variable], arrays: Arrays) -> str | None:
    for name in sorted(variables.keys() | arrays.keys()):
        stored = f"shape {arrays[name].shape}" if name in arrays else "nothing"
        if name not in variables:
            return f'the model has no variable "{name}", for which the backup has {stored}'
        shape = tuple(variables[name].shape)
        if name not in arrays or shape != arrays[name].shape:
            return f'"{variables[name].path}" has shape {shape}, but the backup has {stored}'
    return None


def assign(variables: Mapping[str, keras.Variable], arrays: Arrays, cluster: Cluster) -> None:
    for name, variable in variables.items():
        value = arrays[name]
        if value.dtype.kind == "V":  # how NumPy stores bfloat16
            value = value.view(variable.dtype)
        if not _is_tensorflow():
            variable.assign(value)
            continue
        summed = (variable.synchronization, variable.aggregation) == ("on_read", "sum")
        for number, copy in enumerate(cluster.strategy.experimental_local_results(variable.value)):
            is_first = number == cluster.index == 0
            copy.assign(value if is_first or not summed else np.zeros_like(value))


def callback_states(
    callbacks: Sequence[keras.callbacks.Callback], arrays: Arrays
) -> dict[str, Any]:
    """Each callback's plain attributes, but not its arguments. Adds their arrays to `arrays`."""
    states: dict[str, Any] = {}
    for label, callback in _labelled(callbacks):
        states[label] = {}
        for name in vars(callback).keys() - _settings(callback):
            with contextlib.suppress(_NotPlainError):
                states[label][name] = encoded(getattr(callback, name), arrays)
    return states


def restore_callbacks(
    callbacks: Sequence[keras.callbacks.Callback], states: Mapping[str, Any], arrays: Arrays
) -> None:
    for label, callback in _labelled(callbacks):
        for name, value in states.get(label, {}).items():
            if not callable(getattr(callback, name, None)):  # as `monitor_op` is, once it is set
                setattr(callback, name, decoded(value, arrays))


def history_state(
    history: keras.callbacks.History, last: tuple[int, dict[str, Any]] | None, arrays: Arrays
) -> Json:
    """A `History`'s epochs and values, with the `last` epoch's logs if it has yet to see them."""
    epochs = list(history.epoch)
    values = {name: list(logged) for name, logged in history.history.items()}
    if last and last[0] not in epochs[-1:]:
        epochs.append(last[0])
        for name, value in last[1].items():
            values.setdefault(name, []).append(value)
    plain = {}
    for name, attribute in values.items():
        with contextlib.suppress(_NotPlainError):
            encoded(attribute, {})
            plain[name] = attribute
    return encoded((epochs, plain), arrays)


def encoded(value: Any, arrays: Arrays) -> Json:
    if isinstance(value, (np.ndarray, np.generic, tf.Tensor)):
        if np.asarray(value).dtype.hasobject:
            raise _NotPlainError
        name = f"values.{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array": name}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if type(value) not in (list, tuple, dict):
        raise _NotPlainError
    items = value.items() if isinstance(value, dict) else value
    return {type(value).__name__: [encoded(item, arrays) for item in items]}


def decoded(value: Json, arrays: Arrays) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content][()]
    if kind == "float":
        return float(content)
    containers = {"list": list, "tuple": tuple, "dict": dict}
    return containers[kind](decoded(item, arrays) for item in content)


def _is_tensorflow() -> bool:
    return keras.backend.backend() == "tensorflow"


class _NotPlainError(TypeError):
    pass


def _labelled(
    callbacks: Sequence[keras.callbacks.Callback],
) -> Iterator[tuple[str, keras.callbacks.Callback]]:
    """By class and by place among that class, so that adding a callback disturbs no other."""
    seen: Counter[str] = Counter()
    for callback in callbacks:
        kind = type(callback).__name__
        seen[kind] += 1
        yield f"{kind} {seen[kind]}", callback


def _settings(callback: keras.callbacks.Callback) -> set[str]:
    makers = filter(None, (vars(base).get("__init__") for base in type(callback).__mro__))
    return _SET_BY_KERAS.union(*(inspect.signature(maker).parameters for maker in makers))
