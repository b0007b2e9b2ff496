"""What `tfra info` makes of an HDF5 file's layout, and what the commands do with gaps."""

import hashlib
import re
import uuid
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf  # noqa: F401 (for the lines that are evaluated)
import xarray as xr
from conventions import assert_reads, info
from support import listed, write_h5

import tfra
from tfra.cli import main

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

HASHES = [hashlib.sha1(bytes(n)).hexdigest()[:8] for n in range(40)]


def rows(told):
    return {column["name"]: column["count"] for column in told["columns"]}


def write_ones(paths):
    return write_h5("a.h5", **{path: np.ones((4, 2)) for path in paths})


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([f"s{s}/t{t}/x" for s in range(3) for t in range(s + 2)], {"s*/t*/x": 9}),
        ([f"a/b/run7_shot{n}_raw" for n in range(6)], {"a/b/run7_shot*_raw": 6}),
        ([f"cam{c}_frame{n}" for c in range(2) for n in range(9)], {"cam*_frame*": 18}),
        ([f"{n}_{part}" for n in range(6) for part in "xy"], {"*_x": 6, "*_y": 6}),
        ([f"p{n}/t{t}" for n in range(6) for t in (1, 2)], {"p*/t1": 6, "p*/t2": 6}),
        ([f"scan_{each}/x" for each in HASHES], {"scan_*/x": 40}),
        ([f"{kind}/{each}" for kind in "abcde" for each in HASHES], {"*/*": 200}),
    ],
)
def test_what_is_alike_is_one_row(paths, expected, capsys):
    told = info(capsys, write_ones(paths))
    assert rows(told) == expected
    assert told["records"] == len(eval(told["python"])) == max(expected.values())


def test_the_last_dataset_counts_as_much_as_the_first(capsys):
    with h5py.File(write_ones(f"p{n:03}/x" for n in range(300)), "r+") as file:
        file["p300/x"], file["p300/note"] = np.ones((5, 2)), "odd"
    told = info(capsys, "a.h5")
    assert (rows(told), told["columns"][0]["shape"]) == ({"p*/x": 301, "p300/note": 1}, [None, 2])
    assert told["records"] == len(eval(told["python"])) == 301
    assert "leaves out p300/note" in told["notes"][-1]


@pytest.mark.parametrize(
    "paths",
    [
        [f"{part}/{n}/x" for part in ("train", "test") for n in range(6)],
        [f"{part}/x" for part in ("train", "test", "val", "extra", "raw")],
        [*(f"x{n}" for n in range(6)), *(f"x{n}_mask" for n in range(6))],
    ],
)
def test_no_count_is_guessed(paths, capsys):
    told = info(capsys, write_ones(paths))
    assert told["records"] is None
    assert told["candidates"]
    for line in told["candidates"]:
        count, _, code = line.partition(" records: ")
        assert len(eval(code)) == int(count)


def test_a_small_series_does_not_outweigh_the_data(capsys):
    small = {f"gain{n}": np.ones(3) for n in range(5)}
    assert info(capsys, write_h5("a.h5", x=np.ones((500, 4)), **small))["records"] == 500


@pytest.mark.parametrize("lengths", [[400, 600], [[400, 1], [600, 1]], [0, 400, 1000]])
def test_sequences_end_to_end_are_not_counted_by_their_frames(lengths, capsys):
    told = info(capsys, write_h5("a.h5", inputs=np.ones(1000), seqLengths=lengths))
    assert told["records"] is None
    assert '"seqLengths" divides the 1,000 rows of "inputs"' in told["notes"][0]


def test_links_that_multiply_the_paths_are_listed_once(capsys):
    with h5py.File("a.h5", "w") as file:
        group = file["/"]
        for _ in range(60):
            group["b"] = group.create_group("a")
            group = group["a"]
        group["x"], group["up"], file["broken"] = np.ones(3), file["/"], h5py.SoftLink("/none")
    told = info(capsys, "a.h5")
    assert list(rows(told)) == ["a/" * 60 + "x", "broken"]
    assert "cannot be opened" in told["columns"][1]["reason"]
    assert "not listed again" in told["notes"][0]


def test_nexus_says_what_its_data_is(capsys):
    arrays = {"raw/big": np.ones((999, 9)), "e/other/x": np.ones(5), "e/d/counts": np.ones((7, 3))}
    with h5py.File(write_h5("a.h5", **arrays, **{"e/d/angle": np.ones(7)}), "r+") as file:
        file["e/d"].attrs.update(NX_class="NXdata", signal="counts")
        file["e/other"].attrs["NX_class"], file["e/other/x"].attrs["signal"] = "NXdata", 1
    assert len(info(capsys, "a.h5")["candidates"]) == 2
    with h5py.File("a.h5", "r+") as file:
        file.attrs["default"], file["e"].attrs["default"] = "e", np.bytes_("d")
    told = info(capsys, "a.h5")
    assert (told["records"], told["python"]) == (7, "tfra.HDF5Dataset('a.h5', 'e/d/counts')")
    with h5py.File("a.h5", "r+") as file:
        file["e/d/counts"].attrs["interpretation"] = "image"
    told = info(capsys, "a.h5")
    assert told["records"] == len(eval(told["python"])) == 1


def test_a_frames_text_column_is_named(capsys):
    pd.DataFrame({"price": [1.0, 2.0], "town": ["a", "b"]}).to_hdf("a.h5", key="df")
    told = info(capsys, "a.h5")
    assert told["python"] == "tfra.HDF5Dataset('a.h5', 'df/price')"
    assert "pickle" in {each["name"]: each for each in told["columns"]}["df/town"]["reason"]
    assert "df/town" in told["notes"][-1]
    assert main(["verify", "a.h5"]) == 0


def test_bare_dimensions_are_no_gaps(capsys):
    xr.Dataset({"t": (("time", "band"), np.ones((3, 2)))}).to_netcdf("a.nc")
    assert not any(column["unwritten"] for column in info(capsys, "a.nc")["columns"])
    assert main(["verify", "a.nc"]) == main(["convert", "a.nc", "b.nc"]) == 0


def test_netcdf_3_is_named_with_its_way_out(capsys):
    packing = {"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    grid = xr.Dataset({"t": ("time", [1.5, np.nan])})
    grid.to_netcdf("a.nc", format="NETCDF3_CLASSIC", encoding=packing)
    with pytest.raises(OSError, match=r"a.nc.*It is netCDF-3"):
        tfra.HDF5Dataset("a.nc", "t")
    assert main(["info", "a.nc"]) == 1
    eval(capsys.readouterr().err.split("`")[1], {"xarray": xr, "old": "a.nc", "new": "b.nc"})
    assert_reads(tfra.HDF5Dataset("b.nc", "t"), grid["t"].values)


@pytest.mark.parametrize("folder", ["set", "set/1.0.0"])
def test_a_tfds_folder_has_a_glob_for_each_split(folder, capsys):
    Path("set/1.0.0").mkdir(parents=True)
    shards = [f"s-train.tfrecord-0000{n}-of-00002" for n in range(2)]
    for name in ("features.json", "s-test.tfrecord-00000-of-00001", *shards):
        Path("set/1.0.0", name).touch()
    assert main(["info", folder]) == 1
    globs = re.findall(r"'(.*?)'", capsys.readouterr().err)
    assert [len(tfra.list_files(each)) for each in globs] == [1, 2]


def test_a_half_written_file_is_refused_until_its_zeros_are_meant(capsys):
    with h5py.File(write_h5("a.h5", classes=np.arange(3)), "r+") as file:
        file.create_dataset("x", (80, 2), "i4", chunks=(10, 2))[:20] = 1
    with pytest.raises(ValueError, match=r'a.h5: column "x": 60 of its 80 records') as refusal:
        tfra.HDF5Dataset("a.h5", "x")
    told = info(capsys, "a.h5")
    assert (told["records"], told["columns"][1]["unwritten"]) == (None, 60)
    assert main(["verify", "a.h5"]) == main(["convert", "a.h5", "b.h5"]) == 1
    assert "defaults={'x': 0} and give that to `tfra.write`" in capsys.readouterr().err
    defaults = eval(str(refusal.value).partition("defaults=")[2].rstrip("."))
    copy = tfra.write("b.h5", tfra.HDF5Dataset("a.h5", "x", defaults=defaults))
    assert listed(copy) == [[1, 1]] * 20 + [[0, 0]] * 60
    with pytest.raises(ValueError, match="takes only 0"):
        tfra.HDF5Dataset("a.h5", "x", defaults={"x": -1})


def test_a_dataset_that_was_never_begun_stays_so_in_a_copy():
    with h5py.File(write_h5("a.h5", x=np.ones(3)), "r+") as file:
        file.create_dataset("spare", (3,), "i4")
    assert main(["convert", "a.h5", "b.h5"]) == 0
    with pytest.raises(ValueError, match="never written"):
        tfra.HDF5Dataset("b.h5", "spare")


def test_episodes_are_offered_as_rows_first(capsys):
    demos = {
        f"data/demo_{n}/{name}": np.ones((9 + n, *shape))
        for n in range(6)
        for name, shape in (("actions", [7]), ("obs/image", [4, 4, 3]), ("rewards", []))
    }
    told = info(capsys, write_h5("a.h5", **demos))
    rows_line, whole_line = (line.partition(" records: ")[2] for line in told["candidates"])
    assert "records='rows'" in rows_line and "`padded_batch`" in told["notes"][0]
    assert [len(batch[0]) for batch in eval(rows_line).batch(64)] == [64, 5]
    assert next(iter(eval(whole_line).padded_batch(6)))[0].shape == (6, 14, 7)


def test_a_volume_is_offered_as_patches(capsys):
    np.save("a.npy", volume := np.ones((32, 64, 64), "u1"))
    for path in (write_h5("a.h5", x=volume), "a.npy"):
        code = info(capsys, path)["notes"][0].partition(": ")[2]
        assert eval(code)[0].shape == (16, 16, 16)
    assert not info(capsys, write_h5("b.h5", x=np.ones((900, 28, 28), "u1")))["notes"]


def test_the_offsets_of_nwb_are_no_data(capsys):
    columns = {"units/spike_times": np.ones(50), "units/spike_times_index": [20, 30, 50]}
    with h5py.File(write_h5("a.h5", **columns, **{"units/id": [1, 2, 3]}), "r+") as file:
        file["units/spike_times_index"].attrs["neurodata_type"] = "VectorIndex"
    told = info(capsys, "a.h5")
    assert "_index" not in f"{told['python']} {told['candidates']}"
    assert 'each sequence of "units/spike_times"' in told["notes"][0]


@pytest.mark.parametrize("count", [3, 4, 6])
@pytest.mark.parametrize(
    "name", ["patient_{}".format, lambda n: str(uuid.UUID(bytes=hashlib.md5(bytes(n)).digest()))]
)
def test_a_few_groups_make_a_pattern(count, name, capsys):
    told = info(capsys, write_ones(f"{name(n)}/{part}" for n in range(count) for part in "xy"))
    assert list(rows(told).values()) == [count, count]
    assert len(eval(told["python"])) == count


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_text_points_to_from_dataset(name, capsys):
    Path(name).write_text("x;y\n1;2\n")
    assert main(["info", name]) == 1
    (first, *_) = listed(eval(capsys.readouterr().err.partition("like this: ")[2]))
    assert first == ({"x": [1], "y": [2]} if name == "a.csv" else b"x;y")
