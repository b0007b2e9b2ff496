"""Files that xarray, netCDF4, AnnData and pandas wrote, against what those read."""

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
import xarray as xr
from conventions import WAYS, assert_reads, info
from range_server import serving
from support import listed, plain, write_h5

import tfra
from tfra.cli import main

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def write_grid(path, **encoding):
    values = np.random.default_rng(0).uniform(250, 300, (9, 4, 4))
    values[2, 1] = np.nan
    coordinates = {"lat": range(4), "lon": range(4), "level": range(4), "time": range(9)}
    grid = xr.Dataset({"t": (("time", "lat", "lon"), values)}, coordinates)
    grid.to_netcdf(path, engine="netcdf4", encoding={"t": encoding})
    with xr.open_dataset(path) as written:
        return written["t"].values


@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 270.0, "_FillValue": -32767},
        {
            "dtype": "i2",
            "scale_factor": np.float32(0.1),
            "add_offset": np.float32(9),
            "_FillValue": 0,
        },
        {"dtype": "i4", "scale_factor": np.float32(0.1), "missing_value": -1, "zlib": True},
        {"dtype": "i1", "scale_factor": 1.5, "_Unsigned": "true", "_FillValue": -1},
        {"dtype": "i2", "_FillValue": -9},
        {"dtype": "f4", "_FillValue": 1e20},
    ],
)
def test_each_files_own_packing_equals_xarrays(encoding):
    other = encoding | {key: encoding[key] * 2 for key in {"scale_factor"} & set(encoding)}
    expected = np.concatenate([write_grid("a.nc", **encoding), write_grid("b.nc", **other)])
    for how in WAYS:
        assert_reads(tfra.HDF5Dataset("*.nc", "t", **how), expected)


def test_a_packed_scalar_is_decoded_too():
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 275.0, "_FillValue": 0}
    xr.Dataset({"t": ("time", [1, 2]), "s": 273.15}).to_netcdf("a.nc", encoding={"s": packing})
    with xr.open_dataset("a.nc") as file:
        expected = file["t"].values, file["s"].values.repeat(2)
    assert_reads(tfra.HDF5Dataset("a.nc", ("t", "s")), expected)


def test_stored_values_are_an_option_and_have_a_cache_of_their_own(capsys):
    meant = write_grid("a.nc", dtype="f4", _FillValue=1e20)
    with xr.open_dataset("a.nc", mask_and_scale=False) as file:
        stored = file["t"].values
    for decode, expected in ((False, stored), (None, meant), (True, meant)):
        data = tfra.HDF5Dataset("a.nc", "t", decode=decode)
        assert_reads(data.cache("cached"), expected)
    told = info(capsys, "a.nc")
    assert (told["records"], told["python"]) == (9, "tfra.HDF5Dataset('a.nc', 't')")


def test_a_scale_that_is_not_one_number_is_refused():
    with h5py.File(write_h5("a.h5", x=np.ones((3, 2), "i2")), "r+") as file:
        file["x"].attrs["scale_factor"] = [1.0, 2.0]
    with pytest.raises(ValueError, match=r"a.h5.*not one number.*decode=False"):
        tfra.HDF5Dataset("a.h5", "x")
    assert_reads(tfra.HDF5Dataset("a.h5", "x", decode=False), np.ones((3, 2), "i2"))


def test_a_variable_that_is_called_like_a_dimension(capsys):
    with netCDF4.Dataset("a.nc", "w") as file:
        for group in (file, file.createGroup("g")):
            group.createDimension("sample", 4), group.createDimension("label", 4)
            group.createVariable("label", "i4", ("sample",))[:] = [5, 6, 7, 8]
            group["label"].gain = 2
    data = tfra.HDF5Dataset("a.nc", ("label", "g/label", "g/label@gain"))
    assert listed(data) == [(n, n, [2]) for n in (5, 6, 7, 8)]
    assert "_nc4" not in str(info(capsys, "a.nc")["candidates"])
    with pytest.raises(ValueError, match=r"a.nc.*a netCDF dimension, and has no values"):
        tfra.HDF5Dataset("a.nc", "sample")
    with pytest.raises(ValueError, match=r'without a `\*`, as in "g/label"'):
        tfra.HDF5Dataset("a.nc", "g*/label")


def write_short_variables(path, length):
    """Returns what netCDF4 reads, with NaN for masked floats."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None), file.createDimension("band", 2)
        file.createVariable("full", "f4", ("time", "band"))[:length] = 1
        file.createVariable("plain", "f4", ("time", "band"))[:2] = 2
        file.createVariable("count", "i4", ("time",))[:3] = [1, 2, 3]
        file.createVariable("masked", "f8", ("time",), fill_value=-1, zlib=True)[:1] = 4
        file.createVariable("none", "f4", ("time",))
    with netCDF4.Dataset(path) as file:
        read = {name: each[:] for name, each in file.variables.items()}
    return {n: x.filled(np.nan) if x.dtype.kind == "f" else x.data for n, x in read.items()}


@pytest.mark.parametrize("how", WAYS)
def test_variables_that_are_shorter_than_their_unlimited_dimension(how):
    first, second = write_short_variables("a.nc", 5), write_short_variables("b.nc", 7)
    for name, values in first.items():
        data = tfra.HDF5Dataset("?.nc", name, **how)
        assert_reads(data, np.concatenate([values, second[name]]))
    whole = tfra.HDF5Dataset("a.nc", "plain", records="files", **how)
    assert_reads(whole, first["plain"][None])
    assert_reads(tfra.HDF5Dataset("a.nc", "plain", axis=1, **how), first["plain"].T)


def test_short_variables_are_converted_whole():
    first, second = write_short_variables("a.nc", 5), write_short_variables("b.nc", 7)
    assert main(["convert", "a.nc", "b.nc", "out.h5"]) == 0
    for name, values in first.items():
        assert_reads(tfra.HDF5Dataset("out.h5", name), np.concatenate([values, second[name]]))


def test_a_short_variable_with_no_fill_value_is_refused():
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("time", None)
        file.createVariable("full", "f4", ("time",))[:3] = 1
        file.createVariable("x", "f4", ("time",), fill_value=False)[:2] = 1
    with pytest.raises(ValueError, match=r"a.nc.*only \(2,\) of its shape \(3,\).*Write the rest"):
        tfra.HDF5Dataset("a.nc", "x")
    with netCDF4.Dataset("a.nc", "r+") as file:
        file["x"][2] = 1
    assert listed(tfra.HDF5Dataset("a.nc", "x")) == [1, 1, 1]


@pytest.mark.parametrize("mark", ["MATLAB_empty", "MATLAB_object_decode"])
def test_matlabs_bookkeeping_is_no_record(mark):
    with h5py.File(write_h5("a.mat", x=np.ones(2), e=np.array([0, 3], "u8")), "r+") as file:
        file["e"].attrs[mark] = np.uint8(1)
    for columns in ("e", "*"):
        with pytest.raises(ValueError, match=r'a.mat: column "e": it is an? .*MATLAB'):
            tfra.HDF5Dataset("a.mat", columns, variable_shape=True)


@pytest.mark.parametrize("how", [{}, {"format": "table", "data_columns": True}])
def test_a_frames_columns_come_before_its_bookkeeping(how):
    names = ["axis1", "axis0", "block0_values", "table"]
    frame = pd.DataFrame(np.arange(12.0).reshape(3, 4), columns=names)
    frame.to_hdf("a.h5", key="df", **how)
    data = tfra.HDF5Dataset("a.h5", [f"df/{name}" for name in names])
    assert_reads(data, tuple(frame[name].to_numpy() for name in names))


def test_packed_files_of_the_corpus_equal_xarrays(corpus):
    for path, name in (("Unidata__netcdf4-python/2017*", "HT"), ("fsspec__kerchunk/air.nc", "air")):
        with xr.open_dataset(path := next(corpus.glob(path))) as file:
            assert_reads(tfra.HDF5Dataset(path, name), file[name].values)


def write_cells(path, seed=0, form="csr", compression=None):
    x = scipy.sparse.random(500, 100, 0.1, "lil", "f4", seed)
    x[[0, 7, 499]] = 0
    kinds = pd.Categorical(np.random.default_rng(seed).choice(["b", "t", "nk"], 500))
    obs = pd.DataFrame({"kind": kinds}, index=list(map(str, range(500))))
    anndata.AnnData(x.asformat(form), obs).write_h5ad(path, compression=compression)
    return x.toarray(), kinds.codes


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_anndata(compression, capsys, tmp_path):
    both = [write_cells(f"{n}.h5ad", n, compression=compression) for n in range(2)]
    expected = tuple(map(np.concatenate, zip(*both, strict=True)))
    order = np.random.default_rng(0).permutation(1000)
    with serving(tmp_path, 0) as server:
        for at, how in [
            *((".", how) for how in WAYS),
            (server.url, {}),
            (server.url, {"stage": False}),
        ]:
            data = tfra.HDF5Dataset(f"{at}/*.h5ad", ("X", "obs/kind"), **how).select(order)
            assert_reads(data, tuple(each[order] for each in expected))
    told = info(capsys, "0.h5ad")
    assert (told["records"], told["python"]) == (
        500,
        "tfra.HDF5Dataset('0.h5ad', ('X', 'obs/kind'))",
    )


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "f4", "f8", "?", "c8"])
def test_sparse_values_in_one_place_add_up(dtype, backend):
    values = np.array([-1, 2, 3, 4, 5]).astype(dtype)
    matrix = scipy.sparse.csr_matrix((values, [3, 0, 3, 1, 0], [0, 3, 3, 5]), (3, 4))
    with h5py.File("a.h5", "w") as file:
        anndata.io.write_elem(file, "X", matrix)
        assert len(file["X/data"]) == 5
    assert_reads(tfra.HDF5Dataset("a.h5", "X"), matrix.toarray())


def test_sparse_matrices_that_cannot_be_read():
    write_cells("a.h5ad", form="csc")
    with pytest.raises(ValueError, match=r"CSC.*tocsr"):
        tfra.HDF5Dataset("a.h5ad", "X")
    write_cells("a.h5ad")
    with h5py.File("a.h5ad", "r+") as file:
        file["X/indices"][0] = 100
    for read in (lambda data: data[1], listed):
        with pytest.raises(tf.errors.OpError, match=r"a.h5ad is damaged: record 1 .* 100 of"):
            read(tfra.HDF5Dataset("a.h5ad", "X"))
    with h5py.File("a.h5ad", "r+") as file:
        file["X/indptr"][5] = 10**9
    with pytest.raises(ValueError, match="wild `indptr`"):
        tfra.HDF5Dataset("a.h5ad", "X")


def test_dense_and_sparse_matrices_are_not_joined():
    for name, form in (("a", np.asarray), ("b", scipy.sparse.csr_matrix)):
        anndata.AnnData(form(np.eye(2, dtype="f4"))).write_h5ad(f"{name}.h5ad")
    for names in (["a.h5ad", "b.h5ad"], ["b.h5ad", "a.h5ad"]):
        with pytest.raises(ValueError, match="stored in another way"):
            tfra.HDF5Dataset(names, "X")


def test_pandas(capsys):
    frame = pd.DataFrame(np.random.default_rng(0).random((7, 3)), columns=["a", "b b", "é"])
    frame = frame.assign(n=np.arange(7, dtype="i2"), ok=frame["a"] > 0.5, text="x")
    names = ["é", "n", "a", "ok"]
    for path, how in (("fixed.h5", {}), ("table.h5", {"format": "table", "data_columns": True})):
        frame.to_hdf(path, key="df", **how)
        for way in WAYS:
            data = tfra.HDF5Dataset(path, [f"df/{name}" for name in names], **way)
            assert_reads(data, tuple(frame[name].to_numpy() for name in names))
        told = info(capsys, path)
        assert told["records"] == len(eval(told["python"])) == 7
    with pytest.raises(ValueError, match="stored it as a pickle"):
        tfra.HDF5Dataset("fixed.h5", "df/text")
    frame[["é", "a", "b b"]].to_hdf("other.h5", key="df")
    with pytest.raises(ValueError, match="Store them alike"):
        tfra.HDF5Dataset(["fixed.h5", "other.h5"], "df/a")
    frame.assign(more=0.5).to_hdf("other.h5", key="df")
    with pytest.raises(ValueError, match="its frame has other columns"):
        tfra.HDF5Dataset(["fixed.h5", "other.h5"], "df/a", variable_shape=True)
    for how in ({"records": "files"}, {"axis": -1}):
        with pytest.raises(ValueError, match="only row by row"):
            tfra.HDF5Dataset("fixed.h5", "df/a", **how)
    frame.to_hdf("blocks.h5", key="df", format="table")
    with pytest.raises(ValueError, match=r"only as a pickle.*data_columns=True"):
        tfra.HDF5Dataset("blocks.h5", "df/a")


@pytest.mark.parametrize("how", WAYS)
def test_attributes_repeat_over_their_rows(how):
    for n, rows in enumerate([2, 0, 3]):
        with h5py.File(
            write_h5(f"{n}.h5", x=np.ones((rows, 2)) * n, dose=n / 2, mask=[n, 1]), "r+"
        ) as file:
            file.attrs["site"], file["x"].attrs["gain"] = f"s{n}", [n, 7]
    data = tfra.HDF5Dataset("?.h5", ("x", "@site", "x@gain", "dose"), **how)
    assert listed(data) == [([0, 0], b"s0", [0, 7], 0)] * 2 + [([2, 2], b"s2", [2, 7], 1)] * 3
    whole = tfra.HDF5Dataset(
        "[02].h5", ("x", "mask", "@site"), records="files", variable_shape=True, **how
    )
    assert listed(whole) == [([[0, 0]] * 2, [0, 1], b"s0"), ([[2, 2]] * 3, [2, 1], b"s2")]
    with pytest.raises(ValueError, match=r"0.h5.*no such attribute, but: site.*defaults"):
        tfra.HDF5Dataset("?.h5", ("x", "@sight"))


def test_defaults_fill_in(capsys):
    with h5py.File("a.h5", "w") as file:
        for n, value in enumerate([1.5, "", None, 3, "2.5", [1, 2], *[None] * 44]):
            file[f"data/t{n}"] = np.zeros((5, 3))
            file[f"data/t{n}"].attrs.update({} if value is None else {"p": value})
    for default, expected in (
        (-1.0, [1.5, -1, -1, 3, 2.5, -1]),
        (0, [1.5, 0, 0, 3, 2.5, 0]),
        ("?", [b"?", b"", b"?", b"?", b"2.5", b"?"]),
    ):
        data = tfra.HDF5Dataset("a.h5", ("data/*", "data/*@p"), defaults={"data/*@p": default})
        assert (len(data), plain(data[:6][1])) == (50, expected)
    assert data.select(["t3", ("a.h5", "t1")]).keys() == [("a.h5", "t3"), ("a.h5", "t1")]
    with pytest.raises(ValueError, match=r'No file has a value for "@q".*Correct the name'):
        tfra.HDF5Dataset("a.h5", ("data/*", "@q"), defaults={"@q": 0})
    assert plain(tfra.HDF5Dataset("a.h5", "data/*").map(lambda x: (x, 0))[0][1]) == 0
    told = info(capsys, "a.h5")
    assert (told["records"], told["python"]) == (50, "tfra.HDF5Dataset('a.h5', 'data/t*')")


@pytest.mark.parametrize("how", WAYS)
def test_the_rows_of_many_groups(how):
    with h5py.File("a.h5", "w") as file:
        for n, rows in ((10, 2), (2, 1), (3, 0)):
            file[f"p{n}/x"], file[f"p{n}/age"] = np.arange(rows) + 100 * n, n
    data = tfra.HDF5Dataset("a.h5", ("p*/x", "p*/age"), records="rows", **how)
    assert listed(data) == [(200, 2), (1000, 10), (1001, 10)]
    assert [name for _, name in data.keys()] == ["p2/0", "p10/0", "p10/1"]  # noqa: SIM118
    assert listed(data.select([("a.h5", "p10/1"), "p2"])) == [(1001, 10), (200, 2)]
    assert listed(data.sliding_windows(2, within="group")) == [([1000, 1001], [10, 10])]
    assert sorted(map(len, data.split([0.5, 0.5], groups="group"))) == [1, 2]


@pytest.mark.parametrize("order", "CF")
def test_one_npy_file_a_record(backend, order):
    images = np.arange(48).reshape(4, 3, 4)
    for n, image in enumerate(images):
        np.save(f"{n}.npy", np.asarray(image, order=order))
    assert_reads(tfra.NpyDataset("*.npy", records="files"), images)


def test_a_file_that_tfra_wrote_needs_no_columns():
    records = [({"image": b"\0png", "name": "é"}, n) for n in range(3)]
    assert listed(tfra.write("a.h5", records)) == listed(tfra.HDF5Dataset("a.h5"))
    assert plain(tfra.HDF5Dataset("a.h5")[2]) == ({"image": b"\0png", "name": "é".encode()}, 2)
    with pytest.raises(ValueError, match=r"name the `columns`.*has: x"):
        tfra.HDF5Dataset(write_h5("b.h5", x=[1]))


def test_info_lists_candidates_where_it_cannot_tell(capsys):
    told = info(capsys, write_h5("a.h5", train=np.ones((95, 4)), test=np.ones((5, 4))))
    assert (told["records"], told["python"], len(told["candidates"])) == (None, None, 2)
    parts = {f"{part}/{name}": np.ones((9, 2)) for part in ("train", "test") for name in "xy"}
    table = {f"feature{n}": np.ones((9, 4)) for n in range(6)} | {"label": np.ones(9)}
    for columns, count in ((parts, 3), (table, 2)):
        told = info(capsys, write_h5("a.h5", **columns))
        assert (told["python"], len(told["candidates"])) == (None, count)
    pairs = {f"{name}{n}": np.ones((16, 16)) for name in ("image", "mask") for n in range(8)}
    told = info(capsys, write_h5("a.h5", **pairs))
    assert told["python"] == "tfra.HDF5Dataset('a.h5', ('image*', 'mask*'))"
    with h5py.File(write_h5("b.mat", x=np.ones((6, 20)), y=np.ones((1, 20))), "r+") as file:
        cells = [file.create_dataset(f"#refs#/{n}", data=np.ones((3, 1))).ref for n in "abcdef"]
        file["names"] = np.array([cells], h5py.ref_dtype)
        for name in ("x", "y"):
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    assert info(capsys, "b.mat")["python"] == "tfra.HDF5Dataset('b.mat', ('x', 'y'), axis=-1)"


@pytest.mark.filterwarnings("ignore")
def test_info_and_verify_agree_on_the_whole_corpus(corpus, capsys):
    known = {"energy_complex.h5": None, "adata_v0.7.8.h5ad": 30, "air.nc": 124, "array.mat": None}
    for path in sorted(corpus.glob("*/*")):
        told = info(capsys, path)
        assert told["records"] == known.get(path.name, told["records"]), path
        assert "_i_table" not in str(told)
        for line in told["candidates"]:
            count, _, code = line.partition(" records: ")
            assert f"{len(eval(code)):,}" == count, path
        if told["records"] is not None:
            assert len(eval(told["python"])) == told["records"], path
            main(["verify", str(path)])
            assert f", {told['records']:,} records at" in capsys.readouterr().out, path


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (
            np.int32([-2147483647, -2147483646, 4]),
            {"_FillValue": np.int32(-2147483647), "scale_factor": np.float32(0.5)},
            [np.nan, -(2**30), 2],
        ),
        (np.int8([-1, -2]), {"_Unsigned": "true", "missing_value": np.int8(-1)}, [np.nan, 254]),
        (np.int8([-1, -2]), {"_Unsigned": "true", "missing_value": np.int16(255)}, [np.nan, 254]),
        (np.int64([2**62 + 1, 2**62]), {"_FillValue": 2**62 + 1}, [np.nan, 2**62]),
        (np.uint16([9, 0]), {"missing_value": [9, -1, 0.5]}, [np.nan, 0]),
    ],
)
def test_a_fill_value_is_compared_with_the_stored_value(stored, attributes, expected):
    with h5py.File(write_h5("a.h5", x=stored), "r+") as file:
        file["x"].attrs.update(attributes)
    for how in WAYS:
        data = tfra.HDF5Dataset("a.h5", "x", **how)
        assert_reads(data, np.array(expected, data.element_spec.dtype.name))
