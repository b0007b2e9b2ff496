"""Rewrites a function that draws random numbers into one that takes its seeds as an argument.

TensorFlow's random ops become their stateless twins, and the variables of Keras's and TensorFlow's
generators are never touched. The values are a stored format, version 1.
"""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfra.common.scramble import FIRST, wrapped
from tfra.common.specs import TensorNotes
from tfra.compat import functions
from tfra.compat.building import dataset_of
from tfra.compat.functions import Function, called_graphs, named_inputs, operations_of, replay
from tfra.plan.randomness import DRAWS, Randomness

_STEP = 0x9E3779B1
_SEEDS = tf.TensorSpec([None], tf.int64)
_UNSEEDED = ("unseeded",)
_SHUFFLES = ("RandomDataset", "RandomDatasetV2", "ShuffleDataset", "ShuffleDatasetV3")
_PER_ELEMENT = re.compile(r"(Parallel|LegacyParallel)?(Map|FlatMap|Interleave|Filter)Dataset(V\d)?")

_USES: TensorNotes[Any] = TensorNotes()  # how many maps each generator has been in


class _Generator(NamedTuple):
    """Stands for the handle of a generator's variable."""

    variable: int
    identity: Hashable  # Generators that were given one seed share it.


class Seeder:
    """The keys of one map. A `random_map` has its own seed to derive all draws from."""

    def __init__(self, of_random_map: bool = False) -> None:
        self._of_random_map = of_random_map
        self._keys: dict[Hashable, Randomness] = {}
        self._uses: dict[int, int] = {}

    @property
    def draws(self) -> tuple[Randomness, ...]:
        return tuple(self._keys.values())

    def seeded(self, function: Function) -> Function:
        """If it draws, it then takes an element and two numbers for each of `draws`."""
        captured = [self._captured(each) for each in function.captured]
        if not (_needs_rewriting(function.graph) or _has_generators(captured)):
            return function
        original = function.with_captured(captured)

        def rewritten(element: Any, seeds: tf.Tensor) -> Any:
            numbers: dict[Hashable, int] = {}

            def seed_for(identity: Hashable, count: int) -> tf.Tensor:
                if self._of_random_map:
                    return seeds + numbers.setdefault((identity, count), len(numbers)) * _STEP
                if identity not in self._keys:
                    seed = None if identity == _UNSEEDED else identity
                    self._keys[identity] = Randomness(DRAWS, seed, upstream=0)
                place = 2 * list(self._keys).index(identity)
                return tf.gather(seeds, [place, place + 1]) + count * _STEP

            return original.inline(element, _Rewriter(seed_for, collections.Counter(), None))

        spec = function.input_spec
        if self._of_random_map:
            return Function.own(lambda pair: rewritten(pair, pair[1]), spec, function)
        seeded = Function.own(lambda pair: rewritten(*pair), (spec, _SEEDS), function)
        return seeded if self._keys else Function.own(lambda x: rewritten(x, None), spec, function)

    def _captured(self, tensor: tf.Tensor) -> Any:
        if tensor.dtype != tf.resource or tf.is_symbolic_tensor(tensor):
            return tensor
        if not (functions.is_keras_seed(tensor) or functions.is_generator_state(tensor)):
            return tensor
        # A layer in two maps draws other numbers in each, as it would by its state.
        if id(tensor) not in self._uses:
            self._uses[id(tensor)] = next(_USES.setdefault(tensor, itertools.count()))
        state = functions.variable_value(tensor).numpy().tolist()  # type: ignore[union-attr]
        seed = state[:1] if functions.is_keras_seed(tensor) else state
        return _Generator(id(tensor), (*seed, self._uses[id(tensor)]))


def draws_with_state(function: Function) -> bool:
    """Whether it still has a random op that no seed of tfra's reaches."""
    return any(
        op.op_def.is_stateful and (_has_seeds(op) or op.type.startswith(("Rng", "StatefulUni")))
        for op in operations_of(function.graph)
    ) or any(map(functions.is_keras_seed, function.captured))


def _has_seeds(op: tf.Operation) -> bool:
    return "seed2" in op.node_def.attr


def _lets_elements_overtake(op: tf.Operation) -> bool:
    return "deterministic" in op.node_def.attr and op.get_attr("deterministic") == b"false"


def _needs_rewriting(graph: Any) -> bool:
    return any(
        op.type in _TWINS or op.type in _SHUFFLES or _lets_elements_overtake(op)
        for op in operations_of(graph)
    )


def _has_generators(values: Sequence[Any]) -> bool:
    return any(isinstance(each, _Generator) for each in values)


class _Rewriter:
    """The rule for `replay`. `turn` tells the turns of the loops around it apart."""

    def __init__(
        self, seed_for: Callable[[Hashable, int], tf.Tensor], counts: Any, turn: tf.Tensor | None
    ) -> None:
        self._seed_for, self._counts, self._turn = seed_for, counts, turn
        self._read: set[int] = set()

    def __call__(self, op: tf.Operation, inputs: list[Any]) -> Sequence[Any] | None:
        if op.type in _TWINS:
            return tf.nest.flatten(_TWINS[op.type](op, self._seed_of(op), *inputs))
        if op.type in _SHUFFLES:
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

    def _seed_of(self, op: tf.Operation) -> tf.Tensor:
        """Ops that were given one seed agree. All others differ."""
        seeds = _seeds_of(op)
        others = (each for each in op.graph.get_operations() if each is not op)
        number = 0 if seeds == (0, tf.int32.max) else seeds[1]  # as TensorFlow writes (0, 0)
        is_automatic = number < functions.automatic_seeds(op.graph) and not any(
            _has_seeds(each) and _seeds_of(each) == seeds for each in others
        )
        if seeds != (0, 0) and not is_automatic:
            return self._seed(("op", *seeds), 0)
        self._counts[_UNSEEDED] += 1
        return self._seed(_UNSEEDED, self._counts[_UNSEEDED])

    def _of_generator(self, op: tf.Operation, generator: _Generator) -> Sequence[Any]:
        if op.type == "Identity":
            return [generator]
        count = self._counts[generator.variable]
        if op.type != "ReadVariableOp":
            self._counts[generator.variable] += 1
        if not any(each.consumers() for each in op.outputs):  # Then it takes no seed.
            return [None] * len(op.outputs)
        seed = self._seed(generator.identity, count)
        if op.type == "RngReadAndSkip":  # a counter of two words, and a key
            return [tf.stack([tf.zeros_like(seed[0]), seed[0], seed[1]])]
        self._read.add(id(seed := tf.cast(seed, op.outputs[0].dtype)))
        return [seed]

    def _inside(self, graph: Any, inputs: Sequence[Any], turn: Any = None) -> list[Any]:
        if turn is not None:
            turn = (turn + 1 if self._turn is None else turn + 1 + self._turn) * wrapped(FIRST)
        rule = _Rewriter(self._seed_for, self._counts, self._turn if turn is None else turn)
        return replay(graph, inputs, rule=rule)

    def _with_functions(self, op: tf.Operation, graphs: list[Any], inputs: list[Any]) -> Any:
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

    def _loop(self, op: tf.Operation, condition: Any, body: Any, inputs: list[Any]) -> list[Any]:
        varying = [n for n, each in enumerate(op.inputs) if each.dtype != tf.resource]

        def all_of(values: Sequence[Any]) -> list[Any]:
            changed = dict(zip(varying, values, strict=True))
            return [changed.get(n, each) for n, each in enumerate(inputs)]

        def goes_on(turn: tf.Tensor, *values: Any) -> tf.Tensor:
            return self._inside(condition, all_of(values), turn)[0]

        def step(turn: tf.Tensor, *values: Any) -> list[Any]:
            results = self._inside(body, all_of(values), turn)
            return [turn + 1, *(results[n] for n in varying)]

        start = [tf.constant(0, tf.int64), *(inputs[n] for n in varying)]
        shapes = [tf.TensorShape([]), *(body.inputs[n].shape for n in varying)]
        return all_of(tf.while_loop(goes_on, step, start, shapes)[1:])

    def _for_each_element(self, op: tf.Operation, graph: Any, inputs: list[Any]) -> tf.Tensor:
        """A step of a dataset that the function makes. Its elements are numbered as turns are."""
        named, is_filter = named_inputs(op, inputs), "Filter" in op.type
        captured = named["other_arguments"]
        given = graph.inputs[: len(graph.inputs) - len(captured)]
        source = dataset_of(named["input_dataset"], tuple(map(tf.TensorSpec.from_tensor, given)))

        def call(pair: tuple[tf.Tensor, Any]) -> Any:
            results = self._inside(graph, [*pair[1], *captured], pair[0])
            return (*results, *pair[1]) if is_filter else tuple(results)

        numbered = source.enumerate()
        results = Function.own(call, numbered.element_spec).apply(numbered, None)
        if is_filter:
            results = results.filter(lambda keep, *_: keep).map(lambda _, *rest: rest)
        elif "MapDataset" not in op.type or "Flat" in op.type:
            shapes, types = op.get_attr("output_shapes"), op.get_attr("output_types")
            spec = tuple(map(tf.TensorSpec, map(tf.TensorShape, shapes), types))
            turns = named.get("cycle_length", 1), named.get("block_length", 1)
            results = results.interleave(lambda variant: dataset_of(variant, spec), *turns)
        return tf.data.experimental.to_variant(results)


def _seeds_of(op: tf.Operation) -> tuple[int, int]:
    if _has_seeds(op):
        return op.get_attr("seed"), op.get_attr("seed2")
    seed, seed2 = (tf.get_static_value(named_inputs(op)[name]) for name in ("seed", "seed2"))
    return (0, 0) if seed is None or seed2 is None else (int(seed), int(seed2))


# The twins


def _same_arguments(twin: str, *attributes: str) -> Callable[..., Any]:
    def draw(op: tf.Operation, seed: tf.Tensor, *inputs: Any) -> Any:
        kept = {name: op.get_attr(name) for name in attributes}
        return getattr(tf.raw_ops, twin)(**named_inputs(op, inputs), seed=seed, **kept)

    return draw


def _samples_of(shape: tf.Tensor, parameter: tf.Tensor) -> tf.Tensor:
    return tf.concat([shape, tf.shape(parameter, shape.dtype)], 0)


def _truncated(op: tf.Operation, seed: tf.Tensor, shape: tf.Tensor, *parameters: Any) -> tf.Tensor:
    """The stateful op has a parameter for each row, where its twin broadcasts."""
    rows = tf.concat([[-1], tf.ones_like(shape[1:], tf.int32)], 0)
    return tf.random.stateless_parameterized_truncated_normal(
        shape, seed, *(tf.broadcast_to(tf.reshape(each, rows), shape) for each in parameters)
    )


def _shuffled(op: tf.Operation, seed: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    if value.shape.rank == 0:
        return value
    chances = tf.random.stateless_uniform(tf.shape(value)[:1], seed, dtype=tf.float64)
    return tf.gather(value, tf.argsort(chances))


_TWINS: dict[str, Callable[..., Any]] = {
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
