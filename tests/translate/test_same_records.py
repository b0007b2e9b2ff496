"""`from_dataset` keeps tf.data's records and pairs, whatever comes after a random step."""

import collections
import gc
import warnings
import weakref
from pathlib import Path

import keras
import numpy as np
import pipelines
import pytest
import tensorflow as tf
from pipelines import number
from support import listed, numbers, plain, run_python, write_h5

import tfra
from tfra.compat.orders import seeds_of_use

pytestmark = [
    pytest.mark.usefixtures("in_an_empty_folder"),
    pytest.mark.filterwarnings("error::UserWarning"),
]

Dataset = tf.data.Dataset
experimental = tf.data.experimental


@pytest.fixture
def files():
    return pipelines.write_files(Path(), [100] * 10)


def same_records(make):
    """`make` is called for each side, since a pass moves tf.data's seeds on."""
    ours = tfra.from_dataset(make())
    assert sorted(map(repr, listed(ours))) == sorted(map(repr, listed(make()))) != []
    return ours


def small():
    return Dataset.range(1000).shuffle(10, seed=1)


def first_800(numbered):
    return numbered.filter(lambda position, _: position < 800)


def test_the_seeds_of_a_use_are_those_of_tf_datas_generator():
    generator = listed(Dataset.random(seed=7).take(10))
    seeds = tuple(tf.compat.v1.get_seed(7))
    assert [x for use in range(5) for x in seeds_of_use(seeds, use)] == generator


# Steps that depend on order

AFTER_A_SHUFFLE = {
    "take of sorted classes": lambda: (
        Dataset.from_tensor_slices(np.arange(12_000) // 1200).shuffle(10_000, seed=1).take(1000)
    ),
    "take_while": lambda: small().take_while(lambda x: x < 800),
    "scan": lambda: first_800(small().scan(0, lambda n, x: (n + 1, (n, x)))),
    "enumerate and cache": lambda: first_800(small().enumerate().cache()),
    "enumerate and shuffle": lambda: first_800(small().enumerate().shuffle(5, seed=2)),
    "enumerate and unbatch": lambda: first_800(small().enumerate().batch(7).rebatch(7).unbatch()),
    "repeat": lambda: small().repeat().take(800),
    "repeat with several ways": lambda: Dataset.zip(s := small(), s.map(abs)).repeat().take(2500),
    "windows": lambda: (
        Dataset.range(800).shuffle(3, seed=1).window(8, 1, 1, True).flat_map(lambda w: w.batch(8))
    ),
    "all in the buffer": lambda: Dataset.range(99).shuffle(-2, seed=1).take(9),
    "more than a block": lambda: Dataset.range(10**5).shuffle(99, seed=1).skip(10**5 - 9),
}


@pytest.mark.parametrize("make", AFTER_A_SHUFFLE.values(), ids=AFTER_A_SHUFFLE)
def test_a_step_that_depends_on_order_gets_tf_datas(make):
    same_records(make)


def test_so_does_a_cut_of_shuffled_files(files):
    def make():
        names = Dataset.from_tensor_slices(files["lines"]).shuffle(2, seed=3)
        return names.flat_map(tf.data.TextLineDataset).take(800)

    assert len(same_records(make)) == 800


def test_a_buffer_that_stays_has_tf_datas_order_in_later_epochs_too():
    stock, ours = small().enumerate(), tfra.from_dataset(small().enumerate())
    epochs = [listed(stock) for _ in range(3)]
    assert [listed(ours) for _ in range(3)] == epochs
    assert plain(ours.at_epoch(2)[700]) == epochs[2][700] and len(ours) == 1000


def test_an_endless_buffer_can_be_read_backwards(monkeypatch):
    monkeypatch.setattr("tfra.compat.orders._MOST_KEPT", 1 << 15)

    def make():
        return Dataset.range(999).repeat().shuffle(50, seed=1).enumerate()

    ours, expected = tfra.from_dataset(make()), listed(make().batch(10**5).take(1))[0][1]
    assert [plain(ours[at])[1] for at in (99_999, 5, 50_000)] == [
        expected[at] for at in (99_999, 5, 50_000)
    ]


@pytest.mark.parametrize("seed", [None, 1])
def test_one_cut_has_other_records_in_each_epoch(seed):
    ours = tfra.from_dataset(Dataset.range(1000).shuffle(900, seed).take(100))
    assert 830 < len({x for _ in range(20) for x in listed(ours)}) < 910


def test_two_cuts_with_no_seed_are_unrelated():
    first, second = (
        listed(tfra.from_dataset(Dataset.range(999).shuffle(999).take(30))) for _ in "ab"
    )
    assert len({*first} & {*second}) < 10


@pytest.mark.parametrize(
    "repeated",
    [
        lambda d: d.repeat(10),
        lambda d: d.repeat(5).map(abs).repeat(2).filter(lambda x: x >= 0),
        lambda d: d.filter(lambda x: x >= 0).repeat(2).repeat(),
    ],
)
def test_a_shuffle_permutes_one_repetition_at_a_time(repeated):
    records = listed(tfra.from_dataset(repeated(Dataset.range(1000)).shuffle(100)).take(2000))
    assert sorted(records[:1000]) == sorted(records[1000:]) == list(range(1000))
    assert records[:1000] != records[1000:]


def test_it_does_so_for_files_that_repeat_too(files):
    names = Dataset.from_tensor_slices(files["records"]).repeat(3)
    stock = names.interleave(tf.data.TFRecordDataset, 4).map(number).shuffle(9)
    assert sorted(plain(tfra.from_dataset(stock)[:1000])) == list(range(1000))


# Pairs


def sides(between=lambda d: d):
    images = between(Dataset.range(-1, 100).filter(lambda x: x >= 0).shuffle(20, seed=1))
    masks, labels = (Dataset.range(100).shuffle(20, seed=1) for _ in range(2))
    return Dataset.zip(Dataset.zip(images, masks), labels)


def test_equal_seeds_pair_through_a_filter():
    ours = same_records(sides)
    assert all(x == mask == label for _ in range(2) for (x, mask), label in listed(ours))


def test_they_pair_through_an_unknown_step_and_a_look_at_the_data():
    unknown = experimental.copy_to_device("/cpu:0")
    with pytest.warns(UserWarning, match="cannot see into `zip`"):
        ours = tfra.from_dataset(sides(lambda d: d.apply(unknown)))
    listed(ours.at_epoch(0).take(1))
    assert all(x == mask == label for _ in range(2) for (x, mask), label in listed(ours))


def test_batches_with_equal_seeds_pair_and_are_mixed_completely():
    images, masks = (Dataset.range(500).shuffle(5, seed=1).batch(50).map(abs) for _ in range(2))
    batches = listed(tfra.from_dataset(Dataset.zip(images, masks)))
    assert all(x == mask and np.ptp(x) > 300 for x, mask in batches)


def test_a_shuffle_of_tfras_is_not_zipped_with_one_of_tf_datas():
    stock = Dataset.range(40).shuffle(40, seed=1)
    ours = tfra.from_dataset(Dataset.range(40).shuffle(40, seed=1))
    with pytest.raises(ValueError, match="Call `zip` first"):
        tfra.Dataset.zip(ours, stock)
    pairs = tfra.Dataset.zip(numbers(40), Dataset.range(40)).shuffle(seed=1)
    assert all(a == b for a, b in listed(pairs))


def merged(between=lambda d: d, **options):
    inputs = [between(Dataset.range(50)), Dataset.range(50, 100)]
    return Dataset.sample_from_datasets(inputs, seed=1, **options)


@pytest.mark.parametrize("rerandomize", [False, True])
def test_two_merges_with_one_seed_pair(rerandomize):
    options = {"rerandomize_each_iteration": rerandomize}
    filtered = merged(lambda d: d.filter(lambda x: x >= 0), **options)
    pairs = tfra.from_dataset(Dataset.zip(filtered, merged(**options)))
    assert all(a == b for _ in range(2) for a, b in listed(pairs))


def test_a_part_of_a_merge_is_apart_from_one_that_tf_data_reads():
    train, val = tfra.from_dataset(merged().take(80)), merged().skip(80)
    assert len(train) == 80
    assert all(sorted(listed(train) + listed(val)) == list(range(100)) for _ in range(2))


def test_a_cache_freezes_one_order_for_all_that_use_it():
    frozen = Dataset.range(100).shuffle(100).cache()
    assert all(a == b for a, b in listed(tfra.from_dataset(Dataset.zip(frozen, frozen.map(abs)))))
    assert listed(tfra.from_dataset(frozen)) == listed(tfra.from_dataset(frozen.map(abs)))
    whole = listed(frozen)
    with pytest.warns(UserWarning, match="cannot see into `cache`"):
        assert listed(tfra.from_dataset(frozen.take(80))) == whole[:80]


def test_stock_zip_of_tfras_datasets_is_right_or_refused():
    x, y = numbers(40), numbers(40).map(abs)
    with pytest.raises(ValueError, match="different random orders"):
        Dataset.zip(x.shuffle(), y.shuffle())
    shuffled = x.shuffle()
    with pytest.raises(ValueError, match=r"use `tfra\.zip`"):
        Dataset.zip({"x": shuffled, "y": shuffled.map(abs)})
    assert all(a == b for a, b in listed(tfra.zip(shuffled, shuffled.map(abs))))
    assert sum(a == b for a, b in listed(Dataset.zip(x.shuffle(seed=1), x.shuffle(seed=2)))) < 9

    x, y = x.shuffle(seed=1), y.shuffle(seed=1)
    listed(x)
    pairs, epochs = Dataset.zip(x, y), []
    for _ in range(2):
        epochs.append(listed(pairs))
        listed(y)
    assert all(a == b for epoch in epochs for a, b in epoch) and epochs[0] != epochs[1]


# Splits

BETWEEN = {
    "nothing": (lambda d: d, 800),
    "batches": (lambda d: d.map(abs).batch(10).prefetch(1), 80),
    "unbatch": (lambda d: d.batch(10).unbatch(), 800),
    "filter": (lambda d: d.filter(lambda x: x >= 0), 800),
    "another shuffle": (lambda d: d.shuffle(30), 800),
    "a merge": (lambda d: Dataset.sample_from_datasets([d, Dataset.range(0)]), 800),
}


def records(dataset):
    return np.ravel(listed(dataset)).tolist()


@pytest.mark.parametrize(("between", "count"), BETWEEN.values(), ids=BETWEEN)
@pytest.mark.parametrize(("size", "seed"), [(10, None), (900, 1), (5000, None)])
def test_two_parts_of_one_shuffle_are_a_split(between, count, size, seed):
    stock = between(Dataset.range(1000).shuffle(size, seed))
    train, val = (tfra.from_dataset(part) for part in (stock.take(count), stock.skip(count)))
    first, second, validation = records(train), records(train), records(val)
    assert sorted(first) == sorted(second) and sorted(validation) == sorted(records(val))
    assert sorted(first + validation) == list(range(1000))
    assert (first != second) == (not train._plan.is_stream)
    if size > 10:
        assert {x // 200 for x in validation} == {x // 200 for x in first} == set(range(5))


def test_a_split_has_the_records_of_tf_datas_first_pass_and_new_draws():
    def whole():
        noisy = Dataset.range(100).shuffle(50, seed=1).map(lambda x: (x, tf.random.uniform([])))
        return noisy

    stock = whole()
    rest = stock.skip(60)
    train = tfra.from_dataset(stock.take(60).cache().repeat(2))
    first = listed(train)
    val, test = tfra.from_dataset(rest.take(20)), tfra.from_dataset(rest.skip(20))
    order = [x for x, _ in listed(whole())]
    assert {x for x, _ in first} == {x for x, _ in listed(train)} == set(order[:60])
    for part, expected in ((val, order[60:80]), (test, order[80:])):
        once, twice = sorted(listed(part)), sorted(listed(part))
        assert [x for x, _ in once] == [x for x, _ in twice] == sorted(expected) and once != twice


def test_the_folds_of_one_shuffle_are_splits():
    stock = Dataset.range(90).shuffle(90, seed=1)
    for start in (0, 30, 60):
        train = stock.take(start).concatenate(stock.skip(start + 30)).shuffle(9).repeat(2)
        train, val = tfra.from_dataset(train), tfra.from_dataset(stock.skip(start).take(30))
        assert sorted([*{*listed(train), *listed(train)}, *listed(val)]) == list(range(90))


def test_a_split_of_files(files):
    names = Dataset.list_files(files["records"])
    train, val = (
        tfra.from_dataset(part.interleave(tf.data.TFRecordDataset, 2).map(number).shuffle(9))
        for part in (names.take(8), names.skip(8))
    )
    assert all(sorted(listed(train) + listed(val)) == list(range(1000)) for _ in range(3))


def test_a_split_after_a_cache_or_an_unknown_step():
    frozen = Dataset.range(100).shuffle(100).cache()
    hidden = Dataset.range(100).shuffle(100).apply(experimental.copy_to_device("/cpu:0"))
    cured = (
        Dataset.range(100).shuffle(100, None, False).apply(experimental.copy_to_device("/cpu:0"))
    )
    warnings.filterwarnings("ignore", "tfra cannot see into")
    for stock in (frozen, cured):
        train, val = (tfra.from_dataset(part) for part in (stock.take(80), stock.skip(80)))
        assert sorted(listed(train) + listed(val)) == list(range(100))
    tfra.from_dataset(hidden.take(80))
    with pytest.raises(ValueError, match="reshuffle_each_iteration=False"):
        tfra.from_dataset(hidden.skip(80))


@pytest.mark.slow
def test_with_no_seed_it_has_the_same_parts_in_every_run():
    code = """
        import tensorflow as tf, tfra
        stock = tf.data.Dataset.range(99).shuffle(99)
        train, val = tfra.from_dataset(stock.skip(9)), tfra.from_dataset(stock.take(9))
        print(sorted(map(int, val)))
    """
    assert run_python(code) == run_python(code) != f"{list(range(9))}\n"


def test_a_part_that_was_read_before_the_other_was_cut():
    stock = Dataset.range(100).shuffle(100)
    train = tfra.from_dataset(stock.take(80))
    first = listed(train)
    with pytest.warns(UserWarning, match="each run gets other parts"):
        val = tfra.from_dataset(stock.skip(80))
    assert sorted(first + listed(val)) == sorted(listed(train) + listed(val)) == list(range(100))

    stock = Dataset.range(100).shuffle(100, seed=1)
    train = tfra.from_dataset(stock.take(80))
    listed(train.repeat(2))
    with pytest.raises(ValueError, match="past its first epoch"):
        tfra.from_dataset(stock.skip(80))


def test_an_iterator_from_before_the_split_keeps_to_it():
    stock = Dataset.range(100).shuffle(100)
    steps = iter(tfra.from_dataset(stock.take(80).repeat(3)))
    val = tfra.from_dataset(stock.skip(80))
    assert sorted([*set(listed(steps)), *listed(val)]) == list(range(100))


def test_parts_of_repeated_records_are_refused():
    stock = Dataset.range(100).shuffle(100).repeat().batch(10)
    val = tfra.from_dataset(stock.take(2))
    with pytest.raises(ValueError, match="Call `repeat` after them"):
        tfra.from_dataset(stock.skip(2))
    train = tfra.from_dataset(stock.skip(2).take(8).repeat(2))
    assert sorted([*set(records(train)), *records(val)]) == list(range(100))


def test_a_cut_of_tfras_own_shuffle_is_still_refused():
    stock = Dataset.range(100).shuffle(100)
    train = tfra.from_dataset(stock.take(80))
    with pytest.raises(ValueError, match="split"):
        tfra.from_dataset(stock).skip(80)
    assert len(train) == 80


# Draws


def chance(**options):
    return tf.random.uniform([], **options)


KEEP = {
    "filter": lambda d, keep: d.filter(lambda _: keep(chance(seed=1))),
    "map and filter": lambda d, keep: (
        d.map(lambda x: (x, tf.function(lambda: chance(seed=1))()))
        .batch(9)
        .unbatch()
        .filter(lambda _, drawn: keep(drawn))
        .map(lambda x, _: x)
    ),
    "mask": lambda d, keep: (
        d.batch(50).map(lambda x: x[keep(tf.random.uniform(tf.shape(x), seed=1))]).unbatch()
    ),
    "flat_map": lambda d, keep: d.flat_map(
        lambda x: Dataset.from_tensors(x).filter(lambda _: keep(chance(seed=1)))
    ),
}


@pytest.mark.parametrize("kept", KEEP.values(), ids=KEEP)
def test_a_seeded_draw_that_picks_records_has_tf_datas_values(kept):
    train, val = (
        same_records(lambda keep=keep: kept(Dataset.range(200), keep))
        for keep in (lambda drawn: drawn < 0.8, lambda drawn: drawn >= 0.8)
    )
    assert all(sorted(listed(train) + listed(val)) == list(range(200)) for _ in range(3))
    assert listed(train.at_epoch(1).skip(50)) == listed(train)[50:]


def test_so_has_one_with_only_the_global_seed_and_it_goes_on_through_a_repeat():
    def make():
        tf.random.set_seed(3)
        return Dataset.range(50).shuffle(9).filter(lambda _: chance() < 0.5).repeat().take(99)

    same_records(make)


def test_a_draw_that_only_changes_values_is_new_in_each_epoch():
    tf.random.set_seed(3)
    noisy = Dataset.range(500).shuffle(5).map(lambda x: (x, chance(seed=1)))
    ours = tfra.from_dataset(noisy.batch(9).unbatch().filter(lambda x, _: x > 0))
    first, second = listed(ours), listed(ours)
    assert {drawn for _, drawn in first}.isdisjoint(drawn for _, drawn in second)
    assert max(x for x, _ in first[:20]) > 100


def test_a_draw_with_the_seed_of_one_that_picks_keeps_step_with_it():
    pairs = Dataset.range(99).map(lambda _: chance(seed=1)).map(lambda x: (x, chance(seed=1)))
    kept = listed(tfra.from_dataset(pairs.filter(lambda _, mask: mask < 0.5)))
    assert kept and all(x == mask for x, mask in kept)


def test_draws_that_a_cache_has_frozen_split_as_in_tf_data():
    frozen = Dataset.range(99).map(lambda x: (x, chance())).cache()
    val = [x for x, _ in listed(frozen.filter(lambda _, drawn: drawn >= 0.8))]
    with pytest.warns(UserWarning, match="cannot see into `cache`"):
        train = tfra.from_dataset(frozen.filter(lambda _, drawn: drawn < 0.8))
    assert sorted([x for x, _ in listed(train)] + val) == list(range(99))


@pytest.mark.parametrize("translated", [True, False])
def test_a_seeded_shuffle_in_a_function_is_tf_datas(files, translated):
    def part(cut):
        def lines(name):
            return cut(tf.data.TextLineDataset(name).shuffle(250, 42, False)).map(number)

        if translated:
            return same_records(lambda: Dataset.from_tensor_slices(files["lines"]).flat_map(lines))
        return tfra.list_files(files["lines"]).flat_map(lines)

    train, val = part(lambda d: d.take(80)), part(lambda d: d.skip(80))
    listed(train)
    assert sorted(listed(train) + listed(val)) == list(range(1000))


def test_two_shuffles_with_one_seed_pair_in_a_function():
    def pairs(_):
        return Dataset.zip(*(Dataset.range(30).shuffle(30, seed=4) for _ in range(2)))

    assert all(a == b for a, b in listed(same_records(lambda: Dataset.range(2).flat_map(pairs))))


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize(
    "again",
    [
        lambda d: d.repeat(4),
        lambda d: d.concatenate(d).batch(2).repeat(2).unbatch(),
        lambda d: Dataset.range(4).flat_map(lambda _: d),
    ],
)
def test_a_map_in_a_function_draws_anew_each_time_that_it_is_read(again, seed):
    def draws(_):
        return again(Dataset.range(5).map(lambda _: chance(seed=seed, dtype=tf.float64)))

    ours = tfra.from_dataset(Dataset.range(2).flat_map(draws))
    first = listed(ours)
    assert len(set(first)) == 40 and listed(ours.at_epoch(0)) == first


def test_a_shuffled_dataset_that_a_function_uses_is_left_to_tf_data():
    def make():
        shuffled = Dataset.range(9).shuffle(9, seed=1)
        return shuffled.flat_map(lambda x: shuffled.take(2).map(lambda other: (x, other)))

    with pytest.warns(UserWarning, match="cannot see into `flat_map`"):
        same_records(make)
    fixed = Dataset.range(3).map(tf.square)
    same_records(lambda: Dataset.range(9).shuffle(3).flat_map(lambda _: fixed))


def test_a_translation_changes_no_later_one():
    pictures = np.repeat(np.arange(4, dtype="f4").reshape(1, 2, 2, 1), 40, axis=0)
    images, masks = (
        Dataset.from_tensor_slices(pictures).map(keras.layers.RandomFlip(seed=42)) for _ in range(2)
    )
    assert listed(tfra.from_dataset(images)) == listed(tfra.from_dataset(images))
    pairs = listed(tfra.from_dataset(Dataset.zip(images, masks)))
    assert all(x == mask for x, mask in pairs) and len(set(map(repr, pairs))) > 1


def test_a_layer_draws_anew_in_each_place():
    layer = keras.layers.GaussianNoise(1.0, seed=1)
    noise = Dataset.from_tensor_slices(np.zeros(50, "f4")).map(lambda x: layer(x, training=True))
    twice = noise.map(lambda x: (x, layer(x * 0, training=True)))
    drawn = listed(tfra.from_dataset(Dataset.zip(twice, twice)))
    assert len(set(np.ravel(drawn))) == 200


# State


def counting(how):
    count = tf.Variable(0, dtype=tf.int64)
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    source = iter(Dataset.range(1, 99))

    def in_a_table(x):
        table.insert(x * 0, table.lookup(x * 0) + 1)
        return table.lookup(x * 0)

    functions = {
        "variable": lambda _: count.assign_add(1),
        "tf.function": lambda _: tf.function(lambda: count.assign_add(1))(),
        "cond": lambda x: tf.cond(x >= 0, lambda: count.assign_add(1), lambda: x),
        "loop": lambda x: tf.while_loop(lambda n: n < 0, lambda _: [count.assign_add(1)], [x - 99])[
            0
        ],
        "table": in_a_table,
        "iterator": lambda _: source.get_next(),
    }
    return Dataset.range(1, 21).map(lambda x: (x, functions[how](x)))


@pytest.mark.parametrize("how", ["variable", "tf.function", "cond", "loop", "table", "iterator"])
@pytest.mark.parametrize(
    "later",
    [lambda d: d.skip(3), lambda d: d.shuffle(9), lambda d: d.cache("kept")],
    ids=["skip", "shuffle", "cache"],
)
def test_a_function_with_state_gets_every_element_in_order(how, later):
    warnings.filterwarnings("ignore", "This `shuffle` mixes only a buffer")
    ours = tfra.from_dataset(later(counting(how)))
    pairs = listed(ours)
    assert len(pairs) >= 17 and all(x == count for x, count in pairs)
    if Path("kept.tfra").exists():
        assert listed(ours) == pairs


def test_so_does_one_that_reads_that_state():
    def make():
        count = tf.Variable(0)
        before = Dataset.range(600).shuffle(5, seed=1).map(lambda x: (x, count + 0))
        return before.map(lambda x, seen: (x, seen, count.assign_add(1))).repeat().take(700)

    same_records(make)


@pytest.mark.parametrize(
    "draw",
    [
        lambda generator: generator.binomial([2], 9.0, 0.5),
        lambda generator: (generator.reset_from_seed(5), generator.normal([2]))[1],
    ],
)
def test_an_unknown_op_on_a_generator_is_state(draw):
    def make():
        generator = tf.random.Generator.from_seed(1)
        return Dataset.range(9).map(lambda _: draw(generator))

    assert listed(tfra.from_dataset(make())) == listed(make())


def test_an_element_that_fails_has_no_position():
    def make(later):
        return later(Dataset.range(60).map(lambda x: x + 0 // (x % 7))).ignore_errors()

    for later in (
        lambda d: d.take(20),
        lambda d: d.batch(4),
        lambda d: d.prefetch(1).batch(4),
        lambda d: d.shuffle(9, seed=1).skip(1).take(20),
    ):
        assert listed(tfra.from_dataset(make(later))) == listed(make(later))


# Readers


def test_parallel_interleave_has_the_order_that_it_has_when_no_thread_lags():
    names = Dataset.from_tensor_slices(pipelines.write_files(Path(), [2, 2, 3])["records"])
    stock = names.apply(experimental.parallel_interleave(tf.data.TFRecordDataset, 3, 3))
    assert listed(tfra.from_dataset(stock)) == listed(
        names.interleave(tf.data.TFRecordDataset, 3, 3)
    )


def test_a_reader_that_starts_at_an_offset(files):
    def rest(name):
        settings = {"compression_type": "", "buffer_size": 0, "byte_offsets": np.int64(17)}
        variant = tf.raw_ops.TFRecordDatasetV2(filenames=name, **settings)
        return experimental.from_variant(variant, tf.TensorSpec([], tf.string))

    stock = Dataset.from_tensor_slices(files["records"][:1]).flat_map(rest)
    assert listed(tfra.from_dataset(stock)) == listed(stock) == [b"%d" % n for n in range(1, 100)]


def test_files_that_only_tensorflow_can_read():
    with tf.io.gfile.GFile("ram://folder/a.csv", "w") as file:
        file.write("1\n2\n3\n")
    lines = tf.data.TextLineDataset("ram://folder/a.csv")
    for stock in (lines, experimental.CsvDataset("ram://folder/a.csv", [0])):
        with pytest.warns(UserWarning, match="tf.data r") as said:
            ours = tfra.from_dataset(stock)
        assert listed(ours) == listed(stock) and len(said) == 1
    assert listed(tfra.list_files("ram://folder/*")) == listed(Dataset.list_files("ram://folder/*"))


# `tfra.list_files`


@pytest.mark.parametrize(
    "pattern",
    ["part-[^0]", "part-[!0]", "**/*", "*", "*/part-*", r"part-\[x\]", ["part-2", "part-[01]"]],
)
def test_list_files_has_tf_datas_globs(pattern):
    Path("in/side").mkdir(parents=True)
    for name in ("part-0", "part-1", "part-2", "part-[x]", ".part", "in/part-3", "in/side/part-4"):
        Path(name).touch()
    assert listed(tfra.list_files(pattern, False)) == listed(Dataset.list_files(pattern, False))


def test_its_shards_are_files_and_need_no_seed(files):
    def shard(of, index, **options):
        names = of.Dataset.list_files("*.tfrecord", **options).shard(5, index)
        return names.flat_map(of.TFRecordDataset).map(number)

    assert listed(shard(tfra, 1, shuffle=False)) == listed(shard(tf.data, 1, shuffle=False))
    shards = [shard(tfra, index) for index in range(5)]
    assert [len({x // 100 for x in listed(own)}) for own in shards] == [2] * 5
    assert sorted(x for own in shards for x in listed(own)) == list(range(1000))
    repeated = [tfra.list_files("*.txt").repeat(2).map(tf.identity).shard(2, n) for n in (0, 1)]
    assert set(collections.Counter(listed(repeated[0]) + listed(repeated[1])).values()) == {2}


def test_its_take_draws_other_files_in_each_epoch():
    for n in range(9):
        write_h5(f"{n}.h5", x=[n, n])
    names = tfra.list_files("*.h5")
    some = tfra.HDF5Dataset(names.take(2), "x")
    epochs = [listed(some) for _ in range(9)]
    assert {len(epoch) for epoch in epochs} == {4} and len(set(np.ravel(epochs))) > 2
    with pytest.raises(ValueError, match="past its first epoch"):
        names.skip(2)


# What once crashed


def test_the_original_lives_as_long_as_its_translation():
    table = [5, 6, 7]

    def make():
        """As Hugging Face's `to_tf_dataset` does it."""
        rows = Dataset.range(3).map(lambda n: tf.numpy_function(table.__getitem__, [n], tf.int64))
        weakref.finalize(made := rows.prefetch(1), table.clear)
        return made

    batches = tfra.from_dataset(make()).batch(3)
    gc.collect()
    assert listed(batches) == [[5, 6, 7]]


def test_apply_with_concatenate():
    first, last = Dataset.range(3), Dataset.range(3, 5)
    for stock in (
        first.apply(lambda d: d.concatenate(last)),
        first.concatenate(last).apply(lambda d: d),
    ):
        assert plain(tfra.from_dataset(stock)[:]) == [0, 1, 2, 3, 4]
    assert listed(numbers(3).apply(lambda d: Dataset.concatenate(d, last))) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("between", [lambda d: d, lambda d: d.filter(lambda x: x > 0)])
def test_a_negative_enumerate(between):
    stock = between(Dataset.range(9)).enumerate(-5)
    assert listed(tfra.from_dataset(stock)) == listed(stock)


def test_a_long_chain():
    stock = Dataset.range(400).shuffle(9, seed=1)
    for n in range(300):
        stock = stock.filter(lambda x, n=n: x != n)
    assert sorted(listed(tfra.from_dataset(stock))) == list(range(300, 400))


# `explain()`


def is_complete(dataset):
    first, second = (np.ravel([tf.nest.flatten(x)[-1] for x in dataset])[:300] for _ in range(2))
    return np.ptp(first[:20]) > 200 and (first != second).any()


def advice(stock):
    return tfra.from_dataset(stock).explain()


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("enumerate", lambda d: d.enumerate()),
        ("take_while", lambda d: d.take_while(lambda x: x >= 0)),
        ("scan", lambda d: d.scan(0, lambda n, x: (n, x))),
        ("take", lambda d: d.repeat().take(500)),
        ("filter", lambda d: d.filter(lambda _: chance(seed=1) < 2)),
    ],
)
def test_it_names_the_step_for_which_a_buffer_stays(name, step):
    assert f"because `{name}` depends on its order" in advice(step(small()))
    assert not is_complete(tfra.from_dataset(step(small())))
    assert is_complete(step(tfra.from_dataset(small())))
    assert "buffer" not in advice(small().take(500)).partition("\n")[2]


def test_it_names_the_other_weak_orders():
    warnings.filterwarnings("ignore", "This `shuffle` mixes only a buffer")
    Path("a.txt").write_text("\n".join(map(str, range(1000))))
    lines = Dataset.list_files("a.txt").flat_map(tf.data.TextLineDataset).map(number)
    data = Dataset.range(1000)

    def keep(seed):
        return data.filter(lambda _: chance(seed=seed) < 2).shuffle(9)

    for words, weak, cured in (
        ("one file's name does nothing", lines, tfra.from_dataset(lines).shuffle()),
        ("keeps the first epoch's order", small().cache(), small().cache().shuffle(9)),
        ("moves whole batches", data.batch(100).shuffle(9), data.shuffle(9).batch(100)),
        (
            "before the `batch` that precedes it",
            data.batch(9).rebatch(9).unbatch().shuffle(9),
            small().batch(9).rebatch(9).unbatch().shuffle(9),
        ),
        ("leave out the seed", keep(1), keep(None)),
    ):
        assert words in advice(weak) and not is_complete(tfra.from_dataset(weak))
        assert is_complete(tfra.from_dataset(cured))


# Pairs and parts that later steps could take apart

PICTURE = np.arange(4.0).reshape(2, 2, 1)


@pytest.mark.filterwarnings("ignore:This `shuffle` mixes only a buffer")
@pytest.mark.parametrize("seed", [1, None], ids=["seed", "global seed"])
@pytest.mark.parametrize(
    "between",
    [
        lambda d: d,
        lambda d: d.filter(lambda x, y: True),
        lambda d: d.ignore_errors(),
        lambda d: d.repeat(2),
        lambda d: d.take(30),
    ],
)
def test_an_image_and_its_mask_flip_together_in_two_maps(between, seed):
    tf.random.set_seed(None if seed else 1)

    def flip(picture):
        return tf.image.random_flip_left_right(picture, seed)

    pairs = Dataset.from_tensor_slices(([PICTURE] * 40, [PICTURE] * 40)).shuffle(9, 1)
    pairs = between(pairs.map(lambda x, y: (flip(x), y))).map(lambda x, y: (x, flip(y)))
    flipped = listed(tfra.from_dataset(pairs.shuffle(9)))
    assert all(x == y for x, y in flipped)
    assert len({repr(x) for x, _ in flipped}) == 2


def test_they_do_on_two_sides_of_a_zip_with_a_global_seed_alone():
    tf.random.set_seed(1)
    sides = [Dataset.from_tensor_slices([PICTURE] * 40) for _ in "xy"]
    pairs = tfra.from_dataset(Dataset.zip(*(x.map(tf.image.random_flip_left_right) for x in sides)))
    assert len(pairs) == 40
    assert all(x == y for _ in range(2) for x, y in listed(pairs))


@pytest.mark.parametrize("seed", [1, None])
def test_a_split_holds_under_mixup(seed):
    shuffled = Dataset.range(100).shuffle(100, seed)
    sides = [shuffled.take(80).shuffle(80, n).batch(8) for n in (1, 2)]
    train, val = tfra.from_dataset(Dataset.zip(*sides)), tfra.from_dataset(shuffled.skip(80))
    assert set(np.ravel([listed(train) for _ in range(3)])).isdisjoint(listed(val))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "later",
    [lambda d: d.cache().repeat().take(160), lambda d: d.repeat(2).shuffle(9, 1).repeat(2)],
)
def test_a_part_that_tf_data_has_to_run_is_refused(later, order):
    shuffled = Dataset.range(100).shuffle(100, 1)
    warnings.filterwarnings("ignore", "tfra cannot see into")
    with pytest.raises(ValueError, match="right after its `take` or `skip`"):
        _ = [tfra.from_dataset(x) for x in [later(shuffled.take(80)), shuffled.skip(80)][::order]]
    shuffled = Dataset.range(100).shuffle(100, 1)
    train, val = tfra.from_dataset(shuffled.take(80)), tfra.from_dataset(shuffled.skip(80))
    assert set(listed(train.repeat(3))).isdisjoint(listed(val))


def test_parts_of_a_function_that_shuffles_with_no_seed_are_refused():
    def parts(seed):
        mixed = Dataset.range(0, 60, 30).flat_map(
            lambda n: Dataset.range(n, n + 30).shuffle(9, seed)
        )
        return tfra.from_dataset(mixed.take(40)), tfra.from_dataset(mixed.skip(40))

    with pytest.raises(ValueError, match="give its draws a seed"):
        parts(None)
    train, val = parts(1)
    assert set(listed(train) + listed(train)).isdisjoint(listed(val))


def test_an_earlier_translation_of_a_cache_changes_no_later_one():
    cached = Dataset.range(40).shuffle(9, 1).cache()
    tfra.from_dataset(cached)
    expected = listed(Dataset.range(40).shuffle(9, 1).enumerate())
    assert listed(tfra.from_dataset(cached.enumerate())) == expected


def test_a_seeded_draw_that_fails_or_masks_rows_has_tf_datas_values():
    def coins(shape):
        return tf.random.uniform(shape, 0, 2, tf.int64, seed=1)

    same_records(lambda: Dataset.range(30).map(lambda x: x + 0 // coins([])).ignore_errors())
    same_records(lambda: Dataset.range(50).batch(10).map(lambda x: x[coins(tf.shape(x)) > 0]))


def test_batches_of_unequal_inputs_are_mixed_completely():
    sides = (Dataset.range(n).shuffle(9, seed=n).batch(10) for n in (1000, 1200))
    first, _ = next(iter(tfra.from_dataset(Dataset.zip(*sides))))
    assert np.ptp(first) > 200
