"""The two promises: programs keep working, and stored data keeps opening."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from releases import programs
from support import listed

import tfra
from tfra.diskcache import index_format
from tfra.diskcache.entries import all_entries

PINNED = Path(__file__).parent / "data" / "release-0.1"

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def pinned(name):
    return json.loads((PINNED / f"{name}.json").read_text())


def as_json(value):
    return json.loads(json.dumps(value, default=repr))


def test_orders_stay():
    tf.random.set_seed(None)
    assert as_json(programs.orders()) == pinned("orders")


def test_every_call_that_worked_still_binds():
    now = programs.signatures()
    for name, before in pinned("python").items():
        positional = [each for each in before if each[1] != "KEYWORD_ONLY"]
        parameters = now["python"][name]
        assert [each[:2] for each in parameters[: len(positional)]] == [p[:2] for p in positional]
        defaults = {parameter: default for parameter, _, default in parameters}
        for parameter, _, default in before:
            assert default in (None, defaults.pop(parameter)), (name, parameter)
        assert None not in defaults.values(), name
    for command, flags in pinned("commands").items():
        assert set(flags) <= set(now["commands"][command])


@pytest.mark.parametrize("name", ["plain", "gzip", "zstd", "lz4", "cached"])
def test_written_files_open(name):
    path = shutil.copy(PINNED / "written" / f"{name}.h5", ".")
    columns = {"x": "x", "about": ("about/0", "about/1"), "tokens": "tokens"}
    if name == "cached":
        data = tfra.cache(path, lambda: pytest.fail("it was written again"), version=1)
    else:
        data = tfra.HDF5Dataset(path, columns, as_bytes=["about/1"])
    for got, record in zip(listed(data), programs.written_records(), strict=True):
        text, blob = record["about"]
        np.testing.assert_equal(got, record | {"about": (text.encode(), blob)})


@pytest.mark.parametrize("name", programs.INDEXED)
def test_an_old_cache_is_read_or_rebuilt(name, monkeypatch):
    shutil.copytree(PINNED / "indexed", ".", dirs_exist_ok=True)
    monkeypatch.setenv("TFRA_CACHE_DIR", "cache")
    assert as_json(listed(programs.INDEXED[name]())) == pinned("indexed")[name]


def test_an_old_index_that_is_current_gives_the_right_records(monkeypatch):
    """A checkout has other paths and times, so the old index takes on those of a new one.

    Old indexes of HDF5 files have other keys than today's, and are never looked up.
    """
    name = "plain.tfrecord"
    shutil.copy(PINNED / "indexed" / name, ".")
    monkeypatch.setenv("TFRA_CACHE_DIR", "cache")
    programs.INDEXED[name]()
    (new,) = all_entries(Path("cache").absolute())
    old = all_entries(PINNED / "indexed" / "cache")
    (old,) = (each for each in old if each.kind == "index" and each.origin().endswith(name))
    header, arrays, _ = index_format.read(old.data)
    status, path = os.stat(name), os.path.abspath(name)
    header["stamps"] = [[path, status.st_size, status.st_ino, status.st_mtime_ns]]
    header["ctimes"] = {path: status.st_ctime_ns}
    with new.filling(name) as data:
        index_format.write(data, header, arrays)
    assert as_json(listed(programs.INDEXED[name]())) == pinned("indexed")[name]
    assert list(all_entries(new.root)) == [new]


@pytest.mark.filterwarnings("ignore:.*earlier release")
@pytest.mark.parametrize("name", programs.TRAINED_ON)
def test_backups_resume_as_they_did(name):
    tf.random.set_seed(None)
    programs.write_training_files(Path())
    shutil.copytree(PINNED / "backups" / name.replace(" ", "-"), "backup")
    outcome, expected = as_json(programs.train(name, "backup")), pinned("resumed")[name]
    assert outcome["steps"] == expected["steps"]
    np.testing.assert_allclose(outcome["weights"], expected["weights"], atol=1e-5)
