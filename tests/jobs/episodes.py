"""Episodes in the layout of RLDS: a record is an episode, whose steps are a nested dataset."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import tensorflow as tf

import tfra
from jobs.models import make_strategy
from tfra.execute import filling


def write(folder, count, length, side=4):
    for file in range(2):
        with tf.io.TFRecordWriter(str(folder / f"episodes-{file}")) as writer:
            for episode in range(file, count, 2):
                numbers = np.arange(episode * length, (episode + 1) * length)
                images = (np.full((side, side, 3), n % 256, np.uint8) for n in numbers)
                example = tf.train.Example()
                features = example.features.feature
                features["steps/number"].int64_list.value.extend(numbers)
                features["steps/image"].bytes_list.value.extend(
                    tf.io.encode_png(image).numpy() for image in images
                )
                writer.write(example.SerializeToString())
    (folder / "side").write_text(str(side))


def frames(folder):
    side = int((folder / "side").read_text())
    lists = {
        f"steps/{name}": tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
        for name, dtype in (("number", tf.int64), ("image", tf.string))
    }

    def step(number, png):
        image = tf.ensure_shape(tf.io.decode_png(png), [side, side, 3])
        return {"number": number, "observation": {"image": image}}

    def episode(record):
        parsed = tf.io.parse_single_example(record, lists)
        steps = tf.data.Dataset.from_tensor_slices((parsed["steps/number"], parsed["steps/image"]))
        return {"steps": steps.map(step)}

    names = tf.data.Dataset.list_files(str(folder / "episodes-*"))
    episodes = names.interleave(tf.data.TFRecordDataset, 2).map(episode).shuffle(4)
    return episodes.flat_map(lambda episode: episode["steps"]).shuffle(100).batch(8)


def peak_memory(folder):
    """Its own. The system can drop the pages of a file at any time."""
    peak = [0]

    def watch():
        while True:
            used = psutil.Process().memory_info()
            peak[0] = max(peak[0], used.rss - used.shared)
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    for _ in tfra.from_dataset(frames(Path(folder)), cache=Path(folder, "kept")):
        pass
    return peak[0]


def numbers_read(folder, dies_filling=False):
    strategy, put = make_strategy(), filling._put

    def put_and_die(*arguments):
        put(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    if dies_filling:
        filling._MOST_IN_A_STACK, filling._put = 100, put_and_die
    data = tfra.from_dataset(frames(Path(folder)), cache=Path(folder, "kept"))
    batches = strategy.experimental_distribute_dataset(data)
    parts = [strategy.experimental_local_results(batch["number"])[0] for batch in batches]
    return [int(number) for part in parts for number in part]
