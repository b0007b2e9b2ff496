"""What several test modules share."""

import subprocess
import sys
import textwrap

import h5py
import numpy as np
import tensorflow as tf

import tfra


def numbers(count):
    return tfra.from_tensor_slices(np.arange(count))


def plain(element):
    """Nested lists, tuples and dicts, which compare with `==`."""

    def leaf(tensor):
        return tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy()

    return tf.nest.map_structure(lambda tensor: _as_list(leaf(tensor)), element)


def _as_list(value):
    return value.tolist() if hasattr(value, "tolist") else value


def listed(dataset):
    return [plain(element) for element in dataset]


def write_h5(path, **columns):
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            file[name] = values
    return path


def write_damaged(path, count=1000, bad=500):
    """TFRecords that hold their own numbers, of which one has a flipped bit."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for n in range(count):
            writer.write(b"%04d" % n)
    content = bytearray(path.read_bytes())
    content[bad * 20 + 13] ^= 1
    path.write_bytes(content)
    return path


def run_python(code, python=sys.executable, timeout=240, **options):
    """The output of `code` in a new process."""
    command = [python, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout
