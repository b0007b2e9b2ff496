"""For the tests of files that other libraries have written."""

import json

import numpy as np
import tensorflow as tf

from tfra.cli import main

WAYS = [{"backend": "native"}, {"backend": "python"}, {"stage": True}]


def assert_reads(data, expected):
    """By index, and in a pipeline."""
    for got in (data[:], next(iter(data.batch(len(data))))):
        for ours, theirs in zip(*map(tf.nest.flatten, (got, expected)), strict=True):
            np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)


def info(capsys, path):
    capsys.readouterr()
    assert main(["info", "--json", str(path)]) == 0
    return json.loads(capsys.readouterr().out)[0]
