"""The private names of TensorFlow and Keras that tfra leans on still mean what they did."""

import ast
import collections
import inspect
import re
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from forking import printed_by
from support import listed, numbers, plain

import tfra
from tfra.compat import building, functions, steps
from tfra.compat import keras as keras_private
from tfra.compat.functions import Function
from tfra.compat.iterating import iterate
from tfra.execute.graph import flat_mapped
from tfra.plan.stream import foreign_steps
from tfra.translate.datasets import has_tfra_in_it

RANGE = tf.data.Dataset.range(4)


def test_no_other_file_imports_their_insides():
    pattern = re.compile(r"tensorflow\.python|keras\.src|__internal__|h5py\._")
    files = Path(tfra.__file__).parent.rglob("*.py")
    assert {path.parent.name for path in files if pattern.search(path.read_text())} == {"compat"}


def test_no_other_file_uses_a_private_attribute_that_is_not_tfras():
    trees = {path: ast.parse(path.read_text()) for path in Path(tfra.__file__).parent.rglob("*.py")}
    own, used = {"_asdict", "_exit", "_fields", "_make", "_replace"}, {}
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                own.add(node.name)
            elif isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Store):
                if path.parent.name != "compat":
                    own.add(node.attr if isinstance(node, ast.Attribute) else node.id)
            elif isinstance(node, ast.Attribute) and path.parent.name != "compat":
                used[node.attr] = path.name
    assert {name: used[name] for name in used.keys() - own if re.match(r"_[a-z]", name)} == {}


def test_unconverted_functions_are_left_to_python():
    def branching(x):
        return 1 if x > 0 else 0

    assert tf.function(lambda x: branching(x))(tf.constant(2)) == 1
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
        tf.function(building.no_autograph(lambda x: 1 if x > 0 else 0))(tf.constant(2))


def test_a_local_variable_is_not_mirrored():
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        assert not isinstance(building.local_variable([3]), tf.distribute.DistributedValues)


@pytest.mark.slow
def test_a_pass_starts_on_any_device():
    printed = printed_by("""
        import tensorflow as tf, tfra
        (cpu,) = tf.config.list_physical_devices("CPU")
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        with tf.device("CPU:1"):
            offset = tf.Variable(10, dtype=tf.int64)
        for device in ("CPU:0", "CPU:1"):
            with tf.device(device):
                data = tfra.Dataset.range(3).shuffle().map(lambda x: x + offset)
                print([sorted(map(int, each)) for each in (data, data.batch(2).unbatch())])
    """)
    assert printed.splitlines() == ["[[10, 11, 12], [10, 11, 12]]"] * 2


def test_specs_and_elements():
    spec = {"x": tf.TensorSpec([2], tf.int32)}
    assert building.batched_spec(spec, 3) == {"x": tf.TensorSpec([3, 2], tf.int32)}
    assert building.unbatched_spec(spec) == {"x": tf.TensorSpec([], tf.int32)}
    assert building.as_element({"x": [1, 2]})[1] == spec


Pair = collections.namedtuple("Pair", "left right")


@pytest.mark.parametrize(
    "element",
    [
        lambda x: x,
        lambda x: (x, {"z": [x, x], "a": (tf.as_string(x),), "none of them": {}}),
        lambda x: Pair(collections.OrderedDict(b=x + 1, a=tf.range(x)), ()),
        lambda x: tf.numpy_function(np.atleast_2d, [x], tf.int64),
        lambda x: (x, None, tf.ragged.range([x])),
    ],
)
def test_the_quick_iterator_is_a_stock_one_in_all_but_speed(element):
    data = RANGE.map(element)
    quick, stock = iterate(lambda: data), iter(data)
    assert isinstance(quick, tf.data.Iterator)
    for step in (next, tf.function(lambda each: next(each)), next, lambda each: each.get_next()):
        assert repr(step(quick)) == repr(step(stock))
    assert list(quick) == []


def test_a_traced_map_knows_what_it_does():
    def traced(function):
        return Function.traced(function, RANGE.element_spec)

    variable = tf.Variable(1, dtype=tf.int64)
    plain = traced(lambda x: x + 1)
    branching = traced(lambda x: x if x > 1 else -x)
    assert listed(plain.apply(RANGE, 2, inline=True)) == [1, 2, 3, 4]
    assert plain.is_stateless and plain.can_run_inline and branching.is_stateless
    assert not traced(lambda x: tf.random.uniform([])).is_stateless
    assert not (branching.can_run_inline or traced(lambda x: x + variable).can_run_inline)


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64])
@pytest.mark.parametrize("count", [1, 2])
def test_a_function_that_runs_as_is_survives_the_rewrites(dtype, count):
    def copies(x):
        return (tf.cast(x, dtype),) * count

    def inner(x):
        return Function.own(copies, RANGE.element_spec, as_is=True).apply(RANGE.take(x), None)

    flat = flat_mapped(RANGE, inner)
    assert listed(flat.batch(9)) == listed(RANGE.flat_map(RANGE.take).map(copies).batch(9))


def one_of_each_step():
    Path("a.csv").write_text("1\n")
    experimental, pairs = tf.data.experimental, RANGE.batch(2)
    return [
        RANGE.apply(experimental.assert_cardinality(4)),
        RANGE.batch(2, num_parallel_calls=2)
        .rebatch(1)
        .unbatch()
        .unique()
        .take_while(lambda x: x < 3),
        RANGE.concatenate(RANGE).skip(1).take(5).shard(2, 0).repeat(2).prefetch(1).cache(),
        pairs.sparse_batch(2, [2])
        .map(tf.sparse.to_dense, 2)
        .ragged_batch(2)
        .with_options(tf.data.Options()),
        RANGE.choose_from_datasets([RANGE, RANGE], RANGE.take(2).repeat(3)).ignore_errors(),
        RANGE.filter(lambda x: x > 1),
        RANGE.flat_map(RANGE.take).interleave(RANGE.take, 2).interleave(RANGE.take, 2, 1, 2),
        RANGE.group_by_window(
            lambda x: x % 2, lambda _, each: each.padded_batch(2), 2
        ).padded_batch(2),
        RANGE.apply(experimental.map_and_batch(abs, 2)).scan(1, lambda n, x: (n + 1, x)),
        RANGE.zip(RANGE.random(1), RANGE.from_tensors(1), RANGE.from_tensor_slices([1, 2])),
        RANGE.shuffle(2, 0, False).window(2).flat_map(lambda each: each),
        RANGE.apply(experimental.shuffle_and_repeat(1, 2)),
        experimental.CsvDataset("a.csv", [0]),
        tf.data.TextLineDataset("a.csv", num_parallel_reads=2),
        tf.data.FixedLengthRecordDataset("a.csv", 1),
        tf.data.TFRecordDataset([]).concatenate(tf.compat.v1.data.Dataset.from_tensors("a")),
    ]


@pytest.mark.usefixtures("in_an_empty_folder")
def test_every_known_step_is_read_rightly():
    met = set()
    for dataset in one_of_each_step():
        ours = tfra.from_dataset(dataset)
        assert not foreign_steps(ours._plan) and listed(ours) == listed(dataset)
        found = [dataset]
        for each in found:
            met.update(kind.__name__ for kind in type(each).__mro__)
            wrapped = map(steps._WRAPPERS.get, (kind.__name__ for kind in type(each).__mro__))
            found += [getattr(each, name) for name in wrapped if name] + steps.inputs_of(each)
    assert met >= steps._STEPS.keys() | steps._WRAPPERS.keys()


def test_what_only_an_op_or_an_attribute_tells():
    assert steps.logs_errors(RANGE.ignore_errors(False).ignore_errors(True))
    assert not steps.logs_errors(RANGE.ignore_errors(True).ignore_errors(False))
    variant = tf.data.experimental.to_variant(RANGE.shuffle(2))
    assert "RangeDataset" in [definition.name for definition in steps.definitions_in(variant)]
    joined = RANGE.concatenate(other := RANGE.take(1))
    assert steps.inputs_of(joined.apply(lambda dataset: dataset)) == [RANGE, other]
    if "use_unbounded_threadpool" in inspect.signature(RANGE.map).parameters:
        waiting = RANGE.map(abs, 2, use_unbounded_threadpool=True)
        assert steps.step_of(waiting).arguments["attributes"] == {"use_unbounded_threadpool": True}


def test_tfra_is_found_behind_what_hides_it():
    ours = numbers(4).shuffle()
    hiding = [
        RANGE.zip(RANGE, ours).batch(2),
        RANGE.flat_map(lambda n: tf.cond(n > 0, ours.unique, ours.unique)),
    ]
    assert all(map(has_tfra_in_it, hiding)) and not has_tfra_in_it(RANGE.flat_map(lambda _: RANGE))


def test_seeds_that_were_not_given_can_be_told():
    tf.random.set_seed(3)
    try:
        function = Function.traced(
            lambda _: [tf.random.uniform([]) for _ in range(2)], RANGE.element_spec
        )
        assert functions.automatic_seeds(function.graph) == 2
        counts = [building.next_since_global_seed() for _ in range(2)]
        tf.random.set_seed(3)
        assert [*counts, building.next_since_global_seed()] == [(3, 0), (3, 1), (3, 0)]
    finally:
        tf.random.set_seed(None)
    assert not building.has_global_seed()


def test_what_a_function_has_captured_can_be_told():
    seeds, generator = keras.random.SeedGenerator(5), tf.random.Generator.from_seed(1)
    other = tf.Variable(2)

    def uses_all(x):
        return (
            seeds.next(),
            generator.normal([]),
            other + 0,
            tf.py_function(np.negative, [x], x.dtype),
        )

    function = Function.traced(uses_all, RANGE.element_spec)
    kinds = [
        (functions.is_keras_seed(x), functions.is_generator_state(x)) for x in function.captured
    ]
    assert kinds == [(True, False), (False, True), (False, False)]
    assert [plain(functions.variable_value(x)) for x in function.captured[::2]] == [[5, 0], 2]
    (call,) = (op for op in function.graph.get_operations() if "PyFunc" in op.type)
    assert "negative" in repr(inspect.getclosurevars(functions.python_function(call)))


@pytest.mark.parametrize(
    "wrap", [lambda make: make(), lambda make: RANGE.flat_map(lambda _: make())]
)
def test_no_element_overtakes_another(wrap):
    def late(n):
        time.sleep(0.02 * (3 - n))
        return n

    def one(n):
        return RANGE.take(1).map(lambda _: tf.numpy_function(late, [n], tf.int64))

    loose = wrap(lambda: RANGE.interleave(one, 4, 1, 4, deterministic=False))
    assert listed(tfra.from_dataset(loose).take(4)) == [0, 1, 2, 3]


def test_keras_rebatches_only_to_shard_among_processes():
    sources = (path.read_text() for path in Path(keras.__file__).parent.rglob("*.py"))
    callers = [each for each in sources if ".rebatch(" in each and "def test_" not in each]
    assert callers and all("compute_batch_size" in each for each in callers)


def test_debug_mode_runs_the_users_maps_eagerly():
    output = printed_by("""
        import numpy as np, tensorflow as tf, tfra
        tf.data.experimental.enable_debug_mode()
        eager = []
        def double(x):
            eager.append(tf.executing_eagerly())
            return 2 * x
        data = tfra.from_tensor_slices(np.arange(6)).map(double).shuffle(seed=0).batch(4)
        print(sorted(np.concatenate(list(data)).tolist()), sum(eager), len(data[1]))
    """)
    assert output.strip() == "[0, 2, 4, 6, 8, 10] 6 2"


def test_keras_steps_where_tfra_looks():
    passes, fits, seen = [], [], []

    with tfra.MirroredStrategy(["CPU:0"]).scope():
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    callback = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: fits.append(keras_private.Fit(lambda: passes.append(1))),
        on_epoch_end=lambda epoch, logs: seen.append(fits[0].steps_into_pass(between_epochs=True)),
    )
    data = tf.data.Dataset.from_tensors((np.ones((2, 1)), np.ones(2))).repeat(4)
    model.fit(data, epochs=3, steps_per_epoch=2, callbacks=[callback], shuffle=False, verbose=0)
    assert (seen, len(passes), callback in fits[0].callbacks) == ([2, 0, 2], 2, True)


def test_keras_peek_costs_no_epoch():
    with tfra.MirroredStrategy(["CPU:0"]).scope():
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    data = numbers(8).shuffle(seed=0).batch(4).map(lambda x: (x[:, None], x))
    model.fit(data, shuffle=False, verbose=0)
    assert listed(data) == listed(data.at_epoch(1)) != listed(data.at_epoch(2))


def test_an_eager_model_can_be_built_without_a_step():
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("adam", "mse", run_eagerly=True)
    keras_private.build_symbolically(model, (tf.ones([2, 3]), tf.ones([2])))
    assert model.built and model.optimizer.built and model.optimizer.iterations == 0
