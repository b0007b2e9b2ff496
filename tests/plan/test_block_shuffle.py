"""`block_shuffle`."""

import time

import h5py
import numpy as np
import pytest
from support import listed, plain

import tfra
from tfra.execute.passes import as_pipeline
from tfra.native import library
from tfra.plan.replicas import split_for

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

counted = tfra.Dataset.range


def order(data, epoch=0):
    return data.at_epoch(epoch)[:].numpy()


def test_every_size_gives_an_exact_permutation():
    rng = np.random.default_rng(0)
    for _ in range(300):
        lengths = rng.integers(0, rng.choice([4, 200]), rng.integers(1, 4))
        data = counted(0)
        for length in lengths:
            data = data.concatenate(counted(len(data), len(data) + length))
        size, window = int(rng.integers(1, 12)), int(rng.choice([1, 2, 3, 5, 8, 16, 64]))
        mixed = order(data.block_shuffle(size, window, seed=0))
        assert sorted(mixed) == list(range(len(data))), (lengths, size, window)


def test_passes_indexing_and_skipping_agree():
    data = counted(1003).block_shuffle(7, 8)
    first, second = listed(data), listed(data)
    assert first != second
    assert [first, second] == [order(data, epoch).tolist() for epoch in (0, 1)]
    assert listed(data.at_epoch(1).skip(990)) == second[990:]
    huge = counted(10**15).block_shuffle(seed=0)
    assert listed(huge.skip(10**15 - 3)) == plain(huge[-3:])
    with pytest.raises(ValueError, match="no seed"):
        data.shard(2, 0)


@pytest.mark.parametrize("length", [6400, 6437, 7000])
def test_only_a_window_of_blocks_is_open_and_other_blocks_meet_in_each_epoch(length):
    data = counted(length).block_shuffle(50, 16, seed=0)
    blocks = order(data) // 50
    spans = [np.flatnonzero(blocks == each)[[0, -1]] for each in np.unique(blocks)]
    assert max(sum(a <= at <= b for a, b in spans) for at in range(0, length, 10)) == 16
    assert set(blocks[:800]) != set(order(data, 1)[:800] // 50)


def test_sorted_classes_mix_almost_as_in_a_full_shuffle():
    length = 400 * 64 * 80
    labels = order(counted(length).block_shuffle(400, 64, seed=0)) * 10 // length
    counts = (labels.reshape(-1, 256, 1) == np.arange(10)).sum(1)
    assert ((counts - 25.6) ** 2 / 25.6).sum(1).mean() / 9 <= 1.3


def test_the_order_is_pinned():
    assert order(counted(45).block_shuffle(4, 3, seed=0), 1).tolist() == [
        1, 2, 41, 43, 24, 25, 26, 27, 0, 3, 40, 42, 8, 10, 28, 30, 20, 21, 22, 23, 9, 11, 29, 31,
        5, 6, 32, 35, 16, 17, 18, 19, 4, 7, 33, 34, 36, 38, 39, 12, 13, 14, 15, 44, 37,
    ]  # fmt: skip
    assert plain(counted(10**9).block_shuffle(seed=1)[[0, 1, 10**8, -1]]) == [
        92690897,
        28930535,
        618362873,
        386194076,
    ]


@pytest.mark.parametrize("workers", [2, 4, 8])
def test_workers_touch_blocks_of_their_own(workers):
    data = counted(50_123).block_shuffle(100, 16, seed=0)
    shards = [order(data.shard(workers, n)) for n in range(workers)]
    assert sum(len(set(each // 100)) for each in shards) <= 1.05 * 502
    batches = data.at_epoch(0).batch(4000)
    parts = [
        listed(as_pipeline(split_for(batches._plan, workers), parts=[n])) for n in (0, workers - 1)
    ]
    assert [np.concatenate(each).tolist() for each in parts] == [
        shards[n].tolist() for n in (0, -1)
    ]


def test_blocks_follow_chunks_and_files_and_each_is_decoded_once(monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_MB", "10")
    for name, rows in (("a", range(0, 10_100)), ("b", range(10_100, 20_000))):
        with h5py.File(f"{name}.h5", "w") as file:
            x = np.repeat(np.array(rows, "f4")[:, None], 1024, 1)
            file.create_dataset("x", data=x, chunks=(100, 1024), compression="lzf")
    data = tfra.HDF5Dataset("*.h5", "x").map(lambda x: x[0])
    assert "block_size=200, window=16" in repr(data.block_shuffle())
    decoded = library.load().functions.tfra_chunks_decoded
    before = decoded()
    # As in training, the loop is slower than the reading, which so gets as far ahead as it may.
    batches = [time.sleep(0.002) or x for x in data.block_shuffle(window=4).batch(64)]
    assert sorted(np.concatenate(batches)) == list(range(20_000))
    assert decoded() - before <= 200 * 1.05
    with pytest.warns(UserWarning, match="does not fit the chunk cache"):
        iter(data.block_shuffle())


@pytest.mark.parametrize("chunks", [(1, 1024), (1, 512)])
def test_chunks_that_no_records_share_are_not_decoded_ahead_in_vain(monkeypatch, chunks):
    monkeypatch.setenv("TFRA_CACHE_MB", "0.2")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.ones((1000, 1024), "f4"), chunks=chunks, compression="lzf")
    decoded = library.load().functions.tfra_chunks_decoded
    before = decoded()
    list(tfra.HDF5Dataset("a.h5", "x").block_shuffle(5, 2).batch(10))
    assert decoded() - before == 1000 * 1024 // chunks[1]


def test_it_warns_after_a_step_that_scatters():
    with pytest.warns(UserWarning, match="reads at random all the same"):
        counted(100).split([0.5, 0.5])[0].block_shuffle(2, 2)
