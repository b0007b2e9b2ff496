"""Each cure that a message names is applied here, unless the test of its feature does that."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from jobs import loaders
from support import listed, numbers

import tfra

pytestmark = [
    pytest.mark.usefixtures("in_an_empty_folder"),
    pytest.mark.filterwarnings("error::UserWarning:test_messages"),
]

Dataset = tf.data.Dataset


def is_mixed(data):
    values = np.ravel(listed(data))
    return np.mean(abs(np.diff(values)) < 20) < 0.2


def test_the_buffer_warning_names_the_step_that_made_the_stream():
    def later(data):
        return data.flat_map(Dataset.from_tensors).batch(3).unbatch().map(abs).shuffle(5)

    with pytest.warns(UserWarning, match=r"`flat_map\(\)` has made a stream.*before that step"):
        assert not is_mixed(later(numbers(900)))
    assert is_mixed(later(numbers(900).shuffle()))


def test_it_names_the_batch_before_that_step():
    def later(data):
        return data.batch(100).map(lambda x: x[::-1]).unbatch().shuffle(5)

    with pytest.warns(UserWarning, match="before the `batch` that precedes it"):
        assert not is_mixed(later(numbers(900)))
    assert is_mixed(later(numbers(900).shuffle()))


def test_one_element_that_gives_all_records_is_stored():
    records = numbers(1).flat_map(lambda _: Dataset.range(900))
    with pytest.warns(UserWarning, match=r"call `cache\(\)` just before it"):
        assert not is_mixed(records.shuffle(5))
    assert is_mixed(records.cache().shuffle(5))


def test_the_cures_for_a_generator():
    spec = tf.TensorSpec([], tf.int64)
    records = Dataset.from_generator(lambda: range(900), output_signature=spec)
    with pytest.warns(UserWarning, match="from_indexable.*`patches`.*before any `batch`"):
        tfra.from_dataset(records.batch(7))
    assert is_mixed(tfra.cache("records.h5", lambda: records).shuffle())
    assert is_mixed(tfra.from_indexable(range(900)).shuffle())
    assert is_mixed(tfra.from_tensor_slices([np.arange(900)]).patches([1]).shuffle())


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_a_file_that_is_no_image_is_named(content):
    loaders.write_files(Path())
    Path("photos/1/40.png").write_bytes(content)
    options = {"image_size": (2, 2), "batch_size": None, "verbose": False}
    photos = tfra.from_dataset(keras.utils.image_dataset_from_directory("photos", **options))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"no image.*photos/1/40\.png"):
        list(photos)
    assert len(list(photos.ignore_errors())) == 47


def test_explain_advises_moving_only_the_users_own_maps():
    loaders.write_files(Path())
    photos = tfra.from_dataset(loaders.images(Path()))
    assert "move it" not in photos.explain()
    assert "move it" in numbers(9).map(lambda x: tf.exp(tf.cast(x, tf.float32))).explain()


def test_explain_takes_the_pieces_of_a_text_for_records():
    pieces = tfra.from_dataset(Dataset.range(900).batch(9).shuffle(5))
    assert "moves whole batches" in pieces.explain()
    assert "Order" not in pieces.batch(4).explain()


def test_a_wrong_assert_cardinality_is_an_error():
    def claiming(count, data):
        return tfra.from_dataset(data.apply(tf.data.experimental.assert_cardinality(count)))

    for count in (5, 11):
        with pytest.raises(ValueError, match=f"has {count} elements, but it has 10"):
            claiming(count, Dataset.range(10))
        with pytest.raises(tf.errors.FailedPreconditionError, match=f"contain {count} elements"):
            list(claiming(count, Dataset.range(10).filter(lambda _: True)))
    assert len(claiming(10, Dataset.range(10))) == 10


def test_keys_never_give_an_order_that_the_pass_will_not_have():
    data = numbers(99).shuffle()
    with pytest.raises(ValueError, match=r"at_epoch\(0\)"):
        data.keys()
    listed(data)
    data = data.at_epoch(0)
    assert [row for _, row in data.keys()] == listed(data)  # noqa: SIM118


def test_no_window_lies_across_a_gap():
    kept = numbers(12).select([0, 1, 3, 4, 5, 6, 9, 10, 11])
    assert listed(kept.sliding_windows(3)) == [[3, 4, 5], [4, 5, 6], [9, 10, 11]]
    within = [0, 0, 0, 0, 0, 1, 1, 1, 1]
    assert listed(kept.map(abs).sliding_windows(3, within=within)) == [[3, 4, 5], [9, 10, 11]]
    assert listed(numbers(8).select([0, 2, 4, 6]).sliding_windows(3)) == [[0, 2, 4], [2, 4, 6]]
    assert listed(numbers(8).select([5, 0, 1]).sliding_windows(3)) == [[5, 0, 1]]


def stream():
    return numbers(9).filter(lambda x: x > 0)


def by_turns():
    np.save("a.npy", np.arange(9))
    return tfra.from_tensor_slices(["a.npy", "a.npy"]).interleave(tfra.NpyDataset, 2)


REFUSED = {
    "must fit in 64 bits": lambda: numbers(9).take(2**63),
    "must return a dataset": lambda: numbers(9).apply(len),
    "Python's `zip`": lambda: tfra.zip(numbers(9), numbers(9).keys()),
    "a folder on this machine": lambda: tfra.from_dataset(numbers(9), cache="memory://folder"),
    '"files" or "rows"': lambda: tfra.NpyDataset("a.npy", records="file"),
    "needs an end": lambda: numbers(9).repeat()[5:],
    "no negative numbers": lambda: numbers(9).repeat()[-2:5],
    "Call `keys` before `repeat": lambda: numbers(9).repeat().keys(),
    "belong to no file": lambda: stream().cache().shuffle(seed=0).at_epoch(0).keys(),
    "a tfra dataset of one column": lambda: numbers(9).balance(Dataset.range(9)),
    "Cannot make 10 folds of 9": lambda: numbers(9).kfold(10),
    "leave nothing of 9": lambda: numbers(9).split([0.5, 0.5], shuffle=False, gap=10),
    "Use `flat_map`": lambda: by_turns().sliding_windows(2),
    "would never draw from": lambda: tfra.mix([numbers(9), numbers(9)], [1, 1e-9]),
    "Incompatible dataset elements": lambda: tfra.mix([numbers(9), tfra.zip([1.5])], [1, 1]),
    "Call it before `repeat": lambda: numbers(9).repeat().split([0.5, 0.5]),
    "needs the length": lambda: stream().shard(2, 0, drop_remainder=True),
    "Cannot pad an element": lambda: numbers(9).map(tf.range).padded_batch(4, [2])[0],
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_work_is_refused(words):
    with pytest.raises((IndexError, TypeError, ValueError, tf.errors.OpError), match=words):
        REFUSED[words]()
