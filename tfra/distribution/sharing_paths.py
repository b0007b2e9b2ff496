"""Lets every worker run one script that saves and logs to one path.

Keras 3 has no hook for this, so three of its public methods are wrapped. They act as before
unless the model was made under tfra's strategy, with several workers.
"""

from __future__ import annotations

import copy
import functools
import inspect
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfra.distribution.cluster import Cluster
from tfra.storage.remote.urls import is_url

Method = Callable[..., Any]


@functools.cache
def install(strategy_class: type) -> None:
    import keras

    def cluster_of(model: object) -> Cluster | None:
        strategy = getattr(model, "distribute_strategy", None)
        cluster = Cluster(strategy) if isinstance(strategy, strategy_class) else None
        return cluster if cluster and cluster.size > 1 else None

    for owner, name, instead in (
        (keras.Model, "save", _saved_whole),
        (keras.Model, "save_weights", _saved_whole),
        (keras.callbacks.CallbackList, "__init__", _logged_once),
    ):
        setattr(owner, name, _wrapped(getattr(owner, name), instead, cluster_of))


def _wrapped(
    method: Method, instead: Method, cluster_of: Callable[[object], Cluster | None]
) -> Method:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        cluster = cluster_of(bound.arguments.get("model", args[0]))
        if cluster:
            return instead(method, bound, cluster)
        return method(*args, **kwargs)

    return call


def _saved_whole(save: Method, call: inspect.BoundArguments, cluster: Cluster) -> Any:
    """Each worker writes a file of its own and renames it, so none has to wait for another."""
    given = call.arguments["filepath"]
    is_local = isinstance(given, (str, os.PathLike)) and not is_url(str(given))
    if not (is_local and call.arguments.get("overwrite", True)):
        return save(*call.args, **call.kwargs)
    target = Path(given).resolve()
    with tempfile.TemporaryDirectory(prefix=".tfra-", dir=target.parent) as folder:
        call.arguments["filepath"] = os.path.join(folder, Path(given).name)
        result = save(*call.args, **call.kwargs)
        for written in (file for file in Path(folder).rglob("*") if file.is_file()):
            place = target.parent / written.relative_to(folder)
            place.parent.mkdir(parents=True, exist_ok=True)
            written.replace(target if written == Path(call.arguments["filepath"]) else place)
    return result


def _logged_once(make_list: Method, call: inspect.BoundArguments, cluster: Cluster) -> None:
    """Of the workers that log to one path, the first does. The chief shows the progress."""
    import keras

    callbacks = keras.tree.flatten(call.arguments.get("callbacks") or [])
    settings = {keras.callbacks.CSVLogger: "filename", keras.callbacks.TensorBoard: "log_dir"}
    paths = {
        (place, setting): os.path.abspath(getattr(callback, setting))
        for place, callback in enumerate(callbacks)
        for kind, setting in settings.items()
        if isinstance(callback, kind)
    }
    of_earlier_workers = cluster.exchange(list(paths.values()))[: cluster.index]
    taken = {path for theirs in of_earlier_workers for path in theirs}
    for (place, setting), path in paths.items():
        if path in taken:  # It still has to run, since reading a metric takes all workers.
            callbacks[place] = _logging_elsewhere(callbacks[place], setting)
    call.arguments["callbacks"] = callbacks
    call.arguments["add_progbar"] = call.arguments.get("add_progbar", False) and not cluster.index
    make_list(*call.args, **call.kwargs)


def _logging_elsewhere(logger: Any, setting: str) -> Any:
    """A copy whose path, the attribute `setting`, lies in a temporary folder."""
    stand_in = copy.copy(logger)
    stand_in.tfra_original = logger
    stand_in.tfra_folder = tempfile.TemporaryDirectory(prefix="tfra-")
    setattr(stand_in, setting, os.path.join(stand_in.tfra_folder.name, "log"))
    return stand_in
