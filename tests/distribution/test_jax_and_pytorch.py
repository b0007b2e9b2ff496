"""Keras on JAX and PyTorch, and their stores. `make test-backends` installs those and runs this."""

import socket

import clusters
import numpy as np
import pytest
from support import listed, numbers, write_h5

import tfra

pytestmark = pytest.mark.backends

X = np.random.default_rng(0).random((48, 4), np.float32)
X[:, 0] = np.arange(48)
ORDER = numbers(48).shuffle(seed=0).repeat(3)[:].numpy()
CODES = (ORDER.reshape(-1, 8) @ np.arange(1, 9)).tolist()


@pytest.mark.parametrize("name", ["tensorflow", "jax", "torch"])
def test_the_same_records_and_an_exact_resume(name):
    (run,) = clusters.run("backends:alone", 0, {"KERAS_BACKEND": name})
    assert run["whole"]["codes"] == CODES
    assert run["filtered"] == CODES[:6]
    assert run["predicted"] == ORDER[:48].tolist()
    assert run["evaluated"] == pytest.approx(X.mean())
    assert run["broken"]["weights"] == run["whole"]["weights"]
    assert run["broken"]["codes"] == CODES[14:]
    assert run["in part"][0] == run["in part"][1]


def test_two_jax_processes_each_read_their_own(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        options = {
            "port": free.getsockname()[1],
            "path": str(write_h5(tmp_path / "a", x=X, y=X[:, 1])),
        }

    def start(index):
        settings = {"KERAS_BACKEND": "jax", "PROCESS": str(index), "GLOO_SOCKET_IFNAME": "lo"}
        return clusters.Workers("backends:data_parallel", 0, settings, **options)

    with start(0) as first, start(1) as second:
        for (run,) in (first.results(), second.results()):
            assert run["codes"] == CODES
            assert run["read"] <= 3 * 24 + 12  # Keras looks at the first batches.
            assert run["broken"] == run["whole"]


def test_a_pytorch_dataset():
    import torch

    part = torch.utils.data.Subset(torch.utils.data.TensorDataset(torch.arange(9)), [7, 2, 5])
    assert listed(tfra.from_indexable(part, workers=2).batch(3)) == [([7, 2, 5],)]
