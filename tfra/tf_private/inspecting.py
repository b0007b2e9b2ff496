"""What an ordinary dataset is made of."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

_RESHUFFLING_OPS = ("ShuffleDataset", "ShuffleAndRepeatDataset", "RandomDataset")


def mark(dataset: tf.data.Dataset, plan: Any) -> tf.data.Dataset:
    """Lets `plans_in` find `plan`, even once only a function's capture is left of `dataset`."""
    tf.data.experimental.to_variant(dataset).tfra_plan = plan
    return dataset


def plans_in(dataset: tf.data.Dataset) -> list[Any]:
    """Those of the tfra datasets that it is made from, or that its functions use."""
    steps = list(upstream(dataset))
    own = [step._plan for step in steps if hasattr(step, "_plan")]
    variants = [getattr(step, "_variant_tensor_attr", None) for step in steps]
    variants += [each for step in steps for f in _functions(step) for each in f.captured_inputs]
    marked = filter(None, (getattr(variant, "tfra_plan", None) for variant in variants))
    return list(dict.fromkeys([*own, *marked]))


def upstream(dataset: tf.data.Dataset) -> Iterator[tf.data.Dataset]:
    """`dataset` and every dataset that it is made from."""
    yield dataset
    for source in dataset._inputs():
        yield from upstream(source)


def stock_seeds(dataset: tf.data.Dataset) -> tuple[int, int] | None:
    """Those of tf.data's own `shuffle` or `random`, (0, 0) if it has none; None for others."""
    return (int(dataset._seed), int(dataset._seed2)) if hasattr(dataset, "_seed2") else None


def picks_without_a_seed(dataset: tf.data.Dataset) -> bool:
    """Whether it, or a dataset that its functions make, has an unseeded shuffle or filter."""
    for step in upstream(dataset):
        ops = list(_operations(step))
        shuffles = (op for op in ops if op.type.startswith(_RESHUFFLING_OPS))
        if stock_seeds(step) == (0, 0) or any(map(_has_no_seed, shuffles)):
            return True
        if _is(step, "_FilterDataset") and any(map(_draws_unseeded, ops)):
            return True
    return False


def maps_at_random(dataset: tf.data.Dataset) -> bool:
    """Whether a function may give other values in another process."""
    maps = (step for step in upstream(dataset) if _is(step, "_MapDataset", "_ParallelMapDataset"))
    ops = (op for step in maps for op in _operations(step))
    return any("Random" in op.type or "PyFunc" in op.type for op in ops)


def may_give_up_order(dataset: tf.data.Dataset) -> bool:
    """A parallel `interleave` keeps no word of its `deterministic`, so any of them may."""
    return any(
        getattr(step, "_deterministic", None) == "false"
        or _is(step, "_ParallelInterleaveDataset")
        or any(map(_lets_overtake, _operations(step)))
        for step in upstream(dataset)
    )


def gives_up_order_deep_down(dataset: tf.data.Dataset) -> bool:
    """In a function within a function, where `made_deterministic` may not reach."""
    return any(_lets_overtake(op) for step in upstream(dataset) for op in _nested_operations(step))


def made_deterministic(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """By the rewrite that `enable_op_determinism` gives every dataset."""
    variant = tf.raw_ops.OptimizeDataset(
        input_dataset=tf.data.experimental.to_variant(dataset),
        optimizations=["make_deterministic"],
        **dataset._flat_structure,
    )
    rewritten = tf.data.experimental.from_variant(variant, dataset.element_spec)
    rewritten.tfra_original = dataset  # which keeps its Python callbacks alive
    return rewritten


def small_reshuffler_like(dataset: tf.data.Dataset) -> tf.data.Dataset | None:
    """A tiny dataset of the same kind, if `dataset` draws new seeds for each iterator."""
    if _is(dataset, "_ShuffleDataset") and dataset._reshuffle_each_iteration is not False:
        return tf.data.Dataset.range(1).shuffle(1, seed=1)
    if _is(dataset, "_RandomDataset") and dataset._rerandomize:
        return tf.data.Dataset.random(seed=1, rerandomize_each_iteration=True)
    return None


def is_cache(dataset: tf.data.Dataset) -> bool:
    return _is(dataset, "CacheDataset")


def repeats(dataset: tf.data.Dataset) -> bool:
    return any(_is(step, "_RepeatDataset") for step in upstream(dataset))


def reorders_or_shards(dataset: tf.data.Dataset) -> bool:
    return _is(
        dataset, "_ShuffleDataset", "_ShuffleAndRepeatDataset", "_ShardDataset", "_RandomDataset"
    )


def pads_with_other_than_zero(dataset: tf.data.Dataset) -> bool:
    values = tf.nest.flatten(getattr(dataset, "_padding_values", ()))
    return any(bool(value.numpy()) for value in values)


def is_being_autosharded() -> bool:
    """Whether a stock strategy, up the stack, is cutting a dataset up for several workers."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "_create_cloned_datasets_from_dataset":
            context = frame.f_locals["input_context"]
            return context is not None and context.num_input_pipelines > 1
    return False


def _is(dataset: tf.data.Dataset, *kinds: str) -> bool:
    return type(dataset).__name__ in kinds


def _functions(dataset: tf.data.Dataset) -> list[Any]:
    return [wrapper.function for wrapper in dataset._functions()]


def _operations(dataset: tf.data.Dataset) -> Iterator[tf.Operation]:
    own = (op for function in _functions(dataset) for op in function.graph.get_operations())
    return itertools.chain(own, _nested_operations(dataset))


def _nested_operations(dataset: tf.data.Dataset) -> Iterator[tf.Operation]:
    """Those of the functions that its functions call, at any depth."""
    graphs = [function.graph for function in _functions(dataset)]
    for graph in graphs:
        for called in graph._functions.values():
            if called.graph not in graphs:
                graphs.append(called.graph)
                yield from called.graph.get_operations()


def _has_no_seed(op: tf.Operation) -> bool:
    inputs = dict(zip((each.name for each in op.op_def.input_arg), op.inputs, strict=True))
    return all(tf.get_static_value(inputs[name]) == 0 for name in ("seed", "seed2"))


def _lets_overtake(op: tf.Operation) -> bool:
    return "deterministic" in op.node_def.attr and op.get_attr("deterministic") == b"false"


def _draws_unseeded(op: tf.Operation) -> bool:
    has_seeds = any(attr.name == "seed2" for attr in op.op_def.attr)
    return has_seeds and op.get_attr("seed") == op.get_attr("seed2") == 0
