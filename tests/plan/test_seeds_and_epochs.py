"""Keys and epochs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from forking import printed_by
from support import listed, numbers, plain

import tfra


def epochs_of(dataset, count):
    return [listed(dataset.at_epoch(k)) for k in range(count)]


@pytest.fixture
def global_seed():
    yield keras.utils.set_random_seed


def through_a_stock_strategy(dataset):
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    return np.concatenate(list(strategy.experimental_distribute_dataset(dataset.batch(6)))).tolist()


@pytest.mark.parametrize(
    "read",
    [
        listed,
        lambda d: listed(d.filter(lambda x: x >= 0)),
        lambda d: [x for x, _ in listed(tf.data.Dataset.zip((d, tf.data.Dataset.counter())))],
        lambda d: [int(x) for x in d.map(lambda x: x).prefetch(1).as_numpy_iterator()],
        lambda d: plain(tf.function(lambda e: e.batch(30).get_single_element())(d)),
        through_a_stock_strategy,
    ],
)
def test_each_pass_takes_the_next_epoch(read):
    shuffled = numbers(30).shuffle(seed=3)
    orders = [read(shuffled) for _ in range(3)]
    assert orders == epochs_of(shuffled, 3)
    assert len(set(map(tuple, orders))) == 3


def test_only_a_first_element_takes_an_epoch():
    shuffled = numbers(30).shuffle(seed=3)
    first, second, third = epochs_of(shuffled, 3)
    unused, late = iter(shuffled.prefetch(4)), iter(shuffled)
    assert plain(shuffled[:]) == first
    assert int(next(iter(shuffled))) == first[0]
    assert listed(late) == second
    assert plain(shuffled[:]) == first
    assert listed(unused) == third


def test_repeat_walks_through_the_epochs():
    shuffled = numbers(9).shuffle(seed=3)
    orders = epochs_of(shuffled, 5)
    assert listed(shuffled.repeat(2)) == orders[0] + orders[1]
    assert listed(shuffled) == orders[2]
    assert listed(shuffled.repeat().take(18)) == orders[3] + orders[4]


def test_a_shuffle_after_an_endless_repeat_permutes_each_repetition():
    data = numbers(20).repeat().map(lambda x: x + 1).shuffle(1000, seed=0)
    laps = listed(data.batch(20).take(3))
    assert [sorted(lap) for lap in laps] == [list(range(1, 21))] * 3
    assert laps[0] != laps[1] != laps[2]


def test_epochs_are_counted_on_any_device():
    output = printed_by("""
        import tensorflow as tf, tfra

        (cpu,) = tf.config.list_physical_devices("CPU")
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        data = tfra.Dataset.range(9).shuffle(seed=0)
        with tf.device("CPU:1"):
            passes = [list(data), list(data.batch(2).rebatch(2).unbatch())]
            passes.append(tf.function(lambda: next(iter(data.batch(9))))())
        print([[int(x) for x in each] for each in passes])
    """)
    data = tfra.Dataset.range(9).shuffle(seed=0)
    assert output.strip() == str([listed(data.at_epoch(epoch)) for epoch in range(3)])


def test_one_order_can_be_kept():
    fixed = numbers(30).shuffle(2, reshuffle_each_iteration=False)
    assert listed(fixed) == listed(fixed) != list(range(30))


def test_two_shuffles_with_one_seed_differ():
    once = listed(numbers(50).shuffle(seed=1))
    assert listed(numbers(50).shuffle(seed=1).shuffle(seed=1)) != [once[i] for i in once]


def test_no_seed_is_fresh_unless_a_global_one_is_set(global_seed):
    def two_orders():
        return [listed(numbers(50).shuffle()) for _ in range(2)]

    assert two_orders() != two_orders()
    global_seed(7)
    first = two_orders()
    global_seed(7)
    assert two_orders() == first
    assert first[0] != first[1]


@pytest.mark.parametrize(
    "unseeded",
    [
        lambda d: d.shuffle().batch(2),
        lambda d: d.balance(np.arange(8) % 2),
        lambda d: tfra.mix([d, d], [1, 1]),
        lambda d: d.split([0.5, 0.5], seed=None)[0],
        lambda d: d.filter(lambda x: x > 0).shuffle(3),
        lambda d: d.shuffle(seed=0).batch(2).rebatch(2).unbatch().shuffle(3),
        lambda d: d.filter(lambda _: tf.random.uniform([]) < 2),
    ],
)
def test_shards_of_an_unseeded_order_are_refused(unseeded):
    with pytest.raises(ValueError, match="a seed"):
        unseeded(numbers(8)).shard(2, 0)
    assert len(listed(unseeded(numbers(8)).shard(1, 0))) == len(listed(unseeded(numbers(8))))


@pytest.mark.parametrize(
    "address",
    [lambda d: d.select([0]), lambda d: d.split([0.5, 0.5])[0], lambda d: d.balance([0, 1, 0, 1])],
)
def test_positions_need_a_fixed_order(address):
    with pytest.raises(ValueError, match="before `shuffle`"):
        address(numbers(4).shuffle(seed=0))
    assert set(listed(address(numbers(4).shuffle(seed=0).at_epoch(0)))) <= {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda s: s.take(80), lambda s: s.skip(80)),
        (lambda s: s.skip(count=np.int64(20)), lambda s: s.take(tf.constant(20))),
        (lambda s: s.take(np.ceil(69.5)), lambda s: s.skip(85)),
        (lambda s: s.map(abs).batch(10).take(8), lambda s: s.prefetch(1).skip(80)),
        (lambda s: s.skip(70).take(15), lambda s: s.skip(85)),
        (
            lambda s: s.filter(lambda x: x > 0).take(80),
            lambda s: s.filter(lambda x: x > 0).skip(80),
        ),
        (
            lambda s: s.batch(2).rebatch(2).unbatch().batch(5).take(4),
            lambda s: s.batch(2).unbatch().skip(20),
        ),
        (lambda s: tfra.zip(s, s).take(80), lambda s: s.skip(80)),
    ],
)
def test_two_parts_of_a_reshuffling_dataset_are_refused(first, second):
    shuffled = numbers(100).shuffle(10)
    part = first(shuffled)
    with pytest.raises(ValueError, match=r"data.split\("):
        second(shuffled)
    assert listed(part)


def test_the_cures_for_that_work():
    shuffled = numbers(100).shuffle(seed=0)
    train, val = (each.shuffle() for each in numbers(100).split([0.8, 0.2]))
    for parts in ((train, val), (shuffled.at_epoch(0).take(80), shuffled.at_epoch(0).skip(80))):
        seen = [{x for _ in range(3) for x in listed(part)} for part in parts]
        assert list(map(len, seen)) == [80, 20] and seen[0].isdisjoint(seen[1])


def test_a_look_and_a_resumed_loop_are_no_split():
    batches = numbers(100).shuffle(seed=0).batch(5)
    assert len(listed(batches.take(1))) + len(listed(batches.take(3))) == 4
    second = listed(batches.skip(1).take(1))
    assert len(second) + len(batches.skip(7)) == 14
    parts = batches.repeat().take(20), batches.repeat().skip(20).take(20)
    assert len(parts[0]) == len(parts[1])


def test_a_buffer_of_one_keeps_the_order():
    assert listed(numbers(30).shuffle(1)) == list(range(30))
    assert listed(numbers(30).filter(lambda x: x > 1).shuffle(1)) == list(range(2, 30))


def unchanged(x, _):
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda x, y: (x.random_map(unchanged).shuffle(40, seed=1), y.shuffle(40, seed=1)),
        lambda x, y: (x.block_shuffle(2, 4, seed=1), y.block_shuffle(5, 4, seed=1)),
        lambda x, y: (x.block_shuffle(seed=1), y.shuffle(seed=1)),
        lambda x, y: (x.shuffle(), y.shuffle()),
        lambda x, y: (x.shuffle(seed=0), y),
        lambda x, y: (x.split([0.5, 0.5])[0], y.take(20)),
        lambda x, y: (x.split([0.5, 0.5])[0], y.split([0.5, 0.5], stratify=np.arange(40) % 2)[0]),
        lambda x, y: (x.balance(np.arange(40) % 2, seed=0), y),
    ],
)
@pytest.mark.parametrize("zipped", [tfra.zip, tfra.Dataset.zip])
def test_inputs_of_zip_that_would_not_pair_are_refused(make, zipped):
    with pytest.raises(ValueError, match="Call `zip` first"):
        zipped(*make(numbers(40), numbers(40)))


def test_equal_seeds_pair_even_after_a_look_at_one_side():
    x, y = numbers(40).map(lambda n: n + tf.random.uniform([], 0, 1, tf.int64)), numbers(40)
    x, y = x.shuffle(seed=1), y.shuffle(seed=1)
    next(iter(y))
    for _ in range(2):
        assert all(a == b for a, b in listed(tfra.zip(x, y)))
    unrelated = tfra.zip(numbers(40).shuffle(seed=0), numbers(40).shuffle(seed=1))
    assert sum(a == b for a, b in listed(unrelated)) < 5
    numbered = tfra.Dataset.zip((tfra.Dataset.range(99), y))
    assert [number for number, _ in listed(numbered)] == list(range(40))
