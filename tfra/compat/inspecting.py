"""What an ordinary dataset is made of."""

from __future__ import annotations

import contextlib
import itertools
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

AUTOSHARDING = "_create_cloned_datasets_from_dataset"
COUNTING_ROWS = "compute_batch_size"
_COMBINERS = (
    COUNTING_ROWS,
    "zip",
    "concatenate",
    "flat_map",
    "interleave",
    "sample_from_datasets",
    "choose_from_datasets",
)
_RESHUFFLING_OPS = ("ShuffleDataset", "ShuffleAndRepeatDataset", "RandomDataset")

_PLANS: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_NUMBERS = itertools.count()


def dataset_of(variant: tf.Tensor, spec: Any, *made_from: Any) -> tf.data.Dataset:
    """It holds what it is `made_from`, whose Python callbacks would otherwise be freed."""
    dataset = tf.data.experimental.from_variant(variant, spec)
    dataset.tfra_made_from = made_from
    return dataset


def marked(dataset: tf.data.Dataset, origin: Any) -> tf.data.Dataset:
    """The same dataset. A function that captures it keeps its tensor, which leads to `origin`."""
    variant = tf.identity(tf.data.experimental.to_variant(dataset))
    variant.tfra_origin = origin
    return dataset_of(variant, dataset.element_spec, dataset)


def labelled(dataset: tf.data.Dataset, plan: Any) -> tf.data.Dataset:
    """Options pass through all of tf.data's steps, so they lead to `plan` where no mark is left."""
    options = tf.data.Options()
    if hasattr(options, "framework_type"):
        options.framework_type = [label := f"tfra {next(_NUMBERS)}"]
        _PLANS[label] = plan
    return marked(dataset.with_options(options), plan)


def plans_in(dataset: tf.data.Dataset) -> list[Any]:
    """Those of the tfra datasets that it is made from, or that its functions use."""
    return list(dict.fromkeys(plan for step in upstream(dataset) for plan in own_plans(step)))


def own_plans(step: tf.data.Dataset) -> list[Any]:
    """The plan that `step` is, or those that its functions use."""
    origins = [step._plan] if hasattr(step, "_plan") else _origins(step)
    return [each for each in origins if not isinstance(each, tf.data.Dataset)]


def upstream(
    dataset: tf.data.Dataset, stop: Callable[[tf.data.Dataset], bool] = lambda _: False
) -> Iterator[tf.data.Dataset]:
    """`dataset`, and every dataset that it is made from, each once."""
    steps = [dataset]
    for step in itertools.filterfalse(stop, steps):
        yield step
        steps += [each for each in dict.fromkeys(inputs(step)) if each not in steps]


def inputs(step: tf.data.Dataset) -> list[tf.data.Dataset]:
    """The ordinary datasets that its functions use count too. The insides of a plan do not."""
    return [*step._inputs(), *(x for x in _origins(step) if isinstance(x, tf.data.Dataset))]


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
    return _is(step, "_FilterDataset") and any(map(_is_unseeded_draw, _operations(step)))


def may_draw(step: tf.data.Dataset) -> bool:
    """Whether its functions may give other values in another process."""
    return any("Random" in op.type or "PyFunc" in op.type for op in _operations(step))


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
    return dataset_of(variant, dataset.element_spec, dataset)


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


def is_buffer_shuffle(step: tf.data.Dataset) -> bool:
    return _is(step, "_ShuffleDataset", "_ShuffleAndRepeatDataset")


def ignores_errors(step: tf.data.Dataset) -> bool:
    return _is(step, "_IgnoreErrorsDataset")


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


def stock_caller() -> str | None:
    """AUTOSHARDING for several workers, or the tf.data function that the user gave a dataset to."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    taker = None
    for frame in itertools.dropwhile(lambda each: _package(each) == "tfra", frames):
        if (name := frame.f_code.co_name) == AUTOSHARDING:
            context = frame.f_locals["input_context"]
            return name if context is not None and context.num_input_pipelines > 1 else None
        if _package(frame) != "tensorflow":
            return None if _package(frame) == "tfra" else taker
        taker = name if name in _COMBINERS else taker
    return None


def _package(frame: Any) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def operations_of(graph: tf.Graph) -> Iterator[tf.Operation]:
    """With those of the functions that it calls, at any depth."""
    graphs = [graph]
    for each in graphs:
        yield from each.get_operations()
        graphs += [
            called.graph for called in each._functions.values() if called.graph not in graphs
        ]


def called_graph(call: tf.Operation) -> Any:
    return call.graph._get_function(call.get_attr("f").name).graph


def traced_function(step: tf.data.Dataset) -> Any:
    """That of a `map` or a `filter`."""
    return step._functions()[0]


def _is_unseeded_draw(op: tf.Operation) -> bool:
    has_seeds = any(attr.name == "seed2" for attr in op.op_def.attr)
    return has_seeds and op.get_attr("seed") == op.get_attr("seed2") == 0


def _is(dataset: tf.data.Dataset, *kinds: str) -> bool:
    return type(dataset).__name__ in kinds


def _captured(step: tf.data.Dataset) -> list[tf.Tensor]:
    tensors = (each for function in _functions(step) for each in function.captured_inputs)
    return [each for each in tensors if each.dtype == tf.variant]


def _origins(step: tf.data.Dataset) -> list[Any]:
    """The plans and the ordinary datasets that its functions use."""
    origins = []
    for variant in _captured(step):
        if hasattr(variant, "tfra_origin"):
            origins.append(variant.tfra_origin)
        elif not tf.is_symbolic_tensor(variant):
            with contextlib.suppress(tf.errors.OpError):  # It may be no dataset.
                options = tf.data.experimental.from_variant(variant, ()).options()
                origins += filter(
                    None, map(_PLANS.get, getattr(options, "framework_type", None) or ())
                )
    return origins


def _functions(dataset: tf.data.Dataset) -> list[Any]:
    return [wrapper.function for wrapper in dataset._functions()]


def _operations(step: tf.data.Dataset) -> Iterator[tf.Operation]:
    return (op for function in _functions(step) for op in operations_of(function.graph))


def _has_no_seed(op: tf.Operation) -> bool:
    inputs = dict(zip((each.name for each in op.op_def.input_arg), op.inputs, strict=True))
    return all(tf.get_static_value(inputs[name]) == 0 for name in ("seed", "seed2"))


def _lets_overtake(op: tf.Operation) -> bool:
    return "deterministic" in op.node_def.attr and op.get_attr("deterministic") == b"false"
