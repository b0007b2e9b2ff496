"""What an ordinary dataset is made of."""

from __future__ import annotations

import gc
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
    return list(dict.fromkeys(plan for step in upstream(dataset) for plan in own_plans(step)))


def own_plans(step: tf.data.Dataset) -> list[Any]:
    """The plan that `step` is, or those that its functions use."""
    if plan := _plan_of(step):
        return [plan]
    return [each.tfra_plan for each in _captured(step) if hasattr(each, "tfra_plan")]


def upstream(dataset: tf.data.Dataset) -> Iterator[tf.data.Dataset]:
    """`dataset`, and every dataset that it is made from, each once."""
    steps = [dataset]
    for step in steps:
        yield step
        steps += [each for each in dict.fromkeys(inputs(step)) if each not in steps]


def inputs(step: tf.data.Dataset) -> list[tf.data.Dataset]:
    """The ordinary datasets that its functions use count too. The insides of a plan do not."""
    if _plan_of(step):
        return []
    if "tfra_captured" not in vars(step):
        variants = [each for each in _captured(step) if not hasattr(each, "tfra_plan")]
        vars(step)["tfra_captured"] = _datasets_of(variants) if variants else []
    return [*step._inputs(), *step.tfra_captured]


def opens_inputs_late(step: tf.data.Dataset) -> bool:
    """Whether it may start a pass over a dataset well after its own has started."""
    late = ("_RepeatDataset", "_ConcatenateDataset", "_DirectedInterleaveDataset")
    return _is(step, *late) or bool(_captured(step))


def stock_seeds(dataset: tf.data.Dataset) -> tuple[int, int] | None:
    """Those of tf.data's own `shuffle` or `random`, (0, 0) if it has none; None for others."""
    return (int(dataset._seed), int(dataset._seed2)) if hasattr(dataset, "_seed2") else None


def picks_without_a_seed(step: tf.data.Dataset) -> bool:
    """Whether it is an unseeded shuffle or filter, or its functions make such a shuffle."""
    shuffles = (op for op in _operations(step) if op.type.startswith(_RESHUFFLING_OPS))
    if stock_seeds(step) == (0, 0) or any(map(_has_no_seed, shuffles)):
        return True
    return _is(step, "_FilterDataset") and draws_without_a_seed(step)


def picks_by_content(step: tf.data.Dataset) -> bool:
    """Whether its elements' values decide which of them come, or where."""
    return _is(
        step, "_FilterDataset", "_GroupByWindowDataset", "_TakeWhileDataset", "_UniqueDataset"
    )


def draws_without_a_seed(step: tf.data.Dataset) -> bool:
    return any(map(is_unseeded_draw, _operations(step)))


def may_draw(step: tf.data.Dataset) -> bool:
    """Whether its functions may give other values in another process."""
    return any("Random" in op.type or "PyFunc" in op.type for op in _operations(step))


def runs_a_generator(step: tf.data.Dataset) -> bool:
    return any(op.type == "GeneratorDataset" for op in _operations(step))


def may_give_up_order(step: tf.data.Dataset) -> bool:
    """A parallel `interleave` keeps no word of its `deterministic`, so any of them may."""
    return (
        getattr(step, "_deterministic", None) == "false"
        or _is(step, "_ParallelInterleaveDataset")
        or any(map(_lets_overtake, _operations(step)))
    )


def gives_up_order_deep_down(step: tf.data.Dataset) -> bool:
    """In a function within a function, where `made_deterministic` may not reach."""
    own = [function.graph for function in _functions(step)]
    return any(_lets_overtake(op) for op in _operations(step) if op.graph not in own)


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


def reshuffles(step: tf.data.Dataset) -> bool:
    """Whether it draws new seeds for each iterator."""
    if _is(step, "_ShuffleDataset"):
        return step._reshuffle_each_iteration is not False
    return _is(step, "_RandomDataset") and bool(step._rerandomize)


def small_reshuffler_like(step: tf.data.Dataset) -> tf.data.Dataset:
    if _is(step, "_ShuffleDataset"):
        return tf.data.Dataset.range(1).shuffle(1, seed=1)
    return tf.data.Dataset.random(seed=1, rerandomize_each_iteration=True)


def is_cache(step: tf.data.Dataset) -> bool:
    return _is(step, "CacheDataset")


def is_repeat(step: tf.data.Dataset) -> bool:
    return _is(step, "_RepeatDataset")


def is_take(step: tf.data.Dataset) -> bool:
    return _is(step, "_TakeDataset")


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


def operations_of(graph: tf.Graph) -> Iterator[tf.Operation]:
    """With those of the functions that it calls, at any depth."""
    graphs = [graph]
    for each in graphs:
        yield from each.get_operations()
        graphs += [
            called.graph for called in each._functions.values() if called.graph not in graphs
        ]


def is_unseeded_draw(op: tf.Operation) -> bool:
    has_seeds = any(attr.name == "seed2" for attr in op.op_def.attr)
    return has_seeds and op.get_attr("seed") == op.get_attr("seed2") == 0


def _is(dataset: tf.data.Dataset, *kinds: str) -> bool:
    return type(dataset).__name__ in kinds


def _plan_of(step: tf.data.Dataset) -> Any:
    variant = getattr(step, "_variant_tensor_attr", None)
    return getattr(step, "_plan", None) or getattr(variant, "tfra_plan", None)


def _captured(step: tf.data.Dataset) -> list[tf.Tensor]:
    tensors = (each for function in _functions(step) for each in function.captured_inputs)
    return [each for each in tensors if each.dtype == tf.variant]


def _datasets_of(variants: list[tf.Tensor]) -> list[tf.data.Dataset]:
    """A tensor has no link to its dataset, so only the garbage collector can find it."""
    holders = gc.get_referrers(*variants)
    holders += gc.get_referrers(*(each for each in holders if type(each) is dict))
    datasets = (each for each in holders if issubclass(type(each), tf.data.Dataset))
    by_variant = {id(getattr(each, "_variant_tensor_attr", None)): each for each in datasets}
    return [by_variant[id(each)] for each in variants if id(each) in by_variant]


def _functions(dataset: tf.data.Dataset) -> list[Any]:
    return [wrapper.function for wrapper in dataset._functions()]


def _operations(step: tf.data.Dataset) -> Iterator[tf.Operation]:
    return (op for function in _functions(step) for op in operations_of(function.graph))


def _has_no_seed(op: tf.Operation) -> bool:
    inputs = dict(zip((each.name for each in op.op_def.input_arg), op.inputs, strict=True))
    return all(tf.get_static_value(inputs[name]) == 0 for name in ("seed", "seed2"))


def _lets_overtake(op: tf.Operation) -> bool:
    return "deterministic" in op.node_def.attr and op.get_attr("deterministic") == b"false"
