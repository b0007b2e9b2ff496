"""The private names of TensorFlow and Keras that tfra leans on still mean what they did."""

import collections
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import listed, numbers

import tfra
from tfra import tf_private
from tfra.training import keras_private

RANGE = tf.data.Dataset.range(4)


def test_no_other_file_imports_their_insides():
    pattern = re.compile(r"tensorflow\.python|keras\.src|__internal__|h5py\._")
    files = Path(tfra.__file__).parent.rglob("*.py")
    users = {path.name for path in files if pattern.search(path.read_text())}
    assert users == {"tf_private.py", "h5py_private.py"}


def test_unconverted_functions_are_left_to_python():
    def branching(x):
        return 1 if x > 0 else 0

    assert tf.function(lambda x: branching(x))(tf.constant(2)) == 1
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
        tf.function(tf_private.unconverted(lambda x: 1 if x > 0 else 0))(tf.constant(2))


def test_a_local_variable_is_not_mirrored():
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        assert not isinstance(tf_private.local_variable(3), tf.distribute.DistributedValues)


def test_specs_and_elements():
    spec = {"x": tf.TensorSpec([2], tf.int32)}
    assert tf_private.batched_spec(spec, 3) == {"x": tf.TensorSpec([3, 2], tf.int32)}
    assert tf_private.unbatched_spec(spec) == {"x": tf.TensorSpec([], tf.int32)}
    assert tf_private.as_element({"x": [1, 2]})[1] == spec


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
    quick, stock = tf_private.iterate(data), iter(data)
    assert isinstance(quick, tf.data.Iterator)
    for step in (next, tf.function(lambda each: next(each)), next, lambda each: each.get_next()):
        assert repr(step(quick)) == repr(step(stock))
    assert list(quick) == []


def test_a_traced_map_knows_what_it_does():
    def traced(function):
        return tf_private.TracedMap(function, RANGE.element_spec)

    variable = tf.Variable(1, dtype=tf.int64)
    plain = traced(lambda x: x + 1)
    branching = traced(lambda x: x if x > 1 else -x)
    assert listed(plain.apply(RANGE, 2, inline=True)) == [1, 2, 3, 4]
    assert plain.is_stateless and plain.can_run_inline and branching.is_stateless
    assert not traced(lambda x: tf.random.uniform([])).is_stateless
    assert not (branching.can_run_inline or traced(lambda x: x + variable).can_run_inline)


def test_what_a_stock_dataset_does_can_be_told():
    ours = numbers(4)
    assert any(each is ours for each in tf_private.upstream(ours.enumerate().batch(2)))
    tf.random.set_seed(None)
    assert not tf_private.has_global_seed()
    assert [tf_private.stock_seeds(d) for d in (RANGE, RANGE.shuffle(2))] == [None, (0, 0)]
    assert tf_private.stock_seeds(RANGE.shuffle(2, seed=5))[1] == 5
    assert tf_private.gives_up_order(RANGE.map(tf.identity, 2, deterministic=False))
    assert [tf_private.is_cache(d) for d in (RANGE, RANGE.cache())] == [False, True]
    assert not tf_private.gives_up_order(RANGE.map(tf.identity, 2))
    assert tf_private.pads_with_other_than_zero(RANGE.padded_batch(2, [], np.int64(1)))
    assert not tf_private.pads_with_other_than_zero(RANGE.padded_batch(2))
    assert all(map(tf_private.reorders_or_shards, [RANGE.shuffle(2), RANGE.shard(2, 0)]))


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
