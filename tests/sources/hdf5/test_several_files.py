"""Several files as one dataset, read and converted, against xarray, AnnData and pandas."""

import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
import xarray as xr
from conventions import WAYS, assert_reads
from pandas.api.types import union_categoricals
from support import listed, write_h5

import tfra
from tfra.cli import main

pytestmark = [
    pytest.mark.usefixtures("in_an_empty_folder"),
    pytest.mark.filterwarnings("ignore:Reading through the Python backend"),
]


def cells(path, kinds):
    obs = pd.DataFrame({"kind": kinds}, list(map(str, range(len(kinds)))))
    anndata.AnnData(np.ones((len(kinds), 2), "f4"), obs).write_h5ad(path)
    return "obs/kind"


def old_cells(path, kinds):
    """AnnData 0.7's layout."""
    with h5py.File(path, "w") as file:
        file["obs/kind"], file["obs/__categories/kind"] = kinds.codes, list(kinds.categories)
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    return "obs/kind"


def oldest_cells(path, kinds):
    """AnnData 0.6's."""
    obs = np.rec.fromarrays([kinds.codes], names="kind")
    write_h5(path, obs=obs, **{"uns/kind_categories": list(kinds.categories)})
    return "obs/kind"


def table(path, kinds):
    pd.DataFrame({"kind": kinds}).to_hdf(path, key="df", format="table", data_columns=True)
    return "df/kind"


def series(path, kinds):
    pd.Series(kinds).to_hdf(path, key="s", format="table")
    return "s/values"


def multi_index(path, kinds):
    levels, codes = [list(kinds.categories), [0]], [kinds.codes, [0] * len(kinds)]
    pd.DataFrame({"x": 1.0}, pd.MultiIndex(levels, codes)).to_hdf(path, key="df")
    return "df/axis1_label0"


@pytest.mark.parametrize("write", [cells, old_cells, oldest_cells, table, series, multi_index])
def test_categories_have_one_numbering(write, capsys):
    both = pd.Categorical(["b", "t", None]), pd.Categorical(["nk", "t", None, "a"])
    column, _ = write("a.h5", both[0]), write("b.h5", both[1])
    expected = union_categoricals(both).codes
    for how in WAYS:
        data = tfra.HDF5Dataset("?.h5", column, **how)
        assert_reads(data, expected)
    stored = np.concatenate([each.codes for each in both])
    assert_reads(tfra.HDF5Dataset("?.h5", column, decode=False), stored)
    if write is cells:
        whole = tfra.HDF5Dataset("?.h5", column, records="files", variable_shape=True)
        assert listed(whole) == [expected[:3].tolist(), expected[3:].tolist()]

    assert main(["convert", "a.h5", "b.h5", "out.h5"]) == 1
    assert "`tfra.write`" in capsys.readouterr().err
    assert_reads(tfra.write("out.h5", tfra.HDF5Dataset("?.h5", column)), expected)


def test_two_datasets_that_number_a_column_differently_are_refused():
    column = cells("train.h5", pd.Categorical(["b", "nk", "t"]))
    cells("val.h5", pd.Categorical(["nk", "t"]))
    cells("same.h5", pd.Categorical(["b", "nk"]))
    train, same = (tfra.HDF5Dataset(name, column).shuffle() for name in ("train.h5", "same.h5"))
    with pytest.raises(ValueError, match=r"code 0 is 'b' in \w+.h5 and 'nk' in val.h5.*select"):
        tfra.HDF5Dataset("val.h5", column)
    assert listed(tfra.HDF5Dataset(["train.h5", "val.h5"], column).select(["val.h5"])) == [1, 2]
    assert listed(tfra.HDF5Dataset("val.h5", column, decode=False)) == [0, 1]
    del train, same
    assert listed(tfra.HDF5Dataset("val.h5", column)) == [0, 1]


@pytest.mark.parametrize("counts", [(100, 100), (3, 200), (200, 3)])
def test_codes_widen_to_hold_all_categories(counts):
    both = [pd.Categorical([f"{part}{n}" for n in range(counts[part])]) for part in (0, 1)]
    cells("a.h5", both[0]), cells("b.h5", both[1])
    assert_reads(tfra.HDF5Dataset("?.h5", "obs/kind"), union_categoricals(both).codes)
    stored = np.concatenate([each.codes for each in both])
    assert_reads(tfra.HDF5Dataset("?.h5", "obs/kind", decode=False), stored)


def test_a_wild_code_is_no_other_files_category():
    cells("a.h5", pd.Categorical(["b", "t"])), cells("b.h5", pd.Categorical(["nk", "t"]))
    with h5py.File("a.h5", "r+") as file:
        file["obs/kind/codes"][0] = 3
    for read in (lambda data: data[0], listed):
        with pytest.raises(tf.errors.OpError, match="none of its categories"):
            read(tfra.HDF5Dataset("?.h5", "obs/kind"))


def test_converted_class_folders_have_one_numbering(tmp_path):
    for part, classes in (("a", ["cat", "dog"]), ("b", ["dog"])):
        for name in classes:
            (tmp_path / part / name).mkdir(parents=True)
            np.save(tmp_path / part / name / "0.npy", np.ones(2))
        assert main(["convert", part, f"{part}.h5"]) == 0
    assert listed(tfra.HDF5Dataset("?.h5", "label")) == [0, 1, 1]


def grid(path, year=2020, dims=("lat", "lon"), lat=(0.1, 0.2), packing=None, **attributes):
    values = np.arange(8.0).reshape(2, 2, 2) + year - 2000
    coordinates = {
        "time": pd.date_range(str(year), periods=2),
        "lat": np.array(lat),
        "lon": [0.1, 0.2],
    }
    area = (("lat", "lon"), np.full((2, 2), attributes.pop("area", 1.0)))
    variable = (("time", *dims), values, {"units": "m s-1"} | attributes)
    made = xr.Dataset({"t": variable}, coordinates | {"area": area}, {"history": str(path)})
    made.to_netcdf(path, encoding={"t": packing or {}})


def genes(path, names, form=np.asarray):
    x = form(np.eye(2, dtype="f4"))
    anndata.AnnData(x, var=pd.DataFrame(index=list(names)), layers={"raw": x}).write_h5ad(path)


def loom(path, names):
    write_h5(path, matrix=np.eye(2), **{"row_attrs/Gene": list(names)})


def oldest_genes(path, names):
    write_h5(path, X=np.eye(2), var=np.array(list(names), [("index", "S1")]))


def times(path, unit, utc=False, **how):
    when = pd.to_datetime(["2020", "2021"], utc=utc).as_unit(unit)
    pd.DataFrame({"time": when}, when).to_hdf(path, key="df", **how)


def block(path, names, **how):
    pd.DataFrame(np.eye(2), columns=list(names)).to_hdf(path, key="df", **how)


def labelled(path, labels):
    with h5py.File(write_h5(path, x=np.ones((1, 2, 2))), "r+") as file:
        file["x"].dims[1].label, file["x"].dims[2].label = labels


def enumeration(path, names):
    dtype = h5py.enum_dtype(dict(zip(names, (0, 1), strict=True)))
    write_h5(path, x=np.array([0, 1], dtype))


TABLE = {"format": "table", "data_columns": True}
DIFFERENCES = [
    (grid, "t", {}, {"units": "km h-1"}, "units"),
    (grid, "time", {}, {"year": 2021}, "days since 2021-1-1"),
    (grid, "t", {}, {"dims": ("lon", "lat")}, "dimension"),
    (grid, "t", {"standard_name": "eastward_wind"}, {"standard_name": "wind_speed"}, "wind_speed"),
    (genes, "X", {"names": "xy"}, {"names": "yx"}, "genes"),
    (genes, "layers/raw", {"names": "xy"}, {"names": "yx"}, "genes"),
    (times, "df/time", {"unit": "s"}, {"unit": "ns"}, "unit of time"),
    (times, "df/time", {"unit": "s"}, {"unit": "s", "utc": True}, "clock"),
    (oldest_genes, "X", {"names": "xy"}, {"names": "yx"}, "genes"),
    (times, "df/axis1", {"unit": "s"}, {"unit": "ns"}, "unit of time"),
    (times, "df/time", {"unit": "s"} | TABLE, {"unit": "ns"} | TABLE, "unit of time"),
    (times, "df/index", {"unit": "s"} | TABLE, {"unit": "ns"} | TABLE, "unit of time"),
    (block, "df/block0_values", {"names": "xy"}, {"names": "yx"}, "columns of its block"),
    (
        block,
        "df/table/values_block_0",
        {"names": "xy", "format": "table"},
        {"names": "yx", "format": "table"},
        "columns of its block",
    ),
    (labelled, "x", {"labels": "xy"}, {"labels": "yx"}, "dimension"),
    (enumeration, "x", {"names": "xy"}, {"names": "yx"}, "value of"),
]


def assert_refused(column, difference, capsys):
    with pytest.raises(ValueError, match=f"b.h5.*differs from.*a.h5.*{difference}"):
        tfra.HDF5Dataset("?.h5", column)
    assert main(["convert", "a.h5", "b.h5", "out.h5"]) == 1
    assert "differs from a.h5" in capsys.readouterr().err


@pytest.mark.parametrize(("write", "column", "first", "second", "difference"), DIFFERENCES)
def test_files_that_differ_in_meaning_are_refused(write, column, first, second, difference, capsys):
    write("a.h5", **first), write("b.h5", **second), write("alike.h5", **first)
    assert_refused(column, difference, capsys)
    stored = [tfra.HDF5Dataset(name, column)[:].numpy() for name in ("a.h5", "b.h5")]
    assert_reads(tfra.HDF5Dataset("?.h5", column, decode=False), np.concatenate(stored))
    assert main(["convert", "a.h5", "alike.h5", "out.h5"]) == 0
    for files in (["a.h5", "alike.h5"], "out.h5"):
        assert_reads(tfra.HDF5Dataset(files, column), np.concatenate([stored[0]] * 2))


@pytest.mark.parametrize("change", [{"lat": (0.2, 0.1)}, {"lat": (0.1, 0.201)}, {"area": 2.0}])
def test_files_on_other_grids_are_refused(change, capsys):
    grid("a.h5"), grid("b.h5", **change)
    assert_refused("t", "coordinates", capsys)
    with pytest.raises(ValueError, match=r"coordinates.*variable_shape=True"):
        tfra.HDF5Dataset("?.h5", "t", records="files")
    assert len(tfra.HDF5Dataset("?.h5", "t", records="files", variable_shape=True)) == 2


def test_sparse_matrices_of_other_genes_are_refused(capsys):
    genes("a.h5", "xy", scipy.sparse.csr_matrix), genes("b.h5", "yx", scipy.sparse.csr_matrix)
    with pytest.raises(ValueError, match=r"b.h5.*a.h5 in its genes.*b'y' against b'x'"):
        tfra.HDF5Dataset("?.h5", "X")
    assert main(["convert", "a.h5", "a.h5", "out.h5"]) == 1
    assert "sparse matrices" in capsys.readouterr().err
    written = tfra.write("out.h5", tfra.HDF5Dataset(["a.h5", "a.h5"], "X"))
    assert_reads(written, np.tile(np.eye(2, dtype="f4"), (2, 1)))


def test_loom_files_of_other_genes_are_refused():
    loom("a.h5", "xy"), loom("b.h5", "yx")
    with pytest.raises(ValueError, match="its genes"):
        tfra.HDF5Dataset("?.h5", "matrix", axis=-1)


def test_matches_and_scalars_with_other_units_are_refused():
    with h5py.File("a.h5", "w") as file:
        for name, unit in (("p1", "mV"), ("p2", "V")):
            file[f"{name}/x"], file[f"{name}/y"], file[f"{name}/s"] = [1.0], [1.0], 1.0
            file[f"{name}/x"].attrs["units"] = file[f"{name}/s"].attrs["units"] = unit
    for columns in ("*/x", ("*/y", "*/s")):
        with pytest.raises(ValueError, match="'V' against 'mV'"):
            tfra.HDF5Dataset("a.h5", columns, records="rows")


def test_files_that_only_decode_false_joins_can_be_staged():
    grid("a.nc"), grid("b.nc", 2021)
    assert main(["stage", "a.nc", "b.nc", "--columns", "time"]) == 0


def test_ordinary_files_that_agree_are_joined():
    grid("a.nc"), grid("b.nc", 2021, lat=np.float32([0.1, 0.2]), units="m s**-1", long_name="wind")
    expected = [xr.load_dataset(name)["t"].values for name in ("a.nc", "b.nc")]
    data = tfra.HDF5Dataset("?.nc", "t")
    assert_reads(data, np.concatenate(expected))
    assert_reads(tfra.HDF5Dataset("?.nc", "t", records="files"), np.stack(expected))


@pytest.mark.parametrize(
    ("units", "calendar", "agrees"),
    [
        ("days since 1850-1-1 00:00:00.0", "gregorian", True),
        ("day since 1850-01-01T00:00:00Z", "", True),
        ("days since 1850-01-10", "", False),
        ("days since 1850-01-01 12:00", "", False),
        ("hours since 1850-01-01", "", False),
        ("days since 1850-01-01", "360_day", False),
    ],
)
def test_spellings_of_time(units, calendar, agrees):
    for name, stated in (
        ("a.h5", ("days since 1850-01-01", "standard")),
        ("b.h5", (units, calendar)),
    ):
        with h5py.File(write_h5(name, time=[1]), "r+") as file:
            file["time"].attrs["units"], file["time"].attrs["calendar"] = stated
    if agrees:
        assert listed(tfra.HDF5Dataset("?.h5", "time")) == [1, 1]
    else:
        with pytest.raises(ValueError, match="differs from"):
            tfra.HDF5Dataset("?.h5", "time")


@pytest.mark.parametrize(("origin", "agrees"), [("1-1-1", False), ("1582-10-15", True)])
def test_the_proleptic_calendar_is_the_standard_one_only_after_the_reform(origin, agrees):
    for calendar in ("standard", "proleptic_gregorian"):
        with h5py.File(write_h5(f"{calendar}.h5", time=[1]), "r+") as file:
            file["time"].attrs.update(units=f"days since {origin}", calendar=calendar)
    if agrees:
        assert len(tfra.HDF5Dataset("*.h5", "time")) == 2
    else:
        with pytest.raises(ValueError, match="in its calendar"):
            tfra.HDF5Dataset("*.h5", "time")


def test_other_packing_is_not_converted(capsys):
    for name, scale in (("a.nc", 0.5), ("b.nc", 0.25)):
        grid(name, packing={"dtype": "i2", "scale_factor": scale, "_FillValue": -1})
    assert main(["convert", "a.nc", "b.nc", "out.h5"]) == 1
    assert "differs from a.nc in its packing" in capsys.readouterr().err
    expected = np.concatenate([xr.load_dataset(name)["t"].values for name in ("a.nc", "b.nc")])
    assert_reads(tfra.write("out.h5", tfra.HDF5Dataset("?.nc", "t")), expected)


def test_converted_grids_and_frames_open_in_their_own_libraries():
    grid("a.nc"), grid("b.nc")
    assert main(["convert", "a.nc", "b.nc", "out.nc"]) == 0
    both = xr.concat(map(xr.load_dataset, ["a.nc", "b.nc"]), "time")
    xr.testing.assert_equal(xr.load_dataset("out.nc"), both)
    block("a.h5", "xy"), block("b.h5", "xy")
    assert main(["convert", "a.h5", "b.h5", "out.h5"]) == 0
    frame = pd.concat(map(pd.read_hdf, ["a.h5", "b.h5"]))
    pd.testing.assert_frame_equal(pd.read_hdf("out.h5"), frame)
    assert_reads(tfra.HDF5Dataset("out.h5", "df/y"), frame["y"].to_numpy())


def test_one_files_attribute_does_not_speak_for_the_others():
    for name in ("a.h5", "b.h5"):
        with h5py.File(write_h5(name, x=[1]), "r+") as file:
            file.attrs.update(site=name, study="same")
    assert main(["convert", "a.h5", "b.h5", "out.h5"]) == 0
    assert listed(tfra.HDF5Dataset("out.h5", ("x", "@study"))) == [(1, b"same")] * 2
    with pytest.raises(ValueError, match="no such attribute"):
        tfra.HDF5Dataset("out.h5", ("x", "@site"))


def test_converting_does_not_pair_rows_of_other_files(capsys):
    write_h5("a.h5", x=[1, 2], y=[1]), write_h5("b.h5", x=[3], y=[2, 3])
    assert main(["convert", "a.h5", "b.h5", "out.h5"]) == 1
    assert "would pair wrongly" in capsys.readouterr().err
    assert main(["convert", "a.h5", "out.h5"]) == 0


def test_copies_of_public_files_are_joined(corpus):
    for name, column in (
        ("../conventions/cmip6_sic.nc", "siconc"),
        ("scverse__anndata/adata_v0.7.8.h5ad", "obs/obs_cat"),
        ("../conventions/krumsiek11_aug.h5ad", "X"),
    ):
        one = tfra.HDF5Dataset(corpus / name, column)[:].numpy()
        both = tfra.HDF5Dataset([corpus / name, shutil.copyfile(corpus / name, "b.h5")], column)
        assert_reads(both, np.concatenate([one, one]))


def test_staged_matches_follow_the_order_of_their_own_dataset():
    ages = {"cat": 1, "cat_big": 2}
    write_h5(
        "a.h5", **{f"{stem}_{part}": [n] for stem, n in ages.items() for part in ("age", "img")}
    )
    assert listed(tfra.HDF5Dataset("a.h5", "*_img", stage=True)) == [[2], [1]]
    both = tfra.HDF5Dataset("a.h5", ("*_age", "*_img"), stage=True)
    assert listed(both) == [([1], [1]), ([2], [2])]


def test_packed_coordinates_are_compared_as_they_are_meant():
    def write(name, stored, **packing):
        with h5py.File(name, "w") as file:
            file["x"], file["lon"] = np.zeros((2, 3)), np.array(stored, "i2")
            file["lon"].attrs.update(packing)
            file["lon"].make_scale()
            file["x"].dims[1].attach_scale(file["lon"])
        return name

    first = write("a.h5", [0, 2, 4], scale_factor=0.5, add_offset=10.0)
    assert len(tfra.HDF5Dataset([first, write("b.h5", [10, 11, 12])], "x")) == 4
    with pytest.raises(ValueError, match="coordinates"):
        tfra.HDF5Dataset([first, write("c.h5", [0, 2, 4], scale_factor=0.5, add_offset=20.0)], "x")


def test_files_that_differ_in_their_standard_name_are_refused():
    for name in ("air_temperature", "sea_surface_temperature"):
        with h5py.File(f"{name}.h5", "w") as file:
            file["x"] = np.zeros(2)
            file["x"].attrs["standard_name"] = name
    with pytest.raises(ValueError, match="air_temperature"):
        tfra.HDF5Dataset("*.h5", "x")


@pytest.mark.parametrize(
    ("default", "stored", "read"),
    [
        (0, [3.0, "4", np.nan, [1, 2], h5py.Empty("f")], [3, 4, 0, 0, 0]),
        (0, [1, 2.5], [1.0, 2.5]),
        (np.float32(-1), [0.1, "none"], [np.float32(0.1), -1]),
        ("?", ["a", 5], [b"a", b"?"]),
    ],
)
def test_a_default_stands_in_for_an_attribute_that_cannot_take_its_type(default, stored, read):
    for n, value in enumerate(stored):
        with h5py.File(f"{n}.h5", "w") as file:
            file["x"] = [n]
            file.attrs["a"] = value
    data = tfra.HDF5Dataset("*.h5", ("x", "@a"), defaults={"@a": default})
    assert [value for _, value in listed(data)] == read
    assert data.element_spec[1].dtype.is_integer == isinstance(read[0], int)


@pytest.mark.parametrize(
    ("part", "values"),
    [("indptr", [1, 1, 2]), ("indptr", [0, 1, 1]), ("indices", [0]), ("data", [[1.0], [2.0]])],
)
def test_a_damaged_sparse_matrix_is_refused(part, values):
    anndata.AnnData(scipy.sparse.csr_matrix(np.eye(2))).write_h5ad("a.h5ad")
    with h5py.File("a.h5ad", "a") as file:
        del file["X"][part]
        file["X"][part] = values
    with pytest.raises(ValueError, match=r"a\.h5ad.*damaged"):
        tfra.HDF5Dataset("a.h5ad", "X")
