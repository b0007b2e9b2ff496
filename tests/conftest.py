import importlib
import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

# Set before anything is imported, and inherited by the processes that tests start.
_CACHE = tempfile.TemporaryDirectory(prefix="tfra-tests-")
os.environ["TFRA_CACHE_DIR"] = _CACHE.name
os.environ["HF_HOME"] = os.path.join(_CACHE.name, "hugging-face")
os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.generate],  # Shrinking builds pipelines for minutes.
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

pytest_plugins = ["servers"]

# These start first, so that neither core waits for the other at the end.
_SLOWEST = [
    "training",
    "manual",
    "installing",
    "killed_jobs",
    "random_pipelines",
    "same_records",
    "backup_and_restore",
    "random_chains",
]


def pytest_collectstart():
    importlib.import_module("preloaded")  # Not before, since xdist's first process runs no test.


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}": rank for rank, name in enumerate(_SLOWEST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(autouse=True)
def no_global_seed():
    """A seed that one test sets would change the orders and draws of all that follow it."""
    import tensorflow as tf

    yield
    if tf.compat.v1.get_seed(None) != (None, None):  # Setting one also drops all cached kernels.
        tf.random.set_seed(None)


@pytest.fixture(scope="session")
def corpus():
    """The folder of public files, which are not part of the project."""
    if not os.environ.get("TFRA_CORPUS"):
        pytest.skip("TFRA_CORPUS is not set")
    return Path(os.environ["TFRA_CORPUS"], "files")


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["native", "python"])
def backend(request, monkeypatch):
    """For sources that have no `backend` argument."""
    if request.param == "python":
        monkeypatch.setattr("tfra.native.library.load_or_warn", lambda: None)
        monkeypatch.setattr("tfra.native.library.load", lambda: None)  # or the op would stage it
    return request.param
