"""Maps that run a batch at a time, against tf.data's call for each record, bit for bit."""

import numpy as np
import pytest
import tensorflow as tf
from support import listed, write_damaged

import tfra
from tfra.compat.functions import operations_of
from tfra.execute.vectorizing.rules import RULES

ROWS = 37
_rng = np.random.default_rng(0)
X = (_rng.standard_normal((ROWS, 5, 7)) * 10 ** _rng.uniform(-3, 4, (ROWS, 5, 7))).astype("f4")
X.flat[_rng.choice(X.size, 120)] = _rng.choice([0.0, -0.0, np.inf, -np.inf, 0.5, 2.5, 3e38], 120)
Y = _rng.integers(0, 5, ROWS)
TABLE = tf.constant(_rng.random((5, 3)))


def example(row):
    features = tf.train.Features()
    features.feature["x"].bytes_list.value.append(X[row].tobytes())
    features.feature["y"].int64_list.value.append(Y[row])
    features.feature["many"].float_list.value.extend(X[row, 0])
    return tf.train.Example(features=features).SerializeToString()


def parse(record):
    features = {
        "x": tf.io.FixedLenFeature([], tf.string),
        "y": tf.io.FixedLenFeature([], tf.int64),
        "many": tf.io.FixedLenFeature([7], tf.float32),
        "absent": tf.io.FixedLenFeature([2], tf.int64, [3, 4]),
    }
    found = tf.io.parse_single_example(record, features)
    padded = tf.io.decode_raw(found["x"], tf.uint8, fixed_length=200)
    x = tf.reshape(tf.cast(tf.io.decode_raw(found["x"], tf.float32), tf.float64) / 3, [5, 7])
    return found | {"x": x, "padded": padded}


def whole(x):
    return tf.cast(tf.clip_by_value(x, -1e6, 1e6), tf.int32)


def texts(x, y):
    text = tf.strings.as_string(whole(x))
    changed = tf.strings.strip(tf.strings.lower(tf.strings.regex_replace(text, "1", " A")))
    return (
        tf.strings.to_number(text),
        tf.strings.length(changed),
        tf.strings.substr(changed, 0, 2),
        tf.strings.regex_full_match(changed, ".*2"),
        tf.strings.to_hash_bucket_fast(changed, 9),
    )


def bits(x, y):
    a, b = whole(x), tf.cast(y, tf.int32)
    shifts = tf.bitwise.left_shift(a, b), tf.bitwise.right_shift(a, b)
    return a & b, a | b, a ^ b, ~a, a // (b + 1), a % 7, tf.raw_ops.Div(x=a, y=3), *shifts


def truths(x, y):
    z = tf.cast(y, x.dtype)
    tests = x < z, x <= z, x > z, x >= z, tf.equal(x, z), tf.not_equal(x, z), tf.math.is_inf(x)
    return *tests, ~tests[0] & tests[3] | tf.math.is_nan(x), tf.math.is_finite(x)


def reductions(x, y):
    return (
        [each(whole(x), 1) for each in (tf.reduce_sum, tf.reduce_max, tf.reduce_min)],
        [each(x > 0, -1) for each in (tf.reduce_all, tf.reduce_any)],
        [each(x, 0) for each in (tf.argmax, tf.argmin)],
    )


def checked(x, y):
    tf.raw_ops.Assert(condition=y >= 0, data=[y])
    return tf.ensure_shape(tf.stop_gradient(x), [5, 7]), tf.raw_ops.Shape(input=x), 7


FUNCTIONS = {
    "scale": lambda x, y: (x / 255, tf.one_hot(y, 5), tf.one_hot([y, 1], 3, 2.0, 1.0, axis=0)),
    "casts": lambda x, y: tuple(
        tf.cast(whole(x) * 999 if "8" in each else x, each)
        for each in ("bool", "float16", "bfloat16", "float64", "int8", "uint8", "int32", "int64")
    ),
    "floats": lambda x, y: (
        *(f(x) for f in (tf.abs, tf.floor, tf.math.ceil, tf.round, tf.square, tf.negative)),
        *(f(x, 0.001) for f in (tf.maximum, tf.minimum)),
        tf.math.squared_difference(x, x[0]),
        tf.clip_by_value(tf.cast(whole(x), tf.float32) / 255 - 0.5, 0, 1),
        *(f(x, 0.3) for f in (tf.math.divide_no_nan, tf.math.floormod, tf.math.floordiv)),
        *(tf.raw_ops.Add(x=x, y=0.1), tf.raw_ops.ZerosLike(x=x), tf.raw_ops.OnesLike(x=x)),
    ),
    "images": lambda x, y: (
        tf.image.flip_left_right(x[..., None]),
        tf.image.pad_to_bounding_box(x[..., None], 1, 2, 9, 9),
        tf.image.crop_to_bounding_box(x[..., None], 1, 2, 3, 3),
        tf.image.resize(tf.cast(whole(x), tf.float32)[..., None], (8, 3)),
        tf.image.resize(x[..., None], (8, 3), "nearest"),
        tf.image.convert_image_dtype(tf.cast(y, tf.uint8), tf.float32),
    ),
    "pads": lambda x, y: tuple(
        tf.pad(x, [[1, 2], [3, 0]], mode, value)
        for mode, value in [("constant", 0), ("constant", 2.5), ("reflect", 0), ("symmetric", 0)]
    ),
    "pieces": lambda x, y: (
        *tf.split(x, 5),
        *tf.split(x, [2, 5], -1),
        *tf.unstack(x, axis=1),
        tf.stack([x, tf.ones_like(x)], 1),
        tf.concat([x, [[1.0] * 7]], 0),
        tf.tile(tf.transpose(x), [1, 2]),
        tf.bitcast(x, tf.uint8),
    ),
    "gathers": lambda x, y: (tf.gather(TABLE, y), tf.gather(x, [4, 0], axis=1), tf.gather(x, y)),
    "nested": lambda x, y: tf.function(lambda a: tf.where(a > 1, a, 0.5) * 3)(x) - 1,
    "texts": texts,
    "bits": bits,
    "truths": truths,
    "reductions": lambda x, y: tuple(tf.nest.flatten(reductions(x, y))),
    "checked": checked,
}


def as_bytes(batch):
    arrays = [leaf.numpy() for leaf in tf.nest.flatten(batch)]
    return [(a.dtype, a.shape, a.tolist() if a.dtype == object else a.tobytes()) for a in arrays]


def compare(arrays, function):
    """Returns whether the function ran a batch at a time."""
    ours = tfra.from_tensor_slices(arrays).map(function)
    stock = tf.data.Dataset.from_tensor_slices(arrays).map(function)
    assert ours.element_spec == stock.element_spec
    assert list(map(as_bytes, ours.batch(32))) == list(map(as_bytes, stock.batch(32)))
    return "once a batch" in ours.explain()


@pytest.mark.parametrize("name", [*FUNCTIONS, "parse"])
def test_each_rule_gives_the_same_bits(name):
    arrays = list(map(example, range(ROWS))) if name == "parse" else (X, Y)
    function = FUNCTIONS.get(name, parse)
    assert compare(arrays, function)
    data = tfra.from_tensor_slices(arrays).map(function)
    half_of_the_stacks_empty = data.concatenate(data).batch(ROWS)
    assert list(map(as_bytes, half_of_the_stacks_empty)) == [as_bytes(*data.batch(ROWS))] * 2


def test_small_files_are_read_a_batch_at_a_time(tmp_path):
    names = [str(tmp_path / f"{n}.txt") for n in range(5)]
    for n, name in enumerate(names):
        tf.io.write_file(name, "x" * n)
    data = tfra.from_tensor_slices(names).map(tf.io.read_file).batch(5)
    assert next(iter(data)).numpy().tolist() == [b"x" * n for n in range(5)]


def test_every_rule_is_tried():
    data = [tfra.from_tensor_slices((X, Y)).map(each) for each in FUNCTIONS.values()]
    data.append(tfra.from_tensor_slices([b""]).map(parse))
    data.append(tfra.from_tensor_slices([b""]).map(tf.io.read_file))
    tried = {op.type for each in data for op in operations_of(each._plan.function.graph)}
    assert set(RULES) - tried == set()


STEPS = [
    lambda a, b, c: a + c,
    lambda a, b, c: c - a,
    lambda a, b, c: a * c,
    lambda a, b, c: a / c,
    lambda a, b, c: a + b[0, 0],
    lambda a, b, c: a - b[-1, -1],
    lambda a, b, c: a * b[0, -1],
    lambda a, b, c: a * c + a[::-1] * c,
    lambda a, b, c: a + a[:, ::-1],
    lambda a, b, c: -a,
    lambda a, b, c: tf.transpose(a),
    lambda a, b, c: tf.reshape(a, [1, -1]),
    lambda a, b, c: a[:1, -1:],
    lambda a, b, c: tf.pad(a, [[1, 0], [0, 2]]),
    lambda a, b, c: tf.concat([a, a[::2]], 0),
    lambda a, b, c: tf.maximum(a, c),
    lambda a, b, c: tf.where(a > c, a, b[0, 0]),
    lambda a, b, c: tf.cast(tf.cast(a, tf.float64) * 1.1, tf.float32),
    lambda a, b, c: tf.math.log1p(tf.abs(a)),
]


def test_random_functions_give_the_same_bits():
    by_batch = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        steps = [(rng.choice(STEPS), rng.integers(i + 1), rng.uniform(0.1, 3)) for i in range(5)]

        def function(x, steps=steps):
            values = [x]
            for step, other, constant in steps:
                values.append(step(values[-1], values[other], constant))
            return values[-1]

        by_batch.append(compare(rng.standard_normal((ROWS, 5, 7), "f4"), function))
    assert 15 < sum(by_batch) < 40


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (tf.math.log1p, "Log1p"),
        (tf.reduce_mean, "Mean"),
        (lambda x: tf.maximum(x, 0), "-0.0"),
        (tf.reduce_sum, "Sum"),
        (lambda x: tf.cast(x, tf.uint8), "Cast"),
        (lambda x: x * 0.1 * 0.3, "regroup Mul"),
        (lambda x: x + tf.random.uniform([]), "random numbers"),
        (lambda x: tf.numpy_function(np.abs, [x], tf.float32, stateful=False), "PyFunc"),
        (lambda x: x[: tf.argmax(x[0])], "StridedSlice"),
    ],
)
def test_explain_names_the_op_that_stops_it(function, named):
    text = tfra.from_tensor_slices(X).map(function).batch(4).explain()
    assert named in text.partition("once a record, because ")[2].partition("\n")[0]


NO_RULE_FITS = {
    "a shape that varies": lambda x, y: tf.reduce_max(tf.reshape(whole(x), [-1])[: y + 1]),
    "a result that varies": lambda x, y: tf.ensure_shape(tf.fill([y * 0 + 2], y), [2]),
    "a gather for each row": lambda x, y: tf.gather(x, tf.fill([5], y), batch_dims=1),
    "an axis that is computed": lambda x, y: tf.ensure_shape(tf.reverse(x, [y % 2]), [5, 7]),
    "several positions": lambda x, y: tf.strings.substr(tf.as_string([y + 10] * 2), [0, 1], [1, 1]),
    "zeros that a factor makes negative": lambda x, y: tf.maximum(tf.cast(y, x.dtype) * -1, 0),
    "raw bytes with two uses": lambda x, y: (
        tf.reshape(raw := tf.io.decode_raw(tf.as_string(y), tf.uint8), [1]),
        tf.size(raw),
    ),
    "several raw strings": lambda x, y: tf.reshape(
        tf.io.decode_raw(tf.as_string([y, y]), tf.uint8), [2]
    ),
}


@pytest.mark.parametrize("function", NO_RULE_FITS.values(), ids=NO_RULE_FITS)
def test_a_function_that_no_rule_fits_runs_once_a_record(function):
    assert not compare((X, Y), function)


@pytest.mark.parametrize(
    "feature",
    [tf.io.VarLenFeature(tf.float32), tf.io.FixedLenSequenceFeature([], tf.float32, True)],
)
def test_a_feature_whose_length_varies_is_parsed_once_a_record(feature):
    def size(record):
        return tf.size(tf.io.parse_single_example(record, {"many": feature})["many"])

    assert not compare([example(0), b""], size)


def test_a_mirror_that_is_wider_than_the_record_fails_as_in_tf_data():
    def padded(x):
        return tf.pad(x, [[5, 0], [0, 0]], "reflect")

    for constructor in (tf.data.Dataset, tfra):
        with pytest.raises(tf.errors.InvalidArgumentError, match="paddings must be less than"):
            listed(constructor.from_tensor_slices(X).map(padded).batch(4))


def test_raw_records_may_differ_in_length():
    def start(text):
        return tf.ensure_shape(tf.io.decode_raw(text, tf.uint8)[:2], [2])

    assert not compare([b"abc", b"defg"], start)


def test_a_record_that_fails_is_dropped_alone(tmp_path):
    def number(text):
        return 10_000 // (tf.strings.to_number(text, tf.int64) - 7)

    data = tfra.TFRecordDataset(write_damaged(tmp_path / "a")).map(number)
    assert "once a batch" in data.explain()
    with pytest.raises(tf.errors.DataLossError, match="record 500"):
        listed(data.skip(8).batch(256))
    expected = [10_000 // (n - 7) for n in range(1000) if n not in (7, 500)]
    assert listed(data.ignore_errors()) == expected
