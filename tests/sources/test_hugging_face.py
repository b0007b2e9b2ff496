"""Hugging Face's datasets through `tfra.from_indexable`, beside their own items."""

import io
from pathlib import Path

import datasets
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import listed, numbers

import tfra

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.fixture
def table():
    """On disk, in Arrow batches of 16 rows. Its first and last lists are equally long."""
    rows = {
        "id": list(range(61)),
        "score": np.arange(61, dtype="f4") / 7,
        "text": [f"é{n}" for n in range(61)],
        "tokens": [[n] * (3 - n % 4) for n in range(61)],
        "user": [{"age": n, "place": [n, -n]} for n in range(61)],
    }
    made = datasets.Dataset.from_dict(rows)
    return made.map(lambda row: row, cache_file_name="./table.arrow", writer_batch_size=16)


def as_tfra_lists(item):
    if isinstance(item, dict):
        return {key: as_tfra_lists(value) for key, value in item.items()}
    if hasattr(item, "numpy"):
        item = item.numpy()
    item = item.tolist() if hasattr(item, "tolist") else item
    return item.encode() if isinstance(item, str) else item


def add_double(batch):
    return {"id": batch["id"], "double": [2 * n for n in batch["id"]]}


CHANGES = {
    "plain": lambda table: table,
    "select": lambda table: table.select([40, 3, 3, 60, 18]),
    "a run": lambda table: table.select(range(10, 50)),
    "shuffle": lambda table: table.shuffle(seed=0),
    "filter": lambda table: table.filter(lambda row: row["id"] % 3 > 0),
    "split": lambda table: table.train_test_split(0.4, seed=0)["test"].shuffle(seed=1),
    "joined": lambda table: datasets.concatenate_datasets([table.shuffle(seed=0), table]),
    "float64": lambda table: table.add_column("exact", [0.1] * 61).with_format("numpy"),
    "lists in structs": lambda table: table.map(lambda row: {"user": {"ids": row["tokens"]}}),
    "matrices": lambda table: table.map(lambda row: {"matrix": [row["tokens"]] * 2}),
    "numpy": lambda table: table.shuffle(seed=0).with_format("numpy"),
    "tensorflow": lambda table: table.with_format("tf", columns=["id", "score", "tokens"]),
    "all columns": lambda table: table.with_format("numpy", ["id"], output_all_columns=True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_gives_their_items_with_no_call_of_theirs(table, change, monkeypatch):
    theirs = CHANGES[change](table)
    items, data = (
        [as_tfra_lists(theirs[n]) for n in range(len(theirs))],
        tfra.from_indexable(theirs),
    )
    for name in ("__getitem__", "__getitems__"):
        monkeypatch.delattr(datasets.Dataset, name)
    assert listed(data) == items
    order = listed(numbers(len(items)).shuffle(seed=0))
    assert listed(data.shuffle(seed=0)) == [items[n] for n in order]


def test_the_format_sets_the_types(table):
    assert tfra.from_indexable(table).element_spec["score"].dtype == tf.float64
    spec = tfra.from_indexable(table.with_format("numpy")).element_spec
    assert spec["score"].dtype == tf.float32
    assert (spec["tokens"].shape, spec["user"]["place"].shape) == ([None], [2])


def test_a_transform_runs_once_a_batch(table):
    calls = []
    data = tfra.from_indexable(
        table.with_transform(lambda rows: calls.append(1) or add_double(rows))
    )
    calls.clear()
    (batch,) = listed(data.shuffle().batch(61))
    assert (batch["double"], len(calls)) == ([2 * n for n in batch["id"]], 1)
    assert "because it has a transform" in data.explain()


def test_a_later_change_of_format_changes_nothing(table):
    data = tfra.from_indexable(table.select_columns("id"))
    table.set_transform(add_double)
    assert listed(data)[5] == {"id": 5}


def test_a_null_is_what_they_make_of_it_or_an_error():
    table = datasets.Dataset.from_dict({"x": [0.5, None, 1.5]})
    values = listed(tfra.from_indexable(table.with_format("numpy")).map(lambda row: row["x"]))
    np.testing.assert_array_equal(values, [0.5, np.nan, 1.5])
    with pytest.raises(tf.errors.OpError, match=r"Dataset\[1\] does not fit.*holds None"):
        listed(tfra.from_indexable(table))


def png(value):
    Image.fromarray(np.full((4, 4, 3), value, np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_images_as_bytes_or_paths_are_decoded_in_a_map():
    Path("2.png").write_bytes(png(2))
    images = [{"bytes": png(1), "path": None}, {"bytes": None, "path": "2.png"}]
    table = datasets.Dataset.from_dict({"image": images}).cast_column("image", datasets.Image())
    by_them = tfra.from_indexable(table)
    assert "cast_column('image', datasets.Image(decode=False))" in by_them.explain()
    encoded = tfra.from_indexable(table.cast_column("image", datasets.Image(decode=False)))
    decoded = encoded.map(lambda row: {"image": tf.io.decode_png(row["image"]["bytes"])})
    assert listed(decoded) == listed(by_them)
    assert listed(encoded.take(1).map(lambda row: row["image"]["path"])) == [b""]


def test_sounds_as_bytes_are_decoded_in_a_map():
    sounds = [tf.audio.encode_wav(tf.fill([8, 1], n / 4), 8000).numpy() for n in range(3)]
    table = datasets.Dataset.from_dict(
        {"audio": [{"bytes": wav, "path": "a.wav"} for wav in sounds]}
    )
    data = tfra.from_indexable(table.cast_column("audio", datasets.Audio(decode=False)))
    samples = data.map(lambda row: tf.audio.decode_wav(row["audio"]["bytes"]).audio[0, 0])
    assert listed(samples) == [0, 0.25, 0.5]
    with pytest.raises(TypeError, match=r"cast_column\('audio', datasets.Audio\(decode=False"):
        tfra.from_indexable(table.cast_column("audio", datasets.Audio()))


def test_a_column_with_no_tensor_is_named():
    table = datasets.Dataset.from_dict({"id": [1], "at": np.array([1], "datetime64[s]")})
    with pytest.raises(TypeError, match=r"remove_columns\('at'\)"):
        tfra.from_indexable(table)
    assert listed(tfra.from_indexable(table.remove_columns("at"))) == [{"id": 1}]


def test_a_cache_on_disk_tells_one_selection_from_another():
    table = datasets.Dataset.from_dict({"x": range(100)})
    for left_out in (5, 6):
        kept = [n for n in range(100) if n != left_out]
        cached = tfra.from_indexable(table.select(kept)).cache("cache")
        assert listed(cached) == [{"x": n} for n in kept]


def test_all_splits_at_once_are_an_error(table):
    with pytest.raises(TypeError, match=r"the splits \['train', 'test'\]. Give it one"):
        tfra.from_indexable(table.train_test_split(0.5))


def test_lists_of_lists_that_differ_in_one_row_are_no_grid():
    rows = [[[1, 2], [3, 4]], [[5], [6, 7, 8]], [[1, 2], [3, 4]]]
    data = datasets.Dataset.from_dict({"x": rows})
    with pytest.raises((ValueError, tf.errors.OpError), match=r"\b1\b"):
        tfra.from_indexable(data, element_spec={"x": tf.TensorSpec([2, 2], tf.int64)})[:]
