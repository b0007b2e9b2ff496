"""`tfra.TFRecordDataset`, against `tf.data.TFRecordDataset`."""

import os
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hdf5_truth import flip_byte

import tfra
from tfra.sources import tfrecord_index

RECORDS = [b"", b"\0", b"x" * 100_000, *(b"record %03d" % n for n in range(97))]
FRAME = 12 + 10 + 4  # of the numbered records

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def write(path, records, compression=""):
    with tf.io.TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(record)
    return path


def listed(dataset):
    return list(dataset.as_numpy_iterator())


def test_the_corpus(corpus, backend):
    paths = sorted(corpus.glob("*/*tfrecord*"))
    assert len(paths) >= 5
    for path in paths:
        arguments = (str(path), "GZIP" if path.suffix == ".gz" else None)
        ours, theirs = tfra.TFRecordDataset(*arguments), tf.data.TFRecordDataset(*arguments)
        assert listed(ours) == listed(theirs)


def test_keras_trains_on_mnist(corpus):
    data = tfra.TFRecordDataset(corpus / "tensorflow__tfx" / "mnist.tfrecord")
    features = {
        "image_floats": tf.io.FixedLenFeature([784], tf.float32),
        "image_class": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(record):
        example = tf.io.parse_single_example(record, features)
        return example["image_floats"], example["image_class"]

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([784]), keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(data.map(parse).shuffle(10).batch(32).prefetch(1), epochs=5, verbose=0)
    assert history.history["accuracy"][-1] > 0.7


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_files_give_the_same_bytes_in_the_same_order(backend, compression):
    parts = {"c": RECORDS[:40], "empty": [], "a": RECORDS[40:]}
    names = [write(name, records, compression) for name, records in parts.items()]
    data = tfra.TFRecordDataset(names, compression, 1024, tf.data.AUTOTUNE, "name")
    assert (len(data), data.element_spec) == (100, tf.TensorSpec([], tf.string))
    assert listed(data) == listed(tf.data.TFRecordDataset(names, compression)) == RECORDS
    assert data[[99, 2, 0, 40]].numpy().tolist() == [RECORDS[i] for i in (99, 2, 0, 40)]


def test_a_small_buffer_still_shuffles_everything():
    data = tfra.TFRecordDataset(write("a", [b"%d" % n for n in range(1000)]))
    numbers = data.map(lambda text: tf.strings.to_number(text, tf.int64))
    batches = listed(numbers.shuffle(2, seed=0).batch(100).prefetch(tf.data.AUTOTUNE))
    assert sorted(np.concatenate(batches)) == list(range(1000))
    assert 400 < batches[0].mean() < 600


def test_every_way_to_name_the_files():
    names = [write("part-1", [b"one"]), write("part-0", [b"zero"])]
    for given in (
        tf.constant(names),
        np.array(names),
        [tf.constant(names[0]), Path(names[1])],
        tf.data.Dataset.from_tensor_slices(names),
        tfra.from_tensor_slices(names),
    ):
        assert tfra.TFRecordDataset(given)[:].numpy().tolist() == [b"one", b"zero"]
    for given in ("part-*", tf.data.Dataset.list_files("part-*", shuffle=False)):
        assert tfra.TFRecordDataset(given)[:].numpy().tolist() == [b"zero", b"one"]
    assert len(tfra.TFRecordDataset(tf.constant("part-0"), tf.constant(""))) == 1


def test_names_keep_their_order():
    names = tf.data.Dataset.from_tensor_slices([write("a", [b"a"]), write("b", [b"b", b"c"])])
    assert listed(tfra.TFRecordDataset(names.shard(2, 1))) == [b"b", b"c"]
    for given in (
        tf.data.Dataset.list_files("[ab]"),
        names.shuffle(2).map(tf.identity),
        tfra.from_tensor_slices(["a", "b"]).shuffle(),
    ):
        data = tfra.TFRecordDataset(given)
        assert {b"".join(listed(data)) for _ in range(30)} == {b"abc", b"bca"}
    assert listed(tfra.TFRecordDataset(names.repeat()).take(4)) == [b"a", b"b", b"c", b"a"]
    for make in (tfra.TFRecordDataset, lambda name: tfra.TFRecordDataset([name])):
        assert listed(names.interleave(make, cycle_length=1)) == [b"a", b"b", b"c"]


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_a_wrong_compression_type(compression):
    with pytest.raises(ValueError, match=f'packed: record 0: .*compression_type="{compression}"'):
        tfra.TFRecordDataset(write("packed", RECORDS, compression))
    with pytest.raises((OSError, ValueError), match=f"plain.*{compression}"):
        tfra.TFRecordDataset(write("plain", RECORDS), compression)
    with pytest.raises(ValueError, match="must be None"):
        tfra.TFRecordDataset("plain", "BROTLI")


@pytest.mark.parametrize("offset", [12, FRAME - 1], ids=["payload", "checksum"])
def test_a_damaged_record_is_named_and_can_be_skipped(backend, offset):
    records = RECORDS[3:13]
    flip_byte(write("bad", records), 7 * FRAME + offset)
    data = tfra.TFRecordDataset([write("good", records), "bad"])
    with pytest.raises(tf.errors.OpError, match="bad: record 7: the record's checksum"):
        listed(data)
    assert listed(data.ignore_errors()) == records + records[:7] + records[8:]


@pytest.mark.parametrize("left", [1, 12, FRAME - 1, "length"])
def test_a_cut_off_file_is_an_error_unless_errors_are_ignored(backend, left):
    names = [write("a", RECORDS[3:]), write("b", RECORDS[:3])]
    flip_byte("a", 7 * FRAME + 6) if left == "length" else os.truncate("a", 7 * FRAME + left)
    data = tfra.TFRecordDataset(names)
    for look in (
        lambda: iter(data.shuffle().batch(2)),
        lambda: iter(data.batch(2).unbatch()),
        lambda: data[0],
        lambda: data.reduce(0, lambda count, _: count + 1),
        lambda: tf.data.Dataset.zip((data, data)),
    ):
        with pytest.raises(ValueError, match=r"a: record 7: .*(cut off|length).*ignore_errors"):
            look()
    expected = listed(tf.data.TFRecordDataset(names).ignore_errors())
    assert listed(data.ignore_errors()) == expected == RECORDS[3:10] + RECORDS[:3]
    assert sorted(listed(data.shuffle().batch(3).unbatch().ignore_errors())) == sorted(expected)


def test_a_compressed_file_that_was_flushed_but_not_closed():
    with tf.io.TFRecordWriter("open", "GZIP") as writer:
        for record in RECORDS:
            writer.write(record)
        writer.flush()
        for _ in ("unpacked", "found in the cache"):
            data = tfra.TFRecordDataset("open", "GZIP")
            with pytest.raises(ValueError, match=r"open: the GZIP data .*no end.*ignore_errors"):
                listed(data)
        theirs = tf.data.TFRecordDataset("open", "GZIP")
        assert listed(data.ignore_errors()) == listed(theirs) == RECORDS


@pytest.mark.slow
def test_one_request_for_more_files_than_a_process_can_map():
    names = [write(f"{n}", [b"%d" % n * n]) for n in range(7)]
    data = tfra.TFRecordDataset(names * 10_000)  # Each mention of a file has its own map.
    expected = listed(tf.data.TFRecordDataset(names)) * 10_000
    assert data[:].numpy().tolist() == next(iter(data.batch(70_000))).numpy().tolist() == expected


def test_an_index_that_is_cut_short_under_a_live_dataset(backend, monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_DIR", "cache")
    data = tfra.TFRecordDataset(write("a", RECORDS[3:] * 20))
    assert data[-1] == RECORDS[-1]
    (index,) = Path("cache").glob("index/*/*/data")
    os.truncate(index, 0)
    with pytest.raises((OSError, tf.errors.OpError), match=r"an index in tfra's cache.*again"):
        data[-1]
    assert tfra.TFRecordDataset("a")[-1] == RECORDS[-1]


def test_offsets_are_found_once_in_steps_and_again_after_a_change(backend, monkeypatch):
    monkeypatch.setattr(tfrecord_index, "_SCAN_RECORDS", 7)
    monkeypatch.setattr(tfrecord_index, "_SCAN_BYTES", 150)
    before = tfra.TFRecordDataset(write("a", RECORDS))
    with monkeypatch.context() as patch:
        patch.delattr(tfrecord_index, "_scan_compiled")
        patch.delattr(tfrecord_index, "_scan_in_python")
        assert tfra.TFRecordDataset("a")[:].numpy().tolist() == RECORDS
    write("a", RECORDS[:2:-1])
    assert tfra.TFRecordDataset("a")[:].numpy().tolist() == RECORDS[:2:-1]
    with pytest.raises(tf.errors.OpError, match="a: the file was changed"):
        before[:]
