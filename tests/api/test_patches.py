"""`patches`, against the slices of h5py and NumPy."""

import itertools
from pathlib import Path

import clusters
import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import tensorflow as tf
import xarray as xr
import zarr
from support import write_h5

import tfra
from tfra.distribution.processes import own_part
from tfra.execute.fingerprint import fingerprint
from tfra.native import library

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def counting(*shape, dtype="int32", first=0):
    return (np.arange(np.prod(shape)) + first).reshape(shape).astype(dtype)


def corners(extent, size, shift, drop_remainder):
    even = list(range(0, extent - size + 1, shift))
    reaches_the_edge = even and shift <= size and not drop_remainder
    return sorted({*even, extent - size}) if reaches_the_edge else even


def boxes(shape, size, shift=None, drop_remainder=False):
    size = [own or extent for own, extent in zip(size, shape, strict=False)]
    shift = size if shift is None else np.broadcast_to(shift, len(size))
    along = [
        [slice(at, at + n) for at in corners(extent, n, step, drop_remainder)]
        for extent, n, step in zip(shape, size, shift, strict=False)
    ]
    return list(itertools.product(*along))


def sliced(arrays, *tiling, **options):
    return [array[box] for array in arrays for box in boxes(array.shape, *tiling, **options)]


def assert_same(found, expected):
    found = list(found)
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        for a, b in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
            assert np.shape(a) == np.shape(b)
            np.testing.assert_array_equal(a, b)


def assert_gives(patches, expected):
    """In a graph and without one."""
    assert len(patches) == len(expected)
    assert_same(patches, expected)
    assert_same([patches[0], patches[-1]], [expected[0], expected[-1]])


def cuts_whole_elements(patches):
    return "cut from a whole element" in patches.explain()


def write_volumes(shapes, **options):
    volumes = [counting(*shape, first=1000 * n) for n, shape in enumerate(shapes)]
    for n, volume in enumerate(volumes):
        with h5py.File(f"v{n}.h5", "w") as file:
            file.create_dataset("image", data=volume, **options)
            file["mask"], file.attrs["label"] = (volume % 7).astype("u1"), n
    return volumes


def opened(columns="image", **options):
    return tfra.HDF5Dataset("v*.h5", columns, records="files", variable_shape=True, **options)


STORAGE = [
    {},
    {"compression": "gzip", "shuffle": True},
    {"compression": "lzf", "fletcher32": True},
    hdf5plugin.Zstd(),
    hdf5plugin.LZ4(),
    hdf5plugin.Blosc(),
    hdf5plugin.Blosc2(),
    hdf5plugin.Bitshuffle(),
]
TYPES = ["u1", ">i2", "f2", "f4", ">f8", "c8", ">c16", "i8", "?"]


@pytest.mark.parametrize("backend", ["native", "python"])
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_a_grid_of_layouts(rank, backend):
    rng = np.random.default_rng(rank)
    for n, (options, dtype) in enumerate(
        zip([None, *STORAGE] * 3, TYPES + TYPES[::-1] + TYPES, strict=True)
    ):
        shape, axis = rng.integers(3, 9, rank + 1), int(rng.integers(rank + 1))
        chunks = options is not None and tuple(int(rng.integers(1, each + 1)) for each in shape)
        with h5py.File(f"{n}.h5", "w", userblock_size=512 * (n % 2)) as file:
            values = rng.integers(0, 99 if dtype != "?" else 2, shape).astype(dtype)
            file.create_dataset("x", data=values, chunks=chunks or None, **options or {})
            records = np.moveaxis(file["x"][...], axis, 0)
        size = [int(rng.integers(4)) or None for _ in range(rng.integers(1, rank + 1))]
        shift = [None, 1, rng.integers(1, 4, len(size)).tolist()][n % 3]
        patches = tfra.HDF5Dataset(f"{n}.h5", "x", axis=axis, backend=backend).patches(size, shift)
        expected = np.stack(sliced(records, size, shift))
        assert len(patches) == len(expected) and not cuts_whole_elements(patches)
        np.testing.assert_array_equal(patches[:], expected)
        assert patches.element_spec == tf.TensorSpec(expected.shape[1:], np.dtype(dtype).name)


@pytest.mark.parametrize("backend", ["native", "python"])
def test_fields_array_types_labels_and_unwritten_chunks(backend):
    table = np.zeros((4, 5), [("id", "u1"), ("xy", ">i2", (3, 2))])
    table["id"], table["xy"] = counting(4, 5), counting(4, 5, 3, 2)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("table", data=table, chunks=(3, 2), compression="gzip")
        gaps = file.create_dataset("gaps", (4, 5, 3), ">i2", chunks=(2, 2, 2), fillvalue=258)
        gaps[1:3, 1, :2] = 5
        file["name"] = names = np.array([b"a", b"bc", b"d", b"e"], object)
        gaps = gaps[...]
    data = tfra.HDF5Dataset("a.h5", ("name", "table/xy", "table/id", "gaps"), backend=backend)
    expected = [
        (names[n], table["xy"][n][box], table["id"][n], gaps[n][box])
        for n in range(4)
        for box in boxes((5, 3), (2, 2), 1)
    ]
    assert_gives(patches := data.patches((2, 2), shift=1), expected)
    assert not cuts_whole_elements(patches)
    assert len(patches.select(patches.map(lambda name, *_: name == b"bc"))) == 8


@pytest.mark.parametrize("order", ["C", "F"])
def test_npy(order, backend):
    np.save("a.npy", values := np.asarray(counting(3, 5, 6, 2, dtype=">f4"), order=order))
    for records, arrays in (("rows", values), ("files", [values])):
        patches = tfra.NpyDataset("a.npy", records=records).patches((2, 3), shift=(1, 2))
        assert_gives(patches, sliced(arrays, (2, 3), (1, 2)))
        assert not cuts_whole_elements(patches)


def test_arrays_in_memory_and_in_a_store():
    values = counting(3, 6, 7)
    store = zarr.create_array("a.zarr", data=values, chunks=(1, 2, 4))
    for data in (tfra.from_tensor_slices(values), tfra.from_indexable(store)):
        assert_gives(patches := data.patches((2, 3)), sliced(values, (2, 3)))
        assert not cuts_whole_elements(patches)
    Path("a.zarr/c/0/2/1").write_bytes(b"a chunk of the record that the patch does not touch")
    assert_same([patches[0]], [values[0, :2, :3]])


@pytest.mark.parametrize("backend", ["native", "python"])
@pytest.mark.parametrize("size", [(2, 3, 2), (2, None), (4,)])
def test_volumes_of_several_shapes(size, backend):
    volumes = write_volumes([(4, 6, 3), (1, 3, 2), (5, 4, 4)], chunks=(1, 2, 2), compression="gzip")
    expected = [
        (volume[box], volume[box] % 7, n)
        for n, volume in enumerate(volumes)
        for box in boxes(volume.shape, size, 1)
    ]
    patches = opened(("image", "mask", "@label"), backend=backend)
    patches = patches.patches(size, shift=1, drop_remainder=True)
    assert_gives(patches, expected)
    assert not cuts_whole_elements(patches)


@pytest.mark.parametrize(
    ("step", "is_straight"),
    [
        (lambda x: x.select([2, 0, 2]).concatenate(x.skip(1)).repeat(2), True),
        (lambda x: x.concatenate(tfra.from_tensor_slices(counting(2, 2, 4))), True),
        (lambda x: x.shuffle(seed=1).at_epoch(3), True),
        (lambda x: tfra.zip(x, opened("mask"), tfra.Dataset.range(3)), True),
        (lambda x: tfra.zip(x, x.map(lambda a: -a)), False),
        (lambda x: x.map(tf.transpose).cache(), False),
        (lambda x: x.patches((3, 3)), False),
        (lambda x: x.padded_batch(3), False),
    ],
)
def test_after_other_steps(step, is_straight):
    write_volumes([(4, 6), (3, 3), (5, 4)])
    before, expected = step(opened()), []
    for element in before.as_numpy_iterator():
        leaves = tf.nest.flatten(element)
        for box in boxes(leaves[0].shape, (2, 2), (1, 2)):
            expected.append([leaf[box] if np.ndim(leaf) else leaf for leaf in leaves])
    assert_gives(patches := before.patches((2, 2), shift=(1, 2)), expected)
    assert cuts_whole_elements(patches) != is_straight


def test_volumes_of_one_shape_may_be_shuffled_first():
    write_volumes([(4, 6)] * 3)
    volumes = opened().shuffle(seed=0).repeat()
    assert_gives(patches := volumes.patches((2, 3)).take(24), sliced(volumes[:6].numpy(), (2, 3)))
    assert not cuts_whole_elements(patches)


def test_every_patch_of_an_element_has_its_draws():
    noisy = tfra.from_tensor_slices(np.zeros((3, 4), "f4")).random_map(
        lambda x, seed: x + tf.random.stateless_normal([4], seed), seed=0
    )
    assert_gives(noisy.patches([2]).at_epoch(1), sliced(noisy.at_epoch(1)[:].numpy(), [2]))


def test_where_the_counts_cannot_be_known_it_is_a_stream():
    write_volumes([(4, 6), (2, 3), (5, 4)])
    pairs = opened(("image", "mask"))
    for before in (pairs.filter(lambda x, y: x[0, 0] > 0), pairs.shuffle(seed=0)):
        images = [x.numpy() for x, _ in before.at_epoch(0)]
        expected = [(each, each % 7) for each in sliced(images, (2, 3))]
        assert_same(before.patches((2, 3)).at_epoch(0), expected)
    uneven = pairs.map(lambda x, y: (x[1:], y)).filter(lambda *_: True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="cuts all columns alike"):
        list(uneven.patches((2, 3)))


def ways_to_read(columns, backend):
    """Straight from the files, cut from whole elements, and as a stream."""
    data = opened(columns, backend=backend)
    return data, data.map(lambda *element: element), data.filter(lambda *_: True)


def test_patches_reach_every_value():
    image = counting(600, 600)
    data = tfra.from_tensor_slices(image[None])
    patches, stitched = data.patches((512, 512), shift=256), np.full_like(image, -1)
    for (*_, (y, x)), patch in zip(patches.keys(), patches, strict=True):
        stitched[y : y + 512, x : x + 512] = patch
    np.testing.assert_array_equal(stitched, image)
    assert_gives(data.patches((512, 512), 256, drop_remainder=True), [image[:512, :512]])
    assert len(data.patches((100, 100), shift=400)) == 4  # They are meant to leave gaps.


@pytest.mark.parametrize("backend", ["native", "python"])
@pytest.mark.parametrize("shapes", [[(5, 2), (1, 7), (3, 4)], [(2, 5)] * 2])
def test_an_element_that_is_too_small(shapes, backend):
    volumes = write_volumes(shapes)
    expected = [
        (np.pad(x, widths, constant_values=-1), np.pad(x % 7, widths, constant_values=9), n)
        for n, volume in enumerate(volumes)
        for x in sliced([volume], np.minimum(volume.shape, (3, 4)))
        for widths in [[(0, 3 - x.shape[0]), (0, 4 - x.shape[1])]]
    ]
    for data in ways_to_read(("image", "mask", "@label"), backend):
        with pytest.raises((ValueError, tf.errors.OpError), match=r"too small.*`padding_values`"):
            list(data.patches((3, 4)))
        patches = data.patches((3, 4), padding_values=(-1, 9, 0))
        assert_same(patches, expected)
        assert patches.element_spec[0].shape == (3, 4)
        with pytest.raises(ValueError, match="has -1, which is no uint8"):
            data.patches((3, 4), padding_values=-1)
    assert not cuts_whole_elements(opened().patches((3, 4), padding_values=0))


@pytest.mark.parametrize("backend", ["native", "python"])
@pytest.mark.parametrize("channels", [0, 2], ids=["first", "last"])
@pytest.mark.parametrize("shapes", [[(5, 7), (6, 4)], [(5, 7)] * 2])
def test_a_mask_without_the_channels_is_cut_alike(shapes, channels, backend):
    expected = []
    for n, shape in enumerate(shapes):
        mask = counting(*shape, first=100 * n)
        write_h5(f"v{n}.h5", image=np.stack([mask, -mask], channels), mask=mask, label=[n, 1, 1])
        parts = sliced([mask], (3, 2))
        expected += [(np.stack([x, -x], channels), x, np.array([n, 1, 1])) for x in parts]
    size = (None, 3, 2) if channels == 0 else (3, 2, None)
    ways = ways_to_read(("image", "mask", "label"), backend)
    in_memory = tfra.zip(*(tfra.from_tensor_slices(x[None]) for x in ways[0][0]))
    for data in ways:
        assert_same(data.patches(size), expected)
    assert_same(in_memory.patches(size), expected[:8])
    assert not cuts_whole_elements(ways[0].patches(size))


def test_a_vector_is_a_mask_only_if_it_has_the_length_of_the_axis():
    signals = counting(1, 3, 8)
    data = tfra.from_tensor_slices((signals, signals[:, 0], [[1, 0]]))
    expected = [
        (signals[0, :, at : at + 4], np.arange(at, at + 4), np.array([1, 0])) for at in (0, 4)
    ]
    assert_gives(data.patches((None, 4)), expected)


@pytest.mark.slow
def test_two_workers_share_the_patches_out():
    expected = sliced(write_volumes([(5, 7), (6, 4)], chunks=(2, 2)), (3, 2))
    workers = clusters.run("training:patches_of", 2, pattern=str(Path("v*.h5").resolve()))
    assert [len(own) for own in workers] == [6, 6]
    assert sorted(workers[0] + workers[1]) == sorted(patch.tolist() for patch in expected)


def test_a_patch_that_fits_no_element_is_refused():
    data = tfra.from_tensor_slices(counting(2, 3, 3))
    for before in (data, data.map(lambda x: -x), data.repeat()):
        with pytest.raises(ValueError, match=r"\(4, 1\).*\(3, 3\)"):
            before.patches((4, 1), drop_remainder=True)


@pytest.mark.parametrize("backend", ["native", "python"])
def test_netcdf_is_decoded_by_file(backend):
    for n in range(2):
        with netCDF4.Dataset(f"{n}.nc", "w") as file:
            for name, length in (("time", None), ("y", 4), ("x", 5)):
                file.createDimension(name, length)
            file.createVariable("time", "i4", ("time",))[:] = range(3)
            heat = file.createVariable("heat", "i2", ("time", "y", "x"), fill_value=-9)
            heat.scale_factor, heat.add_offset = 0.5, 100.0 * n
            heat[:2] = np.ma.masked_equal(counting(2, 4, 5), 7)
    grids = [xr.load_dataset(f"{n}.nc")["heat"].values for n in range(2)]
    rows = tfra.HDF5Dataset("*.nc", "heat", backend=backend)
    assert_gives(rows.patches((2, 2), shift=1), sliced(np.concatenate(grids), (2, 2), 1))
    files = tfra.HDF5Dataset("*.nc", "heat", records="files", backend=backend)
    assert_gives(files.patches((2, 3), shift=1), sliced(grids, (2, 3), 1))


@pytest.mark.parametrize("backend", ["native", "python"])
def test_a_trillion_corners_of_a_volume_beyond_the_limit(backend):
    with h5py.File("huge.h5", "w") as file:
        options = {"chunks": (256,) * 3, "fillvalue": 3, "compression": "lzf"}
        file.create_dataset("x", (10_007,) * 3, "u1", **options)[-1, -1, -1] = 9
    volume = tfra.HDF5Dataset("huge.h5", "x", records="files", backend=backend)
    for read_whole in (lambda: volume[0], lambda: list(volume.map(tf.identity).patches((8, 8, 8)))):
        with pytest.raises((ValueError, tf.errors.OpError), match=r"huge.h5.*933 GiB.*`patches`"):
            read_whole()
    patches = volume.patches((8, 8, 8), shift=1)
    assert len(patches) == 10**12
    assert patches.keys()[-1] == ("huge.h5", 0, (9999,) * 3)
    assert patches[-1].numpy().sum() == 511 * 3 + 9
    crops = patches.shuffle(seed=0).take(6).batch(3)
    assert_same(crops, [np.full((3, 8, 8, 8), 3)] * 2)


def test_an_npy_beyond_the_limit():
    np.lib.format.open_memmap("huge.npy", "w+", "u1", (200_000, 100_000))[-1, -1] = 9
    volume = tfra.NpyDataset("huge.npy", records="files")
    with pytest.raises(ValueError, match=r"huge.npy.*19 GiB.*`patches`"):
        list(volume)
    assert volume.patches((1, 2))[-1].numpy().tolist() == [[0, 9]]


def test_only_the_chunks_that_are_touched_are_decoded_and_only_once():
    write_volumes([(16, 16, 16)], chunks=(4, 4, 4), compression="gzip")
    patches, decoded = opened().patches((4, 4, 4), shift=2), library.load().functions
    before = decoded.tfra_chunks_decoded()
    patches[[1, 1, 0]], patches[2]
    assert decoded.tfra_chunks_decoded() - before == 2


def test_a_damaged_chunk_costs_only_its_patches():
    (volume,) = write_volumes([(8, 8)], chunks=(4, 4), compression="gzip")
    with h5py.File("v0.h5", "r+") as file:
        file["image"].id.write_direct_chunk((0, 4), b"not gzip")
    patches = opened().patches((4, 4))
    with pytest.raises(tf.errors.DataLossError, match=r'v0.h5: column "image", record 0'):
        patches[1]
    assert_same(patches.ignore_errors(), [volume[:4, :4], volume[4:, :4], volume[4:, 4:]])


@pytest.mark.parametrize("options", [{}, {"chunks": (8, 32, 32), "compression": "lzf"}])
def test_of_a_remote_volume_only_a_part_is_fetched(options, served, root):
    (volume,) = write_volumes([(64, 256, 256)], **options)
    data = tfra.HDF5Dataset(f"{served.url}/v0.h5", ("image", "@label"), records="files")
    crops = data.patches((4, 8, 8), shift=1).shuffle(seed=0).take(3)
    served.sent.clear()
    found = [x for x, _ in crops]
    assert 0 < sum(served.sent) < volume.nbytes / 20
    _, _, starts = zip(*crops.at_epoch(0).keys(), strict=True)
    assert_same(found, [volume[z : z + 4, y : y + 8, x : x + 8] for z, y, x in starts])


def test_keys_have_the_corner_and_select_by_it():
    volumes = write_volumes([(2, 4), (4, 2)])
    patches = opened().patches((2, 2))
    starts = [(0, (0, 0)), (0, (0, 2)), (1, (0, 0)), (1, (2, 0))]
    assert patches.keys() == [(f"v{n}.h5", 0, corner) for n, corner in starts]
    assert opened().map(tf.abs).patches((2, 2)).keys() == patches.keys()
    assert_gives(patches.select([("v1.h5", 0, (2, 0))]), [volumes[1][2:]])
    assert len(patches.select(["v0.h5"])) == 2
    with pytest.raises(KeyError, match=r"are like.*\(0, 0\)"):
        patches.select([("v1.h5", 0, (1, 0))])


def test_a_split_through_overlapping_patches_is_refused():
    write_volumes([(4, 4), (4, 6), (6, 4), (4, 4)])
    with pytest.raises(ValueError, match="These patches overlap"):
        opened().patches((2, 2), shift=1).map(tf.abs).split([0.5, 0.5])
    assert list(map(len, opened().patches((2, 2)).split([0.5, 0.5]))) == [10, 10]
    with pytest.raises(ValueError, match=r"edges overlap.*`drop_remainder=True`"):
        opened().patches((3, 3)).split([0.5, 0.5])
    assert len(opened().patches((3, 3), drop_remainder=True).split([0.5, 0.5])[0]) == 3
    before = [each.patches((2, 2), shift=1) for each in opened().split([0.5, 0.5], groups="file")]
    for parts in (before, opened().patches((2, 2), shift=1).split([0.5, 0.5], groups="file")):
        first, second = ({int(x[0, 0]) // 1000 for x in part} for part in parts)
        assert sorted([*first, *second]) == [0, 1, 2, 3]


def test_processes_share_out_the_batches():
    expected = sliced(write_volumes([(4, 4), (4, 6)]), (2, 2))
    for volumes in (opened(), opened().map(tf.abs)):
        batches = volumes.patches((2, 2)).batch(10)
        halves = [tfra.Dataset(own_part(batches._plan, 2, index))[0] for index in range(2)]
        assert_same(np.concatenate(halves), expected)
    with pytest.raises(ValueError, match="not batched"):
        own_part(opened().padded_batch(2).patches((1, 2))._plan, 2, 0)


def test_the_fingerprint_tells_the_tiling_and_the_content():
    def lines(size=(2, 2), shift=None, **options):
        return fingerprint(opened(**options).patches(size, shift, drop_remainder=True)._plan)

    write_volumes([(4, 4), (1, 4), (4, 6)])
    first = lines()
    assert first == lines(backend="python")
    assert first[-1].startswith("patches(size=[2, 2], shift=[2, 2], firsts=")
    assert first not in (lines(shift=1), lines(size=(2, 1)))
    with h5py.File("v2.h5", "r+") as file:
        file["image"][3, 5] = -1
    assert first != lines()


def test_explain_names_patches_for_a_map_that_crops():
    data = tfra.HDF5Dataset(write_h5("a.h5", x=np.zeros((2, 256, 256), "f4")), "x")
    assert "keeps 1/64 of what is read" in data.map(lambda x: x[:32, :32]).explain()
    assert "`patches`" in data.map(lambda x: tf.image.random_crop(x, [32, 32])).explain()
    for fine in (data.map(lambda x: x[1:]), data.map(tf.reduce_sum), data.patches((32, 32))):
        assert "`patches`" not in fine.explain()


def test_what_is_refused():
    data = tfra.from_tensor_slices((counting(2, 4, 4), counting(2, 3)))
    for arguments, message in [
        (((2, 0),), "`size` must be at least 1"),
        (((2, 2), 0), "`shift` must be at least 1"),
        (((2, 2), [1]), "one for each axis"),
        (((2, 2, 2),), "no column has as many"),
        (([2],), r"the axes \(4,\) and another with \(3,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.patches(*arguments)
    assert len(data.patches((2, None))) == len(data.map(lambda x, y: x).patches([2])) == 4
    unknown = data.map(lambda x, y: tf.numpy_function(np.abs, [x], tf.int32))
    with pytest.raises(TypeError, match="of a known rank"):
        unknown.patches([2])
    assert len(unknown.map(lambda x: tf.ensure_shape(x, [None, 4])).patches([2])) == 4
