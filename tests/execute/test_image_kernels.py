"""tfra's kernels for images and files, against TensorFlow's ops, bit for bit."""

import itertools
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import listed

import tfra
from tfra.compat.functions import Function, operations_of
from tfra.execute import kernels
from tfra.native import images

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
needs_avx2 = pytest.mark.skipif(not images.are_available(), reason="the processor has no AVX2")

ODD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e30, -1e30, 1e-40, 3e9, -1e19]


def bits(tensor):
    """Which NaN an operation on two of them gives is up to the compiler, also in TensorFlow."""
    values = tensor.numpy()
    return values.shape, np.where(np.isnan(values), np.nan, values).astype(values.dtype).tobytes()


def some_images(rng, dtype=np.float32):
    shape = rng.integers(1, [4, 20, 20, 10])
    values = rng.uniform(0, 255, shape).astype(dtype)
    if dtype == np.float32 and rng.random() < 0.3:
        values.flat[rng.integers(values.size, size=5)] = rng.choice(ODD, 5)
    return tf.constant(values)


def some_transforms(rng, count):
    transforms = np.tile([1.0, 0, 0, 0, 1, 0, 0, 0], (count, 1))
    kind = rng.integers(5)
    if kind == 0:  # Whole and half pixels, at which rounding and reflection turn.
        transforms[:, [2, 5]] = rng.integers(-80, 80, (count, 2)) / 2
    else:
        spread = np.array([1, 1, 9, 1, 1, 9, 0.1 * (kind > 2), 0.1 * (kind > 2)])
        transforms += rng.normal(size=(count, 8)) * spread * 10.0 ** rng.integers(-2, 3)
    if kind == 4:
        transforms.flat[rng.integers(8 * count, size=2)] = rng.choice([*ODD, -0.25, -1], 2)
    return tf.constant(transforms, tf.float32)


@needs_avx2
@pytest.mark.parametrize("fill_mode", images.FILL_MODES)
@pytest.mark.parametrize("interpolation", ["NEAREST", "BILINEAR"])
def test_warp(interpolation, fill_mode):
    for seed in range(400):
        rng = np.random.default_rng(seed)
        given = some_images(rng)
        arguments = {
            "images": given,
            "transforms": some_transforms(rng, rng.choice([1, len(given)])),
            "output_shape": tf.constant(rng.integers(1, 30, 2), tf.int32),
            "fill_value": tf.constant(rng.choice([0, -3.5, np.nan, np.inf]), tf.float32),
            "interpolation": interpolation,
            "fill_mode": fill_mode,
        }
        expected = tf.raw_ops.ImageProjectiveTransformV3(**arguments)
        assert bits(images.warp(**arguments)) == bits(expected), seed


@needs_avx2
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("corners", "centers"), [(False, False), (False, True), (True, False)])
def test_resize(dtype, corners, centers):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        given = some_images(rng, dtype)
        size = given.shape[1:3] if seed % 20 == 0 else rng.integers(1, 40, 2)
        arguments = {"images": given, "size": tf.constant(size, tf.int32)}
        arguments |= {"align_corners": corners, "half_pixel_centers": centers}
        assert bits(images.resize(**arguments)) == bits(tf.raw_ops.ResizeBilinear(**arguments)), (
            seed
        )


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float32])
def test_flip(dtype):
    for seed, axis in itertools.product(range(40), (1, 2, 3)):
        rng = np.random.default_rng(seed)
        given = some_images(rng, dtype)
        flags = rng.random(len(given)) < 0.5
        expected = tf.where(flags[:, None, None, None], tf.reverse(given, [axis]), given)
        assert bits(images.flip(given, axis, flags)) == bits(expected)


@needs_avx2
def test_bad_arguments_are_errors():
    none, one = tf.zeros([1, 0, 2, 3]), tf.zeros([3, 2, 2, 3])
    for call in (
        lambda: images.resize(none, [2, 2], False, True),
        lambda: images.resize(one, [0, 2], False, True),
        lambda: images.warp(one, tf.zeros([2, 8]), [2, 2], 0.0, "NEAREST", "WRAP"),
        lambda: images.flip(one, 4, [True] * 3),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            call()


def augmenting():
    layers = keras.layers
    steps = [layers.RandomFlip(), layers.RandomRotation(0.2), layers.RandomZoom(0.3)]
    steps += [layers.RandomTranslation(0.2, 0.2, "constant"), layers.Resizing(150, 140)]
    return keras.Sequential(steps)


def kinds_in(function):
    return {op.type for op in operations_of(kernels.with_faster_kernels(function).graph)}


@needs_avx2
@pytest.mark.parametrize("is_batched", [False, True])
def test_keras_augments_alike_with_them(is_batched, monkeypatch):
    data = tfra.from_tensor_slices(np.random.rand(6, 130, 135, 3).astype("f4"))
    data = (data.batch(4) if is_batched else data).map(augmenting())
    assert kinds_in(data._plan.function) >= {"TfraWarp", "TfraFlip", "TfraResize"}
    ours = list(map(bits, data.at_epoch(1)))
    monkeypatch.setattr(images, "are_available", lambda: False)
    assert ours == list(map(bits, data.at_epoch(1)))


@needs_avx2
def test_tensorflows_op_stays_if_the_bits_differ_or_the_type_is_another(monkeypatch):
    def resizing(dtype):
        return Function.traced(
            lambda x: tf.image.resize(x, [3, 3]), tf.TensorSpec([5, 5, 1], dtype)
        )

    assert "TfraResize" not in kinds_in(resizing(tf.float64))
    usual = images.resize
    monkeypatch.setattr(images, "resize", lambda **given: tf.math.nextafter(usual(**given), 0.0))
    monkeypatch.setattr(kernels, "_resize", kernels._resize.__wrapped__)
    assert "TfraResize" not in kinds_in(resizing(tf.float32))


# A batch of files in one call


def texts(names):
    return tf.data.Dataset.from_tensor_slices(names).map(tf.io.read_file).batch(4)


def test_files_are_read_a_batch_at_a_time():
    names = [f"é{n}" for n in range(50)]
    for n, name in enumerate(names):
        Path(name).write_bytes(np.random.default_rng(n).bytes(n**3))
    tf.io.write_file("ram://kernels/a", "only TensorFlow's")
    stock = texts([*names, "ram://kernels/a", f"file://{Path('é1').resolve()}"])
    assert "once a batch" in tfra.from_dataset(stock).explain()
    assert listed(tfra.from_dataset(stock)) == listed(stock)


@pytest.mark.parametrize("name", ["missing", ".", "a/b", "x" * 300])
def test_their_errors_are_tf_datas(name):
    Path("a").write_text("a")
    with pytest.raises(tf.errors.OpError) as expected:
        list(texts(["a", name]))
    with pytest.raises(expected.type, match=name):
        list(tfra.from_dataset(texts(["a", name])))
    forgiving = tf.data.Dataset.from_tensor_slices(["a", name, "a"]).map(tf.io.read_file)
    assert listed(tfra.from_dataset(forgiving.ignore_errors().batch(4))) == [[b"a", b"a"]]
