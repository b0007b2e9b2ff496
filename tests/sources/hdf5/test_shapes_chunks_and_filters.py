"""Shape × type × chunks × filters × axis, against h5py."""

import math
import tempfile

import h5py
import hdf5plugin
import numpy as np
import pytest
from hdf5_truth import assert_like_h5py, write
from hypothesis import given, settings
from hypothesis import strategies as st

TEXT, TOKENS = h5py.string_dtype(), h5py.vlen_dtype(np.dtype("i2"))
NUMBERS = [order + code for code in ("i2", "i4", "i8", "u2", "u4", "u8") for order in "<>"]
NUMBERS += [order + code for code in ("f2", "f4", "f8", "c8", "c16") for order in "<>"]
TYPES = [
    *NUMBERS,
    *("i1", "u1", "?", "S1", "S7", "S300", "V5"),
    h5py.enum_dtype({"cat": 0, "dog": 1}, ">i2"),
    h5py.string_dtype("utf-8", 6),
    ("f4", (2, 3)),
    (">i2", (3,)),
    ("S3", (2,)),
    [("id", ">i8"), ("flag", "?"), ("xy", "f4", (2,)), ("name", "S5")],
    [("a", "u1"), ("inner", [("z", "c8"), ("w", ">f2")])],
    {"names": ["late", "early"], "formats": ["i2", "f8"], "offsets": [20, 3], "itemsize": 31},
    [("a", "u1"), ("text", TEXT), ("b", ">i4"), ("more", TEXT), ("tokens", TOKENS), ("c", "f8")],
    TEXT,
    TOKENS,
]
BUILT_IN_CODECS = [{}, {"compression": "gzip"}, {"compression": "lzf"}]
PLUGIN_CODECS = [
    hdf5plugin.Zstd(),
    hdf5plugin.LZ4(),
    hdf5plugin.LZ4(nbytes=64),
    hdf5plugin.Blosc("lz4"),
    hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    hdf5plugin.Blosc2(),
    hdf5plugin.Blosc2("zlib", filters=hdf5plugin.Blosc2.BITSHUFFLE),
    *(hdf5plugin.Bitshuffle(cname=name) for name in ("none", "lz4", "zstd")),
    hdf5plugin.Bitshuffle(nelems=16),
]


def random_values(rng, shape, dtype):
    """Few enough different ones that they compress."""
    shape, dtype = (*shape, *dtype.shape), dtype.base
    values = np.zeros(shape, dtype)
    if dtype.names:
        for name in dtype.names:
            values[name] = random_values(rng, shape, dtype[name])
    elif dtype.hasobject:
        for at in np.ndindex(shape):
            row = rng.integers(97, 123, rng.integers(0, 9), "i2")
            values[at] = bytes(row.tolist()) if h5py.check_string_dtype(dtype) else row
    else:
        choices = [0, 1] if dtype.kind == "b" else [0, 32, 65, 66]
        raw = rng.choice(np.array(choices, "u1"), math.prod(shape) * dtype.itemsize)
        values = raw.view(dtype).reshape(shape)
    return values


def write_box(dataset, values, extent):
    if h5py.check_vlen_dtype(dataset.dtype) == np.int16:  # h5py takes a grid of these for one array
        for at in np.ndindex(extent):
            dataset[at] = values[at]
    else:
        dataset[tuple(map(slice, extent))] = values


@st.composite
def columns(draw, length, axis):
    dtype = np.dtype(draw(st.sampled_from(TYPES)))
    shape = draw(st.lists(st.integers(1, 7), min_size=max(0, axis), max_size=3))
    shape.insert(len(shape) if axis < 0 else axis, length)
    options = {"shape": tuple(shape), "dtype": dtype}
    if draw(st.integers(0, 4)):
        grows = [draw(st.sampled_from([size, size, size + 9, None])) for size in shape]
        options["maxshape"] = tuple(grows)
        options["chunks"] = tuple(draw(st.integers(1, most or 50)) for most in grows)
        if math.prod(options["chunks"]) * dtype.itemsize > 1 << 20:
            options["chunks"] = tuple(shape)
        # Plugins crash HDF5's writer on variable-length types, and it refuses checksums on them.
        options |= draw(st.sampled_from(BUILT_IN_CODECS + PLUGIN_CODECS * (not dtype.hasobject)))
        options["shuffle"] = draw(st.booleans())
        # h5py cannot read back these two with a checksum.
        fragile = options.get("compression") in (hdf5plugin.BSHUF_ID, hdf5plugin.BLOSC2_ID)
        options["fletcher32"] = not (dtype.hasobject or fragile) and draw(st.booleans())
    if dtype.kind in "iuf" and draw(st.booleans()):
        options["fillvalue"] = 7
    written = tuple(draw(st.integers(0, size)) for size in shape)
    return options, written if draw(st.integers(0, 3)) == 3 else tuple(shape)


@settings(max_examples=40)
@given(st.data())
@pytest.mark.slow
def test_grid(data):
    length, axis = data.draw(st.integers(1, 40)), data.draw(st.sampled_from([0, 0, 1, 2, -1]))
    chosen = data.draw(st.lists(columns(length, axis), min_size=5, max_size=5))
    libver = data.draw(st.sampled_from([None, "latest"]))
    user_block = data.draw(st.sampled_from([None, 512]))
    rng = np.random.default_rng(length)
    with tempfile.NamedTemporaryFile(suffix=".h5") as temporary:
        with h5py.File(temporary.name, "w", libver=libver, userblock_size=user_block) as file:
            for number, (options, written) in enumerate(chosen):
                dataset = file.create_dataset(str(number), **options)
                if all(written):
                    write_box(dataset, random_values(rng, written, dataset.dtype), written)
        grows_late = any(None in options.get("maxshape", ())[1:] for options, _ in chosen)
        fastest = "auto" if libver and grows_late else "native"
        names = list("01234")
        assert_like_h5py(temporary.name, names, (fastest, "python"), axis, zeros=names)


@pytest.mark.parametrize("chunks", [None, (4, 2)])
def test_every_type(tmp_path, chunks):
    rng = np.random.default_rng(0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number, dtype in enumerate(map(np.dtype, TYPES)):
            dataset = file.create_dataset(str(number), (9, 3), dtype, chunks=chunks)
            write_box(dataset, random_values(rng, (9, 3), dtype), (9, 3))
    assert_like_h5py(tmp_path / "a.h5", map(str, range(len(TYPES))))


@pytest.mark.parametrize(
    ("shape", "chunks"), [((5000,), (999,)), ((40, 130), (1, 130)), ((40, 13, 10), (16, 8, 10))]
)
def test_every_codec(tmp_path, shape, chunks):
    rng = np.random.default_rng(0)
    values = {
        "smooth": random_values(rng, shape, np.dtype("f4")),
        "noise": rng.integers(0, 256, shape, "u1"),  # Some filters give up and store it raw.
    }
    datasets = {
        f"{kind} {number}": {"data": data, "chunks": chunks, **codec}
        for kind, data in values.items()
        for number, codec in enumerate(BUILT_IN_CODECS + PLUGIN_CODECS)
    }
    assert_like_h5py(write(tmp_path / "a.h5", **datasets), datasets)
