"""The last look at a dataset, as TensorFlow's own code takes it where tfra cannot follow."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfra.common.messages import warn
from tfra.compat import inspecting
from tfra.compat.building import has_global_seed, is_one_of_several_workers
from tfra.plan.cache import FROZEN
from tfra.plan.epochs import reorders_by_epoch
from tfra.plan.node import Node, walk
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import unseeded_order
from tfra.plan.source import require_whole_files

_JOINS = ("choose_from_datasets", "sample_from_datasets", "zip")
_CURE = "Use `tfra.MultiWorkerMirroredStrategy` or `tfra.distribute`, or give it a seed."


def check_handover(dataset: tf.data.Dataset, graph: tf.data.Dataset) -> None:
    taker = inspecting.stock_caller()
    if taker and taker not in ("flat_map", "interleave"):
        require_whole_files_in(dataset)
    if taker == inspecting.AUTOSHARDING:
        _refuse_unseeded_orders(dataset, graph)
    elif taker and is_one_of_several_workers() and not has_global_seed():
        warn(
            f"tfra cannot follow its dataset through tf.data's `{taker}`. If the result has a "
            "shuffle with no seed, TensorFlow's own strategy makes workers repeat and miss "
            f"records. {_CURE}"
        )
    elif taker in _JOINS and not _is_shuffled(dataset):
        warn(
            f"tf.data's `{taker}` ends random access, so a later `shuffle` mixes only a buffer. "
            f"Call `tfra.Dataset.{taker}` in its place."
        )


def check_step(dataset: Any, method: str, argument: Any) -> None:
    """Warns of a call that goes wrong because of a shuffle before it. `argument` is its first."""
    if method in ("take", "skip") and isinstance(argument, int) and argument > 0:
        dataset._cuts.add((method, argument))
        if {("take", argument), ("skip", argument)} <= dataset._cuts and _reshuffles(dataset):
            warn(
                f"`take({argument})` and `skip({argument})` of a dataset that reshuffles overlap, "
                "so validation records would leak into training. Use `split`, before `shuffle`."
            )
    elif method == "cache" and _reshuffles(dataset):
        warn(FROZEN)
    elif method == "shard" and isinstance(argument, int) and argument > 1:
        if problem := unseeded_order(*inspecting.plans_in(dataset)):
            warn(problem)
    elif method in ("scan", "window") and any(
        isinstance(node, Shuffle) and node.of_names for node in walk(*inspecting.plans_in(dataset))
    ):
        warn(
            f"`{method}` gets unrelated records, since the shuffle of `list_files` mixes the "
            "records and not just the files. Pass it `shuffle=False`, and shuffle after this step."
        )


def warn_of_buffer(dataset: tf.data.Dataset) -> None:
    """If its last step is tf.data's shuffle, and no other came before."""
    if not inspecting.is_buffer_shuffle(dataset) or _is_shuffled(dataset):
        return
    if inspecting.plans_in(dataset):
        warn(
            "This `shuffle` mixes only a buffer, because a step before it, such as `unbatch`, "
            "`interleave`, or `batch` after `filter`, left tfra's index level. For a full shuffle, "
            "also call `shuffle` before that step, and `cache` before both."
        )


def require_whole_files_in(dataset: tf.data.Dataset) -> None:
    """Of those that no `ignore_errors` stands behind."""
    steps = inspecting.upstream(dataset, stop=inspecting.ignores_errors)
    require_whole_files(*(plan for step in steps for plan in inspecting.own_plans(step)))


def _is_shuffled(dataset: tf.data.Dataset) -> bool:
    return any(
        node.random and node.reorders and node.children and node.random.kind != "split"
        for node in walk(*_uncached_plans(dataset))
    )


def _reshuffles(dataset: tf.data.Dataset) -> bool:
    return any(map(reorders_by_epoch, _uncached_plans(dataset)))


def _uncached_plans(dataset: tf.data.Dataset) -> list[Node]:
    steps = inspecting.upstream(dataset, stop=inspecting.is_cache)
    return [plan for step in steps for plan in inspecting.own_plans(step)]


def _refuse_unseeded_orders(dataset: tf.data.Dataset, graph: tf.data.Dataset) -> None:
    """TensorFlow's strategies shard by position too, and adopt no keys."""
    nodes = walk(*inspecting.plans_in(dataset))
    kinds = [f"`{n.random.kind}`" for n in nodes if n.random and n.reorders and n.random.is_own]
    kinds += ["random step"] * any(
        map(inspecting.picks_without_a_seed, inspecting.upstream(dataset))
    )
    policy = graph.options().experimental_distribute.auto_shard_policy
    if kinds and policy != tf.data.experimental.AutoShardPolicy.OFF:
        raise ValueError(
            f"TensorFlow's strategy would shard after a {kinds[0]} with no seed, so each worker "
            f"would cut up another order and the shards would overlap. {_CURE}"
        )
