"""Random numbers in a map."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import listed, numbers, plain

import tfra
from tfra.execute.seeding import draws_with_state

COUNT = 600


@pytest.fixture(params=[None, 0], ids=["no seed", "global seed"])
def global_seed(request):
    tf.random.set_seed(request.param)
    yield request.param


def uniform(**options):
    return tf.random.uniform([], **options)


def everywhere():
    """A function that gives uniform numbers from every kind of control flow and call."""
    called, generator = tf.function(uniform), tf.random.Generator.from_seed(1)
    layers = keras.random.SeedGenerator()

    def of_keras():
        return keras.random.uniform((), seed=layers)

    def in_loops(draw):
        return tf.reshape(
            tf.map_fn(lambda _: tf.map_fn(lambda _: draw(), tf.zeros(2)), np.zeros(2, "f4")), [4]
        )

    def in_a_dataset(draw):
        pairs = tf.data.Dataset.range(2).flat_map(
            lambda _: tf.data.Dataset.range(2).map(lambda _: draw())
        )
        return pairs.filter(lambda _: draw() < 2).batch(4, True).get_single_element()

    def draws(x):
        single = [
            uniform(),
            uniform(),
            called(),
            called(),
            generator.uniform([]),
            generator.uniform([]),
        ]
        single += [
            of_keras(),
            tf.cond(x % 2 == 0, of_keras, of_keras),
            of_keras(),
            uniform(seed=77),
        ]
        single += [
            tf.cond(x % 2 == 0, uniform, called),
            tf.switch_case(tf.cast(x % 3, tf.int32), [uniform] * 3),
        ]
        return tf.concat([single, in_loops(uniform), in_loops(of_keras), in_a_dataset(called)], 0)

    return draws


@pytest.mark.parametrize("before", [lambda d: d, lambda d: d.filter(lambda _: True)])
@pytest.mark.slow
def test_all_draws_are_independent_and_repeatable(global_seed, before):
    data = before(numbers(COUNT)).map(everywhere())
    first, second = (np.array(listed(data)) for _ in range(2))
    assert listed(data.at_epoch(1).skip(590)) == second[590:].tolist()
    columns = np.concatenate([first[:-1], second[:-1], first[1:]], axis=1)
    assert np.allclose(columns.mean(axis=0), 0.5, atol=0.06)
    assert np.allclose(columns.var(axis=0), 1 / 12, atol=0.016)
    correlations = np.corrcoef(columns.T) - np.eye(columns.shape[1])
    assert abs(correlations).max() < 0.21  # five standard deviations


IMAGE = np.arange(6 * 6 * 3, dtype="f4").reshape(6, 6, 3) / 108
OPS = {
    "normal": lambda: tf.random.normal([2], 3.0),
    "integers": lambda: tf.random.uniform([2], 0, 9, tf.int32),
    "truncated": lambda: tf.random.truncated_normal([2]),
    "gamma": lambda: tf.random.gamma([1], [1.0, 5.0]),
    "poisson": lambda: tf.random.poisson([1], [1.0, 5.0]),
    "categorical": lambda: tf.random.categorical([[0.0, 1.0, 2.0]], 2),
    "shuffle": lambda: tf.random.shuffle([1, 2, 9]),
    "bounded": lambda: tf.raw_ops.ParameterizedTruncatedNormal(
        shape=[2, 3], means=[0.0, 5.0], stdevs=1.0, minvals=-1.0, maxvals=[1.0, 9.0]
    ),
    "crop": lambda: tf.image.random_crop(IMAGE, [1, 1, 3]),
    "colours": lambda: tf.image.random_hue(tf.image.random_contrast(IMAGE, 0.5, 1), 0.2)[0, 0],
    "box": lambda: tf.concat(
        tf.image.sample_distorted_bounding_box([99, 99, 3], [[[0, 0, 1.0, 1]]])[:2], 0
    ),
    "dropout": lambda: tf.nn.dropout(tf.ones(3), 0.3),
    "inner shuffle": lambda: (
        tf.data.Dataset.range(4).shuffle(4).batch(4, True).get_single_element()
    ),
}


@pytest.mark.parametrize("draw", OPS.values(), ids=OPS)
def test_each_op_keeps_its_distribution(draw):
    tf.random.set_seed(None)  # With a global seed, tf.data repeats an inner shuffle.
    data, stock = (
        each.range(COUNT).map(lambda _: draw()) for each in (tfra.Dataset, tf.data.Dataset)
    )
    assert data.element_spec == stock.element_spec and not draws_with_state(data._plan.function)
    ours, theirs = np.array(listed(data)), np.array(listed(stock))
    assert plain(data[7]) == ours[7].tolist()
    spread = theirs.std(axis=0) + 1e-9
    assert (abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 0.3 * spread).all()
    assert np.allclose(ours.std(axis=0), spread, rtol=0.3, atol=1e-6)


def flips():
    return [keras.layers.RandomFlip("horizontal", seed=3) for _ in range(2)]


class Both(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = flips()

    def call(self, pair, training=True):
        return {"x": self.first(pair["x"]), "y": self.second(pair["y"])}


def by_ops(pair):
    return {name: tf.image.random_flip_left_right(each, seed=3) for name, each in pair.items()}


def in_two_maps(data):
    sides = zip("xy", flips(), strict=True)
    return tfra.zip({k: data.map(lambda pair, k=k, flip=flip: flip(pair[k])) for k, flip in sides})


@pytest.mark.parametrize(
    "augment",
    [
        lambda d: d.map(by_ops, num_parallel_calls=4),
        lambda d: d.map(Both(), num_parallel_calls=4),
        lambda d: d.batch(8).map(Both()).unbatch(),
        lambda d: d.random_map(Both()),
        lambda d: d.random_map(lambda pair, _, both=Both(): both(pair)),  # noqa: B008
        lambda d: d.random_map(lambda pair, _: by_ops(pair)),
        in_two_maps,
    ],
)
def test_an_image_and_its_mask_stay_together(augment):
    images = np.repeat(IMAGE[None, :1, :2], 200, axis=0)
    pairs = listed(augment(tfra.from_tensor_slices({"x": images, "y": images})))
    assert all(each["x"] == each["y"] for each in pairs)
    assert 60 < sum(each["x"] == images[0].tolist() for each in pairs) < 140


def test_two_uses_of_one_map_or_layer_differ(global_seed):
    layer, zeros = (
        keras.layers.GaussianNoise(1.0, seed=1),
        tfra.from_tensor_slices(np.zeros(50, "f4")),
    )
    noisy = zeros.map(lambda _: uniform())
    by_layer = [zeros.map(lambda x: layer(x, training=True)) for _ in range(2)]
    for data in (
        tfra.zip(noisy, noisy),
        tfra.zip(*by_layer),
        noisy.concatenate(noisy),
        noisy.select([0] * 100),
        noisy.concatenate(zeros.map(lambda _: uniform())),
    ):
        assert len(set(np.ravel(listed(data)))) >= 98  # Two floats may be equal by chance.
    assert len(set(listed(noisy.balance(np.arange(50) > 0)))) == 50


def test_a_global_seed_repeats_the_draws_and_they_move_no_order():
    def made(function):
        keras.utils.set_random_seed(5)
        data = numbers(20).map(function).shuffle().shuffle(seed=1)
        return [listed(data), listed(data)]

    first, second = (made(lambda x: (x, uniform())) for _ in range(2))
    assert first == second and sorted(first[0]) != sorted(first[1])
    assert [[x for x, _ in each] for each in first] == made(lambda x: x)


@pytest.mark.parametrize(
    "make",
    [
        lambda d: d.filter(lambda _: uniform() < 0.5),
        lambda d: d.flat_map(lambda x: tf.data.Dataset.range(3).map(lambda _: uniform())),
        lambda d: d.interleave(lambda _: tf.data.Dataset.range(9).shuffle(9), 2),
        lambda d: d.take(3).flat_map(lambda _, shuffled=numbers(9).shuffle(): shuffled),  # noqa: B008
        lambda d: d.batch(3).rebatch(3).unbatch().shuffle(10),
        lambda d: d.shuffle().filter(lambda x: x > 5).repeat().take(99),
        lambda d: d.shuffle().map(tf.range).bucket_by_sequence_length(tf.size, [9], [2, 3]),
        lambda d: d.sample_from_datasets([d, d.skip(9)], stop_on_empty_dataset=True),
        lambda d: d.rejection_resample(lambda x: x % 2, [0.2, 0.8], [0.5, 0.5]),
    ],
)
def test_a_pass_over_a_stream_depends_on_its_epoch_alone(make):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This `shuffle` mixes only")
        data = make(numbers(40))
    first, second = listed(data), listed(data)
    assert first != second
    assert listed(data.at_epoch(1).skip(2)) == second[2:]
    assert listed(data.from_epoch(0)) == first


def test_a_dataset_that_a_function_repeats_draws_anew_unless_it_is_cached():
    def repeated(between):
        def draws(_):
            once = between(tf.data.Dataset.range(2).map(lambda _: uniform()))
            return once.repeat(2).batch(4).get_single_element()

        return {len(set(four)) for four in listed(numbers(3).map(draws))}

    assert repeated(lambda d: d) == {4}
    assert repeated(lambda d: d.cache()) == {2}


def test_its_seeded_draws_depend_on_the_element_and_the_epoch_alone():
    def draws(_):
        once = tf.data.Dataset.range(2).map(lambda _: uniform(seed=1))
        return once.repeat(2).batch(4).get_single_element()

    data = numbers(50).map(draws)
    first, second = listed(data), listed(data)
    assert len(set(np.ravel([first, second]))) == 400
    assert listed(numbers(50).map(draws).at_epoch(1).skip(40)) == second[40:]
    assert plain(data[17]) == first[17]


def test_the_rows_of_a_batch_share_the_draw_of_a_map_after_it():
    draws = listed(
        numbers(12).batch(4).map(lambda x: tf.cast(x, "float32") * 0 + uniform()).unbatch()
    )
    assert [len(set(draws[at : at + 4])) for at in (0, 4, 8)] == [1, 1, 1]
    assert len(set(draws)) == 3


def test_a_function_that_opens_a_shuffled_dataset_gets_a_new_order_each_time():
    inner = numbers(30).shuffle(seed=0)
    data = numbers(3).flat_map(lambda _: inner.batch(30))
    orders = listed(data) + listed(data)
    assert len({tuple(order) for order in orders}) == 6


def test_an_endless_repeat_of_nothing_ends():
    assert listed(numbers(9).shuffle().filter(lambda x: x > 9).repeat()) == []
    once = iter(range(5))
    generated = tfra.Dataset.from_generator(lambda: once, tf.int64, [])
    assert len(listed(generated.map(lambda _: uniform()).repeat())) == 5
