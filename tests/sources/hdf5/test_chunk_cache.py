"""The cache of decoded chunks, and readers side by side."""

import gc
import warnings
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from hdf5_truth import both_backends, flip_byte, opened_quietly, plain, ragged, write

import tfra
from tfra.execute.caches import open_plan
from tfra.native import library

VALUES = np.arange(1000 * 16 * 16, dtype="i4").reshape(1000, 16, 16)  # 1 MB
IN_16_CHUNKS = {"data": VALUES, "chunks": (250, 8, 8), "compression": "gzip"}


@pytest.fixture
def op():
    gc.collect()
    functions = library.load().functions
    functions.tfra_set_cache_budget(0)  # Empties it. The next dataset sets the budget again.
    return functions


def decodes(op, read):
    before = op.tfra_chunks_decoded()
    read()
    return op.tfra_chunks_decoded() - before


def test_a_chunk_is_decoded_once_in_all_if_the_data_fits(tmp_path, op):
    data = tfra.HDF5Dataset(write(tmp_path / "a.h5", x=IN_16_CHUNKS), "x")
    batches = data.shuffle(seed=0).batch(50)
    assert [decodes(op, lambda: list(batches)) for _ in range(2)] == [16, 0]


def test_a_chunk_is_decoded_once_a_batch_with_no_cache(tmp_path, op, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_MB", "0")
    table = np.zeros(1000, "i4, f8, S3")
    table["f0"] = np.arange(1000)
    chunked = {"data": table, "chunks": (250,), "compression": "gzip"}
    data = opened_quietly(write(tmp_path / "a.h5", x=IN_16_CHUNKS, table=chunked), ("x", "table"))
    order = np.random.default_rng(0).permutation(1000)[:100]
    assert decodes(op, lambda: data[order]) == 16 + 4
    assert plain(data[order]) == plain((VALUES[order], table[order]))
    assert op.tfra_cached_bytes() == 0


@pytest.mark.parametrize(
    ("megabytes", "fewest", "most"), [(2, 0, 0), (0.5, 488, 560), (0.05, 1000, 1000)]
)
def test_lone_records_are_kept_unless_too_few_would_be_found(
    tmp_path, op, monkeypatch, megabytes, fewest, most
):
    monkeypatch.setenv("TFRA_CACHE_MB", str(megabytes))
    path = write(tmp_path / "a.h5", x=IN_16_CHUNKS | {"chunks": (1, 16, 16), "shuffle": True})
    data = tfra.HDF5Dataset(path, "x")
    batches = data.shuffle(seed=0).batch(50)
    assert decodes(op, lambda: list(batches)) == 1000
    assert fewest <= decodes(op, lambda: list(batches)) <= most
    order = [5, 999, 5, *range(300, 700)]
    assert np.array_equal(data[order], VALUES[order])


def test_lone_records_give_way_to_shared_chunks_and_come_back(tmp_path, op, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_MB", "1.5")
    lone = IN_16_CHUNKS | {"chunks": (1, 16, 16), "data": -VALUES, "shuffle": True}
    path = write(tmp_path / "a.h5", shared=IN_16_CHUNKS, lone=lone)
    lone, shared = tfra.HDF5Dataset(path, "lone"), tfra.HDF5Dataset(path, "shared")
    assert [decodes(op, lambda: lone[7]) for _ in range(2)] == [1, 0]
    assert op.tfra_cached_bytes() < 2 * VALUES[7].nbytes
    lone[:], shared[:]
    assert decodes(op, lambda: shared[:]) == 0 < decodes(op, lambda: lone[:]) < 1000
    for order in np.random.default_rng(0).integers(0, 1000, (20, 300)):
        assert np.array_equal(lone[order], -VALUES[order])
        assert np.array_equal(shared[order], VALUES[order])
        assert op.tfra_cached_bytes() <= 1.5 * 2**20
    lone = shared = None
    gc.collect()
    assert op.tfra_cached_bytes() == 0


def test_lone_records_of_several_sizes_and_unwritten_ones(tmp_path, op):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for n in range(1, 30):
            made = file.create_dataset(f"x/{n:02}", (n,), "i4", chunks=(n,), compression="gzip")
            if n % 4:
                made[:] = n
    data = opened_quietly(tmp_path / "a.h5", "x/*", variable_shape=True, defaults={"x/*": 0})
    got = []
    assert [decodes(op, lambda: got.extend(data)) for _ in range(2)] == [22, 0]
    assert [x.numpy().tolist() for x in got] == [[n * (n % 4 > 0)] * n for n in range(1, 30)] * 2


def test_records_decoded_in_runs_keep_their_order_around_a_damaged_one(tmp_path, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_MB", "0.1")
    path = write(tmp_path / "a.h5", x=IN_16_CHUNKS | {"chunks": (1, 16, 16)})
    order = tfra.Dataset.range(1000).shuffle(seed=0)[:].numpy()
    with h5py.File(path) as file:
        stored = file["x"].id.get_chunk_info(order[100])
    flip_byte(path, stored.byte_offset + stored.size // 2)
    data = tfra.HDF5Dataset(path, "x")
    assert open_plan(data.shuffle()._plan, True)[data._plan].decodes_for_each_read
    batches = tfra.zip(data, np.arange(1000)).shuffle(seed=0).batch(7).ignore_errors()
    x, y = map(np.concatenate, zip(*batches, strict=True))
    assert np.array_equal(y, np.delete(order, range(98, 105)))
    assert np.array_equal(x, VALUES[y])


def test_a_chunk_in_use_outlasts_older_and_newer_ones(tmp_path, op, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_MB", "0.25")  # two chunks
    data = opened_quietly(write(tmp_path / "a.h5", x=IN_16_CHUNKS | {"chunks": (100, 16, 16)}), "x")
    assert decodes(op, lambda: [data[row] for n in range(1, 10) for row in (0, 0, 100 * n)]) == 10


def test_datasets_share_one_budget_and_leave_nothing_behind(tmp_path, op, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_MB", "1.5")
    paths = [write(tmp_path / f"{n}.h5", x=IN_16_CHUNKS | {"data": VALUES + n}) for n in range(3)]
    datasets = [tfra.HDF5Dataset(path, "x") for path in paths]
    for n in (0, 1, 2, 0):
        assert np.array_equal(datasets[n][:], VALUES + n)
        assert VALUES.nbytes < op.tfra_cached_bytes() <= 1.5 * 2**20
    del datasets
    gc.collect()
    assert op.tfra_cached_bytes() == 0


def test_the_default_budget_and_a_bad_one(monkeypatch):
    for available, budget in [(2**40, 2**30), (2**30, 2**28)]:
        monkeypatch.delenv("TFRA_CACHE_MB", raising=False)
        monkeypatch.setattr("tfra.common.machine.memory", lambda available=available: available)
        assert library.cache_budget() == budget
    monkeypatch.setenv("TFRA_CACHE_MB", "lots")
    with pytest.raises(ValueError, match="TFRA_CACHE_MB is 'lots'"):
        library.cache_budget()


def test_waste_that_the_cache_cannot_absorb_gets_one_warning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dwarfed = IN_16_CHUNKS | {"data": VALUES[:10], "maxshape": (None, 16, 16)}
    dwarfed["chunks"] = (1000, 16, 16)
    write("a b.h5", x=IN_16_CHUNKS, fine=IN_16_CHUNKS | {"chunks": (5, 16, 16)}, dwarfed=dwarfed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tfra.HDF5Dataset("a b.h5", "x", stage=False)
        monkeypatch.setenv("TFRA_CACHE_MB", "0.5")
        tfra.HDF5Dataset("a b.h5", "fine", stage=False)
    for name, factor in [("x", "250"), ("dwarfed", "1,000")]:
        with pytest.warns(UserWarning, match=f"{factor}×.*tfra convert 'a b.h5' repacked") as got:
            tfra.HDF5Dataset("a b.h5", name, stage=False)
        assert len(got) == 1


@both_backends
def test_parallel_reads_and_live_iterators_keep_samples_with_labels(tmp_path, backend, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_MB", "0.3")  # so that chunks are evicted while in use
    tokens = ragged([[n] * (1 + n % 3) for n in range(1000)], "i4")
    path = write(tmp_path / "a.h5", x=IN_16_CHUNKS, y=np.arange(1000), tokens=tokens)
    data = opened_quietly(path, ("x", "y", "tokens"), backend=backend)

    def labels_of(batch):
        x, y, tokens = batch
        assert np.array_equal(x, VALUES[y])
        assert np.array_equal(tokens.to_tensor()[:, 0], y)
        return y.numpy().tolist()

    orders = np.random.default_rng(0).integers(0, 1000, (32, 40)).tolist()
    data[[0, 1]]  # traces it
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda order: labels_of(data[order]), orders)) == orders
    batches = data.shuffle(seed=0).batch(100)
    seen = [[labels_of(batch) for batch in pair] for pair in zip(batches, batches, strict=True)]
    first, second = np.moveaxis(seen, 1, 0).reshape(2, -1).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(1000))
