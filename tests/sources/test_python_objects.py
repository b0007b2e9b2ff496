"""`from_indexable` and `from_sequence`."""

import random
import threading
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from jobs.models import Batches, arrays, compiled, ids_of
from support import listed

import tfra


class Items:
    def __init__(self, length, make):
        self.length, self.make = length, make

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def test_the_spec_is_inferred():
    def item(i):
        return {"image": np.full((2, 2), i, "u1"), "name": f"é{i}", "tokens": [7] * (i + 1)}, i / 2

    data = tfra.from_indexable(Items(3, item))
    assert data.element_spec == (
        {
            "image": tf.TensorSpec([2, 2], tf.uint8),
            "name": tf.TensorSpec([], tf.string),
            "tokens": tf.TensorSpec([None], tf.int64),
        },
        tf.TensorSpec([], tf.float64),
    )
    assert listed(data)[1] == (
        {"image": [[1, 1]] * 2, "name": "é1".encode(), "tokens": [7, 7]},
        0.5,
    )
    assert listed(data.padded_batch(2))[0][0]["tokens"] == [[7, 0], [7, 7]]


def test_an_array_that_is_filled_again_is_copied():
    buffer = np.zeros(2)
    data = tfra.from_indexable(Items(5, lambda i: buffer.fill(i) or buffer))
    assert listed(data.batch(5)) == [[[i, i] for i in range(5)]]


def test_workers_are_threads_that_run_together_and_keep_the_order():
    meeting = threading.Barrier(3, timeout=60)
    items = Items(12, lambda i: i + 0 * meeting.wait())
    data = tfra.from_indexable(items, element_spec=tf.TensorSpec([], tf.int32), workers=3)
    assert listed(data.batch(6)) == [[*range(6)], [*range(6, 12)]]


@pytest.mark.parametrize("error", [KeyError("lost"), StopIteration("lost")])
def test_an_exception_comes_with_its_index_and_traceback(error):
    def fragile(i):
        if i == 4:
            raise error
        return i

    with pytest.raises(tf.errors.OpError, match=r"(?s)Items\[4\] raised .*lost.*in fragile"):
        listed(tfra.from_indexable(Items(9, fragile)))


@pytest.mark.parametrize(
    ("odd", "message"),
    [(np.ones(3, int), r"shape \(3,\)"), (np.full(2, 0.5), "cannot hold"), ("a", "does not fit")],
)
def test_an_item_that_does_not_fit_is_named(odd, message):
    data = tfra.from_indexable(Items(5, lambda i: odd if i == 2 else np.ones(2, int)))
    with pytest.raises(tf.errors.OpError, match=message) as caught:
        listed(data)
    assert "Items[2]" in caught.value.message


@pytest.mark.parametrize("wrap", [tfra.from_indexable, tfra.from_sequence])
def test_other_things_are_pointed_elsewhere(wrap):
    for columns in (arrays(5), {"x": np.ones(5)}):
        with pytest.raises(TypeError, match="from_tensor_slices"):
            wrap(columns)
    with pytest.raises(TypeError, match=r"tfra\.cache"):
        wrap(n for n in range(3))


def ids_by_pass(dataset, passes):
    return [[i for x, _ in dataset for i in ids_of(x)] for _ in range(passes)]


def test_hooks_run_between_passes_with_seeded_generators_that_are_put_back():
    first, second = Batches(), Batches()
    states = random.getstate(), np.random.get_state()[1].tolist()
    ours, theirs = (ids_by_pass(tfra.from_sequence(each), 3) for each in (first, second))
    assert states == (random.getstate(), np.random.get_state()[1].tolist())
    assert ours[1:] == theirs[1:]
    assert ours[1] != ours[2]
    assert all(sorted(ids) == list(range(103)) for ids in ours)
    assert ids_by_pass(tfra.from_sequence(Batches()).at_epoch(2), 1) == ours[2:]


def test_hooks_run_between_repetitions_and_never_within_one():
    (ids,) = ids_by_pass(tfra.from_sequence(Batches(), workers=2).shuffle().repeat().take(39), 1)
    laps = np.reshape(ids, (3, 103))
    assert (np.sort(laps) == np.arange(103)).all()


def test_a_sequence_cannot_go_back():
    data = tfra.from_sequence(Batches())
    listed(data.at_epoch(2))
    with pytest.raises(tf.errors.OpError, match="cannot go back"):
        listed(data)


def test_what_would_need_two_epochs_at_once_is_refused_with_the_cure():
    first, second = (tfra.from_sequence(Batches(4, 8)) for _ in range(2))
    with pytest.raises(ValueError, match=r"two epochs of dataset 0 .*Batches.*at_epoch\(0\)"):
        tfra.mix([first, second], [3, 1])
    with pytest.raises(ValueError, match=r"hooks of `Batches.*before you make the sequence"):
        first.split([0.5, 0.5])
    fixed = tfra.mix([first.at_epoch(0), second.at_epoch(0)], [3, 1])
    assert list(map(len, ids_by_pass(fixed, 2))) == [16, 16]
    for ids in ids_by_pass(tfra.mix([first, second], [1, 1]), 2):
        assert sorted(ids) == sorted([*range(8)] * 2)


def test_a_pydataset_may_give_num_batches_alone():
    class Counted(keras.utils.PyDataset):
        num_batches, laps = 2, 0

        def __getitem__(self, index):
            return np.array([index, self.laps])

        def on_epoch_end(self):
            self.laps += 1

    assert listed(tfra.from_sequence(Counted()).repeat(2)) == [[0, 0], [1, 0], [0, 1], [1, 1]]
    Counted.num_batches = None
    with pytest.raises(ValueError, match="Counted is endless"):
        tfra.from_sequence(Counted())


def test_shards_of_legacy_image_iterators_are_disjoint_and_reshuffle():
    def passes(index):
        images = np.arange(24).reshape(24, 1, 1, 1) / 128
        flow = tf.keras.preprocessing.image.ImageDataGenerator().flow(images, images, 4)
        shard = tfra.from_sequence(flow).shard(2, index)
        return ids_by_pass(shard.map(lambda x, y: (x[:, 0, 0], y)), 2)

    first, second = (a + b for a, b in zip(passes(0), passes(1), strict=True))
    assert sorted(first) == sorted(second) == list(range(24))
    assert first != second


def test_a_shard_asks_only_for_its_own_batches():
    batches = Batches()
    shard = tfra.from_sequence(batches).shard(3, 1)
    batches.asked.clear()
    assert len(listed(shard)) == 4
    assert batches.asked == [1, 4, 7, 10]


def test_keras_fits_on_a_sequence_of_lists_and_weights():
    class TwoInputs(keras.utils.Sequence):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return [np.ones((4, 2)), np.ones((4, 3))], np.zeros(4), np.ones(4)

    inputs = [keras.Input((2,)), keras.Input((3,))]
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.concatenate(inputs)))
    model.compile("sgd", "mse")
    history = model.fit(
        tfra.from_sequence(TwoInputs()).shuffle(), epochs=2, shuffle=False, verbose=0
    )
    assert history.history["loss"][1] < history.history["loss"][0]


def test_fit_sees_every_record_once_an_epoch():
    model, log = compiled(tf.distribute.get_strategy())
    data = tfra.from_sequence(Batches()).shuffle()
    model.fit(data, epochs=3, callbacks=[log], shuffle=False, verbose=0)
    for epoch in range(3):
        assert sorted(i for e, (ids,) in log.steps if e == epoch for i in ids) == list(range(103))


def test_one_worker_never_meets_another_thread():
    busy = threading.Lock()

    def item(i):
        assert busy.acquire(blocking=False)
        time.sleep(0.001)
        busy.release()
        return i

    first, second = tfra.from_indexable(Items(200, item)).split([0.5, 0.5])
    assert sorted(listed(first.concatenate(second).shuffle())) == list(range(200))


def test_other_keys_do_not_fit():
    data = tfra.from_indexable(Items(3, lambda i: {"age" if i == 1 else "years": 30, "label": 1}))
    with pytest.raises(tf.errors.OpError, match=r"Items\[1\] does not fit"):
        listed(data)


def test_lists_keep_their_values():
    data = tfra.from_indexable(Items(1, lambda i: ["a.png", 1, [b"a\0", b"b"]]))
    assert listed(data) == [(b"a.png", 1, [b"a\0", b"b"])]


def test_shards_of_sequences_that_start_at_random_are_disjoint():
    shards = [tfra.from_sequence(Batches()).shuffle(seed=0).shard(2, n) for n in range(2)]
    assert sorted(i for shard in shards for i in ids_by_pass(shard, 1)[0]) == list(range(103))


def test_hooks_and_the_users_own_draws_do_not_disturb_each_other():
    class Slow(Batches):
        def on_epoch_end(self):
            time.sleep(0.02)
            self.order = np.random.permutation(len(self.x))
            time.sleep(0.02)
            random.shuffle(self.order)

    def draws():
        return np.random.rand(), np.random.normal(), random.random(), random.randrange(10**9)

    def run(draw):
        data = tfra.from_sequence(Slow(4, 24)).repeat(4).skip(6)
        np.random.seed(1)
        random.seed(1)
        ids, drawn = [], []
        for x, _ in data:
            ids += ids_of(x)
            for _ in range(3):
                time.sleep(0.003)
                drawn.append(draw())
        return ids, drawn

    (idle, _), (busy, drawn) = run(list), run(draws)
    np.random.seed(1)
    random.seed(1)
    assert busy == idle
    assert drawn == [draws() for _ in drawn]


@pytest.mark.parametrize(
    ("full", "dtype"), [([2**60 + 1, 3], tf.int64), ([b"a"], tf.string), ([[1, 2]], tf.int64)]
)
@pytest.mark.parametrize("last_is_empty", [False, True])
def test_an_empty_list_has_the_type_of_the_other_rows(full, dtype, last_is_empty):
    rows = [[], [], full, [] if last_is_empty else full]
    data = tfra.from_indexable([{"ids": row} for row in rows])
    assert data.element_spec["ids"].dtype == dtype
    assert [each["ids"].numpy().tolist() for each in data] == rows


def test_a_store_whose_slices_differ_from_its_rows_is_read_row_by_row():
    class Centred:
        shape = (5,)
        dtype = np.dtype("float64")

        def __getitem__(self, index):
            values = np.arange(5.0)[index]
            return values - values.mean()

    assert listed(tfra.from_indexable(Centred()).batch(5)) == [[0.0] * 5]
