"""The made-up files that `benchmarks.pipelines` reads."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf


def tfds() -> Any:
    """The package, kept from asking its public bucket."""
    import tensorflow_datasets
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


def write(root: Path) -> None:
    if (root / "done").exists():
        return
    rng = np.random.default_rng(0)
    for n in range(1500):  # Smooth shapes under grain, at some 50 kB as photographs are.
        size = (375, 500) if n % 4 else (500, 375)
        pixels = tf.image.resize(rng.random((12, 16, 3)) * 235, size, "bicubic")
        pixels = tf.saturate_cast(pixels + rng.random((*size, 1)) * 20, tf.uint8)
        _save(root / f"photos/class{n % 5}/{n}.jpg", tf.io.encode_jpeg(pixels, quality=85).numpy())
    for n in range(20_000):
        _save(root / f"reviews/class{n % 2}/{n}.txt", _sentence(rng, 200).encode())
    _save(root / "sentences.txt", "\n".join(_sentence(rng, 30) for _ in range(100_000)).encode())
    _save(root / "pixels.bin", rng.bytes(3073 * 50_000))
    header = ",".join(f"c{n}" for n in range(12))
    np.savetxt(
        root / "table.csv", rng.random((400_000, 12)), "%.5f", ",", header=header, comments=""
    )
    _write_records(root / "records", rng)
    _write_digits(root / "digits/1.0.0", rng)
    (root / "done").touch()


def _save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _sentence(rng: np.random.Generator, most_words: int) -> str:
    return " ".join(f"w{n}" for n in rng.integers(0, 9999, rng.integers(1, most_words)))


def _write_records(folder: Path, rng: np.random.Generator) -> None:
    folder.mkdir(exist_ok=True)
    example = tf.train.Example()
    features = example.features.feature
    for part in range(8):
        with tf.io.TFRecordWriter(str(folder / f"part-{part}")) as writer:
            for row in rng.random((25_000, 64)).tolist():
                features["x"].float_list.value[:], features["y"].int64_list.value[:] = row, [part]
                writer.write(example.SerializeToString())


def _write_digits(folder: Path, rng: np.random.Generator) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    kinds = tfds().features
    features = kinds.FeaturesDict({"image": kinds.Image(shape=(28, 28, 1)), "label": np.int64})
    with tf.io.TFRecordWriter(str(folder / "digits-train.tfrecord-00000-of-00001")) as writer:
        for n in range(20_000):
            image = (rng.random((28, 28, 1)) > 0.8).astype(np.uint8) * 255
            writer.write(features.serialize_example({"image": image, "label": n % 10}))
    tfds().folder_dataset.write_metadata(
        data_dir=str(folder),
        features=features,
        split_infos=[tfds().core.SplitInfo("train", [20_000], num_bytes=10**7)],
        supervised_keys=("image", "label"),
        check_data=False,
    )
