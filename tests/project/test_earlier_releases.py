"""The two promises: programs keep working, and stored data keeps opening."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from jobs.models import arrays
from releases import programs, programs_0_2, programs_0_3, programs_0_4
from support import listed

import tfra
from tfra.native import library
from tfra.storage.diskcache import index_format
from tfra.storage.diskcache.entries import all_entries

RELEASES = {each.name: each for each in sorted(Path(__file__).parents[1].glob("data/release-*"))}
SINCE_0_2 = list(RELEASES)[1:]

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.fixture(params=RELEASES)
def release(request):
    return RELEASES[request.param]


def pinned(release, name):
    return json.loads((release / f"{name}.json").read_text())


def as_json(value):
    return json.loads(json.dumps(value, default=repr))


def test_orders_stay():
    now = as_json(
        programs.orders() | programs_0_2.orders() | programs_0_3.orders() | programs_0_4.orders()
    )
    for release in RELEASES.values():
        before = pinned(release, "orders")
        assert {name: now[name] for name in before} == before


def test_every_call_that_worked_still_binds(release):
    now = programs.signatures(inherited=True)
    for name, before in pinned(release, "python").items():
        positional = [each for each in before if each[1] != "KEYWORD_ONLY"]
        parameters = now["python"][name]
        assert [each[:2] for each in parameters[: len(positional)]] == [p[:2] for p in positional]
        defaults = {parameter: default for parameter, _, default in parameters}
        for parameter, _, default in before:
            assert default in (None, defaults.pop(parameter)), (name, parameter)
        assert None not in defaults.values(), name
    for command, flags in pinned(release, "commands").items():
        assert set(flags) <= set(now["commands"][command])


@pytest.mark.parametrize("name", ["plain", "gzip", "zstd", "lz4", "cached"])
def test_written_files_open(release, name):
    path = shutil.copy(release / "written" / f"{name}.h5", ".")
    columns = {"x": "x", "about": ("about/0", "about/1"), "tokens": "tokens"}
    if name == "cached":
        data = tfra.cache(path, lambda: pytest.fail("it was written again"), version=1)
    else:
        data = tfra.HDF5Dataset(path, columns, as_bytes=["about/1"])
    for got, record in zip(listed(data), programs.written_records(), strict=True):
        text, blob = record["about"]
        np.testing.assert_equal(got, record | {"about": (text.encode(), blob)})


@pytest.mark.parametrize("name", programs.INDEXED)
def test_an_old_cache_is_read_or_rebuilt(release, name, monkeypatch):
    shutil.copytree(release / "indexed", ".", dirs_exist_ok=True)
    monkeypatch.setenv("TFRA_CACHE_DIR", "cache")
    assert as_json(listed(programs.INDEXED[name]())) == pinned(release, "indexed")[name]


def as_if_made_here(index):
    """The files of a checkout have other inodes, and the entry another time."""
    header, arrays, _ = index_format.read(index.data)
    for stamp in header["stamps"]:
        stamp[2] = os.stat(stamp[0]).st_ino
    with index.filling(index.origin()) as data:
        index_format.write(data, header, {name: each.copy() for name, each in arrays.items()})


STORED = programs_0_2.STORED | programs_0_4.STORED


@pytest.mark.parametrize(
    ("release", "name"),
    [(release, name) for release in SINCE_0_2 for name in pinned(RELEASES[release], "stored")],
    indirect=["release"],
)
def test_old_stores_and_indexes_are_found_and_read(release, name, monkeypatch):
    shutil.copytree(release / "stored", ".", dirs_exist_ok=True)
    monkeypatch.setenv("TFRA_CACHE_DIR", "cache")
    kinds = {"staged", "cached"} if release.name == "release-0.2" else {"staged", "cached", "index"}

    def entries():
        """The indexes of release 0.2 are made again."""
        return {entry for entry in all_entries(Path("cache")) if entry.kind in kinds}

    before = entries()
    for entry in before:
        if entry.kind == "index":
            as_if_made_here(entry)
    records_read = library.load().functions.tfra_records_read
    with programs_0_2.timeless_files():
        data = STORED[name]()
        count = records_read()
        assert as_json(listed(data)) == pinned(release, "stored")[name]
    assert entries() == before
    if name != "cached":  # which may be computed again
        assert records_read() == count


def backups(names, releases=RELEASES):
    found = [(each, name) for each in releases for name in pinned(RELEASES[each], "resumed")]
    return [(release, name) for release, name in found if name in names]


def resumed(release, name, make):
    programs.write_training_files(Path())
    programs_0_2.write_training_files(Path())
    shutil.copytree(release / "backups" / name.replace(" ", "-"), "backup")
    return as_json(programs.train(make, "backup")), pinned(release, "resumed")[name]


UNCHANGED = (
    programs.TRAINED_ON
    | programs_0_2.TRAINED_ON
    | programs_0_3.TRAINED_ON
    | programs_0_4.TRAINED_ON
)


@pytest.mark.filterwarnings("ignore:.*earlier release")
@pytest.mark.parametrize(("release", "name"), backups(UNCHANGED), indirect=["release"])
def test_backups_resume_as_they_did(release, name):
    outcome, expected = resumed(release, name, UNCHANGED[name])
    assert outcome["steps"] == expected["steps"]
    np.testing.assert_allclose(outcome["weights"], expected["weights"], atol=1e-5)


@pytest.mark.parametrize(
    ("release", "name"),
    backups(programs_0_2.CORRECTED, SINCE_0_2[1:]) + backups(programs_0_3.CORRECTED, SINCE_0_2[2:]),
    indirect=["release"],
)
def test_corrected_pipelines_resume_from_later_backups(release, name):
    corrected = programs_0_2.CORRECTED | programs_0_3.CORRECTED
    outcome, expected = resumed(release, name, corrected[name])
    assert outcome["steps"] == expected["steps"]


@pytest.mark.parametrize("release", ["release-0.2"], indirect=True)
@pytest.mark.parametrize("name", programs_0_2.CORRECTED)
def test_after_a_correction_the_model_is_restored_and_its_epoch_starts_again(release, name):
    with pytest.warns(UserWarning, match="epoch 2 starts again") as said:
        outcome, before = resumed(release, name, programs_0_2.CORRECTED[name])
    assert len([each for each in said if "backup" in str(each.message)]) == 1
    assert [epoch for epoch, _ in outcome["steps"]] == [1, 1, 1, 2, 2, 2]

    def records_of_the_last_epoch(steps):
        return sorted(n for epoch, (ids,) in steps if epoch == 2 for n in ids)

    assert records_of_the_last_epoch(outcome["steps"]) == records_of_the_last_epoch(before["steps"])
    fresh = programs.train(programs_0_2.CORRECTED[name], "other")
    assert outcome["weights"] != fresh["weights"]


def test_the_line_says_if_the_parts_of_a_split_have_moved():
    with pytest.warns(
        UserWarning, match="epoch 2 starts again.*records that `take` and `skip` pick"
    ):
        outcome, _ = resumed(RELEASES["release-0.3"], "cut", programs_0_3.CORRECTED["cut"])
    assert [epoch for epoch, _ in outcome["steps"]] == [1, 1, 1, 2, 2, 2]


def test_a_correction_is_no_excuse_for_other_data():
    x, y = arrays(30)
    other = tf.data.Dataset.from_tensor_slices((x + 1, y)).shuffle(9, seed=1).skip(6).batch(8)
    with pytest.raises(ValueError, match="content"):
        resumed(RELEASES["release-0.3"], "cut", lambda: tfra.from_dataset(other))
