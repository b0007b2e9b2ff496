"""Installing outside the checkout. Tests marked `downloads` run under `make test-install`."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import run_python

ROOT = Path(__file__).parents[2]
READ = """
    import warnings, h5py, tfra
    assert "site-packages" in tfra.__file__
    with h5py.File("a.h5", "w") as file:
        file["x"] = range(10)
    with warnings.catch_warnings(record=True) as caught:
        data = tfra.HDF5Dataset("a.h5", "x", backend="{backend}").shuffle(seed=0).batch(10)
        print(next(iter(data)).numpy().tolist(), *(each.message for each in caught))
"""
ORDER = "[4, 3, 1, 8, 5, 0, 2, 9, 6, 7]"


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=3000, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """A source archive, and a wheel made from it."""
    source = tmp_path_factory.mktemp("source")
    for name in ("tfra", "ops"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.so"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, source)
    call(sys.executable, "-m", "build", source, env=os.environ | {"CXXFLAGS": "-O0"})
    return source / "dist"


def environment(folder, *requirements, borrow=False, **options):
    """With `borrow`, the dependencies are this environment's, which saves minutes."""
    venv.create(folder / "env", symlinks=True)
    python = folder / "env" / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-cache-dir"]
    call(*pip, *["--no-deps"] * borrow, *requirements, **options)
    if borrow:
        (packages,) = folder.glob("env/lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return python


@pytest.mark.slow
def test_the_wheel_reads_through_the_op(dist, tmp_path):
    (wheel,) = dist.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "tfra/py.typed" in archive.namelist()
    python = environment(tmp_path, wheel, borrow=True)
    assert run_python(READ.format(backend="native"), python, cwd=tmp_path).strip() == ORDER
    assert "(10,)" in call(python.with_name("tfra"), "info", "a.h5", cwd=tmp_path)


@pytest.mark.slow
def test_with_no_compiler_it_installs_and_says_how_to_get_the_op(dist, tmp_path):
    settings = os.environ | {"CC": "no-such-compiler", "CXX": "no-such-compiler"}
    python = environment(tmp_path, *dist.glob("*.tar.gz"), borrow=True, env=settings)
    output = run_python(READ.format(backend="auto"), python, cwd=tmp_path)
    assert output.startswith(ORDER)
    assert output.count("Python backend") == output.count("install a C++17 compiler") == 1


def oldest_allowed():
    wanted = map(Requirement, importlib.metadata.requires("tfra"))
    floors = (
        (package.name, bound.version)
        for package in wanted
        if not package.marker or package.name == "pyarrow"
        for bound in package.specifier
    )
    return [f"{name}=={version}.*" for name, version in floors]


@pytest.mark.downloads
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("versions", ["oldest", "newest"])
def test_workers_and_resuming_on_the_oldest_and_the_newest_dependencies(dist, tmp_path, versions):
    pins = oldest_allowed() if versions == "oldest" else []
    tools = ["pytest", "pytest-timeout", "hypothesis", "pillow", "tensorboard", "pyarrow"]
    tools += ["duckdb", "pandas", "polars"]  # which write Parquet
    python = environment(tmp_path, *dist.glob("*.whl"), *pins, *tools)
    for name in ("tests", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)  # for pytest's settings
    quick = [
        f"tests/{name}.py"
        for name in (
            "translate/test_from_dataset",
            "translate/test_random_pipelines",
            "translate/test_same_records",
            "backup/test_iterator_checkpoints",
            "backup/test_backup_and_restore",
            "execute/test_image_kernels",
            "execute/test_random_augmentation",
            "compat/test_private_names",
        )
    ]
    call(python, "-m", "pytest", "-q", *quick, cwd=tmp_path)
    local = "not server and not bucket"
    call(python, "-m", "pytest", "-q", "tests/sources/test_parquet.py", "-k", local, cwd=tmp_path)
    workers = [
        "tests/translate/test_random_pipelines.py",
        "tests/backup/test_killed_jobs.py",
        "tests/distribution/test_training.py",
    ]
    chosen = "two_workers and not keras_2 or text-2 or even_batches and workers and not 3"
    call(python, "-m", "pytest", "-q", "-m", "slow", "-k", chosen, *workers, cwd=tmp_path)
    shutil.rmtree(tmp_path / "env")


@pytest.mark.downloads
@pytest.mark.timeout(2400)
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_the_demo_runs_in_a_new_environment(dist, tmp_path, how):
    source = f"git+{ROOT.as_uri()}" if how == "git" else next(dist.glob("*.whl"))
    python = environment(tmp_path, source)
    assert run_python(READ.format(backend="native"), python, cwd=tmp_path).strip() == ORDER
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("quickstart.py", "multi_worker.py"):
        output = call(python, f"examples/{name}", "--epochs=1", cwd=tmp_path)
        assert output.count("validation accuracy") == 2
    shutil.rmtree(tmp_path / "env")
