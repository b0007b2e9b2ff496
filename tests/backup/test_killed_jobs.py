"""Exact resume, with processes that are really killed."""

import collections
import json
import random
import shutil
import signal
import time

import clusters
import numpy as np
import pytest
from jobs import as_written
from jobs.models import arrays
from support import write_h5


class Job:
    def __init__(self, folder):
        x, y = arrays()
        self.folder = folder
        self._arguments = {"path": str(write_h5(folder / "data.h5", x=x, y=y))}
        self._arguments |= {name: str(folder / name) for name in ("folder", "journal")}

    def start(self, workers, **options):
        return clusters.Workers("resuming:train", workers, **self._arguments, **options)

    def finish(self, workers, **options):
        return clusters.run("resuming:train", workers, **self._arguments, **options)

    def terminate(self, workers, **options):
        with self.start(workers, **options) as started:
            assert set(started.wait()) == {128 + signal.SIGTERM}, started.logs()

    def kill_after(self, steps, delay, workers=0):
        """Once the journal has `steps` more, and `delay` seconds have passed."""
        wanted, deadline = len(self.lines(0)) + steps, time.monotonic() + clusters.TIMEOUT
        with self.start(workers) as started:
            while len(self.lines(0)) < wanted:
                assert started.processes[0].poll() is None, started.logs()
                assert time.monotonic() < deadline
                time.sleep(0.002)
            time.sleep(delay)

    def lines(self, worker):
        path = self.folder / f"journal-{worker}"
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def steps(self):
        """The ids that all workers trained on at each epoch and step, repeats included."""
        ids = collections.defaultdict(list)
        for worker in range(3):
            for epoch, step, part in map(json.loads, self.lines(worker)):
                ids[epoch, step] += part
        return {key: sorted(found) for key, found in ids.items()}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("unbroken"))
    return job.finish(0)[0] | {"steps": job.steps()}


@pytest.mark.slow
def test_sigkill_at_any_moment_changes_nothing(unbroken, tmp_path):
    job, moments = Job(tmp_path), random.Random(0)
    for steps in (2, 2, 7):  # The first two fall in one epoch.
        job.kill_after(steps, moments.uniform(0, 0.05))
    with job.start(0, die_saving=2) as started:
        assert started.wait() == [-signal.SIGKILL]
    (resumed,) = job.finish(0)
    assert resumed["weights"] == unbroken["weights"]
    assert resumed["loss"] == unbroken["loss"]
    assert {key: sorted(set(ids)) for key, ids in job.steps().items()} == unbroken["steps"]
    assert len(job.lines(0)) <= len(unbroken["steps"]) + 4  # An unsaved step is taken again.
    assert not (tmp_path / "folder").exists()


@pytest.mark.slow
def test_two_workers_that_share_a_folder_resume_bit_for_bit(tmp_path_factory):
    whole, broken = (Job(tmp_path_factory.mktemp(name)) for name in ("whole", "broken"))
    broken.kill_after(11, 0.03, workers=2)
    for expected, resumed in zip(whole.finish(2), broken.finish(2), strict=True):
        assert resumed["weights"] == expected["weights"]
        np.testing.assert_allclose(resumed["loss"], expected["loss"], rtol=1e-6)


@pytest.mark.slow
def test_sigterm_and_other_numbers_of_workers_with_folders_of_their_own(unbroken, tmp_path):
    job, options = Job(tmp_path), {"own_folders": True, "save_freq": "epoch"}
    job.terminate(2, signal_at=[1, 0, 4], **options)
    shutil.rmtree(tmp_path / "folder-0")  # Only worker 1 has the save now.
    job.terminate(3, signal_at=[0, 1, 2], **options)
    assert len(job.steps()) == 8 + 3
    job.finish(0, **options)
    assert job.steps() == unbroken["steps"]

    shutil.copytree(tmp_path / "folder-1", tmp_path / "folder-0")
    (state,) = (tmp_path / "folder-0").glob("*/state.json")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"run": "another"}))
    with job.start(2, **options) as started:
        assert all(started.wait())
        assert started.logs().count("backups are of different runs") >= 2


def killed_and_unbroken(folder, name, workers, environment=()):
    """The restarts have other global seeds, so all that is unseeded has to come from the backup."""
    as_written.write_files(folder)
    options = {"name": name, "folder": str(folder), "environment": environment}
    moments = random.Random(name)
    (whole, *_) = clusters.run("as_written:train", workers, backup=None, **options)
    kills = [moments.randrange(1, 5), moments.randrange(4, 9)]
    for run, steps in enumerate(kills):
        with clusters.Workers(
            "as_written:train", workers, backup="b", kill_after=steps, global_seed=run, **options
        ) as started:
            assert -signal.SIGKILL in started.wait(), started.logs()
    for resumed in clusters.run("as_written:train", workers, backup="b", global_seed=9, **options):
        assert resumed["weights"] == whole["weights"]
        assert resumed["epochs"] == [0, 1, 2]
        assert resumed["steps"] <= whole["steps"] - sum(kills) + 2


@pytest.mark.parametrize(
    ("name", "workers"),
    [
        ("images", 0),
        ("text", 0),
        *((name, 2) for name in ("images", "text", "endless_text", "with_a_buffer", "by_function")),
    ],
)
@pytest.mark.slow
def test_pipelines_resume_as_they_are_written(tmp_path, name, workers):
    killed_and_unbroken(tmp_path, name, workers)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "workers"), [("parquet", 2), ("hugging_face", 0)])
def test_so_do_tables(tmp_path, name, workers):
    as_written.write_table(tmp_path)
    killed_and_unbroken(tmp_path, name, workers)


@pytest.mark.backends
@pytest.mark.parametrize("name", ["images", "text", "endless_text"])
def test_they_do_on_jax_too(tmp_path, name):
    killed_and_unbroken(tmp_path, name, 0, {"KERAS_BACKEND": "jax"})
