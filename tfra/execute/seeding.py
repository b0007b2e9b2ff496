"""Rewrites a function that draws random numbers into one that takes its seeds as an argument.

TensorFlow's random ops become stateless ones, and the variables of Keras's and TensorFlow's
generators are never touched. The values are a stored format, version 1.
"""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfra.common.scramble import FIRST, wrapped
from tfra.common.types import Element
from tfra.compat import functions
from tfra.compat.building import dataset_of, flat_arguments, no_autograph
from tfra.compat.functions import Function, called_graphs, named_inputs, operations_of, replay
from tfra.execute import effects
from tfra.plan.node import Node, derived
from tfra.plan.randomness import DRAWS, Randomness

_STEP = 0x9E3779B1
_SEEDS = tf.TensorSpec([None], tf.int64)
_NUMBER = tf.TensorSpec([], tf.int64)
_UNSEEDED = ("unseeded",)
_SHUFFLES = {"RandomDataset", "RandomDatasetV2", "ShuffleDataset", "ShuffleDatasetV3"}
_SHUFFLES |= {"ShuffleAndRepeatDataset"}
_PER_ELEMENT = re.compile(r"(Parallel|LegacyParallel)?(Map|FlatMap|Interleave|Filter)Dataset(V\d)?")


class _Generator(NamedTuple):
    """Stands for the handle of a generator's variable."""

    variable: int
    identity: Hashable  # Generators that were given one seed share it.


class Seeder:
    """The keys of one map. A `random_map` has its own seed to derive all draws from."""

    def __init__(
        self, before: Node, of_random_map: bool = False, counts_global_seed: bool = False
    ) -> None:
        """With `counts_global_seed`, a `shuffle` that has only the global seed keeps that."""
        self._before = before
        self._of_random_map = of_random_map
        self._counts_global_seed = counts_global_seed
        self._keys: dict[Hashable, Randomness] = {}
        self._generators: dict[Hashable, int] = {}

    @property
    def draws(self) -> tuple[Randomness, ...]:
        return tuple(self._keys.values())

    def seeded(self, function: Function) -> Function:
        """If it draws, it then takes an element and two numbers for each of `draws`."""
        changed = set(map(id, effects.changed_resources(function)))
        captured = [
            tensor if id(tensor) in changed else self._captured(tensor)
            for tensor in function.captured
        ]
        if not (_needs_rewriting(function.graph) or _has_generators(captured)):
            return function
        original = function.with_captured(captured)

        def rewritten(element: Element, seeds: tf.Tensor | None) -> Element:
            if self._of_random_map:
                seed_for = functools.partial(_derived_seed, seeds, {})
            else:
                seed_for = functools.partial(self._seed_of_key, function, seeds)
            rule = _Rewriter(seed_for, collections.Counter(), None, self._counts_global_seed)
            return original.inline(element, rule)

        spec = function.input_spec
        if self._of_random_map:
            return Function.own(lambda pair: rewritten(pair, pair[1]), spec, function)
        seeded = Function.own(lambda pair: rewritten(*pair), (spec, _SEEDS), function)
        if self._keys:
            return seeded
        return Function.own(lambda element: rewritten(element, None), spec, function)

    def _seed_of_key(
        self, function: Function, seeds: tf.Tensor, identity: Hashable, count: int
    ) -> tf.Tensor:
        """Draws of one identity share a key, which is made when the first of them is met."""
        if identity not in self._keys:
            seed = self._seed_of_unseeded(function) if identity == _UNSEEDED else identity
            self._keys[identity] = Randomness(DRAWS, seed, upstream=0)
            self._keys[identity].generator = self._generators.get(identity)
        place = 2 * list(self._keys).index(identity)
        return tf.gather(seeds, [place, place + 1]) + count * _STEP

    def _seed_of_unseeded(self, function: Function) -> Hashable | None:
        if not self._counts_global_seed:
            return None
        seeds = map(effects.automatic_seed_of, operations_of(function.graph))
        return next(filter(None, seeds), None)

    def _captured(self, tensor: tf.Tensor) -> tf.Tensor | _Generator:
        if tensor.dtype != tf.resource or tf.is_symbolic_tensor(tensor):
            return tensor
        if not (functions.is_keras_seed(tensor) or functions.is_generator_state(tensor)):
            return tensor
        # A layer in two maps draws other numbers in each, as it would by its state.
        identity = *effects.generator_seed(tensor), generator_uses(self._before)[id(tensor)]
        self._generators[identity] = id(tensor)
        return _Generator(id(tensor), identity)


def _derived_seed(
    seed: tf.Tensor, numbers: dict[Hashable, int], identity: Hashable, count: int
) -> tf.Tensor:
    """From the one seed of a `random_map`. `numbers` counts the draws as they are met."""
    return seed + numbers.setdefault((identity, count), len(numbers)) * _STEP


@derived
def generator_uses(node: Node) -> collections.Counter[int]:
    """For each generator's variable, the number of its next use after this plan."""
    uses: collections.Counter[int] = collections.Counter()
    for child in node.children:
        uses |= generator_uses(child)
    for draws in node.random:
        if draws.generator is not None:
            uses[draws.generator] = max(uses[draws.generator], draws.seed[-1] + 1)
    return uses


def draws_with_state(function: Function) -> bool:
    """Whether it still has a draw that a new pass does not repeat."""
    draws = effects.draws_in(function)
    return any(draw.resources or not any(effects.seeds_of(draw.op)) for draw in draws)


def _lets_elements_overtake(op: tf.Operation) -> bool:
    return "deterministic" in op.node_def.attr and op.get_attr("deterministic") == b"false"


def _needs_rewriting(graph: tf.Graph) -> bool:
    return any(
        op.type in _STATELESS_OPS or op.type in _SHUFFLES or _lets_elements_overtake(op)
        for op in operations_of(graph)
    )


def _has_generators(values: Sequence[object]) -> bool:
    return any(isinstance(value, _Generator) for value in values)


class _Rewriter:
    """The rule for `replay`. `turn` tells the turns of the loops around it apart."""

    def __init__(
        self,
        seed_for: Callable[[Hashable, int], tf.Tensor],
        counts: collections.Counter[Hashable],
        turn: tf.Tensor | None,
        counts_global_seed: bool,
    ) -> None:
        self._seed_for = seed_for
        self._counts = counts
        self._turn = turn
        self._counts_global_seed = counts_global_seed
        self._read: set[int] = set()

    def __call__(self, op: tf.Operation, inputs: list[Any]) -> Sequence[Any] | None:
        if op.type in _STATELESS_OPS:
            return tf.nest.flatten(_STATELESS_OPS[op.type](op, self._seed_of(op), *inputs))
        if op.type in _SHUFFLES and not self._keeps_its_seeds(op):
            named = named_inputs(op, inputs)
            named["seed"], named["seed2"] = tf.unstack(self._seed_of(op), 2)
            return functions.copy_of(op, list(named.values())).outputs
        graphs = called_graphs(op)
        if graphs and (_has_generators(inputs) or any(map(_needs_rewriting, graphs))):
            return self._with_functions(op, graphs, inputs)
        if _has_generators(inputs):
            return self._of_generator(op, inputs[0])
        # Keras copies a seed and makes it positive. Left as it is, it keeps all its bits.
        if op.type in ("Mul", "FloorMod") and id(inputs[0]) in self._read:
            is_copy = op.type == "FloorMod" or tf.get_static_value(op.inputs[1]) == 1
            return inputs[:1] if is_copy else None
        if _lets_elements_overtake(op):
            in_order = tf.compat.v1.AttrValue(s=b"true")
            return functions.copy_of(op, inputs, deterministic=in_order).outputs
        return None

    def _seed(self, identity: Hashable, count: int) -> tf.Tensor:
        seed = self._seed_for(identity, count)
        return seed if self._turn is None else seed + self._turn

    def _keeps_its_seeds(self, shuffle: tf.Operation) -> bool:
        """With a seed it gives the same in every call, and a split may rest on that."""
        if effects.seeds_of(shuffle) == (0, 0):
            return False
        return self._counts_global_seed or not effects.has_automatic_seeds(shuffle)

    def _seed_of(self, op: tf.Operation) -> tf.Tensor:
        """Ops that were given one seed agree. All others differ."""
        if given := effects.seed_of_draw(effects.Operation(op, [])):
            return self._seed(given, 0)
        self._counts[_UNSEEDED] += 1
        return self._seed(_UNSEEDED, self._counts[_UNSEEDED])

    def _of_generator(self, op: tf.Operation, generator: _Generator) -> Sequence[Any]:
        if op.type == "Identity":
            return [generator]
        count = self._counts[generator.variable]
        if op.type != "ReadVariableOp":
            self._counts[generator.variable] += 1
        if not any(tensor.consumers() for tensor in op.outputs):  # Then it takes no seed.
            return [None] * len(op.outputs)
        seed = self._seed(generator.identity, count)
        if op.type == "RngReadAndSkip":  # a counter of two words, and a key
            return [tf.stack([tf.zeros_like(seed[0]), seed[0], seed[1]])]
        seed = tf.cast(seed, op.outputs[0].dtype)
        self._read.add(id(seed))
        return [seed]

    def _inside(
        self, graph: tf.Graph, inputs: Sequence[Any], turn: tf.Tensor | None = None
    ) -> list[Any]:
        """Copies a function that an op calls, once or in every `turn` of a loop."""
        if turn is None:
            turn = self._turn
        elif self._turn is None:
            turn = (turn + 1) * wrapped(FIRST)
        else:
            turn = (turn + 1 + self._turn) * wrapped(FIRST)
        rule = _Rewriter(self._seed_for, self._counts, turn, self._counts_global_seed)
        return replay(graph, inputs, rule=rule)

    def _with_functions(
        self, op: tf.Operation, graphs: list[tf.Graph], inputs: list[Any]
    ) -> Sequence[Any] | None:
        kind = op.type.removeprefix("Stateless")
        if kind in functions.CALLS:
            return self._inside(graphs[0], inputs)
        if kind in ("If", "Case"):
            branches = [lambda graph=graph: self._inside(graph, inputs[1:]) for graph in graphs]
            if kind == "Case":
                return tf.nest.flatten(tf.switch_case(inputs[0], branches))
            return tf.nest.flatten(tf.cond(inputs[0], *branches))
        if kind == "While":
            return self._loop(op, graphs[0], graphs[1], inputs)
        if _PER_ELEMENT.fullmatch(kind):
            return [self._for_each_element(op, graphs[0], inputs)]
        if _has_generators(inputs):
            raise ValueError(
                f"tfra cannot seed the generator that a map uses inside `{op.type}`. Draw the "
                "numbers before that step, and pass them to it."
            )
        return None

    def _loop(
        self, op: tf.Operation, condition: tf.Graph, body: tf.Graph, inputs: list[Any]
    ) -> list[Any]:
        varying = [n for n, tensor in enumerate(op.inputs) if tensor.dtype != tf.resource]

        def all_of(values: Sequence[Any]) -> list[Any]:
            changed = dict(zip(varying, values, strict=True))
            return [changed.get(n, tensor) for n, tensor in enumerate(inputs)]

        def goes_on(turn: tf.Tensor, *values: Any) -> tf.Tensor:
            return self._inside(condition, all_of(values), turn)[0]

        def step(turn: tf.Tensor, *values: Any) -> list[Any]:
            results = self._inside(body, all_of(values), turn)
            return [turn + 1, *(results[n] for n in varying)]

        start = [tf.constant(0, tf.int64), *(inputs[n] for n in varying)]
        shapes = [tf.TensorShape([]), *(body.inputs[n].shape for n in varying)]
        return all_of(tf.while_loop(goes_on, step, start, shapes)[1:])

    def _for_each_element(self, op: tf.Operation, graph: tf.Graph, inputs: list[Any]) -> tf.Tensor:
        """A step of a dataset that the function makes. Its elements are numbered as turns are."""
        named = named_inputs(op, inputs)
        is_filter = "Filter" in op.type
        captured = named["other_arguments"]
        given = graph.inputs[: len(graph.inputs) - len(captured)]
        source = dataset_of(named["input_dataset"], tuple(map(tf.TensorSpec.from_tensor, given)))

        def call(pair: tuple[tf.Tensor, Element]) -> Element:
            results = self._inside(graph, [*pair[1], *captured], pair[0])
            return (*results, *pair[1]) if is_filter else tuple(results)

        numbered = source.enumerate()
        if not _is_opened_once(op):  # Each iterator then needs other numbers.
            numbered = tf.data.Dataset.zip(_new_for_each_iterator(), source)
        results = Function.own(call, numbered.element_spec).apply(numbered, None)
        if is_filter:
            results = results.filter(lambda keep, *_: keep).map(lambda _, *rest: rest)
        elif "MapDataset" not in op.type or "Flat" in op.type:
            shapes = op.get_attr("output_shapes")
            types = op.get_attr("output_types")
            spec = tuple(map(tf.TensorSpec, map(tf.TensorShape, shapes), types))
            lengths = named.get("cycle_length", 1), named.get("block_length", 1)
            results = results.interleave(lambda variant: dataset_of(variant, spec), *lengths)
        return tf.data.experimental.to_variant(results)


def _is_opened_once(op: tf.Operation) -> bool:
    """Whether the dataset that it makes has one iterator for each call of its function."""
    while consumers := op.outputs[0].consumers():
        given = op.outputs[0]
        op, *others = consumers
        is_input = op.inputs[0] is given or op.type in ("ConcatenateDataset", "ZipDataset")
        is_twice = sum(tensor is given for tensor in op.inputs) > 1
        if others or is_twice or not is_input or "Repeat" in op.type:
            return False
        if not op.outputs or op.outputs[0].dtype != tf.variant:
            break
    return True


def _new_for_each_iterator() -> tf.data.Dataset:
    """Random numbers, without end. They are only added to a draw's own seed, so theirs is fixed."""
    halves = tf.raw_ops.RandomDatasetV2(
        seed=1,
        seed2=1,
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        rerandomize_each_iteration=True,
        **flat_arguments(_NUMBER),
    )
    return dataset_of(halves, _NUMBER).batch(2).map(no_autograph(_as_one_number))


def _as_one_number(halves: tf.Tensor) -> tf.Tensor:
    return halves[0] * 2**31 + halves[1]


# The stateless op for each of TensorFlow's random ones


def _same_arguments(stateless: str, *attributes: str) -> Callable[..., Any]:
    def draw(op: tf.Operation, seed: tf.Tensor, *inputs: Any) -> Any:
        kept = {name: op.get_attr(name) for name in attributes}
        return getattr(tf.raw_ops, stateless)(**named_inputs(op, inputs), seed=seed, **kept)

    return draw


def _samples_of(shape: tf.Tensor, parameter: tf.Tensor) -> tf.Tensor:
    return tf.concat([shape, tf.shape(parameter, shape.dtype)], 0)


def _truncated(op: tf.Operation, seed: tf.Tensor, shape: tf.Tensor, *parameters: Any) -> tf.Tensor:
    """The stateful op has a parameter for each row, where the stateless one broadcasts."""
    rows = tf.concat([[-1], tf.ones_like(shape[1:], tf.int32)], 0)
    return tf.random.stateless_parameterized_truncated_normal(
        shape,
        seed,
        *(tf.broadcast_to(tf.reshape(parameter, rows), shape) for parameter in parameters),
    )


def _shuffled(op: tf.Operation, seed: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    if value.shape.rank == 0:
        return value
    chances = tf.random.stateless_uniform(tf.shape(value)[:1], seed, dtype=tf.float64)
    return tf.gather(value, tf.argsort(chances))


_STATELESS_OPS: dict[str, Callable[..., Any]] = {
    "Multinomial": _same_arguments("StatelessMultinomial", "output_dtype"),
    "ParameterizedTruncatedNormal": _truncated,
    "RandomGamma": lambda op, seed, shape, alpha: tf.raw_ops.StatelessRandomGammaV2(
        shape=_samples_of(shape, alpha), seed=seed, alpha=alpha
    ),
    "RandomPoissonV2": lambda op, seed, shape, rate: tf.raw_ops.StatelessRandomPoisson(
        shape=_samples_of(shape, rate), seed=seed, lam=rate, dtype=op.get_attr("dtype")
    ),
    "RandomShuffle": _shuffled,
    "RandomStandardNormal": _same_arguments("StatelessRandomNormal", "dtype"),
    "RandomUniform": _same_arguments("StatelessRandomUniform", "dtype"),
    "RandomUniformInt": _same_arguments("StatelessRandomUniformInt"),
    "SampleDistortedBoundingBoxV2": _same_arguments(
        "StatelessSampleDistortedBoundingBox",
        "aspect_ratio_range",
        "area_range",
        "max_attempts",
        "use_image_if_no_bounding_boxes",
    ),
    "TruncatedNormal": _same_arguments("StatelessTruncatedNormal", "dtype"),
}
