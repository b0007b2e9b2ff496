"""Keras's layers and sequences, and array stores, as ordinary scripts use them."""

import collections
import os

import keras
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
import xarray as xr
import zarr
from support import listed, numbers, plain

import tfra

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def test_a_layers_draws_come_from_the_position():
    def augmented():
        layers = [keras.layers.RandomFlip(), keras.layers.RandomTranslation(0.3, 0.3)]
        images = np.arange(16, dtype="f4").reshape(1, 4, 4, 1).repeat(20, 0)
        data = tfra.from_tensor_slices((images, np.arange(20)))
        return data.random_map(keras.Sequential([*layers, keras.layers.GaussianNoise(1)]), seed=0)

    first, second = listed(data := augmented()), listed(data)
    assert [label for _, label in first] == list(range(20))
    assert len({str(image) for image, _ in first + second}) == 40
    assert listed(augmented().at_epoch(1).skip(15)) == second[15:]
    pair = collections.namedtuple("Pair", "x y")(np.ones((2, 3, 3, 1), "f4"), [5, 6])
    assert tfra.from_tensor_slices(pair).random_map(keras.layers.RandomFlip())[1].y == 6


def test_from_epoch_goes_on_counting():
    data = numbers(20).shuffle().repeat(2).batch(8)
    listed(data)
    later = data.from_epoch(3)
    assert [listed(later), listed(later)] == [listed(data.at_epoch(k)) for k in (3, 4)]
    with pytest.raises(ValueError, match="order changes"):
        later.select([0])
    with pytest.raises(ValueError, match=r"skip\(k \* steps_per_epoch\)"):
        data.repeat().from_epoch(3)


class Batches(keras.utils.PyDataset):
    def __init__(self, make, **options):
        super().__init__(**options)
        self.make, self.epoch = make, 0

    def __len__(self):
        return 5

    def __getitem__(self, index):
        return self.make(index, self.epoch)

    def on_epoch_end(self):
        self.epoch += 1


def test_batches_that_are_ragged_sparse_or_padded_to_any_length():
    def make(index, _):
        length = [3, 5, 7, 4, 3][index]
        ragged = tf.RaggedTensor.from_row_lengths(np.arange(length), [1, length - 1])
        matrix = scipy.sparse.eye(2, 9, index, format="csr")
        return (
            np.ones((2, length)),
            ragged,
            matrix,
            tf.sparse.from_dense([[index], [0]]),
        ), np.ones(2)

    def dense(x, y):
        return x[0], x[1], tf.sparse.to_dense(x[2]), tf.sparse.to_dense(x[3])

    data = tfra.from_sequence(Batches(make)).map(dense)
    expected = [
        (a.tolist(), b.to_list(), c.toarray().tolist(), [[n], [0]])
        for n in range(5)
        for (a, b, c, _), _ in [make(n, 0)]
    ]
    assert listed(data) == expected
    assert plain(data[2]) == expected[2]


def test_processes_see_each_epochs_state_and_draw_their_own_numbers():
    def make(index, epoch):
        return np.array([index, epoch, os.getpid(), np.random.randint(2**40)])

    rows = np.array(
        listed(tfra.from_sequence(Batches(make, workers=2, use_multiprocessing=True)).repeat(2))
    )
    assert rows[:, :2].tolist() == [[n, epoch] for epoch in (0, 1) for n in range(5)]
    assert os.getpid() not in rows[:, 2]
    assert len(set(rows[:, 3])) == 10


def test_getitems_reads_a_batch_in_one_call():
    calls = []

    class Table(list):
        def __getitems__(self, indices):
            calls.append(len(indices))
            return [self[n] for n in indices]

    class Doubled(Table):
        def __getitem__(self, index):
            return super().__getitem__(index) * 2

    assert listed(tfra.from_indexable(Table(range(9))).batch(5)) == [[0, 1, 2, 3, 4], [5, 6, 7, 8]]
    assert listed(tfra.from_indexable(Doubled(range(3))).batch(5)) == [[0, 2, 4]]
    assert calls == [5, 4]


def test_array_stores(caplog):
    values = np.random.default_rng(0).integers(0, 999, (3000, 200)) / 8
    stored = zarr.open("a.zarr", mode="w", shape=values.shape, chunks=(400, 200), dtype="f8")
    stored[:] = values
    packing = {"dtype": "i2", "scale_factor": 0.125, "_FillValue": -1, "chunksizes": (400, 200)}
    xr.Dataset({"t": (("a", "b"), values)}).to_netcdf("a.nc", encoding={"t": packing})
    np.save("a.npy", values)
    with xr.open_dataset("a.nc") as grid:
        for store, staged in ((stored, True), (grid["t"], True), (np.load("a.npy", "r"), False)):
            data = tfra.from_indexable(store).enumerate()
            assert ("staged" in data.shuffle().explain()) == staged
            assert not staged or "block_size=400" in repr(data.block_shuffle(window=2))
            for order in (data, data.shuffle(), data.block_shuffle(window=2)):
                rows, read = next(iter(order.batch(3000)))
                np.testing.assert_array_equal(read, values[rows])
    stored[:] = 0
    assert not next(iter(tfra.from_indexable(stored).shuffle().batch(99))).numpy().any()


def test_what_only_looks_like_an_array_gives_its_own_items():
    class Normalized:
        rows = np.array([[1, 9], [1, 2], [3, 9]], float)
        shape, dtype = rows.shape, rows.dtype

        def __len__(self):
            return 3

        def __getitem__(self, index):
            return self.rows[index] / self.rows[index].max()

    words = zarr.open("a.zarr", mode="w", shape=3, dtype=">f4")
    words[:] = [1, 2, 3]
    for items in (Normalized(), pd.Series([5, 6, 7], [0, 2, 1]), words):
        assert listed(tfra.from_indexable(items).batch(3)) == [
            [items[n].tolist() for n in range(3)]
        ]


def test_netcdf4s_variables_are_masked_and_read_one_at_a_time():
    values = np.random.default_rng(0).integers(0, 99, (400, 50)) / 2
    values[1, 1] = np.nan
    chunks = {"chunksizes": (40, 50), "zlib": True, "_FillValue": -1}
    encoding = {"a": chunks, "b": chunks | {"dtype": "i2", "scale_factor": 0.5}}
    xr.Dataset(dict.fromkeys("ab", (("t", "x"), values))).to_netcdf("a.nc", encoding=encoding)
    with netCDF4.Dataset("a.nc") as file:
        a, b = (tfra.from_indexable(file[name]) for name in "ab")
        assert "chunks of 40 rows" in a.explain()
        for rows, read in tfra.zip(a, b).enumerate().shuffle().batch(64):
            np.testing.assert_array_equal(read, [values[rows]] * 2)


def test_a_keras_that_shards_in_the_graph_is_refused():
    """As `DataParallel` does up to Keras 3.14: it rebatches, and then takes the tensor."""
    rebatched = eval("data.rebatch(2)", {"__name__": "keras.old", "data": numbers(8).batch(4)})
    with pytest.raises(RuntimeError, match=r"Keras 3\.15"):
        tf.data.experimental.to_variant(rebatched)
