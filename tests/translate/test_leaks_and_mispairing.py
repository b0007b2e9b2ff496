"""What would leak or mispair records is refused, and its cure works."""

import natsort
import numpy as np
import pytest
import tensorflow as tf
from support import listed, numbers, write_h5

import tfra
from tfra.native import library

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

RELY_ON_ORDER = {
    "windows": lambda d: d.sliding_windows(3),
    "consecutive parts": lambda d: d.split([0.5, 0.5], shuffle=False)[0],
    "zip": lambda d: tfra.zip(d, np.arange(12)),
    "labels": lambda d: d.balance(np.arange(12) % 2, seed=0),
}


@pytest.fixture
def frames():
    names = [f"frame{n}.npy" for n in range(1, 13)]
    for n, name in enumerate(names, 1):
        np.save(name, [n])
    return names


@pytest.mark.parametrize("step", RELY_ON_ORDER.values(), ids=RELY_ON_ORDER)
def test_a_glob_that_sorts_numbers_as_text(frames, step):
    with pytest.raises(ValueError, match=r"frame10.npy comes before .*frame2.npy.*natsort"):
        step(tfra.NpyDataset("frame*.npy"))
    cured = step(tfra.NpyDataset(natsort.natsorted(frames)))
    assert listed(cured) == listed(step(tfra.from_tensor_slices(np.arange(1, 13))))


def test_its_order_stays_where_nothing_relies_on_it(frames):
    data = tfra.NpyDataset("frame*.npy")
    assert listed(data) == [1, 10, 11, 12, 2, 3, 4, 5, 6, 7, 8, 9]
    assert sum(map(len, data.split([0.5, 0.5]))) == 12
    assert all(a == b for a, b in listed(tfra.zip(data, tfra.NpyDataset("frame*.npy"))))
    assert len(data.sliding_windows(1, within="file")) == 12


def test_windows_over_whole_groups_stay_within_them():
    for n in range(4):
        write_h5(f"{n}.h5", x=np.arange(5) + 100 * n)
    part = tfra.HDF5Dataset("?.h5", "x").split([0.5, 0.5], groups="file")[0]
    windows = np.array(listed(part.sliding_windows(3, within="file")))
    assert len(windows) == 6 and (np.diff(windows) == 1).all()


def test_a_split_through_overlapping_patches():
    volumes = tfra.from_tensor_slices(np.zeros((3, 8, 8)))
    with pytest.raises(ValueError, match="overlap"):
        volumes.patches((4, 4), shift=1).split([0.5, 0.5])
    assert sum(map(len, volumes.patches((4, 4)).split([0.5, 0.5]))) == 12


def test_labels_from_a_dataset_read_only_their_column():
    write_h5("a.h5", x=np.zeros((50, 4), "f4"), y=np.arange(50) % 2)
    seen = []

    def costly(x):
        seen.append(x)
        return x

    data = tfra.HDF5Dataset("a.h5", ("x", "y"))
    data = data.map(lambda x, y: (tf.numpy_function(costly, [x], x.dtype, stateful=False), y))
    count = library.load().functions.tfra_records_read
    before = count()
    assert len(data.balance(data.map(lambda x, y: y))) == 50
    assert seen == [] and count() - before == 50


def test_a_cache_holds_a_draw_for_every_element():
    tf.random.set_seed(0)
    batches = numbers(1024).map(lambda _: tf.random.uniform([], dtype="float64")).cache()
    assert len(set(np.ravel(listed(batches.batch(64))))) == 1024


@pytest.mark.parametrize(
    "function",
    [lambda x: x / 255, lambda x: tf.negative(-(x * 0.1)) * 0.3],
    ids=["quotient", "negations"],
)
def test_every_way_to_read_gives_tf_datas_bits(function):
    values = np.arange(256, dtype="u1")
    ours, stock = (
        each.from_tensor_slices(values).map(lambda x: function(tf.cast(x, tf.float32)))
        for each in (tfra.Dataset, tf.data.Dataset)
    )
    expected = listed(stock)
    assert listed(ours) == ours[:].numpy().tolist() == expected
    for batches in (ours.batch(8), ours.cache().batch(8)):
        assert np.ravel(listed(batches)).tolist() == expected


def test_examples_may_have_a_name():
    example = tf.train.Example()
    example.features.feature["y"].int64_list.value.append(7)
    features = {"y": tf.io.FixedLenFeature([], tf.int64)}
    records = tfra.from_tensor_slices([example.SerializeToString()] * 4)
    parsed = records.map(lambda x: tf.io.parse_single_example(x, features, "train"))
    assert listed(parsed.batch(4)) == [{"y": [7] * 4}]


def test_a_split_is_seen_through_unbatch():
    data = numbers(100).shuffle().batch(10).unbatch()
    train = data.take(80)
    with pytest.raises(ValueError, match="split"):
        data.skip(80)
    assert len(listed(train)) == 80
