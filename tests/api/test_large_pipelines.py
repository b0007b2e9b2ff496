"""Plans that are wide, deep or beyond the limits, and what they say of themselves."""

import copy
import dataclasses
import functools
import inspect
import pickle

import h5py
import numpy as np
import pytest
import tensorflow as tf
from support import listed, numbers, plain, write_h5

import tfra
from tfra.execute.fingerprint import fingerprint
from tfra.native import library
from tfra.plan.counting import records_before
from tfra.plan.node import Node
from tfra.plan.replicas import split_for

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def joined(datasets):
    return functools.reduce(lambda a, b: a.concatenate(b), datasets)


def test_a_thousand_datasets():
    parts = [tfra.from_tensor_slices(np.arange(3) + 3 * n) for n in range(1000)]
    everything = list(range(3000))
    assert listed(joined(parts).batch(3000)) == [everything]
    assert listed(functools.reduce(lambda b, a: a.concatenate(b), parts[::-1]).batch(3000)) == [
        everything
    ]
    assert sorted(listed(tfra.mix(parts, [1] * 1000).batch(3000))[0]) == everything
    assert listed(tfra.zip(*parts))[1] == tuple(everything[1::3])
    shuffled = joined([each.shuffle(seed=n) for n, each in enumerate(parts)]).batch(3000)
    passes = [listed(shuffled), listed(shuffled)]
    assert passes == [listed(shuffled.at_epoch(k)) for k in (0, 1)]
    assert passes[0] != passes[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda d: d.map(lambda n: {"rows": tf.range(n), "text": tf.as_string(n), "none": None}),
        lambda d: d.map(lambda n: (tf.ragged.range([n, 1]), tf.sparse.from_dense([n, 0]))),
        lambda d: d.map(lambda n: tf.ones([n, 2])).ragged_batch(2),
        lambda d: d.map(lambda n: (tf.range(n), n)).padded_batch(2, None, np.int64(-1)),
        lambda d: d.map(lambda n: tf.fill([n], "a")).padded_batch(3, [4]),
        lambda d: d.map(lambda n: (tf.ragged.range([n, 1]), tf.sparse.from_dense([n, 0]))).batch(2),
    ],
)
def test_any_element_comes_with_no_graph_as_from_tf_data(make):
    def shown(element):
        leaves = tf.nest.flatten(element, expand_composites=True)
        return [leaf if leaf is None else (leaf.dtype, plain(leaf)) for leaf in leaves]

    ours, stock = make(numbers(4)), list(map(shown, make(tf.data.Dataset.range(4))))
    assert [shown(ours[at]) for at in range(len(ours))] == stock
    assert list(map(shown, joined([ours] * 33))) == stock * 33


@pytest.mark.parametrize(
    "double",
    [
        lambda d: d.concatenate(d),
        lambda d: d.skip(0).concatenate(d.take(len(d))),
        lambda d: tfra.mix([d, d], [1, 1], seed=0),
    ],
)
def test_nesting_is_never_exponential(double):
    data, batches = numbers(5), numbers(5).batch(5)
    for _ in range(40):
        data, batches = double(data), double(batches)
    assert len(data) == 5 * 2**40
    assert set(plain(next(iter(data.shuffle().batch(200))))) == {0, 1, 2, 3, 4}
    assert len(fingerprint(data._plan)) < 200 and len(data.explain()) < 2000
    assert records_before(split_for(batches._plan, 2), 2**39 + 1) == 5 * (2**39 + 1)


def test_long_chains():
    data, batched = numbers(2000).batch(2), numbers(1)
    for _ in range(900):
        data = data.skip(1)
    for _ in range(30):
        batched = batched.batch(1)
    assert listed(data)[0] == plain(data[0]) == [1800, 1801]
    assert records_before(split_for(data._plan, 2), 7) == 14
    assert next(iter(batched)).shape == [1] * 30


def nested(leaf, depth):
    return functools.reduce(lambda nest, _: (nest,), range(depth), leaf)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: functools.reduce(lambda d, _: d.skip(0), range(2000), d), "2,001 transforms"),
        (lambda d: d.repeat(10**12).sliding_windows(10**11), "records in an element"),
        (lambda d: tfra.zip([tfra.zip([d] * 400)] * 400), "160,000 tensors"),
        (lambda d: tfra.zip(nested(d, 2000)), "nested over 100"),
        (lambda d: tfra.from_tensor_slices(nested(np.ones(2), 2000)), "nested over 100"),
        (lambda d: tfra.HDF5Dataset(write_h5("a.h5", x=[1]), nested("x", 2000)), "nested over 100"),
        (lambda d: tfra.write("a.h5", [nested(1, 2000)]), "nested over 100"),
    ],
)
def test_beyond_the_limits_it_refuses_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make(numbers(3))


def test_a_file_of_huge_records_is_named():
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("x", (2, 10**6, 10**6), "f4", chunks=(1, 100, 100), fillvalue=1)
    with pytest.raises(
        tf.errors.OpError, match=r"huge\.h5: .*\(1000000, 1000000\).* the limit is 16"
    ):
        tfra.HDF5Dataset("huge.h5", "x")[0]


def test_indexing_in_a_graph_reads_when_it_runs():
    amount = tf.Variable(0, dtype=tf.int64)
    data = numbers(5).map(lambda n: n + amount)
    look = tf.function(lambda: data[3])
    assert look() == 3
    amount.assign(1)
    assert look() == 4


def test_repr_shows_the_plan():
    data = tfra.HDF5Dataset(write_h5("a.h5", x=np.ones((9, 2), "f4")), "x").shuffle(seed=3).batch(4)
    assert (
        repr(data)
        == "<tfra.Dataset a.h5 → shuffle(seed=3) → batch(size=4): 3 × (float32[None, 2])>"
    )
    assert len(repr(joined([data] * 500))) < 250


def test_explain_names_each_path_and_cure_and_reads_nothing(monkeypatch):
    monkeypatch.setenv("TFRA_CACHE_MB", "0")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.ones((400, 8)), chunks=(200, 8), compression="gzip")
        file.create_dataset("y", data=np.arange(400), scaleoffset=0)
    with pytest.warns(UserWarning):
        data = tfra.HDF5Dataset("a.h5", ("x", "y"), stage=False)
    read = library.load().functions.tfra_records_read()
    text = data.shuffle().map(lambda x, y: tf.numpy_function(abs, [y], y.dtype)).explain()
    assert library.load().functions.tfra_records_read() == read
    assert '"x", chunks (200, 8) gzip, (8,) float64: native' in text
    assert "int64: Python" in text and "scale-offset filter" in text
    assert "tfra convert a.h5 repacked.h5" in text and "calls Python" in text
    assert "repacked.h5" not in data.batch(4).explain()
    assert numbers(8).shuffle().batch(4).explain().endswith("nothing")


def test_pickling_says_what_to_do():
    for duplicate in (pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match="a function that makes it"):
            duplicate(numbers(3))
    assert listed(copy.copy(numbers(3))) == [0, 1, 2]


def test_every_public_docstring_lists_its_arguments():
    public = {name: getattr(tfra, name) for name in tfra.__all__}
    for owner in (tfra.Dataset, tfra.HDF5Dataset, tfra.Writer):
        public |= {name: getattr(owner, name) for name in vars(owner) if name[0] != "_"}
    for name, each in public.items():
        assert "\n\n" in inspect.getdoc(each), name
        if callable(each) and each is not tfra.Dataset:
            for argument in inspect.signature(each).parameters.keys() - {"self", "name"}:
                assert f"{argument}: " in inspect.getdoc(each), (name, argument)


def test_a_node_of_an_unknown_shape_fails_loudly():
    @dataclasses.dataclass(frozen=True, eq=False, repr=False)
    class Stranger(Node):
        child: Node
        children = property(lambda self: (self.child,))

    data = tfra.Dataset(Stranger(tfra.Dataset.range(3)._plan))
    for read in (lambda: data[0], lambda: next(iter(data))):
        with pytest.raises(
            (NotImplementedError, tf.errors.UnknownError), match="does not know the node Stranger"
        ):
            read()
