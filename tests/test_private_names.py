"""The private names of TensorFlow and Keras that tfra leans on still mean what they did."""

import collections
import re
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from forking import printed_by
from support import listed, numbers

import tfra
from tfra.compat import building, inspecting
from tfra.compat import keras as keras_private
from tfra.compat.iterating import iterate

RANGE = tf.data.Dataset.range(4)


def test_no_other_file_imports_their_insides():
    pattern = re.compile(r"tensorflow\.python|keras\.src|__internal__|h5py\._")
    files = Path(tfra.__file__).parent.rglob("*.py")
    users = {"/".join(path.parts[-2:]) for path in files if pattern.search(path.read_text())}
    assert users == {"tf_private/building.py", "tf_private/iterating.py", "hdf5/h5py_private.py"}


def test_unconverted_functions_are_left_to_python():
    def branching(x):
        return 1 if x > 0 else 0

    assert tf.function(lambda x: branching(x))(tf.constant(2)) == 1
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
        tf.function(building.no_autograph(lambda x: 1 if x > 0 else 0))(tf.constant(2))


def test_a_local_variable_is_not_mirrored():
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        assert not isinstance(building.local_variable([3]), tf.distribute.DistributedValues)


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
    quick, stock = iterate(data), iter(data)
    assert isinstance(quick, tf.data.Iterator)
    for step in (next, tf.function(lambda each: next(each)), next, lambda each: each.get_next()):
        assert repr(step(quick)) == repr(step(stock))
    assert list(quick) == []


def test_a_traced_map_knows_what_it_does():
    def traced(function):
        return building.Function(function, RANGE.element_spec)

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
        return building.Function(copies, RANGE.element_spec, as_is=True).apply(RANGE.take(x), None)

    flat = building.Function(inner, RANGE.element_spec, as_is=True).apply_flat(RANGE)
    assert listed(flat.batch(9)) == listed(RANGE.flat_map(RANGE.take).map(copies).batch(9))


def test_what_a_stock_dataset_does_can_be_told():
    ours = numbers(4)
    assert any(each is ours for each in inspecting.upstream(ours.window(2).batch(2)))
    tf.random.set_seed(None)
    assert not building.has_global_seed()
    assert [inspecting.stock_seeds(d) for d in (RANGE, RANGE.shuffle(2))] == [None, (0, 0)]
    assert inspecting.stock_seeds(RANGE.shuffle(2, seed=5))[1] == 5
    assert inspecting.may_give_up_order(RANGE.map(tf.identity, 2, deterministic=False))
    assert [inspecting.is_cache(d) for d in (RANGE, RANGE.cache())] == [False, True]
    assert not inspecting.may_give_up_order(RANGE.map(tf.identity, 2))
    assert inspecting.pads_with_other_than_zero(RANGE.padded_batch(2, [], np.int64(1)))
    assert not inspecting.pads_with_other_than_zero(RANGE.padded_batch(2))
    assert all(map(inspecting.reorders_or_shards, [RANGE.shuffle(2), RANGE.shard(2, 0)]))


def anywhere(holds, dataset):
    return any(map(holds, inspecting.upstream(dataset)))


def inside_a_function(make):
    return RANGE.flat_map(lambda n: tf.cond(n > 0, make, make))


def test_tfra_is_found_behind_what_hides_it():
    ours = numbers(4).shuffle()
    hiding = [ours, ours.ignore_errors(), inside_a_function(lambda: ours.unique()).batch(2)]
    assert [inspecting.plans_in(each) for each in hiding] == [[ours._plan]] * 3
    assert len(inspecting.plans_in(RANGE.interleave(lambda _: ours.take(2)))) == 1
    assert inspecting.plans_in(inside_a_function(lambda: RANGE)) == []
    ordinary = ours.unique().shuffle(2, seed=0)
    assert inspecting.plans_in(inside_a_function(lambda: ordinary)) == [ours._plan]
    assert anywhere(inspecting.reshuffles, inside_a_function(lambda: ordinary))
    unmarked = tf.data.Dataset.zip(RANGE, ours).batch(2)
    assert inspecting.plans_in(inside_a_function(lambda: unmarked)) == [ours._plan]


def test_kinds_of_step_are_told_apart():
    steps = {
        inspecting.is_repeat: [RANGE.repeat()],
        inspecting.is_take: [RANGE.take(1)],
        inspecting.reshuffles: [RANGE.shuffle(2), RANGE.random(1, rerandomize_each_iteration=True)],
        inspecting.opens_inputs_late: [
            RANGE.repeat(2),
            RANGE.concatenate(RANGE),
            RANGE.sample_from_datasets([RANGE, RANGE]),
            RANGE.flat_map(lambda _: RANGE),
        ],
    }
    neither = RANGE.map(abs).shuffle(2, reshuffle_each_iteration=False)
    for holds, examples in steps.items():
        assert all(map(holds, examples)) and not anywhere(holds, neither)


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_steps_that_pick_with_no_seed_are_found(seed):
    tf.random.set_seed(None)
    picking = [
        RANGE.shuffle(2, seed),
        inside_a_function(lambda: RANGE.shuffle(2, seed)),
        RANGE.filter(lambda _: tf.random.uniform([], seed=seed) < 0.5),
        tf.data.Dataset.sample_from_datasets([RANGE, RANGE], seed=seed),
    ]
    assert [anywhere(inspecting.picks_without_a_seed, each) for each in picking] == [
        seed is None
    ] * 4
    noisy = RANGE.map(lambda _: tf.random.uniform([], seed=seed))
    assert not inspecting.picks_without_a_seed(noisy)
    assert [inspecting.may_draw(each) for each in (noisy, RANGE.map(abs))] == [True, False]


@pytest.mark.parametrize(
    "wrap", [lambda make: make(), lambda make: RANGE.flat_map(lambda _: make())]
)
def test_overtaking_is_found_and_stopped(wrap):
    def late(n):
        time.sleep(0.02 * (3 - n))
        return n

    def one(n):
        return RANGE.take(1).map(lambda _: tf.numpy_function(late, [n], tf.int64))

    loose = wrap(lambda: RANGE.interleave(one, 4, 1, 4, deterministic=False))
    assert inspecting.may_give_up_order(loose) and not inspecting.gives_up_order_deep_down(loose)
    deep = inside_a_function(lambda: RANGE.map(abs, 2, deterministic=False))
    assert inspecting.gives_up_order_deep_down(deep)
    assert listed(inspecting.made_deterministic(loose).take(4)) == [0, 1, 2, 3]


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


def test_keras_peeks_and_steps_where_tfra_looks():
    passes, fits, seen, peeks = [], [], [], []

    with tfra.MirroredStrategy(["CPU:0"]).scope():
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", lambda y, guess: peeks.append(keras_private.is_peeking()) or guess)
    callback = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: fits.append(keras_private.Fit(lambda: passes.append(1))),
        on_epoch_end=lambda epoch, logs: seen.append(fits[0].steps_into_pass(between_epochs=True)),
    )
    data = tf.data.Dataset.from_tensors((np.ones((2, 1)), np.ones(2))).repeat(4)
    model.fit(data, epochs=3, steps_per_epoch=2, callbacks=[callback], shuffle=False, verbose=0)
    assert (seen, len(passes), callback in fits[0].callbacks) == ([2, 0, 2], 2, True)
    assert (peeks[0], peeks[-1]) == (True, False)


def test_an_eager_model_can_be_built_without_a_step():
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("adam", "mse", run_eagerly=True)
    keras_private.build_symbolically(model, (tf.ones([2, 3]), tf.ones([2])))
    assert model.built and model.optimizer.built and model.optimizer.iterations == 0
